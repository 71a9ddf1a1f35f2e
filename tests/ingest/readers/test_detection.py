import json
import pickle
import random
import subprocess
import sys

import pytest

from attribution.extract.log_lines import parse_node_line
from attribution.times import TimeBasis, Timestamp
from ingest.readers.hosts import host_from_path
from ingest.readers.results import FileKind
from tests.ingest.readers.examples import JOB_OUTPUT, NCCL_TESTS, NVIDIA_SMI, SACCT, SYSLOG, XID
from tests.ingest.readers.given import read, refusal, utc

SECONDS = utc("2026-02-27T14:45:20").timestamp()
ZONED, LOCAL = Timestamp(SECONDS, TimeBasis.UTC), Timestamp(SECONDS, TimeBasis.LOCAL)
YEARLESS = Timestamp(utc("2000-02-27T14:45:20").timestamp(), TimeBasis.YEARLESS)
UPTIME = Timestamp(1843.5, TimeBasis.UPTIME)


@pytest.mark.parametrize(
    ("prefix", "stamp", "node"),
    [
        ("[ 1843.500000] ", UPTIME, None),
        ("[ 1843.500000] [ T1946] ", UPTIME, None),
        ("<12>[ 1843.500000] ", UPTIME, None),
        ("gpu-02: [ 1843.500000] ", UPTIME, "gpu-02"),
        ("6,3964,1843500000,-;", UPTIME, None),
        (" kernel:[ 1843.500000] ", UPTIME, None),
        ("[Fri Feb 27 14:45:20 2026] ", LOCAL, None),
        ("[五 2月 27 14:45:20 2026] ", LOCAL, None),
        ("[  +0.000127] ", None, None),
        ("2026-02-27T16:45:20,000000+02:00 ", ZONED, None),
        ("kern  :warn  : 2026-02-27T14:45:20,000000+00:00 ", ZONED, None),
        ("10.0.0.2: kern: warning: [2026-02-27T14:45:20.000000000Z]: ", ZONED, "10.0.0.2"),
        ("Feb 27 14:45:20 gpu-02 kernel: ", YEARLESS, "gpu-02"),
        ("févr. 27 14:45:20 gpu-02 kernel: ", YEARLESS, "gpu-02"),
        ("Feb 27 14:45:20 gpu-02 kernel: [ 1843.500000] ", YEARLESS, "gpu-02"),
        ("Feb 27 14:45:20 localhost kernel: ", YEARLESS, None),
        ("messages:Feb 27 14:45:20 gpu-02 kernel: ", YEARLESS, "gpu-02"),
        ("2026-02-27T14:45:20+0000 gpu-02 kernel: ", ZONED, "gpu-02"),
        ("Fri 2026-02-27 14:45:20 UTC gpu-02 kernel: ", ZONED, "gpu-02"),
        ("<4>1 2026-02-27T14:45:20Z gpu-02 kernel - - - ", ZONED, "gpu-02"),
        ("[Feb 27 2026 14:45:20] [ERROR] [tid 1808] ", LOCAL, None),
        ("kernel: ", None, None),
        ("", None, None),
    ],
)
def test_each_layout_of_a_node_log_gives_its_time_and_host(prefix, stamp, node):
    line = parse_node_line(prefix + XID)

    assert (line.message, line.stamp, line.node) == (XID, stamp, node)
    assert read(f"{prefix}{XID}\n").kind is FileKind.SYSLOG


def test_a_users_line_in_the_journals_json_is_not_believed_under_a_daemons_name():
    entry = {"__REALTIME_TIMESTAMP": f"{SECONDS:.0f}000000", "_HOSTNAME": "gpu-02", "MESSAGE": XID, "_UID": "1000"}

    assert not read(json.dumps(entry | {"_TRANSPORT": "syslog", "SYSLOG_IDENTIFIER": "kernel"}) + "\n").scan.matches


def test_the_journal_as_json_keeps_its_line_numbers():
    entry = {"__REALTIME_TIMESTAMP": f"{SECONDS:.0f}000000", "_HOSTNAME": "gpu-02", "SYSLOG_IDENTIFIER": "kernel"}
    text = "".join(json.dumps(entry | {"MESSAGE": message}) + "\n" for message in ("two\nlines", list(XID.encode())))

    found = read(text).scan.matches[0]

    assert (found.line, found.node, found.stamp) == (2, "gpu-02", ZONED)


@pytest.mark.parametrize(
    "line",
    [
        "[2026-02-27T14:45:20.000] [41.batch] done with job",
        "[2026-02-27T14:45:20.000] error: Nodes gpu-02 not responding, setting DOWN",
        "Feb 27 14:45:20 gpu-02 nvidia-fabricmanager: started",
    ],
)
def test_a_daemons_log_is_node_evidence_under_any_name(line):
    assert read(f"{line}\n").kind is FileKind.SYSLOG


JOBS_PRINT = {
    "a traceback": JOB_OUTPUT,
    "some dmesg": f"[ 1843.500000] {XID}\n{JOB_OUTPUT}",
    "its sacct record": SACCT + JOB_OUTPUT,
    "nvidia-smi -q": NVIDIA_SMI + JOB_OUTPUT,
    "nccl-tests": NCCL_TESTS + JOB_OUTPUT,
    "squeue": f"JOBID PARTITION NAME\n   41 train a\n{JOB_OUTPUT}",
    "its settings": f'{{"lr": 0.1}}\n{JOB_OUTPUT}',
    "JSON messages": '{"level": "error", "message": "boom", "job": 4, "status": "x"}\n' * 3,
    "through kubectl --timestamps": "2026-02-27T14:45:20.123456789Z Epoch 3: loss 2.3\n" * 50,
    "two words and a colon": "2026-02-27 14:45:20 Training loss: 2.3\n" * 50,
    "only slurmstepd's last words": "[2026-02-27T14:45:20.000] error: *** JOB 41 ON gpu-01 CANCELLED AT 14:45 ***\n",
    "a hole of NULs": "step 1\n" + "\0" * 5000 + JOB_OUTPUT,
}


@pytest.mark.parametrize("text", JOBS_PRINT.values(), ids=JOBS_PRINT)
def test_output_stays_a_jobs_whatever_the_job_prints(text):
    assert read(text, "train.log").kind is FileKind.JOB_OUTPUT


def test_a_file_that_slurm_named_is_the_jobs_even_with_the_times_of_dmesg():
    assert read("[Fri Feb 27 14:45:20 2026] step 1\n" * 50, "slurm-41.out").kind is FileKind.JOB_OUTPUT


def test_a_log_saved_as_utf16_is_scanned_like_any_other():
    assert read(SYSLOG.encode("utf-16")).scan == read(SYSLOG).scan


@pytest.mark.parametrize(
    ("path", "host"),
    [
        ("syslog/gpu-02.log", "gpu-02"),
        ("gpu-02/dmesg.txt", "gpu-02"),
        ("logs.tgz/gpu-02/var/log/messages-20260227.gz", "gpu-02"),
        ("dmesg_gpu-02_2026-02-27.txt", "gpu-02"),
        ("slurmd-gpu-02.log.1", "gpu-02"),
        ("dcgmi-diag-gpu-02-failed.json", "gpu-02"),
        ("10.0.0.2/kern.log", "10.0.0.2"),
        ("hosts/atlas/dmesg", "atlas"),
        ("job4242/dmesg.txt", None),
        ("node.log", None),
        ("syslog.1", None),
    ],
)
def test_the_path_names_the_host_or_none_is_made_up(path, host):
    assert host_from_path(path) == host


NOT_EVIDENCE = [
    ("a.log", b"", "it is empty."),
    ("a.log", b" \r\n\n", "it is empty."),
    ("a.log", b"\0" * 100, "only NUL bytes"),
    ("a.log", random.Random(0).randbytes(4000), "binary, not text"),
    ("dump", pickle.dumps({"a": 1}), "a Python pickle, but not a Flight Recorder dump"),
    ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1", "Save it as .xlsx or CSV"),
    ("system.journal", b"LPKSHHRH\0\0", "journalctl --file"),
    ("shot", b"\x89PNG\r\n", "a picture"),
    ("train.py", b"raise KeyError('x')\n", "a script, not the output of one"),
    ("config.yaml", b"model:\n  layers: 2\n", "it is YAML"),
    ("slurm.conf", b"ClusterName=a\n", "a file of settings"),
    ("queue", b"  JOBID PARTITION NAME USER ST TIME NODES NODELIST\n  41 train a bob R 0:22 2 gpu-01\n", "squeue's"),
    ("reservations", b"No reservations in the system\n", "nothing to list"),
]


@pytest.mark.parametrize(("name", "content", "cause"), NOT_EVIDENCE, ids=[cause for *_, cause in NOT_EVIDENCE])
def test_what_is_not_evidence_is_refused_by_name_and_cause(name, content, cause):
    message = refusal(content, name)

    assert message.startswith(f"{name}: ")
    assert cause in message


def test_the_readers_load_no_heavy_library_until_a_file_needs_it():
    program = "import sys, ingest.readers.detection; print(*sys.modules)"

    loaded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout.split()

    assert {"django", "openpyxl", "yaml", "dateutil", "prometheus_client", "tarfile", "babel", "chardet"}.isdisjoint(
        loaded
    )
