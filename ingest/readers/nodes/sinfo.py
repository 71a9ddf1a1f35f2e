"""sinfo's tables: -R, -N, --long and any --format that lists nodes with their state or reason."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime, tzinfo
from itertools import islice
from typing import NamedTuple

from msgspec import structs

from attribution.encoding import decode
from ingest.readers.nodes.builder import NodeFileBuilder, RawNodeStatus
from ingest.readers.results import ParsedFile, ReadWarnings
from ingest.readers.streams import JOB_ERROR, PROMPT, ByteStream, TextSample, is_preamble, read_lines

SINFO = "sinfo"  # the format
HEADER = re.compile(r"[A-Z_:/()| ,;\t]+")
DELIMITERS = "|;,\t"
NODE_COLUMNS = ("NODELIST", "HOSTNAMES")
# These are squeue's or sacct's, if a person has put them in capitals.
JOB_COLUMNS = frozenset({"JOBID", "JOB", "START", "END"})
REASON_WIDTH = 20  # unless --format says otherwise
# As --long prints it first, or as `date -Is` does.
CLOCK_LINE = re.compile(
    r"[A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d \d{4}|\d{4}-\d\d-\d\dT[\d:]{8}[-+]\d\d:\d\d$"
)
WHOLE_CLUSTER = re.compile(
    r"sinfo(?: +(?:-[RlaN]+|--(?:list-reasons|long|all|Node)"
    r"|(?:-[oO] *|--[fF]ormat[= ])(?:'[^']*'|\"[^\"]*\"|[\w%,:.]+)))+"
)


class _SinfoHeader:
    def __init__(self, text: str) -> None:
        self.text = text
        self.delimiter = next((mark for mark in DELIMITERS if mark in text), None)
        self.columns = [column.strip() for column in text.split(self.delimiter)]

    def split(self, line: str) -> dict[str, str]:
        """Only the reason can hold spaces or the delimiter, so the cells on both sides of it are counted off."""
        if "REASON" in self.columns and not self.delimiter:
            # --Format puts no space after a reason that fills its column.
            edge = self.text.index("REASON") + REASON_WIDTH
            if self.text[edge - 2 : edge] == "  " and self.text[edge : edge + 1].strip():
                line = f"{line[:edge]} {line[edge:]}"
        cells = line.split(self.delimiter)
        if len(cells) > len(self.columns) and not cells[-1].strip():
            cells.pop()  # the row ends with a delimiter
        if (surplus := len(cells) - len(self.columns)) > 0 and "REASON" in self.columns:
            reason = slice(at := self.columns.index("REASON"), at + surplus + 1)
            cells[reason] = [(self.delimiter or " ").join(cells[reason])]
        if len(cells) != len(self.columns):
            raise ValueError(f"the row has {len(cells)} cells and the header {len(self.columns)}")
        return {column: cell.strip() for column, cell in zip(self.columns, cells, strict=True)}


class SinfoPreamble(NamedTuple):
    """What the lines above sinfo's header say."""

    taken_at: datetime | None
    asks_for_all_nodes: bool


def sinfo_header_line(sample: TextSample) -> int | None:
    """The header's line, if the text is sinfo's and not that of a job which ran sinfo first."""
    for index, line in enumerate(sample.lines[:20]):
        if HEADER.fullmatch(line) and _names_node_states((header := _SinfoHeader(line)).columns):
            rows = [row for row in sample.lines[index + 1 :] if _is_row(row, header)]
            misfits = [row for row in rows if not _fits(row, header)]
            alone = len(misfits) <= 1 + len(rows) // 10 and not any(JOB_ERROR.search(row[:500]) for row in misfits)
            return index + 1 if alone and is_preamble(sample.lines[:index]) else None
    return None


def read_sinfo(stream: ByteStream, header_line: int, zone: tzinfo) -> ParsedFile:
    builder, lines = NodeFileBuilder(zone, ReadWarnings()), read_lines(stream)
    *above, heading = islice(lines, header_line)
    header = _SinfoHeader(heading.rstrip("\r\n"))
    for number, written in enumerate(lines, header_line + 1):
        if _is_row(line := written.rstrip("\r\n"), header):
            with builder.row(number):
                builder.add_status(_status(header.split(line), padded=not header.delimiter), number)
    # Only -R puts the reason first, or is of any use without the state.
    lists_only_down = header.columns[0] == "REASON" or "STATE" not in header.columns
    lists_all_down = lists_only_down and any(map(_asks_for_all_nodes, above))
    parsed = builder.build_snapshot(SINFO, _taken_at(above, builder), lists_all_down=lists_all_down)
    return structs.replace(parsed, lists_only_down=lists_only_down)


def read_sinfo_preamble(first_bytes: bytes, zone: tzinfo) -> SinfoPreamble | None:
    """None if the bytes end before the header, which may itself be cut."""
    lines = decode(first_bytes).removeprefix("\ufeff").splitlines()
    for index, line in enumerate(lines):
        if HEADER.fullmatch(line) and len(line.strip()) >= len("STATE"):
            above = lines[:index]
            return SinfoPreamble(
                _taken_at(above, NodeFileBuilder(zone, ReadWarnings())), any(map(_asks_for_all_nodes, above))
            )
    return None


def _asks_for_all_nodes(line: str) -> bool:
    """A list filtered by -n, -p or grep looks like a complete list, so only the command line can show which it is."""
    prompt = PROMPT.match(line)
    return bool(prompt and WHOLE_CLUSTER.fullmatch(line[prompt.end() :].strip()))


def _names_node_states(columns: Sequence[str]) -> bool:
    names = set(columns)
    return bool(names & {*NODE_COLUMNS} and names & {"STATE", "REASON"}) and JOB_COLUMNS.isdisjoint(names)


def _is_row(line: str, header: _SinfoHeader) -> bool:
    is_not_data = line == header.text or PROMPT.match(line) or CLOCK_LINE.match(line)
    # A partition with no nodes has the state n/a, and nothing after it.
    return bool(line.strip()) and not is_not_data and not line.rstrip().endswith(" n/a")


def _fits(line: str, header: _SinfoHeader) -> bool:
    try:
        status = _status(header.split(line), padded=False)
    except ValueError:
        return False
    timed = status.since[:1] in "0123456789" or status.since == "Unknown"
    return timed and bool(re.fullmatch(r"[\w.,\[\]-]+", status.nodes) and re.fullmatch(r"[a-zA-Z_+]*\W?", status.state))


def _status(row: dict[str, str], *, padded: bool) -> RawNodeStatus:
    reason = row.get("REASON", "")
    return RawNodeStatus(
        nodes=next(row[column] for column in NODE_COLUMNS if column in row),
        state=row.get("STATE", ""),
        reason=reason,
        reason_cut=padded and len(reason) in (REASON_WIDTH - 1, REASON_WIDTH),  # the last may have been a space
        who=row.get("USER", ""),
        since=row.get("TIMESTAMP", ""),
        resources=row.get("GRES", ""),
        aliases=(row.get("HOSTNAMES", ""), row.get("NODE_ADDR", "")),
    )


def _taken_at(above: list[str], builder: NodeFileBuilder) -> datetime | None:
    for clock in filter(None, map(CLOCK_LINE.match, above)):
        with suppress(ValueError):
            return builder.dates.parse(clock[0])
    return None
