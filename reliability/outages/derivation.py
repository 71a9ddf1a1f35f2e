"""Derives nodes' outages and saves them over the existing rows, so that ids, overrides and incidents are kept."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from datetime import datetime
from functools import cache, partial
from operator import attrgetter
from typing import TypeVar

from more_itertools import chunked

from attribution.enums import SubDomain
from attribution.masking import sanitize
from ingest.bulk import insert_rows, new_ids, update_rows
from ingest.imports.node_states import LaterSnapshots
from ingest.locks import lock_nodes
from ingest.models import Node, NodeState, ServicePeriod
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from reliability.models import AuditEntry, NodeAction, NodeFault, Outage, OutageEdit, Override, ReasonPattern
from reliability.models.outages import CLOCK_ERROR, CORDONED
from reliability.outages.classifier import OutageClassifier, OutagePattern
from reliability.outages.spans import (
    NEVER,
    OutageSpan,
    ended_by_returns,
    merge_spans,
    return_times,
    spans_of,
    with_edits,
    with_repairs,
)

DERIVED_FIELDS = [
    *("start", "end", "reason", "gpus", "recorded_kind"),
    *("basis", "origins", "edited", "sub_domain", "cause"),
]
MAX_GPUS = 2**31 - 1

NODE_BATCH_SIZE = 500

NodeRow = TypeVar("NodeRow", NodeState, ServicePeriod, Outage, OutageEdit, NodeAction, NodeFault)


class OutageWriter:
    """Collects the changes to the outages of a batch of nodes, and saves them together."""

    def __init__(self, cluster_id: int) -> None:
        self._cluster_id = cluster_id
        self._new: list[Outage] = []
        self._kept: list[Outage] = []
        self._changed: dict[int, Outage] = {}
        self._deleted: list[tuple[Outage, Outage | None]] = []  # each with the outage that absorbed it

    def match(self, wanted: Sequence[Outage], rows: Sequence[Outage]) -> None:
        """Each outage takes the row with its start, or else the oldest overlapping row, preferring its own kind."""
        by_start = {(row.start, row.recorded_kind): row for row in reversed(rows)}
        exact = [by_start.pop((outage.start, outage.recorded_kind), None) for outage in wanted]
        taken = {row.pk for row in exact if row}
        free, kept = [row for row in rows if row.pk not in taken], []
        for outage, row in zip(wanted, exact, strict=True):
            if row is None and (overlapping := [other for other in free if _overlap(other, outage)]):
                row = min(overlapping, key=lambda other: (other.recorded_kind != outage.recorded_kind, other.pk))
                free.remove(row)
            kept.append(self._update(row, outage) if row else self._add(outage))
        for row in free:
            self._deleted.append((row, next((target for target in kept if _overlap(target, row)), None)))

    def save(self) -> None:
        for outage, pk in zip(self._new, new_ids(Outage, len(self._new)), strict=True):
            outage.pk = pk
        columns = ("id", "cluster_id", "node_id", "kind", *DERIVED_FIELDS)
        insert_rows(Outage, columns, map(attrgetter(*columns), self._new))
        for row, target in self._deleted:
            for model in (Override, OutageEdit, AuditEntry) if target else ():
                model.objects.filter(outage=row).update(outage=target)
        if deleted := [row for row, _ in self._deleted]:
            Outage.objects.filter(pk__among=[row.pk for row in deleted]).delete()
        self._apply_overrides()
        changed, fields = self._changed.values(), ("kind", "override_id", *DERIVED_FIELDS)
        update_rows(Outage, fields, map(attrgetter("pk", *fields), changed))
        enqueue(
            "reliability.tasks.group_nodes", self._cluster_id, {row.node_id for row in (*self._new, *changed, *deleted)}
        )

    def _apply_overrides(self) -> None:
        rows = [*self._kept, *self._new]
        overrides = Override.objects.filter(outage__among=[row.pk for row in rows], withdrawn_at=None)
        effective = {override.outage_id: override for override in overrides.order_by("pk")}
        for row in rows:
            override = effective.get(row.pk)
            wanted = (override.pk, _kind_by(override, row)) if override else (None, row.recorded_kind)
            if (row.override_id, row.kind) != wanted:
                row.override_id, row.kind = wanted
                self._changed[row.pk] = row

    def _add(self, outage: Outage) -> Outage:
        self._new.append(outage)
        return outage

    def _update(self, row: Outage, wanted: Outage) -> Outage:
        self._kept.append(row)
        if any(getattr(row, field) != getattr(wanted, field) for field in DERIVED_FIELDS):
            self._changed[row.pk] = row
            for field in DERIVED_FIELDS:
                setattr(row, field, getattr(wanted, field))
        return row


def derive_outages(cluster_id: int, node_ids: Collection[int]) -> None:
    for batch in chunked(node_ids, NODE_BATCH_SIZE):
        with atomic():
            update_outages(cluster_id, batch)


def update_outages(cluster_id: int, node_ids: Collection[int]) -> None:
    """Derive these nodes' outages again. Call it in a transaction."""
    lock_nodes(node_ids)
    patterns, writer = ReasonPattern.objects.filter(cluster_id=cluster_id).order_by("-pk"), OutageWriter(cluster_id)
    outages = _by_node(Outage.objects.filter(node__among=node_ids).order_by("pk"))
    for node, wanted in _derived(cluster_id, node_ids, patterns):
        writer.match(wanted, outages[node])
    writer.save()


def as_if(
    cluster_id: int, node_ids: Collection[int], patterns: Iterable[ReasonPattern]
) -> Iterator[tuple[Outage, Outage]]:
    """Each of these nodes' outages, and what it would be if these were the site's patterns. Nothing is saved."""
    outages = _by_node(
        Outage.objects.filter(node__among=node_ids).select_related("cluster", "node", "override", "grouping")
    )
    for node, wanted in _derived(cluster_id, node_ids, patterns):
        for row in outages[node]:
            overlapping = (outage for outage in wanted if _overlap(outage, row))
            if outage := min(overlapping, key=lambda one: one.recorded_kind != row.recorded_kind, default=None):
                outage.override = row.override
                outage.kind = _kind_by(row.override, outage) if row.override else outage.recorded_kind
                yield row, copy(outage)


def _derived(
    cluster_id: int, node_ids: Collection[int], patterns: Iterable[ReasonPattern]
) -> Iterator[tuple[int, list[Outage]]]:
    """Each node with its outages, unsaved and before any override. `patterns` are the site's, newest first."""
    classifier = OutageClassifier(
        [OutagePattern(p.pattern, p.kind, p.sub_domain, p.cause, tables=True, own=True) for p in patterns]
    )
    records = _by_node(NodeState.objects.filter(node__among=node_ids))
    edits = _by_node(OutageEdit.objects.filter(node__among=node_ids, withdrawn_at=None).order_by("pk"))
    periods = _by_node(ServicePeriod.objects.filter(node__among=node_ids))
    actions = _by_node(NodeAction.objects.filter(node__among=node_ids).order_by("pk"))
    cordoned = [node for node, own in records.items() if any(record.reason == CORDONED for record in own)]
    faults = _by_node(NodeFault.objects.filter(node__among=cordoned).only("node", "start", "end") if cordoned else ())
    snapshots_after = cache(partial(LaterSnapshots, cluster_id))
    names = dict(Node.objects.filter(pk__among=node_ids).values_list("pk", "name"))

    def next_snapshot(record: NodeState) -> datetime | None:
        return snapshots_after(record.last_reported_at).first_to_cover(names[record.node_id], record.state)

    for node in names:
        spans, returns = spans_of(records[node], actions[node], classifier, next_snapshot), return_times(actions[node])
        spans = ended_by_returns(spans, records[node], returns) if returns else spans
        spans = with_repairs(spans, faults[node]) if node in cordoned else spans
        spans = [_until_retired(span, periods[node]) for span in spans]
        spans = merge_spans(with_edits(spans, edits[node], returns, classifier))
        yield node, [_outage(cluster_id, node, span, periods[node]) for span in spans]


def _outage(cluster_id: int, node: int, span: OutageSpan, periods: Sequence[ServicePeriod]) -> Outage:
    begun = [period for period in periods if not period.start or period.start <= span.start]
    period = max(begun or periods, key=lambda period: period.end or NEVER, default=None)
    blamed = span.classed.kind == Outage.Kind.FAULT and span.classed.sub_domain
    return Outage(
        cluster_id=cluster_id,
        node_id=node,
        start=span.start,
        end=None if span.end == NEVER else span.end,
        reason=sanitize("; ".join(span.reasons)),
        gpus=min(period.gpus, MAX_GPUS) if period and period.gpus is not None else None,
        recorded_kind=span.classed.kind,
        kind=span.classed.kind,
        basis=span.classed.basis,
        origins=sorted(span.origins),
        edited=span.edited,
        sub_domain=blamed or SubDomain.UNATTRIBUTED,
        cause=span.classed.cause if blamed else "",
    )


def _kind_by(override: Override, row: Outage) -> str:
    """The kind that an override gives. A fault cannot be declared before the outage has begun."""
    is_in_advance = override.kind == Outage.Kind.FAULT and row.start > override.created_at + CLOCK_ERROR
    return row.recorded_kind if is_in_advance else override.kind or row.recorded_kind


def _overlap(one: Outage, other: Outage) -> bool:
    return one.start == other.start or (one.start < (other.end or NEVER) and other.start < (one.end or NEVER))


def _until_retired(span: OutageSpan, periods: Sequence[ServicePeriod]) -> OutageSpan:
    """A node that was taken away while it was down stops costing capacity."""
    ends = [period.end for period in periods if not period.end or period.end > span.start]
    if span.end == NEVER and periods and all(ends):
        return replace(span, end=max(filter(None, ends), default=span.start))
    return span


def _by_node(rows: Iterable[NodeRow]) -> dict[int, list[NodeRow]]:
    by_node: dict[int, list[NodeRow]] = defaultdict(list)
    for row in rows:
        by_node[row.node_id or 0].append(row)
    return by_node
