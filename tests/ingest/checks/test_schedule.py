import json
from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from reliability.drains.exclusions import excluded_nodes
from reliability.models import AuditEntry
from tests.ingest.checks.stand_ins import BAD_MEMORY, PASSES, computed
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
