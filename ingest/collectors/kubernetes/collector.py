"""The Kubernetes collector: what it does in each poll cycle, and how it cordons a node."""

from collections.abc import Sequence
from datetime import datetime

import msgspec

from attribution.hostlist import short_host
from ingest.collectors.kubernetes.api import KubernetesClient, KubernetesError
from ingest.collectors.kubernetes.attempts import KubernetesJob, KubernetesJobRecord, update_job
from ingest.collectors.kubernetes.cluster import ClusterSnapshot, ClusterWatcher
from ingest.collectors.kubernetes.logs import PodLogReader, log_of, written_at
from ingest.collectors.kubernetes.nodes import report_nodes, set_cordon
from ingest.collectors.kubernetes.terminations import COMPLETED, Termination
from ingest.collectors.loop import ActionError
from ingest.collectors.messages import ActionOrder, EvidenceGap, FollowedLog
from ingest.collectors.poll_cycle import PollCycle

_JOB, _DONE, _SENT = "kubernetes-job:", "kubernetes-done:", "kubernetes-sent:"
MAX_STATUS_LENGTH = 1000


class KubernetesCollector:
    def __init__(self, api: KubernetesClient, namespaces: Sequence[str] = (), *, watch: bool = False) -> None:
        self._api, self._logs = api, PodLogReader(api)
        self._nodes: list[str] | None = None
        self._cluster = ClusterWatcher(api, namespaces, watch=watch, on_pod=self._logs.save_tail)

    def __call__(self, cycle: PollCycle) -> None:
        with self._cluster.snapshot() as snapshot:
            self._nodes = list(snapshot.nodes)
            report_nodes(cycle, snapshot.nodes)
            jobs = _open_jobs(cycle, snapshot)
            records = [record for uid, job in jobs.items() for record in _changed_records(cycle, job, uid, snapshot)]
            if records:
                path = f"kubernetes/jobs-{cycle.now:%Y%m%dT%H%M%SZ}.json"
                cycle.report(path, b"".join(msgspec.json.encode(record) + b"\n" for record in records))
            self._logs.read(cycle, list(jobs.values()))
            for uid, job in jobs.items():
                _save_job(cycle, job, uid)

    def handle_action(self, order: ActionOrder) -> str | None:
        """A drain is a cordon. As with a drain in Slurm, what runs on the node goes on."""
        if self._nodes is None:
            return None  # no cycle has reached the cluster yet
        names = [name for name in self._nodes if short_host(name) == order.node]
        if len(names) != 1:
            raise ActionError(f"Kubernetes has {'several nodes' if names else 'no node'} named {order.node}.")
        try:
            set_cordon(self._api, names[0], order.kind == "drain", order.reason)
        except KubernetesError as error:
            advice = " Apply deploy/kubernetes/allow-actions.yaml." if error.status == 403 else ""
            raise ActionError(f"{error}{advice}") from error
        return f"{'Cordoned' if order.kind == 'drain' else 'Uncordoned'} {names[0]}."


def _open_jobs(cycle: PollCycle, snapshot: ClusterSnapshot) -> dict[str, KubernetesJob]:
    jobs = {name.removeprefix(_JOB): job for name, job in cycle.state.items(_JOB, KubernetesJob)}
    done = {name.removeprefix(_DONE) for name, _ in cycle.state.items(_DONE, bool)}
    for uid in done - snapshot.owners.keys():
        cycle.state.delete(_DONE + uid)
    return jobs | {
        uid: KubernetesJob.of(owner) for uid, owner in snapshot.owners.items() if uid not in jobs and uid not in done
    }


def _changed_records(
    cycle: PollCycle, job: KubernetesJob, uid: str, snapshot: ClusterSnapshot
) -> list[KubernetesJobRecord]:
    """Update the job, and send what Kubernetes said about it. Returns the job records that have changed."""
    changed = []
    for record, stop in update_job(job, uid, snapshot, cycle.now.replace(microsecond=0)):
        if cycle.state.get(_SENT + uid, KubernetesJobRecord) != record:
            cycle.state.put(_SENT + uid, record)
            changed.append(record)
        if record.end and not job.runs:
            cycle.gap(
                EvidenceGap(job.id, f"{job.namespace}/{job.name}", "Its pods were deleted before they were seen.")
            )
        elif record.end and stop and stop.message and stop.state != COMPLETED:
            log = FollowedLog(f"{job.namespace}/{job.name}/status.log", job.id, start=record.start)
            _send_status_line(cycle, log, min(stop.at, record.end), stop.message, record.end)
    for run in job.runs.values():
        waiting = (
            Termination(run.start, "", f"Container {run.container} waits. {run.waits_for}") if run.waits_for else None
        )
        for termination in filter(
            None, (waiting, run.node_loss if run.attempt_end else None, run.disruption, run.exit)
        ):
            if termination.message and (prefix := termination.message[:60]) not in run.sent_messages:
                run.sent_messages += (prefix,)
                _send_status_line(
                    cycle,
                    log_of(job, run, f".status{len(run.sent_messages)}"),
                    termination.at,
                    termination.message,
                    written_at(run),
                )
    return changed


def _send_status_line(cycle: PollCycle, log: FollowedLog, at: datetime, message: str, until: datetime | None) -> None:
    """Kubernetes's status messages are evidence too. The rules read them as they read a launcher's lines."""
    line = f"{at:%Y-%m-%dT%H:%M:%SZ} kubernetes: {' '.join(message.split())[:MAX_STATUS_LENGTH]}\n"
    cycle.append(log, line.encode(), last=True, written_at=until or at)
    cycle.forget_log(log)


def _save_job(cycle: PollCycle, job: KubernetesJob, uid: str) -> None:
    running, unread = job.attempt and not job.attempt.end, [run for run in job.runs.values() if not run.read_whole]
    if running and all(run.read_at == cycle.now for run in unread):
        cycle.watching.append(job.id)
    if running or unread or not job.finished:
        cycle.state.put(_JOB + uid, job)
        return
    cycle.state.put(_DONE + uid, True)
    cycle.state.delete(_JOB + uid)
    cycle.state.delete(_SENT + uid)
    cycle.forget_job(job.id)
