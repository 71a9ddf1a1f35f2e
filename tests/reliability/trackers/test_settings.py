import pytest
from django.db import connection

from ingest.clusters import delete_cluster
from reliability.credentials import credential_warnings
from reliability.models import Ticket, Tracker
from reliability.trackers.configuration import try_tracker
from tests.reliability.scenes import incident_of, killed
from tests.reliability.trackers.stand_ins import KINDS, STAND_INS, TOKEN
from tests.webapp.people import signed_in, with_token

TRACKERS = "/api/v1/trackers/"


@pytest.fixture
def api(db):
    return with_token("admin")


@pytest.mark.parametrize("remote", KINDS, indirect=True)
def test_a_test_only_reads_and_names_what_is_wrong_without_the_token(remote):
    def tried(**changes):
        return try_tracker(Tracker(**remote.settings | changes))

    assert tried().ok
    refused = tried(secret="a-wrong-one")
    assert (refused.ok, "Check the token" in refused.message) == (False, True)
    assert "a-wrong-one" not in refused.message
    assert "Check the address and the project" in tried(project="OTHER").message
    remote.public = True
    assert ("anyone can read" in tried().message) == remote.kind.startswith("git")
    assert remote.writes == []


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("url", "gitlab.example", "starts with http"),
        ("url", "http://me:hunter2@127.0.0.1", "the address alone"),
        ("secret", "hunter2 hunter2", "no spaces"),
        ("project", "ops/..", "GROUP/NAME"),
        ("kind", "simulated", "jira_cloud"),
        ("labels", ["two words"], "no spaces"),
        ("username", "me", "Only Jira"),
    ],
)
def test_a_bad_setting_is_refused_by_name(api, name, value, advice):
    good = {"name": "Ops", "kind": "gitlab", "url": "http://127.0.0.1", "project": "ops/gpu", "secret": TOKEN}

    answer = api.post(TRACKERS, good | {name: value}, "application/json")

    assert (answer.status_code, advice in answer.json()[name][0], "hunter2" in answer.text) == (400, True, False)


def test_the_token_is_encrypted_never_shown_and_not_sent_to_a_new_address(remote, api, settings):
    admin, pk = signed_in("admin"), remote.tracker.pk
    form, page = remote.settings | {"secret": "", "max_per_day": 5, "on": "on"}, f"/settings/tickets/{pk}/"
    with STAND_INS["gitlab"]() as other:
        answers = [
            api.patch(f"{TRACKERS}{pk}/", {"url": other.url}, "application/json"),
            admin.post(page, form | {"url": other.url}),
            admin.post(page, form | {"url": other.url, "test": "1"}, headers={"HX-Request": "true"}),
        ]
        assert api.post(f"{TRACKERS}{pk}/test/").json()["ok"]
    assert (["Give the token again" in answer.text for answer in answers], other.requests) == ([True] * 3, [])

    assert admin.post(page, form).status_code == 302
    answers += [admin.post(page, form | {"url": f"http://me:{TOKEN}@127.0.0.1"})]
    answers += [admin.post(page, form | {"secret": TOKEN, "project": "?"})]
    answers += [admin.get(address) for address in (page, "/settings/tickets/", TRACKERS, "/api/v1/audit/")]
    assert [TOKEN in answer.text for answer in answers] == [False] * 9
    with connection.cursor() as cursor:
        cursor.execute("SELECT secret FROM reliability_tracker")
        assert (cursor.fetchone()[0][:7], Tracker.objects.get().secret) == ("fernet:", TOKEN)
    settings.ENCRYPTION_KEYS = ["another key"]
    assert "the tracker Ops" in credential_warnings()[0]
    assert "FIRSTFAULT_ENCRYPTION_KEY" in try_tracker(Tracker.objects.get()).message


def test_the_api_creates_retries_and_drops_a_ticket(remote, api, cluster, send, sync):
    send(cluster, killed(1, 120))
    address = f"/api/v1/incidents/{incident_of(1).pk}/ticket/"
    second = api.post(TRACKERS, remote.settings | {"name": "Second"}, "application/json").json()
    assert api.post(address).json() == {"detail": "Choose a tracker: Ops, Second."}
    assert api.delete(f"{TRACKERS}{second['id']}/").status_code == 204

    remote.faults = [(307, None, {"Location": "/elsewhere"})]
    assert [api.get(address).status_code, api.post(address).status_code, api.post(address).status_code] == [
        404,
        202,
        200,
    ]
    sync()
    (failed,) = api.get("/api/v1/tickets/?failing=true").json()["results"]
    assert (failed["status"], "has moved" in failed["error"]) == ("failed", True)
    assert "has moved" in signed_in("admin").get("/settings/tickets/").text

    api.post(f"/api/v1/tickets/{failed['id']}/retry/")
    sync()
    assert (api.get(address).json()["url"], len(remote.issues)) == (f"{remote.url}/ops/gpu/-/issues/1", 1)
    limited = signed_in("viewer", slurm_users=["ann"]).get(f"/incidents/{incident_of(1).pk}/")
    assert (limited.status_code, remote.url in limited.text) == (200, False)
    assert api.post(f"/api/v1/tickets/{failed['id']}/drop/").json()["status"] == "dropped"
    assert api.post(address).status_code == 409
    delete_cluster(cluster)
    assert (Ticket.objects.count(), Tracker.objects.count()) == (0, 1)


def test_the_demos_tracker_creates_a_ticket_with_no_server(api, cluster, send, sync):
    send(cluster, killed(1, 120))
    Tracker.objects.create(name="Demo", kind="simulated", url="http://127.0.0.1:1", project="GPU")

    api.post(f"/api/v1/incidents/{incident_of(1).pk}/ticket/")
    sync(0, 1)

    assert (Ticket.objects.get().key, Ticket.objects.get().error) == ("GPU-1", "")
