"""The rollups that news has moved, and those that are made anew, agree."""

from django.db import transaction
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pytest import approx  # noqa: PT013

from ingest.models import Attempt, Cluster
from ingest.outbox.inline import run_due_tasks
from reliability.metrics.ledger import MEASURES
from reliability.models import (
    Incident,
    IncidentAttempt,
    LedgerEntry,
    LossEntry,
    Rollup,
    Run,
    RunResumption,
    TrainingAttempt,
    Verdict,
)
from reliability.review.overrides import OverrideInput, override
from reliability.runs.updates import rebuild_runs
from tests.reliability.figures.training import buckets, figures, log, metrics_query, record
from tests.reliability.scenes import DAY


@st.composite
def histories(draw):
    """Each job's record and output, and some overrides, in any order. The jobs cross a midnight."""
    events, now, resumed, job = [], DAY - 150, 0, 1
    for number in range(draw(st.integers(1, 4))):
        job += draw(st.booleans())
        resumed = draw(st.sampled_from([resumed, 0]))
        steps, state = draw(st.integers(0, 40)), draw(st.sampled_from(["NODE_FAIL", "FAILED", "TIMEOUT", "COMPLETED"]))
        saves = [resumed + 20] if steps >= 20 else []
        submit, start = now + draw(st.sampled_from([0, -30, 90])), now + 90
        now = start + steps + 20
        events.append(record(job, start, now, state, submit, user=draw(st.sampled_from(["ann", "ann", "bob"]))))
        if draw(st.booleans()):
            events.append({f"{number}/slurm-{job}.out": log(start + 5, resumed + steps, resumed, saves)})
        resumed = max([resumed, *saves])
    events += draw(st.lists(st.sampled_from(["none", "network", "application"]), max_size=2))
    return draw(st.permutations(events))


def derived():
    return [
        sorted(Rollup.objects.values_list("detail", "monthly", "day", "key", *MEASURES)),
        sorted((pk, bytes(packed)) for pk, packed in LedgerEntry.objects.values_list("pk", "packed")),
        sorted((pk, bytes(link)) for pk, link in TrainingAttempt.objects.values_list("pk", "packed_link")),
        sorted(RunResumption.objects.values_list("attempt_id", "at", "seconds", "sub_domain")),
        list(LossEntry.objects.order_by("pk").values()),
        list(Run.objects.order_by("pk").values()),
        sorted(
            [
                (one.pk, one.gpu_hours_lost, hasattr(one, "grouping") and one.grouping.loss_estimated)
                for one in Verdict.objects.all()
            ]
        ),
    ]


@settings(max_examples=8, suppress_health_check=list(HealthCheck))
@given(histories())
def test_incremental_and_rebuilt_rollups_agree(send, rita, history):
    with transaction.atomic():
        cluster = Cluster.objects.create(name="alpha")
        for event in history:
            if isinstance(event, dict):
                send(cluster, event)
            elif attempt := Attempt.objects.order_by("-when").first():
                override(rita, attempt, OverrideInput(event), "seen on the node")
                run_due_tasks()
        incremental = derived()
        rebuild_runs(cluster.pk)
        run_due_tasks()

        assert derived() == incremental
        # These windows are summed from the ledger, and the whole days from the rollups.
        assert buckets(cluster, (1, 2 * DAY - 1)) == buckets(cluster, (0, 2 * DAY))
        lost = figures(cluster).gpu_hours_lost.jobs
        assert sum(IncidentAttempt.objects.values_list("gpu_hours_lost", flat=True)) == approx(lost)
        assert sum(cause.gpu_hours for cause in figures(cluster).losses_by_cause) == approx(lost)
        assert sum(Incident.objects.live().values_list("job_loss", flat=True)) <= lost + 1e-6
        transaction.set_rollback(True)


def test_months_and_teams_add_up_to_the_same_as_days_and_users(send, cluster):
    days = (-2, -1, 10, 29, 30, 59, 60, 61)  # around the ends of February, March and April
    for job, day in enumerate(days, 1):
        send(cluster, record(job, day * DAY - 60, day * DAY + 60, user="bob" if job % 2 else "ann"))

    for first, last in ((-2, 61), (-1, 60), (0, 60), (-1, 30), (10, 29)):
        own = [metrics_query(cluster, (first * DAY, last * DAY), **scope) for scope in ({}, {"user": "ann"})]
        everybody, ann = (one.headlines().goodput.allocated_gpu_hours for one in own)
        for by in ("size", "account", "user"):
            groups = {group.name: group.goodput.allocated_gpu_hours for group in own[0].groups(by)}
            assert sum(groups.values()) == everybody
        assert groups["ann"] == ann
