"""What the fleet's history adds to one attempt's diagnosis, and how that is worded. This module has no Django."""

from bisect import bisect_left
from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from attribution.diagnosis import DiagnosisResult
from attribution.enums import Confidence, SubDomain
from attribution.hostlist import fold_hosts
from reliability.fleet.errors import GpuError
from reliability.fleet.weak_gpus import WeakGpu
from reliability.metrics.intervals import utc_datetime

WEAK_GPU = "weak_gpu"  # the cause of a verdict that a finding has changed
MAX_CITED = 20


class FindingKind(StrEnum):
    WEAK_GPU = WEAK_GPU
    FOLLOWS_JOB = "follows_job"


class Finding(Struct, frozen=True, kw_only=True):
    """It is stored as JSON. It names no owner, so that every owner concerned may read it."""

    kind: FindingKind
    diagnosed_cause: str  # it applies only while the diagnosis has this cause
    node: str
    attempts: tuple[int, ...]  # other attempts that it rests on, the nearest in time first
    # Of an error that follows its job.
    other_nodes: tuple[str, ...] = ()
    # Of a weak GPU.
    gpu: str = ""
    since: datetime | None = None
    failures: int = 0
    owners: int = 0
    jobs: int = 0  # that ended on the node from the first failure to the last
    share: float = 0  # the node's, of the cluster's jobs

    @property
    def blames_gpu(self) -> bool:
        return self.kind is FindingKind.WEAK_GPU

    @property
    def place(self) -> str:
        return f"GPU {self.gpu} of {self.node}" if self.gpu else self.node

    @property
    def summary(self) -> str:
        if not self.blames_gpu:
            return (
                f"The same error of this user's job also began on {fold_hosts(self.other_nodes)}. "
                "It follows the job from node to node, which is stronger evidence against the code."
            )
        return (
            f"{self.failures} jobs of {self.owners} different users failed with a GPU error that began on "
            f"{self.place}. That is too many to be chance."
        )

    @property
    def action(self) -> str:
        if not self.blames_gpu:
            return (
                "Tell the job's owner to look for the bug, with CUDA_LAUNCH_BLOCKING=1 or under compute-sanitizer. "
                "Other nodes have not helped."
            )
        return (
            f"Drain {self.node} and test {f'GPU {self.gpu}' if self.gpu else 'its GPUs'} with dcgmi diag -r 3. "
            "The job can be resubmitted unchanged on other nodes."
        )


def following_finding(error: GpuError, elsewhere: Sequence[GpuError]) -> Finding:
    return Finding(
        kind=FindingKind.FOLLOWS_JOB,
        diagnosed_cause=error.cause,
        node=error.node,
        attempts=tuple(one.attempt for one in elsewhere),
        other_nodes=tuple(sorted(one.node for one in elsewhere)),
    )


def weak_gpu_findings(weak: WeakGpu) -> dict[int, Finding]:
    """By attempt, for each of the GPU's errors."""
    times = [error.time for error in weak.errors]
    common = Finding(
        kind=FindingKind.WEAK_GPU,
        diagnosed_cause="",
        node=weak.errors[0].node,
        attempts=(),
        gpu=weak.gpu,
        since=utc_datetime(times[0]),
        failures=len(weak.errors),
        owners=len({one.owner for one in weak.errors}),
        jobs=weak.jobs,
        share=float(f"{weak.share:.2g}"),  # rounded, so that each further job does not change the finding
    )
    findings = {}
    for error in weak.errors:
        nearest = (weak.errors[place].attempt for place in _nearest(times, error.time, MAX_CITED + 1))
        others = tuple(attempt for attempt in nearest if attempt != error.attempt)
        findings[error.attempt] = replace(common, diagnosed_cause=error.cause, attempts=others[:MAX_CITED])
    return findings


def _nearest(times: Sequence[float], time: float, count: int) -> list[int]:
    """The places of the nearest of the sorted times. Of those that are equally near, the first places win."""
    middle = bisect_left(times, time)
    start = max(0, middle - count)
    tied = range(bisect_left(times, times[start]), start)[:count]
    places = (*tied, *range(start, min(middle + count, len(times))))
    return sorted(places, key=lambda place: abs(times[place] - time))[:count]


def with_finding(answer: DiagnosisResult, finding: Finding | None) -> DiagnosisResult:
    """The answer as the verdict has it. Its evidence stays the same."""
    if finding is None:
        return answer
    if not finding.blames_gpu:
        return replace(answer, action=finding.action, recovery=replace(answer.recovery, retry=False))
    return replace(
        answer,
        sub_domain=SubDomain.HARDWARE,
        cause=WEAK_GPU,
        confidence=Confidence.MEDIUM,
        summary=finding.summary,
        action=finding.action,
        nodes=(finding.node,),
        suspect_nodes=tuple(sorted({finding.node, *answer.suspect_nodes})),
        alternatives=(),
        recovery=replace(answer.recovery, retry=True, exclude=tuple(sorted({finding.node, *answer.recovery.exclude}))),
    )
