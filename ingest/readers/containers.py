"""A job's output as container runtimes store it: Docker's JSON lines, and the CRI format of containerd and CRI-O.

Both are converted line by line, so that line numbers still match the original file.
"""

import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import msgspec

from attribution.ruleset import RuleSet
from ingest.readers.relayed_output import scan_timed
from ingest.readers.results import FileKind, ParsedFile
from ingest.readers.streams import ByteStream, TextSample, read_lines

LINES_PER_READ = 2000
MAX_LINE_PARTS = 64  # a runtime cuts a long line into parts of at most 16 KiB
_CRI_PREFIX = re.compile(r"(\d{4}-\d\d-\d\dT\S+) std(?:out|err) ([FP])(?: |$)")


class _DockerEntry(msgspec.Struct):
    log: str
    time: str


class _LinePart(NamedTuple):
    time: str
    text: str
    is_last: bool


def is_docker_entry(entry: dict[str, Any]) -> bool:
    return isinstance(entry.get("log"), str) and entry.get("stream") in ("stdout", "stderr") and "time" in entry


def is_cri_log(sample: TextSample) -> bool:
    return all(map(_CRI_PREFIX.match, sample.lines[:5]))


def read_docker_log(content: ByteStream, rules: RuleSet) -> ParsedFile:
    return _read(map(_from_docker, read_lines(content)), "Docker JSON", rules)


def read_cri_log(content: ByteStream, rules: RuleSet) -> ParsedFile:
    return _read(map(_from_cri, read_lines(content)), "CRI log", rules)


def _read(parts: Iterator[_LinePart], format: str, rules: RuleSet) -> ParsedFile:
    lines = _joined(parts)
    text = ByteStream(lambda _: "".join(islice(lines, LINES_PER_READ)).encode(errors="replace"))
    return ParsedFile(kind=FileKind.JOB_OUTPUT, format=format, scan=scan_timed(text, rules))


def _joined(parts: Iterator[_LinePart]) -> Iterator[str]:
    """Join a line that the runtime cut into parts. Empty lines follow it, to keep the line numbers."""
    begun: list[_LinePart] = []
    for part in chain(parts, [None]):
        begun += filter(None, [part])
        if begun and (part is None or part.is_last or len(begun) == MAX_LINE_PARTS):
            # The scanner ends a line at a carriage return too, and does not count it.
            text = "".join(one.text for one in begun).rstrip("\r\n").replace("\n", "\r")
            yield f"{begun[0].time} " * bool(begun[0].time) + text + "\n" * len(begun)
            begun = []


def _from_docker(line: str) -> _LinePart:
    try:
        entry = msgspec.json.decode(line, type=_DockerEntry)
    except msgspec.DecodeError:
        return _LinePart("", line, is_last=True)
    return _LinePart(entry.time, entry.log, is_last=entry.log.endswith("\n"))


def _from_cri(line: str) -> _LinePart:
    if not (prefix := _CRI_PREFIX.match(line)):
        return _LinePart("", line, is_last=True)
    return _LinePart(prefix[1], line[prefix.end() :].removesuffix("\n"), is_last=prefix[2] == "F")
