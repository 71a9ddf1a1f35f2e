"""The fields of Kubernetes's objects that are read. The rest is skipped while decoding, and takes no memory."""

from collections.abc import Iterable, Mapping
from datetime import datetime

from msgspec import Struct, field

GPU_RESOURCES = ("nvidia.com/gpu", "amd.com/gpu")


class _Camel(Struct, rename="camel", kw_only=True, frozen=True):
    pass


class OwnerReference(_Camel, frozen=True):
    kind: str
    uid: str


class Annotations(_Camel, frozen=True):
    cordon_reason: str = field(default="", name="firstfault/reason")


class ObjectMeta(_Camel, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None  # when the grace period runs out
    deletion_grace_period_seconds: int = 0
    labels: dict[str, str] = {}
    annotations: Annotations = Annotations()
    owner_references: list[OwnerReference] = []


class KubernetesObject(_Camel, frozen=True, kw_only=True):
    metadata: ObjectMeta


class StatusCondition(_Camel, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class ResourceRequirements(_Camel, frozen=True):
    limits: dict[str, str] = {}
    claims: list[dict[str, str]] = []


class Container(_Camel, frozen=True):
    name: str
    resources: ResourceRequirements = ResourceRequirements()


class PodSpec(_Camel, frozen=True):
    node_name: str = ""
    hostname: str = ""
    containers: list[Container] = []


class ContainerStateDetail(_Camel, frozen=True):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None


class ContainerState(_Camel, frozen=True):
    waiting: ContainerStateDetail | None = None
    running: ContainerStateDetail | None = None
    terminated: ContainerStateDetail | None = None


class ContainerStatus(_Camel, frozen=True):
    name: str
    restart_count: int = 0
    state: ContainerState = ContainerState()
    last_state: ContainerState = ContainerState()


class PodStatus(_Camel, frozen=True):
    phase: str = ""
    reason: str = ""
    message: str = ""
    start_time: datetime | None = None
    pod_ip: str = field(default="", name="podIP")
    conditions: list[StatusCondition] = []
    container_statuses: list[ContainerStatus] = []
    init_container_statuses: list[ContainerStatus] = []


class Pod(KubernetesObject, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()


class RunPolicy(_Camel, frozen=True):
    suspend: bool | None = None


class OwnerSpec(_Camel, frozen=True):
    suspend: bool | None = None
    run_policy: RunPolicy = RunPolicy()


class OwnerStatus(_Camel, frozen=True):
    conditions: list[StatusCondition] | None = None
    start_time: datetime | None = None


class PodOwner(KubernetesObject, frozen=True):
    """A Job, JobSet or PyTorchJob, or a Workload of Kueue."""

    spec: OwnerSpec = OwnerSpec()
    status: OwnerStatus = OwnerStatus()


class Taint(_Camel, frozen=True):
    key: str
    time_added: datetime | None = None


class NodeSpec(_Camel, frozen=True):
    unschedulable: bool = False
    taints: list[Taint] = []


class NodeSystemInfo(_Camel, frozen=True):
    kernel_version: str = ""


class KubernetesNodeStatus(_Camel, frozen=True):
    node_info: NodeSystemInfo = NodeSystemInfo()
    capacity: dict[str, str] = {}
    conditions: list[StatusCondition] = []


class KubernetesNode(KubernetesObject, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: KubernetesNodeStatus = KubernetesNodeStatus()


def condition(
    conditions: Iterable[StatusCondition] | None, *types: str, status: str = "True"
) -> StatusCondition | None:
    return next((one for one in conditions or () if one.type in types and one.status == status), None)


def gpus_in(amounts: Mapping[str, str]) -> int:
    return sum(int(amounts[name]) for name in GPU_RESOURCES if amounts.get(name, "").isdecimal())
