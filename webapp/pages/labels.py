"""The names, icons and colours that the pages give to the project's terms."""

from datetime import timedelta
from typing import NamedTuple

from attribution.choose.scoring import Feature
from attribution.titles import sub_domain_name as sub_domain_name
from ingest.readers.results import FileKind
from reliability.causes import cause_title
from reliability.fleet.slow_checks import Standing
from reliability.nodes.history import NodeInvolvement
from reliability.nodes.status import NodeStatus
from webapp.figures.numbers import format_hours

SUB_DOMAIN_SCOPES = {
    "hardware": "GPU, NVLink, PCIe, CPU, memory, power, a node that died",
    "network": "InfiniBand, RoCE, Ethernet",
    "storage": "File systems, disks, full disks and quotas",
    "system_software": "Driver, firmware, kernel, container runtime, host set-up",
    "application": "The job's code, configuration, data and memory use",
    "scheduler": "Time limit, preemption or cancellation of a job that was healthy",
    "ambiguous": "Several causes fit",
    "unattributed": "The evidence shows no cause",
    "none": "Nothing went wrong, as far as the evidence shows",
}
FEATURE_NAMES: dict[str, str] = {
    Feature.FATAL: "Fatal error",
    Feature.GRAVE: "Usually fatal",
    Feature.ORDER_TO_STOP: "Stopped a healthy job",
    Feature.CORRUPTION: "Corrupts results",
    Feature.ERROR: "Error in the job's output",
    Feature.NODE_FAULT: "Fault in a system log",
    Feature.INFERRED: "Inferred, not logged",
    Feature.LEAD: "Weak lead",
    Feature.DIFFERS: "Differs from the other ranks",
    Feature.AT_THE_STOP: "Happened as the job stopped",
    Feature.SECOND_SOURCE: "Confirmed by the job's own errors",
    Feature.VAGUE: "Often a side effect",
    Feature.UNDATED: "Has no date",
    Feature.PRECEDED: "Came after another fault",
    Feature.UNCONNECTED: "Not linked to the job's end",
    Feature.ROUTINE: "The last good attempt printed it too",
    Feature.WORK_WENT_ON: "The job kept working",
    Feature.RULED_OUT: "Ruled out",
}


class Chip(NamedTuple):
    """One choice in a row of sub-domain filters."""

    value: str
    total: int | None


def sub_domain_scope(sub_domain: str) -> str:
    return SUB_DOMAIN_SCOPES[sub_domain]


def cause_name(cause: str) -> str:
    return cause_title(cause)


def feature_name(feature: str) -> str:
    return FEATURE_NAMES[feature]


def file_kind_name(kind: str) -> str:
    return "System log" if kind == FileKind.SYSLOG else kind.capitalize()


def duration(span: timedelta) -> str:
    return format_hours(max(0, round(span.total_seconds())) / 3600)


class Badge(NamedTuple):
    name: str
    icon: str
    tone: str
    meaning: str = ""


NODE_STATUS_BADGES: dict[str, Badge] = {
    NodeStatus.FAULT: Badge("Down", "cross", "bad", "Out of service because of a fault"),
    NodeStatus.SUSPECT: Badge("Faulty, in service", "alert", "warn", "Has an unresolved fault, but still takes jobs"),
    NodeStatus.PLANNED: Badge("In maintenance", "pause", "accent", "Out of service for planned work"),
    NodeStatus.RESTING: Badge("On standby", "half", "muted", "Powered down, with nothing wrong"),
    NodeStatus.UP: Badge("Up", "none", "good", "In service, with no known fault"),
    NodeStatus.RETIRED: Badge("Retired", "dash", "muted", "No longer in the inventory"),
}
OUTAGE_KIND_BADGES = {
    "fault": Badge("Fault", "cross", "bad", "Something broke. It counts as a failure, and as repair time"),
    "planned": Badge("Planned", "pause", "accent", "Maintenance or a loan. It does not count as a failure"),
    "neither": Badge("Standby", "half", "muted", "Nothing was wrong: power saving or a scheduler restart"),
}
NODE_PART_BADGES: dict[str, Badge] = {
    NodeInvolvement.AT_FAULT: Badge("At fault", "alert", "bad", "This node caused the incident"),
    NodeInvolvement.SHARED: Badge("Shared fault", "network", "warn", "A block, switch or server that it uses failed"),
    NodeInvolvement.CLEARED: Badge("False alarm", "stop", "muted", "A reviewer dismissed this node's fault"),
    NodeInvolvement.SLOW: Badge("Was slow", "clock", "warn", "It held a job up, but may only have had more work"),
    NodeInvolvement.SWAPPED: Badge("Swapped out", "clock", "warn", "A spare took over, but the job may be at fault"),
    NodeInvolvement.IN_JOB: Badge("Not at fault", "dash", "muted", "It ran a job that failed for another reason"),
}
STANDING_BADGES: dict[str, Badge] = {
    Standing.SLOW: Badge("Far slower", "alert", "bad", "It is far below what similar nodes reach"),
    Standing.SLOW_TOGETHER: Badge("Slow together", "network", "warn", "No other test singles out this node"),
    Standing.USUAL: Badge("Normal speed", "none", "good", "It is within what similar nodes reach"),
    Standing.TOO_FEW_PEERS: Badge("Too few to compare", "dash", "muted", "It takes five similar nodes to tell"),
}
ACTION_STATUS_BADGES = {
    "pending": Badge("Pending", "clock", "accent", "Waiting for a collector, or being carried out"),
    "requested": Badge("Waiting for a collector", "clock", "accent"),
    "taken": Badge("Being carried out", "play", "accent", "A collector has the request, and has not yet reported back"),
    "done": Badge("Done", "none", "good"),
    "failed": Badge("Failed", "cross", "bad"),
    "withdrawn": Badge("Cancelled", "stop", "muted"),
}


class FilterChoice(NamedTuple):
    """One choice in a row of filters by node status or outage kind."""

    value: str
    look: Badge
    total: int | None
