"""The service and `firstfault diagnose` give the same answer for the same files."""

import json
from itertools import permutations

import pytest

from ingest.models import Attempt
from tests.webapp.cli.running import folder_of, run
from tests.webapp.pages.evidence import XID, lost_gpu, record, sacct, timeouts, traceback

KEY_ERROR = traceback("KeyError: 'labels'")
PREEMPTED = "slurmstepd: error: *** JOB 4242 ON gpu-01 CANCELLED AT 2026-03-01T11:58:50 DUE TO PREEMPTION ***\n"
IN_ANY_ORDER = {
    "a lost GPU": lost_gpu(),
    "a requeue that appended to its output": {
        "sacct.txt": sacct(record(state="PREEMPTED", day="2026-03-01"), record()),
        "slurm-4242.out": PREEMPTED + timeouts(),
        "messages": XID,
    },
    "a fault on every tray of a block": {
        "sacct.txt": sacct(record()),
        "topology.conf": "BlockName=rack1 Nodes=gpu-[01-04]\nBlockSizes=4\n",
        "messages": "".join(XID.replace("gpu-02", f"gpu-0{tray}") + "\n" for tray in range(1, 5)),
    },
}
TOGETHER = {
    "a reused job id, and output with no times that names the first job's node": {
        "sacct.txt": sacct(record(user="u2", day="2025-06-02", on="gpu-[03-04]"), record()),
        "slurm-4242.out": KEY_ERROR + "srun: error: gpu-03: task 3: Exited with exit code 1\n",
    },
    "output alone": {"slurm-7.out": KEY_ERROR},
    "output and a kernel log with no times": {
        "train.log": timeouts(),
        "gpu-02/dmesg.txt": f"[ 8812.402113] {XID.partition('kernel: ')[2]}\n",
    },
    "the log of a node outside the job": {
        "sacct.txt": sacct(record(on="gpu-[03-04]")),
        "train.log": KEY_ERROR,
        "messages": XID,
    },
}


def offline(*paths):
    return json.loads(run("diagnose", *paths, "--format", "json", "--timezone", "UTC").stdout)["attempts"]


def stored():
    return [attempt.diagnosis.body for attempt in Attempt.objects.order_by("job", "number")]


@pytest.mark.parametrize("case", IN_ANY_ORDER)
@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
def test_files_that_come_one_by_one_in_any_order_and_then_again(send, cluster, tmp_path, case, order):
    files = IN_ANY_ORDER[case]
    wanted = offline(folder_of(files, tmp_path))

    for place in order:
        send(cluster, dict([list(files.items())[place]]))
    assert stored() == wanted

    send(cluster, files)
    assert stored() == wanted


@pytest.mark.parametrize("case", IN_ANY_ORDER | TOGETHER)
def test_a_folder_that_is_imported_twice(db, tmp_path, case):
    wanted = offline(folder_of((IN_ANY_ORDER | TOGETHER)[case], tmp_path))

    for _ in range(2):
        run("import", tmp_path, "--cluster", "eu")

    assert stored() == wanted
    assert [attempt.diagnoses.count() for attempt in Attempt.objects.all()] == [1] * len(wanted)


@pytest.mark.parametrize("paths", [["gpu-01", "gpu-02"], ["gpu-01/dmesg", "gpu-02/dmesg"]])
def test_files_of_one_name_in_several_folders(db, tmp_path, monkeypatch, paths):
    lost = f"[Mon Mar  2 11:48:10 2026] {XID.partition('kernel: ')[2]}\n"
    files = {"sacct.txt": sacct(record()), "gpu-01/dmesg": lost[:27] + "Linux version 6.8\n", "gpu-02/dmesg": lost}
    monkeypatch.chdir(folder_of(files, tmp_path))

    run("import", "sacct.txt", *paths, "--cluster", "eu")

    assert stored() == offline("sacct.txt", *paths)
    assert stored()[0]["nodes"] == ["gpu-02"]
