"""A cluster of plain dictionaries, for what the recording does not hold. Times are seconds after noon."""

import json
from datetime import UTC, datetime, timedelta

from ingest.collectors.kubernetes.api import KubernetesError
from ingest.collectors.kubernetes.collector import KubernetesCollector
from ingest.collectors.poll_cycle import PollCycle
from ingest.collectors.state import CollectorState
from tests.ingest.collectors.kubernetes.kubelet import log_answer

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)


def at(seconds):
    return NOON + timedelta(seconds=seconds)


def said(type, seconds, reason="", message="", status="True"):
    return {"type": type, "status": status, "reason": reason, "message": message, "lastTransitionTime": at(seconds)}


def running(start):
    return {"running": {"startedAt": at(start)}}


def ended(start, end, code=1, reason="Error"):
    return {"terminated": {"startedAt": at(start), "finishedAt": at(end), "exitCode": code, "reason": reason}}


class Pretend:
    def __init__(self, folder):
        self.job = {"metadata": {"name": "train", "namespace": "ml", "uid": "j"}, "spec": {}, "status": {}}
        self.objects = {"jobs": {"train": self.job}, "pods": {}, "nodes": {}, "workloads": {}}
        self.logs = {}  # by pod, and whether it is the previous container's
        self.refusal, self.patches = None, []
        self.state = CollectorState(folder / "state.sqlite3")
        self.records, self.sent, self.gaps = {}, {}, {}

    def pod(self, name, state, *, index=0, node="gpu-1", taken=0, last=None, restarts=0, stopping=None, **status):
        labels = {"batch.kubernetes.io/job-completion-index": str(index)}
        metadata = {"name": name, "namespace": "ml", "uid": f"{name}-{taken}", "labels": labels}
        metadata |= {"ownerReferences": [{"kind": "Job", "uid": "j"}], "deletionTimestamp": stopping and at(stopping)}
        containers = [{"name": "proxy"}, {"name": "main", "resources": {"limits": {"nvidia.com/gpu": "8"}}}]
        statuses = [{"name": "main", "state": state, "lastState": last or {}, "restartCount": restarts}]
        self.objects["pods"][name] = {
            "metadata": metadata,
            "spec": {"nodeName": node, "containers": containers},
            "status": {"startTime": at(taken), "containerStatuses": statuses, **status},
        }

    def get(self, path, query):
        *_, name, resource = path.split("/")
        if resource == "log":
            if self.refusal:
                raise self.refusal
            return log_answer(self.logs.get((name, query["previous"] == "true"), []), query)
        answers = {
            "kueue.x-k8s.io": {"versions": [{"groupVersion": "kueue.x-k8s.io/v1beta1"}]},
            "v1beta1": {"resources": [{"name": "workloads"}]},
            **{kind: {"metadata": {}, "items": list(objects.values())} for kind, objects in self.objects.items()},
        }
        if resource not in answers:
            raise KubernetesError("Not found.", 404)
        return json.dumps(answers[resource], default=datetime.isoformat).encode()

    def patch(self, path, change):
        if self.refusal:
            raise self.refusal
        self.patches.append((path, change["spec"]["unschedulable"]))

    def look(self, seconds):
        """Returns each attempt so far as its state, start, end and nodes."""
        while True:
            cycle = self.cycle = PollCycle(self.state, at(seconds))
            KubernetesCollector(self)(cycle)
            for report in (report for report in cycle.batch.reports if "jobs" in report.path):
                self.records |= {record["start"]: record for record in map(json.loads, report.data.splitlines())}
            for piece in cycle.batch.pieces:
                self.sent[piece.log.path] = self.sent.get(piece.log.path, b"") + piece.data
            self.gaps |= {gap.path: gap.reason for gap in cycle.batch.gaps}
            if not cycle.unfinished:
                break
        return [
            (record["state"], _seconds(record["start"]), _seconds(record.get("end")), *record.get("nodes", ()))
            for record in self.records.values()
        ]

    def lines(self, path):
        return [line.partition(" ")[2] for line in self.sent[path].decode().splitlines()[1:]]


def _seconds(text):
    return text and (datetime.fromisoformat(text) - NOON).total_seconds()
