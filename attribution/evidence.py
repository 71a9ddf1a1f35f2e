"""A scan, which is what one pass over a file finds. It depends on no attempt, so it is stored and reused.

These structs are stored formats. Where a field was renamed, `name=` keeps the stored name.
"""

from enum import StrEnum

from msgspec import Struct, field, structs

from attribution.enums import EvidenceSource, Speaker
from attribution.ranks.traces import Alarm, ProbedSlowdown, Trace
from attribution.times import Timestamp


class TracebackKind(StrEnum):
    """How an exception line relates to the traceback above it."""

    NONE = ""
    RAISED = "raised"
    CHAINED = "chained"  # raised while the one before it was being handled
    IGNORED = "ignored"  # only in scans stored by release 0.1.0, which have no `speaker`


class RuleMatch(Struct, omit_defaults=True, gc=False):
    """A line that a rule matched, with its immediate repeats by the same process."""

    rule: str
    symptom: str
    line: int | None
    text: str
    stamp: Timestamp | None = None
    node: str | None = None  # as written; aliases are resolved for each attempt
    rank: int | None = None  # global
    task: int | None = None  # srun's label
    local_rank: int | None = None
    pid: int | None = None
    details: dict[str, str] = field(default_factory=dict)  # the rule's other captures, such as `device` or `peer`
    traceback: TracebackKind = TracebackKind.NONE
    since: Timestamp | None = None  # for a sampled metric: the change fell between `since` and `stamp`
    count: int = 1
    last_line: int | None = None
    last_stamp: Timestamp | None = None
    speaker: Speaker = Speaker.PROGRAM
    caught: bool = False  # its traceback stops short of the top of the program, so the program printed it itself
    frame: str = ""  # the innermost frame of its traceback
    # When many ranks log this error in one minute (a storm): the line, rank and task of each further rank.
    others: list[tuple[int, int, int | None]] = field(default_factory=list)


class ProgressKind(StrEnum):
    STARTED = "started"
    STEP = "step"
    SAVING = "saving"
    STAGED = "staged"  # an asynchronous save lets training go on, and is not yet durable
    SAVED = "saved"
    LOADED = "loaded"
    FINISHED = "finished"
    RUN = "run"  # the job names the run that it belongs to
    BUSY = "busy"  # work that is no training step, such as loading, evaluating or serving
    ENDED = "ended"  # something other than training says that it ended well


START_KINDS = (ProgressKind.STARTED, ProgressKind.LOADED)
SAVE_KINDS = (ProgressKind.SAVING, ProgressKind.STAGED, ProgressKind.SAVED)
TRAINING_KINDS = (ProgressKind.STARTED, ProgressKind.STEP, *SAVE_KINDS, ProgressKind.LOADED, ProgressKind.FINISHED)


class ProgressPoint(Struct, frozen=True, array_like=True, gc=False):
    """A line that shows progress. Long runs of steps are sampled; `ordinal` counts the lines of its kind so far."""

    kind: ProgressKind
    line: int
    stamp: Timestamp | None = None
    step: int | None = None
    ordinal: int = 0
    seconds: float | None = None  # how long one step took, or how long the save held up training
    elapsed: float | None = None  # on a progress bar's clock
    total: int | None = None  # the step at which its counter ends, which tells one progress bar from another
    run: str | None = None
    loss: float | None = None  # NaN is stored as infinity
    path: str | None = None  # of a checkpoint
    counter: str = ""  # the rule that read a step, since a log may count in several ways at once
    speaker: Speaker = Speaker.PROGRAM
    batch: int | None = None  # the batch size
    epoch: int | None = None
    text: str = ""  # the line, where a diagnosis may have to cite it
    logs_saves: bool = False  # the program logs every checkpoint, so a log without a save line means that none was made


class Placement(Struct, array_like=True, gc=False):
    """What one line says about where a process runs. Any part may be missing."""

    line: int
    node: str | None = None
    rank: int | None = None
    task: int | None = None
    local_rank: int | None = None
    pid: int | None = None
    world: int | None = None  # the size of the group in which `rank` counts
    device: str | None = None  # PCI address
    address: str | None = None


class Scan(Struct, frozen=True, omit_defaults=True):
    source: EvidenceSource
    matches: list[RuleMatch] = field(default_factory=list, name="sightings")
    progress_points: list[ProgressPoint] = field(default_factory=list, name="marks")
    placements: list[Placement] = field(default_factory=list)
    # Earlier attempts' matches that name an iteration. A later attempt may run that iteration again.
    earlier_matches: list[RuleMatch] = field(default_factory=list, name="carried")
    traces: list[Trace] = field(default_factory=list)  # of a dump
    alarms: list[Alarm] = field(default_factory=list)  # of a snapshot of heartbeats
    slowdowns: list[ProbedSlowdown] = field(default_factory=list)  # likewise, those that are over included
    lines: int = 0
    job_ids: list[str] = field(default_factory=list)  # the scheduler's ids that the text mentions, commonest first
    hosts: list[str] = field(default_factory=list)  # for node evidence: every host that logged in it, faulty or not
    first_stamp: Timestamp | None = None
    last_stamp: Timestamp | None = None

    def within(self, lines: range) -> "Scan":
        """The part of a job's output that one attempt owns."""
        return structs.replace(
            self,
            matches=[match for match in self.matches if (match.line or 0) in lines],
            earlier_matches=[
                match for match in self.matches if "iteration" in match.details and (match.line or 0) < lines.start
            ],
            progress_points=[point for point in self.progress_points if point.line in lines],
            placements=[placement for placement in self.placements if placement.line in lines],
            lines=min(self.lines, lines.stop - 1),
        )


class Evidence(Struct, frozen=True):
    """A scan, under the name by which the diagnosis will cite it."""

    file: str
    scan: Scan
    host: str | None = None  # taken from the file's path, and used for lines that name no host
    # Of a node's log that a feed sent: the seconds from a line's own time to its arrival, at their closest to zero.
    lag: float | None = None


class TimeSeries(Struct, frozen=True):
    """The samples of one metric on one node, oldest first."""

    name: str
    node: str | None
    labels: dict[str, str]
    samples: list[tuple[float, float]]  # epoch seconds and value
