"""The rows behind the figures, and their totals. Their JSON form is a public interface: add fields, never rename them.

An amount is the part that falls in the window, so the rows of a window add up to its figure.
"""

from datetime import datetime

from msgspec import Struct


class StoppedAttempt(Struct, frozen=True):
    attempt: int
    job: str
    name: str
    user: str
    account: str
    gpus: int | None
    incident: int | None  # a time limit or a preemption has none
    sub_domain: str
    cause: str


class LossRow(StoppedAttempt, frozen=True):
    """What one attempt's interruption, or slowdown, cost. `gpu_hours` is the sum of the three parts that follow it."""

    stopped_at: datetime
    gpu_hours: float
    lost_work: float
    recovery: float
    estimated: float


class LossTotal(Struct, frozen=True):
    count: int
    gpu_hours: float
    lost_work: float
    recovery: float
    estimated: float


class InterruptionTotal(Struct, frozen=True):
    count: int
    runtime_hours: float
    hours_to_failure: float | None


class RestartRow(StoppedAttempt, frozen=True):
    """A run made progress again after this attempt's interruption."""

    stopped_at: datetime
    resumed_at: datetime
    hours: float


class NodeOutage(Struct, frozen=True):
    outage: int
    node: str
    node_id: int
    incident: int | None
    reason: str
    start: datetime
    end: datetime | None


class RepairRow(NodeOutage, frozen=True):
    """A fault outage. `hours` is its whole length, or its age at the window's end if it was still open then."""

    hours: float


class DurationTotal(Struct, frozen=True):
    count: int
    mean_hours: float | None
    median_hours: float | None
    p90_hours: float | None
    longest_hours: float | None


class DowntimeRow(NodeOutage, frozen=True):
    """The part of an outage that falls in the window, while its node was in the inventory."""

    hours: float
    gpu_hours: float


class DowntimeTotal(Struct, frozen=True):
    count: int
    gpu_hours: float
    up_gpu_hours: float
    availability: float | None


class CountedIncident(Struct, frozen=True):
    """An incident that began in the window, with its whole cost. For some jobs only, it is what those jobs lost."""

    incident: int
    title: str
    start: datetime
    sub_domain: str
    cause: str
    is_failure: bool
    gpu_hours_lost: float


class IncidentTotal(Struct, frozen=True):
    """The last two are given for the list of failures."""

    count: int
    gpu_hours_lost: float
    exposure_gpu_hours: float | None = None
    mtbf_gpu_hours: float | None = None


class TrainingTime(Struct, frozen=True):
    """Goodput, and its four parts in GPU-hours."""

    goodput: float | None
    productive: float
    checkpoint: float
    lost_work: float
    recovery: float


class GoodputRow(TrainingTime, frozen=True):
    account: str
    user: str


class GoodputTotal(TrainingTime, frozen=True):
    count: int


class ReviewRow(Struct, frozen=True):
    """A reviewed incident, or a reviewed attempt that is in none. `attempt` is one that was reviewed so."""

    incident: int | None
    attempt: int
    job: str
    ended: datetime
    diagnosed: str  # the engine's sub-domain
    sub_domain: str
    cause: str
    confirmed: bool


class ReviewTotal(Struct, frozen=True):
    count: int
    confirmed: int
    corrected: int
