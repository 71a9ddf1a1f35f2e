"""Asking for nodes' outages to be derived again."""

from collections.abc import Collection

from ingest.models import NodeState
from ingest.outbox.entries import enqueue
from reliability.models.outages import CORDONED


def reconsider_cordons(cluster_id: int, node_ids: Collection[int]) -> None:
    """Call it in a transaction, for nodes whose faults have changed: a cordon that follows one is its repair."""
    cordons = NodeState.objects.filter(node__among=node_ids, reason=CORDONED)
    enqueue("reliability.tasks.derive_outages", cluster_id, set(cordons.values_list("node", flat=True)))
