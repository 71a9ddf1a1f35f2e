"""Swaps in the ledger: the time that each took from its attempt, and what that cost."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from django.db.models import QuerySet, Sum

from attribution.enums import SubDomain
from ingest.models import Cluster
from ingest.outbox.entries import enqueue
from reliability.metrics.ledger import AttemptUsage, SwapTime
from reliability.metrics.slowdowns import swap_key
from reliability.models import Swap
from reliability.runs.progress import by_reported_name

CAUSES = {
    Swap.Cause.DIED.value: "replica_died",
    Swap.Cause.HUNG.value: "replica_hung",
    Swap.Cause.CORRUPTED.value: "suspected_corruption",
}


def blame_of(swap: Swap) -> tuple[str, str]:
    """The sub-domain and the cause. A job's own code can kill or hang one replica, so only a repeat proves hardware."""
    if swap.is_repeat:
        return SubDomain.HARDWARE.value, "silent_data_corruption"
    return SubDomain.AMBIGUOUS.value, CAUSES[swap.cause]


def reported_swaps(cluster: Cluster, jobs: Collection[str]) -> dict[str, list[SwapTime]]:
    jobs_by_name, found = by_reported_name(cluster, jobs), defaultdict(list)
    for swap in Swap.objects.filter(cluster=cluster, job__among=jobs_by_name.keys()).order_by("resumed_at", "number"):
        for job in jobs_by_name[swap.job]:
            start = swap.resumed_at - swap.lost_seconds
            found[job].append(SwapTime(swap.pk, swap.number, *blame_of(swap), start, swap.resumed_at))
    return dict(found)


def save_swap_costs(
    cluster_id: int, swaps: Iterable[Iterable[SwapTime]], entries: Mapping[int, AttemptUsage | None]
) -> None:
    """Give these swaps their attempt and their cost, from the new ledger entries of their jobs."""
    if not (ids := [swap.id for of_job in swaps for swap in of_job]):
        return
    derived: dict[int, tuple[int, float | None]] = {}
    for attempt, entry in entries.items():
        for swap in entry.swaps if entry else ():
            charged = entries.get(swap_key(attempt, swap.number))
            derived[swap.id] = attempt, (charged.loss if charged else 0.0) if entry and entry.gpus else None
    for row in Swap.objects.filter(pk__among=ids):
        attempt_id, loss = derived.get(row.pk, (None, None))
        if (row.attempt_id, row.gpu_hours_lost) != (attempt_id, loss):
            Swap.objects.filter(pk=row.pk).update(attempt=attempt_id, gpu_hours_lost=loss)
            enqueue("reliability.tasks.group_nodes", cluster_id, [row.node_id])


def swap_losses(attempt_ids: Collection[int]) -> dict[int, float]:
    """In GPU-hours, by attempt."""
    swaps = Swap.objects.filter(attempt__among=attempt_ids, gpu_hours_lost__gt=0)
    return dict(swaps.values_list("attempt").annotate(Sum("gpu_hours_lost")))


def swap_incidents(swaps: QuerySet[Swap]) -> dict[int, int | None]:
    """By the swap's key in the ledger."""
    rows = swaps.exclude(attempt=None).values_list("attempt", "number", "fault__incident")
    return {swap_key(attempt, number): incident for attempt, number, incident in rows}
