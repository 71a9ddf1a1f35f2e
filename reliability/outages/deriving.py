"""Bringing nodes' outages in line with their records, the site's patterns and what people have done."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cache, partial
from typing import TypeVar

from more_itertools import chunked

from ingest.filing.nodes.snapshots import LaterSnapshots
from ingest.locks import lock_nodes
from ingest.models import Node, NodeState, ServicePeriod
from ingest.outbox.claims import atomic
from reliability.models import NodeAction, NodeFault, Outage, OutageEdit, ReasonPattern
from reliability.models.outages import CORDONED
from reliability.outages.classing import Classifier, Pattern
from reliability.outages.drains import ended_by_returns, returns_among, with_repairs
from reliability.outages.edits import with_edits
from reliability.outages.records import spans_of
from reliability.outages.saving import Saving
from reliability.outages.spans import NEVER, Span, merged

NODES_AT_A_TIME = 500

Row = TypeVar("Row", NodeState, ServicePeriod, Outage, OutageEdit, NodeAction, NodeFault)


def derive_outages(cluster_id: int, node_ids: Collection[int]) -> None:
    for batch in chunked(node_ids, NODES_AT_A_TIME):
        with atomic():
            renew_outages(cluster_id, batch)


def classifier_of(cluster_id: int) -> Classifier:
    own = ReasonPattern.objects.filter(cluster_id=cluster_id).order_by("-pk")
    return Classifier([Pattern(p.pattern, p.kind, p.sub_domain, p.cause, tables=True, own=True) for p in own])


def renew_outages(cluster_id: int, node_ids: Collection[int]) -> None:
    """Call it in a transaction."""
    lock_nodes(node_ids)
    classifier, saving = classifier_of(cluster_id), Saving(cluster_id)
    records = _by_node(NodeState.objects.filter(node__among=node_ids))
    edits = _by_node(OutageEdit.objects.filter(node__among=node_ids, withdrawn_at=None).order_by("pk"))
    spells = _by_node(ServicePeriod.objects.filter(node__among=node_ids))
    outages = _by_node(Outage.objects.filter(node__among=node_ids).order_by("pk"))
    actions = _by_node(NodeAction.objects.filter(node__among=node_ids).order_by("pk"))
    cordoned = [node for node, own in records.items() if any(record.reason == CORDONED for record in own)]
    faults = _by_node(NodeFault.objects.filter(node__among=cordoned).only("node", "start", "end") if cordoned else ())
    snapshots_after = cache(partial(LaterSnapshots, cluster_id))
    names = dict(Node.objects.filter(pk__among=node_ids).values_list("pk", "name"))

    def next_snapshot(record: NodeState) -> datetime | None:
        return snapshots_after(record.last_reported_at).first_to_cover(names[record.node_id], record.state)

    for node in names:
        spans, returns = spans_of(records[node], actions[node], classifier, next_snapshot), returns_among(actions[node])
        spans = ended_by_returns(spans, records[node], returns) if returns else spans
        spans = with_repairs(spans, faults[node]) if node in cordoned else spans
        spans = [_until_retired(span, spells[node]) for span in spans]
        saving.match(node, merged(with_edits(spans, edits[node], returns, classifier)), outages[node], spells[node])
    saving.save()


def _until_retired(span: Span, spells: Sequence[ServicePeriod]) -> Span:
    """A node that was taken away while it was down stops costing capacity."""
    ends = [spell.end for spell in spells if not spell.end or spell.end > span.start]
    if span.end == NEVER and spells and all(ends):
        return replace(span, end=max(filter(None, ends), default=span.start))
    return span


def _by_node(rows: Iterable[Row]) -> dict[int, list[Row]]:
    by_node: dict[int, list[Row]] = defaultdict(list)
    for row in rows:
        by_node[row.node_id].append(row)
    return by_node
