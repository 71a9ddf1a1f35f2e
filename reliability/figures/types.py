"""The figures of a window. Their JSON form is a public interface: add fields, never rename them.

A figure that cannot be computed is None, never 0.
"""

from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from reliability.metrics.outages import Repairs


class FeedCoverage(Struct, frozen=True):
    jobs: float | None  # the share of the window for which job records came; None if none ever did
    nodes: float | None  # the same share for node states
    incomplete: list[str]  # the headlines that have too little data to be compared
    quiet_feeds: list[str]
    updating: bool  # new evidence has not reached the rollups yet


class Mtbf(Struct, frozen=True):
    gpu_hours: float | None
    cluster_hours: float | None
    gpu_hours_interval: tuple[float, float | None] | None
    basis: Literal["in_service", "allocated"] | None
    exposure_gpu_hours: float | None


class TimeToResume(Struct, frozen=True):
    mean_hours: float | None
    median_hours: float | None
    p90_hours: float | None
    count: int


class Goodput(Struct, frozen=True):
    ratio: float | None
    gpu_hours: dict[str, float | None]  # by bucket
    measured_share: float | None  # of the allocated GPU-hours
    allocated_gpu_hours: float | None


class Lost(Struct, frozen=True):
    jobs: float | None  # lost work and recovery, `estimated` included
    estimated: float | None
    jobs_by_sub_domain: dict[str, float]
    capacity: float | None  # fault downtime
    planned: float | None


class Cost(Struct, frozen=True):
    currency: str
    gpu_hour_price: float
    jobs: float | None
    capacity: float | None


class Interruptions(Struct, frozen=True):
    """Attempts that a fault stopped."""

    infrastructure: int
    unexplained: int
    per_1000_gpu_hours: float | None
    per_1000_gpu_hours_with_unexplained: float | None


class Headlines(Struct, frozen=True, kw_only=True):
    start: datetime = field(name="from")
    end: datetime = field(name="to")
    failures: int
    unexplained: int  # other incidents, ambiguous or unattributed
    availability: float | None
    mtbf: Mtbf
    mttr: Repairs
    time_to_resume: TimeToResume
    goodput: Goodput
    gpu_hours_lost: Lost
    cost: Cost | None
    interruptions: Interruptions
    coverage: FeedCoverage


class Cause(Struct, frozen=True):
    sub_domain: str
    cause: str
    incidents: int
    gpu_hours_lost: float


class JobGroup(Struct, frozen=True):
    """The jobs of one partition, account, user or size."""

    name: str
    goodput: Goodput
    gpu_hours_lost: float
    interruptions: Interruptions


class SizeClass(Struct, frozen=True):
    most_gpus: int
    mean_gpus: float
    runtime_hours: float
    interruptions: int  # infrastructure interruptions only
    hours_to_failure: float | None
    hours_to_failure_interval: tuple[float, float | None] | None
    projected_hours_to_failure: float | None  # at the rate of all these jobs together


class ReviewAgreement(Struct, frozen=True):
    """Reviewed incidents that the engine had put in one sub-domain."""

    sub_domain: str
    confirmed: int
    corrected: int


class Figures(Headlines, frozen=True, kw_only=True):
    cluster: str
    timezone: str
    episodes: int
    causes: list[Cause]
    by_size: list[SizeClass]
    agreement: list[ReviewAgreement]
    trend: list[Headlines] | None = None  # `trend` and `groups` are set only when requested
    groups: list[JobGroup] | None = None
