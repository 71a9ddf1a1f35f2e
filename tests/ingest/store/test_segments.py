import io
from pathlib import Path
from string import ascii_letters

import pytest
import zstandard
from django.core.files.storage import default_storage
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ingest.models import Segment, Stream
from ingest.store import segments
from ingest.store.backends import segment_name
from ingest.store.lines import MAX_LINE_LENGTH, read_lines, read_masked
from ingest.store.segments import read_all, read_raw_lines

SECRET = "hf_" + "a1B2" * 9


@pytest.fixture
def store(cluster, monkeypatch):
    """Frames and segments are tiny, so that short texts cross many of their edges."""
    monkeypatch.setattr(segments, "FRAME_BYTES", 7)
    monkeypatch.setattr(segments, "FRAMES_PER_SEGMENT", 3)

    def store(data):
        content = segments.SegmentWriter(io.BytesIO(data), cluster.pk).finish()
        stream = cluster.streams.create(path=str(Stream.objects.count()), size=content.size, lines=content.lines)
        for segment in content.segments:
            segment.stream = stream
        Segment.objects.bulk_create(content.segments)
        return stream

    return store


@settings(max_examples=60, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(
    text=st.lists(st.integers(0, 50).map(lambda length: ascii_letters[:length]), max_size=8).map("\n".join),
    first=st.integers(1, 5),
    count=st.integers(1, 9),
    longest=st.integers(1, 60),
)
def test_any_run_of_lines_reads_as_sed_would_give_it(store, text, first, count, longest):
    stream = store(text.encode())
    lines = [line.removesuffix(b"\n") for line in io.BytesIO(text.encode())]

    read = list(read_raw_lines(stream, first, first + count - 1, longest))

    wanted = [(number, line[:longest], len(line) > longest) for number, line in enumerate(lines, 1)]
    assert read == wanted[first - 1 : first - 1 + count]
    assert b"".join(read_all(stream)) == text.encode()


def test_a_segment_is_a_plain_zstd_file(store, cluster):
    segment = store(b"one\ntwo\nthree\n").segments.get()
    packed = Path(default_storage.path(segment_name(cluster.pk, segment.sha256))).read_bytes()

    assert zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True).readall() == b"one\ntwo\nthree\n"


def test_a_secret_is_masked_on_the_way_out_and_kept_in_the_store(store):
    stream = store(f"caf\xe9\r\nusing {SECRET}\r\n".encode("latin-1"))

    assert [line.text for line in read_lines(stream, 2, 2)] == ["using [masked]"]
    assert b"".join(read_masked(stream)) == b"caf\xe9\r\nusing [masked]\r\n"
    assert SECRET.encode() in b"".join(read_all(stream))


def test_a_coloured_secret_is_masked_in_the_download_too(store):
    stream = store(b"\x1b[1mplain\x1b[0m\n\x1b[36mapi_k\x1b[1mey\x1b[0m: \x1b[32mZx9qLm27TbVw41\x1b[0m\r\n")

    assert b"".join(read_masked(stream)) == b"\x1b[1mplain\x1b[0m\napi_key: [masked]\r\n"


def test_a_secret_at_the_cut_of_a_long_line_does_not_show_in_part(store, monkeypatch):
    monkeypatch.setattr(segments, "FRAME_BYTES", 4096)
    stream = store(f"{'x' * (MAX_LINE_LENGTH - 15)} {SECRET} {'y' * 5000}\nnext\n".encode())

    long, following = read_lines(stream, 1, 2)

    assert (long.cut, "hf_a1" in long.text, following.text) == (True, False, "next")
