"""Against a real API server, with only the rights that deploy/ gives. FIRSTFAULT_TEST_RECORD=1 renews the recording."""

import os
import time
from datetime import UTC, datetime

import pytest
import yaml

from ingest.collectors.kubernetes.api import KubernetesClient, KubernetesError
from ingest.collectors.kubernetes.collector import KubernetesCollector
from ingest.collectors.kubernetes.nodes import set_cordon
from ingest.models import Attempt
from ingest.restarts.kubernetes import affinity_without
from ingest.restarts.messages import ExitStatus
from tests.ingest.collectors.kubernetes import story
from tests.ingest.collectors.kubernetes.lab import DEPLOY, JOBS, PODS, running_lab, until
from tests.ingest.collectors.kubernetes.recording import Recorder
from tests.ingest.collectors.wiring import Wire

pytestmark = pytest.mark.kubernetes


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with running_lab(tmp_path_factory.mktemp("kubernetes")) as lab:
        lab.apply("collector.yaml")
        lab.call("POST", "/api/v1/namespaces", {"metadata": {"name": "ml"}})
        yield lab


@pytest.fixture
def api(lab):
    return KubernetesClient(lab.collectors_kubeconfig())


def test_the_story(lab, api, cluster, tmp_path):
    wire, recorder = Wire(cluster, tmp_path), Recorder(api)

    for ahead in story.tell(lab):
        wire.now = datetime.now(UTC) + ahead
        recorder.lines.append({"now": wire.now.isoformat()})
        assert wire.run(KubernetesCollector(recorder)).errors == []

    if os.environ.get("FIRSTFAULT_TEST_RECORD"):
        recorder.save()
    story.check_outcome()


def test_a_watch_saves_the_last_lines_of_a_pod_that_is_gone_by_the_next_cycle(lab, api, cluster, tmp_path, monkeypatch):
    monkeypatch.setattr("ingest.collectors.kubernetes.cluster.PAGE_SIZE", 2)
    lab.add_node("gpu-9", 8)
    _, (pod,) = story.add_job(lab, "brief", ["gpu-9"])
    wire, collector = Wire(cluster, tmp_path), KubernetesCollector(api, ["ml"], watch=True)
    wire.run(collector)

    lab.prints(pod, *story.TRACEBACK)
    lab.exits(pod, 1)
    story.has(lab, "brief", "Failed")
    time.sleep(1)
    lab.call("DELETE", f"{JOBS}/brief?propagationPolicy=Background")
    until(lambda: lab.http.get(f"{PODS}/{pod}").status_code == 404)

    assert wire.run(collector).errors == []
    answer = Attempt.objects.get(job="ml/brief").diagnosis.answer
    assert (answer.outcome, answer.cause, answer.coverage[1].status) == ("failed", "python_exception", "present")


@pytest.mark.parametrize("path", ["/api/v1/secrets", "/api/v1/configmaps", "/api/v1/nodes/gpu-1/proxy/pods"])
def test_the_collector_may_read_nothing_else(api, path):
    with pytest.raises(KubernetesError, match="answered 403"):
        api.get(path, {})


def test_cordoning_needs_the_second_manifest_which_allows_no_more(lab, api):
    def is_refused(change, *arguments):
        try:
            change(*arguments)
        except KubernetesError as error:
            return error.status
        return False

    lab.add_node("gpu-8", 8)
    assert is_refused(set_cordon, api, "gpu-8", True) == 403

    lab.apply("allow-actions.yaml")
    labels = iter(range(1000))
    until(
        lambda: is_refused(api.patch, "/api/v1/nodes/gpu-8", {"metadata": {"labels": {"a": str(next(labels))}}}) == 422
    )
    for cordoned, annotations in ((True, {"firstfault/reason": "Xid 79"}), (False, None)):
        set_cordon(api, "gpu-8", cordoned, "Xid 79")
        node = lab.call("GET", "/api/v1/nodes/gpu-8")
        assert (node["spec"].get("unschedulable", False), node["metadata"].get("annotations")) == (
            cordoned,
            annotations,
        )


def test_the_example_job_is_retried_off_faulty_nodes_until_its_exit_status_says_to_stop(lab):
    job = yaml.safe_load((DEPLOY / "training-job.yaml").read_text())
    affinity = job["spec"]["template"]["spec"]["affinity"] = affinity_without(["gpu-6"])
    lab.add_node("gpu-7", 8)
    lab.call("POST", f"{JOBS}?fieldValidation=Strict", job)

    for status in (ExitStatus.RETRY, ExitStatus.STOP):
        (pod,) = lab.new_pods("train", 1)
        assert lab.call("GET", f"{PODS}/{pod}")["spec"]["affinity"] == affinity
        lab.start(pod, "gpu-7")
        lab.exits(pod, status)

    story.has(lab, "train", "Failed")
    assert lab.call("GET", f"{JOBS}/train")["status"]["conditions"][-1]["reason"] == "PodFailurePolicy"
