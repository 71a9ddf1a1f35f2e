"""Signed events, as a receiver on loopback gets them."""

import json
import socket
from datetime import timedelta

import pytest
import standardwebhooks
from django.db import connection
from jsonschema import Draft202012Validator

from ingest.diagnoses.stale_jobs import diagnose_again
from ingest.models import Cluster, OutboxEntry
from ingest.outbox.inline import run_due_tasks
from reliability.alerts.targets import save_target
from reliability.credentials import credential_warnings
from reliability.models import AlertTarget, AuditEntry, Incident, Webhook, WebhookDelivery
from reliability.retention import delete_expired_rows
from reliability.review.incident_edits import edit, merge
from reliability.review.overrides import OverrideInput, override
from reliability.webhooks import deliveries, sending
from reliability.webhooks.announcements import announce_events
from reliability.webhooks.configuration import new_secret
from tests.ingest.sending import send
from tests.reliability.scenes import DAY, IMPORT_ERROR, at, attempt, incident_of, job, killed, outage, xid
from tests.webapp.people import person, signed_in, with_token
from tests.webapp.reporting.receivers import Program, serving

API = "/api/v1/"


class Clock:
    """The receiver's library reads the real clock, so all of time moves."""

    def __init__(self, machine, cluster):
        self.machine, self.cluster = machine, cluster

    def wait(self, **length):
        self.machine.shift(timedelta(**length))
        announce_events(self.cluster.pk)
        run_due_tasks()
        assert list(OutboxEntry.objects.exclude(error="").values_list("error", flat=True)) == []

    def happen(self, minute, files):
        self.machine.move_to(at(minute), tick=False)
        send(self.cluster, files)
        self.wait(minutes=1)

    def next_try(self):
        self.machine.move_to(WebhookDelivery.objects.earliest("next_try_at").next_try_at, tick=False)
        self.wait(seconds=0)


@pytest.fixture
def clock(time_machine, cluster):
    time_machine.move_to(at(0), tick=False)
    Cluster.objects.update(created_at=at(0))
    return Clock(time_machine, cluster)


@pytest.fixture
def admin(clock):
    return with_token("admin")


def post(client, call, body=None):
    return client.post(API + call, body or {}, "application/json")


@pytest.fixture
def program(admin):
    with serving(Program, "http://{}/hooks/s3cretpath") as server:
        made = post(admin, "webhooks/", {"name": "restarts", "url": server.url}).json()
        server.secret, server.call = made["secret"], f"webhooks/{made['id']}/"
        yield server


def events(program):
    return [json.loads(body) for body, _ in program.got]


def types(program):
    return [event["type"] for event in events(program)]


def test_a_failure_is_announced_signed_and_as_the_schema_describes_it(clock, program, admin, settings):
    settings.BASE_URL = "http://firstfault.example"

    clock.happen(121, killed(1, 120) | job(2, 120, "gpu-02", state="COMPLETED"))

    opened, failed = (standardwebhooks.Webhook(program.secret).verify(*request) for request in program.got)
    assert (opened["type"], failed["type"], failed["version"]) == ("incident.opened", "attempt.failed", 1)
    assert [headers["webhook-id"] for _, headers in program.got] == [opened["id"], failed["id"]]
    for data in (opened["data"], failed["data"]):
        assert (data["verdict"]["sub_domain"], data["verdict"]["nodes"]) == ("hardware", ["gpu-01"])
        assert data["recovery"] == {"retry": True, "exclude": ["gpu-01"], "resume_from": None}
    assert failed["data"]["owner"] == opened["data"]["attempts"][0]["owner"] == {"user": "ann", "account": "speech"}
    assert failed["data"]["incident"] == opened["data"]["id"]
    assert failed["data"]["links"]["page"] == f"http://firstfault.example/jobs/{attempt(1).pk}/"
    schema = admin.get(f"{API}schema/").json()
    for event in (opened, failed):
        shape = schema["webhooks"][event["type"]]["post"]["requestBody"]["content"]["application/json"]["schema"]
        Draft202012Validator(shape | {"components": schema["components"]}).validate(event)


def test_a_kernel_line_is_one_event_however_often_it_is_sent_or_seen(clock, program):
    clock.happen(121, xid("gpu-01", 120))
    clock.happen(123, xid("gpu-01", 120) | xid("gpu-01", 122))

    assert types(program) == ["incident.opened"]
    assert events(program)[0]["data"]["recovery"]["exclude"] == ["gpu-01"]


def test_only_a_changed_verdict_makes_another_event(clock, program, cluster, rita):
    clock.happen(121, job(1, 120, error=IMPORT_ERROR))
    diagnose_again(cluster.pk, [attempt(1).parent_job_id])
    clock.happen(125, job(1, 120, name="renamed", error=IMPORT_ERROR))
    assert types(program) == ["incident.opened", "attempt.failed"]

    override(rita, attempt(1), OverrideInput("hardware", nodes=["gpu-01"]), "The disk was dying.")
    clock.wait(minutes=1)
    clock.wait(minutes=1)

    first, second = (event for event in events(program) if event["type"].startswith("attempt"))
    assert (first["data"]["recovery"]["retry"], second["type"], second["sequence"]) == (False, "attempt.changed", 2)
    assert second["data"]["recovery"] == {"retry": True, "exclude": ["gpu-01"], "resume_from": None}


def test_an_incident_is_followed_as_it_is_merged_resolved_and_reopened(clock, program, rita):
    Webhook.objects.update(events=["incident.changed", "incident.closed"])
    clock.happen(121, killed(1, 120) | killed(2, 100, "gpu-02"))
    kept, merged = incident_of(1), incident_of(2)

    merge(rita, kept, [merged], "One power feed")
    clock.wait(minutes=1)
    for status in ("acknowledged", "resolved", "open"):
        edit(rita, Incident.objects.get(pk=kept.pk), {"status": status})
        clock.wait(minutes=1)

    assert [(one["type"], one["data"]["id"], one["data"]["state"]) for one in events(program)] == [
        ("incident.closed", merged.pk, "merged"),
        ("incident.changed", kept.pk, "open"),
        ("incident.closed", kept.pk, "resolved"),
        ("incident.changed", kept.pk, "open"),
    ]


def test_history_makes_no_event(clock, program, cluster):
    clock.happen(1, killed(1, -120))  # before the webhook was there
    clock.happen(5 * DAY, killed(2, DAY, "gpu-02"))
    outage(cluster, "gpu-03", DAY)
    clock.wait(minutes=1)

    assert (Incident.objects.failures().count(), program.got) == (3, [])


def test_retries_and_resend_keep_the_id_and_the_body_and_the_log_expires(clock, program, admin, cluster):
    program.status = 500
    clock.happen(121, xid("gpu-01", 120))
    for _ in deliveries.RETRY_DELAYS:
        clock.next_try()

    [logged] = admin.get(f"{API}webhook-deliveries/?status=failed").json()["results"]
    times = [int(headers["webhook-timestamp"]) for _, headers in program.got]
    assert (len(logged["tries"]), logged["error"]) == (10, "The receiver answered 500 Internal Server Error.")
    assert times[1] - times[0] == 5
    assert 75.5 < (times[-1] - times[0]) / 3600 < 83.2

    program.status = 204
    assert post(admin, f"webhook-deliveries/{logged['id']}/resend/").status_code == 202
    run_due_tasks()
    assert standardwebhooks.Webhook(program.secret).verify(*program.got[-1]) == logged["event"]
    assert len({(body, headers["webhook-id"]) for body, headers in program.got}) == 1
    assert WebhookDelivery.objects.get().status == "delivered"

    clock.wait(days=30)
    delete_expired_rows(cluster)
    clock.wait(minutes=1)
    assert (WebhookDelivery.objects.count(), len(program.got)) == (0, 11)


def test_retry_after_holds_every_event_and_gone_switches_the_webhook_off(clock, program, admin):
    program.status, program.headers = 429, {"Retry-After": "600"}
    clock.happen(121, killed(1, 120))
    clock.wait(minutes=9)
    assert len(program.got) == 1

    program.status = 410
    clock.wait(minutes=2)

    assert (len(program.got), admin.get(API + program.call).json()["enabled"]) == (2, False)
    assert post(admin, program.call + "resend/").status_code == 409
    program.status, program.headers = 200, {}
    admin.patch(API + program.call, {"enabled": True}, "application/json")
    assert post(admin, program.call + "resend/").json() == {"resent": 2}
    run_due_tasks()
    assert set(WebhookDelivery.objects.values_list("status", flat=True)) == {"delivered"}


def test_a_silent_receiver_is_tried_seldom_and_at_last_switched_off(clock, program, admin, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        dead = Webhook.objects.get(pk=post(admin, "webhooks/", {"name": "dead", "url": url}).json()["id"])

        def impatient(webhook, *event):
            monkeypatch.setattr(sending, "TIMEOUT_SECONDS", 0.05 if webhook == dead else 60)
            return sending.post_event(webhook, *event)

        monkeypatch.setattr(deliveries, "post_event", impatient)
        clock.happen(121, killed(1, 120))
        assert (len(program.got), sorted(len(one.tries) for one in dead.deliveries.all())) == (2, [0, 1])
        assert set(OutboxEntry.objects.values_list("queue", flat=True)) == {"webhooks"}
        assert "did not answer" in admin.get(f"{API}webhooks/{dead.pk}/").json()["last_error"]
        clock.wait(days=4)

    dead.refresh_from_db()
    assert (dead.on, set(dead.deliveries.values_list("status", flat=True))) == (False, {"failed"})


def test_a_redirect_is_not_followed(program, admin):
    program.status, program.headers = 307, {"Location": "/elsewhere"}

    answer = post(admin, program.call + "test/").json()

    assert (answer["ok"], "redirect" in answer["message"], types(program)) == (False, True, ["webhook.test"])


def test_an_old_secret_signs_for_a_day_and_no_secret_is_shown_again(clock, program, admin):
    new = post(admin, program.call + "secret/").json()["secret"]
    post(admin, program.call + "test/")
    assert all(standardwebhooks.Webhook(secret).verify(*program.got[0]) for secret in (program.secret, new))
    clock.wait(hours=25)
    post(admin, program.call + "test/")
    with pytest.raises(standardwebhooks.WebhookVerificationError):
        standardwebhooks.Webhook(program.secret).verify(*program.got[1])

    browser, pk = signed_in(), Webhook.objects.get().pk
    shown = [browser.get(page).text for page in ("/settings/webhooks/", f"/settings/webhooks/{pk}/", f"{API}webhooks/")]
    with connection.cursor() as cursor:
        cursor.execute("SELECT * FROM reliability_webhook")
        shown += [str(cursor.fetchall()), str(list(AuditEntry.objects.values()))]
    assert [one for one in (new, program.secret, "s3cretpath") if one in "".join(shown)] == []


@pytest.mark.parametrize(
    ("field", "value", "cause"),
    [
        ("secret", "hunter2" * 6, "whsec_"),
        ("secret", "whsec_hunter2a", "24 to 64"),
        ("secret", "whsec_" + "hunter2!" * 6, "base64"),
        ("url", "json://127.0.0.1/hunter2", "https://"),
        ("url", "http://127.0.0.1:99999/hunter2", "port"),
        ("url", "https:///hunter2", "host name"),
    ],
)
def test_a_bad_secret_or_address_is_refused_without_being_repeated(admin, field, value, cause):
    fields = {"name": "restarts", "url": "http://127.0.0.1/", "events": ["attempt.failed"], field: value}

    answer, page = post(admin, "webhooks/", fields), signed_in().post("/settings/webhooks/new/", fields)

    assert (answer.status_code, cause in answer.json()[field][0], cause in page.text) == (400, True, True)
    assert ("hunter2" in answer.text + page.text, Webhook.objects.exists()) == (False, False)


def test_the_page_shows_a_made_secret_once_keeps_a_given_one_and_resends(clock, program):
    browser, given = signed_in(), new_secret()
    fields = {"name": "restarts", "events": ["incident.opened"], "on": "on"}
    page = browser.post("/settings/webhooks/new/", fields | {"name": "other", "url": program.url, "on": ""})
    assert Webhook.objects.get(name="other").secret in page.text

    address = f"/settings/webhooks/{Webhook.objects.get(name='restarts').pk}/"
    assert given not in browser.post(address, fields | {"secret": given}, follow=True).text
    browser.post(address, fields)
    clock.happen(121, xid("gpu-01", 120))
    browser.post(f"/settings/webhooks/deliveries/{WebhookDelivery.objects.get().pk}/")
    run_due_tasks()

    first, second = (standardwebhooks.Webhook(given).verify(*request) for request in program.got)
    assert first == second
    assert "Delivered" in browser.get(address + "deliveries/").text


def test_a_browser_may_not_keep_a_page_that_shows_a_secret(clock):
    browser, fields = signed_in(), {"name": "restarts", "url": "http://127.0.0.1/", "events": ["incident.opened"]}

    pages = [browser.post("/settings/webhooks/new/", fields)]
    pages.append(browser.post(f"/settings/webhooks/{Webhook.objects.get().pk}/secret/"))

    assert [("whsec_" in page.text, "no-store" in page["Cache-Control"]) for page in pages] == [(True, True)] * 2


def test_credentials_that_are_entered_again_outlive_the_old_key(admin, settings):
    given = {"url": "http://127.0.0.1/", "secret": new_secret()}
    call = f"{API}webhooks/{post(admin, 'webhooks/', given | {'name': 'restarts'}).json()['id']}/"
    AlertTarget.objects.create(name="chat", url="json://127.0.0.1/")

    settings.ENCRYPTION_KEYS = ["a new key", *settings.ENCRYPTION_KEYS]
    admin.patch(call, given, "application/json")
    save_target(person(), AlertTarget.objects.get())
    settings.ENCRYPTION_KEYS = ["a new key"]
    assert credential_warnings() == []

    settings.ENCRYPTION_KEYS = ["a third key"]
    admin.patch(call, {"secret": given["secret"]}, "application/json")
    assert "The address of the webhook restarts" in credential_warnings()[-1]


def test_a_plain_request_does_not_go_through_the_servers_proxy(program, admin, monkeypatch):
    with serving(Program, "http://{}") as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")

        post(admin, program.call + "test/")

    assert (types(program), proxy.got) == (["webhook.test"], [])
