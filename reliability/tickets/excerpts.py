"""Picking from a file the lines that tell of one fault on its own nodes."""

import re
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta, tzinfo
from typing import NamedTuple

import msgspec

from attribution.extract.lines.node_line import parse_node_line
from attribution.hostlist import short_host
from attribution.masking import sanitize
from attribution.times import Clock, Stamp
from ingest.models import Stream
from ingest.readers.health.nvidia_smi import HOST_PREFIX
from ingest.readers.node_logs import parse_log_entry
from ingest.readers.results import FileKind
from ingest.store.showing import Line, read_lines

AROUND = timedelta(hours=1)
WHOLE_UP_TO = 4 * 2**20  # bytes; a larger file is read only around the cited lines
LINES_AROUND = 2000
MOST_LINES_CITED = 20
# Other programs, such as sshd, sudo and slurmd, tell of people and their jobs.
_OF_THE_MACHINE = re.compile(
    r"kernel|nv(idia|-|l|sm).*|.*fabric-?manager|dcgm.*|mcelog|rasdaemon|smartd|bmc|ipmi.*|opensm|mlx.*|nhc", re.I
)
# The kernel does too, in its audit records and when it kills a process.
_OF_PEOPLE = re.compile(r"\baudit\b|apparmor=|oom[-_]|[Oo]ut of memory|segfault at|cgroup|^\[ *\d+\] +\d+ +\d+ ")


class Extent(NamedTuple):
    """Where and when a fault was."""

    nodes: Collection[str]  # every name of each machine
    first: datetime
    last: datetime
    zone: tzinfo


def excerpt(stream: Stream, cited: Collection[int], extent: Extent) -> list[Line]:
    cited = sorted(cited)[:MOST_LINES_CITED]
    if stream.kind == FileKind.JOB_OUTPUT:
        return [line for number in cited for line in read_lines(stream, number, number)]
    others = set(stream.hearings.values_list("node__name", flat=True)) - set(extent.nodes)
    pick = _of_a_check if stream.kind == FileKind.HEALTH_CHECK else _of_a_log
    return list(pick(_read(stream, cited), cited, extent, is_shared=bool(others)))


def _read(stream: Stream, cited: Collection[int]) -> list[Line]:
    if stream.size <= WHOLE_UP_TO:
        return read_lines(stream, 1, stream.lines)
    lines: list[Line] = []
    for number in cited:
        lines += read_lines(
            stream, max(lines[-1].number + 1 if lines else 1, number - LINES_AROUND), number + LINES_AROUND
        )
    return lines


def _of_a_check(lines: list[Line], cited: Collection[int], extent: Extent, is_shared: bool) -> Iterator[Line]:
    """pdsh and clush put its node before each line of a report on many."""
    for line in lines:
        prefix = HOST_PREFIX.match(line.text)
        if short_host(prefix[1]) in extent.nodes if prefix else not is_shared or line.number in cited:
            yield line


def _of_a_log(lines: list[Line], cited: Collection[int], extent: Extent, is_shared: bool) -> Iterator[Line]:
    lines = [_as_syslog(line, extent.zone) for line in lines]
    parsed = [parse_node_line(line.text) for line in lines]
    # Beside a cited line, times are compared as written, so neither an uptime nor a wrong clock loses its context.
    anchors = [one.stamp for line, one in zip(lines, parsed, strict=True) if line.number in cited and one.stamp]
    clock, reach = Clock(extent.zone, extent.first.timestamp()), AROUND.total_seconds()

    def is_near(stamp: Stamp) -> bool:
        if any(one.basis is stamp.basis and abs(one.seconds - stamp.seconds) <= reach for one in anchors):
            return True
        time = clock.resolve(stamp)
        return time is not None and extent.first.timestamp() - reach <= time <= extent.last.timestamp() + reach

    for line, one in zip(lines, parsed, strict=True):
        is_own = short_host(one.node) in extent.nodes if one.node else not is_shared
        in_time = is_near(one.stamp) if one.stamp else any(abs(line.number - at) <= LINES_AROUND for at in cited)
        # A line with no layout names no program, so only the driver's prefix tells whose it is.
        program = (one.program or "kernel") if one.layout else "kernel" if line.text.startswith("NVRM") else ""
        fits = one.layout != "slurm log" and _OF_THE_MACHINE.fullmatch(program) and not _OF_PEOPLE.search(one.message)
        if line.number in cited or (is_own and in_time and fits):
            yield line


def _as_syslog(line: Line, zone: tzinfo) -> Line:
    """The journal's JSON also holds the user and the command line of whoever logged."""
    if not line.text.startswith("{"):
        return line
    try:
        entry = msgspec.json.decode(line.text, type=dict[str, object])
        return line._replace(text=sanitize(parse_log_entry(entry, zone).as_syslog().decode().rstrip()))
    except (ValueError, msgspec.DecodeError, RecursionError):
        return line
