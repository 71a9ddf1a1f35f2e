import re
from html import unescape

import pytest

from ingest.models import Attempt, Stream
from reliability.review.overrides import OverrideInput, override
from tests.webapp.pages.evidence import ROOT_LINE, job_address, lost_gpu
from tests.webapp.people import person, signed_in


@pytest.fixture
def attempt(cluster, send):
    send(cluster, lost_gpu())
    return Attempt.objects.get()


def verdict_card(client):
    return unescape(client.get(job_address()).text).partition('aria-label="Verdict"')[2].partition("</section>")[0]


def test_the_verdict_links_to_its_incident(viewer, attempt):
    assert f'href="/incidents/{attempt.verdict.incident_id}/"' in verdict_card(viewer)


def test_the_blamed_node_links_to_its_history_for_those_who_may_see_it(viewer, attempt):
    link = f'href="/nodes/{attempt.nodes.get(name="gpu-02").pk}/"'

    assert link in verdict_card(viewer)
    assert link not in signed_in("viewer", slurm_accounts=["speech"]).get(job_address()).text


def test_an_override_leads_and_the_engines_advice_steps_back_but_stays(viewer, attempt):
    override(person("reviewer"), attempt, OverrideInput("network", "bad_cable", ["gpu-01"]), "The cable was loose.")
    engine, card, page = attempt.diagnosis.answer, verdict_card(viewer), unescape(viewer.get(job_address()).text)

    assert "Network: Bad cable, on gpu-01." in card
    assert engine.action not in card
    assert all(text in page.partition('aria-label="Review"')[2] for text in (engine.summary, engine.action, "loose"))


def test_the_page_says_when_the_engine_changes_its_answer_after_an_override(viewer, cluster, send):
    files = lost_gpu()
    late = {"syslog/messages": files.pop("syslog/messages")}
    send(cluster, files)
    override(person("reviewer"), Attempt.objects.get(), OverrideInput("network", "", []), "A guess.")
    assert "has changed since" not in viewer.get(job_address()).text

    send(cluster, late)

    assert "has changed since" in viewer.get(job_address()).text


def test_a_note_from_the_trail_shows_there_and_at_its_line_in_the_log(admin, viewer, attempt):
    stream = Stream.objects.get(path="syslog/messages")
    address = re.search(r'action="(/notes/line/[^"]+)"', admin.get(job_address()).text)[1]
    assert address == f"/notes/line/{stream.pk}/{ROOT_LINE}/"

    admin.post(address, {"text": "Seen **twice** <script>alert(1)</script>", "next": job_address()})

    for page in (job_address(), f"/logs/{stream.pk}/?line={ROOT_LINE}", f"/logs/{stream.pk}/?q=fallen"):
        text = viewer.get(page).text
        assert "Seen <strong>twice</strong> &lt;script&gt;" in text
        assert "/notes/line/" not in text
    assert "twice" not in signed_in("viewer", slurm_accounts=["speech"]).get(job_address()).text


def test_the_log_viewer_offers_a_note_on_the_open_line_alone(admin, attempt):
    stream = Stream.objects.get(path="syslog/messages")

    page = admin.get(f"/logs/{stream.pk}/?line=7").text

    assert re.findall(r'action="(/notes/[^"]+)"', page) == [f"/notes/line/{stream.pk}/7/"]


def test_a_cause_is_shown_by_its_title_and_found_by_it(viewer, attempt):
    assert "<strong>GPU fell off the bus</strong>" in verdict_card(viewer)
    for cause, found in (("gpu fell off the bus", True), ("gpu_fell_off_bus", True), ("GPU memory error", False)):
        assert (f'href="{job_address()}"' in viewer.get("/jobs/", {"cause": cause}).text) is found
