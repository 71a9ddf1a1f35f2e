import re
import ssl

import pytest

from reliability.models import AlertTarget, AuditEntry, Silence
from tests.reliability.scenes import job
from tests.webapp.people import signed_in, with_token
from tests.webapp.reporting.receivers import Webhook, serving
from webapp.notifications.services import service_of
from webapp.tls import certificate_in

JSON = "application/json"
API = "/api/v1/alert-targets/"


def test_an_admin_adds_tests_and_edits_a_target_whose_url_is_never_shown(db, webhook):
    admin, form = signed_in("admin"), {"name": "On call", "events": ["incident"], "min_gpus": 0, "on": "on"}

    trial = admin.post("/settings/alerts/new/", form | {"url": webhook.url, "test": 1})
    assert ("test message was accepted" in trial.text, AlertTarget.objects.count()) == (True, 0)
    admin.post("/settings/alerts/new/", form | {"url": webhook.url})
    pk = AlertTarget.objects.get().pk
    admin.post(f"/settings/alerts/{pk}/", form | {"url": "", "min_gpus": 64})

    assert admin.post(f"{API}{pk}/test/").json()["ok"]
    assert ([call["title"] for call in webhook.got], AlertTarget.objects.get().min_gpus) == (
        ["Firstfault: test message"] * 2,
        64,
    )
    seen = [admin.get(path).text for path in ("/settings/alerts/", f"/settings/alerts/{pk}/", API, "/api/v1/audit/")]
    assert (AuditEntry.objects.count(), [text for text in [trial.text, *seen] if "s3cretpath" in text]) == (2, [])


def test_the_test_says_why_it_failed(db, webhook):
    admin, webhook.status = with_token("admin"), 403
    made = admin.post(API, {"name": "Hook", "url": webhook.url, "events": ["feed"]}, JSON).json()

    answer = admin.post(f"{API}{made['id']}/test/").json()

    assert (made["enabled"], "url" in made, answer["ok"], "403" in answer["message"]) == (True, False, False, True)


def test_a_plain_https_address_is_sent_json_exactly_as_it_is_written(db, tmp_path, monkeypatch):
    certificate, tls = certificate_in(tmp_path, ["127.0.0.1"]), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate.file, certificate.key_file)
    admin, path = with_token("admin"), "/in/a%2Fb/?sig=s3cret%2B&method=get&template=x"
    with serving(Webhook, "https://me:p%40ss@{}" + path, tls) as hook:
        made = admin.post(API, {"name": "Hook", "url": hook.url, "events": ["feed"]}, JSON).json()
        untrusted = admin.post(f"{API}{made['id']}/test/").json()
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate.file))
        trusted = admin.post(f"{API}{made['id']}/test/").json()
        hook.status = 302
        moved = admin.post(f"{API}{made['id']}/test/").json()

    assert (made["service"], untrusted["ok"], trusted["ok"], moved["ok"]) == ("Webhook", False, True, False)
    assert ([call["type"] for call in hook.got], hook.last_request) == (["info"], (path, "Basic bWU6cEBzcw=="))


def test_a_target_is_green_only_while_the_last_delivery_to_its_saved_url_succeeded(target, webhook):
    admin, page = signed_in("admin"), f"/settings/alerts/{target(webhook).pk}/"
    form = {"name": "Hook", "events": ["feed"], "min_gpus": 0, "on": "on"}

    def status_after(sent):
        admin.post(page, form | sent, follow=True)
        return re.search(r'class="status tone-(\w+)"', admin.get("/settings/alerts/").text)[1]

    assert [status_after({}), status_after({"test": 1})] == ["muted", "good"]
    webhook.status = 500
    assert [status_after({"test": 1, "url": f"{webhook.url}/other"}), status_after({"test": 1})] == ["good", "bad"]
    assert "500" in admin.get(API).json()["results"][0]["last_error"]
    assert [status_after({"min_gpus": 8}), status_after({"url": f"{webhook.url}/other"})] == ["bad", "muted"]


@pytest.mark.parametrize(
    "url",
    [
        "syslog://s3cret",
        "dbus://",
        "gnome://",
        "macosx://",
        "windows://",
        "slack://T1/B2/s3cret?template=blocks.json",
        "mailto://127.0.0.1?to=a@example.org&pgppub=s3cret.asc",
        "s3cret",
        "json://",
        "https://",
        "https://127.0.0.1:99999/s3cret",
        "https://127.0.0.1/two words/s3cret",
    ],
)
def test_a_url_that_would_act_on_the_server_or_makes_no_sense_is_refused(db, url):
    answer = with_token("admin").post(API, {"name": "Bad", "url": url, "events": ["feed"]}, JSON)

    assert (answer.status_code, "s3cret" in answer.text, AlertTarget.objects.count()) == (400, False, 0)


def test_the_addresses_that_slack_and_teams_hand_out_are_understood():
    teams = "https://prod-1.westus.logic.azure.com:443/workflows/3ab/triggers/manual/paths/invoke?sig=abc"

    assert service_of("https://hooks.slack.com/services/T1A/B2B/c3c") == "Slack"
    assert "Workflows" in service_of(teams)


def test_only_an_admin_sees_or_sets_a_target(reviewer):
    calls = [
        reviewer.get(API),
        reviewer.post(API),
        reviewer.get("/settings/alerts/"),
        reviewer.post("/settings/alerts/new/"),
    ]

    assert {call.status_code for call in calls} == {403}


def test_a_reviewer_silences_and_a_viewer_cannot(cluster, send, reviewer):
    send(cluster, job(1, 60, "gpu-[01-02]"))
    form = {"cluster": cluster.pk, "hours": 2, "reason": "New trays", "nodes": "gpu-[01-02]"}

    assert signed_in("viewer").post("/alerts/", form).status_code == 403
    assert "no node named gpu-03" in reviewer.post("/alerts/", form | {"nodes": "gpu-[01-03]"}).text
    assert "New trays" in reviewer.post("/alerts/", form, follow=True).text
    made = reviewer.post("/api/v1/silences/", form | {"cluster": "alpha"}, JSON).json()
    reviewer.delete(f"/api/v1/silences/{made['id']}/")

    assert [one["nodes"] for one in reviewer.get("/api/v1/silences/").json()["results"]] == ["gpu-[01-02]"]
    assert Silence.objects.count() == 2
