"""Slurm ends a job's record, and begins another, when the job goes on without a node."""

from itertools import permutations

import pytest

from ingest.readers.jobs.attempts import merge_attempts
from tests.attribution.job import Job, cited, diagnose_files
from tests.ingest.readers.given import read
from tests.reliability.imports.given import HEADER, figures, verdicts


def part(state, start, end, nodes, gpus):
    start, end = (f"2026-03-02T{time}:00" if time else "Unknown" for time in (start, end))
    return f"4242|train|ann|a|{state}|0:0|{start}|{start}|{end}|{nodes}|gres/gpu={gpus}\n"


def resized(job, state):
    parts = part("RESIZING", "10:00", "10:10", "gpu-[1-4]", 8) + part(state, "10:10", "11:00", "gpu-[1,3-4]", 6)
    return job.files() | {"sacct.txt": HEADER + parts}


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_a_job_that_outlives_two_nodes_is_one_attempt_with_its_gpu_hours(send, cluster, order):
    parts = [
        part("RESIZING", "10:00", "11:00", "g-[1-4]", 32),
        part("RESIZING", "11:00", "12:00", "g-[1,3-4]", 24),
        part("COMPLETED", "12:00", "13:00", "g-[1,3]", 16),
    ]

    for place in order:
        send(cluster, {f"{place}.txt": HEADER + parts[place]})

    attempt = cluster.attempts.get()
    assert (attempt.state, attempt.start.hour, attempt.end.hour, attempt.gpus) == ("COMPLETED", 10, 13, 24)


def test_its_training_goes_on_through_the_resize(send, cluster):
    job = Job().on("gpu-[1-4]").trains(until=9).writes("srun: error: Node failure on gpu-2").trains(since=10, until=59)

    send(cluster, resized(job, "COMPLETED"))

    assert (verdicts(cluster), figures(cluster)["goodput"]["ratio"]) == (["none"], 1)


def test_it_is_running_while_its_last_record_is():
    parts = part("RESIZING", "10:00", "10:10", "g-[1-2]", 16) + part("RUNNING", "10:10", None, "g-1", 8)

    assert [one.outcome for one in diagnose_files({"sacct.txt": HEADER + parts})] == ["running"]


@pytest.mark.parametrize("state", ["RUNNING", "FAILED"])
def test_scontrols_record_keeps_the_first_times_and_is_the_same_attempt(state):
    parts = part("RESIZING", "10:00", "10:10", "g-[1-3]", 24) + part("RESIZING", "10:10", "10:20", "g-[1-2]", 16)
    parts += part("FAILED", "10:20", "11:00", "g-1", 8)
    times = "SubmitTime=2026-03-02T10:00:00 StartTime=2026-03-02T10:00:00 EndTime=2026-03-02T11:00:00"
    shown = f"JobId=4242 JobName=a\n   JobState={state} {times} NodeList=g-1 NumNodes=1\n   StdOut=/logs/train.out\n"

    (job,) = merge_attempts([*read(HEADER + parts, "sacct.txt").attempts, *read(shown, "scontrol.txt").attempts])

    assert (job.state, job.start.minute, job.end.hour, len(job.nodes)) == ("FAILED", 0, 11, 3)
    assert job.output_paths == ("/logs/train.out",)


@pytest.mark.parametrize(("node", "blamed"), [("gpu-2", ()), ("gpu-3", ("gpu-3",))])
def test_a_node_that_it_has_left_is_not_blamed(node, blamed):
    job = Job().on("gpu-[1-4]").trains(until=48).times_out(at=59).syslog(node, xid=79, at=48.5)

    (diagnosis,) = diagnose_files(resized(job, "FAILED"))

    assert (diagnosis.suspect_nodes, cited(diagnosis, "xid.79").role) == (blamed, "root" if blamed else "context")
