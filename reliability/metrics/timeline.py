"""Where a run's time went. Its spans follow one another without gap or overlap, so they add up to its wall time."""

from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from reliability.metrics.intervals import HOUR, Interval, share, union
from reliability.metrics.segments import TrainingSegment

MAX_ESTIMATED_SECONDS = 30 * 60
# An attempt that printed no step and ran for longer may have trained, with its steps in a file that we lack.
MAX_FALSE_START_SECONDS = HOUR


class Bucket(StrEnum):
    PRODUCTIVE = "productive"
    CHECKPOINT = "checkpoint"
    LOST_WORK = "lost_work"
    RECOVERY = "recovery"
    STARTUP = "startup"
    PARKED = "parked"
    UNOBSERVED = "unobserved"


LOSSES = (Bucket.LOST_WORK, Bucket.RECOVERY)
GOODPUT_BUCKETS = (Bucket.PRODUCTIVE, Bucket.CHECKPOINT, *LOSSES)


def goodput(amounts: Mapping[Bucket, float]) -> float | None:
    return share(amounts.get(Bucket.PRODUCTIVE, 0), sum(amounts.get(bucket, 0) for bucket in GOODPUT_BUCKETS))


class TimelineAttempt(Struct, frozen=True, kw_only=True):
    """An attempt, as a part of its run."""

    id: int
    submit: float | None = None
    start: float
    end: float
    gpus: int
    interrupted: bool = False  # it stopped against its owner's wish
    has_output: bool = False
    segments: Sequence[TrainingSegment] = ()

    def was_cut_short(self, segment: TrainingSegment) -> bool:
        """Whether an interruption or a restart ended this segment of the attempt."""
        return not segment.finished and (self.interrupted or segment is not self.segments[-1])


class BucketSpan(Struct, frozen=True, array_like=True):
    bucket: Bucket
    start: float
    end: float
    gpus: int
    attempt: int  # for a loss, the attempt whose interruption caused it


class Resumption(NamedTuple):
    attempt: int  # the attempt that was interrupted
    interval: Interval  # from the run's last progress to its next


class RunTimeline(NamedTuple):
    spans: list[BucketSpan]
    resumptions: list[Resumption]
    measured: set[int]  # the attempts whose time is accounted for


class _LostWork(NamedTuple):
    since: float
    attempt: int


def timeline_of(attempts: Sequence[TimelineAttempt]) -> RunTimeline:
    """Account for a run's time. `attempts` must be sorted by start."""
    false_starts = _false_starts(attempts)
    measured = {attempt.id for attempt in attempts if attempt.segments} | false_starts
    lost_work = iter(_lost_work(attempts, measured))
    measured -= _with_unknown_loss(attempts, measured)
    writer = _SpanWriter(attempts[0].start)
    resumptions = []
    culprit: int | None = None  # the attempt from whose interruption the run is recovering
    stopped: tuple[int, float] | None = None  # the interruption that ended the last progress
    for attempt in attempts:
        writer.attempt = attempt
        if culprit is None or attempt.submit is not None:
            writer.add(Bucket.PARKED, attempt.start if culprit is None else min(attempt.submit or 0, attempt.start))
        writer.add(Bucket.RECOVERY if {culprit, attempt.id} & measured else Bucket.UNOBSERVED, attempt.start, culprit)
        for segment in attempt.segments:
            is_first = attempt is attempts[0] and segment is attempt.segments[0]
            log_start_missing = is_first and not segment.announced and segment.resumed not in (None, (0, 0))
            starting = Bucket.UNOBSERVED if log_start_missing else Bucket.STARTUP
            if {culprit, attempt.id} & measured:
                writer.add(starting if culprit is None else Bucket.RECOVERY, segment.begin, culprit)
            writer.add(Bucket.UNOBSERVED, segment.begin)
            if stopped:
                resumptions.append(Resumption(stopped[0], Interval(stopped[1], writer.time)))
            lost = next(lost_work)
            if attempt.id in measured:
                _add_training(writer, segment, lost)
            writer.add(Bucket.UNOBSERVED, segment.end)
            culprit, stopped = (
                (attempt.id, (attempt.id, writer.time)) if attempt.was_cut_short(segment) else (None, None)
            )
        if attempt.segments:
            writer.add(Bucket.RECOVERY if culprit in measured else Bucket.UNOBSERVED, attempt.end, culprit)
            continue
        if attempt.id not in false_starts:
            writer.add(Bucket.UNOBSERVED, attempt.end)
            stopped = None
        elif culprit is None:
            writer.add(Bucket.STARTUP, attempt.end)
        else:
            writer.add(Bucket.RECOVERY, attempt.end, attempt.id if attempt.interrupted else culprit)
        culprit = attempt.id if attempt.interrupted else None
    return RunTimeline(writer.spans, resumptions, measured)


class _SpanWriter:
    """Appends spans. It never goes back, or past the current attempt's end, whatever the logs' clocks say."""

    attempt: TimelineAttempt

    def __init__(self, time: float) -> None:
        self.time = time
        self.spans: list[BucketSpan] = []

    def add(self, bucket: Bucket, until: float, culprit: int | None = None) -> None:
        until = min(until, self.attempt.end)
        if until > self.time:
            attempt_id = culprit if bucket in LOSSES and culprit is not None else self.attempt.id
            self.spans.append(BucketSpan(bucket, self.time, until, self.attempt.gpus, attempt_id))
            self.time = until


def _add_training(writer: _SpanWriter, segment: TrainingSegment, lost_work: Sequence[_LostWork]) -> None:
    """Add a segment's productive, lost and checkpoint spans. Each item of `lost_work` lasts until the next."""
    pauses = union(Interval(save.begin, save.end) for save in segment.saves)
    for pause in (*pauses, Interval(segment.end, segment.end)):
        bucket, culprit = Bucket.PRODUCTIVE, None
        for since, attempt_id in lost_work:
            writer.add(bucket, min(since, pause.start), culprit)
            bucket, culprit = Bucket.LOST_WORK, attempt_id
        writer.add(bucket, pause.start, culprit)
        writer.add(Bucket.CHECKPOINT, pause.end)


def _false_starts(attempts: Sequence[TimelineAttempt]) -> set[int]:
    """The attempts of a measured run that ended before they began to train."""
    if not any(attempt.segments for attempt in attempts):
        return set()
    short = (
        attempt for attempt in attempts if attempt.has_output and attempt.end - attempt.start <= MAX_FALSE_START_SECONDS
    )
    found = {attempt.id for attempt in short if not attempt.segments}
    reached, between = None, []
    for attempt in attempts:
        if not attempt.segments:
            between.append(attempt.id)
            continue
        if reached is not None and (resumed := attempt.segments[0].resumed) and resumed[0] <= reached:
            found.update(between)  # the run kept none of their work
        reached, between = attempt.segments[-1].reached, []
    return found


def _with_unknown_loss(attempts: Sequence[TimelineAttempt], measured: set[int]) -> set[int]:
    """The interrupted attempts for which neither a save nor the next start shows how much work was kept."""
    if any(segment.shows_saves for attempt in attempts for segment in attempt.segments):
        return set()
    unknown = set()
    for attempt, segment, following in _with_following(attempts, measured):
        resumed = following.resumed if following else None
        is_known = resumed is not None and (bool(segment.points) or resumed in ((0, 0), segment.resumed))
        if attempt.was_cut_short(segment) and not is_known and segment.spoiled_at is None:
            unknown.add(attempt.id)
    return unknown


def _lost_work(attempts: Sequence[TimelineAttempt], measured: set[int]) -> list[list[_LostWork]]:
    """For each segment of the run: from what time its work had to be redone, and which attempt caused that."""
    segments: list[TrainingSegment] = []
    lost_work: list[list[_LostWork]] = []
    for attempt, segment, following in _with_following(attempts, measured):
        segments.append(segment)
        lost_work.append([] if segment.spoiled_at is None else [_LostWork(segment.spoiled_at, attempt.id)])
        resumed = following.resumed if following else None
        if resumed is None:
            if attempt.was_cut_short(segment) and not lost_work[-1]:
                lost_work[-1].append(_LostWork(segment.safe_until, attempt.id))
            continue
        # The next segment may have gone back beyond this one, to a checkpoint of an earlier one.
        for index in reversed(range(len(segments))):
            earlier, earlier_lost = segments[index], lost_work[index]
            if earlier.finished:
                break
            since = earlier.time_of(resumed)
            if not earlier_lost or since < earlier_lost[0].since:
                earlier_lost.insert(0, _LostWork(since, attempt.id))
            if not earlier.resumed or earlier.resumed[0] <= resumed[1]:
                break
    return lost_work


def _with_following(
    attempts: Sequence[TimelineAttempt], measured: set[int]
) -> Iterator[tuple[TimelineAttempt, TrainingSegment, TrainingSegment | None]]:
    """Each segment with its successor, which is None if an attempt with unknown progress came between them."""
    previous: tuple[TimelineAttempt, TrainingSegment] | None = None
    for attempt in attempts:
        if previous and attempt.id not in measured:
            yield *previous, None
            previous = None
        for segment in attempt.segments:
            if previous:
                yield *previous, segment
            previous = attempt, segment
    if previous:
        yield *previous, None
