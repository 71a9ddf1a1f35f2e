import json
import os
import subprocess
import sys
from io import BytesIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from attribution.enums import EvidenceSource
from attribution.extract import blocks
from attribution.extract.scanner import StaleScanStateError, resume_scan, scan_output_file, scan_text
from attribution.ruleset import load_rules
from tests.attribution.job import OUTPUT, Job, built_in_rules

ERROR = b"RuntimeError: CUDA error: uncorrectable ECC error encountered"
# In a process of its own, since one with threads does not fork.
FORKING = """
import json, os, sys
from attribution.extract import blocks

parent = os.getpid()
blocks.usable_cores = lambda: 2

def read(segment):
    if sys.argv[1] == "dies" and os.getpid() != parent and segment.start > 5:
        os._exit(1)
    return str(segment.start) * (2_000_000 if segment.start == 20 else 1), segment.start, os.getpid() != parent

segments = [range(number, number + 1) for number in range(60)]
results = list(blocks.map_in_children(read, segments, tuple[str, int, bool]))
print(json.dumps([(text[:2], start, forked) for text, start, forked in results]))
try:
    os.wait()
except ChildProcessError:
    pass
else:
    sys.exit("a child was left")
"""

STEPS = [f"0: [2026-03-02 10:{n // 60:02}:{n % 60:02}] iteration {n}/ 900 | lm loss: 2.5 |\n" for n in range(500)]
CRASH = [
    "1: gpu-02:71:71 [0] NCCL INFO comm 0x1 rank 1 nranks 2 cudaDev 0 busId 4c000 - Init COMPLETE\n",
    "1: Traceback (most recent call last):\n",
    '1:   File "train.py", line 3, in <module>\n',
    "1: \x1b[31mOddError: no rule knows this\x1b[0m\n",
    *["0: RuntimeError: CUDA error: unspecified launch failure\n"] * 5,
    "slurmstepd: error: *** JOB 7 ON gpu-01 CANCELLED AT 2026-03-02T10:09:00 ***",
]
LOG = "".join([*STEPS, *CRASH]).encode()


def scan(data):
    return scan_text(BytesIO(data), EvidenceSource.JOB, built_in_rules())


@pytest.mark.parametrize("child", ["lives", "dies"])
def test_segments_shared_with_other_processes_come_back_whole_and_in_order(child):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    results = json.loads(subprocess.check_output([sys.executable, "-c", FORKING, child], env=environment))

    assert [(text, start) for text, start, _ in results] == [(str(number), number) for number in range(60)]
    assert any(forked for *_, forked in results)


@pytest.mark.parametrize(
    "before",
    [b"x" * 3_000_000 + b" ", b"loading 45%\r" * 300_000, bytes(range(128, 256)) * 9],
    ids=["long", "CR", "bytes"],
)
def test_an_error_at_the_end_of_a_hostile_line_is_found_and_lines_count_as_sed_does(before):
    (match,) = scan(b"one\n" + before + ERROR + b"\nthree").matches

    assert match.line == 2
    assert match.text.endswith(ERROR.decode())
    assert len(match.text) <= 1000


def test_a_line_that_one_process_repeats_is_counted_and_kept_once():
    (match,) = scan((b"[rank3]: " + ERROR + b"\n") * 20_000).matches

    assert (match.count, match.line, match.last_line) == (20_000, 1, 20_000)


def test_a_long_run_of_steps_is_thinned_but_keeps_its_ends():
    points = scan(b"".join(b"iteration %d/ 99999 | loss\n" % step for step in range(1, 50_001))).progress_points

    assert len(points) < 1500
    assert (points[0].step, points[-1].step, points[-1].line) == (1, 50_000, 50_000)


@pytest.mark.parametrize(
    "noise", ["", "\x1b[31mred\x1b[0m", "x" * 9000, "45%\r" * 900], ids=["plain", "colour", "long", "CR"]
)
def test_a_file_read_in_segments_gives_what_one_pass_gives(tmp_path, monkeypatch, noise):
    job = Job().on("gpu-[001-100]").trains(until=40).writes(noise)
    for rank in job.ranks:
        job.times_out([rank], at=50).prints(rank=rank, error="KeyError: 'x'" if rank == 77 else "ncclRemoteError: gone")
        job.writes(*[noise] * (rank % 50 == 0))
    (log := tmp_path / OUTPUT).write_text(job.files()[OUTPUT] + "no newline at the end")
    monkeypatch.setattr(blocks, "SEGMENT_SIZE", 20_000)
    monkeypatch.setattr(blocks, "BLOCK_SIZE", 7_000)

    with log.open("rb") as file:
        in_segments = scan_output_file(blocks.SeekableFile(file.fileno(), log.stat().st_size), built_in_rules())

    assert in_segments == scan(log.read_bytes())


def test_the_same_error_of_many_ranks_is_kept_once_with_each_ranks_line():
    job = Job().on("gpu-[001-100]", announced=False).times_out(at=50)

    (storm,) = scan(job.files()[OUTPUT].encode()).matches

    assert (storm.count, storm.rank, storm.last_line) == (200, 0, 200)
    assert storm.others == [(rank + 1, rank, None) for rank in range(1, 200)]


@settings(max_examples=25)
@given(st.lists(st.integers(0, len(LOG)) | st.integers(len(LOG) - 700, len(LOG)), max_size=8))
def test_a_log_scanned_in_any_pieces_gives_what_one_pass_gives(cuts):
    rules, saved, start = load_rules(), None, 0

    for end in [*sorted(cuts), len(LOG)]:
        scan, saved = resume_scan(saved, [LOG[start:end]], EvidenceSource.JOB, rules)
        assert scan == scan_text(BytesIO(LOG[:end]), EvidenceSource.JOB, rules)
        start = end

    assert max(match.count for match in scan.matches) == 5
    assert len(scan.progress_points) > 200


def test_a_saved_state_that_cannot_be_read_is_refused():
    with pytest.raises(StaleScanStateError):
        resume_scan(b"\x80", [], EvidenceSource.JOB, load_rules())
