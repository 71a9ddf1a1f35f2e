"""The lines of a stored file as people may see them, with secrets masked, and the lines that outlast pruning."""

from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import re2
import stringzilla
from more_itertools import consecutive_groups

from attribution.masking import mask_secrets, printable, secret_prefilter, strip_escapes
from ingest.database_text import storable
from ingest.models import KeptLine, Segment, Stream
from ingest.store.segments import read_all, read_frames, read_from_line, read_raw_lines

MAX_LINE_LENGTH = 8192
# Read past the cut, so that a secret that straddles it is still recognised.
_MARGIN = 1024
_MAX_PIECE_BYTES = 4 * 2**20
_OVERLAP_BYTES = 8192  # more than any text that is searched for
_MAX_CACHED_BYTES = 1024

_ASCII = bytes(range(128))
_CONTROLS = bytes(code for code in _ASCII if not printable(chr(code)))

LINES_AROUND = 5


class MaskedLine(NamedTuple):
    number: int
    text: str
    cut: bool


class Block(NamedTuple):
    """Lines as people see them. A line of megabytes comes in several blocks, which overlap."""

    first_line: int
    text: bytes
    next_line: int  # the first that does not end in this block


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


def read_blocks(stream: Stream, lines: range, segment: Segment | None = None, *, mask: bool = True) -> Iterator[Block]:
    """Searches read these, so that neither what they find nor how long they take depends on a secret.

    It spares queries to name a `segment` in which all the lines end. Only lines without secrets need no `mask`.
    """
    if not lines:
        return
    is_at_hand = segment and segment.offset == 0 and lines.start == 1
    frames = read_frames(stream.cluster_id, segment) if segment and is_at_hand else read_from_line(stream, lines.start)
    number, overlap = lines.start, b""
    for piece in _whole_lines(frames):
        count = int(stringzilla.count(piece, b"\n"))
        if count > lines.stop - number:
            count = lines.stop - number
            piece = piece.removesuffix(piece.split(b"\n", count)[-1])
        text = overlap + (_masked(_printable(piece)) if mask else _printable(piece))
        yield Block(number, text, number + count)
        number, overlap = number + count, b"" if count else text[-_OVERLAP_BYTES:]
        if number == lines.stop:
            return


def fold_case(text: bytes) -> bytes:
    """Every line keeps its number. Unicode's rules are slow, and a progress bar does not need them."""
    if text.isascii() or (others := _not_ascii(text)).casefold() == others:
        return text.lower()
    return text.decode(errors="replace").casefold().encode()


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
        mask = _masked_line if end - start <= _MAX_CACHED_BYTES else _masked_line.__wrapped__
        parts += [piece[done:start], mask(piece[start:end])]
        done = end
    return b"".join([*parts, piece[done:]])


@lru_cache(maxsize=8192)
def _masked_line(line: bytes) -> bytes:
    return mask_secrets(line.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _printable(piece: bytes) -> bytes:
    """What `printable` makes of each line, at many times its speed."""
    piece = strip_escapes(piece)
    if b"\r" in piece:
        piece = piece.replace(b"\r\n", b"\n").replace(b"\r", b" ")
    piece = piece.translate(None, _CONTROLS)
    if piece.isascii() or _not_ascii(piece).isprintable():
        return piece
    return printable(piece.decode(errors="replace")).encode()


def _not_ascii(text: bytes) -> str:
    return text.translate(None, _ASCII).decode(errors="replace")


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
