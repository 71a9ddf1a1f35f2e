"""What comparing the ranks showed, folded to a size that does not grow with the job. Part of a diagnosis's JSON."""

from enum import StrEnum

from msgspec import Struct

MAX_LANES = 32
MAX_COLLECTIVES = 16
MAX_BARS = 128


class RankProblem(StrEnum):
    """After CCL-D's classes of hang and slowdown."""

    NOT_ENTERED = "not_entered"
    INCONSISTENT = "inconsistent"
    STALLED = "stalled"  # a device or a link
    DEAD = "dead"
    NO_DUMP = "no_dump"  # the wait ends at ranks of which nothing is known
    SLOW_COMPUTE = "slow_compute"
    SLOW_COMMUNICATION = "slow_communication"
    SLOW_MIXED = "slow_mixed"


class LaneRole(StrEnum):
    """The part that a lane's ranks play."""

    CULPRIT = "culprit"
    CANDIDATE = "candidate"  # one of a group that the evidence cannot narrow
    WAITING = "waiting"
    CLEAR = "clear"  # it waits for nobody, and nobody for it
    UNKNOWN = "unknown"  # it left no dump


class CollectiveState(StrEnum):
    """Where a lane's ranks stand in one collective."""

    OUTSIDE = ""  # not members of its group
    DONE = "done"
    WAITING = "waiting"
    QUEUED = "queued"  # issued, behind something unfinished
    ABSENT = "absent"  # never issued
    DIFFERENT = "different"  # issued as another operation, shape or type
    UNKNOWN = "unknown"


class Collective(Struct, frozen=True, kw_only=True):
    """A column. It stands for `alike` operations where many groups of one kind are stuck in the same way."""

    group: str  # "TENSOR_MODEL_PARALLEL_GROUP 41"
    sequence: int
    operation: str  # "all_reduce", "recv"
    alike: int = 1


class Lane(Struct, frozen=True, kw_only=True):
    """A row: one rank, or many that stand alike."""

    ranks: str  # "0-11,13", cut short with "…" when long
    count: int
    nodes: str  # a host list, likewise; empty when unknown
    part: LaneRole
    text: str  # "waits in all_reduce 33 of default_pg 0"
    cells: tuple[CollectiveState, ...]  # one for each of the picture's collectives
    waits_in: int | None = None  # an index of the collectives
    waits_for: tuple[int, ...] = ()  # indexes of the lanes
    depth: int | None = None  # steps along the wait chain from its end, which is 0


class Lateness(Struct, frozen=True, kw_only=True):
    """A bar: how long after its peers a rank typically arrives. Of a run of ranks, it is the latest one's."""

    ranks: str  # "12", or "32-63"
    rank: int  # whose figure it is
    node: str | None
    seconds: float
    slow: bool = False


class RankPicture(Struct, frozen=True, kw_only=True):
    sources: tuple[str, ...]  # "Flight Recorder", "NCCL RAS", "NCCL Inspector"
    summary: str
    world: int  # the job's ranks, as far as the evidence shows
    heard: int  # those that it holds anything from
    hang: RankProblem | None = None
    slowdown: RankProblem | None = None
    group_only: bool = False  # the evidence narrows the hang, or else the slowdown, to a group and no further
    collectives: tuple[Collective, ...] = ()
    lanes: tuple[Lane, ...] = ()  # from the end of the wait chain outwards; empty when nothing hung
    lateness: tuple[Lateness, ...] = ()  # by rank; empty when the evidence has no usable times
