"""The figures of a window. Their JSON form is a public interface: add fields, never rename them.

A figure that cannot be computed is None, never 0.
"""

from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from reliability.figures.scope import WHOLE_CLUSTER, FiguresScope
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

    def value_of(self, headline: str) -> float | None:
        """The one number that stands for a headline figure."""
        return {
            "goodput": self.goodput.ratio,
            "mtbf": self.mtbf.gpu_hours,
            "mttr": self.mttr.mean_hours,
            "gpu_hours_lost": self.gpu_hours_lost.jobs,
            "time_to_resume": self.time_to_resume.median_hours,
            "availability": self.availability,
        }[headline]


class Comparison(Struct, frozen=True):
    """The figures of the window before. If this window is not over, they cover only the same part of that one."""

    before: Headlines
    beyond_noise: list[str]  # the headlines whose change is larger than chance explains


class Targets(Struct, frozen=True):
    """Goodput and MTBF should be at least these, and the mean time to repair at most this."""

    goodput: float | None = None
    mtbf_gpu_hours: float | None = None
    mttr_hours: float | None = None

    def value_of(self, headline: str) -> float | None:
        return {"goodput": self.goodput, "mtbf": self.mtbf_gpu_hours, "mttr": self.mttr_hours}.get(headline)


class Cause(Struct, frozen=True):
    sub_domain: str
    cause: str
    incidents: int
    gpu_hours_lost: float


class CauseLoss(Struct, frozen=True):
    """What jobs lost to one cause in the window. Time limits and preemptions count too, unlike in `causes`."""

    sub_domain: str
    cause: str
    attempts: int
    gpu_hours: float


class PlaceFigures(Struct, frozen=True):
    """The nodes of one rack or block. With no name, the nodes that are in none."""

    name: str
    failures: int
    mtbf_gpu_hours: float | None
    repairs: int
    mttr_hours: float | None
    availability: float | None
    downtime_gpu_hours: float | None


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
    losses_by_cause: list[CauseLoss] | None = None  # null only in a report from before it was kept
    scope: FiguresScope = WHOLE_CLUSTER
    targets: Targets = Targets()
    # These are set only when requested.
    trend: list[Headlines] | None = None
    groups: list[JobGroup] | None = None
    places: list[PlaceFigures] | None = None
    comparison: Comparison | None = None
