import pytest

SWAP = "firstfault-spares: A spare on gpu-4 took over rank 2 from gpu-3, which died at step 12. That took 0.3 s."
FINISHED = "firstfault-spares: Training finished on every rank, though processes were lost on the way."
KILLED = "srun: error: gpu-3: task 2: Killed"
STOPPED = "Rank 2 on gpu-3 computed a wrong result at step 12, and no spare is left."


@pytest.mark.parametrize(
    "lines",
    [
        [KILLED, SWAP],
        [SWAP, "srun: error: gpu-3: task 2: Exited with exit code 1"],
        [SWAP, *["Saved the model."] * 5, "srun: Job step aborted: Waiting up to 12 seconds.", KILLED],
    ],
)
def test_a_job_that_finished_on_a_spare_has_completed(job, lines):
    diagnosis = job.on("gpu-[1-4]").writes(*lines, FINISHED).ends("COMPLETED", at=60, code="0:0").diagnose()

    assert (diagnosis.outcome, diagnosis.sub_domain) == ("completed", "none")


def test_a_replaced_process_is_not_blamed_for_a_later_failure(job):
    job.on("gpu-[1-4]").writes(KILLED, SWAP, "srun: error: gpu-1: task 0: Segmentation fault")

    assert job.diagnose().nodes == ("gpu-1",)


def test_the_stop_for_want_of_a_spare_is_not_the_owners_error(job):
    raised = [
        "Traceback (most recent call last):",
        '  File "train.py", line 9, in <module>',
        f"firstfault_probe.spares.replica.TrainingStoppedError: {STOPPED}",
    ]
    diagnosis = job.on("gpu-[1-4]").writes(*raised, f"firstfault-spares: {STOPPED} Training has stopped.").diagnose()

    assert (diagnosis.cause, diagnosis.nodes, diagnosis.recovery.retry) == ("no_spare_left", ("gpu-3",), True)
