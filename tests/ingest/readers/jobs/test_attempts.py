from itertools import permutations

from attribution.attempt import AttemptRecord
from attribution.enums import Outcome
from ingest.readers.jobs.attempts import merge_attempts
from tests.ingest.readers.examples import SACCT, SCONTROL_JOB
from tests.ingest.readers.given import read, utc


def records(*texts):
    return [attempt for number, text in enumerate(texts) for attempt in read(text, f"{number}.txt").attempts]


def test_records_of_one_attempt_add_up_in_any_order():
    running = SCONTROL_JOB.replace("JobState=FAILED", "JobState=RUNNING")

    (merged,) = {tuple(merge_attempts(order)) for order in permutations(records(SACCT, running, SACCT))}

    assert [(job.state, len(job.steps), len(job.output_paths)) for job in merged] == [("FAILED", 2, 2)]


def test_scontrol_restores_the_exit_status_that_sacct_shortens():
    (job,) = merge_attempts(records(SACCT.replace("|1:0|", "|15:0|"), SCONTROL_JOB))

    assert job.exit_code == "143:0"


def test_a_requeue_is_a_second_attempt():
    text = "JobID|State|Submit\n10|COMPLETED|2026-02-27T15:00:00\n10|NODE_FAIL|2026-02-27T14:00:00\n"

    assert [(job.number, job.state) for job in merge_attempts(records(text))] == [(1, "NODE_FAIL"), (2, "COMPLETED")]


def test_restarts_under_one_submit_time_are_told_apart_by_their_starts():
    rows = "".join(f"10,FAILED,2026-02-27T14:00,2026-02-27T{hour}:05\n" for hour in (14, 15, 16))

    merged = merge_attempts(records("job,state,submit,start\n" + rows))

    assert [job.start for job in merged] == [utc(f"2026-02-27T{hour}:05") for hour in (14, 15, 16)]


def test_a_record_with_no_times_joins_the_attempt_that_ended_alike():
    (job,) = merge_attempts(records(SACCT, "JobID|Account|State\n41|llm|FAILED\n"))

    assert (job.account, job.outcome, job.gpus) == ("llm", Outcome.FAILED, 24)


def test_jobs_are_ordered_by_number():
    jobs = ["9", "10", "15_2", "15_10", "nightly"]

    assert [attempt.job for attempt in merge_attempts(map(AttemptRecord, reversed(jobs)))] == jobs
