"""What slowdowns and swaps cost. Each has its own ledger entry, since its cause and incident are not its attempt's."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import structs

from reliability.metrics.intervals import HOUR, Interval, union
from reliability.metrics.ledger import AttemptUsage, SlowSpan, SlowTime
from reliability.metrics.timeline import Bucket

# A key holds an attempt's id and a swap's number, and stays exact as a float.
ATTEMPT_IDS, MAX_SWAPS = 2**40, 4000


def slowdown_key(attempt_id: int) -> int:
    """The id under which the ledger holds an attempt's slowdown."""
    return -attempt_id


def swap_key(attempt_id: int, number: int) -> int:
    return -(attempt_id + number * ATTEMPT_IDS)


def swap_number(key: int) -> int:
    """0 if the key is not a swap's."""
    return abs(key) // ATTEMPT_IDS


def is_slowdown_key(key: int) -> bool:
    """It is true of a swap's key too."""
    return key < 0


def attempt_of(key: int) -> int:
    return abs(key) % ATTEMPT_IDS


def slowdown_entries(entries: Mapping[int, AttemptUsage | None]) -> dict[int, AttemptUsage]:
    """By key, the entries for the slowdowns and swaps of these attempts. One that cost nothing has none."""
    return {
        key: AttemptUsage(
            *(entry.partition, entry.account, entry.user, entry.gpus, spans[0].start, spans[-1].end),
            running=False,
            sub_domain=slowed.sub_domain,
            failed_at=None,
            estimated=any(span.estimated for span in spans),
            spans=(),
            slowed=structs.replace(slowed, spans=spans),
            is_slowdown=True,
        )
        for attempt_id, entry in entries.items()
        if entry and (entry.slowed or entry.swaps)
        for key, slowed, taken in _delays(attempt_id, entry)
        if (spans := tuple(_charged_spans(entry, slowed.spans, taken)))
    }


def _delays(attempt_id: int, entry: AttemptUsage) -> Iterator[tuple[int, SlowTime, list[Interval]]]:
    """Each with the time that earlier ones have taken, since several nodes may be replaced in one pause."""
    taken: list[Interval] = []
    for swap in entry.swaps:
        span = SlowSpan(swap.start, swap.end, share=1, estimated=False, is_swap=True)
        yield swap_key(attempt_id, swap.number), SlowTime(swap.sub_domain, swap.cause, (span,)), taken
        taken = union([*taken, span.interval])
    if entry.slowed:
        yield slowdown_key(attempt_id), entry.slowed, taken


def hours_moved(slowdowns: Iterable[AttemptUsage], *, times_gpus: bool) -> Iterator[tuple[Bucket, float]]:
    """What these slowdowns add to each bucket of their run. It sums to nothing."""
    for entry in slowdowns:
        for span in (span for span in entry.slowed.spans if span.was_productive) if entry.slowed else ():
            hours = span.milliseconds_in(entry.extent) / 1000 / HOUR * (entry.gpus if times_gpus else 1)
            yield Bucket.PRODUCTIVE, -hours
            yield span.bucket, hours


def _charged_spans(entry: AttemptUsage, slow: Iterable[SlowSpan], taken: Sequence[Interval]) -> Iterator[SlowSpan]:
    """Only time that is not lost already can be lost to a slowdown."""
    ran = Interval(entry.start, entry.end)
    bucket = Bucket.PRODUCTIVE if entry.measured else Bucket.UNOBSERVED
    free = [ran] if entry.spans is None else [Interval(s.start, s.end) for s in entry.spans if s.bucket is bucket]
    free = [part for interval in free for part in interval.within(ran).without([*taken, entry.estimated_period])]
    for span in slow:
        for start, end in (part for interval in free if (part := interval.within(span.interval)).seconds):
            yield SlowSpan(start, end, span.share, span.estimated or not entry.measured, entry.measured, span.is_swap)
