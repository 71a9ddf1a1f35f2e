"""Lists of runs, and one run in full. The JSON form of `RunDetail` is a public interface."""

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from statistics import fmean, median

from django.db.models import QuerySet
from msgspec import Struct

from ingest.models import Cluster
from reliability.figures.node_advice import history_until
from reliability.figures.query import FiguresQuery
from reliability.figures.scope import WHOLE_CLUSTER, FiguresScope, last_days
from reliability.metrics.intervals import DAY, HOUR, Interval, day_of, utc_datetime
from reliability.metrics.rates import CheckpointAdvice, advise_interval
from reliability.metrics.run_links import LinkReason
from reliability.metrics.segments import TrainingSegment
from reliability.metrics.timeline import Bucket, RunTimeline
from reliability.models import Run, TrainingAttempt, Verdict
from reliability.runs.chains import decode_member, entries_of, hours_by_bucket, timeline_for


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
    runs = Run.objects.filter(scope.rollup_filter()).select_related("cluster")
    return runs.filter(shared=False) if scope.owners else runs


def run_of_attempt(attempt_id: int, scope: FiguresScope) -> Run | None:
    return runs_of(scope).filter(pk__in=TrainingAttempt.objects.filter(pk=attempt_id).values("run_id")).first()


def runs_during(cluster: Cluster, window: Interval, scope: FiguresScope) -> QuerySet[Run]:
    return runs_of(scope).filter(
        cluster=cluster, end__gte=utc_datetime(window.start), start__lt=utc_datetime(window.end)
    )


def detail_of(run: Run, scope: FiguresScope = WHOLE_CLUSTER) -> RunDetail | None:
    """None if the run has been deleted meanwhile. The advice uses the failure rate of the jobs in `scope`."""
    linked = [decode_member(row) for row in TrainingAttempt.objects.filter(run_id=run.pk).order_by("start", "pk")]
    if not linked:
        return None
    members = [one.member for one in linked]
    timeline = timeline_for(members)
    entries = entries_of(members, timeline)
    rows = Verdict.objects.filter(pk__in=entries).values_list(
        "pk", "attempt__outcome", "sub_domain", "grouping__incident"
    )
    verdicts = {pk: (outcome, sub_domain, incident) for pk, outcome, sub_domain, incident in rows}
    segments = [segment for member in members for segment in member.progress.segments]
    advice = _advice(run, segments, timeline, scope)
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
            gpu_hours_lost=entries[one.attempt].loss,
            loss_estimated=entries[one.attempt].estimated,
        )
        for (_, one, progress), link in linked
        for outcome, sub_domain, incident in [verdicts.get(one.attempt, ("unknown", "", None))]
    ]
    hours, gpu_hours = (hours_by_bucket(timeline.spans, times_gpus=times_gpus) for times_gpus in (False, True))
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


def _advice(
    run: Run, segments: Sequence[TrainingSegment], timeline: RunTimeline, scope: FiguresScope
) -> CheckpointAdvice | str:
    """Advice on the checkpoint interval, or a sentence that says why there is none."""
    pauses = [save.end - save.begin for segment in segments for save in segment.saves if save.end > save.begin]
    gaps = [later.begin - save.end for segment in segments for save, later in pairwise(segment.saves)]
    gaps = gaps or [segment.saves[0].begin - segment.begin for segment in segments if segment.saves]
    if not gaps or median(gaps) <= 0:
        return "No checkpoint was seen in this run."
    if not pauses:
        return "The run's output does not show how long a save holds up training."
    if not run.gpus:
        return "The run's record gives no GPU count."
    if (mtbf := _gpu_hours_between_interruptions(run, scope)) is None:
        return "No failure was measured in the 90 days up to this run, so there is no rate to plan for."
    startups = [span.end - span.start for span in timeline.spans if span.bucket is Bucket.STARTUP]
    recovering = sum(span.end - span.start for span in timeline.spans if span.bucket is Bucket.RECOVERY)
    recovery = recovering / len(timeline.resumptions) if timeline.resumptions else fmean(startups or [0])
    return advise_interval(median(gaps), median(pauses), recovery, mtbf * HOUR / run.gpus, run.gpus)


def _gpu_hours_between_interruptions(run: Run, scope: FiguresScope) -> float | None:
    """From the jobs' rate of interruptions, or else the fleet's MTBF."""
    zone, end = run.cluster.zone, run.end.timestamp()
    days = last_days(round(history_until(end).seconds / DAY), zone, day_of(end, zone))
    metrics_query = FiguresQuery(run.cluster, days, scope)
    if rate := metrics_query.interruptions().per_1000_gpu_hours_with_unexplained:
        return 1000 / rate
    return metrics_query.headlines().mtbf.gpu_hours
