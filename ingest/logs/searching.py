"""Finding lines in a log of any size, a bounded stretch at a time."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

import re2

from attribution.masking import sanitize, strip_escapes
from ingest.logs.filters import Filter, by_node, by_rank
from ingest.logs.scans import placements_in
from ingest.models import Stream
from ingest.store.reading import read_from_line
from ingest.store.showing import LONGEST_LINE, Line, kept_lines, lines_with

SECONDS_A_REQUEST = 1.5
MOST_FOUND = 200
READ_BYTES = 2 * LONGEST_LINE  # past the cut, so that a secret that straddles it is still known for one


@dataclass(frozen=True)
class Found:
    lines: list[Line]
    resume_at: int | None  # null once the end of the file is reached


def search_lines(stream: Stream, first: int, text: str, rank: int | None = None, node: str = "") -> Found:
    """Matches are judged on the masked line, so that a search cannot spell out a secret."""
    filters = _filters(stream, rank, node)
    # One fast pass over each block picks the few lines that are worth decoding.
    clue = re2.compile(f"(?im){filters[0].clue if filters else re2.escape(text) or '^'}".encode())
    deadline, wanted = time.monotonic() + SECONDS_A_REQUEST, text.lower()
    lines: list[Line] = []
    for done, raw in _candidates(stream, first, clue):
        plain = raw[:READ_BYTES].decode(errors="replace") if raw is not None else None
        if plain is not None and wanted in plain.lower() and all(each.test(plain) for each in filters):
            masked = sanitize(plain)
            if wanted in masked.lower():
                cut = len(raw or b"") >= READ_BYTES or len(masked) > LONGEST_LINE
                lines.append(Line(done, masked[:LONGEST_LINE], cut))
        if done < stream.lines and (len(lines) == MOST_FOUND or time.monotonic() > deadline):
            return Found(lines, done + 1)
    return Found(lines, None)


def _filters(stream: Stream, rank: int | None, node: str) -> list[Filter]:
    filters = [] if rank is None else [by_rank(rank, placements_in(stream))]
    if node and node.lower() != stream.host.lower():
        filters.append(by_node(node, placements_in(stream)))
    return filters


def _candidates(stream: Stream, first: int, clue: "re2._Regexp") -> Iterator[tuple[int, bytes | None]]:
    """The lines that hold the clue, and after each block the number of its last line alone."""
    if stream.pruned_at:
        yield from ((line.number, line.text.encode()) for line in kept_lines(stream, first))
        return
    number = first
    for block in map(strip_escapes, _blocks(stream, first)):
        counted = 0
        for start, end in lines_with(clue, block):
            number, counted = number + block.count(b"\n", counted, start), start
            yield number, block[start:end]
        number += block.count(b"\n", counted)
        yield number - 1, None


def _blocks(stream: Stream, first: int) -> Iterator[bytes]:
    """Whole lines, each with its newline. One that spans frames is cut short."""
    begun = b""
    for frame in read_from_line(stream, first) if first <= stream.lines else ():
        start, end = frame.find(b"\n"), frame.rfind(b"\n") + 1
        if end:
            yield (begun + frame[:start])[:READ_BYTES] + frame[start:end]
            begun = b""
        begun = (begun + frame[end : end + READ_BYTES])[:READ_BYTES]
    if begun:
        yield begun + b"\n"
