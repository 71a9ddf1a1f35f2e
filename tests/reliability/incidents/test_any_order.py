"""The incidents do not depend on the order in which their members arrive, change or go."""

from django.db import transaction
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ingest.clusters import ensure_nodes
from ingest.models import Attempt, Cluster, Diagnosis, Job
from ingest.outbox.inline import run_due_tasks
from reliability.incidents.grouping import regroup_attempts
from reliability.incidents.groups import partition
from reliability.incidents.keys import fault_member, outage_member, verdict_members
from reliability.models import Incident, NodeFault, Outage, StoredGroupingKey, Verdict
from reliability.review.incident_edits import merge
from reliability.verdicts import update_verdicts
from tests.reliability.scenes import IMPORT_ERROR, at, grouped, job, killed, outage, xid

NODES = ["gpu-01", "gpu-02", "gpu-03"]
minutes = st.sampled_from([0, 1, 10, 50, 300, 600, 1400, 1500, 2900])
nodes = st.sampled_from(NODES)
answers = st.one_of(
    st.tuples(st.sampled_from(["hardware", "network"]), st.just("own"), nodes),
    st.tuples(st.sampled_from(["hardware", "storage"]), st.just("component"), st.sampled_from(["c1", "c2"])),
    st.tuples(st.sampled_from(["application", "ambiguous", "storage"]), st.just("shown on"), nodes),
    st.tuples(st.sampled_from(["hardware", "application", "none"]), st.just("nowhere"), st.just("")),
)
steps = st.one_of(
    st.tuples(st.just("attempt"), st.integers(1, 6), minutes, answers),
    st.tuples(st.just("outage"), nodes, minutes, st.sampled_from([5, 200, 2000, None])),
    st.tuples(st.just("merge"), st.integers(0, 5), st.integers(0, 5)),
)


def diagnose(cluster, number, minute, answer):
    sub_domain, how, where = answer
    job, _ = Job.objects.get_or_create(cluster=cluster, scheduler_id=str(number))
    record = {"job": str(number)}
    columns = {"when": at(minute), "user": f"u{number % 2}", "node_list": "gpu-[01-03]", "record_json": record}
    attempt, _ = Attempt.objects.update_or_create(columns, cluster=cluster, parent_job=job, job=str(number))
    root = dict.fromkeys(["symptom", "title", "rule", "reason", "file", "text"], "x") | {"role": "root", "line": 1}
    body = dict.fromkeys(["job", "cause", "summary", "action", "ruleset"], "x") | {
        "attempt": 1,
        "outcome": "failed",
        "sub_domain": sub_domain,
        "confidence": "high",
        "fault_time": None,
        "nodes": [where] if how in ("own", "shown on") else [],
        "suspect_nodes": [where] if how == "own" else [],
        "component": where if how == "component" else None,
        "evidence": [root | {"nodes": "gpu-[01-02]"}] if how == "component" else [],
    }
    attempt.diagnosis = Diagnosis.objects.create(attempt=attempt, body=body)
    attempt.save()
    update_verdicts(cluster.pk, [attempt.pk])
    regroup_attempts(cluster.pk, [attempt.pk])


def take(step, cluster, reviewer):
    match step:
        case "attempt", *rest:
            diagnose(cluster, *rest)
        case "outage", node, start, length:
            # It replaces those that it would overlap, and without a length it is no fault.
            end = start + (length or 5)
            Outage.objects.filter(node__name=node, start__lte=at(end), end__gte=at(start)).delete()
            outage(cluster, node, start, end, "fault" if length else "planned")
        case "merge", one, other if len(live := list(Incident.objects.live())) > max(one, other) and one != other:
            merge(reviewer, live[one], [live[other]])


def all_at_once(cluster):
    members = verdict_members(cluster.pk, list(Verdict.objects.all()))
    members += [*map(fault_member, NodeFault.objects.all()), *map(outage_member, Outage.objects.all())]
    return {frozenset(member.id for member in group.members) for group in partition(members[::-1]).groups}


def as_stored():
    relations = {"verdict": "verdicts", "fault": "faults", "outage": "outages"}
    return {
        frozenset((kind, row.pk) for kind, name in relations.items() for row in getattr(incident, name).all())
        for incident in Incident.objects.live()
    }


@settings(max_examples=25, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(steps, min_size=5, max_size=14))
def test_grouping_one_change_at_a_time_ends_as_grouping_all_at_once(cluster, rita, history):
    with transaction.atomic():
        ensure_nodes(cluster.pk, NODES)
        for step in history:
            take(step, cluster, rita)

        assert as_stored() == all_at_once(cluster)
        live = set(Incident.objects.live().values_list("pk", flat=True))
        assert set(StoredGroupingKey.objects.values_list("incident_id", flat=True)) == live
        assert all(one.attempt_count == one.verdicts.count() for one in Incident.objects.all())
        transaction.set_rollback(True)


@settings(max_examples=4, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.permutations(range(7)))
def test_real_files_give_the_same_incidents_in_any_order(send, order):
    with transaction.atomic():
        cluster = Cluster.objects.create(name="alpha")
        arrivals = [
            lambda: send(cluster, job(1, 100)),
            lambda: send(cluster, xid("gpu-01", 99)),
            lambda: send(cluster, killed(2, 200, user="bo")),
            lambda: outage(cluster, "gpu-01", 210, 400),
            lambda: send(cluster, killed(3, 700)),
            lambda: send(
                cluster, job(4, 100, "gpu-02", error=IMPORT_ERROR) | job(5, 700, "gpu-02", error=IMPORT_ERROR)
            ),
            lambda: send(cluster, job(6, 400, "gpu-03", error=IMPORT_ERROR)),
        ]
        for index in order:
            arrivals[index]()
        run_due_tasks()

        assert grouped() == [["-gpu-01", "1", "2"], ["3"], ["4", "5", "6"]]
        assert sorted(Incident.objects.failures().values_list("start", flat=True)) == [at(99), at(699)]
        transaction.set_rollback(True)
