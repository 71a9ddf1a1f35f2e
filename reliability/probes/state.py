"""The state that is kept between checks of a job's heartbeats. The names of its fields are a stored format."""

import msgspec
from msgspec import Struct, field

from attribution.ranks.traces import Alarm, ProbedSlowdown
from reliability.models import ProbedJob


class GoodCheckpoint(Struct, frozen=True):
    step: int
    name: str


class Suspect(Struct, frozen=True):
    rank: int
    node: str
    device: str
    repeated: bool


class ProbeStatus(Struct, frozen=True, kw_only=True):
    """The answer to a heartbeat."""

    stall_seconds: float = 300
    drain: int = 0  # the id of the newest request to drain one of the job's nodes since its launch, or 0
    corruption: bool = False  # a check has failed, whether or not it names a rank
    suspects: list[Suspect] = []
    good_checkpoint: GoodCheckpoint | None = None


class ProbedLaunch(Struct):
    """One start of the job's processes."""

    began: float = 0
    witness: tuple[int, str] = (0, "")  # one of its ranks, and that rank's process
    heard_at: float = 0
    looked_at: float = 0
    silent_for: float | None = None  # while the server was there to hear it
    drain: int = 0
    usual_pace: tuple[float, float] | None = None  # a step's own and wait time
    usual_size: float = 0  # of a step's input at that pace; 0 if unknown
    paced_at: float = 0
    slow: Alarm | None = None
    doubt: Alarm | None = None  # a finding that differs from `slow`, and has been seen only once
    doubting: bool = False
    judged: dict[str, int] = field(default_factory=dict)  # for each check, the last step compared
    passed: dict[str, int] = field(default_factory=dict)  # and the last at which it passed before any failed
    tainted: bool = False  # a check has failed
    diverged: set[int] = field(default_factory=set)  # ranks whose parameters differ, and will go on differing
    checkpoints: dict[int, str] = field(default_factory=dict)  # not yet known to be good


class ProbeState(Struct):
    launch: ProbedLaunch = field(default_factory=ProbedLaunch)
    good: GoodCheckpoint | None = None
    corruption: list[Alarm] = field(default_factory=list)
    stall: Alarm | None = None
    slowdowns: list[ProbedSlowdown] = field(default_factory=list)  # of every launch, oldest first
    frozen: str = ""  # the alarms of the last snapshot

    def is_current(self, alarm: Alarm) -> bool:
        """Whether the alarm is from this launch. Earlier ones are kept, since a restart mends no device."""
        return alarm.since >= self.launch.began


def state_of(job: ProbedJob) -> ProbeState:
    return msgspec.msgpack.decode(job.state, type=ProbeState) if job.state else ProbeState()
