import pytest

from ingest.models import Node, Stream
from reliability.models import Incident, Note, Override
from reliability.review.overrides import verdict_etag
from tests.reliability.scenes import DAY, IMPORT_ERROR, attempt, incident_of, job, kernel, killed, outage, xid
from tests.webapp.pages.test_csv_export import rows_of
from tests.webapp.pages.test_incident_queue import choice
from tests.webapp.people import signed_in


@pytest.fixture
def rita(db):
    return signed_in("reviewer", name="rita")


@pytest.fixture
def omar(db):
    return signed_in("reviewer", name="omar")


@pytest.fixture
def incident(cluster, send):
    """One GPU kills two jobs."""
    send(cluster, killed(1, 120) | job(2, 120))
    return incident_of(1)


def page(client, incident):
    return client.get(f"/incidents/{incident.pk}/").text


def judge(client, job_id, verb, **fields):
    verdict = attempt(job_id).verdict
    return client.post(f"/verdicts/{verdict.pk}/{verb}/", {"seen": verdict_etag(verdict), **fields})


def sent_again(client, refused):
    form = refused.context["form"]
    return client.post(form.address, dict(form.data.lists()))


def test_it_says_what_broke_why_and_what_to_do(viewer, incident):
    text = page(viewer, incident)

    assert incident.title in text
    assert "Drain gpu-01" in text
    assert f"/logs/{Stream.objects.get(kind='syslog').pk}/?attempt={incident.primary_attempt_id}&amp;line=1" in text
    assert ("Job 1<" in text, "Job 2<" in text, "<dialog" in text) == (True, True, False)


def test_a_fault_on_an_idle_node_and_an_outage_need_no_job(rita, cluster, send):
    send(cluster, xid("gpu-05", 60))
    down = outage(cluster, "gpu-09", 10, reason="PSU failed")

    assert "NVRM: Xid" in page(rita, Incident.objects.get(node_list="gpu-05"))
    assert "Still out" in page(rita, down.incident)


def test_a_fault_that_may_have_ended_a_job_is_quoted_once_and_its_rival_is_only_a_lead(viewer, cluster, send):
    eviction = "LustreError: 167-0: scratch-OST0003-osc-ff41: This client was evicted by scratch-OST0003; in progress"
    crash = "NVRM: Xid (PCI:0018:01:00): 120, pid=35984, name=python, GSP task exception: load access fault"
    send(cluster, job(1, 120, "gpu-[01-02]") | kernel("gpu-01", 119, crash) | kernel("gpu-02", 119, eviction))
    outage(cluster, "gpu-01", 120, 180, reason="NHC: nvidia-smi timed out")
    incident = incident_of(1)

    text = page(viewer, incident)

    assert (attempt(1).verdict.sub_domain, incident.sub_domain) == ("ambiguous", "system_software")
    assert incident.summary.endswith("It may be why a job failed.")
    assert [text.count(words) for words in (f"{crash}</code>", ">Root cause<", ">Best lead<")] == [1, 1, 1]


def test_the_fix_of_an_earlier_incident_with_the_same_cause_is_shown(rita, incident, cluster, send):
    rita.post("/incidents/change/resolve/", {"incident": choice(incident), "fix": "reseated"})
    send(cluster, killed(3, 9 * DAY, "gpu-07"))

    assert "is resolved (fix: reseated)" in page(rita, incident)
    assert [one.incident for one in rita.get(f"/incidents/{incident_of(3).pk}/").context["similar"]] == [incident]
    assert rita.get(f"/incidents/{incident.pk}/").context["similar"] == []


def test_a_split_and_a_merge_lead_to_the_new_page_and_old_addresses_redirect(rita, incident):
    split = rita.post("/incidents/change/split/", {"incident": choice(incident), "attempt_ids": [attempt(2).pk]})
    new = incident_of(2)
    assert (split.url, new != incident) == (f"/incidents/{new.pk}/", True)

    rita.post("/incidents/change/merge/", {"incident": choice(new), "into": incident.pk})

    assert rita.get(split.url).url == f"/incidents/{incident.pk}/"


def test_an_override_of_all_its_attempts_shows_everywhere_until_it_is_withdrawn(rita, incident):
    answer = {"sub_domain": "network", "cause": "bad_cable", "reason": "Link flapped", "whole_incident": "on"}
    judge(rita, 1, "override", **answer)

    text = page(rita, incident_of(1))
    assert ("Overridden by rita" in text, "The automatic diagnosis says" in text) == (True, True)
    assert rita.get("/jobs/?sub_domain=network").text.count("Network: Bad cable, on gpu-01") == 2
    assert rita.get("/jobs/?sub_domain=hardware").context["total"] == 0

    judge(rita, 1, "withdraw", whole_incident="on")

    assert rita.get("/jobs/?sub_domain=hardware").context["total"] == 2


def test_the_page_says_when_the_engine_has_changed_its_answer_since(rita, cluster, send):
    send(cluster, job(1, 120))
    judge(rita, 1, "override", sub_domain="storage", reason="The file server was away")

    send(cluster, xid("gpu-01", 119))

    assert "diagnosis has changed since" in page(rita, incident_of(1))


def test_an_unknown_node_is_refused_and_the_reason_is_kept(rita, incident):
    refused = judge(rita, 1, "override", sub_domain="hardware", nodes="gpu-01, gpu-99", reason="Saw smoke")

    assert (refused.status_code, Override.objects.count()) == (400, 0)
    assert ("has no node gpu-99" in refused.text, "Saw smoke</textarea>" in refused.text) == (True, True)


def test_the_second_of_two_overrides_is_told_of_the_first_and_can_then_be_saved(rita, omar, incident):
    seen = verdict_etag(attempt(1).verdict)
    judge(rita, 1, "override", sub_domain="network", reason="The cable")

    refused = judge(omar, 1, "override", seen=seen, sub_domain="storage", reason="The disk")
    assert (refused.status_code, "According to rita" in refused.text, "The disk</textarea>" in refused.text) == (
        409,
        True,
        True,
    )
    sent_again(omar, refused)

    assert list(Override.objects.order_by("pk").values_list("reason", flat=True)) == ["The cable", "The disk"]


def test_two_people_change_different_things_at_once_and_a_clash_keeps_what_was_typed(rita, omar, incident):
    seen = {"incident": choice(incident)}
    rita.post("/incidents/change/resolve/", {**seen, "fix": "reset"})
    omar.post("/incidents/change/ticket/", {**seen, "ticket": "https://example.org/OPS-7"})

    refused = omar.post("/incidents/change/resolve/", {**seen, "fix": "reseated", "follow_up": "Watch it"})
    assert (refused.status_code, "rita has meanwhile" in refused.text) == (409, True)
    assert "Watch it</textarea>" in refused.text
    sent_again(omar, refused)

    incident.refresh_from_db()
    assert (incident.ticket, incident.fix, incident.follow_up) == ("https://example.org/OPS-7", "reseated", "Watch it")


def test_notes_go_on_incidents_attempts_nodes_and_lines(rita, viewer, incident):
    syslog, node = Stream.objects.get(kind="syslog"), Node.objects.get(name="gpu-01")
    subjects = [f"incident/{incident.pk}", f"attempt/{attempt(1).pk}", f"node/{node.pk}", f"line/{syslog.pk}/1"]

    for subject in subjects:
        rita.post(f"/notes/{subject}/", {"text": f"On **{subject.partition('/')[0]}**"})

    assert Note.objects.count() == 4
    assert all(f"On <strong>{kind}</strong>" in page(viewer, incident) for kind in ("incident", "line"))
    assert "has no line 99" in rita.post(f"/notes/line/{syslog.pk}/99/", {"text": "?"}).text


def test_only_its_author_or_an_admin_removes_a_note(rita, omar, incident):
    rita.post(f"/notes/incident/{incident.pk}/", {"text": "Wrong window"})
    address = f"/notes/{Note.objects.get().pk}/remove/"

    assert (omar.post(address).status_code, rita.post(address).status_code, Note.objects.count()) == (403, 302, 0)
    assert "Wrong window" in rita.get("/audit/").text


def test_the_audit_page_says_who_did_what_and_why(rita, viewer, incident):
    judge(rita, 1, "confirm", reason="Seen on the console")
    rita.post("/incidents/change/acknowledge/", {"incident": choice(incident)})

    rows = rows_of(viewer.get(f"/audit/?attempt={attempt(1).pk}&q=console&format=csv"))

    assert [(row["who"], row["action"], row["reason"]) for row in rows] == [
        ("rita", "attempt.confirmed", "Seen on the console")
    ]
    assert "Set the status to acknowledged" in viewer.get(f"/audit/?incident={incident.pk}").text


def test_a_limited_viewer_reads_their_own_jobs_words_and_no_notes_on_the_incident(rita, cluster, send):
    theirs = job(1, 60, user="bob", account="vision", error="KeyError: 'unreleased'")
    send(cluster, theirs | job(2, 120, error=IMPORT_ERROR))
    rita.post("/incidents/change/merge/", {"incident": choice(incident_of(2)), "into": incident_of(1).pk})
    rita.post(f"/notes/incident/{incident_of(1).pk}/", {"text": "Ask about unreleased"})
    speech = signed_in("viewer", slurm_accounts=["speech"])

    text = page(speech, incident_of(2)) + speech.get("/audit/").text + speech.get("/incidents/").text

    assert ("flash_attn" in text, "unreleased" in text, "bob" in text) == (True, False, False)
