"""Spans of time in which a node was out: how records, drains and edits give them, and how they merge into outages."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from operator import attrgetter

from ingest.models import NodeState
from ingest.readers.nodes.records import OutageOrigin
from reliability.models import NodeAction, NodeFault, OutageEdit
from reliability.models.outages import CLOCK_ERROR, CORDONED, REPAIR_BEGINS_WITHIN
from reliability.outages.classifier import ANNOUNCED, WITHOUT_REASON, Kind, OutageClass, OutageClassifier

NEVER = datetime.max.replace(tzinfo=UTC)  # the end of what is still open
PRECEDENCE = (Kind.FAULT, Kind.PLANNED, Kind.NEITHER)
MAX_MAINTENANCE_OVERRUN = timedelta(hours=1)  # a node may come back this late from maintenance and not be a fault
MAX_REASONS = 4

# sinfo cuts a reason at 20 characters, of which about half may be spaces and signs.
MIN_MATCHING_LETTERS = 10

SLURM_ORIGINS = (OutageOrigin.ACCOUNTING, OutageOrigin.CONTROLLER_LOG)

REVIEWER = "reviewer"  # the origin of an outage that no record shows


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


def spans_of(
    records: Sequence[NodeState],
    actions: Sequence[NodeAction],
    classifier: OutageClassifier,
    next_snapshot: Callable[[NodeState], datetime | None],
) -> list[OutageSpan]:
    """The spans of one node's records, which may overlap.

    `next_snapshot` gives the time of the first snapshot of the node after a record was last sent.
    """
    pairs = [
        (record, _span(record, classifier.class_of(record, _matching_drain(record, actions))))
        for record in records
        if (record.start or record.origin == OutageOrigin.SNAPSHOT) and (record.end or not _was_closed(record, records))
    ]
    closed = sorted(
        (span for record, span in pairs if record.origin in SLURM_ORIGINS and record.end), key=attrgetter("start")
    )
    returns = [max(span.end for span in chain) for chain in overlapping_spans(closed)]
    returns += [record.end for record in records if record.origin in SLURM_ORIGINS and record.end and not record.start]
    returns.sort()
    reasons = {record.reason for record in records}
    truncated = {reason for reason in reasons if reason and any(o != reason and o.startswith(reason) for o in reasons)}
    spans = []
    for record, span in pairs:
        if record.origin == OutageOrigin.SNAPSHOT:
            # Slurm's records know to the second when the node came back. A snapshot with no time may be an old one.
            following = bisect_right(returns, max(span.start, record.last_reported_at) if record.dated else span.start)
            span = _ended(span, returns[following : following + 1])
            span = _with_full_reason(span, record, pairs) if record.reason in truncated else span
        elif record.origin in SLURM_ORIGINS and not record.end:
            later = (other.start for other in records if other.origin == record.origin)
            span = _ended(span, [*returns, *later, next_snapshot(record)])
        spans.append(span)
    spans = [_classed_by_overlap(span, spans) for span in spans]
    planned = [span for (record, _), span in zip(pairs, spans, strict=True) if record.planned]
    maintenance = merge_spans(planned)
    return [
        part
        for span in spans
        for part in ([span] if OutageOrigin.TABLE in span.origins else apply_maintenance(span, maintenance))
    ]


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


def return_times(actions: Sequence[NodeAction]) -> list[datetime]:
    done = (one for one in actions if one.kind == one.Kind.RETURN and one.status == one.Status.DONE)
    return sorted(one.finished_at for one in done if one.finished_at)


def ended_by_returns(
    spans: Sequence[OutageSpan], records: Sequence[NodeState], returns: Sequence[datetime]
) -> list[OutageSpan]:
    """End open rows from a person's table at the node's next return, since no scheduler reports their end."""
    written = {one.start for one in records if one.origin == OutageOrigin.TABLE and not one.state and not one.end}
    return [
        replace(span, end=next((time for time in returns if time > span.start), NEVER))
        if span.end == NEVER and span.start in written and OutageOrigin.TABLE in span.origins
        else span
        for span in spans
    ]


def with_repairs(spans: Sequence[OutageSpan], faults: Sequence[NodeFault]) -> list[OutageSpan]:
    """A cordon with no reason is planned, unless the node is down or the cordon is the first after a fault."""
    result: list[OutageSpan] = []
    down = [span for span in spans if span.classed.kind == Kind.FAULT]
    for span in sorted(spans, key=lambda span: span.start):
        is_bare = span.classed.basis == WITHOUT_REASON
        if is_bare and (any(other.holds(span.start) for other in down) or _follows(span, faults, down)):
            down.append(replace(span, classed=span.classed._replace(kind=Kind.FAULT, basis="It followed a fault.")))
            result.append(down[-1])
        else:
            result.append(span)
    return result


def with_edits(
    spans: Sequence[OutageSpan], edits: Sequence[OutageEdit], returns: Sequence[datetime], classifier: OutageClassifier
) -> list[OutageSpan]:
    """Apply reviewers' edits in the order given. `returns` are the node's returns to service, in order."""
    result = list(spans)
    for edit in edits:
        if edit.original_start:
            chain = _corrected_by(edit, result)
            result = [*(span for span in result if span not in chain), *_corrected(chain, edit, returns, classifier)]
        elif edit.start:
            classed = OutageClass(edit.kind, "A reviewer added it.", *classifier.blame(edit.text))
            end = _until_returned(edit.start, edit.end or NEVER, edit, returns)
            result.append(OutageSpan(edit.start, end, classed, (edit.text,), frozenset({REVIEWER}), edited=True))
    return result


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


def _matching_drain(record: NodeState, actions: Sequence[NodeAction]) -> NodeAction | None:
    """The newest drain whose reason the record repeats. `actions` are the node's, oldest first."""
    if not actions or len(recorded := _letters(record.reason)) < MIN_MATCHING_LETTERS:
        return None
    # A day allows for a cluster whose time zone is set wrongly.
    latest = (record.start or record.first_reported_at) + timedelta(days=1)
    for action in reversed(actions):
        sent = _letters(action.marked_reason)
        fits = sent.startswith(recorded) or recorded.startswith(sent)
        if fits and action.kind == action.Kind.DRAIN and action.created_at <= latest:
            return action
    return None


def _follows(span: OutageSpan, faults: Sequence[NodeFault], down: Sequence[OutageSpan]) -> bool:
    return any(
        fault.start - CLOCK_ERROR <= span.start <= fault.end + REPAIR_BEGINS_WITHIN
        and not any(fault.end <= other.end < span.start and other.reasons == (CORDONED,) for other in down)
        for fault in faults
    )


def _letters(text: str) -> str:
    """Schedulers and collectors change spaces and signs."""
    return "".join(filter(str.isalnum, text))


def _span(record: NodeState, classed: OutageClass) -> OutageSpan:
    start, reasons = record.start or record.first_reported_at, (record.reason,) if record.reason else ()
    end = max(start, record.end or NEVER)
    return OutageSpan(start, end, classed, reasons, frozenset({record.origin}))


def _was_closed(record: NodeState, records: Sequence[NodeState]) -> bool:
    """Whether another record ends this open one. One file may list two faults with one start, one still open."""
    return record.origin != OutageOrigin.SNAPSHOT and any(
        other.end and (other.reason == record.reason or other.stream_id != record.stream_id)
        for other in records
        if (other.origin, other.start) == (record.origin, record.start)
    )


def _ended(span: OutageSpan, times: Iterable[datetime | None]) -> OutageSpan:
    return replace(span, end=min([span.end, *(time for time in times if time and time > span.start)]))


def _with_full_reason(span: OutageSpan, record: NodeState, pairs: Sequence[tuple[NodeState, OutageSpan]]) -> OutageSpan:
    """Class a span by the full reason in another record, since sinfo may cut off the word that decides."""
    for other, whole in pairs:
        meets = whole.start <= span.end and span.start <= whole.end
        if meets and other.reason != record.reason and other.reason.startswith(record.reason):
            return replace(span, classed=whole.classed)
    return span


def _classed_by_overlap(span: OutageSpan, spans: Sequence[OutageSpan]) -> OutageSpan:
    """A state with no reason takes the class of the first overlapping record that has a reason."""
    if span.reasons or span.classed.basis or span.classed.kind != Kind.FAULT or OutageOrigin.TABLE in span.origins:
        return span
    overlapping = (other for other in spans if other.reasons and other.start < span.end and span.start < other.end)
    return replace(span, classed=min(overlapping, key=lambda other: (other.start, other.classed), default=span).classed)


def _until_returned(start: datetime, end: datetime, edit: OutageEdit, returns: Sequence[datetime]) -> datetime:
    """The scheduler does not know of an end that a reviewer set, so it will never report the node back."""
    return min([end, *(time for time in returns if time >= max(start, edit.created_at))])


def _corrected_by(edit: OutageEdit, spans: Sequence[OutageSpan]) -> list[OutageSpan]:
    """The spans of the outage that the edit corrects. An open span does not include all the later ones."""
    assert edit.original_start
    for kind in PRECEDENCE:
        same_kind = sorted((span for span in spans if span.classed.kind == kind), key=lambda span: span.start)
        if holding := [span for span in same_kind if span.holds(edit.original_start)]:
            truncated = [
                replace(span, end=max(span.start, edit.original_start)) if span.end == NEVER else span
                for span in same_kind
            ]
            done = 0
            for chain in overlapping_spans(truncated):
                whole, done = same_kind[done : done + len(chain)], done + len(chain)
                if holding[0] in whole:
                    return whole
    return []


def _corrected(
    chain: Sequence[OutageSpan], edit: OutageEdit, returns: Sequence[datetime], classifier: OutageClassifier
) -> list[OutageSpan]:
    if not chain:
        return []
    start = edit.start or chain[0].start
    end = max(start, NEVER if edit.reopens else edit.end or max(span.end for span in chain))
    end = _until_returned(start, end, edit, returns) if edit.reopens or edit.end else end
    spans = [replace(span, start=start, end=end, edited=True) for span in chain]
    if edit.start and edit.start > edit.created_at + CLOCK_ERROR and chain[0].classed.kind == Kind.FAULT:
        spans = [replace(span, classed=OutageClass(Kind.PLANNED, ANNOUNCED)) for span in spans]
    if edit.text:
        sub_domain, cause = classifier.blame(edit.text)
        return [
            replace(span, reasons=(edit.text,), classed=span.classed._replace(sub_domain=sub_domain, cause=cause))
            for span in spans
        ]
    return spans
