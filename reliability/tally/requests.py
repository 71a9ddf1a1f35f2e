"""Asking for the tally to be brought up to date."""

from collections.abc import Collection

from ingest.models import Attempt
from ingest.work.queueing import enqueue, writing
from reliability.models import LedgerEntry, Resume, Rollup, Run, Training
from reliability.pending import Task, add_pending, pending

TALLY = "tally"  # it has no key, so a cluster has one lease on it


def request_tally(cluster_id: int, attempt_ids: Collection[int]) -> None:
    """Call it while `writing`, for attempts that have another record, verdict or progress, or are gone."""
    if attempt_ids:
        add_pending(cluster_id, Task.TALLY_ATTEMPTS, attempt_ids)
        enqueue(cluster_id, TALLY)


def request_rebuild(cluster_id: int) -> None:
    """Throw away all that the tally has derived, or is deriving, and have it derived again."""
    with writing(cluster_id):
        pending(cluster_id, Task.TALLY_ATTEMPTS).delete()
        for model in (Rollup, LedgerEntry, Resume, Training, Run):
            model.objects.filter(cluster_id=cluster_id).delete()
        attempts = Attempt.objects.filter(cluster_id=cluster_id).order_by("when", "pk")
        request_tally(cluster_id, list(attempts.values_list("pk", flat=True).iterator()))
