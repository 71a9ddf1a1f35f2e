"""What one block holds. It depends on no other block, so blocks can be read side by side."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from math import inf
from operator import itemgetter

from msgspec import Struct

from attribution.enums import EvidenceSource
from attribution.evidence import Placement, RuleMatch, TracebackKind
from attribution.extract import tracebacks
from attribution.extract.blocks import REACH, Block, count_lines, line_around
from attribution.extract.line_plans import LinePlan, LinePlanner, MatchLayout
from attribution.extract.log_lines import parse_job_line, parse_node_line
from attribution.extract.matcher import Hit, Matcher
from attribution.extract.tracebacks import HEADER
from attribution.rule_schema import PLACEMENT, TracebackCue, matches_any_glob
from attribution.ruleset import RuleSet
from attribution.times import find_stamp

_GROUP = itemgetter(1)

# A step line's text, number and rules. It is left unparsed, since most never need to be.
StepLine = tuple[bytes, int, tuple[int, ...]]


class Storm:
    def __init__(self) -> None:
        self.is_open = False
        self._complaints: dict[object, RuleMatch] = {}
        self._headers: dict[tuple[int, int | None], tuple[MatchLayout, bytes, int]] = {}  # by rank and task
        self._ended: set[tuple[int, int | None]] = set()

    def add(self, plan: LinePlan, line: bytes, number: int) -> bool:
        """False when the line must be read in full."""
        layout = plan.layouts[0]
        if not (layout.rank and plan.shared):
            return False
        self.is_open = True
        process = int(line[layout.rank]), layout.task and int(line[layout.task])
        if layout.rule.emits == TracebackCue.HEADER:
            return self._headers.setdefault(process, header := (layout, line, number)) is header
        raised = layout.raised and self._headers.pop(process, None) is not None
        key = layout.rule.id, layout.raised, raised, plan.shared(line)
        # With no header in this run of lines, it may end a traceback that began further up.
        if layout.raised and not raised and process not in self._ended:
            return False
        if first := self._complaints.get(key):
            first.others.append((number, *process))
            first.count += 1
        else:
            first = self._complaints[key] = layout.match(line.decode(), number)
            first.traceback = TracebackKind.RAISED if raised else TracebackKind.NONE
        if raised:
            self._ended.add(process)
        return True

    def close(self) -> list[RuleMatch]:
        """What was folded since the last call, and the headers whose exceptions have not come yet."""
        headers = (layout.match(line.decode(), number) for layout, line, number in self._headers.values())
        folded = sorted([*self._complaints.values(), *headers], key=lambda one: one.line or 0)
        self._complaints, self._headers, self._ended, self.is_open = {}, {}, set(), False
        return folded


class Extract(Struct, array_like=True):
    """Line numbers count from the block's first line."""

    lines: int = 0
    seen: list[RuleMatch | StepLine] = []
    exceptions: set[int] = set()  # the indices in `seen` of the lines that may end a traceback
    placements: list[tuple[Placement, bool]] = []  # each with whether it continues the one before
    job_ids: list[str] = []


class Extractor:
    def __init__(self, matcher: Matcher, rules: RuleSet, source: EvidenceSource) -> None:
        self._matcher = matcher
        self._is_job = source is EvidenceSource.JOB
        self._layouts = LinePlanner(matcher, rules, job_output=self._is_job)
        self._header_groups = matcher.groups_emitting([TracebackCue.HEADER])
        self._traceback_groups = self._header_groups | self._layouts.exception_groups
        self._other_cues = matcher.groups_emitting(set(TracebackCue) - {TracebackCue.HEADER})

    def extract(self, block: Block) -> Extract:
        data, extract = block.data, Extract()
        hits = self._find(block)
        marks = [hit for hit in hits if hit[1] in self._traceback_groups]
        if placed := [hit for hit in self._found_by_place(data, marks) if hit[0] < block.stop]:
            hits = sorted([*hits, *placed])
        # A traceback of which more is known must be followed line by line, and the others can be folded at once.
        storm = Storm() if self._other_cues.isdisjoint(map(_GROUP, hits)) else None
        plan_for = self._layouts.find
        for number, start, line, found in _lines(block, hits, extract):
            plan = plan_for(line, found)
            if storm:
                if plan.shared and storm.add(plan, line, number):
                    continue
                if storm.is_open and (plan.layouts or plan.routine):
                    extract.seen += storm.close()
            if plan.routine:
                extract.seen.append((line, number, plan.routine))
            if plan.layouts:
                self._add(plan.layouts, line.decode("utf-8", "replace"), number, data, start, extract)
        if storm:
            extract.seen += storm.close()
        return extract

    def _find(self, block: Block) -> list[Hit]:
        """What earlier blocks held is matched again only for a traceback or a line that runs on into this one."""
        data, start, find = block.data, block.start, self._matcher.find
        if data[start - 1 : start] != b"\n":
            return find(data, 0, block.stop)
        hits = find(data, start, block.stop)
        in_traceback = not self._traceback_groups.isdisjoint(map(_GROUP, hits)) or data.find(HEADER, 0, start) >= 0
        return [*find(data, 0, start), *hits] if in_traceback else hits

    def _add(
        self,
        layouts: Sequence[MatchLayout],
        text: str,
        number: int,
        data: bytes,
        start: int,
        extract: Extract,
    ) -> None:
        """`start` is where the line begins in the block's data."""
        for layout in layouts:
            if self._is_job and layout.job:
                extract.job_ids.append(text[layout.job])
            if layout.rule.emits == PLACEMENT:
                placement = layout.placement(text, number)
                placement.node = placement.node if self._is_job else placement.node or parse_node_line(text).node
                extract.placements.append((placement, layout.rule.continues))
                continue
            match = layout.match(text, number)
            if not self._is_job:
                if not _complete_from_syslog(match, text, layout):
                    continue
            elif layout.rank is None and layout.node is None and layout.task is None and start > 1:
                _complete_from_line_above(match, data, start)
            if layout.raised:
                extract.exceptions.add(len(extract.seen))
                if layout.has_frames:
                    # A syntax error in the main script has a frame and no header, and so has an excerpt.
                    match.traceback = (
                        TracebackKind.RAISED if tracebacks.follows_frame(data, start) else TracebackKind.NONE
                    )
                    match.frame = tracebacks.frame_above(data, start)
            extract.seen.append(match)

    def _found_by_place(self, data: bytes, marks: Sequence[Hit]) -> Iterator[Hit]:
        """Hits on each traceback's first frame, and on the name of its exception unless a rule has found that."""
        for (end, group), following in zip_longest(marks, marks[1:]):
            if group not in self._header_groups:
                continue
            label = tracebacks.label_of(data, header := end - len(HEADER))
            if frame := tracebacks.first_frame_below(data, header, label):
                yield frame, self._layouts.first_frame
            named = following and following[1] != group and tracebacks.is_named_at(data, following[0], label)
            if not named and (name := tracebacks.exception_below(data, header, label)):
                yield name, self._layouts.traceback


def _lines(block: Block, hits: Sequence[Hit], extract: Extract) -> Iterator[tuple[int, int, bytes, dict[int, int]]]:
    """The number, offset and text of each line with hits, and where in it each group's match ends."""
    data, counted, number = block.data, block.start, 1
    has_returns = data.find(b"\r") >= 0
    start = stop = -2
    found: dict[int, int] = {}
    for end, group in hits[bisect_right(hits, (block.start, inf)) :]:
        # A pattern may take in the line's own end.
        offset = end - 2 if has_returns and data[end - 2 : end] == b"\r\n" else end - 1
        if offset > stop:
            if found:
                yield number, start, data[start:stop], found
                found = {}
            if has_returns:
                start, stop = line_around(data, offset)
            else:
                start, stop = data.rfind(b"\n", 0, offset) + 1, data.find(b"\n", offset)
                if not 0 <= stop - start <= REACH:
                    start, stop = line_around(data, offset)
            if start > counted:
                number += count_lines(data, counted, start)
                counted = start
        found[group] = end - start
    if found:
        yield number, start, data[start:stop], found
    extract.lines = number - 1 + count_lines(data, counted, block.stop)


def _complete_from_syslog(match: RuleMatch, text: str, layout: MatchLayout) -> bool:
    """False when the line is from a program that cannot know what it says: any user can write to syslog."""
    parsed = parse_node_line(text)
    if parsed.program and layout.rule.programs and not matches_any_glob(parsed.program, layout.rule.programs):
        return False
    match.stamp, match.node = match.stamp or parsed.stamp, match.node or parsed.node
    if layout.job:
        match.details["job"] = text[layout.job]
    return True


def _complete_from_line_above(match: RuleMatch, data: bytes, start: int) -> None:
    """A message that goes on over several lines has its prefix only on the first, which ends in `]` or `:`."""
    above = data[slice(*line_around(data, start - 2 if data[start - 2] == 13 else start - 1))].rstrip()
    if not above.endswith((b"]", b":")):
        return
    text = above.decode(errors="replace")
    speaker = parse_job_line(text)
    if (speaker.rank is not None or speaker.node) and (stamp := find_stamp(text)):
        match.node, match.rank, match.task = speaker.node, speaker.rank, speaker.task
        match.stamp, match.pid = match.stamp or stamp, match.pid or speaker.pid
