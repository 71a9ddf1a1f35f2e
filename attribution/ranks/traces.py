"""What scans store about ranks: each process's record of its collectives, and the probe's alarms.

Each source fills in what it has. Flight Recorder gives operations, NCCL RAS gives counters, and a heartbeat gives
counters and step times. The field names and enum values are stored formats.
"""

from collections.abc import Iterator, Sequence
from enum import IntEnum, StrEnum
from typing import Annotated

from msgspec import Meta, Struct, field

from attribution.times import Timestamp

SEND, RECEIVE = "send", "recv"
MAX_RANKS = 1 << 18

# The arguments of range(). Process groups are regular, so a few ranges hold thousands of members.
RankRange = tuple[int, int, int]

PROBE = "Probe"  # the `source` of the traces that the probe sends

EpochSeconds = Annotated[float, Meta(ge=10**8, le=10**11)]


class OperationState(IntEnum):
    ISSUED = 0
    STARTED = 1  # running on the device, which is recorded only with timing on
    ENDED = 2  # by success or by failure: gloo does not say which
    FINISHED = 3


class Liveness(IntEnum):
    ALIVE = 0
    UNRESPONSIVE = 1
    DEAD = 2


class OperationSignature(Struct, frozen=True, array_like=True, gc=False):
    """The group, name and shape that many operations share, stored once."""

    group: str
    name: str  # "all_reduce", SEND, RECEIVE
    shape: str = ""  # what every member must agree on, such as "4096 Float"; empty where they may differ
    peer: int | None = None  # of a send or receive: a position in the group


class Operation(Struct, array_like=True, gc=False):
    call: int  # an index into the trace's `calls`
    sequence: int  # within its group. Sends and receives are numbered apart, and one batch shares a number.
    stage: OperationState
    issued: float | None = None  # epoch seconds on the rank's own clock
    ended: float | None = None
    seconds: float | None = None  # on the device, waiting for peers included


class GroupStatus(Struct, frozen=True, omit_defaults=True):
    """A process group as one member sees it. `name` is the same on every member."""

    name: str
    description: str = ""
    members: tuple[RankRange, ...] = ()  # global ranks, by position
    size: int | None = None
    position: int | None = None
    issued: int | None = None  # collectives so far
    finished: int | None = None
    counts: dict[str, int] = field(default_factory=dict)  # `issued` by kind of collective
    usual: dict[str, int] = field(default_factory=dict)  # the `counts` of the members that a report leaves out
    transfers: bool = False  # it carries sends and receives, which PyTorch mixes into its counters


class StepTime(Struct, frozen=True, array_like=True, gc=False):
    step: int
    own: float  # seconds
    wait: float


class Trace(Struct, frozen=True, omit_defaults=True):
    """One process's record of its collectives. Only traces of the same source and backend are compared."""

    source: str  # for people: "Flight Recorder"
    backend: str = ""
    rank: int | None = None  # global; else it is found from `node` and `pid`, or from a group of all ranks
    node: str | None = None
    pid: int | None = None
    world: int = 0
    sample: int = 0  # which of a file's snapshots it is from
    line: int | None = None
    life: Liveness = Liveness.ALIVE
    doing: str = ""  # what the process is doing: "it is loading data at step 120"
    role: str = ""  # ranks with different roles do different work, and their speeds are not compared
    groups: list[GroupStatus] = field(default_factory=list)
    calls: list[OperationSignature] = field(default_factory=list)
    operations: list[Operation] = field(default_factory=list)  # in the order issued
    steps: list[StepTime] = field(default_factory=list)  # oldest first
    from_the_start: bool = False  # no operation is left out
    hides_transfers: bool = False  # the process may have made sends and receives that `operations` lacks
    only_finished: bool = False  # the source records only finished operations, so it cannot show a hang
    outliers_only: bool = False  # the source leaves out the healthy ranks
    timeout: float | None = None
    time: Timestamp | None = None  # of the snapshot, or else of the last operation


class AlarmKind(StrEnum):
    """The kinds of alarm, most severe first. The values are stored in snapshots, so they never change."""

    CORRUPTS = "corruption.repeated"
    MAY_CORRUPT = "corruption.suspected"
    STALL = "hang.no_progress"
    SILENCE = "hang.all_silent"
    STRAGGLER = "slow.straggler"
    DEGRADED = "slow.step_time"


STALL_KINDS = (AlarmKind.STALL, AlarmKind.SILENCE)
SLOW_KINDS = (AlarmKind.STRAGGLER, AlarmKind.DEGRADED)
MAX_SLOW_NODES = 2  # ranks on more nodes than these are slow together because they do more work
SLOW_SNAPSHOT_SECONDS = 3600  # while a job is slow, its heartbeats are saved at least this often


class Alarm(Struct, frozen=True, omit_defaults=True):
    """A problem found in a running job's heartbeats. The service raises it, because the engine has no clock."""

    concern: AlarmKind
    since: EpochSeconds
    finding: str  # in words, with no full stop
    ranks: tuple[int, ...] = ()
    nodes: tuple[str, ...] = ()
    device: str = ""
    resume_from: str = ""  # the last checkpoint known to be good, in words


class ProbedSlowdown(Struct, frozen=True, omit_defaults=True):
    """A time in which every check of a job's heartbeats found it slow in the same way."""

    start: EpochSeconds
    end: EpochSeconds
    share: Annotated[float, Meta(ge=0, le=1)]  # of that time, the part that was lost
    ranks: tuple[int, ...] = ()
    nodes: tuple[str, ...] = ()


def to_rank_ranges(ranks: Sequence[int]) -> tuple[RankRange, ...]:
    runs = []
    start = 0
    while start < len(ranks):
        stop = start + 1
        step = ranks[stop] - ranks[start] if stop < len(ranks) else 1
        while step and stop < len(ranks) and ranks[stop] - ranks[stop - 1] == step:
            stop += 1
        runs.append((ranks[start], ranks[stop - 1] + (step or 1), step or 1))
        start = stop
    return tuple(runs)


def expand_rank_ranges(runs: Sequence[RankRange]) -> Iterator[int]:
    return (rank for run in runs for rank in range(*run))
