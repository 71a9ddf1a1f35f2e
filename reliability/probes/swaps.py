"""Swaps to a spare: what a job's supervisor reports, the node faults that follow from it, and the lists of both."""

from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Annotated, Literal

from django.core.exceptions import ValidationError
from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.utils import timezone
from more_itertools import map_reduce
from msgspec import Meta, Struct

from attribution.enums import Confidence
from attribution.hostlist import fold_hosts
from attribution.masking import sanitize
from attribution.ranks.traces import MAX_RANKS, EpochSeconds
from ingest.clusters import ensure_nodes, node_name
from ingest.locks import lock_keys
from ingest.models import Allocation, Attempt
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from ingest.readers.ranks.dumps import safe_name
from ingest.readers.ranks.heartbeats import Count, Word
from reliability.metrics.intervals import DAY, utc_datetime
from reliability.metrics.slowdowns import MAX_SWAPS
from reliability.models import DeviceAnomaly, Incident, NodeFault, Swap
from reliability.probes.corruption import has_stood_out_before
from reliability.runs.progress import update_runs_of
from reliability.runs.swaps import blame_of

SYMPTOM = "probe.swap"
MAX_LISTED, MAX_RANKS_NAMED = 100, 8
MAX_AGE_SECONDS = 400 * DAY
_Seconds = Annotated[float, Meta(ge=0, le=DAY)]
_ACTIONS = {
    Swap.Cause.DIED.value: "Look in the job's output, and in the kernel log of {node}, for why the process ended.",
    Swap.Cause.HUNG.value: "Check the GPUs of {node}, and what that rank was reading. Drain it if it happens again.",
    Swap.Cause.CORRUPTED.value: "The job's weights were not affected. Drain {node} if it happens on that device again.",
}


class ReportedSwap(Struct, frozen=True):
    """One replica that a spare has replaced."""

    rank: Annotated[int, Meta(ge=0, lt=MAX_RANKS)]
    node: Word
    spare: Word  # its node
    cause: Literal["died", "hung", "corrupted"]
    step: Count
    resumed_at: EpochSeconds
    swap_seconds: _Seconds
    lost_seconds: _Seconds
    device: Annotated[str, Meta(max_length=500)] = ""


class SwapBatch(Struct):
    swaps: Annotated[list[ReportedSwap], Meta(min_length=1, max_length=MAX_SWAPS)]


class ListedSwap(Struct):
    """`swap_seconds` is from detection until a step was committed at full width. `lost_seconds` includes detection.

    `attempt` and `gpu_hours_lost` are null until the job's record has arrived.
    """

    job: str
    attempt: int | None
    incident: int | None
    node: str
    device: str
    ranks: list[int]
    spares: str
    cause: str
    sub_domain: str
    summary: str
    step: int
    resumed_at: datetime
    swap_seconds: float
    lost_seconds: float
    gpu_hours_lost: float | None


class AttemptSwaps(Struct):
    swaps: list[ListedSwap]


def record_swaps(cluster_id: int, job: str, reported: Sequence[ReportedSwap]) -> None:
    """The replicas that one node lost in one pause make one swap."""
    now = timezone.now().timestamp()
    if not all(now - MAX_AGE_SECONDS < one.resumed_at < now + DAY for one in reported):
        raise ValidationError("A swap's `resumed_at` must be a recent time, in seconds since 1970.")
    with atomic():
        lock_keys(cluster_id, "swaps", [job])
        nodes = ensure_nodes(cluster_id, (one.node for one in reported))
        together = map_reduce(reported, lambda one: (one.resumed_at, nodes[one.node], one.cause))
        known = list(Swap.objects.filter(cluster_id=cluster_id, job=job).values_list("resumed_at", "node", "cause"))
        new = sorted(together.keys() - set(known))
        if len(known) + len(new) > MAX_SWAPS:
            raise ValidationError(f"A job can have at most {MAX_SWAPS:,} swaps.")
        for number, key in enumerate(new, len(known) + 1):
            _swap(together[key], cluster_id=cluster_id, job=job, number=number, node_id=key[1]).save()
        enqueue("reliability.tasks.group_nodes", cluster_id, set(nodes.values()))
    update_runs_of(cluster_id, job)


def faults_in_swaps(node_ids: Collection[int]) -> list[NodeFault]:
    """Unsaved faults, one for each swap. A job can name any node, so its word counts only for a node that it held."""
    held = Allocation.objects.filter(attempt=OuterRef("attempt"), node__stem=OuterRef("node__stem"))
    is_recorded = Exists(Attempt.objects.filter(pk=OuterRef("attempt"), provisional=False))
    swaps = Swap.objects.filter(node__among=node_ids).select_related("node").annotate(is_recorded=is_recorded)
    faults = []
    for swap in swaps.filter(Q(is_recorded=False) | Exists(held)):
        swap.is_repeat &= swap.is_recorded
        faults.append(_fault(swap))
    return faults


def listed_swaps(swaps: QuerySet[Swap], incidents: QuerySet[Incident] | None = None) -> list[ListedSwap]:
    """The newest first. With `incidents`, no other incident is named."""
    rows = swaps.select_related("node").annotate(incident=F("fault__incident")).order_by("-resumed_at", "-number")
    listed = list(rows[:MAX_LISTED])
    named = {swap.incident for swap in listed}
    if incidents is not None and listed:
        named = set(incidents.filter(pk__in=named).values_list("pk", flat=True))
    return [
        ListedSwap(
            job=sanitize(swap.job),
            attempt=swap.attempt_id,
            incident=swap.incident if swap.incident in named else None,
            node=sanitize(swap.node.name),
            device=sanitize(swap.device),
            ranks=swap.ranks,
            spares=sanitize(swap.spares),
            cause=swap.cause,
            sub_domain=blame_of(swap)[0],
            summary=_summary(swap),
            step=swap.step,
            resumed_at=utc_datetime(swap.resumed_at),
            swap_seconds=swap.swap_seconds,
            lost_seconds=swap.lost_seconds,
            gpu_hours_lost=swap.gpu_hours_lost,
        )
        for swap in listed
    ]


def swaps_in(incident_id: int, attempts: QuerySet[Attempt] | None) -> list[ListedSwap]:
    """The incident's swaps. With `attempts`, only those attempts'."""
    swaps = Swap.objects.filter(fault__incident=incident_id)
    return listed_swaps(swaps if attempts is None else swaps.filter(attempt__in=attempts))


def _swap(replicas: Sequence[ReportedSwap], **identity: int | str) -> Swap:
    first, devices = replicas[0], {safe_name(one.device) for one in replicas}
    swap = Swap(
        **identity,
        device=devices.pop() if len(devices) == 1 else "",
        ranks=sorted({one.rank for one in replicas}),
        spares=fold_hosts(node_name(one.spare) for one in replicas),
        cause=first.cause,
        step=first.step,
        resumed_at=first.resumed_at,
        swap_seconds=round(max(one.swap_seconds for one in replicas), 3),
        lost_seconds=round(max(one.lost_seconds for one in replicas), 3),
    )
    if swap.cause == Swap.Cause.CORRUPTED:
        # The probe's own alarms and the swaps share one history of each device.
        anomaly = DeviceAnomaly(cluster_id=swap.cluster_id, node=node_name(first.node), device=swap.device)
        anomaly.process, anomaly.step, anomaly.at = f"{swap.job} swap {swap.number}", swap.step, swap.resumed_at
        swap.is_repeat = has_stood_out_before(anomaly, [], by_gradient=False)
        anomaly.save()
    return swap


def _fault(swap: Swap) -> NodeFault:
    node, (sub_domain, cause) = swap.node.name, blame_of(swap)
    action = "Drain {node} and have the device tested or replaced." if swap.is_repeat else _ACTIONS[swap.cause]
    return NodeFault(
        cluster_id=swap.cluster_id,
        node=swap.node,
        swap=swap,
        start=utc_datetime(swap.resumed_at - swap.lost_seconds),
        end=utc_datetime(swap.resumed_at),
        symptom=SYMPTOM,
        sub_domain=sub_domain,
        cause=cause,
        confidence=Confidence.MEDIUM if swap.is_repeat else Confidence.LOW,
        title=f"A spare replaced a replica that {swap.get_cause_display()}",
        summary=_summary(swap),
        action=action.format(node=node),
        device=swap.device,
        is_unproven=not swap.is_repeat,
        gpu_hours_lost=swap.gpu_hours_lost or 0,
    )


def _summary(swap: Swap) -> str:
    ranks = swap.ranks
    listed = f"Rank{'s' * (len(ranks) > 1)} {', '.join(map(str, ranks))}"
    who = listed if len(ranks) <= MAX_RANKS_NAMED else f"{len(ranks):,} ranks"
    again = " The same device has done so before." if swap.is_repeat else ""
    return sanitize(
        f"{who} on {swap.node.name} {swap.get_cause_display()} at step {swap.step:,}.{again} "
        f"{'Spares' if len(ranks) > 1 else 'A spare'} on {swap.spares} took over without a restart, "
        f"and the job lost {swap.lost_seconds:,.1f} seconds."
    )
