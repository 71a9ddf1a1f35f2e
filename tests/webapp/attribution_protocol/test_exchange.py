from datetime import timedelta

import pytest
from django.db.models import F

from ingest.models import Attempt, Attributor, AttributorObservation, Stream, Upload
from ingest.outbox.inline import run_due_tasks
from tests.ingest.sending import run_periodic_tasks
from tests.webapp.attribution_protocol.exchange import XID, Session, entry

TRACEBACK = [
    "[rank3]: Traceback (most recent call last):",
    '[rank3]:   File "t.py", line 1, in f',
    "[rank3]: KeyError: 'x'",
]


def test_the_protocols_example(session):
    assert session.created.json() == {"attributor_id": session.id, "model_type": "NewResponseV2"}

    posted = session.observe("syslog", entry(XID, "gpu-b"))
    observed = posted.json()["observation_id"]
    assert posted.status_code == 201
    assert posted.json() == {
        "observation_id": observed,
        "ingest": {"accepted": 1, "dropped": {}},
        "model_type": "ObservationResponseV2",
    }

    answer = session.fetch().json()
    root = answer["verdict"]["root_symptom"]
    source = {"observation_id": observed, "source": "syslog", "pos": 1, "time": "2026-01-05T08:59:00Z", "line": XID}
    source["rule"] = root["source"]["rule"]
    assert answer == {
        "verdict": {
            "attribution_outcome": "Fail InfraHW",
            "detail": "Known HW Cause - Node",
            "root_symptom": {"symptom": root["symptom"], "catalog_id": "xid-149", "source": source},
            "terminal_states": ["Fail"],
            "failure_domains": ["InfraHW"],
            "cancellation_actors": [],
            "uncertainty_type": None,
        },
        "symptoms": {root["symptom"]: [{"type": "NodeSource", "node": "gpu-b", "status": "bad", "source": source}]},
        "observation_context": [observed],
        "collectors": {},
        "model_type": "AttributionResponseV2",
    }

    deleted = session.client.delete(session.path)
    assert (deleted.status_code, deleted.content) == (204, b"")
    gone = session.fetch()
    assert (gone.status_code, gone.json()) == (404, {"model_type": "UnknownAttributorIdError", "att_id": session.id})


def test_a_fetched_attempt_is_in_the_dashboard_and_stays_after_the_delete(session):
    session.observe("syslog", entry(XID, "gpu-b"))
    assert not Upload.objects.exists()

    session.fetch()
    session.client.delete(session.path)
    run_due_tasks()

    (attempt,) = session.client.get("/api/v1/attempts/?cluster=lab&job=7001").json()["results"]
    assert (attempt["diagnosis"]["sub_domain"], attempt["diagnosis"]["nodes"]) == ("hardware", ["gpu-b"])
    assert not AttributorObservation.objects.exists()


def test_posts_and_fetches_interleave_and_make_one_attempt(session):
    session.observe("applog", entry("starting", seconds=-60))
    assert session.verdict()["attribution_outcome"] == "Fail Undetermined"
    session.observe("applog", *map(entry, TRACEBACK))
    assert session.verdict()["attribution_outcome"] == "Fail User"
    session.fetch()
    run_due_tasks()

    answer = Attempt.objects.get().diagnosis.answer
    assert (answer.sub_domain, answer.nodes, answer.ranks) == ("application", ("gpu-b",), (3,))
    assert (Upload.objects.count(), Stream.objects.filter(kind="job output").count()) == (2, 1)


@pytest.mark.parametrize(("given", "kept"), [("team/job-12 b", "team/job-12_b"), ("15_3", "15_3")])
def test_output_joins_its_job_whatever_the_id_or_the_text_says(admin, given, kept):
    session = Session(admin, id=given)
    session.observe("applog", entry("srun: Terminating StepId=99.0", "gpu-a"), *map(entry, TRACEBACK))
    session.fetch()
    run_due_tasks()

    assert list(Attempt.objects.values_list("job", "sub_domain")) == [(kept, "application")]


def test_two_attempts_of_one_job_keep_their_own_untimed_output(admin):
    first = Session(admin)
    first.observe("applog", *(entry(line, seconds=None) for line in TRACEBACK))
    first.fetch()
    Session(admin, job_start_time="2026-01-05T10:00:00Z", job_end_time="2026-01-05T11:00:00Z").fetch()
    run_due_tasks()

    assert list(Attempt.objects.order_by("number").values_list("sub_domain", flat=True)) == [
        "application",
        "unattributed",
    ]


def test_a_users_error_marks_no_node_as_bad(session):
    session.observe("applog", *map(entry, TRACEBACK))

    (plain,) = session.fetch().json()["symptoms"].values()
    (full,) = session.fetch(include_interesting="true").json()["symptoms"].values()

    assert [(site["type"], site["status"], site["source"]["pos"]) for site in plain] == [
        ("ResourcelessSource", "bad", 3)
    ]
    assert [(site.get("node"), site["status"]) for site in full] == [(None, "bad"), ("gpu-b", "interesting")]


def test_launchers_listed_as_ranks_do_not_place_a_rank(admin):
    session = Session(admin, nodes={"a1": [0], "a2": [1], "a3": [2], "a4": [3]})
    session.observe("applog", *map(entry, TRACEBACK), entry("[rank17]: RuntimeError: Connection closed by peer"))

    sites = [s for sites in session.fetch(include_interesting=1).json()["symptoms"].values() for s in sites]

    assert {site["type"] for site in sites} == {"ResourcelessSource"}


@pytest.mark.parametrize(
    ("changes", "outcome", "states", "actors"),
    [
        ({"status": "COMPLETED"}, "Pass", ["Pass"], []),
        ({"status": "CANCELLED by 2001"}, "Cancelled by User", ["Cancelled"], ["User"]),
        ({"status": "CANCELLED by 0"}, "Cancelled by cluster operators", ["Cancelled"], ["Operator"]),
        ({"status": "PREEMPTED"}, "Cancelled by cluster operators", ["Cancelled"], ["Operator"]),
        ({"status": "TIMEOUT", "time_limit": 60}, "Artificial", ["ExpectedFail"], []),
        ({"status": "RUNNING"}, "Incomplete Info", ["Cancelled", "ExpectedFail", "Fail", "Pass"], []),
        ({"status": "exploded", "nodes": {}}, "Fail Undetermined", ["Fail"], []),
        ({"status": "NODE_FAIL", "failed_node": "gpu-a"}, "Fail InfraHW", ["Fail"], []),
    ],
)
def test_the_workloads_status_alone(admin, changes, outcome, states, actors):
    verdict = Session(admin, **changes).verdict()

    assert (verdict["attribution_outcome"], verdict["terminal_states"]) == (outcome, states)
    assert verdict["cancellation_actors"] == actors


@pytest.mark.parametrize(
    ("values", "outcome"), [([1], "Fail InfraHW"), ([0, 0], "Fail Undetermined"), ([3, 3, 3], "Fail Undetermined")]
)
def test_a_counters_increase_is_evidence_and_its_standing_total_is_not(session, values, outcome):
    line = "metric_name: DCGM_FI_DEV_ECC_DBE_VOL_TOTAL, metric_value: {}"
    session.observe("node_metrics", *(entry(line.format(v), "gpu-a", seconds=i) for i, v in enumerate(values)))

    verdict = session.verdict()

    assert verdict["attribution_outcome"] == outcome
    assert not verdict["root_symptom"] or verdict["root_symptom"]["source"]["source"] == "node_metrics"


def test_the_decision_graph_leads_from_the_root_to_its_symptoms_and_the_outcome(session):
    session.observe("syslog", entry(XID, "gpu-b"))
    session.observe("applog", entry("[rank2]: RuntimeError: CUDA error: unspecified launch failure", seconds=2))

    graph = session.fetch(include_decision_graph="true").json()["verdict"]["decision_graph"]

    kinds = {node["node_id"]: node["node_type"] for node in graph["nodes"]}
    assert {(kinds[edge["parent_id"]], kinds[edge["child_id"]]) for edge in graph["edges"]} == {
        ("EXTRACTION", "OUTCOME"),
        ("EXTRACTION", "CASCADE_PRUNE"),
    }


def test_secrets_in_a_cited_line_are_masked(session):
    session.observe("applog", *map(entry, TRACEBACK[:2]), entry("[rank3]: ValueError: password=hunter2hunter2"))

    assert "password=[masked]" in session.verdict()["root_symptom"]["source"]["line"]


def test_entries_are_dropped_for_the_protocols_reasons(session):
    posted = session.observe(
        "syslog",
        entry("fine", "GPU-A.cluster.example"),
        entry("Jan  5 08:59:00 gpu-b kernel: read from the line"),
        entry("no time", "gpu-a", seconds=None),
        entry("too late", "gpu-a", seconds=61),
        entry("nowhere"),
        entry("foreign", "gpu-z"),
        entry("several", "gpu-a", "gpu-b"),
        end="2026-01-05T09:00:00Z",
    )

    dropped = {"no_timestamp": 1, "outside_window": 1, "no_node": 1, "unknown_node": 2}
    assert posted.json()["ingest"] == {"accepted": 2, "dropped": dropped}


def test_a_job_with_no_nodes_skips_node_sources_but_not_its_output(admin):
    session = Session(admin, nodes={})

    skipped = session.observe("syslog", entry(XID, "gpu-b")).json()["ingest"]
    taken = session.observe("applog", {"body": "text", "resources": "AllJobResources"}).json()["ingest"]

    assert (skipped["dropped"], taken["accepted"]) == ({"source_skipped_no_job_nodes": 1}, 1)


def test_an_abandoned_session_is_cleaned_up_and_one_in_use_is_not(admin, session):
    session.observe("syslog", entry(XID, "gpu-b"))
    Attributor.objects.update(used_at=F("used_at") - timedelta(hours=25))
    assert session.fetch().status_code == 404
    other = Session(admin, id="7002")

    run_periodic_tasks(3600)

    assert [str(left) for left in Attributor.objects.all()] == [other.id]
    assert not AttributorObservation.objects.exists()


def test_latest_is_an_alias_and_health_needs_no_token(admin, client):
    assert Session(admin, base="/latest").fetch().status_code == 200
    assert (client.get("/v2/healthz").status_code, client.get("/v2/healthz").content) == (200, b"null")
