import pytest

from ingest.readers.results import FileKind
from tests.ingest.readers.examples import JOB_OUTPUT, SCONTROL_JOB
from tests.ingest.readers.given import read, utc


@pytest.mark.parametrize("text", [SCONTROL_JOB, " ".join(SCONTROL_JOB.split()) + "\n"], ids=["lines", "-o"])
def test_a_record_is_read_whatever_its_name_holds(text):
    (job,) = read(text).attempts

    assert (job.job, job.name, job.user, job.state) == ("41", "try State=2 again", "alice", "FAILED")
    assert (job.nodes, job.gpus, job.exit_code) == (("gpu-01", "gpu-02", "gpu-07"), 24, "143:0")
    assert job.output_paths == ("/home/alice/logs/train.out", "/home/alice/logs/train.err")


def test_the_end_time_of_a_running_job_is_only_its_limit():
    (job,) = read(SCONTROL_JOB.replace("JobState=FAILED", "JobState=RUNNING")).attempts

    assert (job.start, job.end, job.exit_code) == (utc("2026-02-27T14:05:00"), None, "")


@pytest.mark.parametrize(
    ("fields", "job"), [("ArrayJobId=40 ArrayTaskId=3", "40_3"), ("HetJobId=40 HetJobOffset=1", "40+1")]
)
def test_a_task_or_component_is_named_as_sacct_names_it(fields, job):
    (attempt,) = read(SCONTROL_JOB.replace("JobId=41", f"JobId=41 {fields}")).attempts

    assert (attempt.job, attempt.raw_id) == (job, "41")


def test_half_a_node_name_in_a_record_that_was_cut_off_is_dropped():
    (job,) = read(SCONTROL_JOB[: SCONTROL_JOB.index("[01-02")]).attempts

    assert (job.state, job.nodes) == ("FAILED", ())


def test_the_completion_log_gives_its_limit_in_minutes():
    line = "JobId=5 UserId=bob(7) GroupId=bob(7) Name=a b JobState=TIMEOUT TimeLimit=10 NodeList=gpu-01 NodeCnt=1\n"

    reading = read(line)

    assert reading.format == "jobcomp"
    assert [(job.name, job.state, job.time_limit_seconds) for job in reading.attempts] == [("a b", "TIMEOUT", 600)]


def test_a_job_that_prints_its_own_record_first_is_still_job_output():
    assert read(SCONTROL_JOB + JOB_OUTPUT).kind is FileKind.JOB_OUTPUT
