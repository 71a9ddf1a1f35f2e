"""What the processes and their supervisor tell each other in every round of the quorum."""

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

SUPERVISOR = "supervisor"
LIGHTHOUSE_VARIABLE = "TORCHFT_LIGHTHOUSE"
# A process with no heartbeat for this long no longer holds up the rounds. It may still come back.
ABSENT_SECONDS = 0.5


class Phase(StrEnum):
    SPARE = "spare"
    STARTING = "starting"  # in its first step, which may compile the model
    WORKING = "working"
    PAUSED = "paused"  # it saves or evaluates
    EXCHANGING = "exchanging"  # it is in a call that needs its peers
    CUT_OFF = "cut_off"  # that call failed
    VOTED = "voted"  # it has the averaged gradients, and waits to hear whether the step counts
    LEFT = "left"
    CRASHED = "crashed"


class Report(NamedTuple):
    """One process's state."""

    task: int  # its place among the launcher's processes; the first ones begin as replicas
    node: str
    device: str = ""
    hardware: str = ""
    phase: str = Phase.SPARE
    trial: int = 0
    step: int = 0  # the step that it is in; before training, the first that it would take
    is_end: bool = False  # the vote is on the final weights
    hash: str | None = None
    canary: str | None = None
    norm: float | None = None


class Plan(NamedTuple):
    """The supervisor's decisions so far. It holds them all, so a process may miss a round."""

    store: str = ""  # where the replicas meet to form a process group
    group: int = 0  # raised when they must form a new one
    trial: int = 0  # raised when the step must be taken again
    ranks: Sequence[str] = ()  # the process that has each rank
    donor: int = 0  # this rank gives its state to the `newcomers`
    newcomers: Sequence[int] = ()
    committed: int = 0  # the last step that counts
    evicted: Sequence[str] = ()
    finished: bool = False
    stopped: str = ""  # why training cannot go on
