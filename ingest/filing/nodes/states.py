"""Filing the outage records of tables, accounting, reservations and slurmctld's log."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from ingest.models import NodeState, Stream
from ingest.readers.nodes.records import OutageOrigin, OutageRecord
from ingest.storable import storable

BATCH = 1000
LONGEST_REASON = 2000


def state_row(node: int, record: OutageRecord, stream: Stream, at: datetime) -> NodeState:
    return NodeState(
        node_id=node,
        origin=record.origin,
        start=record.start,
        end=record.end,
        state=storable(record.state[:LONGEST_REASON]),
        reason=storable(record.reason[:LONGEST_REASON]),
        who=storable(record.who[:LONGEST_REASON]),
        planned=record.planned,
        first_reported_at=at,
        last_reported_at=at,
        path=stream.path,
        stream=stream,
        line=record.line,
    )


def file_states(records: Mapping[int, Sequence[OutageRecord]], stream: Stream, at: datetime) -> set[int]:
    """By node id. Returns the nodes of which anything new was said."""
    arrived = {
        _content(row): row
        for node, listed in records.items()
        for row in (state_row(node, record, stream, at) for record in listed)
    }
    if not arrived:
        return set()
    origins = {row.origin for row in arrived.values()}
    held = {_content(row): row for row in NodeState.objects.filter(node__in=list(records), origin__in=origins)}
    new = [row for content, row in arrived.items() if content not in held]
    corrected = _corrected([row for content, row in held.items() if content not in arrived], arrived.values(), at)
    NodeState.objects.filter(pk__in=[row.pk for row in corrected]).delete()
    NodeState.objects.bulk_create(new, BATCH)
    # An outage that is still open in a later file has lasted at least until then.
    still_open = [
        row for content, row in held.items() if content in arrived and not row.end and row.last_reported_at < at
    ]
    NodeState.objects.filter(pk__in=[row.pk for row in still_open]).update(last_reported_at=at)
    return {row.node_id for row in (*new, *corrected, *still_open)}


def _content(row: NodeState) -> tuple[object, ...]:
    return row.node_id, row.origin, row.start, row.end, row.state, row.reason, row.planned


def _corrected(held: Sequence[NodeState], arrived: Iterable[NodeState], at: datetime) -> list[NodeState]:
    """A later table of the same path corrects the rows that start when its own do, but reopens none.

    A reservation is known by its name, and may be moved for as long as it has not begun.
    """
    rows: dict[int, list[NodeState]] = defaultdict(list)
    for row in arrived:
        rows[row.node_id].append(row)

    def corrects(new: NodeState, old: NodeState) -> bool:
        if old.origin == OutageOrigin.RESERVATION:
            return new.reason == old.reason and (new.start == old.start or (old.start or at) > at)
        is_same_row = old.origin == OutageOrigin.TABLE and (new.path, new.start) == (old.path, old.start)
        return is_same_row and bool(new.end or not old.end)

    return [old for old in held if old.last_reported_at < at and any(corrects(new, old) for new in rows[old.node_id])]
