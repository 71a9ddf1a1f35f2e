"""Asking for regrouping."""

from collections.abc import Collection

from ingest.work.queueing import enqueue
from reliability.pending import Task, add_pending

REGROUP = "regroup"  # it has no key, so a cluster has one lease on it


def request_regrouping(cluster_id: int, *, attempt_ids: Collection[int] = (), node_ids: Collection[int] = ()) -> None:
    """Call it while `writing`, for attempts with a new verdict and nodes with other events or outages."""
    if attempt_ids or node_ids:
        add_pending(cluster_id, Task.GROUP_ATTEMPTS, attempt_ids)
        add_pending(cluster_id, Task.GROUP_NODES, sorted(node_ids))
        enqueue(cluster_id, REGROUP)
