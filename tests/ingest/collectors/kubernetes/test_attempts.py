import pytest

from ingest.collectors.kubernetes.collector import KubernetesCollector
from ingest.models import Attempt
from tests.ingest.collectors.kubernetes.pretend import at, ended, running, said
from tests.ingest.collectors.wiring import Wire


def two_pods(k8s):
    k8s.pod("a", running(0))
    k8s.pod("b", running(0), index=1, node="gpu-2")
    assert k8s.look(10) == [("RUNNING", 0, None, "gpu-1", "gpu-2")]


def test_ranks_that_restart_one_after_another_make_one_new_attempt(k8s):
    two_pods(k8s)
    k8s.pod("a", running(110), last=ended(0, 100), restarts=1)
    k8s.look(120)
    k8s.pod("b", running(710), last=ended(0, 700, 134), restarts=1, index=1, node="gpu-2")

    assert k8s.look(720) == [("FAILED", 0, 100, "gpu-1", "gpu-2"), ("RUNNING", 110, None, "gpu-1", "gpu-2")]


def test_a_rank_that_outlived_a_restart_can_end_the_next_attempt(k8s):
    two_pods(k8s)
    k8s.pod("a", running(110), last=ended(0, 100), restarts=1)
    k8s.look(120)
    k8s.look(2000)
    k8s.pod("b", running(3010), last=ended(0, 3000, 137, "OOMKilled"), restarts=1, index=1, node="gpu-2")

    assert [attempt[:3] for attempt in k8s.look(3020)] == [
        ("FAILED", 0, 100),
        ("OUT_OF_MEMORY", 110, 3000),
        ("RUNNING", 3010, None),
    ]


def test_a_container_that_waits_to_be_restarted_is_counted_once(k8s):
    k8s.pod("a", {"waiting": {"reason": "CrashLoopBackOff"}}, last=ended(0, 5))
    k8s.look(10)
    k8s.pod("a", running(20), last=ended(0, 5), restarts=1)

    assert k8s.look(30) == [("FAILED", 0, 5, "gpu-1"), ("RUNNING", 20, None, "gpu-1")]


def test_history_is_read_from_the_pods_that_are_left(k8s):
    k8s.pod("a", ended(0, 50), phase="Failed")
    k8s.pod("b", ended(60, 90, 0), taken=60, node="gpu-2", phase="Succeeded")
    k8s.job["status"]["conditions"] = [said("Complete", 91)]

    assert k8s.look(5000) == [("FAILED", 0, 50, "gpu-1"), ("COMPLETED", 60, 90, "gpu-2")]
    k8s.look(5010)
    assert k8s.cycle.batch.reports == []


def test_tasks_that_follow_each_other_are_one_attempt_on_the_gpus_of_one(k8s):
    k8s.pod("a", ended(0, 50, 0), phase="Succeeded")
    k8s.look(55)
    k8s.pod("b", running(60), taken=60)

    assert k8s.look(70) == [("RUNNING", 0, None, "gpu-1")]
    assert [record["gpus"] for record in k8s.records.values()] == [8]


def test_a_job_whose_pods_are_gone_is_kept_with_a_gap(k8s):
    k8s.job["status"] = {"startTime": at(0), "conditions": [said("Failed", 600, "DeadlineExceeded")]}

    assert k8s.look(5000) == [("TIMEOUT", 0, 600)]
    assert k8s.gaps == {"ml/train": "Its pods were deleted before they were seen."}


def test_a_job_that_waits_has_no_attempt(k8s):
    k8s.job["spec"]["suspend"] = True

    assert k8s.look(10) == []


@pytest.mark.parametrize(
    ("reason", "state"),
    [
        ("Preempted", "PREEMPTED"),
        ("ClusterQueueStopped", "PREEMPTED"),
        ("NodeFailures", "NODE_FAIL"),
        ("PodsReadyTimeout", "FAILED"),
        ("Deactivated", "CANCELLED"),
        ("DeactivatedDueToMaximumExecutionTimeExceeded", "TIMEOUT"),
    ],
)
def test_kueues_reason_decides_and_not_the_exits_that_follow(k8s, reason, state):
    two_pods(k8s)
    metadata = {"uid": "w", "ownerReferences": [{"kind": "Job", "uid": "j"}]}
    k8s.objects["workloads"]["w"] = {"metadata": metadata, "status": {"conditions": [said("Evicted", 100, reason)]}}
    k8s.pod("a", ended(0, 130, 137), stopping=100)
    k8s.pod("b", ended(0, 101, 1), index=1, node="gpu-2", stopping=100)

    assert k8s.look(140) == [(state, 0, 130, "gpu-1", "gpu-2")]
    assert f"Kueue: Evicted: {reason}" in k8s.sent["ml/train/status.log"].decode()


def test_a_preempted_pod_explains_its_peers_failure(k8s):
    two_pods(k8s)
    k8s.pod("a", ended(0, 101, 143), stopping=100, conditions=[said("DisruptionTarget", 100, "PreemptionByScheduler")])
    k8s.pod("b", ended(0, 102), index=1, node="gpu-2")
    k8s.job["status"]["conditions"] = [said("Failed", 103, "BackoffLimitExceeded")]

    assert k8s.look(110)[0][0] == "PREEMPTED"


def test_a_suspension_between_two_looks_still_ends_the_attempt(k8s):
    k8s.pod("a", running(0))
    k8s.look(10)
    del k8s.objects["pods"]["a"]
    k8s.pod("b", running(60), taken=60, node="gpu-2")
    k8s.job["status"]["conditions"] = [said("Suspended", 59, "JobResumed", status="False")]

    assert k8s.look(70) == [("CANCELLED", 0, 10, "gpu-1"), ("RUNNING", 60, None, "gpu-2")]


def test_a_job_that_vanished_unseen_has_no_known_outcome(k8s):
    two_pods(k8s)
    k8s.objects |= {"pods": {}, "jobs": {}}

    assert k8s.look(900)[0][:3] == ("UNKNOWN", 0, 10)
    assert list(k8s.state.items("kubernetes-job", object)) == []


def test_a_node_that_answers_again_is_not_blamed(k8s):
    node = k8s.objects["nodes"]["gpu-1"] = {"metadata": {"name": "gpu-1", "uid": "n"}}
    k8s.pod("a", running(0))
    node["status"] = {"conditions": [said("Ready", 20, status="Unknown")]}
    k8s.look(30)
    node["status"] = {"conditions": [said("Ready", 40)]}
    k8s.pod("a", ended(0, 45))

    assert k8s.look(50)[0][0] == "FAILED"


@pytest.mark.parametrize(
    ("state", "status", "cause"),
    [
        ({}, {"reason": "UnexpectedAdmissionError", "message": "Allocate failed due to x"}, "device_plugin"),
        ({"waiting": {"reason": "ImagePullBackOff", "message": "Back-off"}}, {}, "container_download_failed"),
        (ended(0, 50, 137), {"reason": "Evicted", "message": "The node was low on resource: memory."}, "node_pressure"),
        (ended(0, 50, 139), {}, "segmentation_fault"),
        (ended(0, 50, 137), {}, "killed"),
        (ended(0, 50, 1), {}, "unknown"),
    ],
)
def test_what_kubernetes_says_of_a_pod_is_diagnosed(k8s, cluster, tmp_path, state, status, cause):
    k8s.pod("a", state, phase="Failed", **status)
    k8s.job["status"]["conditions"] = [said("Failed", 60)]
    wire = Wire(cluster, tmp_path)
    wire.now = at(70)

    wire.run(KubernetesCollector(k8s))

    assert Attempt.objects.get().cause == cause


@pytest.mark.parametrize(
    ("ready", "verdict"),
    [
        (said("Ready", 20, "KubeletNotReady", "PLEG is not healthy", "False"), ("system_software", ("gpu-1",))),
        (said("Ready", 340), ("hardware", ("gpu-1",))),
        (said("Ready", -9000), ("scheduler", ())),
    ],
    ids=["not ready", "ready again since", "tainted by a person"],
)
def test_a_taints_eviction_is_a_preemption_only_if_the_node_was_ready(k8s, cluster, tmp_path, ready, verdict):
    k8s.objects["nodes"]["gpu-1"] = {"metadata": {"name": "gpu-1", "uid": "n"}, "status": {"conditions": [ready]}}
    evicted = said("DisruptionTarget", 320, "DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint")
    k8s.pod("a", ended(0, 325, 143), stopping=320, conditions=[evicted])
    wire = Wire(cluster, tmp_path)
    wire.now = at(350)

    wire.run(KubernetesCollector(k8s))

    answer = Attempt.objects.get().diagnosis.answer
    assert (answer.sub_domain, answer.suspect_nodes) == verdict
