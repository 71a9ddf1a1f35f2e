"""The attempts of a Kubernetes job. A new attempt begins when an interrupted container is replaced."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import accumulate

from more_itertools import map_reduce
from msgspec import Struct

from ingest.collectors.kubernetes import terminations
from ingest.collectors.kubernetes.cluster import ClusterSnapshot
from ingest.collectors.kubernetes.containers import ContainerRun, runs_of, update_run
from ingest.collectors.kubernetes.objects import PodOwner
from ingest.collectors.kubernetes.terminations import Termination

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
MAX_ID_LENGTH = 128
SECOND = timedelta(seconds=1)
# This is long enough for a node to be marked as lost. The pods on a lost node never report their end.
WAIT_FOR_PODS = timedelta(seconds=90)
# A container that outlives a peer's restart by more than NCCL's time-out was not taken down by that restart.
RESTART_WINDOW = timedelta(minutes=12)


class KubernetesAttempt(Struct):
    start: datetime
    submit: datetime | None = None  # only the first attempt has one, because attempts are told apart by it
    stop: Termination | None = None  # of the whole job
    end: datetime | None = None


class KubernetesJobRecord(Struct, omit_defaults=True, kw_only=True):
    """The documented JSON job record."""

    job: str
    state: str
    name: str
    account: str
    partition: str = ""
    submit: datetime | None = None
    start: datetime
    end: datetime | None = None
    nodes: list[str] = []
    gpus: int | None = None
    exit_code: int | None = None
    failed_node: str = ""


class KubernetesJob(Struct):
    id: str
    namespace: str
    name: str
    queue: str
    attempt: KubernetesAttempt | None = None  # the latest
    runs: dict[str, ContainerRun] = {}
    finished: bool = False

    @classmethod
    def of(cls, owner: PodOwner) -> "KubernetesJob":
        metadata = owner.metadata
        queue = metadata.labels.get(QUEUE_LABEL, "")
        return cls(job_id(metadata.namespace, metadata.name), metadata.namespace, metadata.name, queue)

    def own_runs(self) -> list[ContainerRun]:
        return [run for run in self.runs.values() if self.attempt and run.attempt == self.attempt.start]


def job_id(namespace: str, name: str) -> str:
    if len(whole := f"{namespace}/{name}") > MAX_ID_LENGTH:
        return f"{whole[: MAX_ID_LENGTH - 9]}-{hashlib.sha256(whole.encode()).hexdigest()[:8]}"
    return whole


def update_job(
    job: KubernetesJob, uid: str, snapshot: ClusterSnapshot, now: datetime
) -> Iterator[tuple[KubernetesJobRecord, Termination | None]]:
    """Bring the job up to date.

    Yields the attempts that have ended, each with its termination, then any running one.
    """
    owner = snapshot.owners.get(uid)
    new = _observe(job, uid, snapshot, now)
    if owner and (attempt := job.attempt) and not (attempt.stop or attempt.end):
        attempt.stop = _missed_suspension(job, attempt, owner, uid in snapshot.workloads)
    by_slot = defaultdict(list, map_reduce(job.runs.values(), lambda run: run.slot))
    for run in sorted(new, key=lambda run: (run.start, run.key)):
        if job.attempt is None:
            job.attempt = KubernetesAttempt(run.start, owner.metadata.creation_timestamp if owner else None)
        elif _begins_new_attempt(job.attempt, run, by_slot[run.slot]):
            if not job.attempt.end:
                yield _close(job, job.attempt, run.start)
            job.attempt = KubernetesAttempt(max(run.start, (job.attempt.end or run.start) + SECOND))
        run.attempt = run.begun_in = job.attempt.start
        job.runs[run.key] = run
        by_slot[run.slot].append(run)
    stop = terminations.termination_of_owner(owner, snapshot.workloads.get(uid), now) if owner else None
    gone = owner is None or uid in snapshot.deleted
    if gone and not stop:
        stop = Termination(now, terminations.CANCELLED, "Deleted") if owner else Termination(now, terminations.UNKNOWN)
    job.finished = gone or (owner is not None and terminations.is_finished(owner))
    if job.attempt is None and owner and stop and terminations.is_finished(owner):
        created = owner.metadata.creation_timestamp
        job.attempt = KubernetesAttempt(min(owner.status.start_time or created or stop.at, stop.at), created)
    if (attempt := job.attempt) and not attempt.end:
        # An eviction from before the attempt may still show for a moment after the job is admitted again.
        attempt.stop = attempt.stop or (stop if stop and (job.finished or stop.at >= attempt.start) else None)
        for run in job.runs.values():
            if now - attempt.start > RESTART_WINDOW and not (run.end or run.interrupted_at):
                run.attempt, run.attempt_end = attempt.start, None
        yield _close(job, attempt, now) if _is_over(job, attempt, now) else (_record(job, attempt, "RUNNING"), None)


def _observe(job: KubernetesJob, uid: str, snapshot: ClusterSnapshot, now: datetime) -> list[ContainerRun]:
    """Update the job's container runs from the snapshot. Returns the runs that are new."""
    # A JobSet that restarts deletes its Jobs first, and their pods then have no owner.
    uids = {*(pod.metadata.uid for pod in snapshot.pods.get(uid, ())), *(run.pod_uid for run in job.runs.values())}
    shown = {
        run.key: run for one in uids & snapshot.pods_by_uid.keys() for run in runs_of(snapshot.pods_by_uid[one], now)
    }
    new = [run for key, run in shown.items() if key not in job.runs]
    for run in (*job.runs.values(), *new):
        if seen := shown.get(run.key):
            update_run(run, seen, snapshot.nodes.get(run.node), now)
        run.is_gone = seen is None or run.pod_uid in snapshot.deleted
        if run.end is None and run.is_gone:
            run.end = max(run.start, run.interrupted_at or run.read_at or now)
    own = {run.key for run in job.own_runs()}
    job.runs = {key: run for key, run in job.runs.items() if key in shown or key in own or not run.read_whole}
    return new


def _missed_suspension(
    job: KubernetesJob, attempt: KubernetesAttempt, owner: PodOwner, queued: bool
) -> Termination | None:
    """The job may have been stopped and admitted again between two poll cycles."""
    resumed, stops = terminations.resumed_at(owner), [at for run in job.own_runs() if (at := run.interrupted_at)]
    if resumed and resumed > attempt.start + SECOND and stops:
        return Termination(
            min(resumed, *stops), terminations.PREEMPTED if queued else terminations.CANCELLED, "Suspended, and resumed"
        )
    return None


def _begins_new_attempt(attempt: KubernetesAttempt, run: ContainerRun, in_its_slot: Sequence[ContainerRun]) -> bool:
    if attempt.end:
        return run.start >= attempt.end or run.number > 0
    if attempt.stop and run.start > attempt.stop.at:
        return True
    return any(old.attempt == attempt.start and (at := old.interrupted_at) and at <= run.start for old in in_its_slot)


def _is_over(job: KubernetesJob, attempt: KubernetesAttempt, now: datetime) -> bool:
    runs = job.own_runs()
    ended = all(run.end for run in runs)
    if attempt.stop:
        return ended or now - attempt.stop.at > WAIT_FOR_PODS
    return ended and not all(run.succeeded for run in runs)


def _close(
    job: KubernetesJob, attempt: KubernetesAttempt, latest: datetime
) -> tuple[KubernetesJobRecord, Termination | None]:
    runs, stop = job.own_runs(), attempt.stop
    times = [
        *(run.end or run.interrupted_at for run in runs),
        stop.at if stop and not all(r.end for r in runs) else None,
    ]
    last = max(filter(None, times), default=stop.at if stop else latest)
    attempt.end = max(attempt.start, min(last, latest))
    state, cause = _state(runs, stop)
    for run in runs:
        run.attempt_end = attempt.end
    record = _record(job, attempt, state)
    record.end, record.exit_code = attempt.end, cause.exit_code if cause else None
    record.failed_node = cause.node if cause and state == terminations.NODE_FAIL else ""
    return record, stop


def _state(runs: Sequence[ContainerRun], stop: Termination | None) -> tuple[str, ContainerRun | None]:
    """The attempt's state, and the container run that caused it.

    The first failure decides, unless a node was lost or a container ran out of memory. A plain failure may be only a
    peer's complaint about those.
    """
    if stop and stop.state == terminations.COMPLETED:
        return stop.state, None
    causes = [(one, run) for run in runs for one in (run.node_loss, run.exit, run.disruption) if one]
    # Kubernetes declares a failure after its cause; any other stop is itself the cause of what follows.
    if stop and stop.state not in (terminations.FAILED, terminations.NODE_FAIL, terminations.UNKNOWN):
        causes = [(one, run) for one, run in causes if one.at < stop.at]
    if causes:
        decisive = (terminations.NODE_FAIL, terminations.OUT_OF_MEMORY)
        first, run = min(causes, key=lambda c: (c[0].state not in decisive, c[0].at, c[0].state == terminations.FAILED))
        if first.state in decisive or not (stop and stop.state == terminations.NODE_FAIL):
            return first.state, run
    if stop:
        return stop.state, None
    return terminations.CANCELLED if any(run.stopping for run in runs) else terminations.UNKNOWN, None


def _record(job: KubernetesJob, attempt: KubernetesAttempt, state: str) -> KubernetesJobRecord:
    def takes_part(run: ContainerRun) -> bool:
        return run.attempt == attempt.start or (not run.interrupted_at and (run.end is None or run.end > attempt.start))

    runs = sorted(filter(takes_part, job.runs.values()), key=lambda run: (run.slot, run.start, run.pod))
    # Pods that follow one another do not hold their GPUs at the same time.
    changes = sorted([*((run.start, run.gpus) for run in runs), *((r.end + SECOND, -r.gpus) for r in runs if r.end)])
    return KubernetesJobRecord(
        job=job.id,
        state=state,
        name=job.name,
        account=job.namespace,
        partition=job.queue,
        submit=attempt.submit,
        start=attempt.start,
        nodes=list(dict.fromkeys(run.node for run in runs)),
        gpus=max(accumulate(change for _, change in changes), default=0) or None,
    )
