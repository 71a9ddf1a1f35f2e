import pytest

from tests.attribution.job import diagnose_files


def says(job, minute, *texts):
    return job.writes(*(f"{job.time(minute):%FT%T}Z firstfault run: {text}" for text in texts))


def fails_and_requeues(job, at):
    says(job, at, "The command failed with exit status 1.", "Requeueing the job.")
    return job.is_cancelled(at=at + 0.3, why="DUE TO JOB REQUEUE").ends("REQUEUED", at=at + 0.3, code="0:0")


def still_running(job):
    job.record = job.record.replace("FAILED", "RUNNING").replace(f"{job.time(60):%FT%T}", "Unknown")
    return job


def test_a_job_that_waits_for_its_verdict_has_failed(job):
    job.on("gpu-[1-4]").trains(until=58).prints(rank=5, error="KeyError: 'position_ids'")

    diagnosis = says(still_running(job), 58.5, "The command failed with exit status 1.").diagnose()

    assert (diagnosis.outcome, diagnosis.sub_domain, diagnosis.recovery.retry) == ("failed", "application", False)


@pytest.mark.parametrize(("has_xid", "sub_domain"), [(True, "hardware"), (False, "unattributed")])
def test_a_jobs_own_requeue_is_no_preemption(job, has_xid, sub_domain):
    job.on("gpu-[1-4]").trains(until=58)
    if has_xid:
        job.syslog("gpu-3", xid=79, at=58.2)

    diagnosis = fails_and_requeues(job, at=58.5).diagnose()

    assert (diagnosis.outcome, diagnosis.sub_domain) == ("failed", sub_domain)


def test_a_stall_that_the_command_ended_is_a_hang(job):
    says(job.on("gpu-[1-4]").trains(until=30), 50, "Ending the command, which has made no progress for 1200 seconds.")
    job.writes(f"slurmstepd: error: *** STEP 4242.0 ON gpu-1 CANCELLED AT {job.time(50):%FT%T} ***")

    diagnosis = fails_and_requeues(job, at=50.2).diagnose()

    assert (diagnosis.outcome, diagnosis.cause, diagnosis.recovery.retry) == ("failed", "hang", None)


def test_what_the_command_quotes_is_no_evidence(job):
    quotes = "srun: error: Node failure on gpu-2", "successfully saved checkpoint from iteration 900 to /c"

    diagnosis = says(job.on("gpu-[1-4]"), 0, *quotes).diagnose()

    assert (diagnosis.sub_domain, diagnosis.recovery.exclude, diagnosis.recovery.resume_from) == (
        "unattributed",
        (),
        None,
    )


def test_a_script_that_trains_on_after_a_failed_command_has_not_failed(job):
    says(job.on("gpu-[1-4]"), 0.5, "The command failed with exit status 1.").trains(until=59)

    assert still_running(job).diagnose().outcome == "running"


def test_attempts_that_fail_alike_in_one_file_each_keep_their_own_end(job):
    rows = []
    for minute in (0, 3, 6):
        says(job, minute + 0.1, "This is attempt 2, on gpu-1. No checkpoint is known.")
        fails_and_requeues(job.on("gpu-1", announced=False), at=minute + 0.5)
        times = "|".join(f"{job.time(at):%FT%T}" for at in (minute, minute, minute + 0.8))
        rows.append(f"4242|REQUEUED|0:0|{times}|gpu-1|gres/gpu=2")
    job.record = "\n".join(rows)

    assert [diagnosis.outcome for diagnosis in diagnose_files(job.files())] == ["failed"] * 3


@pytest.mark.parametrize(("crashes_first", "retry"), [(False, False), (True, None)])
def test_a_step_that_someone_cancelled_is_not_retried(job, crashes_first, retry):
    exits = "srun: error: gpu-2: task 1: Exited with exit code 1"
    job.on("gpu-[1-4]").trains(until=59).writes(*[exits] * crashes_first)
    job.writes(f"slurmstepd: error: *** STEP 4242.0 ON gpu-1 CANCELLED AT {job.time(59.2):%FT%T} ***", exits)

    assert says(job, 59.3, "The command failed with exit status 1.").diagnose().recovery.retry is retry
