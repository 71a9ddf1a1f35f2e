"""What `ncclras` prints, as JSON or as text: the state of every communicator, or in monitor mode a run of events."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from attribution.encoding import decode
from attribution.ranks.traces import MAX_RANKS, GroupStatus, Liveness, Trace
from attribution.times import Timestamp, find_stamp
from ingest.readers.json_documents import TOO_DEEP
from ingest.readers.limits import MAX_JSON_BYTES, MAX_REPORT_BYTES
from ingest.readers.ranks.dumps import parsed_dump, safe_name
from ingest.readers.results import ParsedFile, UnreadableError
from ingest.readers.streams import ByteStream, read_whole

SOURCE = "NCCL RAS"
# Two identical reports show that nothing moves.
MAX_REPORTS = 2

_Count = Annotated[int, Meta(ge=0, le=2**60)]
_Rank = Annotated[int, Meta(ge=0, le=MAX_RANKS)]
_DOCUMENT = re.compile(r"^[ \t]*\{", re.M)

_TOTALS = re.compile(r"(?:\d+ +){1,3}\d+ +(\d{1,6})")
_TABLE_ROW = re.compile(r"(\d{1,6}) +\d+ +\d+ +[\d-]+ +(\d{1,6}) +\d+ +[A-Z]+ +[A-Z,]+")
_COMMUNICATOR = re.compile(r"#(\d{1,6})-\d+ \((\w{1,40})\) ([A-Z]+)")
_PROCESS = re.compile(r"Process (\d{1,10}) on node (\S+) managing GPU")
_KIND = re.compile(r"Communicator ranks have different (\w{1,40})(?: operation counts)?")
_COUNT = r"(?:launched up to operation (\d{1,18})|not launched any operations)"
_MANY = re.compile(rf"\d+ ranks have {_COUNT}")
_ONE = re.compile(rf"Rank (\d{{1,6}})( has {_COUNT})? -- GPU .* managed by process (\d{{1,10}}) on node (\S+)")
_MISSING = re.compile(r"The missing rank: (\d{1,6})")

_Process = tuple[str, int]


class _JsonRankStatus(Struct):
    unresponsive: bool = False
    considered_dead: bool = False


class _JsonRank(Struct):
    rank: _Rank
    host: str = ""
    pid: Annotated[int, Meta(ge=-1, le=2**60)] = 0
    status: _JsonRankStatus = msgspec.field(default_factory=_JsonRankStatus)
    collective_counts: Annotated[dict[str, _Count], Meta(max_length=8)] = {}


class _JsonCommunicator(Struct):
    hash: str
    size: _Rank
    secondary_hash: str = ""
    ranks: list[_JsonRank] = []
    missing_ranks: list[_JsonRank] = []


class _JsonPeer(Struct):
    host: str
    pid: _Count


class _JsonReport(Struct):
    timestamp: str = ""
    communicators: list[_JsonCommunicator] | None = None
    event: str = ""
    peer: _JsonPeer | None = None


@dataclass
class _TextCommunicator:
    size: int | None
    usual: dict[str, int] = field(default_factory=dict)
    positions: dict[_Process, int] = field(default_factory=dict)
    counts: dict[_Process, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))


@dataclass
class _TextReport:
    time: Timestamp | None = None
    world: int = 0
    sizes: dict[str, int] = field(default_factory=dict)  # by the summary table's group number
    communicators: dict[str, _TextCommunicator] = field(default_factory=dict)
    lives: dict[_Process, Liveness] = field(default_factory=dict)
    lines: dict[_Process, int] = field(default_factory=dict)
    # The parser's position in the report.
    section: str = ""
    current: _TextCommunicator | None = None
    kind: str = ""
    count: int | None = None


def read_ras_json(content: ByteStream) -> ParsedFile:
    text = decode(read_whole(content, MAX_JSON_BYTES, "Keep the last two of its snapshots."))
    snapshots: list[_JsonReport] = []
    deaths, warnings = [], []
    try:
        for report in _json_reports(text):
            if report.communicators is not None:
                snapshots = [*snapshots, report][-MAX_REPORTS:]
            elif report.event == "PEER_DEAD" and (peer := report.peer):
                when = find_stamp(report.timestamp[:100])
                deaths.append(Trace(SOURCE, node=safe_name(peer.host), pid=peer.pid, life=Liveness.DEAD, time=when))
    except UnreadableError as error:
        if not (snapshots or deaths):
            raise
        warnings.append(f"{error} What comes before that was read.")
    traces = [trace for sample, report in enumerate(snapshots) for trace in _json_traces(report, sample)]
    return parsed_dump(SOURCE, [*traces, *deaths], warnings=warnings)


def read_ras_text(content: ByteStream) -> ParsedFile:
    text = decode(read_whole(content, MAX_REPORT_BYTES, "Keep the last two of its reports."))
    reports, date = [_TextReport()], None
    for number, line in enumerate((line[:300].strip() for line in text.split("\n")), 1):
        if line == "Job summary" or line.startswith("Communicators..."):
            if reports[-1].sizes:
                reports = [*reports, _TextReport()][-MAX_REPORTS:]
            reports[-1].section, reports[-1].time, date = line, date or reports[-1].time, None
        elif "PEER_DEAD" in line:
            reports[-1].section, reports[-1].time = "DEAD", find_stamp(line)
            _read_line(reports[-1], line, number)
            reports[-1].section = ""
        else:
            date = find_stamp(line) or date
            _read_line(reports[-1], line, number)
    return parsed_dump(SOURCE, [trace for sample, one in enumerate(reports) for trace in _text_traces(one, sample)])


def _json_reports(text: str) -> Iterator[_JsonReport]:
    """A loop that appends to one file leaves several documents, perhaps with dates between them."""
    decoder, place = json.JSONDecoder(), 0
    while opening := _DOCUMENT.search(text, place):
        try:
            document: Any
            document, place = decoder.raw_decode(text, opening.end() - 1)
            yield msgspec.convert(document, _JsonReport)
        except RecursionError as error:
            raise UnreadableError(TOO_DEEP) from error
        except msgspec.ValidationError as error:
            raise UnreadableError(f"it is not laid out as ncclras's JSON is: {str(error)[:200]}.") from error
        except ValueError as error:
            raise UnreadableError(f"ncclras's JSON is cut off or damaged: {str(error)[:200]}.") from error


def _json_traces(report: _JsonReport, sample: int) -> Iterator[Trace]:
    groups: dict[tuple[str, int], list[GroupStatus]] = defaultdict(list)
    lives: dict[tuple[str, int], Liveness] = {}
    for communicator in report.communicators or ():
        name = safe_name(f"{communicator.hash[:20]} {communicator.secondary_hash[:40]}".strip())
        for member in (*communicator.ranks, *communicator.missing_ranks):
            process, status = (safe_name(member.host), member.pid), member.status
            counts = {safe_name(kind): count for kind, count in member.collective_counts.items()}
            issued = sum(counts.values()) if counts else None
            groups[process].append(
                GroupStatus(
                    name, "communicator", size=communicator.size, position=member.rank, issued=issued, counts=counts
                )
            )
            if status.considered_dead or status.unresponsive:
                lives[process] = Liveness.DEAD if status.considered_dead else Liveness.UNRESPONSIVE
    when = find_stamp(report.timestamp[:100])
    for (host, pid), joined in sorted(groups.items()):
        life = lives.get((host, pid), Liveness.ALIVE)
        yield Trace(
            SOURCE,
            node=host or None,
            pid=pid,
            sample=sample,
            life=life,
            groups=joined,
            hides_transfers=len(joined) > 1,
            time=when,
        )


def _read_line(report: _TextReport, line: str, number: int) -> None:
    if line in ("INCOMPLETE", "DEAD", "TIMEOUT"):
        report.section, report.current = line, None
    elif report.section == "Job summary" and (totals := _TOTALS.fullmatch(line)):
        report.world = min(int(totals[1]), MAX_RANKS)
    elif row := _TABLE_ROW.fullmatch(line):
        report.sizes[row[1]] = min(int(row[2]), MAX_RANKS)
    elif heading := _COMMUNICATOR.fullmatch(line):
        report.section, report.kind, report.count = heading[3], "", None
        report.current = report.communicators.setdefault(heading[2], _TextCommunicator(report.sizes.get(heading[1])))
    elif report.current:
        _read_detail(report, report.current, line, number)
    elif report.section in ("INCOMPLETE", "DEAD") and (named := _PROCESS.search(line)):
        process = safe_name(named[2]), int(named[1])
        report.lives[process] = Liveness.DEAD if report.section == "DEAD" else Liveness.UNRESPONSIVE
        report.lines[process] = number


def _read_detail(report: _TextReport, communicator: _TextCommunicator, line: str, number: int) -> None:
    if kind := _KIND.fullmatch(line):
        report.kind, report.count = "" if kind[1] == "status" else kind[1], None
    elif report.kind and (many := _MANY.fullmatch(line)):
        report.count = int(many[1] or 0)
        communicator.usual.setdefault(report.kind, report.count)  # the commonest comes first
    elif one := _ONE.fullmatch(line):
        process = safe_name(one[5]), int(one[4])
        count = int(one[3] or 0) if one[2] else report.count
        if report.section == "INCOMPLETE" or (report.kind and count is not None):
            communicator.positions[process] = int(one[1])
            report.lines.setdefault(process, number)
        if report.kind and count is not None:
            communicator.counts[process][report.kind] = count
    elif (missing := _MISSING.fullmatch(line)) and len(report.lives) == 1:
        communicator.positions[next(iter(report.lives))] = int(missing[1])


def _text_traces(report: _TextReport, sample: int) -> Iterator[Trace]:
    groups: dict[_Process, list[GroupStatus]] = {process: [] for process in report.lives}
    for name, communicator in report.communicators.items():
        for process, position in communicator.positions.items():
            counts = communicator.usual | communicator.counts[process] if process in communicator.counts else {}
            groups.setdefault(process, []).append(
                GroupStatus(
                    name,
                    "communicator",
                    size=communicator.size,
                    position=position,
                    issued=sum(counts.values()) if counts else None,
                    counts=counts,
                    usual=communicator.usual,
                )
            )
    # A report that names nobody still says that nothing was amiss at that time.
    for (host, pid), joined in sorted(groups.items()) or [(("", 0), [])]:
        yield Trace(
            SOURCE,
            node=host or None,
            pid=pid or None,
            world=report.world,
            sample=sample,
            line=report.lines.get((host, pid)),
            life=report.lives.get((host, pid), Liveness.ALIVE),
            groups=joined,
            outliers_only=True,
            time=report.time,
        )
