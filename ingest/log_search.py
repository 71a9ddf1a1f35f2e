"""Searching a stored log for text, for the lines of a rank or a node, and for the lines that rules matched."""

import re
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import msgspec
import re2
import stringzilla
import zstandard
from django.db.models import Max, Min, Q
from msgspec import Struct

from attribution.evidence import Placement
from attribution.extract.log_lines import parse_job_line
from attribution.hostlist import short_host
from ingest.models import StoredScan, Stream
from ingest.readers.results import FileKind
from ingest.store.lines import MAX_LINE_LENGTH, Block, MaskedLine, fold_case, kept_lines, lines_with, read_blocks

SECONDS_PER_REQUEST = 1.5
MAX_RESULTS = 200

STORM_GAP_LINES = 200  # this many without a symptom end its storm


class LineFilter(NamedTuple):
    clue: str  # an RE2 pattern that every such line holds, in some letter case
    test: Callable[[str], bool]


class MatchLines(Struct, gc=False):
    """A rule match without its text and details, which are most of the cost of reading a storm."""

    symptom: str
    line: int | None
    others: list[tuple[int, int, int | None]] = []


class _ScanMatches(Struct):
    matches: list[MatchLines] = msgspec.field(default_factory=list, name="sightings")  # as Scan stores them


class _ScanPlacements(Struct):
    placements: list[Placement] = []


ScanPart = TypeVar("ScanPart", _ScanMatches, _ScanPlacements)


@dataclass(frozen=True)
class SearchResult:
    lines: list[MaskedLine]
    resume_at: int | None  # null once the end of the file is reached


@dataclass(frozen=True)
class NearbyEvents:
    in_view: dict[int, str]  # the symptom of each line that a rule matched
    previous: int | None
    next: int | None


def by_rank(rank: int, placements: Sequence[Placement]) -> LineFilter:
    """Lines with this rank's prefix, and those of the process or srun task that is known to be this rank."""
    ranks_of_task: defaultdict[int | None, set[int]] = defaultdict(set)
    for place in placements:
        if place.rank is not None:
            ranks_of_task[place.task].add(place.rank)
    tasks = {task for task, ranks in ranks_of_task.items() if ranks == {rank}} - {None}
    processes = {(place.node, place.pid) for place in placements if place.rank == rank and place.pid}

    def is_its(text: str) -> bool:
        line = parse_job_line(text)
        if line.rank is not None:
            return line.rank == rank
        return line.task in tasks or (line.node, line.pid) in processes

    return LineFilter("|".join([*_prefixes({rank}, tasks), *(rf"[:=]{pid}\b" for _, pid in processes)]), is_its)


def by_node(node: str, placements: Sequence[Placement]) -> LineFilter:
    """Lines that name the node, and those of the ranks and srun tasks that are known to run on it."""
    name = short_host(node)
    named = re.compile(rf"(?<![\w-]){re.escape(name)}(?![\w-])", re.IGNORECASE)
    here = [place for place in placements if place.node and short_host(place.node) == name]
    ranks, tasks = {place.rank for place in here} - {None}, {place.task for place in here} - {None}

    def is_its(text: str) -> bool:
        if named.search(text):
            return True
        line = parse_job_line(text)
        return line.node is None and (line.rank in ranks or line.task in tasks)

    return LineFilter("|".join([re2.escape(name), *_prefixes(ranks, tasks)]), is_its)


def matches_in(stream: Stream) -> list[MatchLines]:
    return _part(stream, _ScanMatches).matches


def placements_in(stream: Stream) -> list[Placement]:
    return _part(stream, _ScanPlacements).placements


def search_lines(stream: Stream, first: int, text: str, rank: int | None = None, node: str = "") -> SearchResult:
    filters, wanted = _filters(stream, rank, node), fold_case(text.encode())
    # One fast pass over each block picks the few lines that are worth decoding.
    clue = re2.compile(f"(?im){filters[0].clue}".encode()) if filters and not text else None
    deadline = time.monotonic() + SECONDS_PER_REQUEST
    lines: list[MaskedLine] = []
    for block in _blocks(stream, first):
        for number, line in _lines_with_clue(block, clue) if clue else lines_holding(block, wanted):
            if (not lines or number > lines[-1].number) and all(each.test(line[:MAX_LINE_LENGTH]) for each in filters):
                if len(lines) == MAX_RESULTS:
                    return SearchResult(lines, lines[-1].number + 1)
                lines.append(MaskedLine(number, excerpt(line, text, MAX_LINE_LENGTH), len(line) > MAX_LINE_LENGTH))
            if number < stream.lines and time.monotonic() > deadline:
                return SearchResult(lines, number + 1)
        if block.first_line < block.next_line <= stream.lines and time.monotonic() > deadline:
            return SearchResult(lines, block.next_line)
    return SearchResult(lines, None)


def lines_holding(block: Block, wanted: bytes) -> Iterator[tuple[int, str]]:
    """Each with its number. `wanted` has been through `fold_case`."""
    folded = fold_case(block.text)
    if b"\n" in wanted or (at := stringzilla.find(folded, wanted) if wanted else 0) < 0:
        return
    lines, index, counted = block.text.split(b"\n"), 0, 0
    while 0 <= at < len(folded):
        index, counted = index + folded.count(b"\n", counted, at), at
        yield block.first_line + index, lines[index].decode(errors="replace")
        at = folded.find(wanted, folded.find(b"\n", at) + 1 or len(folded))


def excerpt(line: str, text: str, length: int) -> str:
    """As much of the line as fits: from its start, or else from a little before the text."""
    if len(line) <= length or (at := line.casefold().find(text.casefold())) + len(text) <= length:
        return line[:length]
    return f"…{line[max(0, at - length // 4) :]}"[:length]


def split_at_matches(line: str, text: str) -> list[str]:
    """Every second piece is a match."""
    return re.split(f"({re.escape(text)})", line, maxsplit=50, flags=re.IGNORECASE) if text else [line]


def events_near(stream: Stream, at: int, shown: Collection[int], cited: Collection[int] = ()) -> NearbyEvents:
    """`previous` and `next` are counted from the line `at`, and also stop at the `cited` lines."""
    if stream.kind == FileKind.JOB_OUTPUT:
        hits = sorted(
            (line, hit.symptom) for hit in matches_in(stream) for line, *_ in [(hit.line,), *hit.others] if line
        )
        stops, wanted = {*cited, *_storm_starts(hits)}, set(shown)
        in_view = {line: symptom for line, symptom in hits if line in wanted}
    else:
        nearest = stream.events.aggregate(
            previous=Max("line", filter=Q(line__lt=at)), next=Min("line", filter=Q(line__gt=at))
        )
        stops = {*cited, *filter(None, nearest.values())}
        rows = stream.events.filter(line__in=shown).values_list("line", "symptom")
        in_view = {line: symptom for line, symptom in rows if line}
    before, after = [line for line in stops if line < at], [line for line in stops if line > at]
    return NearbyEvents(in_view, max(before, default=None), min(after, default=None))


def _prefixes(ranks: Collection[int | None], tasks: Collection[int | None]) -> list[str]:
    """Every way in which `parse_job_line` can come by these numbers."""
    forms = ((r"(?:rank[ :=_-]*|,)0*(?:{})\]", ranks), (r"^ *0*(?:{}): ", tasks))
    return [form.format("|".join(map(str, numbers))) for form, numbers in forms if numbers]


def _part(stream: Stream, part: type[ScanPart]) -> ScanPart:
    """Uses the scan whichever rules made it, because a page must not wait for a large file to be scanned again."""
    scans = StoredScan.objects.filter(stream=stream).values_list("whole", flat=True)
    whole = scans.first() if stream.kind == FileKind.JOB_OUTPUT else None
    return msgspec.msgpack.decode(zstandard.decompress(whole), type=part) if whole else part()


def _filters(stream: Stream, rank: int | None, node: str) -> list[LineFilter]:
    filters = [] if rank is None else [by_rank(rank, placements_in(stream))]
    if node and node.lower() != stream.host.lower():
        filters.append(by_node(node, placements_in(stream)))
    return filters


def _blocks(stream: Stream, first: int) -> Iterator[Block]:
    if stream.pruned_at:
        return (Block(line.number, f"{line.text}\n".encode(), line.number + 1) for line in kept_lines(stream, first))
    return read_blocks(stream, range(first, stream.lines + 1))


def _lines_with_clue(block: Block, clue: "re2._Regexp") -> Iterator[tuple[int, str]]:
    number, counted = block.first_line, 0
    for start, end in lines_with(clue, block.text):
        number, counted = number + block.text.count(b"\n", counted, start), start
        yield number, block.text[start:end].decode(errors="replace")


def _storm_starts(hits: Sequence[tuple[int, str]]) -> Iterator[int]:
    """Repeats of a symptom are one stop, however symptoms interleave, so that "next" gets past a flood of errors."""
    last_seen: dict[str, int] = {}
    for line, symptom in hits:
        if symptom not in last_seen or line - last_seen[symptom] > STORM_GAP_LINES:
            yield line
        last_seen[symptom] = line
