"""How often a run should save a checkpoint. The advice rests on the run and its cluster, never on who asks."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean, median
from typing import NamedTuple

from msgspec import structs

from attribution.enums import INFRASTRUCTURE, Outcome
from reliability.figures.node_advice import history_until
from reliability.figures.query import FiguresQuery
from reliability.figures.scope import last_days
from reliability.metrics.intervals import DAY, HOUR, day_of
from reliability.metrics.rates import CheckpointAdvice, advise_interval
from reliability.metrics.segments import TrainingSegment
from reliability.metrics.timeline import Bucket, RunTimeline
from reliability.models import Run
from reliability.runs.attempts import RunMember

ASSUMED_SAVE_SECONDS = 60.0


class RunInterruptions(NamedTuple):
    """What stopped a run while it trained. A time limit is known in advance, so it is not counted."""

    seconds: float  # for which the attempts that trained have run
    total: int
    own: int  # those that no fault of the infrastructure explains


def checkpoint_advice(
    run: Run, members: Sequence[RunMember], timeline: RunTimeline, outcomes: Mapping[int, str]
) -> CheckpointAdvice | str:
    """The advice, or the sentences that say why there is none. `outcomes` are by attempt."""
    segments = [segment for member in members for segment in member.progress.segments if segment.end > segment.begin]
    if not segments:
        return "This run's output shows no training steps, so it is not known how much a failure would lose."
    has_saves = any(segment.saves for segment in segments)
    if not has_saves and any(segment.resumed and segment.resumed[0] for segment in segments[1:]):
        return "This run resumed from a checkpoint, but its output does not show when it saves one."
    unsaved = "" if has_saves else "This run's output shows no checkpoint, so a failure may lose all of its work. "
    if not run.gpus:
        return f"{unsaved}No interval can be advised, because the scheduler's record gives no number of GPUs."
    stops = _interruptions(members, outcomes)
    if not (rate := _failures_a_second(run, stops)):
        return f"{unsaved}No interval can be advised, because no failure is known in the 90 days up to this run."
    pauses = [save.end - save.begin for segment in segments for save in segment.saves if save.end > save.begin]
    save = median(pauses or [ASSUMED_SAVE_SECONDS])
    advice = advise_interval(_interval(segments), save, _recovery(timeline), 1 / rate, run.gpus, saves_now=has_saves)
    return structs.replace(
        advice,
        save_is_assumed=not pauses,
        run_seconds=stops.seconds,
        interruptions=stops.total,
        own_interruptions=stops.own,
    )


def _interval(segments: Sequence[TrainingSegment]) -> float:
    """The usual time from one save to the next. Without a save, the longest time that the run went unsaved."""
    between = [later.begin - save.end for segment in segments for save, later in pairwise(segment.saves)]
    firsts = [segment.saves[0].begin - segment.begin for segment in segments if segment.saves]
    gaps = [gap for gap in between if gap > 0] or [gap for gap in firsts if gap > 0]
    return median(gaps) if gaps else max(segment.end - segment.begin for segment in segments)


def _recovery(timeline: RunTimeline) -> float:
    """A run that never resumed would need at least its first start-up again."""
    if not timeline.resumptions:
        return fmean([span.end - span.start for span in timeline.spans if span.bucket is Bucket.STARTUP] or [0])
    recovering = sum(span.end - span.start for span in timeline.spans if span.bucket is Bucket.RECOVERY)
    return recovering / len(timeline.resumptions)


def _interruptions(members: Sequence[RunMember], outcomes: Mapping[int, str]) -> RunInterruptions:
    """An attempt that failed before its first step lost no work, so no checkpoint would have helped it."""
    seconds, total, own = 0.0, 0, 0
    for _, attempt, progress in (member for member in members if member.progress.segments):
        *earlier, last = progress.segments
        restarts = sum(not segment.finished for segment in earlier)
        is_stop = progress.entry.failed_at is not None or outcomes.get(attempt.attempt) == Outcome.PREEMPTED
        stopped = is_stop and not last.finished
        seconds += attempt.end - attempt.start
        total += restarts + stopped
        own += restarts + (stopped and progress.entry.sub_domain not in INFRASTRUCTURE)
    return RunInterruptions(seconds, total, own)


def _failures_a_second(run: Run, stops: RunInterruptions) -> float:
    """The cluster's rate for a job of this size plus the run's own, and never less than the run has really had."""
    between = _gpu_hours_between_interruptions(run)
    of_cluster = run.gpus / (between * HOUR) if between else 0.0
    if stops.seconds <= 0:
        return of_cluster
    return max(of_cluster + stops.own / stops.seconds, stops.total / stops.seconds)


def _gpu_hours_between_interruptions(run: Run) -> float | None:
    """From the rate of interruptions over all jobs, or else the fleet's MTBF. One ratio tells of no team's job."""
    zone, end = run.cluster.zone, run.end.timestamp()
    days = last_days(round(history_until(end).seconds / DAY), zone, day_of(end, zone))
    query = FiguresQuery(run.cluster, days)
    if rate := query.interruptions().per_1000_gpu_hours_with_unexplained:
        return 1000 / rate
    return query.headlines().mtbf.gpu_hours
