"""What a slowdown cost. It has a ledger entry of its own, because its cause and incident need not be its attempt's."""

from collections.abc import Iterable, Iterator, Mapping

from msgspec import structs

from reliability.metrics.intervals import HOUR, Interval
from reliability.metrics.ledger import AttemptUsage, SlowSpan
from reliability.metrics.timeline import Bucket


def slowdown_key(attempt_id: int) -> int:
    """The id under which the ledger holds an attempt's slowdown."""
    return -attempt_id


def is_slowdown_key(key: int) -> bool:
    return key < 0


def attempt_of(key: int) -> int:
    return abs(key)


def slowdown_entries(entries: Mapping[int, AttemptUsage | None]) -> dict[int, AttemptUsage]:
    """By key, the entries for the slowdowns of these attempts. One that cost nothing has none."""
    found = {}
    for attempt_id, entry in entries.items():
        if entry and entry.slowed and (spans := tuple(_charged_spans(entry, entry.slowed.spans))):
            found[slowdown_key(attempt_id)] = AttemptUsage(
                *(entry.partition, entry.account, entry.user, entry.gpus, spans[0].start, spans[-1].end),
                running=False,
                sub_domain=entry.slowed.sub_domain,
                failed_at=None,
                estimated=any(span.estimated for span in spans),
                spans=(),
                slowed=structs.replace(entry.slowed, spans=spans),
                is_slowdown=True,
            )
    return found


def hours_moved(slowdowns: Iterable[AttemptUsage], *, times_gpus: bool) -> Iterator[tuple[Bucket, float]]:
    """What these slowdowns add to each bucket of their run. It sums to nothing."""
    for entry in slowdowns:
        for span in (span for span in entry.slowed.spans if span.was_productive) if entry.slowed else ():
            hours = span.milliseconds_in(entry.extent) / 1000 / HOUR * (entry.gpus if times_gpus else 1)
            yield Bucket.PRODUCTIVE, -hours
            yield span.bucket, hours


def _charged_spans(entry: AttemptUsage, slow: Iterable[SlowSpan]) -> Iterator[SlowSpan]:
    """Only time that is not lost already can be lost to a slowdown."""
    ran = Interval(entry.start, entry.end)
    bucket = Bucket.PRODUCTIVE if entry.measured else Bucket.UNOBSERVED
    free = [ran] if entry.spans is None else [Interval(s.start, s.end) for s in entry.spans if s.bucket is bucket]
    free = [part for interval in free for part in interval.within(ran).without([entry.estimated_period])]
    for span in slow:
        for start, end in (part for interval in free if (part := interval.within(span.interval)).seconds):
            yield SlowSpan(start, end, span.share, span.estimated or not entry.measured, entry.measured)
