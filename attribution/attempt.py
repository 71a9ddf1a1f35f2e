"""One execution of a job, as the scheduler recorded it."""

from datetime import datetime

from msgspec import Struct

from attribution.enums import Outcome

REQUEUED = "REQUEUED"  # the state of an attempt that was broken off and run again; it does not say why


class JobStep(Struct, frozen=True, omit_defaults=True):
    id: str  # "0", "batch", "extern"
    state: str  # Slurm's word in upper case, without "by UID"
    exit_code: str = ""  # "status:signal"


class AttemptRecord(Struct, frozen=True, omit_defaults=True):
    """Only `job` is needed: an attempt known from its output alone has nothing else. Times carry a zone."""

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
    restarts: int | None = None  # how many attempts of the job came before, at least
    derived_exit_code: str = ""  # of a completed attempt, if it says that a step failed
    cut_at: datetime | None = None  # it still ran then, where `sacct --truncate` cut its record
    unrecorded: bool = False  # it stands for attempts that are known only from the record of a later one

    @property
    def hides_a_failed_step(self) -> bool:
        """Its record says that a step failed, but not which, as with `sacct -X`."""
        return bool(self.derived_exit_code) and not self.steps
