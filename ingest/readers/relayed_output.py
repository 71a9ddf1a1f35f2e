"""Lines that a relay passed on, with a time and a place that they do not give themselves.

Job output gets a header, and each line a time in front, as `kubectl logs --timestamps` writes it. A node's lines
become ordinary syslog.
"""

import re
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime

import msgspec
from msgspec import Struct, structs

from attribution.enums import EvidenceSource
from attribution.evidence import Placement, ProgressKind, Scan
from attribution.extract.log_lines import parse_node_line
from attribution.extract.scanner import StaleScanStateError, resume_scan, scan_text
from attribution.hostlist import short_host
from attribution.ruleset import RuleSet
from attribution.times import TimeBasis, Timestamp
from ingest.readers.limits import MIB
from ingest.readers.results import FileKind, ParsedFile, UnreadableError
from ingest.readers.streams import ByteStream

RELAY_MARKER = b"#firstfault-output "
MAX_HEADER_BYTES = 4 * MIB
_TIME = re.compile(rb"(?m)^(?:(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:\d\d)) )?(.*\n|.+)")
_TAG = re.compile(r"[a-z][\w./@-]*(?:\[\d+\])?: ")
_NOT_IN_A_HOST = re.compile(r"^\W|[^\w.-]")


class RelayHeader(Struct, frozen=True, omit_defaults=True):
    job: str
    start: datetime | None = None  # tells which attempt wrote lines that show no time
    node: str | None = None  # where every line was printed
    aliases: tuple[str, ...] = ()  # what the job calls that node: its pod's name and address
    ranks: dict[str, list[int]] = {}  # by node


class _PausedTimedScan(Struct):
    scanner: bytes | None
    lines: int
    times: dict[int, float]  # of the lines that the scan names, and of the log's first and last


def relay_header_line(header: RelayHeader) -> bytes:
    return RELAY_MARKER + msgspec.json.encode(header) + b"\n"


def output_line(nanoseconds: int | None, text: str) -> str:
    return text if nanoseconds is None else f"{_format_time(nanoseconds)} {text}"


def syslog_line(nanoseconds: int, host: str, text: str, tag: str = "log") -> str:
    """The relay's time and host replace any that the line has, which may lack a year or a zone."""
    parsed = parse_node_line(text)
    if parsed.layout == "syslog" and parsed.node:
        text = text.partition(f" {parsed.node} ")[2] or text
    tagged = text if _TAG.match(text) else f"{tag}: {text}"
    return f"{_format_time(nanoseconds)} {_NOT_IN_A_HOST.sub('_', host)} {tagged}".replace("\n", "#012")


def is_relayed_output(head: bytes) -> bool:
    return head.startswith(RELAY_MARKER)


def read_relayed_output(content: ByteStream, rules: RuleSet) -> ParsedFile:
    first = content.head(MAX_HEADER_BYTES).partition(b"\n")[0]
    header = _parse_header(first)
    content.read(len(first))
    return ParsedFile(
        kind=FileKind.JOB_OUTPUT, format="relayed output", scan=_with_header(scan_timed(content, rules), header)
    )


def scan_timed(content: ByteStream, rules: RuleSet) -> Scan:
    """Scan job output each of whose lines may begin with the time at which it was printed."""
    times = array("d")
    blocks = _without_times(content, times)
    return _with_times(scan_text(ByteStream(lambda _: next(blocks, b"")).as_binary(), EvidenceSource.JOB, rules), times)


def resume_timed(saved: bytes | None, more: ByteStream, rules: RuleSet) -> tuple[Scan, bytes]:
    """As `scan_timed`, for whole lines that are added to a growing log. See `resume_scan`."""
    try:
        paused = msgspec.msgpack.decode(saved, type=_PausedTimedScan) if saved else _PausedTimedScan(None, 0, {})
    except msgspec.DecodeError as error:
        raise StaleScanStateError from error  # release 0.1.0 scanned a container's log with its times in place
    new, times = array("d"), paused.times
    scan, state = resume_scan(paused.scanner, _without_times(more, new), EvidenceSource.JOB, rules)
    lines = {line for match in scan.matches for line in (match.line, match.last_line) if line}
    lines |= {point.line for point in scan.progress_points}
    lines |= {paused.lines + 1, paused.lines + 2, paused.lines + len(new)}  # the first line may be the header
    times |= {
        line: time for line in lines if 0 < line - paused.lines <= len(new) and (time := new[line - paused.lines - 1])
    }
    known = sorted(times)

    def time_of(line: int) -> float:
        """An old line that only now stands out gets the time of the last kept line before it."""
        return times[known[place - 1]] if (place := bisect_right(known, line)) else 0

    timed = _stamped(scan, time_of, times[known[0]], times[known[-1]]) if known else scan
    kept = {line: times[line] for line in (*known[:1], *sorted(lines), *known[-1:]) if line in times}
    return timed, msgspec.msgpack.encode(_PausedTimedScan(state, paused.lines + len(new), kept))


def apply_relay_header(scan: Scan, head: bytes) -> Scan:
    """Apply the header to a followed log, which was scanned with it. `head` is its first bytes."""
    with suppress(UnreadableError):
        if is_relayed_output(head):
            return _with_header(scan, _parse_header(head.partition(b"\n")[0]))
    return scan


def _format_time(nanoseconds: int) -> str:
    seconds, fraction = divmod(nanoseconds, 10**9)
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}.{fraction // 1000:06}Z"


def _parse_header(line: bytes) -> RelayHeader:
    try:
        return msgspec.json.decode(line.removeprefix(RELAY_MARKER), type=RelayHeader)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UnreadableError(f"its heading cannot be read: {error}. Mend or remove that line.", 1) from None


def _without_times(content: ByteStream, times: "array[float]") -> Iterator[bytes]:
    """Strip each line's time and add it, or 0, to `times`. The header stays as an empty line, for the line numbers."""
    at_line_start = True
    while block := content.read(MIB):
        block += content.read(content.head(MIB // 16).find(b"\n") + 1)
        rest = b""
        if not at_line_start:
            cut = block.find(b"\n") + 1 or len(block)
            rest, block = block[:cut], block[cut:]
        lines = _TIME.findall(block)
        times.extend(_seconds(written) for written, _ in lines)
        at_line_start = (block or rest).endswith(b"\n")
        yield rest + b"".join(text for _, text in lines)


def _seconds(written: bytes) -> float:
    try:
        return datetime.fromisoformat(written.decode()).timestamp() if written else 0
    except ValueError:
        return 0


def _with_times(scan: Scan, times: Sequence[float]) -> Scan:
    first, last = (next(filter(None, order), 0) for order in (times, reversed(times)))
    return _stamped(scan, lambda line: times[line - 1] if line <= len(times) else 0, first, last)


def _stamped(scan: Scan, time_of: Callable[[int], float], first: float, last: float) -> Scan:
    def stamp(line: int | None, own: Timestamp | None) -> Timestamp | None:
        return Timestamp(time, TimeBasis.UTC) if line and (time := time_of(line)) > 0 else own

    for match in scan.matches:
        match.stamp = stamp(match.line, match.stamp)
        match.last_stamp = stamp(match.last_line, match.last_stamp)
    # The name of a run is no sign of life, so it has no time.
    points = [
        point if point.kind is ProgressKind.RUN else structs.replace(point, stamp=stamp(point.line, point.stamp))
        for point in scan.progress_points
    ]
    return structs.replace(
        scan,
        progress_points=points,
        first_stamp=Timestamp(first, TimeBasis.UTC) if first else scan.first_stamp,
        last_stamp=Timestamp(last, TimeBasis.UTC) if last else scan.last_stamp,
    )


def _with_header(scan: Scan, header: RelayHeader) -> Scan:
    placements = scan.placements
    if node := header.node:
        own = {"", *map(short_host, header.aliases)}
        for match in scan.matches:
            match.node = node if short_host(match.node or "") in own else match.node
        placements = [structs.replace(p, node=node) if short_host(p.node or "") in own else p for p in placements]
        placements += [Placement(1, node, address=short_host(alias)) for alias in header.aliases]
    started = Timestamp.of(header.start) if header.start else None
    return structs.replace(
        scan,
        placements=[*_declared_placements(scan, header), *placements],
        job_ids=[header.job],
        first_stamp=scan.first_stamp or started,
    )


def _declared_placements(scan: Scan, header: RelayHeader) -> Iterator[Placement]:
    """A client may list one launcher a node as its "ranks", so they count only where the output's numbers fit."""
    nodes = {rank: node for node, ranks in header.ranks.items() for rank in ranks}
    ranks = {line.rank for lines in (scan.matches, scan.placements) for line in lines if line.rank is not None}
    tasks = {line.task for lines in (scan.matches, scan.placements) for line in lines if line.task is not None}
    ranks.update(rank for line in scan.matches for _, rank, _ in line.others)
    tasks.update(task for line in scan.matches for *_, task in line.others if task is not None)
    world = max((placement.world or 0 for placement in scan.placements), default=0)
    if ranks <= nodes.keys() and world <= len(nodes):
        yield from (Placement(1, node, rank=rank) for rank, node in nodes.items())
    if tasks and tasks <= nodes.keys() and (len(nodes) == len(header.ranks) or max(tasks) >= len(header.ranks)):
        yield from (Placement(1, nodes[task], task=task) for task in sorted(tasks))
