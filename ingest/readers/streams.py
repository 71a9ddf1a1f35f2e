"""Forward-only byte streams, their lines of text, and the sample from which a file's kind is detected."""

import codecs
import io
import re
from collections.abc import Callable, Iterator, Sequence
from typing import BinaryIO, cast

from msgspec import Struct

from attribution.encoding import NARROW_ENCODINGS, WIDE_ENCODINGS, decode, detect_encoding
from attribution.extract.blocks import SeekableFile
from attribution.masking import strip_escapes
from ingest.readers.limits import MAX_RECORD_CHARACTERS, MIB
from ingest.readers.results import UnreadableError

Fetch = Callable[[int], bytes]  # gives about as many bytes as asked for, and none only at the end

SAMPLE_BYTES = 64 * 1024
ENCODING_SAMPLE_BYTES = 4096
MAX_PREAMBLE_LINES = 12

# What comes along when output is copied from a terminal or a ticket: a shell's prompt, or Markdown's fence.
PROMPT = re.compile(
    r"(?:\(\S{1,40}\)[ -])?(?:\[[^\]]{1,120}\] ?[$#]|\S{1,60}@\S{1,120} ?[$#%>]|[$%]|PS [^>]{1,120}>)(?: |$)"
    r"|```\w*\s*$"
)
JOB_ERROR = re.compile(
    r"Traceback \(most recent|\w(?:Error|Exception)(?::|$)|\b(?:srun|slurmstepd)[\w-]{0,60}: |\[rank\d+\]"
    r"|NCCL WARN|Segmentation fault|\bKilled\b|CUDA error|\*\*\* (?:JOB|STEP) \d"
)


class ByteStream(io.BufferedIOBase):
    """A stream whose next bytes can be inspected with `head`. Past those bytes, a read is passed on without a copy."""

    def __init__(self, fetch: Fetch) -> None:
        self._fetch = fetch
        self._held = b""
        self._position = 0
        self._ended = False
        self.whole_file: SeekableFile | None = None  # set when these are a regular file's own bytes

    def readable(self) -> bool:
        return True

    def head(self, size: int) -> bytes:
        """The next `size` bytes, which stay unread."""
        self._hold(size)
        return self._held[self._position : self._position + size]

    def read(self, size: int | None = -1, /) -> bytes:
        if size is None or size < 0:
            return b"".join(iter(lambda: self.read(MIB), b""))
        data = self.head(size)
        self._position += len(data)
        return data

    def read1(self, size: int = -1, /) -> bytes:
        return self.read(size if size >= 0 else io.DEFAULT_BUFFER_SIZE)

    def as_binary(self) -> BinaryIO:
        return cast(BinaryIO, self)

    def _hold(self, size: int) -> None:
        missing = size - (len(self._held) - self._position)
        if missing <= 0 or self._ended:
            return
        parts = [self._held[self._position :]] if missing < size else []
        while missing > 0 and not self._ended:
            part = self._fetch(missing)
            self._ended = not part
            missing -= len(part)
            parts.append(part)
        self._held, self._position = b"".join(parts), 0


class TextSample(Struct, frozen=True):
    """The start of a file."""

    text: str
    lines: list[str]
    whole: bool


def as_utf8(stream: ByteStream) -> ByteStream:
    """Transcode UTF-16 and UTF-32, which the scanner cannot search. Any other file keeps its bytes."""
    head = stream.head(32)
    encoding = detect_encoding(head)
    # Almost any two bytes are a character in UTF-16, so a binary file can pass for text with no byte order mark.
    is_binary = encoding.endswith(("-le", "-be")) and not head.decode(encoding, "replace")[:8].isascii()
    if encoding not in WIDE_ENCODINGS or is_binary:
        return stream
    decoder = codecs.getincrementaldecoder(encoding)("replace")

    def fetch(size: int) -> bytes:
        while data := stream.read(max(size, SAMPLE_BYTES)):
            if text := decoder.decode(data):
                return text.encode()
        return b""

    return ByteStream(fetch)


def take_sample(stream: ByteStream, size: int = SAMPLE_BYTES) -> TextSample:
    head = stream.head(size + 1)
    whole = len(head) <= size
    encoding = detect_encoding(head[:ENCODING_SAMPLE_BYTES], NARROW_ENCODINGS)
    text = _clean_text(head[:size].decode(encoding, "replace"))
    lines = [line.rstrip("\r") for line in text.split(_line_end(head))]
    if len(lines) > 1 and not (whole and lines[-1]):
        lines.pop()
    return TextSample(text, lines, whole)


def read_lines(stream: ByteStream) -> Iterator[str]:
    """Every line, with its line end."""
    line_end = _line_end(stream.head(SAMPLE_BYTES))
    count, unfinished = 0, b""
    while data := stream.read(SAMPLE_BYTES):
        block = unfinished + data
        if len(block) >= MAX_RECORD_CHARACTERS and line_end.encode() not in block[:MAX_RECORD_CHARACTERS]:
            raise UnreadableError(f"the line is longer than {MAX_RECORD_CHARACTERS // MIB} MiB.", count + 1)
        finished, last_end, unfinished = block.rpartition(line_end.encode())
        lines = decode(finished + last_end).split(line_end)[:-1]
        count += len(lines)
        yield from [_clean_text(line + line_end) for line in lines]
    if unfinished:
        yield _clean_text(decode(unfinished))


def read_whole(stream: ByteStream, limit: int, advice: str, subject: str = "it") -> bytes:
    data = stream.read(limit + 1)
    if len(data) > limit:
        raise UnreadableError(f"{subject} is over {limit // MIB} MiB. {advice}")
    return data


def is_content(line: str) -> bool:
    """Whether the line is neither blank nor a shell prompt."""
    return bool(line.strip()) and not PROMPT.match(line)


def is_preamble(lines: Sequence[str]) -> bool:
    """Whether these lines can be a title or a shell prompt above a report, and not a job's own output."""
    return preamble_length(lines) == len(lines)


def preamble_length(lines: Sequence[str]) -> int:
    """How many lines, from the first on, can be a title or a shell prompt."""
    written = (index for index, line in enumerate(lines) if line.strip(" \t,;"))
    for count, index in enumerate(written):
        if count == MAX_PREAMBLE_LINES or JOB_ERROR.search(lines[index], 0, 500):
            return index
    return len(lines)


def _clean_text(text: str) -> str:
    """Remove colour codes and NULs, and replace the no-break spaces of web pages and mail with ordinary spaces."""
    if "\x1b" in text:
        text = strip_escapes(text.encode()).decode()
    return text.replace("\0", "").replace("\xa0", " ")


def _line_end(head: bytes) -> str:
    """Spreadsheets on a Mac can still end lines with a carriage return alone."""
    return "\r" if b"\r" in head and b"\n" not in head else "\n"
