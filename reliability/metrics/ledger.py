"""What one attempt adds to the GPU-time totals of any window."""

from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from attribution.enums import SubDomain
from reliability.metrics.intervals import HOUR, Interval
from reliability.metrics.timeline import LOSSES, MAX_ESTIMATED_SECONDS, Bucket, BucketSpan

MILLISECONDS_PER_HOUR = 1000 * HOUR
MIN_SIZE_CLASS, SIZE_CLASS_FACTOR = 8, 4


class Measure(StrEnum):
    """The totals that are kept in addition to the timeline's buckets."""

    ALLOCATED = "allocated"
    MEASURED = "measured"  # allocated to attempts whose progress is known
    ESTIMATED = "estimated"  # the loss of attempts whose progress is not known
    RUNTIME = "runtime"  # not multiplied by GPUs
    INTERRUPTIONS = "interruptions"  # a count


MEASURES: Sequence[str] = [measure.value for measure in (*Measure, *Bucket)]
MEASURE_INDEXES = {measure: index for index, measure in enumerate(MEASURES)}
LOST_MEASURES = (*LOSSES, Measure.ESTIMATED)


class AttemptLoss(NamedTuple):
    """The measures that are charged to a sub-domain: three in GPU-milliseconds, and a count."""

    lost_work: int = 0
    recovery: int = 0
    estimated: int = 0
    interruptions: int = 0

    @property
    def total(self) -> int:
        return self.lost_work + self.recovery + self.estimated


def size_class(gpus: int) -> int:
    """The upper bound of a job's size class: 8, 32, 128 GPUs and so on. 0 for a job with no GPUs."""
    size = MIN_SIZE_CLASS
    while size < gpus:
        size *= SIZE_CLASS_FACTOR
    return size if gpus else 0


def gpus_in(size: int) -> range:
    return range(size // SIZE_CLASS_FACTOR + 1 if size > MIN_SIZE_CLASS else min(size, 1), size + 1)


class SlowSpan(Struct, frozen=True, array_like=True):
    start: float
    end: float
    share: float  # of its time, the part that was lost
    estimated: bool
    was_productive: bool = False  # the run's timeline counts all of it as productive
    is_swap: bool = False  # training stood still until a spare had taken over

    @property
    def interval(self) -> Interval:
        return Interval(self.start, self.end)

    @property
    def bucket(self) -> Bucket:
        """Where its lost part belongs. Goodput is measured, so an estimate is left out of it."""
        return Bucket.UNOBSERVED if self.estimated else Bucket.RECOVERY if self.is_swap else Bucket.LOST_WORK

    def milliseconds_in(self, window: Interval) -> int:
        start, end = ((time - self.start) * self.share for time in self.interval.within(window))
        return round(end * 1000) - round(start * 1000)


class SlowTime(Struct, frozen=True, array_like=True):
    sub_domain: str
    cause: str
    spans: tuple[SlowSpan, ...]


class SwapTime(Struct, frozen=True, array_like=True):
    id: int
    number: int
    sub_domain: str
    cause: str
    start: float
    end: float


class AttemptUsage(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """The content of a ledger entry. It is stored as an array, so the order of the fields must not change."""

    partition: str
    account: str
    user: str
    gpus: int
    start: float
    end: float  # for a running attempt, its last sign of life
    running: bool
    sub_domain: str  # the sub-domain that its losses are charged to
    failed_at: float | None  # when a fault stopped the attempt
    estimated: bool = False
    measured: bool = False
    spans: tuple[BucketSpan, ...] | None = None  # the attempt's own time and the losses it caused; None if in no run
    resumptions: tuple[tuple[float, float], ...] = ()
    estimated_since: float | None = None  # set when its steps are known, but not which of them were saved
    slowed: SlowTime | None = None
    is_slowdown: bool = False  # it holds only what `slowed` cost; see `reliability.metrics.slowdowns`
    swaps: tuple[SwapTime, ...] = ()

    @property
    def size(self) -> int:
        return size_class(self.gpus)

    @property
    def extent(self) -> Interval:
        if not (spans := self.spans):
            return Interval(self.start, self.end)
        return Interval(min([self.start, *(s.start for s in spans)]), max([self.end, *(s.end for s in spans)]))

    @property
    def loss(self) -> float:
        """The attempt's whole loss, in GPU-hours."""
        return self.loss_in(self.extent).total / MILLISECONDS_PER_HOUR

    @property
    def is_charged(self) -> bool:
        """Whether it has a loss or an interruption. Most attempts have neither, and this tells so cheaply."""
        if self.is_slowdown:
            return True
        return self.estimated or self.failed_at is not None or any(span.bucket in LOSSES for span in self.spans or ())

    @property
    def stopped_at(self) -> float:
        """When a fault stopped it, or else when its progress first stopped or slowed."""
        if self.is_slowdown:
            return self.start
        recoveries = (span.start for span in self.spans or () if span.bucket is Bucket.RECOVERY)
        return next(recoveries, self.end) if self.failed_at is None else self.failed_at

    @property
    def estimated_period(self) -> Interval:
        """The time that counts as lost for want of better knowledge. It may be empty."""
        since = max(self.start, self.estimated_since or self.end - MAX_ESTIMATED_SECONDS)
        return Interval(since if self.estimated else self.end, self.end)

    def loss_in(self, window: Interval) -> AttemptLoss:
        sums = dict.fromkeys(AttemptLoss._fields, 0)
        for _, measure, amount in self.other_amounts(window):
            if measure in sums:
                sums[measure] += amount
        return AttemptLoss(**sums)

    def amounts(self, window: Interval) -> Iterator[tuple[str, str, int]]:
        """Yield (sub-domain, measure, amount) for the window. Only losses and interruptions have a sub-domain."""
        if not self.is_slowdown:
            yield from self.runtime_amounts(self.runtime_in(window))
        yield from self.other_amounts(window)

    def runtime_in(self, window: Interval) -> int:
        """In milliseconds."""
        return 0 if self.is_slowdown else _milliseconds(self.start, self.end, window)

    def runtime_amounts(self, ran: int) -> Iterator[tuple[str, str, int]]:
        """The amounts that are in proportion to the milliseconds for which it ran."""
        yield "", Measure.RUNTIME, ran
        yield "", Measure.ALLOCATED, ran * self.gpus
        if self.measured:
            yield "", Measure.MEASURED, ran * self.gpus
        if self.spans is None:
            yield "", Bucket.UNOBSERVED, ran * self.gpus

    def other_amounts(self, window: Interval) -> Iterator[tuple[str, str, int]]:
        if self.is_slowdown:
            yield from self._slow_amounts(window)
            return
        for span in self.spans or ():
            if span.end > window.start and span.start < window.end:
                amount = _milliseconds(span.start, span.end, window) * span.gpus
                yield self.sub_domain if span.bucket in LOSSES else "", span.bucket, amount
        if self.estimated:
            yield self.sub_domain, Measure.ESTIMATED, _milliseconds(*self.estimated_period, window) * self.gpus
        if self.failed_at is not None and window.holds(self.failed_at):
            yield self.sub_domain, Measure.INTERRUPTIONS, 1

    def _slow_amounts(self, window: Interval) -> Iterator[tuple[str, str, int]]:
        for span in self.slowed.spans if self.slowed else ():
            amount = span.milliseconds_in(window) * self.gpus
            yield self.sub_domain, Measure.ESTIMATED if span.estimated else span.bucket, amount
            if span.was_productive:
                yield "", Bucket.PRODUCTIVE, -amount
                yield "", Bucket.UNOBSERVED, amount if span.estimated else 0


def sub_domain_of_loss(verdict: str) -> str:
    """An attempt that ended well may still have lost work, in a restart inside its allocation."""
    return SubDomain.UNATTRIBUTED.value if verdict == SubDomain.NONE else verdict


def cause_of_loss(charged_to: str, sub_domain: str, cause: str) -> str:
    """The verdict's cause, unless the loss is charged to another sub-domain than the verdict's."""
    return cause if sub_domain == charged_to else "unknown"


def _milliseconds(start: float, end: float, window: Interval) -> int:
    # The ends are rounded, not the length, so that the parts of an interval add up to the whole.
    first, last = window  # min() and max() would take half of the time, and a page calls this thousands of times
    length = round((end if end < last else last) * 1000) - round((start if start > first else first) * 1000)
    return length if length > 0 else 0
