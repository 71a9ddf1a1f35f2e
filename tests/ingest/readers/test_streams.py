import io
import random

import pytest

from attribution.encoding import WIDE_ENCODINGS
from ingest.readers.streams import SAMPLE_BYTES, ByteStream, as_utf8, read_lines

COLOURED_LOG = "\x1b[32mINFO\x1b[0m loading /home/müller\n╭─ Traceback ─╮\n"


def stream_of(data):
    return ByteStream(io.BytesIO(data).read)


@pytest.mark.parametrize("encoding", WIDE_ENCODINGS)
def test_a_wide_encoding_becomes_utf8(encoding):
    text = f"Starting the job\n{COLOURED_LOG}"

    assert as_utf8(stream_of(text.encode(encoding))).read() == text.encode()


@pytest.mark.parametrize("start", [b"", b"\xe9", b"\0" * 7, b"\x80\x02}q\x00("])
def test_a_narrow_file_keeps_its_bytes(start):
    data = start + COLOURED_LOG.encode()

    assert as_utf8(stream_of(data)).read() == data


def test_binary_data_is_not_taken_for_utf16():
    files = [b"\x01\0" + random.Random(seed).randbytes(100) for seed in range(100)]

    assert [as_utf8(stream_of(data)).read() for data in files] == files


def test_each_line_is_read_in_its_own_encoding_wherever_it_stands():
    lines = ["José\n".encode("cp1252"), "Иван, 训练\n".encode(), "Müller".encode("cp1252")]

    read = list(read_lines(stream_of(b"x\n" * SAMPLE_BYTES + b"".join(lines))))

    assert read[SAMPLE_BYTES:] == ["José\n", "Иван, 训练\n", "Müller"]


def test_a_character_across_two_reads_stays_whole():
    text = "x" * (SAMPLE_BYTES - 1) + "é\n"

    assert list(read_lines(stream_of(text.encode()))) == [text]
