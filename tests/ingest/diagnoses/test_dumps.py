"""Dumps find their job however they arrive, and give the answer that `firstfault diagnose` gives."""

import random

import msgspec
import pytest

from ingest.models import Attempt, StoredScan
from tests.attribution.job import Job, diagnose_files
from tests.attribution.ranks.recorders import as_torch_pickle, flight_files
from tests.attribution.ranks.simulator import Training


def dumps(folder, **options):
    training = Training(tensor=4, data=1, stages=1, steps=3)
    training.breaks(2, "host")
    return flight_files(training.run(), folder=folder, write=as_torch_pickle, **options)


def job():
    return Job().on("gpu-[01-02]").ends("FAILED", at=12).times_out([0, 1], at=11)


def stored():
    return [attempt.diagnosis.body for attempt in Attempt.objects.order_by("job", "number")]


def offline(files):
    return msgspec.json.decode(msgspec.json.encode(diagnose_files(files)))


@pytest.mark.parametrize("seed", range(3))
def test_dumps_in_a_folder_named_for_the_job_may_come_one_by_one_in_any_order(send, cluster, seed):
    files = job().files() | dumps("job-4242")

    for name in random.Random(seed).sample(list(files), len(files)):
        send(cluster, {name: files[name]})

    assert stored() == offline(files)
    assert stored()[0]["nodes"] == ["gpu-02"]


@pytest.mark.parametrize("companion", ["sacct.txt", "slurm-4242.out"])
def test_dumps_that_name_no_job_belong_to_the_one_that_they_come_with(send, cluster, companion):
    files = job().files()
    send(cluster, files)

    upload = send(cluster, dumps("fr") | {companion: files[companion]})

    assert stored() == offline(files | dumps("fr"))
    assert {file.attached_to for file in upload.files.all()} == {"job 4242"}


def test_dumps_join_output_that_names_no_job_either(send, cluster):
    files = {"train.log": job().files()["slurm-4242.out"]} | dumps("fr")

    send(cluster, files)

    assert stored() == offline(files)


def test_dumps_alone_make_one_attempt_and_those_of_another_day_another(send, cluster):
    for name, dump in dumps("fr").items():
        send(cluster, {name: dump})
    assert stored() == offline(dumps("fr"))

    send(cluster, dumps("fr", skews=dict.fromkeys(range(4), 86400)))

    assert [one["ranks"] for one in stored()] == [[2], [2]]


def test_a_rank_in_a_file_name_is_not_taken_for_a_job(send, cluster):
    upload = send(cluster, {"fr_trace_4242": dumps("fr", gloo=True)["fr/nccl_trace_rank_0"]})

    assert upload.files.get().attached_to == "job unknown"


def test_the_dumps_of_a_requeued_job_go_to_the_attempt_of_their_time(send, cluster):
    files = job().files() | dumps("job-4242")
    files["sacct.txt"] += "4242|COMPLETED|0:0|2026-03-02T10:13:00|2026-03-02T10:20:00|2026-03-02T11:00:00|gpu-09|\n"

    send(cluster, files)

    assert stored() == offline(files)
    assert [one["ranks"] for one in stored()] == [[2], []]


def test_a_stored_dump_is_read_again_under_other_rules(send, cluster):
    send(cluster, files := job().files() | dumps("fr"))
    StoredScan.objects.update(ruleset="older", whole=b"")

    send(cluster, {"sacct-again.txt": files["sacct.txt"]})

    assert stored()[0]["ranks"] == [2]
    assert not StoredScan.objects.filter(ruleset="older").exists()
