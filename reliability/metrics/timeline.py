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

    attempt: int
    submit: float | None = None
    start: float
    end: float
    gpus: int
    interrupted: bool = False  # it stopped, and its owner had not meant it to
    has_output: bool = False
    segments: Sequence[TrainingSegment] = ()


class BucketSpan(Struct, frozen=True, array_like=True):
    bucket: Bucket
    start: float
    end: float
    gpus: int
    attempt: int  # for a loss, the one whose interruption caused it

    @property
    def interval(self) -> Interval:
        return Interval(self.start, self.end)


class Resumption(NamedTuple):
    attempt: int  # the one that was interrupted
    interval: Interval  # from the run's last progress to its next


class RunTimeline(NamedTuple):
    spans: list[BucketSpan]
    resumptions: list[Resumption]
    measured: set[int]  # the attempts whose time is accounted for


class _LostWork(NamedTuple):
    since: float
    attempt: int


def timeline_of(legs: Sequence[TimelineAttempt]) -> RunTimeline:
    """`legs` are in order of their start."""
    false_starts = _false_starts(legs)
    measured = {leg.attempt for leg in legs if leg.segments} | false_starts
    undone = iter(_lost_work(legs, measured))
    measured -= _with_unknown_loss(legs, measured)
    pen = _SpanWriter(legs[0].start)
    resumptions = []
    culprit: int | None = None  # the attempt from whose interruption the run is recovering
    stopped: tuple[int, float] | None = None  # the interruption that ended the last progress
    for leg in legs:
        pen.leg = leg
        if culprit is None or leg.submit is not None:
            pen.draw(Bucket.PARKED, leg.start if culprit is None else min(leg.submit or 0, leg.start))
        pen.draw(Bucket.RECOVERY if {culprit, leg.attempt} & measured else Bucket.UNOBSERVED, leg.start, culprit)
        for segment in leg.segments:
            cut_off = (
                not segment.announced and segment.resumed != (0, 0) and leg is legs[0] and segment is leg.segments[0]
            )
            starting = Bucket.UNOBSERVED if cut_off and segment.resumed else Bucket.STARTUP
            if {culprit, leg.attempt} & measured:
                pen.draw(starting if culprit is None else Bucket.RECOVERY, segment.begin, culprit)
            pen.draw(Bucket.UNOBSERVED, segment.begin)
            if stopped:
                resumptions.append(Resumption(stopped[0], Interval(stopped[1], pen.time)))
            lost = next(undone)
            if leg.attempt in measured:
                _add_training(pen, segment, lost)
            pen.draw(Bucket.UNOBSERVED, segment.end)
            broken = not segment.finished and (leg.interrupted or segment is not leg.segments[-1])
            culprit, stopped = (leg.attempt, (leg.attempt, pen.time)) if broken else (None, None)
        if leg.segments:
            pen.draw(Bucket.RECOVERY if culprit in measured else Bucket.UNOBSERVED, leg.end, culprit)
            continue
        if leg.attempt not in false_starts:
            pen.draw(Bucket.UNOBSERVED, leg.end)
            stopped = None
        elif culprit is None:
            pen.draw(Bucket.STARTUP, leg.end)
        else:
            pen.draw(Bucket.RECOVERY, leg.end, leg.attempt if leg.interrupted else culprit)
        culprit = leg.attempt if leg.interrupted else None
    return RunTimeline(pen.spans, resumptions, measured)


class _SpanWriter:
    """It only moves forward, and never past the end of the attempt in hand, whatever the logs' clocks say."""

    leg: TimelineAttempt

    def __init__(self, time: float) -> None:
        self.time = time
        self.spans: list[BucketSpan] = []

    def draw(self, bucket: Bucket, until: float, culprit: int | None = None) -> None:
        until = min(until, self.leg.end)
        if until > self.time:
            attempt = culprit if bucket in LOSSES and culprit is not None else self.leg.attempt
            self.spans.append(BucketSpan(bucket, self.time, until, self.leg.gpus, attempt))
            self.time = until


def _add_training(pen: _SpanWriter, segment: TrainingSegment, undone: Sequence[_LostWork]) -> None:
    """`undone` is in order of time: each lasts until the next."""
    pauses = union(Interval(save.begin, save.end) for save in segment.saves)
    for pause in (*pauses, Interval(segment.end, segment.end)):
        bucket, culprit = Bucket.PRODUCTIVE, None
        for since, attempt in undone:
            pen.draw(bucket, min(since, pause.start), culprit)
            bucket, culprit = Bucket.LOST_WORK, attempt
        pen.draw(bucket, pause.start, culprit)
        pen.draw(Bucket.CHECKPOINT, pause.end)


def _false_starts(legs: Sequence[TimelineAttempt]) -> set[int]:
    """The attempts of a measured run that never came to train."""
    if not any(leg.segments for leg in legs):
        return set()
    brief = (leg for leg in legs if leg.has_output and leg.end - leg.start <= MAX_FALSE_START_SECONDS)
    found = {leg.attempt for leg in brief if not leg.segments}
    reached, between = None, []
    for leg in legs:
        if not leg.segments:
            between.append(leg.attempt)
            continue
        if reached is not None and (resumed := leg.segments[0].resumed) and resumed[0] <= reached:
            found.update(between)  # nothing that they may have done was kept
        reached, between = leg.segments[-1].reached, []
    return found


def _with_unknown_loss(legs: Sequence[TimelineAttempt], measured: set[int]) -> set[int]:
    """The interrupted attempts of which neither a save nor the next start tells how much was kept."""
    if any(segment.shows_saves for leg in legs for segment in leg.segments):
        return set()
    unknown = set()
    for leg, segment, following in _with_following(legs, measured):
        broken = not segment.finished and (leg.interrupted or segment is not leg.segments[-1])
        resumed = following.resumed if following else None
        is_told = resumed is not None and (bool(segment.points) or resumed in ((0, 0), segment.resumed))
        if broken and not is_told and segment.spoiled_at is None:
            unknown.add(leg.attempt)
    return unknown


def _lost_work(legs: Sequence[TimelineAttempt], measured: set[int]) -> list[list[_LostWork]]:
    """For each segment of the run, from when its work had to be done again, and because of which attempt."""
    segments: list[TrainingSegment] = []
    undone: list[list[_LostWork]] = []
    for leg, segment, following in _with_following(legs, measured):
        segments.append(segment)
        undone.append([] if segment.spoiled_at is None else [_LostWork(segment.spoiled_at, leg.attempt)])
        resumed = following.resumed if following else None
        if resumed is None:
            if not (segment.finished or undone[-1]) and (leg.interrupted or segment is not leg.segments[-1]):
                undone[-1].append(_LostWork(segment.safe_until, leg.attempt))
            continue
        # The next segment may have gone back beyond this one, to a checkpoint of an earlier one.
        for index in reversed(range(len(segments))):
            earlier, own = segments[index], undone[index]
            if earlier.finished:
                break
            since = earlier.time_of(resumed)
            if not own or since < own[0].since:
                own.insert(0, _LostWork(since, leg.attempt))
            if not earlier.resumed or earlier.resumed[0] <= resumed[1]:
                break
    return undone


def _with_following(
    legs: Sequence[TimelineAttempt], measured: set[int]
) -> Iterator[tuple[TimelineAttempt, TrainingSegment, TrainingSegment | None]]:
    """Each segment with the next, unless an attempt of which nothing is known came between them."""
    waiting: tuple[TimelineAttempt, TrainingSegment] | None = None
    for leg in legs:
        if waiting and leg.attempt not in measured:
            yield *waiting, None
            waiting = None
        for segment in leg.segments:
            if waiting:
                yield *waiting, segment
            waiting = leg, segment
    if waiting:
        yield *waiting, None
