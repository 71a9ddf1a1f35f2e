"""Container runs. A run lasts from one start of a container to its exit.

Kubernetes forgets old runs, so the collector keeps what it saw of each in its state.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

from msgspec import Struct, field

from ingest.collectors.kubernetes import terminations
from ingest.collectors.kubernetes.objects import (
    Container,
    ContainerStateDetail,
    ContainerStatus,
    KubernetesNode,
    Pod,
    gpus_in,
)
from ingest.collectors.kubernetes.terminations import Termination

# A pod that replaces another has the same values of these labels. In this order they also sort pods by rank.
SLOT_LABELS = (
    "jobset.sigs.k8s.io/replicatedjob-name",
    "jobset.sigs.k8s.io/job-index",
    "batch.kubernetes.io/job-completion-index",
    "training.kubeflow.org/replica-type",
    "training.kubeflow.org/replica-index",
)
STARTING = ("", "ContainerCreating", "PodInitializing", "CrashLoopBackOff")
LOST_EXIT = 255  # of a container that the runtime no longer finds, as after a reboot
NEVER_STARTED = 1971  # a runtime may give the epoch


class ContainerRun(Struct, kw_only=True, omit_defaults=True):
    pod: str
    pod_uid: str
    container: str
    number: int  # how often the container had been restarted
    slot: str
    node: str
    gpus: int
    start: datetime
    aliases: tuple[str, ...] = ()
    has_log: bool = False  # the container has started
    log_from: datetime | None = None  # when the container started
    is_previous: bool = False  # the kubelet serves its log as the previous one
    is_gone: bool = False  # the pod and its log are deleted, and another pod may have its name
    waits_for: str = ""  # why the container cannot start

    stopping: datetime | None = None  # when it was told to stop
    end: datetime | None = None
    exit_code: int | None = None
    exit: Termination | None = None
    disruption: Termination | None = None
    node_loss: Termination | None = None  # cleared if the node answers again

    attempt: datetime | None = None  # the start of the attempt that it counts in
    begun_in: datetime | None = None  # the start of the attempt in which it began
    attempt_end: datetime | None = None
    # The beginnings of the status messages that have been sent.
    sent_messages: tuple[str, ...] = field(default=(), name="told")
    read_to: tuple[str, ...] = ()  # the timestamps at which the last two reads of its log ended
    tried_at: datetime | None = None
    read_at: datetime | None = None  # when it was last read to its end
    read_whole: bool = False
    lost_lines: bool = False
    missing_after: str = ""  # the first timestamp in its log after which lines may be missing

    @property
    def key(self) -> str:
        return f"{self.pod_uid}/{self.container}/{self.number}"

    @property
    def succeeded(self) -> bool:
        return self.exit_code == 0 and not (self.stopping or self.disruption)

    @property
    def interrupted_at(self) -> datetime | None:
        times = [self.end, self.stopping, *(one.at for one in (self.disruption, self.node_loss) if one)]
        return None if self.succeeded else min(filter(None, times), default=None)


def training_containers(pod: Pod) -> list[Container]:
    """Sidecars outlive the training, and their logs are not its output."""
    containers = pod.spec.containers
    return [one for one in containers if gpus_in(one.resources.limits) or one.resources.claims] or containers[:1]


def runs_of(pod: Pod, now: datetime) -> Iterator[ContainerRun]:
    """The runs that the pod's status still shows. There are none until a kubelet has taken the pod."""
    status = pod.status
    if not (pod.spec.node_name and status.start_time):
        return
    statuses = {one.name: one for one in status.container_statuses}
    for container in training_containers(pod):
        own = statuses.get(container.name) or ContainerStatus(name=container.name)
        yield from _container_runs(pod, own, gpus_in(container.resources.limits), status.start_time, now)
    for init in status.init_container_statuses if status.phase == "Failed" else ():
        if init.state.terminated and init.state.terminated.exit_code and not _ever_started(pod):
            yield from _container_runs(pod, init, 0, status.start_time, now)


def _ever_started(pod: Pod) -> bool:
    return any(one.state.running or one.state.terminated for one in pod.status.container_statuses)


def _container_runs(
    pod: Pod, status: ContainerStatus, gpus: int, taken_at: datetime, now: datetime
) -> Iterator[ContainerRun]:
    metadata, state, last = pod.metadata, status.state, status.last_state.terminated
    current = state.running or state.terminated

    def run_of(number: int, phase: ContainerStateDetail | None) -> ContainerRun:
        started = _real_time(phase.started_at) if phase else None
        return ContainerRun(
            pod=metadata.name,
            pod_uid=metadata.uid,
            container=status.name,
            number=number,
            slot="/".join([*(metadata.labels.get(label, "").zfill(6) for label in SLOT_LABELS), status.name]),
            node=pod.spec.node_name,
            gpus=gpus,
            start=started if number and started else taken_at,
            aliases=tuple(dict.fromkeys(filter(None, (metadata.name, pod.spec.hostname, pod.status.pod_ip)))),
            has_log=started is not None,
            log_from=started,
        )

    # While a container waits to be restarted, its restart count is still that of the run which has ended.
    if last and _real_time(last.started_at) and (not current or status.restart_count):
        previous = run_of(status.restart_count - bool(current), last)
        previous.is_previous = True
        _record_exit(previous, last, now)
        yield previous
        if not current:
            return
    run = run_of(status.restart_count, current)
    if metadata.deletion_timestamp:
        run.stopping = metadata.deletion_timestamp - timedelta(seconds=metadata.deletion_grace_period_seconds)
    run.disruption = terminations.disruption_of(pod, now)
    if state.waiting and state.waiting.reason not in STARTING:
        run.waits_for = f"{state.waiting.reason}: {state.waiting.message}"
    if state.terminated:
        _record_exit(run, state.terminated, now)
    elif pod.status.phase in ("Failed", "Succeeded"):
        run.end, run.exit_code = terminations.last_change(pod, now), 0 if pod.status.phase == "Succeeded" else None
        run.exit = None if run.exit_code == 0 or run.stopping else Termination(run.end, terminations.FAILED)
    yield run


def _record_exit(run: ContainerRun, phase: ContainerStateDetail, now: datetime) -> None:
    run.end = max(run.start, _real_time(phase.finished_at) or (run.disruption.at if run.disruption else now))
    run.exit_code = phase.exit_code
    if run.stopping and run.stopping > run.end:
        run.stopping = None  # a pod that has ended is only being cleared away
    if run.disruption and run.disruption.at > run.end and run.disruption.state != terminations.FAILED:
        run.disruption = None
    message = f"Container {run.container} ended. Reason: {phase.reason or 'none'}, exit code {phase.exit_code}."
    if phase.reason == "OOMKilled" and phase.exit_code:
        run.exit = Termination(run.end, terminations.OUT_OF_MEMORY, message)
    elif phase.exit_code and not (run.stopping or run.disruption):
        run.exit = Termination(
            run.end, terminations.FAILED, f"{message} {phase.message}".strip() if not run.has_log else message
        )


def _real_time(moment: datetime | None) -> datetime | None:
    return moment if moment and moment.year >= NEVER_STARTED else None


def update_run(run: ContainerRun, seen: ContainerRun, node: KubernetesNode | None, now: datetime) -> None:
    run.has_log, run.is_previous, run.waits_for = run.has_log or seen.has_log, seen.is_previous, seen.waits_for
    run.aliases = seen.aliases or run.aliases
    run.log_from = run.log_from or seen.log_from
    if run.end is None:
        run.stopping, run.end, run.exit_code = seen.stopping, seen.end, seen.exit_code
        if not (seen.disruption and run.disruption and run.disruption.state == terminations.NODE_FAIL):
            run.disruption = seen.disruption
        run.exit = seen.exit
        if seen.exit_code is None:
            run.node_loss = terminations.node_loss_of(node, now) if node else run.node_loss
        elif seen.exit_code != LOST_EXIT and not (seen.disruption or seen.stopping):
            run.node_loss = None  # the container outlived the loss, and ended by itself
    if run.disruption and node:
        run.disruption = terminations.with_node_fault(run.disruption, node)
