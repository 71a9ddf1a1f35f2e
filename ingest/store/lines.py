"""The lines of a stored file as people may see them, with secrets masked, and the lines that outlast pruning."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import re2
from more_itertools import consecutive_groups

from attribution.masking import mask_secrets, printable, secret_prefilter
from ingest.database_text import storable
from ingest.models import KeptLine, Stream
from ingest.store.segments import read_all, read_raw_lines

MAX_LINE_LENGTH = 8192
# Read past the cut, so that a secret that straddles it is still recognised.
_MARGIN = 1024
_MAX_PIECE_BYTES = 4 * 2**20

LINES_AROUND = 5


class MaskedLine(NamedTuple):
    number: int
    text: str
    cut: bool


def read_lines(stream: Stream, first: int, last: int) -> list[MaskedLine]:
    """Lines `first` to `last`, both included and counted from 1, as far as the stream has them."""
    if stream.pruned_at:
        return [line for line in kept_lines(stream, first, last - first + 1) if line.number <= last]
    lines = []
    for raw in read_raw_lines(stream, first, last, MAX_LINE_LENGTH + _MARGIN):
        text = mask_secrets(printable(raw.start.decode(errors="replace").removesuffix("\r")))
        lines.append(MaskedLine(raw.number, text[:MAX_LINE_LENGTH], raw.cut or len(text) > MAX_LINE_LENGTH))
    return lines


def kept_lines(stream: Stream, first: int, count: int | None = None) -> list[MaskedLine]:
    """What is left of a pruned file, from line `first`."""
    rows = stream.kept_lines.filter(number__gte=min(first, stream.lines + 1)).order_by("number")
    return [MaskedLine(*row) for row in rows.values_list("number", "text", "cut")[: count and max(count, 0)]]


def read_masked(stream: Stream) -> Iterator[bytes]:
    """The whole stream, for download: every byte as it came, but for the secrets."""
    return map(_masked, _whole_lines(read_all(stream)))


def lines_with(clue: "re2._Regexp", block: bytes) -> Iterator[tuple[int, int]]:
    """Where each line that holds the clue starts and ends, without its newline."""
    at = 0
    while at < len(block) and (match := clue.search(block, at)) and match.start() < len(block):
        end = block.find(b"\n", match.start())
        end = len(block) if end < 0 else end
        yield block.rfind(b"\n", 0, match.start()) + 1, end
        at = end + 1


def lines_to_keep(stream: Stream, numbers: Iterable[int]) -> list[KeptLine]:
    wanted = {near for number in numbers for near in range(number - LINES_AROUND, number + LINES_AROUND + 1)}
    runs = (list(run) for run in consecutive_groups(sorted(wanted)))
    lines = (line for run in runs for line in read_lines(stream, run[0], run[-1]))
    return [KeptLine(stream=stream, number=line.number, text=storable(line.text), cut=line.cut) for line in lines]


def _masked(piece: bytes) -> bytes:
    parts, done = [], 0
    for start, end in lines_with(secret_prefilter(), piece):
        masked = mask_secrets(piece[start:end].decode(errors="surrogateescape"))
        parts += [piece[done:start], masked.encode(errors="surrogateescape")]
        done = end
    return b"".join([*parts, piece[done:]])


def _whole_lines(frames: Iterable[bytes]) -> Iterator[bytes]:
    rest = b""
    for frame in frames:
        rest += frame
        end = rest.rfind(b"\n") + 1
        if not end and len(rest) > _MAX_PIECE_BYTES:
            end = rest.rfind(b"\r") + 1 or rest.rfind(b" ") + 1 or len(rest)
        if end:
            yield rest[:end]
            rest = rest[end:]
    if rest:
        yield rest
