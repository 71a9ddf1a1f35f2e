from datetime import UTC
from io import BytesIO

import pytest

from attribution.ruleset import load_rules
from ingest.readers.detection import read_file
from ingest.readers.relayed_output import (
    RelayHeader,
    output_line,
    relay_header_line,
    resume_timed,
    scan_timed,
    syslog_line,
)
from ingest.readers.results import FileKind, UnreadableError
from ingest.readers.streams import ByteStream

SECOND = 10**9
NOON = 1767614400


def read(name, content):
    return read_file(name, BytesIO(content), load_rules(None), UTC)


def test_each_line_gets_the_relays_time_and_a_pods_name_becomes_its_node():
    lines = ["x" * 3_000_000, "train-0:12:34 [0] misc/ibvwrap.cc:1 NCCL WARN Cuda failure 'out of memory'", "Killed"]
    body = "".join(output_line((NOON + i) * SECOND, line) + "\n" for i, line in enumerate(lines))

    scan = read(
        "a.log", relay_header_line(RelayHeader("ml/train", node="gpu-7", aliases=("train-0",))) + body.encode()
    ).scan

    assert [(s.line, s.stamp.seconds - NOON, s.node) for s in scan.matches] == [(3, 1, "gpu-7"), (4, 2, "gpu-7")]
    assert scan.job_ids == ["ml/train"]


def timed(lines, first=0):
    text = "".join(output_line((NOON + first + i) * SECOND, line) + "\n" for i, line in enumerate(lines))
    return ByteStream(BytesIO(text.encode()).read)


def test_the_name_of_a_run_is_no_sign_of_life():
    scan = scan_timed(timed(["step 1 loss 2.5", "FIRSTFAULT_RUN_ID=asr"]), load_rules(None))

    assert [(point.kind, bool(point.stamp)) for point in scan.progress_points] == [("step", True), ("run", False)]


def test_a_log_that_comes_in_many_pieces_is_scanned_as_a_whole_and_its_saved_state_does_not_grow():
    rules, saved, sizes = load_rules(None), None, []
    lines = ["step 1 loss 2.5", "Killed", *["nothing of note"] * 300]

    for number, line in enumerate(lines):
        scan, saved = resume_timed(saved, timed([line], number), rules)
        sizes.append(len(saved))

    assert scan == scan_timed(timed(lines), rules)
    assert sizes[-1] - sizes[10] < 20 + len("".join(f"{line}\n" for line in lines[11:]))  # the scanner keeps an overlap


def test_a_broken_heading_is_refused():
    with pytest.raises(UnreadableError, match="heading"):
        read("a.log", b"#firstfault-output {\ntext\n")


@pytest.mark.parametrize("prefix", ["", "kernel: ", "[12.345678] ", "Jan  1 00:00:00 other kernel: [12.345678] "])
def test_a_nodes_line_has_the_relays_time_and_host_whatever_its_own_layout(prefix):
    line = syslog_line(NOON * SECOND, "gpu-7", prefix + "NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.")

    reading = read("syslog.log", line.encode())

    (match,) = reading.scan.matches
    assert (reading.kind, match.node, match.stamp.seconds) == (FileKind.SYSLOG, "gpu-7", NOON)
