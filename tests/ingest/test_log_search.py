import pytest

from attribution.masking import mask_secrets
from ingest import log_search
from ingest.models import Stream
from ingest.store import segments
from ingest.store.lines import read_masked
from tests.webapp.pages.evidence import ROOT_LINE, XID, lost_gpu, traceback
from tests.webapp.people import with_token

LINES = [
    f"step {step} " + "." * (step * 7 % 60) + ("\x1b[1mNee\x1b[0mdle" if step % 9 == 0 else "") for step in range(40)
]


@pytest.mark.parametrize("frame_bytes", [13, 64, 400])
@pytest.mark.parametrize("seconds", [60, -1])
def test_frames_and_pauses_neither_lose_nor_repeat_a_match(cluster, send, monkeypatch, frame_bytes, seconds):
    monkeypatch.setattr(segments, "FRAME_BYTES", frame_bytes)
    monkeypatch.setattr(segments, "FRAMES_PER_SEGMENT", 3)
    monkeypatch.setattr(log_search, "SECONDS_PER_REQUEST", seconds)
    send(cluster, {"slurm-7.out": "\n".join([*LINES, traceback("KeyError: 1") + "an unfinished needle"])})

    for first, expected in ((1, [1, 10, 19, 28, 37, 45]), (19, [19, 28, 37, 45]), (20, [28, 37, 45]), (99, [])):
        numbers, start = [], first
        while start:
            found = log_search.search_lines(Stream.objects.get(), start, "needle")
            numbers += [line.number for line in found.lines]
            start = found.resume_at
        assert numbers == expected


SPEAKERS = [
    "gpu-01:700:9 [0] NCCL INFO comm 0x1 rank 1 nranks 12 cudaDev 0 busId 4c000 - Init COMPLETE",
    " 4: gpu-02:800:9 [1] NCCL INFO comm 0x1 rank 11 nranks 12 cudaDev 1 busId 4c000 - Init COMPLETE",
    "[rank1]: one",
    "\x1b[31m[rank11]:\x1b[0m eleven",
    "[7,1]<stdout>: one",
    "INFO [RANK 001] one",
    "04: eleven",
    "gpu-01:700:9 [0] NCCL INFO one",
    "gpu-010 is another node, and [1] is a device",
    "",
    *traceback("KeyError: 1").splitlines(),
]


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({"rank": 1}, [1, 3, 5, 6, 8]),
        ({"rank": 11}, [2, 4, 7]),
        ({"node": "GPU-01.example"}, [1, 3, 5, 6, 8]),
        ({"node": "gpu-02", "text": "ELEVEN"}, [4, 7]),
        ({"node": "gpu-02", "rank": 1}, []),
        ({"text": "[1] is (|"}, []),
        ({}, list(range(1, 15))),
    ],
)
def test_the_fast_pass_misses_no_way_of_writing_a_rank(cluster, send, asked, expected):
    send(cluster, {"slurm-7.out": "\n".join([*SPEAKERS, ""])})

    found = log_search.search_lines(Stream.objects.get(), 1, **{"text": "", **asked})

    assert [line.number for line in found.lines] == expected


def test_the_api_searches_and_finds_events_as_the_page_does(cluster, send):
    send(cluster, lost_gpu())
    api, log = with_token("viewer"), f"/api/v1/logs/{Stream.objects.get(path='syslog/messages').pk}"

    found = api.get(f"{log}/search/?q=FALLEN&node=gpu-02").json()

    assert found == {"lines": [{"number": ROOT_LINE, "text": XID, "cut": False}], "resume_at": None}
    assert api.get(f"{log}/events/?start=400").json() == {
        "symptoms": {str(ROOT_LINE): "xid.79"},
        "previous": None,
        "next": ROOT_LINE,
    }
    assert api.get(f"{log}/search/?rank=-1").status_code == 400
    assert api.get(f"{log}/events/?start={10**30}").json()["previous"] == ROOT_LINE
    assert api.get(f"{log}/search/?start={10**30}").json()["lines"] == []


def test_a_download_masks_just_what_masking_each_line_would(cluster, send):
    secrets = ["hf_" + "Zq7" * 10, "AKIA" + "Z" * 16, "PASSWORD=x", "Zq7+" * 16, "\xe9 s3://me:letmein99@bucket"]
    lines = [line for secret in secrets for line in (secret, "plain", f"x: {secret}")]
    send(cluster, {"slurm-7.out": traceback("KeyError: 1") + "\n".join(lines)})

    sent = b"".join(read_masked(Stream.objects.get())).decode().split("\n")[4:]

    assert sent == [mask_secrets(line) for line in lines]
    assert sum("[masked]" in line for line in sent) == 10
