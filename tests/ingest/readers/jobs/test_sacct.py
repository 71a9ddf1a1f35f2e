import json
from zoneinfo import ZoneInfo

import pytest
from msgspec import structs

from attribution.attempt import AttemptRecord, JobStep
from attribution.enums import Outcome
from ingest.readers import hosts
from tests.ingest.readers.examples import SACCT, SACCT_FIXED, SLURM_JOB
from tests.ingest.readers.given import read, refusal, utc

JOB_41 = AttemptRecord(
    job="41",
    outcome=Outcome.FAILED,
    state="FAILED",
    name="pretrain",
    user="alice",
    partition="train",
    exit_code="1:0",
    submit=utc("2026-02-27T14:00:00"),
    start=utc("2026-02-27T14:05:00"),
    end=utc("2026-02-27T14:45:21"),
    time_limit_seconds=86400,
    nodes=("gpu-01", "gpu-02", "gpu-07"),
    gpus=24,
    steps=(JobStep("batch", "FAILED", "1:0"), JobStep("0", "CANCELLED", "0:15")),
    file="input.txt",
    line=2,
)


def only(text, **options):
    (attempt,) = read(text, **options).attempts
    return attempt


@pytest.mark.parametrize(
    "text",
    [
        SACCT,
        SACCT.replace("\n", "|\n"),
        SACCT.replace("|", "|#"),
        SACCT.replace("|", ";"),
        SACCT.replace("|", ","),
        SACCT.replace("|", "\t"),
        "".join("|".join(reversed(line.split("|"))) + "\n" for line in SACCT.splitlines()),
        SACCT.replace("FAILED", "\x1b[01;31m\x1b[KFAILED\x1b[m\x1b[K"),
    ],
    ids=["-P", "-p", "two characters", "semicolons", "commas", "tabs", "columns reversed", "coloured by grep"],
)
def test_every_delimited_layout_gives_the_job_with_its_steps(text):
    assert only(text) == JOB_41


def test_fixed_width_values_that_were_cut_are_completed_or_dropped_with_a_warning():
    reading = read(SACCT_FIXED)

    assert [(job.name, job.state, job.nodes) for job in reading.attempts] == [
        ("two words", "CANCELLED", ("gpu-01", "gpu-02")),
        ("sweep", "OUT_OF_MEMORY", ()),
    ]
    assert reading.warnings == (
        "line 5: the node list 'gpu-[01-02,04-+' is cut off. Run sacct with -P. The job was kept without nodes.",
    )


@pytest.mark.parametrize("name", ["a|b", "two\nlines"])
def test_a_name_may_hold_the_delimiter_or_a_line_break(name):
    assert only(SACCT.replace("pretrain", name)) == structs.replace(JOB_41, name=name)


def test_each_attempt_of_a_requeued_job_keeps_its_own_steps():
    first, second = read(
        "JobID|State|Submit\n"
        "10|NODE_FAIL|2026-02-27T14:00:00\n10.0|FAILED|\n10|COMPLETED|2026-02-27T15:00:00\n10.0|COMPLETED|\n"
    ).attempts

    assert (first.outcome, first.steps) == (Outcome.FAILED, (JobStep("0", "FAILED"),))
    assert (second.outcome, second.steps) == (Outcome.COMPLETED, (JobStep("0", "COMPLETED"),))


@pytest.mark.parametrize(
    ("reason", "advice"), [("BeginTime", "sacct -D lists them."), ("None", "without -X to list the steps.")]
)
def test_a_success_that_hides_a_failure_says_how_to_see_it(reason, advice):
    (warning,) = read(f"JobID|State|DerivedExitCode|Reason\n10|COMPLETED|1:0|{reason}\n").warnings

    assert warning.endswith(advice)


def test_array_tasks_and_heterogeneous_components_are_jobs():
    jobs = read("JobID|JobIDRaw|State\n15_0|16|FAILED\n15_[3-7:2%2]|15|PENDING\n20+1|21|COMPLETED\n").attempts

    assert [(job.job, job.raw_id) for job in jobs] == [
        ("15_0", "16"),
        ("15_3", ""),
        ("15_5", ""),
        ("15_7", ""),
        ("20+1", "21"),
    ]


def test_a_job_cancelled_while_pending_has_no_start_and_no_nodes():
    job = only("JobID|State|Start|End|NodeList\n14|CANCELLED by 2002|None|2026-02-27T14:00:00|None assigned\n")

    assert (job.outcome, job.cancelled_by, job.start, job.nodes) == (Outcome.CANCELLED, "2002", None, ())


@pytest.mark.parametrize(
    ("resources", "gpus"),
    [("gres/gpu=8,gres/gpu:h100=8", 8), ("gres/gpu:a100=2,gres/gpu:h100=4", 6), ("gres/gpumem=80G", None)],
)
def test_gpus_are_counted_once(resources, gpus):
    assert only(f"JobID|State|AllocTRES\n1|FAILED|{resources}\n").gpus == gpus


def test_the_pattern_of_the_output_file_is_filled_in():
    job = only("JobID|JobName|State|StdOut|WorkDir\n7|tune|FAILED|logs/%x-%j.out|/home/a\n")

    assert job.output_paths == ("/home/a/logs/tune-7.out",)


def test_a_job_that_runs_through_the_repeated_hour_ends_after_it_starts():
    text = "JobID|State|Start|End\n1|FAILED|2026-10-25T02:50:00|2026-10-25T02:10:00\n"

    job = only(text, zone=ZoneInfo("Europe/Berlin"))

    assert (job.start, job.end) == (utc("2026-10-25T00:50:00"), utc("2026-10-25T01:10:00"))


@pytest.mark.parametrize(
    ("cells", "start", "end"),
    [
        ("01:30:00|2026-10-25T02:10:00|01:40:00", "2026-10-24T23:30", "2026-10-25T01:10"),
        ("02:30:00|2026-10-25T03:10:00|00:40:00", "2026-10-25T01:30", "2026-10-25T02:10"),
    ],
)
def test_the_elapsed_time_tells_which_reading_of_the_repeated_hour_is_meant(cells, start, end):
    job = only(f"JobID|State|Start|End|Elapsed\n1|FAILED|2026-10-25T{cells}\n", zone=ZoneInfo("Europe/Berlin"))

    assert (job.start, job.end) == (utc(start), utc(end))


def test_a_bad_row_is_reported_by_line_and_the_others_are_kept():
    reading = read("JobID|State|End\n1|FAILED|soon\n2|FAILED|\n3|FAI")

    assert [job.job for job in reading.attempts] == ["2"]
    assert [warning[:24] for warning in reading.warnings] == ["line 2: 'soon' is not a ", "line 4: the row has 2 of"]


def test_a_flood_of_bad_rows_makes_a_short_report():
    reading = read("JobID|State\n1|FAILED\n" + "2|WHAT\n" * 500)

    assert reading.warnings[20:] == ("480 more warnings are not shown.",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SACCT.partition("\n")[2], "sacct.txt, line 1: no header row. Run sacct without --noheader"),
        ("JobID|JobName|User\n1|a|b\n", "sacct.txt, line 1: no State column."),
        ("JobID|State\n", "sacct.txt: it lists no jobs."),
        ("JobID|State\n1.0|FAILED\n", "sacct.txt: job '1' has steps but no row of its own."),
        ("JobID|State\n1_[0-999999]|PENDING\n", "sacct.txt, line 2: the range '0-999999' has more than 1,000 tasks"),
    ],
)
def test_output_that_gives_no_job_is_refused_with_the_cause(text, message):
    assert refusal(text, "sacct.txt").startswith(message)


def test_the_host_lists_of_one_file_share_a_limit(monkeypatch):
    monkeypatch.setattr(hosts, "BASE_HOST_NAMES", 5000)

    assert "more than 5,000 names" in refusal("JobID|State|NodeList\n1|FAILED|a[1-4000]\n2|FAILED|b[1-4000]\n")


def test_json_of_slurm_22_is_not_believed_when_it_says_that_a_failed_job_exited_with_zero():
    job = only(json.dumps({"meta": {}, "jobs": [SLURM_JOB]}, indent=2))

    assert (job.state, job.exit_code, job.gpus, job.end) == ("FAILED", "", 16, JOB_41.end)
    assert job.steps == (JobStep("batch", "FAILED"),)


def test_json_of_newer_releases_wraps_its_numbers_and_lists_its_states():
    def number(value):
        return {"set": True, "infinite": False, "number": value}

    newer = SLURM_JOB | {
        "state": {"current": ["FAILED"]},
        "exit_code": {"return_code": number(3), "signal": {"id": {"set": False, "number": 0}}},
        "array": {"job_id": 40, "task_id": number(0)},
    }

    job = only(json.dumps({"jobs": [newer]}))

    assert (job.job, job.raw_id, job.state, job.exit_code) == ("40_0", "41", "FAILED", "3:0")
