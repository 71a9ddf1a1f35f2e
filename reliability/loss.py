"""What an interrupted attempt cost."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from attribution.enums import Outcome, SubDomain
from ingest.bulk import update_rows
from reliability.metrics.timeline import MAX_ESTIMATED_SECONDS
from reliability.models import LedgerEntry, Verdict

MOST_ESTIMATED = timedelta(seconds=MAX_ESTIMATED_SECONDS)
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


def save_losses(verdicts: Sequence[Verdict]) -> None:
    """An attempt of a run has lost what the ledger says, and any other is estimated. Load the attempts too."""
    entries = LedgerEntry.objects.filter(pk__among=[verdict.pk for verdict in verdicts], loss__isnull=False)
    in_runs = {
        pk: Loss(loss or 0.0, estimated) for pk, loss, estimated in entries.values_list("pk", "loss", "loss_estimated")
    }
    changed = []
    for verdict in verdicts:
        execution = Execution(*(getattr(verdict.attempt, name) for name in Execution._fields))
        loss = in_runs.get(verdict.pk) or estimated_loss(execution, verdict.sub_domain, verdict.fault_time)
        if loss != (verdict.gpu_hours_lost, verdict.loss_estimated):
            changed.append((verdict.pk, *loss))
    update_rows(Verdict, ("gpu_hours_lost", "loss_estimated"), changed)


def estimated_loss(attempt: Execution, sub_domain: str, fault_time: datetime) -> Loss:
    """Without progress lines: its run time, at most 30 minutes, times its GPUs."""
    if sub_domain in BLAMELESS or was_only_slowed(attempt.outcome, attempt.cause):
        return Loss(0.0, estimated=False)
    if attempt.start is None or attempt.gpus is None:
        return Loss(0.0, estimated=True)
    ran = max((attempt.end or fault_time) - attempt.start, timedelta())
    return Loss(min(ran, MOST_ESTIMATED) / timedelta(hours=1) * attempt.gpus, estimated=True)
