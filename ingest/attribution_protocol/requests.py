"""What a client of the Attribution v2 protocol sends."""

import hashlib
from collections import Counter
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Meta, Struct

ENTRY_FORMAT = "entry_timeseries"
STRAGGLER_PARAMETERS = {
    "Collect.NVRXStraggler": {"straggler_threshold", "score_types"},
    "Collect.MegatronStraggler": {"straggler_threshold", "score_types", "infer_threshold_from_data"},
}

Instant = Annotated[datetime, Meta(tz=True)]
RankNumber = Annotated[int, Meta(ge=0, lt=2**31)]


class WorkloadError(Exception):
    """The workload's fields contradict each other."""


class RuleParameterError(Exception):
    pass


class Workload(Struct, frozen=True):
    id: str
    name: str
    username: str
    framework: str
    type: str
    status: str
    nodes: dict[str, list[RankNumber]]
    job_start_time: Instant
    timezone: str
    scheduler: Literal["", "slurm", "kueue", "kai", "runapi"] | None = None
    job_end_time: Instant | None = None
    interest_start_time: Instant | None = None
    interest_end_time: Instant | None = None
    last_tflops_time: datetime | None = None
    srun_cmd: str | None = "dummy"
    exit_code_signal: int | None = None
    time_limit: int | None = None  # minutes
    cancelled_by: str | None = None
    failed_node: str | None = None

    def __post_init__(self) -> None:
        try:
            ZoneInfo(self.timezone)
        except (KeyError, ValueError, OSError):
            raise ValueError(f"{self.timezone[:80]!r} is not a time zone such as UTC or Europe/Berlin") from None


class AttributorMetadata(Struct, frozen=True):
    cluster: str
    agent: str
    tenant: str
    ruleset: str


class RuleParameters(Struct, frozen=True):
    params: dict[str, object] = {}


class AttributorParameters(Struct, frozen=True, forbid_unknown_fields=True):
    rule_params: dict[str, RuleParameters] | None = None


class NewAttributor(Struct, frozen=True):
    workload: Workload
    metadata: AttributorMetadata
    parameters: AttributorParameters | None = None


class EntrySource(StrEnum):
    NONE = ""
    SLURM_INFO = "slurm_info"
    JOB_KEYWORDS = "job_keywords"
    APPLOG = "applog"
    SYSLOG = "syslog"
    HEALTH_CHECK = "health_check"
    NODE_METRICS = "node_metrics"
    NVLINK_METRICS = "nvlink_metrics"
    IB_METRICS = "ib_metrics"
    ETH_METRICS = "eth_metrics"
    NETWORK_SYSLOG = "network_syslog"
    UFMLOG = "ufmlog"
    CSP_EVENT = "csp_event"


class ObservationInterval(Struct, frozen=True, forbid_unknown_fields=True):
    start: datetime | None
    end: datetime | None

    def __post_init__(self) -> None:
        if self.start and self.end and (bool(self.start.tzinfo) != bool(self.end.tzinfo)):
            raise ValueError("give both ends an offset, or neither")
        if self.start and self.end and self.start > self.end:
            raise ValueError("start is later than end")


class ObservationContext(Struct, frozen=True, forbid_unknown_fields=True):
    source: EntrySource
    time_interval: ObservationInterval
    is_prefiltered: bool = False


class NewObservation(Struct, frozen=True, forbid_unknown_fields=True):
    context: ObservationContext
    body: str  # a JSON array of entries


class NodeResource(Struct, frozen=True, forbid_unknown_fields=True, tag_field="kind", tag="node"):
    hostname: str


class ReplicaResource(Struct, frozen=True, forbid_unknown_fields=True, tag_field="kind", tag="replica"):
    name: str


class ObservationEntry(Struct, frozen=True, forbid_unknown_fields=True, gc=False):
    body: str
    ts: Annotated[int, Meta(ge=0, le=2**63 - 1)] | None = None
    resources: Literal["AllJobResources"] | list[NodeResource | ReplicaResource] | None = None


def id_of(request: NewAttributor | NewObservation) -> int:
    """A signed 64-bit hash, by which a repeated request is recognised."""
    return int.from_bytes(hashlib.sha256(msgspec.json.encode(request, order="sorted")).digest()[:8], signed=True)


def check_workload(workload: Workload) -> None:
    nodes, start, end = workload.nodes, workload.job_start_time, workload.job_end_time
    if wrong := [node for node in nodes if node != node.lower() or not node.strip()]:
        raise WorkloadError(f"The node name {wrong[0][:80]!r} must be in lower case, and not empty.")
    if len({len(ranks) for ranks in nodes.values()}) > 1:
        raise WorkloadError("Every node must have the same number of ranks.")
    if repeated := [rank for rank, count in Counter(r for ranks in nodes.values() for r in ranks).items() if count > 1]:
        raise WorkloadError(f"Rank {repeated[0]} is listed more than once. Each rank runs on one node.")
    if not all(1970 <= moment.year < 2200 for moment in (start, end or start)):
        raise WorkloadError("The job's times must lie between the years 1970 and 2200.")
    if end and end < start:
        raise WorkloadError("job_end_time is earlier than job_start_time.")
    if not workload.id.strip():
        raise WorkloadError("The workload's id is empty.")


def check_parameters(parameters: AttributorParameters | None) -> None:
    for rule, given in ((parameters and parameters.rule_params) or {}).items():
        if rule not in STRAGGLER_PARAMETERS:
            raise RuleParameterError(f"{rule[:80]!r} takes no parameters. These do: {', '.join(STRAGGLER_PARAMETERS)}.")
        if unknown := given.params.keys() - STRAGGLER_PARAMETERS[rule]:
            raise RuleParameterError(f"{rule} has no parameter {min(unknown)[:80]!r}.")
