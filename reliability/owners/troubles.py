"""What has gone wrong with a job as its owner sees it, and when a changed verdict is worth a correction."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import StrEnum

from django.db.models import Q, QuerySet
from msgspec import Struct

from attribution.attempt import REQUEUED
from attribution.enums import INFRASTRUCTURE, Outcome, SubDomain
from attribution.story.training import NOT_FINITE
from ingest.models import Attempt
from ingest.readers.jobs.attempts import MAX_HOLD_TIME
from reliability.verdicts import NOT_A_FAULT

HANG = "hang"
_PART_OF_A_JOB = re.compile(r"(\d+)[_+][\d\[]")  # an array's task, or a heterogeneous job's component
# After these, Slurm may requeue the job, and says so only when the next attempt starts.
_MAY_BE_REQUEUED = ("NODE_FAIL", "BOOT_FAIL")


class Trouble(StrEnum):
    NAN_LOSS = "nan_loss"
    STALLED = "stalled"
    SLOWED = "slowed"
    INTERRUPTED = "interrupted"  # it has ended, and the job goes on or may go on
    FAILED = "failed"


WHILE_RUNNING = frozenset({Trouble.NAN_LOSS, Trouble.STALLED, Trouble.SLOWED})


class Assessment(Struct, frozen=True, kw_only=True):
    """The parts of an attempt and its verdict that decide what its owner is told. It is stored as JSON."""

    trouble: Trouble | None
    sub_domain: str
    cause: str
    nodes: tuple[str, ...] = ()
    overridden: bool = False
    running: bool = False
    requeued: bool = False

    @property
    def blames_job(self) -> bool:
        return self.sub_domain == SubDomain.APPLICATION

    def continues(self, told: "Assessment") -> bool:
        """Whether this is the trouble that was told, perhaps at a later stage, as when a stall has ended the job."""
        if self.trouble is None:
            return False
        return self.trouble is told.trouble or Trouble.SLOWED not in (self.trouble, told.trouble)

    def corrects(self, told: "Assessment") -> bool:
        reviewed = (self.overridden or told.overridden) and self._ruling != told._ruling
        if not self.continues(told):
            if told.trouble in WHILE_RUNNING:
                # A slowdown that has passed is no news, and neither is a warning about a job that has since ended.
                return self.running and told.trouble is not Trouble.SLOWED
            return reviewed or told.blames_job or not self.requeued
        if reviewed:
            return True
        if self.blames_job or told.blames_job:
            return (self.sub_domain, self.cause) != (told.sub_domain, told.cause)
        if self.requeued or not INFRASTRUCTURE & {self.sub_domain, told.sub_domain}:
            return False  # the owner would do nothing differently
        return self.sub_domain != told.sub_domain or bool(told.nodes and self.nodes != told.nodes)

    @property
    def _ruling(self) -> tuple[str, str, tuple[str, ...]]:
        return self.sub_domain, self.cause, self.nodes


def whole_job(job: str) -> str:
    """The id that all the tasks of an array share. Any other job's id is its own."""
    return found[1] if (found := _PART_OF_A_JOB.match(job)) else job


def attempts_of_job(attempts: QuerySet[Attempt], job: str, user: str, around: datetime) -> list[Attempt]:
    """Of the whole job, oldest first. Slurm reuses ids, so only this user's attempts from about that time count."""
    named = Q(job=job) | Q(job__startswith=f"{job}_") | Q(job__startswith=f"{job}+")
    near = Q(when__range=(around - MAX_HOLD_TIME, around + MAX_HOLD_TIME)) | Q(outcome=Outcome.RUNNING)
    found = attempts.filter(named, near, user=user, verdict__isnull=False).select_related("verdict")
    ordered = found.defer("record_json", "node_list").order_by("number", "when", "pk")
    return [attempt for attempt in ordered if whole_job(attempt.job) == job]


def assess_all(attempts: Sequence[Attempt]) -> dict[Attempt, Assessment]:
    """`attempts` are those of one whole job, oldest first."""
    last = {attempt.job: attempt for attempt in attempts}
    return {attempt: assess(attempt, ran_again=attempt != last[attempt.job]) for attempt in attempts}


def assess(attempt: Attempt, *, ran_again: bool = False) -> Assessment:
    verdict, requeued = attempt.verdict, ran_again or attempt.state == REQUEUED
    trouble = _trouble_of(attempt, requeued)
    slowdown = verdict.slowdown if trouble is Trouble.SLOWED else None
    return Assessment(
        trouble=trouble,
        sub_domain=str((slowdown or verdict).sub_domain),
        cause=(slowdown or verdict).cause,
        nodes=tuple(slowdown.nodes if slowdown else verdict.nodes),
        overridden=verdict.overridden,
        running=attempt.outcome == Outcome.RUNNING,
        requeued=requeued,
    )


def most_telling(assessed: Mapping[Attempt, Assessment]) -> Attempt:
    """A job's last attempt in trouble. For an array, the first task with the commonest of the worst troubles."""
    troubled = {attempt.job: attempt for attempt, found in assessed.items() if found.trouble}
    counts = Counter((assessed[one].trouble, assessed[one].cause) for one in troubled.values())

    def weight(attempt: Attempt) -> tuple[bool, int]:
        found = assessed[attempt]
        return found.trouble is Trouble.FAILED, counts[found.trouble, found.cause]

    return max(troubled.values(), key=weight, default=list(assessed)[-1])


def _trouble_of(attempt: Attempt, requeued: bool) -> Trouble | None:
    verdict, has_failed = attempt.verdict, attempt.outcome == Outcome.FAILED
    if attempt.outcome == Outcome.RUNNING:
        if verdict.is_slowdown:
            return Trouble.SLOWED
        if verdict.sub_domain in NOT_A_FAULT:
            return None
        return Trouble.NAN_LOSS if verdict.cause == NOT_FINITE else Trouble.STALLED
    if verdict.sub_domain == SubDomain.NONE or (verdict.is_slowdown and not has_failed):
        return None
    # A cancellation, a preemption, a time limit or a requeue is no trouble unless a fault came before it.
    is_unexplained = verdict.sub_domain == SubDomain.UNATTRIBUTED and verdict.cause != HANG
    if not has_failed and (verdict.sub_domain == SubDomain.SCHEDULER or is_unexplained):
        return None
    return Trouble.INTERRUPTED if requeued or attempt.state in _MAY_BE_REQUEUED else Trouble.FAILED
