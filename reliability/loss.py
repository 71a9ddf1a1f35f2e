"""What an interrupted attempt cost."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple

from attribution.words import Outcome, SubDomain
from reliability.metrics.timeline import MOST_ESTIMATED_SECONDS
from reliability.models import LedgerEntry

MOST_ESTIMATED = timedelta(seconds=MOST_ESTIMATED_SECONDS)
BLAMELESS = (SubDomain.NONE, SubDomain.SCHEDULER)
SLOWDOWNS = ("straggler", "step_time_degraded")


class Loss(NamedTuple):
    gpu_hours: float
    estimated: bool


class Execution(NamedTuple):
    """The columns of an attempt that an estimate needs."""

    outcome: str
    cause: str
    start: datetime | None
    end: datetime | None
    gpus: int | None


def was_only_slowed(outcome: str, diagnosed_cause: str) -> bool:
    """Something is wrong, and has an incident, but the attempt went on."""
    return diagnosed_cause in SLOWDOWNS and outcome in (Outcome.RUNNING, Outcome.COMPLETED)


def tallied_losses(attempt_ids: Collection[int]) -> dict[int, Loss]:
    """The lost work and recovery of those that are in a run. The tally passes a change on to the verdict."""
    in_runs = LedgerEntry.objects.filter(pk__among=attempt_ids, loss__isnull=False)
    return {
        pk: Loss(loss or 0.0, estimated) for pk, loss, estimated in in_runs.values_list("pk", "loss", "loss_estimated")
    }


def estimated_loss(attempt: Execution, sub_domain: str, fault_time: datetime) -> Loss:
    """Without progress lines: its run time, at most 30 minutes, times its GPUs."""
    if sub_domain in BLAMELESS or was_only_slowed(attempt.outcome, attempt.cause):
        return Loss(0.0, estimated=False)
    if attempt.start is None or attempt.gpus is None:
        return Loss(0.0, estimated=True)
    ran = max((attempt.end or fault_time) - attempt.start, timedelta())
    return Loss(min(ran, MOST_ESTIMATED) / timedelta(hours=1) * attempt.gpus, estimated=True)
