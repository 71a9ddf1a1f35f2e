"""Asking for nodes' outages to be derived again."""

from collections.abc import Collection

from ingest.work.queueing import enqueue
from reliability.pending import Task, add_pending

DERIVE_OUTAGES = "derive-outages"


def request_outages(cluster_id: int, node_ids: Collection[int]) -> None:
    """Call it while `writing`."""
    if node_ids:
        add_pending(cluster_id, Task.DERIVE_OUTAGES, sorted(node_ids))
        enqueue(cluster_id, DERIVE_OUTAGES)
