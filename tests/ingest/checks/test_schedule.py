import json
from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from ingest.collectors.messages import dated_path
from reliability.drains.exclusions import excluded_nodes
from reliability.models import AuditEntry, Incident
from tests.ingest.checks.stand_ins import BAD_MEMORY, PASSES, computed
from tests.ingest.node_files import sinfo
from tests.ingest.readers.examples import JOB_OUTPUT, SACCT
from tests.webapp.cli.running import run
from tests.webapp.people import with_token

NODES = ["gpu-01", "gpu-02", "gpu-03", "gpu-04"]
ADDRESS = "/api/v1/clusters/alpha/idle-checks/"


def test_suspects_go_first_the_cap_holds_and_each_node_waits_its_turn(cluster, send):
    send(cluster, {"hosts/gpu-04/diag.json": BAD_MEMORY})
    client, start = with_token("ingest", cluster), timezone.now()

    def due(hours, nodes=NODES):
        with time_machine.travel(start + timedelta(hours=hours)):
            return client.post(ADDRESS, {"nodes": nodes, "at_once": 2, "every_hours": 70}, "application/json").json()

    def end(node, status):
        outcomes = [{"node": node, "tool": "dcgmi diag", "status": status}]
        assert client.post(f"{ADDRESS}outcomes/", {"outcomes": outcomes}, "application/json").status_code == 200

    assert (due(0)["nodes"], due(0)["nodes"]) == (["gpu-04", "gpu-01"], [])
    for node in ("gpu-04", "gpu-01", "gpu-01", "gpu-02", "other"):
        end(node, "passed")
    assert AuditEntry.objects.filter(action="node.check_passed").count() == 2
    assert due(1)["nodes"] == ["gpu-02", "gpu-03"]
    end("gpu-02", "passed")
    assert due(2)["nodes"] == []
    assert due(11)["nodes"] == ["gpu-04", "gpu-03"]  # the check of gpu-03 never reported
    assert (due(69, NODES[:2])["nodes"], due(71, NODES[:2])["nodes"]) == ([], NODES[:2])
    assert "nodes[0]" in due(0, ["gpu-[1-9]"])["detail"]


@pytest.mark.processes
def test_idle_nodes_are_compared_and_the_bad_one_is_drained_excluded_and_audited(cluster, tools, command):
    tools.slurm(dict.fromkeys(NODES, "idle") | {"gpu-05": "idle~", "gpu-06": "mixed"}, busy="gpu-04")
    tools.prints("dcgmi", dict.fromkeys(NODES, PASSES))
    tools.prints("python", {node: computed(node, "b" if node == "gpu-02" else "a") for node in NODES})

    done = command("check", "idle", "--partition", "batch", "--python", "python", "--at-once", 9)

    assert (done.exit_code, tools.drained(), excluded_nodes(cluster)) == (3, ["gpu-02"], ["gpu-02"])
    ended = AuditEntry.objects.filter(action__startswith="node.check").exclude(action="node.check_started")
    assert sorted(ended.values_list("summary", flat=True)) == [
        "gpu-01 passed its check.",
        "gpu-02 failed its check.",
        "gpu-03 passed its check.",
        "gpu-04 could not be checked.",
    ]
    assert all("--immediate" in call and "--gres=gpu:2" in call and "ff_" not in call for call in tools.calls("srun"))
    assert "No idle node is due" in command("check", "idle", "--partition", "batch").stdout


@pytest.mark.processes
def test_a_job_that_its_check_stops_is_diagnosed_as_that_nodes_fault(tools, tmp_path):
    tools.slurm({})
    tools.prints("dcgmi", {"gpu-01": PASSES, "gpu-02": BAD_MEMORY})

    done = run("check", "job", env={"SLURM_JOB_NODELIST": "gpu-01,gpu-02"})
    (tmp_path / "slurm-7.out").write_text(done.output)
    [attempt] = json.loads(run("diagnose", tmp_path / "slurm-7.out", "--outcome=failed", "--format=json").stdout)[
        "attempts"
    ]

    assert done.exit_code == 3
    assert (attempt["recovery"]["retry"], attempt["recovery"]["exclude"]) == (True, ["gpu-02"])


def test_the_drain_and_the_report_that_follows_it_are_one_incident(cluster, send):
    drained = timezone.now().replace(microsecond=0) - timedelta(minutes=5)
    reason = "firstfault check: gpu-01 failed the fixed computation."
    report = dated_path("gpu-01", "computation", drained + timedelta(seconds=20))
    send(cluster, {"sinfo.txt": sinfo(drained, "drained", reason=reason), report: computed("gpu-01", "a", "b", "a")})

    assert [incident.cause for incident in Incident.objects.all()] == ["silent_data_corruption"]


def test_a_check_that_fails_after_an_owners_bug_does_not_take_the_blame(cluster, send):
    report = {"hosts/gpu-01/computation-20260227T144600Z.txt": computed("gpu-01", "a", "b", "a")}
    send(cluster, {"sacct.txt": SACCT, "slurm-41.out": JOB_OUTPUT} | report)

    assert cluster.attempts.get().verdict.sub_domain == "application"
