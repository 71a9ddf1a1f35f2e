"""From a run's attempts to its timeline, its row, and what each attempt adds to the sums."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec import structs

from reliability.metrics.intervals import HOUR, Interval
from reliability.metrics.ledger import AttemptUsage
from reliability.metrics.timeline import (
    MAX_ESTIMATED_SECONDS,
    Bucket,
    BucketSpan,
    RunTimeline,
    TimelineAttempt,
    goodput,
    timeline_of,
)
from reliability.models import Run
from reliability.runs.members import Member


def timeline_for(members: Sequence[Member]) -> RunTimeline:
    legs = [
        TimelineAttempt(
            attempt=relative.attempt,
            submit=relative.submit,
            start=relative.start,
            end=relative.end,
            gpus=relative.gpus,
            interrupted=relative.interrupted,
            has_output=course.has_output,
            segments=course.stints,
        )
        for _, relative, course in members
    ]
    return timeline_of(legs)


def entries_of(members: Sequence[Member], timeline: RunTimeline) -> dict[int, AttemptUsage]:
    spans, resumptions = defaultdict(list), defaultdict(list)
    for span in timeline.spans:
        spans[span.attempt].append(span)
    for attempt, (start, end) in timeline.resumptions:
        resumptions[attempt].append((start, end))
    entries = {}
    for _, relative, course in members:
        attempt, entry = relative.attempt, course.entry
        ran = Interval(entry.start, entry.end)
        # A run's first start-up is no loss, so an attempt that failed in it has only the estimate to show.
        charged = any(s.bucket is Bucket.RECOVERY and ran.holds(s.start) for s in spans[attempt])
        since = None
        if course.stints and not (charged := attempt in timeline.measured):
            since = max(course.stints[-1].begin, min(course.stints[-1].end, entry.end) - MAX_ESTIMATED_SECONDS)
        entries[attempt] = structs.replace(
            entry,
            estimated=entry.estimated and not charged,
            estimated_since=since,
            measured=attempt in timeline.measured,
            spans=tuple(spans[attempt]),
            resumptions=tuple(resumptions[attempt]),
        )
    return entries


def hours_by_bucket(spans: Sequence[BucketSpan], *, times_gpus: bool) -> dict[Bucket, float]:
    hours = dict.fromkeys(Bucket, 0.0)
    for span in spans:
        hours[span.bucket] += (span.end - span.start) * (span.gpus if times_gpus else 1) / HOUR
    return hours


def goodput_of(spans: Sequence[BucketSpan]) -> float | None:
    """By wall time where the record gives no GPUs."""
    return goodput(hours_by_bucket(spans, times_gpus=any(span.gpus for span in spans)))


def run_row(
    cluster_id: int, members: Sequence[Member], timeline: RunTimeline, entries: dict[int, AttemptUsage]
) -> Run | None:
    if len(members) == 1 and not timeline.measured:
        return None
    last = members[-1].course.entry
    return Run(
        id=members[0].relative.attempt,
        cluster_id=cluster_id,
        name=members[-1].course.name,
        user=last.user,
        account=last.account,
        partition=last.partition,
        size=last.size,
        shared=len({(entry.user, entry.account) for entry in entries.values()}) > 1,
        start=datetime.fromtimestamp(members[0].relative.start, UTC),
        end=datetime.fromtimestamp(max(entry.end for entry in entries.values()), UTC),
        running=last.running,
        attempt_count=len(members),
        gpus=last.gpus,
        goodput=goodput_of(timeline.spans),
        gpu_hours_lost=sum(entry.loss for entry in entries.values()),
    )
