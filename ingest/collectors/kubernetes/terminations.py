"""Why a pod or a whole job stopped, in the states of a job record."""

from datetime import datetime, timedelta

from msgspec import Struct, field

from ingest.collectors.kubernetes.objects import KubernetesNode, Pod, PodOwner, StatusCondition, condition

COMPLETED, FAILED, CANCELLED, PREEMPTED, TIMEOUT = "COMPLETED", "FAILED", "CANCELLED", "PREEMPTED", "TIMEOUT"
NODE_FAIL, OUT_OF_MEMORY, UNKNOWN = "NODE_FAIL", "OUT_OF_MEMORY", "UNKNOWN"

TAINT_EVICTION = "DeletionByTaintManager"
RECOVERY = timedelta(minutes=10)  # a node that turns ready this soon after an eviction was not ready at it

_STATE_BY_KUEUE_REASON = {"NodeFailures": NODE_FAIL, "PodsReadyTimeout": FAILED, "Deactivated": CANCELLED}
_STATE_BY_DISRUPTION = {
    "PreemptionByScheduler": PREEMPTED,
    "EvictionByEvictionAPI": PREEMPTED,
    TAINT_EVICTION: PREEMPTED,  # unless its node was not ready
    "DeletionByPodGC": NODE_FAIL,  # its node is gone
}


class Termination(Struct, frozen=True):
    at: datetime
    state: str
    message: str = field(default="", name="said")  # in Kubernetes's words


def termination_of_owner(owner: PodOwner, workload: PodOwner | None, now: datetime) -> Termination | None:
    """What stopped all of a job's pods, for good or until the job is admitted again."""
    conditions = owner.status.conditions
    if done := _success(owner):
        return _from_condition(done, COMPLETED, now)
    if failed := condition(conditions, "FailureTarget") or condition(conditions, "Failed"):
        late = failed.reason == "DeadlineExceeded" or "longer than specified deadline" in failed.message
        return _from_condition(failed, TIMEOUT if late else FAILED, now)
    if workload and (evicted := condition(workload.status.conditions, "Evicted")):
        state = _STATE_BY_KUEUE_REASON.get(
            evicted.reason, FAILED if evicted.reason.startswith("Deactivated") else PREEMPTED
        )
        return _from_condition(evicted, TIMEOUT if "MaximumExecutionTime" in evicted.reason else state, now, "Kueue: ")
    if owner.spec.suspend or owner.spec.run_policy.suspend:
        suspended = condition(conditions, "Suspended") or StatusCondition(type="Suspended", status="True")
        return _from_condition(suspended, PREEMPTED if workload else CANCELLED, now)
    if deleted := owner.metadata.deletion_timestamp:
        return Termination(deleted, CANCELLED, "Deleted")
    return None


def is_finished(owner: PodOwner) -> bool:
    return bool(_success(owner) or condition(owner.status.conditions, "Failed"))


def resumed_at(owner: PodOwner) -> datetime | None:
    resumed = condition(owner.status.conditions, "Suspended", status="False")
    return resumed.last_transition_time if resumed else None


def disruption_of(pod: Pod, now: datetime) -> Termination | None:
    """What was done to the pod from outside, or kept it from starting."""
    status = pod.status
    disrupted = condition(status.conditions, "DisruptionTarget")
    if status.phase == "Failed" and status.reason:
        at = (disrupted and disrupted.last_transition_time) or last_change(pod, now)
        return Termination(at, FAILED, f"{status.reason}: {status.message}")
    if disrupted:
        return _from_condition(disrupted, _STATE_BY_DISRUPTION.get(disrupted.reason, FAILED), now)
    return None


def with_node_fault(disruption: Termination, node: KubernetesNode) -> Termination:
    """A node that is not ready gets a taint, which evicts its pods in the same words as a person's taint does."""
    ready = next((one for one in node.status.conditions if one.type == "Ready"), None)
    if not ready or disruption.state != PREEMPTED or TAINT_EVICTION not in disruption.message:
        return disruption
    since, name = ready.last_transition_time or disruption.at, node.metadata.name
    if ready.status == "False" and since <= disruption.at:
        message = f"Node {name} was not ready, so its pods were evicted: {ready.message or ready.reason}"
        return Termination(disruption.at, NODE_FAIL, message)
    was_silent = ready.status == "Unknown" and since <= disruption.at
    has_recovered = ready.status == "True" and disruption.at < since <= disruption.at + RECOVERY
    return Termination(disruption.at, NODE_FAIL, disruption.message) if was_silent or has_recovered else disruption


def node_loss_of(node: KubernetesNode | None, now: datetime) -> Termination | None:
    if node and (silent := condition(node.status.conditions, "Ready", status="Unknown")):
        return _from_condition(silent, NODE_FAIL, now, f"Node {node.metadata.name}: ")
    return None


def last_change(pod: Pod, now: datetime) -> datetime:
    times = [pod.status.start_time, *(one.last_transition_time for one in pod.status.conditions)]
    return max(filter(None, times), default=now)


def _success(owner: PodOwner) -> StatusCondition | None:
    return condition(owner.status.conditions, "Complete", "Completed", "Succeeded", "SuccessCriteriaMet")


def _from_condition(cause: StatusCondition, state: str, now: datetime, prefix: str = "") -> Termination:
    message = ": ".join(filter(None, [cause.type, cause.reason, cause.message]))
    return Termination(cause.last_transition_time or now, state, prefix + message)
