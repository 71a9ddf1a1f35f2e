"""One execution of a job, as the scheduler recorded it."""

from datetime import datetime

from msgspec import Struct

from attribution.enums import Outcome

REQUEUED = "REQUEUED"  # the state of an attempt that was interrupted and run again; it does not say why
RESIZING = "RESIZING"  # the state of a record that the next continues, on other nodes


class JobStep(Struct, frozen=True, omit_defaults=True):
    id: str  # "0", "batch", "extern"
    state: str  # Slurm's word in upper case, without "by UID"
    exit_code: str = ""  # "status:signal"


class AttemptRecord(Struct, frozen=True, omit_defaults=True):
    """Only `job` is required, since an attempt may be known from its output alone. Times have a time zone."""

    job: str  # "4242", the array task "15_0", the heterogeneous component "20+1"
    outcome: Outcome = Outcome.UNKNOWN
    state: str = ""  # Slurm's word in upper case, without "by UID"; empty when there is no record
    number: int = 1  # among the attempts of this job, by start
    raw_id: str = ""  # the id in an array task's own log lines
    name: str = ""
    user: str = ""
    account: str = ""
    partition: str = ""
    exit_code: str = ""
    cancelled_by: str = ""
    submit: datetime | None = None
    start: datetime | None = None
    end: datetime | None = None
    time_limit_seconds: int | None = None
    nodes: tuple[str, ...] = ()  # in the scheduler's order
    gpus: int | None = None
    failed_node: str = ""
    output_paths: tuple[str, ...] = ()  # StdOut and StdErr
    steps: tuple[JobStep, ...] = ()
    file: str = ""  # where the record was read, for citing it
    line: int | None = None
    restarts: int | None = None  # a lower bound on the number of earlier attempts of the job
    derived_exit_code: str = ""  # set for a completed attempt, when the code shows that a step failed
    cut_at: datetime | None = None  # where `sacct --truncate` cut the record of a running attempt
    unrecorded: bool = False  # a placeholder for attempts that are known only from a later attempt's record
    released: tuple[tuple[str, datetime], ...] = ()  # those of `nodes` that it went on without, and since when

    @property
    def mean_gpus(self) -> int | None:
        """`gpus` is the number that it began with."""
        if not (self.released and self.gpus and self.start and self.end and self.start < self.end):
            return self.gpus
        gone = sum((self.end - since) / (self.end - self.start) for _, since in self.released)
        return max(1, round(self.gpus * (1 - gone / len(self.nodes))))

    @property
    def hides_a_failed_step(self) -> bool:
        """Whether the record says that a step failed without listing the steps, as `sacct -X` does."""
        return bool(self.derived_exit_code) and not self.steps
