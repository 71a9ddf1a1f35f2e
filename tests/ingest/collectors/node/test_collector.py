"""journal.json is what journalctl 252 printed, with the collector's filter, for a journal of made-up entries."""

import os
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from ingest.collectors import node
from ingest.collectors.commands import CommandError
from ingest.collectors.node import NodeCollector, read_journal
from ingest.models import Attempt, Component, Feed, GpuLocation, LogCursor, Stream
from ingest.store.segments import read_all
from reliability.models import Incident
from tests.ingest.readers.examples import CLUSTER_UUID, NVIDIA_SMI, XID, dcgmi_diag

NOW = datetime(2026, 3, 2, 23, 50, tzinfo=UTC)
JOURNAL = Path(__file__).with_name("journal.json")


def no_gpus(*_):
    raise CommandError("nvidia-smi is not in PATH.", missing=True)


def lines():
    streams = Stream.objects.filter(format="followed").order_by("pk")
    return [line for stream in streams for line in b"".join(read_all(stream)).decode().splitlines()]


@pytest.fixture
def journalctl(tmp_path, monkeypatch):
    def install(script):
        (tmp_path / "journalctl").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "journalctl").chmod(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return install


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    monkeypatch.setattr(node, "KMSG_DEVICE", tmp_path / "kmsg")
    monkeypatch.setattr(node, "BOOT_ID", tmp_path / "boot_id")

    def logs(boot, *records):
        node.BOOT_ID.write_text(boot)
        node.KMSG_DEVICE.write_text("".join(f"{record}\n" for record in records))

    return logs


def test_the_journal_is_sent_once_under_the_schedulers_name_for_the_node(wire, journalctl):
    journalctl(f'case "$*" in *--cursor=*i=5*) cursor -n 1 {JOURNAL};; *) cat {JOURNAL};; esac')

    for _ in range(2):
        wire.run(NodeCollector("v100-7", no_gpus, read_journal))

    assert [line.split(" ", 1)[1][:28] for line in lines()] == [
        "v100-7 kernel: NVRM: GPU at ",
        "v100-7 slurmd: two#012lines ",
        "v100-7 kernel: NVRM: Xid (PC",
        "v100-7 firstfault: -- MARK -",
    ]
    assert Incident.objects.get().node_list == GpuLocation.objects.get().node.name == "v100-7"


def test_a_journal_that_may_not_be_read_is_an_error_and_not_a_quiet_node(wire, journalctl):
    journalctl("echo 'Hint: You are currently not seeing messages from other users and the system.' >&2")

    wire.run(NodeCollector("gpu-01", no_gpus, read_journal))

    assert ("group systemd-journal" in Feed.objects.get().errors[0], lines()) == (True, [])


def test_the_ring_buffer_is_followed_across_a_boot_and_midnight(wire, kernel):
    collector, first = NodeCollector("gpu-01", no_gpus, node.read_kmsg), "6,1,5,-;first"
    kernel("a", first, " SUBSYSTEM=pci", "12,2,6,-;from user space")
    wire.at(NOW).run(collector)
    kernel("a", first, f"4,3,7,-;{XID}")
    wire.at(NOW + timedelta(seconds=10)).run(collector)
    kernel("b", "6,0,1,-;after the boot")
    wire.at(NOW + timedelta(minutes=15)).run(collector)

    assert [line.partition(": ")[2] for line in lines()] == ["first", "-- MARK --", XID, "after the boot"]
    assert Incident.objects.get().start == NOW
    assert [cursor.scanner_state is None for cursor in LogCursor.objects.order_by("pk")] == [True, False]


def test_a_rotated_file_is_followed_anew(wire, tmp_path):
    log = tmp_path / "fabricmanager.log"
    for text in ("old\n", "new\n"):
        log.write_text(text)
        wire.run(NodeCollector("gpu-01", no_gpus, None, [log, tmp_path / "absent.log"]))

    assert (lines(), Feed.objects.get().errors) == (["old", "new"], [])


def test_gpus_and_their_nvlink_domain_are_sent_and_again_only_when_the_findings_change(wire):
    warmer = NVIDIA_SMI.replace("14:50:00", "14:55:00")
    for report in (NVIDIA_SMI, warmer, warmer.replace(": None", ": Reset")):
        wire.at(NOW).run(NodeCollector("v100-7", lambda *_, report=report: report, None))

    block = Component.objects.get()
    assert (block.name, block.nodes.get().name) == (f"{CLUSTER_UUID}.7", "v100-7")
    assert {gpu.serial for gpu in GpuLocation.objects.all()} == {"1650000000017"}
    assert (Stream.objects.count(), Incident.objects.get().node_list) == (2, "v100-7")


def test_the_kernels_log_is_sent_while_nvidia_smi_hangs(wire, kernel, monkeypatch):
    monkeypatch.setattr(node, "WAIT_SECONDS", 0)
    released = threading.Event()
    collector = NodeCollector("gpu-01", lambda *_: released.wait(), node.read_kmsg)
    kernel("a", f"4,3,7,-;{XID}")

    wire.at(NOW).run(collector)
    wire.at(NOW + timedelta(minutes=2)).run(collector)
    released.set()

    assert (Incident.objects.count(), Feed.objects.get().errors) == (1, ["nvidia-smi does not answer."])


def test_a_check_that_the_epilog_left_explains_the_job_before_it(wire, cluster, send, tmp_path):
    ended = datetime.fromtimestamp(int(time.time()) - 60, UTC)
    times = f"{(ended - timedelta(hours=1)).isoformat()}|{ended.isoformat()}"
    send(cluster, {"sacct.txt": f"JobID|State|Start|End|NodeList\n7|FAILED|{times}|gpu-01\n"})
    failed = {"gpu_id": "0", "status": "Fail", "warnings": [{"warning": "Uncorrectable ECC error", "error_id": 4}]}
    for name in ("epilog-7.json", ".unfinished"):
        (tmp_path / name).write_text(dcgmi_diag("GPU Memory", failed))
        os.utime(tmp_path / name, (ended.timestamp() + 20,) * 2)

    for _ in range(2):
        wire.run(NodeCollector("gpu-01", no_gpus, None, results=tmp_path))

    assert Attempt.objects.get().diagnosis.answer.suspect_nodes == ("gpu-01",)
    assert Feed.objects.get().uploads.count() == 1


def test_the_kernels_release_is_sent_once(wire, cluster):
    for _ in range(2):
        wire.run(NodeCollector("atlas", no_gpus, None, kernel_release="6.8.0-51-generic"))

    assert list(cluster.version_periods.values_list("node__name", "value")) == [("atlas", "6.8.0-51-generic")]
    assert cluster.streams.count() == 1
