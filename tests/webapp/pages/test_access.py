import re

import pytest

from ingest.models import Stream
from tests.webapp.pages.evidence import job_address, lost_gpu, record, sacct, traceback
from tests.webapp.people import signed_in
from webapp.pages.urls import urlpatterns

# Taken from the routes, so that a new page is covered without anyone remembering to add it.
ADDRESSES = ["/" + re.sub(r"<.*?>", "1", str(route.pattern)) for route in urlpatterns]
OWNERS_LINK = "/owner/1/"  # its address is the secret
REDIRECTS = ("/settings/",)
ONLY_FOR_ADMINS = [address for address in ADDRESSES if address.startswith("/settings/")]


@pytest.mark.parametrize("address", [address for address in ADDRESSES if address != OWNERS_LINK])
def test_a_stranger_is_sent_to_sign_in(db, client, address):
    assert client.get(address, follow=True).request["PATH_INFO"] == "/sign-in/"


def test_a_stranger_who_guesses_an_owners_link_finds_nothing(db, client):
    assert client.get(OWNERS_LINK).status_code == 404


@pytest.mark.parametrize("address", [address for address in ADDRESSES if address not in REDIRECTS])
def test_a_viewer_can_change_nothing(viewer, address):
    assert viewer.post(address).status_code in (403, 405)


@pytest.mark.parametrize("address", ONLY_FOR_ADMINS)
def test_settings_are_for_admins(db, address):
    assert signed_in("reviewer").get(address, follow=True).status_code == 403


@pytest.fixture
def speech_team(cluster, send):
    """A viewer limited to the account of job 4242, while job 51 is another team's."""
    send(cluster, lost_gpu())
    theirs = sacct(record(51, "unreleased-model", "u2", "vision", on="gpu-07"))
    send(cluster, {"theirs.txt": theirs, "slurm-51.out": traceback("KeyError: 1")})
    return signed_in("viewer", slurm_accounts=["speech"])


def test_a_limited_viewer_sees_and_counts_only_their_teams_jobs(speech_team):
    listing = speech_team.get("/jobs/")

    assert ([attempt.job for attempt in listing.context["page"].items], listing.context["total"]) == (["4242"], 1)
    assert speech_team.get(job_address(4242)).status_code == 200
    assert speech_team.get(job_address(51)).status_code == 404


@pytest.mark.parametrize("page", ["", "download/"])
def test_a_limited_viewer_opens_only_their_own_jobs_output(speech_team, page):
    opens = [
        each.path for each in Stream.objects.all() if speech_team.get(f"/logs/{each.pk}/{page}").status_code == 200
    ]

    assert opens == ["slurm-4242.out"]


def test_a_limited_viewer_reads_the_cited_line_of_a_nodes_log_but_gets_no_link_to_it(speech_team):
    page = speech_team.get(job_address()).text

    assert "GPU has fallen off the bus" in page
    assert f"/logs/{Stream.objects.get(path='syslog/messages').pk}/" not in page


def test_a_limited_viewer_is_not_shown_what_an_earlier_job_left_in_a_nodes_log(speech_team, viewer, cluster, send):
    line = "2026-03-02T09:00:00+00:00 gpu-01 kernel: Out of memory: Killed process 9 (unreleased) total-vm:9kB\n"
    send(cluster, {"syslog/gpu-01.log": line})

    assert "unreleased" in viewer.get(job_address()).text
    assert "unreleased" not in speech_team.get(job_address()).text


def test_a_limited_viewer_sees_no_imports(speech_team, cluster):
    assert speech_team.get("/import/").context["rows"] == []
    assert speech_team.get(f"/import/{cluster.uploads.last().pk}/").status_code == 404
