"""The engine's answer for one attempt. Its JSON form is a public interface: add fields, never rename them."""

from datetime import datetime

from msgspec import Struct

from attribution.enums import Confidence, EvidenceRole, Outcome, SubDomain
from attribution.ranks.picture import RankPicture

PRESENT, PARTIAL, MISSING = "present", "partial", "missing"


class Citation(Struct, frozen=True, kw_only=True):
    """One event in the evidence trail, with its repeats counted. Secrets in `text` are masked.

    `line` counts newlines from 1, as `sed -n` does. `demoted_by` says why a context item was set aside:

    - `other-node`, `other-job`: it concerns another node or job.
    - `before-start`, `after-end`: it lies outside the attempt.
    - `boot`, `notice`: it is part of a node's start-up, or it never ends a job.
    - `survived`, `recovered`: the job outlived it, or a later event cleared it.
    - `routine`: the last good attempt printed it too.
    - `after-stop`: it came when the job had already stopped working.
    - `outranked`, `no-failure`: it could end a job, but another fault ended this job, or the job completed.
    """

    role: EvidenceRole
    symptom: str
    title: str
    kind: str = "fault"  # a SymptomKind
    rule: str
    reason: str
    file: str
    line: int | None
    text: str
    time: datetime | None = None  # as written on the line; null when the line has none
    earliest: datetime | None = None  # with `latest`, the interval in which it happened
    latest: datetime | None = None
    node: str | None = None
    rank: int | None = None
    device: str | None = None
    count: int = 1
    nodes: str = ""  # every node that logged it, as a host list: "gpu-[01-04]"
    ranks: str = ""  # every rank that logged it: "0-11,13-63"
    explained_by: int | None = None  # the index in the trail of this event's direct cause
    demoted_by: str | None = None  # for a context item: the name of the filter that demoted it


class Alternative(Struct, frozen=True, kw_only=True):
    sub_domain: SubDomain
    title: str
    check: str  # what would confirm it or rule it out
    nodes: tuple[str, ...] = ()


class EvidenceCoverage(Struct, frozen=True):
    source: str  # "record", "job", "syslog", "metrics", "health", "dumps" or "topology"
    status: str  # PRESENT, PARTIAL or MISSING
    detail: str = ""


class Milestone(Struct, frozen=True):
    """A point on the attempt's timeline: the first and last step, a save, a load or the finish."""

    kind: str  # a MarkKind
    time: datetime | None
    step: int | None


class Candidate(Struct, frozen=True, kw_only=True):
    """An event that could have been the root, with its score."""

    symptom: str
    title: str
    sub_domain: SubDomain
    score: int
    features: dict[str, int]  # the points that add up to the score
    reason: str  # why it won or lost
    evidence: int  # its index in the trail


class TrainingFinding(Struct, frozen=True, kw_only=True):
    """A lasting problem with the training itself, found from its log alone.

    - `loss_not_finite`: the last three or more losses are NaN or infinite. The sub-domain is then `application`, unless
      another fault explains it.
    - `loss_jumped`: the loss rose to 1.5 times the median of the ten before, and the last five or more stayed above
      1.25 times. This does not change the verdict.
    - `slowed_down`: the time of a step rose in the same way, and the batch did not grow.
    """

    kind: str  # "loss_not_finite", "loss_jumped" or "slowed_down"
    summary: str
    step: int | None
    time: datetime | None


class SlowPeriod(Struct, frozen=True):
    start: datetime
    end: datetime
    share: float  # of this time, the part that the job would not have needed at its proper pace
    source: str  # "step_times", "probe" or "dumps"
    estimated: bool  # the share was measured at another time, or the period's place in time is assumed


class AttemptSlowdown(Struct, frozen=True, kw_only=True):
    """A time in which the attempt ran slowly, however it ended.

    - `sub_domain` is `hardware` if the job was measurably slower while a GPU of `nodes` was throttled. Otherwise it is
      `ambiguous`, since a rank may be slow because it has more work.
    - `cause` is `straggler` if the evidence names ranks or nodes, and else `step_time_degraded`.
    - `periods` do not overlap. There are none if the evidence does not show how much time was lost.
    """

    sub_domain: SubDomain
    cause: str
    title: str
    summary: str
    action: str
    nodes: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()
    start: datetime | None = None
    end: datetime | None = None
    periods: tuple[SlowPeriod, ...] = ()


class ResumePoint(Struct, frozen=True):
    step: int | None
    path: str | None


class Recovery(Struct, frozen=True, kw_only=True):
    """What a restart script should do. A diagnosis that release 0.1.0 stored has the defaults.

    - `retry` is true after an infrastructure fault, a preemption, or a time limit with a checkpoint. It is false after
      the job's own error, a lasting NaN, a cancellation or a success, and null when the evidence cannot say. A
      symptom's own `retry` can change this.
    - `exclude` lists the suspect nodes.
    - `resume_from` is the last complete checkpoint from before the trouble, or else the checkpoint that the attempt
      loaded. It is null when there is none or no work is left, and its `path` is null when the log gives none.
    """

    retry: bool | None = None  # whether running it again unchanged should help; null when the evidence cannot say
    exclude: tuple[str, ...] = ()
    resume_from: ResumePoint | None = None  # the last whole checkpoint from before the trouble


class DiagnosisResult(Struct, frozen=True, kw_only=True):
    """The engine's answer for one attempt.

    - `outcome` is how it ended. A crash that Slurm calls COMPLETED is `failed`.
    - `sub_domain` is whose problem it is. `cause` names the fault, `summary` describes it, and `action` is what to do.
    - `confidence` is the root symptom's own, lowered when the root was chosen on weak evidence.
    - `nodes` and the global `ranks` are where it began. Both are empty if that is unknown, or if it began everywhere.
    - `component` is the NVLink block, switch or file server, when a shared part is at fault.
    - `suspect_nodes` have a fault of their own that needs an operator, whether or not it is the root.
    - `slow_ranks` and `rank_picture` come from comparing the ranks' dumps.
    - `slowdown` says when the job ran slowly and by how much. It does not change `sub_domain`.
    - `alternatives` are the possible causes of an `ambiguous` answer.
    - `evidence` has the root first, then the symptoms, then the context that was set aside. With no root, it begins
      with up to three lines that look like errors.
    - `coverage` says which sources were `present`, `partial` or `missing`, and how to get the rest.
    - `milestones` are in order. The last `step` and the last `saved` are the training's last step and checkpoint.
    - `candidates` are the root and up to five runners-up.
    - `ruleset` is the hash of the rules that were used.
    """

    job: str
    attempt: int
    outcome: Outcome
    sub_domain: SubDomain
    cause: str
    confidence: Confidence
    summary: str
    action: str
    nodes: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()
    component: str | None = None
    suspect_nodes: tuple[str, ...] = ()
    slow_ranks: tuple[int, ...] = ()
    alternatives: tuple[Alternative, ...] = ()
    evidence: tuple[Citation, ...] = ()
    coverage: tuple[EvidenceCoverage, ...] = ()
    notes: tuple[str, ...] = ()
    milestones: tuple[Milestone, ...] = ()
    fault_time: datetime | None = None  # when the root happened, as nearly as the evidence shows
    fingerprint: str = ""  # equal for the same error in different jobs: the root's text with # for what varies
    rank_picture: RankPicture | None = None  # only where there are dumps
    candidates: tuple[Candidate, ...] = ()  # the root first, then the runners-up
    findings: tuple[TrainingFinding, ...] = ()
    slowdown: AttemptSlowdown | None = None
    recovery: Recovery = Recovery()
    ruleset: str
