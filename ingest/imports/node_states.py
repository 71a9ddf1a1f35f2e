"""Saving the times when nodes were out of service, from tables, accounting, slurmctld's log and snapshots.

One row stands for all the consecutive snapshots that show the same outage.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

from django.db.models import Min, Q

from attribution.hostlist import expand_hosts, fold_hosts
from ingest.clusters import node_name
from ingest.database_text import storable
from ingest.locks import lock_keys
from ingest.models import Node, NodeState, Snapshot, Stream
from ingest.readers.nodes.records import OutageOrigin, OutageRecord, needs_reason
from ingest.readers.results import ParsedFile

BATCH_SIZE = 1000
MAX_REASON_LENGTH = 2000


@dataclass
class LaterSnapshots:
    """The snapshots taken after a given time. There are none unless snapshots arrive out of order."""

    cluster_id: int
    after: datetime

    def first_to_cover(self, name: str, state: str) -> datetime | None:
        covering = (at for at, names, all_down in self._firsts if name in names or (all_down and needs_reason(state)))
        return next(covering, None)

    @cached_property
    def _firsts(self) -> list[tuple[datetime, set[str], bool]]:
        later = Snapshot.objects.filter(cluster_id=self.cluster_id, taken_at__gt=self.after)
        firsts = later.values_list("nodes", "lists_all_down").annotate(first=Min("taken_at")).order_by("first")
        return [(first, set(expand_hosts(nodes)), all_down) for nodes, all_down, first in firsts]


def state_row(node: int, record: OutageRecord, stream: Stream, at: datetime) -> NodeState:
    return NodeState(
        node_id=node,
        origin=record.origin,
        start=record.start,
        end=record.end,
        state=storable(record.state[:MAX_REASON_LENGTH]),
        reason=storable(record.reason[:MAX_REASON_LENGTH]),
        who=storable(record.who[:MAX_REASON_LENGTH]),
        planned=record.planned,
        first_reported_at=at,
        last_reported_at=at,
        path=stream.path,
        stream=stream,
        line=record.line,
    )


def save_node_states(records: Mapping[int, Sequence[OutageRecord]], stream: Stream, at: datetime) -> set[int]:
    """`records` are by node id. Returns the nodes whose states changed."""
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
    NodeState.objects.bulk_create(new, BATCH_SIZE)
    # An outage that is still open in a later file has lasted at least until then.
    still_open = [
        row for content, row in held.items() if content in arrived and not row.end and row.last_reported_at < at
    ]
    NodeState.objects.filter(pk__in=[row.pk for row in still_open]).update(last_reported_at=at)
    return {row.node_id for row in (*new, *corrected, *still_open)}


def lock_snapshots(cluster_id: int) -> None:
    """A snapshot ends the outages that earlier ones began, so snapshots are saved one after another."""
    lock_keys(cluster_id, "snapshots")


def save_snapshot(parsed: ParsedFile, nodes: Mapping[str, int], stream: Stream, sent_at: datetime) -> set[int]:
    """`nodes` has the id of each node in the snapshot. Returns the nodes whose outages may have changed."""
    cluster_id, at = stream.cluster_id, parsed.taken_at or sent_at
    names = {node: node_name(host) for host, node in nodes.items()}
    Snapshot.objects.get_or_create(
        cluster_id=cluster_id, taken_at=at, nodes=fold_hosts(names.values()), lists_all_down=parsed.lists_all_down
    )
    _update_current_states(parsed, nodes, at)
    shown: dict[int, list[NodeState]] = defaultdict(list)
    for record in parsed.outages:
        shown[nodes[record.node]].append(state_row(nodes[record.node], record, stream, at))
    of_cluster = NodeState.objects.filter(node__cluster_id=cluster_id)
    running = of_cluster.filter(Q(end=None) | Q(end__gt=at), origin=OutageOrigin.SNAPSHOT, first_reported_at__lte=at)
    seen, ended = [], []
    for row in running.select_related("node"):
        if same := [other for other in shown[row.node_id] if _is_same(row, other)]:
            seen.append(row)
            shown[row.node_id].remove(same[0])
        elif row.last_reported_at != at and (
            row.node_id in names or (parsed.lists_all_down and needs_reason(row.state))
        ):
            names[row.node_id] = row.node.name
            ended.append(row)
    new = [row for rows in shown.values() for row in rows]
    for row in new:
        row.dated = bool(parsed.taken_at)
    later = LaterSnapshots(cluster_id, at)
    for row in new:
        row.end = later.first_to_cover(names[row.node_id], row.state)
    new += filter(None, (_after_gap(row, later.first_to_cover(row.node.name, row.state), at) for row in ended))
    NodeState.objects.bulk_create(new, BATCH_SIZE)
    ended_rows = of_cluster.filter(pk__among=[row.pk for row in ended])
    ended_rows.update(end=at)
    ended_rows.filter(last_reported_at__gt=at).update(last_reported_at=at)
    seen_before = of_cluster.filter(pk__among=[row.pk for row in seen], last_reported_at__lt=at)
    seen_before.update(last_reported_at=at, dated=bool(parsed.taken_at))
    # Slurm's own records that were still open give way to the first snapshot after them.
    unclosed = of_cluster.filter(
        origin__in=[OutageOrigin.ACCOUNTING, OutageOrigin.CONTROLLER_LOG], end=None, last_reported_at__lt=at
    )
    return {*(row.node_id for row in (*new, *ended)), *unclosed.values_list("node_id", flat=True)}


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


def _is_same(row: NodeState, other: NodeState) -> bool:
    """sinfo cuts reasons, and `sinfo -R` shows no state."""
    same_reason = row.reason.startswith(other.reason) and bool(other.reason) == bool(row.reason)
    return row.start == other.start and same_reason and other.state in (row.state, "")


def _after_gap(row: NodeState, following: datetime | None, at: datetime) -> NodeState | None:
    """What is left of a row after a snapshot that came late and falls in the middle of it."""
    if not following or row.last_reported_at < at:
        return None
    rest = copy(row)
    rest.pk, rest.first_reported_at = None, following
    return rest


def _update_current_states(parsed: ParsedFile, nodes: Mapping[str, int], at: datetime) -> None:
    alike: dict[str, list[int]] = defaultdict(list)
    for record in parsed.nodes:
        if record.state:
            alike[record.state[:200]].append(nodes[record.node])
    for state, ids in sorted(alike.items()):
        Node.objects.filter(Q(state_at=None) | Q(state_at__lt=at), pk__among=ids).update(state=state, state_at=at)
