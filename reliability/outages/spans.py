"""Spans of time in which a node was out, and how overlapping spans merge into outages that do not overlap."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from reliability.outages.classifier import Kind, OutageClass

NEVER = datetime.max.replace(tzinfo=UTC)  # the end of what is still open
PRECEDENCE = (Kind.FAULT, Kind.PLANNED, Kind.NEITHER)
MAX_MAINTENANCE_OVERRUN = timedelta(hours=1)  # a node may come back this late from maintenance and not be a fault
MAX_REASONS = 4


@dataclass(frozen=True)
class OutageSpan:
    start: datetime
    end: datetime
    classed: OutageClass
    reasons: tuple[str, ...] = ()
    origins: frozenset[str] = frozenset()
    edited: bool = False

    def holds(self, time: datetime) -> bool:
        return self.start <= time < self.end or time == self.start


def merge_spans(spans: Iterable[OutageSpan]) -> list[OutageSpan]:
    """Join spans of one kind that overlap or touch. Where kinds overlap, a fault wins, then a planned outage."""
    ordered = sorted(spans, key=lambda span: (span.start, span.end, span.reasons, span.classed))
    taken: list[OutageSpan] = []
    for kind in PRECEDENCE:
        joined = [_joined(chain) for chain in overlapping_spans(span for span in ordered if span.classed.kind == kind)]
        taken = sorted([*taken, *_outside(joined, taken)], key=lambda span: (span.start, span.end))
    return taken


def overlapping_spans(ordered: Iterable[OutageSpan]) -> Iterator[list[OutageSpan]]:
    chain: list[OutageSpan] = []
    latest_end = NEVER
    for span in ordered:
        if chain and span.start > latest_end:
            yield chain
            chain = []
        latest_end = max(latest_end, span.end) if chain else span.end
        chain.append(span)
    if chain:
        yield chain


def apply_maintenance(span: OutageSpan, maintenance: Sequence[OutageSpan]) -> Iterator[OutageSpan]:
    """A fault that begins in a maintenance is part of it, unless the node stays out well past its end."""
    window = next((window for window in maintenance if window.holds(span.start)), None)
    if window is None or span.classed.kind != Kind.FAULT:
        yield span
    elif span.end - window.end <= MAX_MAINTENANCE_OVERRUN:
        yield replace(span, classed=window.classed)
    else:
        yield replace(span, start=window.end, classed=span.classed._replace(basis="It outlasted its maintenance."))


def _joined(chain: Sequence[OutageSpan]) -> OutageSpan:
    reasons = list(dict.fromkeys(reason for span in chain for reason in span.reasons))[: 10 * MAX_REASONS]
    whole = [reason for reason in reasons if not any(other != reason and other.startswith(reason) for other in reasons)]
    first = chain[0].classed
    blamed = next((span.classed for span in chain if span.classed.sub_domain), first)
    return OutageSpan(
        chain[0].start,
        max(span.end for span in chain),
        first._replace(sub_domain=blamed.sub_domain, cause=blamed.cause),
        tuple(whole[:MAX_REASONS]),
        frozenset().union(*(span.origins for span in chain)),
        any(span.edited for span in chain),
    )


def _outside(spans: Sequence[OutageSpan], taken: Sequence[OutageSpan]) -> Iterator[OutageSpan]:
    """The parts of `spans` that `taken` does not cover. Each list is sorted and has no overlaps."""
    passed = 0
    for span in spans:
        while passed < len(taken) and taken[passed].end < span.start:
            passed += 1
        start, untouched = span.start, True
        for index in range(passed, len(taken)):
            other = taken[index]
            if other.start > span.end:
                break
            if (other.start < span.end and other.end > start) or other.holds(span.start):
                if other.start > start:
                    yield replace(span, start=start, end=other.start)
                start, untouched = max(start, other.end), False
        if start < span.end or untouched:
            yield replace(span, start=start)
