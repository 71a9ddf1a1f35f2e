"""What `ncclras` prints for people. It names only the processes that stand out, and counts the rest."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from attribution.extract.lines.stamps import find_stamp
from attribution.ranks.traces import MOST_RANKS, Group, Life, Trace
from attribution.times import Stamp
from ingest.readers.limits import MAX_REPORT_BYTES
from ingest.readers.ranks.dump_reading import as_name, dump_reading, read_whole
from ingest.readers.ranks.ras_json import KEPT_SAMPLES, SOURCE
from ingest.readers.reading import Reading
from ingest.readers.streams import Stream
from ingest.readers.text import decode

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


@dataclass
class _Communicator:
    size: int | None
    usual: dict[str, int] = field(default_factory=dict)
    positions: dict[_Process, int] = field(default_factory=dict)
    counts: dict[_Process, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))


@dataclass
class _Report:
    time: Stamp | None = None
    world: int = 0
    sizes: dict[str, int] = field(default_factory=dict)  # by the summary table's group number
    communicators: dict[str, _Communicator] = field(default_factory=dict)
    lives: dict[_Process, Life] = field(default_factory=dict)
    lines: dict[_Process, int] = field(default_factory=dict)
    # Where the reading stands.
    section: str = ""
    current: _Communicator | None = None
    kind: str = ""
    count: int | None = None


def read_ras_text(content: Stream) -> Reading:
    text = decode(read_whole(content, MAX_REPORT_BYTES, "Keep the last two of its reports."))
    reports, date = [_Report()], None
    for number, line in enumerate((line[:300].strip() for line in text.split("\n")), 1):
        if line == "Job summary" or line.startswith("Communicators..."):
            if reports[-1].sizes:
                reports = [*reports, _Report()][-KEPT_SAMPLES:]
            reports[-1].section, reports[-1].time, date = line, date or reports[-1].time, None
        elif "PEER_DEAD" in line:
            reports[-1].section, reports[-1].time = "DEAD", find_stamp(line)
            _read_line(reports[-1], line, number)
            reports[-1].section = ""
        else:
            date = find_stamp(line) or date
            _read_line(reports[-1], line, number)
    return dump_reading(SOURCE, [trace for sample, one in enumerate(reports) for trace in _traces(one, sample)])


def _read_line(report: _Report, line: str, number: int) -> None:
    if line in ("INCOMPLETE", "DEAD", "TIMEOUT"):
        report.section, report.current = line, None
    elif report.section == "Job summary" and (totals := _TOTALS.fullmatch(line)):
        report.world = min(int(totals[1]), MOST_RANKS)
    elif row := _TABLE_ROW.fullmatch(line):
        report.sizes[row[1]] = min(int(row[2]), MOST_RANKS)
    elif heading := _COMMUNICATOR.fullmatch(line):
        report.section, report.kind, report.count = heading[3], "", None
        report.current = report.communicators.setdefault(heading[2], _Communicator(report.sizes.get(heading[1])))
    elif report.current:
        _read_detail(report, report.current, line, number)
    elif report.section in ("INCOMPLETE", "DEAD") and (named := _PROCESS.search(line)):
        process = as_name(named[2]), int(named[1])
        report.lives[process] = Life.DEAD if report.section == "DEAD" else Life.UNRESPONSIVE
        report.lines[process] = number


def _read_detail(report: _Report, communicator: _Communicator, line: str, number: int) -> None:
    if kind := _KIND.fullmatch(line):
        report.kind, report.count = "" if kind[1] == "status" else kind[1], None
    elif report.kind and (many := _MANY.fullmatch(line)):
        report.count = int(many[1] or 0)
        communicator.usual.setdefault(report.kind, report.count)  # the commonest comes first
    elif one := _ONE.fullmatch(line):
        process = as_name(one[5]), int(one[4])
        count = int(one[3] or 0) if one[2] else report.count
        if report.section == "INCOMPLETE" or (report.kind and count is not None):
            communicator.positions[process] = int(one[1])
            report.lines.setdefault(process, number)
        if report.kind and count is not None:
            communicator.counts[process][report.kind] = count
    elif (missing := _MISSING.fullmatch(line)) and len(report.lives) == 1:
        communicator.positions[next(iter(report.lives))] = int(missing[1])


def _traces(report: _Report, sample: int) -> Iterator[Trace]:
    groups: dict[_Process, list[Group]] = {process: [] for process in report.lives}
    for name, communicator in report.communicators.items():
        for process, position in communicator.positions.items():
            counts = communicator.usual | communicator.counts[process] if process in communicator.counts else {}
            groups.setdefault(process, []).append(
                Group(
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
            life=report.lives.get((host, pid), Life.ALIVE),
            groups=joined,
            outliers_only=True,
            time=report.time,
        )
