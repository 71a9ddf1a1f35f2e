"""The enums that every layer shares."""

from enum import StrEnum


class Outcome(StrEnum):
    """How an attempt ended."""

    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"
    TIMEOUT = "timeout"
    PREEMPTED = "preempted"
    RUNNING = "running"
    UNKNOWN = "unknown"


class SubDomain(StrEnum):
    """Whose problem it is."""

    HARDWARE = "hardware"
    NETWORK = "network"
    STORAGE = "storage"
    SYSTEM_SOFTWARE = "system_software"
    APPLICATION = "application"
    SCHEDULER = "scheduler"
    AMBIGUOUS = "ambiguous"
    UNATTRIBUTED = "unattributed"
    NONE = "none"


INFRASTRUCTURE = frozenset({SubDomain.HARDWARE, SubDomain.NETWORK, SubDomain.STORAGE, SubDomain.SYSTEM_SOFTWARE})


class Confidence(StrEnum):
    HIGH = "high"
    MEDIUM = "medium"
    LOW = "low"


class EvidenceRole(StrEnum):
    """The part that an event plays in a diagnosis."""

    ROOT = "root"
    SYMPTOM = "symptom"
    CONTEXT = "context"


class EvidenceSource(StrEnum):
    """Where evidence comes from. Records, job output and dumps belong to an attempt, and the rest to a node."""

    RECORD = "record"
    JOB = "job"
    SYSLOG = "syslog"
    METRICS = "metrics"
    HEALTH = "health"
    DUMP = "dumps"  # Flight Recorder dumps and other records of collectives


class Speaker(StrEnum):
    """Who printed a line, which limits what the line can know."""

    PROGRAM = "program"  # a process of the job, in its main thread or in one of its libraries
    THREAD = "thread"  # another thread of such a process
    EXIT_HOOK = "exit_hook"  # a destructor, an exit hook, or a thread or handler that only keeps records
    SHELL = "shell"  # the job's script, or a small tool that the script ran
    LAUNCHER = "launcher"  # torchrun, mpirun, srun and the like
    SCHEDULER = "scheduler"
    ACCOUNTING = "accounting"  # the scheduler's summary of the whole job, which may stand anywhere in its output
    KERNEL = "kernel"
