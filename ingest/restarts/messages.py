"""What `firstfault run` and the server say to each other. The JSON forms are a public interface."""

from enum import IntEnum, StrEnum
from typing import Annotated, Self

from msgspec import Meta, Struct

from attribution.diagnosis import DiagnosisResult, Recovery, ResumePoint
from attribution.enums import EvidenceRole, Outcome, SubDomain

MAX_REASON_LENGTH = 2000
LAST_SECOND = 4_102_444_800  # the end of 2099

EpochSeconds = Annotated[float, Meta(ge=0, le=LAST_SECOND)]


class ExitStatus(IntEnum):
    """For scripts and failure policies. Programs, shells and signals seldom produce these numbers."""

    DONE = 0
    RETRY = 10
    UNKNOWN = 11
    STOP = 12


class Advice(Struct, frozen=True, kw_only=True):
    """The part of a verdict that a restart needs."""

    outcome: Outcome
    sub_domain: SubDomain
    summary: str
    recovery: Recovery
    root_line: str = ""
    last_step: int | None = None

    @classmethod
    def of(cls, diagnosis: DiagnosisResult) -> Self:
        roots = (item.text for item in diagnosis.evidence if item.role is EvidenceRole.ROOT)
        steps = [milestone.step for milestone in diagnosis.milestones if milestone.kind == "step"]
        return cls(
            outcome=diagnosis.outcome,
            sub_domain=diagnosis.sub_domain,
            summary=diagnosis.summary,
            recovery=diagnosis.recovery,
            root_line="" if diagnosis.sub_domain is SubDomain.UNATTRIBUTED else next(roots, ""),
            last_step=steps[-1] if steps else None,
        )

    @property
    def exit_status(self) -> ExitStatus:
        if self.outcome in (Outcome.COMPLETED, Outcome.RUNNING) and self.sub_domain is SubDomain.NONE:
            return ExitStatus.DONE
        return {True: ExitStatus.RETRY, None: ExitStatus.UNKNOWN, False: ExitStatus.STOP}[self.recovery.retry]


class AttemptStatus(Struct, frozen=True):
    advice: Advice | None = None  # null until the server has diagnosed the attempt's end
    stalled_seconds: float = 0  # for which a running attempt is known to have made no progress


class AttemptKey(Struct, frozen=True):
    """An attempt is named by when it began, since a restart count says nothing once a job's id is reused."""

    began: EpochSeconds  # when `firstfault run` started
    scheduled: EpochSeconds | None = None  # the scheduler's start time, if it is known


class StepKind(StrEnum):
    ENDED_STALL = "ended_stall"
    REQUEUED = "requeued"
    ASKED_FOR_RETRY = "asked_for_retry"  # by its exit status, where Slurm does not run it
    RESUMED = "resumed"
    STOPPED = "stopped"


class RestartStep(Struct, frozen=True, kw_only=True):
    attempt: AttemptKey
    kind: StepKind
    time: EpochSeconds
    reason: Annotated[str, Meta(max_length=MAX_REASON_LENGTH)] = ""
    exclude: tuple[str, ...] = ()
    resume_from: ResumePoint | None = None


def checkpoint_words(point: ResumePoint) -> str:
    step = "" if point.step is None else f" of step {point.step:,}"
    return f"the checkpoint{step}" + (f" in {point.path}" if point.path else "")
