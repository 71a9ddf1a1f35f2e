"""The records are laid out as the source of the collector's journald, syslog and filelog receivers makes them."""

import io
from datetime import timedelta

import pytest
import time_machine
from django.utils import timezone

from attribution.enums import EvidenceSource
from attribution.extract.scanner import scan_text
from ingest.imports.scans import scan_again, stored_scan
from ingest.models import Attempt, Delivery, LogBatch, NodeEvent, Stream
from ingest.rules import current_rules
from ingest.store import segments
from reliability.models import Incident
from reliability.retention import delete_expired_rows
from tests.ingest.otlp.exports import NODE, PROTOBUF, START, XID, logs, pairs, record
from tests.ingest.otlp.sending import stored

RELAY = {"host.name": "relay-1"}
JOURNAL = {"MESSAGE": XID, "_HOSTNAME": "gpu-01", "_TRANSPORT": "kernel", "SYSLOG_IDENTIFIER": "kernel"}
SYSLOG = {"hostname": "gpu-01", "appname": "kernel", "facility": 0, "priority": 3, "message": XID}
IN_FILE = f"Mar  2 10:59:50 gpu-01 kernel: [812.345678] {XID}"
OUTPUT = {"log.file.name": "slurm-42.out", "log.file.path": "/scratch/ann/slurm-42.out"}
POD = {"k8s.namespace.name": "speech", "k8s.pod.name": "asr-0-x7k2p", "k8s.container.name": "main"}
TRACEBACK = [
    "step 10 loss 2.5",
    "Traceback (most recent call last):",
    '  File "train.py", line 9, in <module>',
    "    batch['position_ids']",
    "KeyError: 'position_ids'",
]


def from_file(lines, first=0):
    return logs(RELAY, *(record(line, None, OUTPUT, seen=first + at) for at, line in enumerate(lines)))


KERNEL = {
    "plain": logs({"host.name": "GPU-01.example.org"}, record(XID)),
    "journald": logs(RELAY, record(JOURNAL)),
    "journald, as bytes": logs({}, record(JOURNAL | {"MESSAGE": list(map(float, XID.encode()))})),
    "journald, converted": logs(NODE, record(XID, 0, {"journald._TRANSPORT": "kernel", "syslog.identifier": "kernel"})),
    "syslog": logs(RELAY, record(f"<3>{IN_FILE}", 0, SYSLOG)),
    "filelog, read later": logs(RELAY, record(IN_FILE, None, {"log.file.path": "/var/log/kern.log"}, seen=3600)),
    "a node of a cluster": logs(
        {"k8s.node.name": "gpu-01", "k8s.cluster.name": "eu", "slurm.cluster.name": "eu", "slurm.job.id": ""},
        record(XID, 0, {"job": "kernel-logs"}),
    ),
}


@pytest.mark.parametrize("sent", KERNEL.values(), ids=KERNEL)
def test_a_kernels_line_opens_an_incident_on_its_node(export, sent):
    with time_machine.travel("2026-03-02T12:00:00Z"):
        assert export(sent).json() == {}

    incident = Incident.objects.get()
    assert (incident.node_list, incident.start.isoformat()) == ("gpu-01", "2026-03-02T10:59:50+00:00")


FORGED = {
    "logger -t kernel": logs(NODE, record(JOURNAL | {"_TRANSPORT": "syslog", "_UID": "1000"})),
    "a root job's stdout": logs(NODE, record(JOURNAL | {"_TRANSPORT": "stdout", "SYSLOG_IDENTIFIER": "NVRM"})),
    "no transport": logs(NODE, record({"MESSAGE": XID})),
    "converted": logs(NODE, record(XID, 0, {"journald._TRANSPORT": "syslog", "syslog.identifier": "kernel"})),
    "the user facility": logs(NODE, record(XID, 0, SYSLOG | {"facility": 1})),
    "unparsed syslog": logs(NODE, record(f"<13>{IN_FILE}")),
    "logger -i -t NVRM": logs(NODE, record(f"Mar  2 10:59:50 gpu-01 NVRM[77]: {XID}")),
    "a second line": logs(NODE, record(JOURNAL | {"_TRANSPORT": "stdout", "MESSAGE": f"a\n{IN_FILE}"})),
    "Slurm's job id": logs(NODE | {"slurm.job.id": 42}, record(IN_FILE)),
    "a job's file": logs(NODE, record(JOURNAL, 0, OUTPUT)),
    "a user's kern.log": logs(NODE, record(IN_FILE, 0, {"log.file.path": "/home/ann/kern.log"})),
    "a pod that prints JSON": logs(NODE | POD, record(XID, 0, SYSLOG | {"log.file.path": "/var/log/kern.log"})),
}


@pytest.mark.parametrize("sent", FORGED.values(), ids=FORGED)
def test_nothing_else_passes_for_the_kernel(export, sent):
    assert export(sent).status_code == 200

    assert not NodeEvent.objects.exists()


def in_scope(attributes):
    sent = logs(NODE, record(XID))
    sent["resourceLogs"][0]["scopeLogs"][0]["scope"] = {"attributes": pairs(attributes)}
    return sent


def test_a_file_with_no_path_or_any_attribute_of_a_workload_is_rejected_with_the_way_out(export):
    keys = ("k8s.namespace.name", "k8s.pod.ip", "container.image.name", "slurm.job.name", "SLURM_JOBID", "log.iostream")
    refused = [
        *((logs(NODE | {key: "7"}, record(XID)), key) for key in keys),
        *((logs(NODE, record(XID, 0, {key: "7"})), key) for key in keys),
        (in_scope({"slurm.job.id": "7"}), "no job is named"),
        (logs(NODE, record({"log": XID, "kubernetes": {"pod_name": "asr-0"}})), "no job is named"),
        (logs(NODE, record(IN_FILE, 0, {"log.file.name": "kern.log"})), "include_file_path"),
        (logs(NODE, record(IN_FILE, 0, {"log.file.name_resolved": "syslog"})), "include_file_path"),
        (logs(NODE, record(IN_FILE, 0, {"log.file.path": "/var/log/remote/../../tmp/kern.log"})), "no system log"),
    ]

    for sent, words in refused:
        assert words in export(sent, run=False).json()["partialSuccess"]["errorMessage"]

    assert not Delivery.objects.exists()


def test_a_jobs_file_called_kern_log_is_that_jobs_output(export):
    export(logs(NODE, record(IN_FILE, 0, {"log.file.name": "kern.log", "slurm.job.id": "42"})))

    assert (Stream.objects.get().job.scheduler_id, NodeEvent.objects.exists()) == ("42", False)


def test_a_resent_batch_counts_once_in_either_encoding_and_repeated_lines_stay(export):
    batch = logs(NODE, record("link is down"), record("link is down"))

    for sent in (batch, logs(NODE, record("link is down", 1)), logs(NODE, record("link is down", 1), record("up", 1))):
        export(sent, run=False)
    export(batch, PROTOBUF, packed=True)

    (lines,) = stored().values()
    assert [line.partition(": ")[2] for line in lines] == [*["link is down"] * 4, "up"]


def test_journal_entries_that_are_read_again_and_batched_differently_count_once(export):
    def entries(numbers, seen):
        return logs({}, *(record(JOURNAL | {"MESSAGE": "up", "__CURSOR": f"i={n}"}, n, seen=seen) for n in numbers))

    export(entries([1, 2], seen=5), run=False)
    export(entries([2, 3], seen=60))

    assert [len(lines) for lines in stored().values()] == [3]


def test_batches_that_come_out_of_order_make_the_same_file_and_diagnosis_as_an_upload(export, send, cluster):
    for first, end in ((3, 5), (0, 2), (2, 3), (0, 2)):
        export(from_file(TRACEBACK[first:end], first))

    assert stored() == {"scratch/ann/slurm-42.out": TRACEBACK}
    assert Stream.objects.get().host == ""  # the relay only read it
    send(cluster, {"slurm-43.out": "\n".join(TRACEBACK) + "\n"})
    ours, uploaded = (attempt.diagnosis.body for attempt in Attempt.objects.order_by("parent_job__scheduler_id"))
    assert (ours["job"], ours["sub_domain"], ours["evidence"][0]["line"]) == ("42", "application", 5)
    assert (ours["summary"], ours["nodes"]) == (uploaded["summary"], [])


def test_a_late_batch_finds_its_place_in_a_log_of_many_segments(export, monkeypatch):
    for name, size in (("FRAME_BYTES", 16), ("FRAMES_PER_SEGMENT", 2), ("INLINE_BYTES", 8)):
        monkeypatch.setattr(segments, name, size)
    lines = [f"line {number} of all" for number in range(9)]

    for number in (0, 1, 2, 4, 5, 7, 6, 3, 8):
        export(from_file(lines[number : number + 1], number), run=number == 8)

    stream = Stream.objects.get()
    assert [line.start.decode() for line in segments.read_raw_lines(stream, 4, 9, 100)] == lines[3:]
    assert (stored(), stream.lines) == ({stream.path: lines}, 9)


def test_a_pods_output_belongs_to_its_jobset_and_its_node(export):
    names = {"k8s.job.name": "asr-workers-0", "k8s.pod.label.jobset.sigs.k8s.io/jobset-name": "asr"}
    resource = POD | names | {"k8s.node.name": "gpu-07", "host.name": "asr-0-x7k2p"}

    export(logs(resource, record("\n".join(TRACEBACK), 0, {"k8s.job.name": "other", "slurm.job.id": "9"})))

    answer = Attempt.objects.get().diagnosis.body
    assert (answer["job"], answer["sub_domain"], answer["nodes"]) == ("speech/asr", "application", ["gpu-07"])
    assert answer["evidence"][0]["file"] == "speech/asr-0-x7k2p/main.0.log"


def test_records_are_scanned_without_their_times_and_dated_by_them(export):
    lines = [TRACEBACK[0], "srun: error: gpu-01: task 0: Exited with exit code 1", *TRACEBACK[1:]]
    for at in (0, 1, 2, 4, 3, 5):
        export(logs(NODE | {"slurm.job.id": "42"}, record(lines[at], 20 * at)), run=at == 5)

    stream, rules = Stream.objects.get(), current_rules()
    scan = stored_scan(stream, rules)
    as_a_file = scan_text(io.BytesIO("\n".join(["", *lines]).encode()), EvidenceSource.JOB, rules)
    assert [(one.rule, one.text) for one in scan.matches] == [(one.rule, one.text) for one in as_a_file.matches]
    assert [one.stamp.seconds - START for one in scan.matches] == [20, 100]
    assert scan == scan_again(stream, rules)


def test_a_backlog_that_is_read_in_a_moment_does_not_make_a_survived_fault_the_last_thing_that_happened(export):
    steps = [f"step {number} loss 2.5" for number in range(10, 16)]
    lines = [*TRACEBACK[:-1], "RuntimeError: CUDA error: uncorrectable ECC error encountered", *steps]

    export(logs(NODE | {"slurm.job.id": "42"}, *(record(line, None, seen=at / 1000) for at, line in enumerate(lines))))

    answer = Attempt.objects.get().diagnosis.body
    assert (answer["suspect_nodes"], answer["evidence"][0]["role"]) == ([], "context")


@pytest.mark.parametrize("record_comes_first", [True, False])
def test_output_under_an_array_tasks_raw_id_joins_the_task(export, send, cluster, record_comes_first):
    sacct = "JobID|JobIDRaw|State|Start|End|NodeList\n40_2|42|FAILED|2026-03-02T10:00:00|2026-03-02T11:00:00|gpu-01\n"
    steps = [
        lambda: export(logs(NODE | {"slurm.job.id": "42"}, *(record(line) for line in TRACEBACK))),
        lambda: send(cluster, {"sacct.txt": sacct}),
    ]

    for step in reversed(steps) if record_comes_first else steps:
        step()

    answer = Attempt.objects.get().diagnosis.body
    assert (answer["job"], answer["sub_domain"], answer["nodes"]) == ("40_2", "application", ["gpu-01"])


def test_what_shows_a_repeat_is_forgotten_after_a_week(export, cluster):
    export(logs(NODE, record("up")), run=False)

    delete_expired_rows(cluster)
    assert LogBatch.objects.exists()
    with time_machine.travel(timezone.now() + timedelta(days=8)):
        delete_expired_rows(cluster)
    assert not LogBatch.objects.exists()
