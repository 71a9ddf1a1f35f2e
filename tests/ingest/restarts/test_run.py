"""`firstfault run` as a real process, with no server."""

import signal
import socket
import subprocess
import sys

import pytest

from tests.ingest.restarts.slurm import SlurmJob

pytestmark = pytest.mark.processes

SAVES = "echo 'Saved checkpoint to /c/step_10'"
LOSES_NODE = f"{SAVES}; echo 'srun: error: Node failure on gpu-2' >&2; exit 3"
HAS_BUG = f"{sys.executable} -c '{{}}[\"position_ids\"]'"
SHOWS_RESUME = 'echo "from $FIRSTFAULT_RESUME_STEP in $FIRSTFAULT_RESUME_PATH"'
WAITS = "echo ready; while :; do sleep 0.1; done"


@pytest.fixture
def job(tmp_path):
    job = SlurmJob(tmp_path)
    yield job
    if job.process:
        job.process.kill()


def test_a_success_passes_its_output_on_and_leaves_nothing(job):
    assert job.run("echo one; echo two >&2") == 0

    assert (sorted(job.output.split()), job.requests) == (["one", "two"], [])
    assert list((job.folder / ".firstfault").iterdir()) == []


def test_a_lost_node_joins_the_users_exclusions_and_the_next_attempt_is_told_the_checkpoint(job):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = {"FIRSTFAULT_SERVER": f"http://127.0.0.1:{closed.getsockname()[1]}", "FIRSTFAULT_PROBE_TOKEN": "ff_1"}
        assert job.run(LOSES_NODE, "--wait=0", **server) == 3

    assert job.requests == ["requeue 7", "update JobId=7 ExcNodeList=gpu-[2,9]"]
    assert "The server cannot be reached" in job.output
    assert job.run(SHOWS_RESUME, NODES="gpu-[1,3]") == 0
    assert "from 10 in /c/step_10" in job.output


def test_a_checkpoints_path_that_had_to_be_masked_is_not_handed_on(job):
    job.run(LOSES_NODE.replace("/c/", f"/c/hf_{'Zq7' * 10}/"))

    assert job.run(SHOWS_RESUME, NODES="gpu-[1,3]") == 0
    assert "\nfrom 10 in \n" in job.output


def test_only_this_task_of_an_array_is_requeued(job):
    job.run("exit 1", SLURM_ARRAY_JOB_ID="7", SLURM_ARRAY_TASK_ID="2")

    assert job.requests == ["requeue 7_2"]


@pytest.mark.parametrize(
    ("script", "flags", "variables", "reason"),
    [
        (HAS_BUG, [], {}, "The problem is in the job"),
        (LOSES_NODE, ["--max-restarts=0"], {}, "--max-restarts"),
        (LOSES_NODE, [], {"PARTITION": "gpu-[1-2,9]"}, "Too few working nodes remain"),
        (LOSES_NODE, [], {"REFUSAL": "Requested node configuration is not available"}, "Too few working nodes"),
        (LOSES_NODE, [], {"REQUIRED": "gpu-[1-2]"}, "--nodelist demands gpu-2"),
        (LOSES_NODE, [], {"REQUEUE": "0"}, "#SBATCH --requeue"),
    ],
    ids=["bug", "cap", "small partition", "nodes down", "nodelist", "no requeue"],
)
def test_it_stops_and_says_why(job, script, flags, variables, reason):
    assert job.run(script, *flags, **variables) != 0

    assert job.requests == []
    assert reason in job.output.partition("The job is not restarted.")[2]


def test_a_job_that_was_cancelled_as_it_failed_is_not_requeued(job):
    job.run(f"echo COMPLETING > state; {LOSES_NODE}")

    assert (job.requests, "ending already" in job.output) == ([], True)


def test_signals_reach_the_tasks_and_an_order_to_end_is_never_requeued(job):
    job.start(f"trap 'echo warned' USR1; trap 'exit 5' TERM; {WAITS}").until_printed("ready")

    job.process.send_signal(signal.SIGUSR1)
    job.until_printed("warned").process.terminate()

    assert (job.wait(), job.requests) == (5, [])
    assert (job.folder / "signalled").read_text() == "--signal=TERM 7\n"


def test_a_stalled_command_is_ended_and_requeued_even_if_it_then_exits_cleanly(job):
    assert job.run(f"trap 'exit 0' TERM; {SAVES}; {WAITS}", "--stall=2") == 1

    assert (job.requests, "A hang of unknown cause" in job.output) == (["requeue 7"], True)


def test_the_loss_of_the_batch_host_is_judged_at_the_next_start_and_that_host_is_then_avoided(job):
    job.start(f"{SAVES}; echo ready; read -t 60 < <(tail --pid=$PPID -f /dev/null)").until_printed("ready")
    job.process.kill()
    job.wait()

    assert job.run(f"{SHOWS_RESUME}; exit 1", NODES="gpu-[2-3]", LAST_STATE="NODE_FAIL", DOWN="gpu-1") == 1
    assert "from 10 in /c/step_10" in job.output
    assert job.requests == ["requeue 7", "update JobId=7 ExcNodeList=gpu-[1,9]"]

    job.run("echo trained", NODES="gpu-[1-2]")
    assert ("trained" in job.output, job.requests[0]) == (False, "requeue 7")


def test_it_refuses_to_run_in_every_task(job):
    assert job.run("echo trained", SLURM_STEP_ID="0") == 2
    assert "before srun" in job.output


@pytest.mark.parametrize(("script", "status"), [(LOSES_NODE, 10), ("exit 1", 11), (HAS_BUG, 12)])
def test_outside_slurm_the_advice_is_the_exit_status(job, script, status):
    assert (job.run(script, SLURM_JOB_ID=""), job.requests) == (status, [])


def test_it_starts_without_django_or_the_engine():
    code = "import sys, webapp.cli.run; print(sorted({'django', 'attribution.engine', 'numpy'} & sys.modules.keys()))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
