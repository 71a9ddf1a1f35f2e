"""What the drains and returns that were asked for here, and a node's faults, add to its records."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from ingest.models import NodeState
from ingest.readers.nodes.records import OutageOrigin
from reliability.models import NodeAction, NodeFault
from reliability.models.outages import CLOCK_ERROR, CORDONED, REPAIR_BEGINS_WITHIN
from reliability.outages.classing import WITHOUT_REASON, Kind
from reliability.outages.spans import NEVER, Span

# sinfo cuts a reason at 20 characters, of which about half may be spaces and signs.
FEWEST_LETTERS = 10


def drain_behind(record: NodeState, actions: Sequence[NodeAction]) -> NodeAction | None:
    """The newest drain whose reason the record repeats. `actions` are the node's, oldest first."""
    if not actions or len(said := _letters(record.reason)) < FEWEST_LETTERS:
        return None
    # A day allows for a cluster whose time zone is set wrongly.
    latest = (record.start or record.first_reported_at) + timedelta(days=1)
    for action in reversed(actions):
        sent = _letters(action.marked_reason)
        fits = sent.startswith(said) or said.startswith(sent)
        if fits and action.kind == action.Kind.DRAIN and action.created_at <= latest:
            return action
    return None


def returns_among(actions: Sequence[NodeAction]) -> list[datetime]:
    done = (one for one in actions if one.kind == one.Kind.RETURN and one.status == one.Status.DONE)
    return sorted(one.finished_at for one in done if one.finished_at)


def ended_by_returns(spans: Sequence[Span], records: Sequence[NodeState], returns: Sequence[datetime]) -> list[Span]:
    """No scheduler reports the end of a row that a person wrote in a table, so a return does."""
    written = {one.start for one in records if one.origin == OutageOrigin.TABLE and not one.state and not one.end}
    return [
        replace(span, end=next((time for time in returns if time > span.start), NEVER))
        if span.end == NEVER and span.start in written and OutageOrigin.TABLE in span.origins
        else span
        for span in spans
    ]


def with_repairs(spans: Sequence[Span], faults: Sequence[NodeFault]) -> list[Span]:
    """A cordon with no reason is planned, unless the node is down, or it is the first to follow a fault."""
    result: list[Span] = []
    down = [span for span in spans if span.judged.kind == Kind.FAULT]
    for span in sorted(spans, key=lambda span: span.start):
        is_bare = span.judged.basis == WITHOUT_REASON
        if is_bare and (any(other.holds(span.start) for other in down) or _follows(span, faults, down)):
            down.append(replace(span, judged=span.judged._replace(kind=Kind.FAULT, basis="It followed a fault.")))
            result.append(down[-1])
        else:
            result.append(span)
    return result


def _follows(span: Span, faults: Sequence[NodeFault], down: Sequence[Span]) -> bool:
    return any(
        fault.start - CLOCK_ERROR <= span.start <= fault.end + REPAIR_BEGINS_WITHIN
        and not any(fault.end <= other.end < span.start and other.reasons == (CORDONED,) for other in down)
        for fault in faults
    )


def _letters(text: str) -> str:
    """Schedulers and collectors change spaces and signs."""
    return "".join(filter(str.isalnum, text))
