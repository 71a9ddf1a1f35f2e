"""What waits for a person."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

import numpy as np
from django.db.models import Exists, OuterRef, Q

from ingest.models import Cluster
from reliability.figures.columns import columns_of, flag
from reliability.models import NodeFault, Outage
from reliability.models.incidents import needing_an_operator


class Faulty(NamedTuple):
    fault: NodeFault  # the node's latest
    down: bool
    repaired: bool  # since the fault


class Waiting(NamedTuple):
    nodes: Sequence[Faulty]
    total: int


def nodes_needing_action(cluster: Cluster, most: int, before: datetime | None = None) -> Waiting:
    """First the nodes that nobody has touched, then those that are down, then those repaired since the fault."""
    faults = needing_an_operator().filter(Q(start__lt=before) if before else Q(), cluster=cluster)
    down = set(cluster.outages.filter(end=None).values_list("node", flat=True))
    repairs = Outage.objects.filter(node=OuterRef("node"), kind=Outage.Kind.FAULT, end__gte=OuterRef("end"))
    pk, node, start, repaired = columns_of(faults, "pk", "node", "start", flag(Q(Exists(repairs))))
    order = np.lexsort((-pk, -start, np.where(np.isin(node, list(down)), 1, 2 * repaired)))
    firsts = order[np.sort(np.unique(node[order], return_index=True)[1])]
    listed = {int(pk[at]): bool(repaired[at]) for at in firsts[:most]}
    rows = NodeFault.objects.select_related("node").in_bulk(listed)
    nodes = [Faulty(rows[key], rows[key].node_id in down, mended) for key, mended in listed.items() if key in rows]
    return Waiting(nodes, len(firsts))
