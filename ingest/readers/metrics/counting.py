"""Counting a file's samples and series before any is parsed, which takes fifty times as long."""

import re
from collections import deque

from attribution.extract.blocks import count_lines
from ingest.readers.limits import MAX_SAMPLES, MAX_SERIES, MIB
from ingest.readers.reading import UnreadableError
from ingest.readers.streams import Stream

MOST_HELD = 256 * MIB  # packed. What follows is counted only as it is parsed.
LONGEST_LINE = 4096
NO_SAMPLE = re.compile(rb"\n(?=[#\r\n])")
SELECTOR = re.compile(rb"\n([a-zA-Z_:][\w:]*+(?: ?\{.*\})?) ")


def check_samples(count: int) -> None:
    if count > MAX_SAMPLES:
        raise UnreadableError(f"it has more than {MAX_SAMPLES:,} samples. Export a shorter period at a time.")


def check_series(count: int) -> None:
    if count > MAX_SERIES:
        raise UnreadableError(f"it has more than {MAX_SERIES:,} series. Export fewer metrics or nodes at a time.")


def counted(stream: Stream, *, heading: int = 0, samples_per_line: int = 1, selectors: bool = False) -> Stream:
    """The same bytes, unless they are past a limit. With `selectors`, each line begins with the name of its series."""
    import zstandard

    held: deque[bytes] = deque()
    lines, size = -heading, 0
    while size < MOST_HELD and (block := stream.read(MIB)):
        block += stream.read(stream.head(LONGEST_LINE).find(b"\n") + 1)
        lines += count_lines(block, 0, len(block)) - len(NO_SAMPLE.findall(b"\n" + block))
        check_samples(lines * samples_per_line)
        held.append(zstandard.compress(block, 1))
        size += len(held[-1])
    series: set[bytes] = set()
    for packed in held if selectors and lines > MAX_SERIES else ():
        series.update(SELECTOR.findall(b"\n" + zstandard.decompress(packed)))
        check_series(len(series))
    return Stream(lambda wanted: zstandard.decompress(held.popleft()) if held else stream.read(wanted))
