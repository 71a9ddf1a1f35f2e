"""Which faults can have ended the job, going by when they came."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from attribution.times import Clock, find_stamp
from tests.attribution.job import Job, cited, diagnose_files, steps, traceback


def test_a_gpu_lost_when_training_stopped_is_the_root_and_the_timeouts_follow_from_it(job):
    job.on("gpu-[1-4]").trains(until=48).times_out(at=59).syslog("gpu-3", xid=79, at=48.5)

    diagnosis = job.diagnose()

    assert (diagnosis.sub_domain, diagnosis.nodes, diagnosis.suspect_nodes) == ("hardware", ("gpu-3",), ("gpu-3",))
    assert (diagnosis.evidence[0].file, diagnosis.evidence[0].line) == ("syslog/gpu-3.log", 1)
    storm = cited(diagnosis, "collective.timeout")
    assert (storm.role, storm.count, storm.ranks, storm.explained_by) == ("symptom", 8, "0-7", 0)


@pytest.mark.parametrize(("minute", "filter"), [(-90, "before-start"), (20, "survived"), (75, "after-end")])
def test_a_fault_at_another_time_is_demoted_with_its_reason(job, minute, filter):
    job.on("gpu-[1-4]").trains(until=58).prints(rank=5, error="KeyError: 'labels'")
    job.syslog("gpu-3", xid=48, at=minute)

    diagnosis = job.diagnose()

    assert (diagnosis.sub_domain, diagnosis.ranks) == ("application", (5,))
    assert (cited(diagnosis, "xid.48").role, cited(diagnosis, "xid.48").demoted_by) == ("context", filter)


def test_a_node_whose_clock_runs_some_seconds_ahead_is_still_the_cause(job):
    job.on("gpu-[1-4]").trains(until=48).times_out(at=58.5).syslog("gpu-3", xid=79, at=48.8)

    assert job.diagnose().nodes == ("gpu-3",)


def test_a_second_fault_after_the_root_makes_a_suspect_but_not_the_cause(job):
    job.on("gpu-[1-4]").trains(until=48).times_out(at=59)
    job.syslog("gpu-3", xid=79, at=48.5).syslog("gpu-1", xid=48, at=58)

    diagnosis = job.diagnose()

    assert (diagnosis.nodes, diagnosis.suspect_nodes) == (("gpu-3",), ("gpu-1", "gpu-3"))
    assert "gpu-1" in diagnosis.action


def test_a_node_that_was_handed_over_broken_is_blamed(job):
    job.on("gpu-[1-2]").ends("FAILED", at=1).syslog("gpu-2", xid=79, at=-30)
    job.prints(rank=3, error="RuntimeError: CUDA error: unspecified launch failure")

    assert job.diagnose().suspect_nodes == ("gpu-2",)


def test_an_exception_that_training_outlived_is_not_the_root(job):
    job.on("gpu-[1-4]").trains(until=10).prints(rank=0, error="ValueError: bad sample").trains(since=11, until=58)
    job.prints(rank=6, error="IndexError: index out of range in self")

    assert job.diagnose().ranks == (6,)


def test_a_syslog_without_years_is_read_across_new_year():
    job = Job(datetime(2025, 12, 31, 23, 30, tzinfo=UTC)).on("gpu-[1-2]").trains(until=48).times_out(at=59)
    job.syslog("gpu-1", xid=48, at=-600).syslog("gpu-2", xid=79, at=48.5)

    diagnosis = job.diagnose()

    assert (diagnosis.nodes, diagnosis.fault_time) == (("gpu-2",), datetime(2026, 1, 1, 0, 18, 30, tzinfo=UTC))


def test_times_without_a_zone_are_read_in_the_clusters(job):
    job.on("gpu-[1-2]").trains(until=48).times_out(at=59)
    line = "2026-03-02T01:48:30+00:00 gpu-2 kernel: NVRM: Xid (PCI:0000:4c:00): 79, GPU has fallen off the bus."
    job.writes(line, file="messages")

    assert job.diagnose(zone=ZoneInfo("Asia/Tokyo")).nodes == ("gpu-2",)
    assert job.diagnose().sub_domain == "unattributed"


def test_a_container_that_keeps_utc_is_brought_to_slurms_clock():
    inside = Job().on("gpu-[1-2]").trains(until=48).times_out(at=59)
    outside = Job(inside.start + timedelta(hours=9)).on("gpu-[1-2]").syslog("gpu-2", xid=79, at=48.5)
    files = outside.files() | {"slurm-4242.out": inside.files()["slurm-4242.out"]}

    (diagnosis,) = diagnose_files(files, zone=ZoneInfo("Asia/Tokyo"))

    assert (diagnosis.nodes, diagnosis.confidence) == (("gpu-2",), "high")
    assert "another time zone" in diagnosis.notes[0]


def test_a_node_in_another_zone_is_brought_to_slurms_clock_by_the_launch_of_the_job(job):
    launch = "Mar  2 05:00:01 gpu-2 slurmd[77]: Launching batch job 4242 for UID 1001"
    job.on("gpu-[1-2]").trains(until=48).times_out(at=59).writes(launch, file="syslog/gpu-2.log")

    assert job.syslog("gpu-2", xid=79, at=48.5 - 300).diagnose().suspect_nodes == ("gpu-2",)


def test_attempts_that_appended_to_one_file_without_times_are_parted_at_the_requeue(job):
    job.on("gpu-[1-2]").prints(rank=1, error="KeyError: 'first'").ends("REQUEUED", at=21)
    job.is_cancelled(at=21, why="DUE TO JOB REQUEUE")
    later = Job(job.time(30)).on("gpu-[1-2]").writes(steps(1, 20)).prints(rank=2, error="TypeError: second")
    later.ends("FAILED", at=21)
    files = job.files()
    files["slurm-4242.out"] += later.files()["slurm-4242.out"]
    files["sacct.txt"] += later.record + "\n"

    assert [one.ranks for one in diagnose_files(files)] == [(1,), (2,)]


@pytest.mark.parametrize("is_timed", [True, False], ids=["timed by their teardown", "with no time"])
def test_attempts_that_crash_as_they_start_each_own_their_error(job, is_timed):
    job.on("gpu-[1-2]", announced=False).trains(until=10)
    output, records = job.files()["slurm-4242.out"], []
    for number, start in enumerate((0, 20, 30, 40)):
        one = Job(job.time(start)).on("gpu-[1-2]", announced=False).ends("REQUEUED", at=1 if number else 11)
        output += f"{traceback(f'KeyError: {number}')}\nsrun: error: gpu-2: task 1: Exited with exit code 1\n"
        if is_timed:
            ended = one.time(1 if number else 11)
            output += f"slurmstepd: error: *** STEP 4242.0 ON gpu-1 CANCELLED AT {ended:%FT%T} ***\n"
        records.append(one.record)
    last = Job(job.time(50)).on("gpu-[1-2]", announced=False).trains(until=10).ends("COMPLETED", at=11, code="0:0")
    header = job.files()["sacct.txt"].splitlines()[0]

    *crashed, _ = diagnose_files(
        {
            "slurm-4242.out": output + last.files()["slurm-4242.out"],
            "sacct.txt": "\n".join([header, *records, last.record, ""]),
        }
    )

    assert [(one.outcome, one.evidence[0].text) for one in crashed] == [("failed", f"KeyError: {n}") for n in range(4)]


def test_each_attempt_of_a_requeued_job_owns_its_part_of_the_output(job):
    job.on("gpu-[1-2]").trains(until=20).prints(rank=1, error="KeyError: 'first'").ends("REQUEUED", at=21)
    later = Job(job.time(30)).on("gpu-[1-2]").trains(until=20).prints(rank=2, error="TypeError: second")
    later.ends("FAILED", at=21)
    files = job.files()
    files["slurm-4242.out"] += later.files()["slurm-4242.out"]
    files["sacct.txt"] += later.record + "\n"

    first, second = diagnose_files(files)

    assert [(one.attempt, one.ranks) for one in (first, second)] == [(1, (1,)), (2, (2,))]


@pytest.mark.parametrize(
    "text",
    [
        "2026-03-02T10:04:05Z",
        "2026-03-02T19:04:05+09:00",
        "2026-03-02 05:04:05 -0500",
        "[2026-03-02 10:04:05,000] INFO",
        "[E302 10:04:05.000000000 ProcessGroupNCCL.cpp:685]",
        "W0302 10:04:05.000000 397 api.py:900]",
        "03/02/2026 10:04:05 - INFO - __main__",
        "INFO 03-02 10:04:05 engine.py:1]",
        "Mar  2 10:04:05 gpu-1 kernel:",
        "Mär 02 10:04:05 gpu-1 kernel:",
        "[Mon Mar  2 10:04:05 2026] NVRM:",
    ],
)
def test_the_ways_of_writing_a_time_agree(text):
    moment = datetime(2026, 3, 2, 10, 4, 5, tzinfo=UTC).timestamp()

    assert Clock(UTC, moment + 3600).resolve(find_stamp(text)) == moment


@pytest.mark.parametrize("text", ["200/2724 [7:23:41<93:12:48]", "mac 00:1a:22:33:44:55", "1970-01-01 00:00:07 boot"])
def test_what_only_looks_like_a_time_is_none(text):
    assert find_stamp(text) is None


def test_the_hour_that_autumn_repeats_is_read_nearest_to_the_job():
    stamp, berlin = find_stamp("2026-10-25 02:30:00"), ZoneInfo("Europe/Berlin")
    summer, winter = (datetime(2026, 10, 25, hour, 30, tzinfo=UTC).timestamp() for hour in (0, 1))

    assert [Clock(berlin, near).resolve(stamp) for near in (summer - 60, winter + 60)] == [summer, winter]


def test_an_adapter_that_nccl_went_on_without_is_not_blamed(job):
    job.on("gpu-[1-2]").nccl(0, "WARN Call to ibv_open_device failed").nccl(0, "INFO Using network Socket")
    job.writes("srun: error: gpu-1: task 0: Exited with exit code 1")

    assert (job.diagnose().sub_domain, cited(job.diagnose(), "network.setup").demoted_by) == (
        "unattributed",
        "recovered",
    )
