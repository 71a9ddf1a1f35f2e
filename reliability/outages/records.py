"""From one node's records to spans: which records still count, until when, and as what."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from ingest.models import NodeState
from ingest.readers.nodes.records import OutageOrigin
from reliability.models import NodeAction
from reliability.outages.classing import Class, Classifier, Kind
from reliability.outages.drains import drain_behind
from reliability.outages.spans import NEVER, Span, chains, excused, merged

SLURMS_OWN = (OutageOrigin.ACCOUNTING, OutageOrigin.CONTROLLER_LOG)


def spans_of(
    records: Sequence[NodeState],
    actions: Sequence[NodeAction],
    classifier: Classifier,
    next_snapshot: Callable[[NodeState], datetime | None],
) -> list[Span]:
    """`next_snapshot` gives the time of the first snapshot of the node after a record was last sent."""
    pairs = [
        (record, _span(record, classifier.class_of(record, drain_behind(record, actions))))
        for record in records
        if (record.start or record.origin == OutageOrigin.SNAPSHOT) and (record.end or not _was_closed(record, records))
    ]
    closed = sorted((span for record, span in pairs if record.origin in SLURMS_OWN and record.end), key=_start)
    returns = [max(span.end for span in chain) for chain in chains(closed)]
    returns += [record.end for record in records if record.origin in SLURMS_OWN and record.end and not record.start]
    returns.sort()
    reasons = {record.reason for record in records}
    cut = {reason for reason in reasons if reason and any(o != reason and o.startswith(reason) for o in reasons)}
    spans = []
    for record, span in pairs:
        if record.origin == OutageOrigin.SNAPSHOT:
            # Slurm's records know to the second when it came back. A snapshot with no time may be an old one.
            following = bisect_right(returns, max(span.start, record.last_reported_at) if record.dated else span.start)
            span = _ended(span, returns[following : following + 1])
            span = _uncut(span, record, pairs) if record.reason in cut else span
        elif record.origin in SLURMS_OWN and not record.end:
            later = (other.start for other in records if other.origin == record.origin)
            span = _ended(span, [*returns, *later, next_snapshot(record)])
        spans.append(span)
    spans = [_explained(span, spans) for span in spans]
    planned = [span for (record, _), span in zip(pairs, spans, strict=True) if record.planned]
    maintenance = merged(planned)
    return [
        part
        for span in spans
        for part in ([span] if OutageOrigin.TABLE in span.origins else excused(span, maintenance))
    ]


def _start(span: Span) -> datetime:
    return span.start


def _span(record: NodeState, judged: Class) -> Span:
    start, reasons = record.start or record.first_reported_at, (record.reason,) if record.reason else ()
    end = max(start, record.end or NEVER)
    return Span(start, end, judged, reasons, frozenset({record.origin}))


def _was_closed(record: NodeState, records: Sequence[NodeState]) -> bool:
    """One file may list two faults that began together, of which only one is over."""
    return record.origin != OutageOrigin.SNAPSHOT and any(
        other.end and (other.reason == record.reason or other.stream_id != record.stream_id)
        for other in records
        if (other.origin, other.start) == (record.origin, record.start)
    )


def _ended(span: Span, times: Iterable[datetime | None]) -> Span:
    return replace(span, end=min([span.end, *(time for time in times if time and time > span.start)]))


def _uncut(span: Span, record: NodeState, pairs: Sequence[tuple[NodeState, Span]]) -> Span:
    """sinfo cuts a reason, perhaps before the word that decides."""
    for other, whole in pairs:
        meets = whole.start <= span.end and span.start <= whole.end
        if meets and other.reason != record.reason and other.reason.startswith(record.reason):
            return replace(span, judged=whole.judged)
    return span


def _explained(span: Span, spans: Sequence[Span]) -> Span:
    """A state with no reason is of one kind with the first record that overlaps it and has one."""
    if span.reasons or span.judged.basis or span.judged.kind != Kind.FAULT or OutageOrigin.TABLE in span.origins:
        return span
    beside = (other for other in spans if other.reasons and other.start < span.end and span.start < other.end)
    return replace(span, judged=min(beside, key=lambda other: (other.start, other.judged), default=span).judged)
