"""Asking for a cluster's history to be worked out again."""

from ingest.models import Work
from ingest.work.queueing import enqueue

REREAD = "reread"  # it has no key, so a cluster has one lease on it
ALL_RECORDS, NEW_ZONE = 1, 2  # its ids, which say why it was asked for


def request_rereading(cluster_id: int, *, all_records: bool = False, new_zone: bool = False) -> None:
    """Files that were read in another zone than the cluster's are always read again."""
    ids = [reason for reason, holds in ((ALL_RECORDS, all_records), (NEW_ZONE, new_zone)) if holds]
    enqueue(cluster_id, REREAD, queue=Work.Queue.LARGE, ids=ids)
