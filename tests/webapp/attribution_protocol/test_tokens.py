import logging

import pytest
from django.test import Client

from ingest.attribution_protocol import sessions
from ingest.models import Attributor, Cluster
from tests.webapp.attribution_protocol.exchange import XID, Session, entry, post, workload
from tests.webapp.people import signed_in, with_token
from webapp.accounts.tokens import create_token, revoke_token
from webapp.attribution_protocol.middleware import mask_record


@pytest.fixture
def secret(cluster):
    return create_token("blueprint", "ingest", cluster)[1]


def test_a_token_in_front_of_the_path_serves_a_whole_exchange(secret):
    session = Session(Client(enforce_csrf_checks=True), base=f"/{secret}/v2", cluster="alpha")
    session.observe("syslog", entry(XID, "gpu-b"))

    assert session.verdict()["attribution_outcome"] == "Fail InfraHW"
    assert session.client.delete(session.path).status_code == 204


def test_no_token_a_revoked_one_and_a_cookie_are_refused(db, client):
    token, secret = create_token("old", "admin")
    revoke_token(token)

    for who, base in [(client, ""), (client, f"/{secret}"), (signed_in("admin"), "")]:
        refused = post(who, f"{base}/v2/attributor", workload())
        assert (refused.status_code, refused["WWW-Authenticate"]) == (401, "Bearer")


def test_a_token_writes_only_where_it_may_upload(cluster):
    for client in (with_token("viewer"), with_token("ingest", cluster), with_token("reviewer")):
        assert post(client, "/v2/attributor", workload(cluster="lab")).status_code == 403
    assert (Cluster.objects.count(), Attributor.objects.count()) == (1, 0)


def test_a_session_is_closed_to_other_tokens(session):
    other = with_token("reviewer")

    assert other.get(f"{session.path}/attribution").status_code == other.delete(session.path).status_code == 404


def test_a_new_cluster_takes_the_workloads_zone_and_an_old_one_keeps_its_own(admin, cluster):
    Session(admin, timezone="Asia/Tokyo")
    Session(admin, cluster="alpha", timezone="Asia/Tokyo")

    assert dict(Cluster.objects.values_list("name", "timezone")) == {"lab": "Asia/Tokyo", "alpha": "UTC"}


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("host", ["localhost", "not-allowed.invalid"])
@pytest.mark.parametrize("rest", ["", "/", "/v2", "/v2/nothing", "/v2/attributor/", "/jobs", "/api/v1/attempts/"])
def test_the_token_is_in_no_answer_and_no_log(secret, client, settings, caplog, rest, host, debug):
    settings.DEBUG = debug
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "django.request")

    answer = client.get(f"/{secret}{rest}", headers={"host": host})

    assert answer.status_code in (400, 404)
    assert secret not in f"{answer.content}{answer.headers}{caplog.text}"


def test_a_crash_is_answered_and_logged_without_the_token(secret, client, caplog, monkeypatch):
    session = Session(client, base=f"/{secret}/v2", cluster="alpha")
    monkeypatch.setattr(sessions, "read_files", None)

    answer = session.fetch()

    assert (answer.status_code, answer.json()["message"]) == (500, "Unhandled exception from attribution library.")
    assert "/v2/attributor/" in caplog.text
    assert secret not in f"{answer.content}{caplog.text}"


def test_the_web_servers_own_messages_are_masked(secret):
    record = logging.makeLogRecord({"msg": "Error handling request %s", "args": (f"/{secret}/v2/attributor",)})

    assert mask_record(record)
    assert record.getMessage() == "Error handling request /[masked]/v2/attributor"
