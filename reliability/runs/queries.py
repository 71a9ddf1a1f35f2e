"""Lists of runs, and one run in full. The JSON form of `RunDetail` is a public interface."""

from datetime import datetime
from typing import Any

from django.db.models import F, FloatField, Func, Q, QuerySet
from django.db.models.functions import Cast, Coalesce
from more_itertools import map_reduce
from msgspec import Struct

from ingest.models import Cluster
from reliability.figures.scope import FiguresScope
from reliability.metrics.intervals import Interval, utc_datetime
from reliability.metrics.rates import CheckpointAdvice
from reliability.metrics.run_links import LinkReason
from reliability.metrics.slowdowns import attempt_of, slowdown_entries
from reliability.metrics.timeline import Bucket
from reliability.models import Run, TrainingAttempt, Verdict
from reliability.restarts import RecordedStep, steps_of
from reliability.runs.chains import decode_member, entries_of, hours_by_bucket, timeline_for
from reliability.runs.checkpoint_advice import checkpoint_advice

# A run whose goodput is not known comes last either way.
RUN_ORDERS: dict[str, F | Func] = {
    "-gpu_hours_lost": F("gpu_hours_lost"),
    "-start": F("start"),
    "goodput": Coalesce(-F("goodput"), -2.0),
    "-goodput": Coalesce("goodput", -2.0),
    "-attempt_count": Cast("attempt_count", FloatField()),
    "-gpus": Cast("gpus", FloatField()),
}


class RunAttempt(Struct, frozen=True):
    id: int
    job: str
    start: datetime
    end: datetime  # while it runs, of what is known so far
    gpus: int
    tie: LinkReason | None  # why it continues the one before
    outcome: str
    sub_domain: str
    incident: int | None
    resumed_from_step: int | None
    last_step: int | None
    restarts: int  # inside its allocation
    gpu_hours_lost: float
    loss_estimated: bool
    restart_steps: list[RecordedStep]  # what `firstfault run` did


class RunSpan(Struct, frozen=True):
    bucket: Bucket
    start: datetime
    end: datetime
    gpus: int
    attempt: int  # for a loss, the one whose interruption caused it


class RunDetail(Struct, frozen=True):
    id: int
    cluster: str
    name: str
    user: str
    account: str
    running: bool
    goodput: float | None
    gpu_hours_lost: float
    hours: dict[str, float]  # by bucket; they add up to its wall time
    gpu_hours: dict[str, float]
    checkpoints: int  # that came to be durable
    checkpoint_advice: CheckpointAdvice | None
    no_advice_because: str | None
    attempts: list[RunAttempt]
    spans: list[RunSpan]


def runs_of(scope: FiguresScope) -> QuerySet[Run]:
    """A viewer who is limited to some owners' jobs sees no run that several owners share."""
    chosen = scope.rollup_filter()
    for cluster_id, _ in scope.owners.cluster_accounts if scope.owners else ():
        chosen |= Q(cluster=cluster_id) & scope.on(cluster_id).rollup_filter()
    runs = Run.objects.filter(chosen).select_related("cluster")
    return runs.filter(shared=False) if scope.owners else runs


def run_of_attempt(attempt_id: int, scope: FiguresScope) -> Run | None:
    return runs_of(scope).filter(pk__in=TrainingAttempt.objects.filter(pk=attempt_id).values("run_id")).first()


def runs_during(cluster: Cluster, window: Interval | None, scope: FiguresScope) -> QuerySet[Run]:
    """Without a window, those of all time."""
    runs = runs_of(scope).filter(cluster=cluster)
    return runs.filter(end__gte=utc_datetime(window.start), start__lt=utc_datetime(window.end)) if window else runs


def ranked(runs: QuerySet[Run], order: str) -> QuerySet[Any]:
    """Each run gets a `rank`, which is highest for the first in one of the `RUN_ORDERS`."""
    return runs.annotate(rank=RUN_ORDERS[order])


def detail_of(run: Run) -> RunDetail | None:
    """None if the run has been deleted meanwhile."""
    linked = [decode_member(row) for row in TrainingAttempt.objects.filter(run_id=run.pk).order_by("start", "pk")]
    if not linked:
        return None
    members = [one.member for one in linked]
    timeline = timeline_for(members)
    entries = entries_of(members, timeline)
    slowdowns = slowdown_entries(entries)
    delays = map_reduce(slowdowns, attempt_of, slowdowns.__getitem__)
    rows = Verdict.objects.filter(pk__in=entries).values_list(
        "pk", "attempt__outcome", "sub_domain", "grouping__incident"
    )
    verdicts = {pk: (outcome, sub_domain, incident) for pk, outcome, sub_domain, incident in rows}
    segments = [segment for member in members for segment in member.progress.segments]
    advice = checkpoint_advice(run, members, timeline, {pk: outcome for pk, (outcome, _, _) in verdicts.items()})
    steps = steps_of(entries)
    attempts = [
        RunAttempt(
            one.attempt,
            one.job,
            utc_datetime(one.start),
            utc_datetime(one.end),
            one.gpus,
            link.reason,
            outcome=outcome,
            sub_domain=sub_domain,
            incident=incident,
            resumed_from_step=one.resumed[0] if one.resumed else None,
            last_step=one.reached,
            restarts=max(0, len(progress.segments) - 1),
            gpu_hours_lost=sum(entry.loss for entry in own),
            loss_estimated=any(entry.estimated for entry in own),
            restart_steps=steps.get(one.attempt, []),
        )
        for (_, one, progress), link in linked
        for outcome, sub_domain, incident in [verdicts.get(one.attempt, ("unknown", "", None))]
        for own in [[entries[one.attempt], *delays.get(one.attempt, ())]]
    ]
    hours, gpu_hours = (
        hours_by_bucket(timeline.spans, slowdowns.values(), times_gpus=times_gpus) for times_gpus in (False, True)
    )
    return RunDetail(
        id=run.pk,
        cluster=run.cluster.name,
        name=run.name,
        user=run.user,
        account=run.account,
        running=run.running,
        goodput=run.goodput,
        gpu_hours_lost=run.gpu_hours_lost,
        hours={bucket.value: amount for bucket, amount in hours.items()},
        gpu_hours={bucket.value: amount for bucket, amount in gpu_hours.items()},
        checkpoints=sum(save.durable for segment in segments for save in segment.saves),
        checkpoint_advice=None if isinstance(advice, str) else advice,
        no_advice_because=advice if isinstance(advice, str) else None,
        attempts=attempts,
        spans=[
            RunSpan(span.bucket, utc_datetime(span.start), utc_datetime(span.end), span.gpus, span.attempt)
            for span in timeline.spans
        ],
    )
