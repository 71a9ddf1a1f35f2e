"""The `rank_picture` of a diagnosis: the comparison of its ranks, in a size that does not grow with the job."""

from enum import StrEnum

from msgspec import Struct

MAX_LANES = 32
MAX_COLLECTIVES = 16
MAX_BARS = 128


class RankProblem(StrEnum):
    """The kinds of hang and slowdown, after the classes of CCL-D."""

    NOT_ENTERED = "not_entered"
    INCONSISTENT = "inconsistent"
    STALLED = "stalled"  # a device or a link
    DEAD = "dead"
    NO_DUMP = "no_dump"  # the wait ends at ranks of which nothing is known
    SLOW_COMPUTE = "slow_compute"
    SLOW_COMMUNICATION = "slow_communication"
    SLOW_MIXED = "slow_mixed"


class LaneRole(StrEnum):
    """The role of a lane's ranks in a hang."""

    CULPRIT = "culprit"
    CANDIDATE = "candidate"  # one of a group that the evidence cannot narrow
    WAITING = "waiting"
    CLEAR = "clear"  # it waits for nobody, and nobody for it
    UNKNOWN = "unknown"  # it left no dump


class CollectiveState(StrEnum):
    """The state of a lane's ranks in one collective."""

    OUTSIDE = ""  # not members of its group
    DONE = "done"
    WAITING = "waiting"
    QUEUED = "queued"  # issued, behind something unfinished
    ABSENT = "absent"  # never issued
    DIFFERENT = "different"  # issued as another operation, shape or type
    UNKNOWN = "unknown"


class Collective(Struct, frozen=True, kw_only=True):
    """A column of the grid. It represents `alike` operations when many groups are stuck in the same way."""

    group: str  # "TENSOR_MODEL_PARALLEL_GROUP 41"
    sequence: int
    operation: str  # "all_reduce", "recv"
    alike: int = 1


class Lane(Struct, frozen=True, kw_only=True):
    """A row of the grid: one rank, or many ranks in the same state."""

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
    """A bar: how long after its peers a rank typically arrives. A range of ranks shows its latest rank."""

    ranks: str  # "12", or "32-63"
    rank: int  # the rank that `seconds` belongs to
    node: str | None
    seconds: float
    slow: bool = False


class RankPicture(Struct, frozen=True, kw_only=True):
    """The comparison of a job's ranks. A diagnosis without dumps has none.

    - `world` counts the job's ranks, and `heard` counts the ranks that left a trace.
    - `group_only` means that the hang, or else the slowdown, can be narrowed to a group of ranks and no further.
    - `collectives` has at most 16 operations, and `lanes` has at most 32 sets of ranks that are in the same state.
    - `lateness` has at most 128 bars, each with the seconds by which a rank is typically late.
    """

    sources: tuple[str, ...]  # "Flight Recorder", "NCCL RAS", "NCCL Inspector"
    summary: str
    world: int  # the job's ranks, as far as the evidence shows
    heard: int  # the ranks from which the evidence has a trace
    hang: RankProblem | None = None
    slowdown: RankProblem | None = None
    group_only: bool = False  # the evidence narrows the hang, or else the slowdown, to a group and no further
    collectives: tuple[Collective, ...] = ()
    lanes: tuple[Lane, ...] = ()  # from the end of the wait chain outwards; empty when nothing hung
    lateness: tuple[Lateness, ...] = ()  # by rank; empty when the evidence has no usable times
