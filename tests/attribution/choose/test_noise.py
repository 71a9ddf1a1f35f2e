"""Lines that sound like the cluster's fault and are not, in output that comes with no record."""

from datetime import UTC, datetime

import pytest

from attribution.enums import Outcome
from tests.attribution.job import cited, diagnose_files

WRONG_SHAPES = "RuntimeError: mat1 and mat2 shapes cannot be multiplied (8x4 and 5x6)"
MISMATCH = "Failed to initialize NVML: Driver/library version mismatch"
HANDLING = ["", "During handling of the above exception, another exception occurred:", ""]


def raised(error):
    return ["Traceback (most recent call last):", '  File "train.py", line 9, in <module>', "    step()", error]


def diagnose(*lines):
    (diagnosis,) = diagnose_files({"job.log": "".join(f"{line}\n" for line in lines)}, outcome=Outcome.FAILED)
    return diagnosis


@pytest.mark.parametrize("mistake", [WRONG_SHAPES, "KeyError: 'labels'", "torch.OutOfMemoryError: CUDA out of memory."])
@pytest.mark.parametrize(
    "noise",
    [
        MISMATCH,
        "touch: cannot touch '/home/ada/.last_job': Disk quota exceeded",
        "n1:410:413 [0] NCCL WARN Call to ibv_open_device failed",
    ],
)
def test_an_error_that_the_program_ran_past_is_not_blamed_for_its_mistake(noise, mistake):
    diagnosis = diagnose(noise, *raised(mistake))

    assert diagnosis.sub_domain == "application"
    assert [item.line for item in diagnosis.evidence if item.demoted_by == "survived"] == [1]


@pytest.mark.parametrize(
    "error",
    [
        "ZeroDivisionError: integer modulo by zero",
        "AttributeError: 'NoneType' object has no attribute 'index'",
        "RuntimeError: could not set up the devices",
    ],
)
def test_an_error_is_still_blamed_for_an_exception_that_it_can_provoke(error):
    assert diagnose(MISMATCH, *raised(error)).sub_domain == "system_software"


def test_an_error_that_did_harm_is_not_excused_by_a_mistake_in_the_clean_up():
    diagnosis = diagnose(
        "n1:410:413 [0] NCCL WARN NET/IB : Got completion from peer 10.0.0.2<4711> with error 12, opcode 0",
        "ncclRemoteError: A call failed possibly due to a network error or a remote process exiting prematurely.",
        *raised("KeyError: 'loss'"),
    )

    assert diagnosis.sub_domain == "network"


def test_another_ranks_mistake_does_not_excuse_an_error(job):
    job.on("gpu-[1-2]").writes("[rank0]: could not write the shard: Disk quota exceeded")
    job.prints(rank=3, error="KeyError: 'shard'")

    assert cited(job.diagnose(), "storage.quota").role == "root"


@pytest.mark.parametrize("cause", ["OSError: [Errno 113] No route to host", "socket.gaierror: [Errno -2] Not known"])
def test_a_web_site_that_cannot_be_reached_is_not_the_clusters_network(cause):
    diagnosis = diagnose(*raised(cause), *HANDLING, *raised("requests.exceptions.ConnectionError: models.example.org"))

    assert diagnosis.sub_domain == "application"


def test_a_job_is_not_taken_to_have_run_on_after_its_last_line():
    diagnosis = diagnose(
        "[2026-03-02 10:15:00] n1:410:413 [0] NCCL WARN NET/IB : mlx5_3:1 Got async event : port error"
    )

    assert diagnosis.sub_domain == "network"


def test_a_failure_with_no_cause_is_dated_by_the_last_line():
    diagnosis = diagnose("[2026-03-02 10:15:00] ChildFailedError", "srun: error: n1: task 0: Exited with exit code 1")

    assert diagnosis.fault_time == datetime(2026, 3, 2, 10, 15, tzinfo=UTC)


def test_lines_that_start_with_unix_time_are_not_dmesg():
    diagnosis = diagnose("[1772446500.440695] [n1:410:0] ib_md.c:300 UCX ERROR ibv_reg_mr(address=0x7f00) failed")

    assert diagnosis.sub_domain == "system_software"
