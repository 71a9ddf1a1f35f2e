"""What a slowdown means for the fleet: the faults of the nodes that held the job up, and what it cost."""

from collections.abc import Collection, Iterator
from datetime import datetime
from typing import NamedTuple

from django.db.models import QuerySet
from msgspec import Struct

from attribution.diagnosis import SlowPeriod
from attribution.enums import INFRASTRUCTURE, Confidence
from attribution.masking import sanitize
from ingest.models import Attempt
from reliability.metrics.slowdowns import attempt_of, slowdown_key
from reliability.models import LedgerEntry, NodeFault, Verdict
from reliability.models.incidents import SLOW_RANK

MAX_LISTED = 100


class Loss(NamedTuple):
    gpu_hours: float
    estimated: bool


class SlowedJob(Struct):
    """An attempt's slowdown. `gpu_hours_lost` is null if the evidence does not show it."""

    attempt: int
    job: str
    incident: int | None
    sub_domain: str
    summary: str
    action: str
    nodes: tuple[str, ...]
    ranks: tuple[int, ...]
    start: datetime
    periods: tuple[SlowPeriod, ...]
    gpus: int | None
    gpu_hours_lost: float | None
    loss_estimated: bool


def slowdown_losses(attempt_ids: Collection[int]) -> dict[int, Loss]:
    """By attempt, from the ledger."""
    rows = LedgerEntry.objects.filter(pk__among=list(map(slowdown_key, attempt_ids)))
    columns = rows.values_list("pk", "loss", "loss_estimated") if attempt_ids else ()
    return {attempt_of(key): Loss(loss or 0.0, estimated) for key, loss, estimated in columns}


def slowdown_incidents(attempt_ids: Collection[int]) -> dict[int, int | None]:
    """By attempt. One that a fault then ended is in that fault's incident, and its `straggler_faults` stand for it."""
    if not attempt_ids:
        return {}
    by_faults = NodeFault.objects.filter(attempt__among=attempt_ids, symptom=SLOW_RANK).order_by("-pk")
    own = Verdict.objects.filter(pk__among=attempt_ids, is_slowdown=True)
    return dict([*by_faults.values_list("attempt", "incident"), *own.values_list("pk", "grouping__incident")])


def straggler_faults(verdict: Verdict, loss: Loss | None) -> Iterator[tuple[str, NodeFault]]:
    """Unsaved faults, by node. Only a throttled GPU proves that the node, and not its share of the work, was slow.

    If no node is known and the verdict is about something else, one fault with an empty name stands for the slowdown.
    """
    if not (slowdown := verdict.slowdown):
        return
    carried = loss if loss and not verdict.is_slowdown else Loss(0, False)
    nodes = slowdown.nodes or (() if verdict.is_slowdown else ("",))
    for node in nodes:
        fault = NodeFault(
            attempt_id=verdict.pk,
            start=slowdown.start or verdict.fault_time,
            end=slowdown.end or verdict.when,
            symptom=SLOW_RANK,
            sub_domain=slowdown.sub_domain,
            cause=slowdown.cause,
            confidence=Confidence.MEDIUM if slowdown.sub_domain in INFRASTRUCTURE else Confidence.LOW,
            title=slowdown.title,
            summary=slowdown.summary,
            action=slowdown.action,
            is_unproven=not node or slowdown.sub_domain not in INFRASTRUCTURE,
            gpu_hours_lost=carried.gpu_hours / len(nodes),
            loss_estimated=carried.estimated,
        )
        yield node, fault


def slowed_jobs(verdicts: QuerySet[Verdict]) -> list[SlowedJob]:
    """The newest first."""
    slowed = verdicts.filter(slowdown_json__isnull=False).select_related("attempt").defer("attempt__record_json")
    listed = list(slowed.order_by("-when", "-pk")[:MAX_LISTED])
    ids = [verdict.pk for verdict in listed]
    losses, incidents = slowdown_losses(ids), slowdown_incidents(ids)
    return [
        SlowedJob(
            attempt=verdict.pk,
            job=sanitize(verdict.attempt.job),
            incident=incidents.get(verdict.pk),
            sub_domain=slowdown.sub_domain,
            summary=slowdown.summary,
            action=slowdown.action,
            nodes=slowdown.nodes,
            ranks=slowdown.ranks,
            start=slowdown.start or verdict.fault_time,
            periods=slowdown.periods,
            gpus=verdict.gpus,
            gpu_hours_lost=loss.gpu_hours if slowdown.periods and verdict.gpus and verdict.attempt.start else None,
            loss_estimated=loss.estimated,
        )
        for verdict in listed
        if (slowdown := verdict.slowdown)
        for loss in [losses.get(verdict.pk, Loss(0, False))]
    ]


def slowed_in(incident_id: int, attempts: QuerySet[Attempt] | None) -> list[SlowedJob]:
    """The incident's slowdowns. With `attempts`, only those attempts'."""
    own = Verdict.objects.filter(grouping__incident=incident_id, is_slowdown=True).values_list("pk", flat=True)
    by_faults = NodeFault.objects.filter(incident=incident_id, symptom=SLOW_RANK).values_list("attempt", flat=True)
    ids = {*own, *by_faults}
    verdicts = Verdict.objects.all() if attempts is None else Verdict.objects.filter(attempt__in=attempts)
    return slowed_jobs(verdicts.filter(pk__among=ids)) if ids else []
