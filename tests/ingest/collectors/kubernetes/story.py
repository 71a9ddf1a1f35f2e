"""Six jobs and their troubles, and what the service must make of them."""

import time
from datetime import timedelta

from ingest.collectors.kubernetes.api import KubernetesClient
from ingest.collectors.kubernetes.nodes import set_cordon
from ingest.models import Attempt, Component, Node
from reliability.models import Outage
from tests.ingest.collectors.kubernetes.lab import ADMIN, JOBS, PODS, condition, until

CLIQUE = "7b968a6d-c8aa-45e1-9e07-e1e51be99c31.1"
TRACEBACK = ["Traceback (most recent call last):", '  File "train.py", line 9, in step', "KeyError: 'position_ids'"]
TRAINER = {"name": "trainer", "image": "train", "resources": {"limits": {"nvidia.com/gpu": "2"}}}
NOW = timedelta()


def owned_by(owner):
    keys = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
    return {"ownerReferences": [keys | {name: owner["metadata"][name] for name in ("name", "uid")}]}


def add_job(lab, name, nodes, restart="Never", **metadata):
    spec = {"completionMode": "Indexed", "completions": len(nodes), "parallelism": len(nodes)}
    spec |= {"backoffLimit": 0 if restart == "Never" else 6}
    spec["template"] = {"spec": {"restartPolicy": restart, "containers": [TRAINER]}}
    job = lab.call("POST", JOBS, {"metadata": {"name": name, **metadata}, "spec": spec})
    return job, start_pods(lab, name, nodes)


def start_pods(lab, job, nodes):
    pods = lab.new_pods(job, len(nodes))
    for pod, node in zip(pods, nodes, strict=True):
        lab.start(pod, node)
        lab.prints(pod, "Starting")
    return pods


def add_custom(lab, path, kind, name, **metadata):
    version = "/".join(path.split("/")[2:4])
    return lab.call("POST", path, {"apiVersion": version, "kind": kind, "metadata": {"name": name, **metadata}})


def has(lab, job, type):
    until(lambda: type in [one["type"] for one in lab.call("GET", f"{JOBS}/{job}")["status"].get("conditions", [])])


def tell(lab):
    """Yields wherever the collector looks, with how far its clock is ahead."""
    jobsets = lab.define("jobset.x-k8s.io", "v1alpha2", "JobSet")
    pytorchjobs = lab.define("kubeflow.org", "v1", "PyTorchJob")
    workloads = lab.define("kueue.x-k8s.io", "v1beta2", "Workload")
    for number in (1, 2, 3, 4):
        lab.add_node(f"gpu-{number}", 8, **({"nvidia.com/gpu.clique": CLIQUE} if number < 3 else {}))
    lab.add_node("cpu-1", 0)
    _, crash = add_job(lab, "crash", ["gpu-1", "gpu-2"])
    _, (oom,) = add_job(lab, "oom", ["gpu-3"], "OnFailure")
    job, (queued,) = add_job(lab, "queued", ["gpu-1"], labels={"kueue.x-k8s.io/queue-name": "research"})
    add_custom(lab, workloads, "Workload", "job-queued", **owned_by(job))
    jobset = add_custom(lab, jobsets, "JobSet", "set")
    _, (member,) = add_job(lab, "set-workers-0", ["gpu-2"], **owned_by(jobset))
    _, (unwanted,) = add_job(lab, "unwanted", ["gpu-2"])
    torch = add_custom(lab, pytorchjobs, "PyTorchJob", "torch")
    for role, node in (("master", "gpu-3"), ("worker", "gpu-4")):
        labels = {"training.kubeflow.org/replica-type": role, "training.kubeflow.org/replica-index": "0"}
        metadata = {"name": f"torch-{role}-0", "labels": labels, **owned_by(torch)}
        lab.call("POST", PODS, {"metadata": metadata, "spec": {"restartPolicy": "Never", "containers": [TRAINER]}})
        lab.start(metadata["name"], node)
        lab.prints(metadata["name"], "Starting")
    yield NOW

    time.sleep(2)
    init = "NCCL INFO comm 0x1 rank 1 nranks 2 cudaDev 0 nvmlDev 0 busId 3b000 commId 0x2 - Init COMPLETE"
    lab.prints(crash[1], f"crash-1:7:7 [0] {init}", *(f"[rank1]: {line}" for line in TRACEBACK))
    lab.exits(crash[1], 1)
    lab.is_deleted(crash[0])
    has(lab, "crash", "Failed")
    lab.prints(oom, "Loading the whole data set")
    lab.restarts(oom, 137, "OOMKilled")
    lab.prints(oom, "Starting again")
    evicted = condition("Evicted", "Preempted", "Preempted to accommodate a workload due to prioritization")
    lab.call("PATCH", f"{workloads}/job-queued", {"status": {"conditions": [evicted]}})
    lab.call("PATCH", f"{JOBS}/queued", {"spec": {"suspend": True}})
    lab.is_deleted(queued)
    full = "Pod ephemeral local storage usage exceeds the total limit of containers 10Gi. "
    lab.exits(member, 137, reason="Error", message=full)
    lab.call("PATCH", f"{PODS}/{member}/status", {"status": {"reason": "Evicted"}})
    lab.call("DELETE", f"{JOBS}/unwanted?propagationPolicy=Foreground")
    until(lambda: lab.call("GET", f"{PODS}/{unwanted}")["metadata"].get("deletionTimestamp"))
    lab.exits(unwanted, 143)
    lab.prints(
        "torch-master-0", *TRACEBACK[:2], "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer"
    )
    lab.exits("torch-master-0", 1)
    lab.call("PATCH", f"{pytorchjobs}/torch", {"status": {"conditions": [condition("Failed", "PyTorchJobFailed")]}})
    set_cordon(KubernetesClient(lab.kubeconfig(ADMIN)), "gpu-3", True, "Planned firmware update")
    yield NOW

    time.sleep(1)
    lost = condition("Ready", "NodeStatusUnknown", "Kubelet stopped posting node status.", "Unknown")
    lab.call("PATCH", "/api/v1/nodes/gpu-4/status", {"status": {"conditions": [lost]}})
    readmitted = condition("Evicted", "QuotaReserved", status="False")
    lab.call("PATCH", f"{workloads}/job-queued", {"status": {"conditions": [readmitted]}})
    lab.call("PATCH", f"{JOBS}/queued", {"spec": {"suspend": False}})
    (queued,) = start_pods(lab, "queued", ["gpu-2"])
    lab.call("DELETE", f"{JOBS}/set-workers-0?propagationPolicy=Background")
    add_job(lab, "set-workers-0", ["gpu-1"], **owned_by(jobset))
    yield NOW

    time.sleep(1)
    for job, pod in (("queued", queued), ("oom", oom)):
        lab.exits(pod, 0, "Completed")
        has(lab, job, "Complete")
    set_cordon(KubernetesClient(lab.kubeconfig(ADMIN)), "gpu-3", False)
    yield timedelta(minutes=2)


def check_outcome():
    attempts = {(one.job, one.number): one for one in Attempt.objects.all()}
    answers = {key: one.diagnosis.answer for key, one in attempts.items()}
    assert {key: (one.node_list, one.outcome, one.cause, answers[key].nodes) for key, one in attempts.items()} == {
        ("ml/crash", 1): ("gpu-[1-2]", "failed", "python_exception", ("gpu-2",)),
        ("ml/oom", 1): ("gpu-3", "failed", "host_out_of_memory", ("gpu-3",)),
        ("ml/oom", 2): ("gpu-3", "completed", "none", ()),
        ("ml/queued", 1): ("gpu-1", "preempted", "preemption", ()),
        ("ml/queued", 2): ("gpu-2", "completed", "none", ()),
        ("ml/set", 1): ("gpu-2", "failed", "scratch_limit", ("gpu-2",)),
        ("ml/set", 2): ("gpu-1", "running", "none", ()),
        ("ml/torch", 1): ("gpu-[3-4]", "failed", "node_failure", ("gpu-4",)),
        ("ml/unwanted", 1): ("gpu-2", "cancelled", "cancelled", ()),
    }
    queued = attempts["ml/queued", 1]
    assert (queued.account, queued.partition, attempts["ml/crash", 1].gpus) == ("ml", "research", 4)
    lives = [attempts["ml/oom", n].outputs.exclude(stream__path__contains="status").get().stream for n in (1, 2)]
    assert [(life.path.rpartition("/")[2], life.lines) for life in lives] == [
        ("trainer.0.log", 3),
        ("trainer.1.log", 2),
    ]
    assert dict(Node.objects.values_list("name", "gpus")) == {f"gpu-{number}": 8 for number in (1, 2, 3, 4)}
    assert sorted(Component.objects.values_list("name", "nodes__name")) == [(CLIQUE, "gpu-1"), (CLIQUE, "gpu-2")]
    outages = {(outage.node.name, outage.kind, outage.end is None) for outage in Outage.objects.all()}
    assert outages == {("gpu-3", "planned", False), ("gpu-4", "fault", True)}
