import pytest

from ingest.attribution_protocol import sessions
from ingest.models import Attributor
from tests.webapp.attribution_protocol.exchange import XID, entry, observation, post, workload

VALIDATION = "Validation failed. Please check the errors."


def test_the_same_workload_again_is_a_conflict_that_names_the_first(session):
    again = post(session.client, "/v2/attributor", workload())

    assert (again.status_code, again.json()) == (409, {"model_type": "DuplicateAttributorError", "att_id": session.id})


def test_the_same_observation_again_is_a_conflict_that_names_the_first(session):
    first, again = (session.observe("syslog", entry(XID, "gpu-b")) for _ in range(2))

    assert again.status_code == 409
    assert again.json() == {"model_type": "DuplicateObservationError", "obs_id": first.json()["observation_id"]}


@pytest.mark.parametrize(
    ("body", "place"),
    [
        ({"workload": workload()["workload"]}, ["body", "metadata"]),
        (workload(job_start_time="2026-01-05T08:00:00"), ["body", "workload", "job_start_time"]),
        (workload(scheduler="pbs"), ["body", "workload", "scheduler"]),
        (workload(timezone="Mars/Olympus"), ["body", "workload"]),
        (workload() | {"parameters": {"other": 1}}, ["body", "parameters", "other"]),
    ],
)
def test_a_workload_that_breaks_the_schema(admin, body, place):
    refused = post(admin, "/v2/attributor", body)

    assert (refused.status_code, refused.json()["message"], refused.json()["body"]) == (422, VALIDATION, body)
    assert refused.json()["errors"][0]["loc"] == place


@pytest.mark.parametrize("body", [b"", b"{", b"\xff", b"[" * 100_000, workload(cluster="a b"), workload(cluster="a\0")])
def test_other_unusable_bodies(admin, body):
    refused = post(admin, "/v2/attributor", body)

    assert (refused.status_code, refused.json()["message"]) == (422, VALIDATION)


@pytest.mark.parametrize(
    "changes",
    [
        {"nodes": {"GPU-A": [0]}},
        {"nodes": {"a": [0], "b": [1, 2]}},
        {"nodes": {"a": [0], "b": [0]}},
        {"job_end_time": "2026-01-04T00:00:00Z"},
    ],
)
def test_an_inconsistent_workload(admin, changes):
    refused = post(admin, "/v2/attributor", workload(**changes))

    assert (refused.status_code, refused.json()["message"]) == (422, "Workload validation failed.")
    assert not Attributor.objects.exists()


def test_only_the_straggler_rules_take_parameters(admin):
    def create(rule):
        parameters = {"rule_params": {rule: {"params": {"straggler_threshold": 0.7}}}}
        return post(admin, "/v2/attributor", workload() | {"parameters": parameters})

    assert create("Collect.NVRXStraggler").status_code == 201
    assert create("Other").json()["message"] == "Rule parameter validation failed."


@pytest.mark.parametrize(
    "body",
    [
        observation("syslog", []) | {"format": "text"},
        observation("nonsense", []),
        observation("syslog", [], start="2026-01-02T00:00:00Z", end="2026-01-01T00:00:00Z"),
        {"context": {"source": "syslog", "time_interval": {"start": None}}, "body": "[]"},
        observation("syslog", []) | {"body": []},
    ],
)
def test_an_observation_that_breaks_the_schema(session, body):
    assert (session.post(body).status_code, session.post(body).json()["message"]) == (422, VALIDATION)


@pytest.mark.parametrize(
    "entries", ["text", "{}", '[{"body": "x", "more": 1}]', '[{"ts": 1}]', '[{"body":"","ts":"1"}]']
)
def test_a_body_that_is_not_entries(session, entries):
    refused = session.post(observation("syslog", []) | {"body": entries})

    assert refused.status_code == 400
    assert refused.json() == {"model_type": "InvalidObservationBodyError", "format": "entry_timeseries"}


@pytest.mark.parametrize("source", ["", "slurm_info", "job_keywords", "ib_metrics", "eth_metrics", "network_syslog"])
def test_a_source_that_takes_no_entries(session, source):
    refused = session.observe(source)

    kind = "IncompatibleObservationSourceFormatError"
    assert refused.status_code == 400
    assert refused.json() == {"model_type": kind, "source": source, "format": "entry_timeseries"}


@pytest.mark.parametrize("att_id", ["1", "abc", "9" * 19, "9" * 40])
def test_every_call_on_an_unknown_attributor(admin, att_id):
    path = f"/v2/attributor/{att_id}"

    answers = [admin.get(f"{path}/attribution"), admin.delete(path), post(admin, f"{path}/observation", {})]

    assert [answer.status_code for answer in answers] == [404] * 3
    assert answers[0].json() == {"model_type": "UnknownAttributorIdError", "att_id": att_id}


def test_a_full_attributor_refuses_more_and_keeps_what_it_has(session, monkeypatch):
    monkeypatch.setattr(sessions, "MAX_SESSION_BYTES", 1000)
    session.observe("syslog", entry(XID, "gpu-b"))
    session.observe("applog", entry("x" * 600))

    for size in (601, 2000):
        refused = session.observe("applog", entry("x" * size))
        assert refused.status_code == 507
        assert refused.json() == {"model_type": "EventStorageOverflowError", "att_id": session.id}
    assert session.verdict()["attribution_outcome"] == "Fail InfraHW"


def test_a_wrong_flag_method_or_address(session):
    assert session.fetch(include_interesting="maybe").json()["errors"][0]["loc"] == ["query", "include_interesting"]
    assert session.client.get("/v2/attributor").status_code == 405
    assert session.client.post("/v2/attributor/").json() == {"detail": "Not Found"}
