import subprocess
import sys
from pathlib import Path
from time import time

import pytest

from attribution.ruleset import load_rules
from ingest.checks.programs import run_program
from ingest.checks.slurm import REASON
from ingest.collectors.node import send_check_results
from ingest.readers.health import dcgmi_results
from reliability.drains.exclusions import excluded_nodes
from reliability.models import CheckResult
from tests.ingest.checks.stand_ins import BAD_MEMORY, PASSES, WRONG_SETTING, computed, diag, nccl
from tests.webapp.cli.running import run

PROLOG = Path(__file__).parents[3] / "deploy/slurm/check-prolog.sh"


@pytest.mark.parametrize(
    ("output", "status", "said"),
    [
        (PASSES, 0, "gpu-01 passed dcgmi diag."),
        (WRONG_SETTING, 226, "had no clear result in dcgmi diag. memory: Fail. Persistence mode"),
        (diag("Skip"), 0, "could not run dcgmi diag. It reported no test."),
        ('{"DCGM Diagnostic": {"runtime_error": "A diag is running."}}', 217, "could not run dcgmi diag. A diag is"),
        (
            "Error: unable to establish a connection\x1b[2J",
            255,
            "exited with 255. Error: unable to establish a connection [2J",
        ),
        (BAD_MEMORY[:200], 137, "could not run"),
        (None, 0, "dcgmi is not installed."),
    ],
)
def test_only_a_fault_in_the_report_fails_a_node(tools, output, status, said):
    if output:
        tools.prints("dcgmi", output, status)

    done = run("check", "node")

    assert (done.exit_code, said in done.stdout) == (0, True)


def test_the_command_fails_a_node_for_just_the_findings_that_the_server_would():
    findings = {*dcgmi_results.BY_ERROR_ID.values(), *(name for _, name in dcgmi_results.BY_WORDS)}

    assert {name for name in findings if load_rules().findings[name].suspects_node} == dcgmi_results.NODE_FAULTS


def test_a_failed_check_is_filed_and_excludes_the_node(cluster, tools, command):
    tools.prints("dcgmi", BAD_MEMORY, 226)

    done = command("check", "node")

    assert (done.exit_code, tools.calls("dcgmi")) == (3, ["diag --run 1 --json"])
    assert excluded_nodes(cluster) == ["gpu-01"]


def test_the_long_checks_reports_reach_the_server_through_the_node_collector(
    cluster, tools, wire, tmp_path, monkeypatch
):
    tools.prints("dcgmi", PASSES)
    tools.prints("all_reduce_perf", "NCCL version 2.27\n" + nccl("gpu-01"))
    tools.prints("python", computed("gpu-01", "a", "b", "a"))
    (results := tmp_path / "results").mkdir()
    monkeypatch.setattr("ingest.collectors.node.SETTLE_SECONDS", 0)

    done = run("check", "node", "--long", "--python", "python", "--results", results)
    wire.run(lambda cycle: send_check_results(cycle, "gpu-01", results))

    assert (done.exit_code, tools.calls("dcgmi")) == (3, ["diag --run 3 --json"])
    assert (CheckResult.objects.get().value, excluded_nodes(cluster), cluster.streams.count()) == (400, ["gpu-01"], 3)


@pytest.mark.parametrize(
    ("output", "exit_code"),
    [
        (nccl("gpu-01").replace("0 OK", "4 FAILED"), 3),
        ("gpu-01: Test CUDA failure common.cu:941 'CUDA driver version is insufficient'\n", 0),
    ],
)
def test_nccl_tests_fail_a_node_only_by_wrong_values(cluster, tools, command, output, exit_code):
    tools.prints("all_reduce_perf", output, 1)

    assert command("check", "node", "--long").exit_code == exit_code
    assert (bool(excluded_nodes(cluster)), cluster.attempts.count()) == (bool(exit_code), 0)


def test_reports_that_cannot_be_filed_are_kept(tools, tmp_path):
    tools.prints("dcgmi", BAD_MEMORY, 226)

    done = run("check", "node", "--results", tmp_path / "missing")

    [kept] = tmp_path.glob("firstfault-check-*/hosts/gpu-01/dcgmi-*.txt")
    assert (done.exit_code, kept.read_text(), str(kept.parents[2]) in done.stderr) == (3, BAD_MEMORY, True)


@pytest.mark.parametrize(
    ("earlier", "meanwhile", "exit_code", "drained"),
    [
        ("gpu-08|{now}|Fan\ngpu-09|{yesterday}|firstfault check: x\n", "", 3, ["gpu-08", "gpu-09", "gpu-01"]),
        ("gpu-09|{now}|firstfault check: x\n", "", 4, ["gpu-09"]),
        ("", "gpu-09|{now}|firstfault check: x\n", 4, ["gpu-09"]),
        ("gpu-01|{now}|Fan\n", "", 3, ["gpu-01"]),
    ],
)
def test_drains_stop_at_the_cap(tools, earlier, meanwhile, exit_code, drained):
    tools.prints("dcgmi", BAD_MEMORY, 226)
    tools.slurm({})
    for name, text in {"drained": earlier, "meanwhile": meanwhile}.items():
        (tools.folder / name).write_text(text.format(now=int(time()), yesterday=int(time()) - 86400))

    assert (run("check", "node", "--drains-per-hour", 1).exit_code, tools.drained()) == (exit_code, drained)


@pytest.mark.parametrize(
    ("restarts", "may_requeue", "partition", "obstacle"),
    [
        (0, 1, "gpu-[01-04]", ""),
        (2, 1, "gpu-[01-04]", "restarted 2 times"),
        (0, 0, "gpu-[01-04]", "may not requeue"),
        (0, 1, "gpu-[01-02]", "Too few working nodes"),
    ],
)
def test_past_the_cap_on_drains_the_job_is_requeued_without_the_node(
    tools, monkeypatch, restarts, may_requeue, partition, obstacle
):
    tools.prints("dcgmi", BAD_MEMORY, 226)
    tools.script("sinfo", f'case "$*" in *DRAIN*) echo "gpu-09|{time():.0f}|{REASON}x";; *) echo {partition};; esac')
    tools.script("sbatch", "")
    tools.script("scontrol", "grep -v quit >> $0.calls")
    # The last task of an array has the array's own id.
    answers = f"""*%A*) printf '8 7_0\\n7 7_1\\n';;
        *--Format*) printf '%s\\037' {restarts} 1700000000 gpu-[01-02] 1 {may_requeue} /;;
        *%n*) printf '%s\\037' '' gpu-09 gres:gpu:8 train 2 llm normal '' '';;
        *) printf '%s\\037' RUNNING gpu-09;;"""
    tools.script("squeue", f'case "$*" in {answers} esac')
    monkeypatch.setenv("SLURM_JOB_ID", "7")

    done = run("check", "node", "--drains-per-hour", 1, "--max-requeues", 2)

    requests = [] if obstacle else ["requeue 7_1", "update JobId=7_1 ExcNodeList=gpu-[01,09]"]
    assert (done.exit_code, tools.calls("scontrol"), obstacle in done.stderr) == (4, requests, True)


@pytest.mark.parametrize(("status", "fails"), [(0, False), (1, False), (2, False), (3, True), (4, False), (127, False)])
def test_the_prolog_fails_only_for_a_node_that_was_drained(tools, tmp_path, status, fails):
    tools.prints("firstfault", "", status)
    tools.script("logger", "")
    variables = {"PATH": str(tools.folder), "SLURM_JOB_GPUS": "0", "FIRSTFAULT_RESULTS": str(tmp_path)}

    assert bool(subprocess.run([PROLOG], env=variables, capture_output=True).returncode) == fails
    assert tools.calls("firstfault") == [f"check node --drains-per-hour 4 --max-requeues 10 --results {tmp_path}"]


@pytest.mark.processes
def test_a_tool_that_hangs_and_ignores_signals_is_ended(tools, monkeypatch):
    tools.script("dcgmi", "trap '' TERM; sleep 600")
    monkeypatch.setattr("ingest.checks.programs.GRACE_SECONDS", 0.1)

    assert run_program(["dcgmi"], 0.3).timed_out


@pytest.mark.processes
def test_the_commands_load_neither_django_nor_the_engine():
    code = "import sys, webapp.cli.check, webapp.cli.place; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()

    assert {"django", "hyperscan", "re2", "numpy", "attribution.ruleset"}.isdisjoint(loaded)
