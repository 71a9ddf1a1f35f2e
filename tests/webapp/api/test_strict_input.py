"""Nothing that a client asks for is silently dropped."""

import re
from io import BytesIO

import pytest

from ingest.models import Upload
from reliability.models import AlertTarget, Report
from tests.releases.sequel import beats
from tests.reliability.scenes import attempt, incident_of, killed
from tests.webapp.people import bearing, signed_in
from webapp.accounts.tokens import issue_probe_token

JSON = "application/json"
PROTOCOL = re.compile(r".*/(feeds/\{feed\}|heartbeats|recovery|swaps|job-comments|idle-checks(/outcomes)?)/|.*/otlp/")
FOR_PROBES = {f"/api/v1/{name}/" for name in ("heartbeats", "recovery", "swaps")}
TARGET = {"name": "On call", "url": "json://127.0.0.1/hook", "events": ["incident"], "enabled": False}


@pytest.fixture
def calls(admin, cluster):
    """Each with a client that may make it."""
    probe = bearing(issue_probe_token(cluster, "7"))
    return [
        (
            probe if path in FOR_PROBES else admin,
            method,
            path,
            re.sub(r"\{\w+\}", "1", path.replace("{name}", "alpha")),
        )
        for path, methods in admin.get("/api/v1/schema/").json()["paths"].items()
        for method in methods
    ]


def refuses(answer, name):
    if "/otlp/" in answer.request["PATH_INFO"]:  # its errors have the form that the specification gives
        return answer.status_code == 400 and answer.json()["message"].startswith(f"{name}: ")
    return answer.status_code == 400 and list(answer.json()) == [name]


def test_every_call_names_an_unknown_filter(calls):
    answers = {(method, path): client.generic(method, f"{address}?tint=red") for client, method, path, address in calls}

    assert len(answers) > 100
    assert [call for call, answer in answers.items() if not refuses(answer, "tint")] == []


def test_every_call_but_the_collectors_and_the_probes_names_an_unknown_field(calls):
    answers = {
        (method, path): client.generic(method, address, '{"tint": "red"}', JSON)
        for client, method, path, address in calls
        if method in ("post", "put", "patch") and not PROTOCOL.match(path) and not path.endswith("}/uploads/")
    }

    assert len(answers) > 30
    assert [call for call, answer in answers.items() if not refuses(answer, "tint")] == []


@pytest.mark.parametrize(
    ("address", "name"),
    [
        ("reliability/?rack=rack03", "rack"),
        ("attempts/?overridden=maybe", "overridden"),
        ("attempts/?ordering=start", "ordering"),
        ("attempts/?user=ann&user=bo", "user"),
    ],
)
def test_a_filter_that_would_not_narrow_is_refused(admin, cluster, address, name):
    assert refuses(admin.get(f"/api/v1/{address}"), name)


@pytest.mark.parametrize("owner", ["user", "account"])
def test_an_owner_is_not_dropped_from_an_alert_target_or_a_report(admin, cluster, owner):
    for address, body in {"alert-targets": TARGET, "reports": {"cluster": "alpha"}}.items():
        assert refuses(admin.post(f"/api/v1/{address}/", body | {owner: "speech"}, JSON), owner)
    assert (AlertTarget.objects.count(), Report.objects.count()) == (0, 0)


def test_an_unknown_field_is_found_in_a_list_and_beside_files(admin, cluster):
    mark = {"kind": "step", "time": "2026-03-02T10:00:00Z", "loss": 2}
    assert refuses(admin.post("/api/v1/clusters/alpha/progress/", {"job": "7", "marks": [mark]}, JSON), "marks.loss")

    for client in (admin, signed_in("admin")):
        assert refuses(client.post("/api/v1/clusters/alpha/uploads/", {"file": BytesIO(b"x"), "tz": "CET"}), "tz")
    assert not Upload.objects.exists()


def test_a_record_that_was_read_can_be_changed_and_sent_back_whole(admin, cluster, send):
    send(cluster, killed(1, 120))

    def made(address, **body):
        return f"{address}/{admin.post(f'/api/v1/{address}/', body, JSON).json()['id']}/"

    changes = {
        "clusters/alpha/": {"currency": "EUR"},
        f"incidents/{incident_of(1).pk}/": {"status": "acknowledged"},
        made("alert-targets", **TARGET): {"min_gpus": 8},
        made("people", username="ann"): {"role": "reviewer"},
        made("reports", cluster="alpha"): {"commentary": "Quiet."},
        made("reason-patterns", cluster="alpha", pattern="swap", kind="planned"): {"pattern": "swaps"},
    }
    for address, change in changes.items():
        answer = admin.patch(f"/api/v1/{address}", admin.get(f"/api/v1/{address}").json() | change, JSON)
        assert (answer.status_code, change.items() <= answer.json().items()) == (200, True), answer.text


def test_a_field_that_looks_as_if_it_could_be_set_is_refused(admin, cluster, send):
    send(cluster, killed(1, 120))
    wish = {"sub_domain": "network"}

    assert refuses(admin.post(f"/api/v1/attempts/{attempt(1).pk}/confirm/", wish, JSON), "sub_domain")
    assert refuses(admin.patch(f"/api/v1/incidents/{incident_of(1).pk}/", wish, JSON), "sub_domain")


def test_a_newer_collector_or_probe_loses_nothing(admin, cluster):
    parcel = {"status": {"kind": "slurm", "added_later": 1}, "load": {}, "added_later": 1}
    probe = bearing(issue_probe_token(cluster, "7"))

    assert admin.post("/api/v1/clusters/alpha/feeds/slurm/", parcel, JSON).status_code == 202
    assert probe.post("/api/v1/heartbeats/", beats(1) | {"added_later": 1}, JSON).status_code == 200


def test_a_stranger_is_not_told_what_a_call_takes(client, db):
    assert client.get("/api/v1/attempts/?tint=red").status_code == 401
