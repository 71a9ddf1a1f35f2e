"""Extracts the rule matches of one block. A block depends on no other, so blocks can be read in parallel."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from math import inf
from operator import itemgetter

from msgspec import Struct

from attribution.enums import EvidenceSource
from attribution.evidence import Placement, RuleMatch, TracebackKind
from attribution.extract import tracebacks
from attribution.extract.blocks import MAX_LINE_REACH, Block, count_lines, line_around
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


class _StormFolder:
    """Folds a storm, in which many ranks log the same error or traceback, without parsing each line."""

    def __init__(self) -> None:
        self.is_open = False
        self._errors: dict[object, RuleMatch] = {}
        self._headers: dict[tuple[int, int | None], tuple[MatchLayout, bytes, int]] = {}  # by rank and task
        self._ended: set[tuple[int, int | None]] = set()

    def add(self, plan: LinePlan, line: bytes, number: int) -> bool:
        """False when the line cannot be folded, and must be parsed in full."""
        layout = plan.layouts[0]
        if not (layout.rank and plan.storm_key):
            return False
        self.is_open = True
        process = int(line[layout.rank]), layout.task and int(line[layout.task])
        if layout.rule.emits == TracebackCue.HEADER:
            return self._headers.setdefault(process, header := (layout, line, number)) is header
        raised = layout.raised and self._headers.pop(process, None) is not None
        key = layout.rule.id, layout.raised, raised, plan.storm_key(line)
        # With no header in this run of lines, it may end a traceback that began further up.
        if layout.raised and not raised and process not in self._ended:
            return False
        if first := self._errors.get(key):
            first.others.append((number, *process))
            first.count += 1
        else:
            first = self._errors[key] = layout.match(line.decode(), number)
            first.traceback = TracebackKind.RAISED if raised else TracebackKind.NONE
        if raised:
            self._ended.add(process)
        return True

    def close(self) -> list[RuleMatch]:
        """What was folded since the last call, and the headers whose exceptions have not come yet."""
        headers = (layout.match(line.decode(), number) for layout, line, number in self._headers.values())
        folded = sorted([*self._errors.values(), *headers], key=lambda match: match.line or 0)
        self._errors, self._headers, self._ended, self.is_open = {}, {}, set(), False
        return folded


class BlockExtract(Struct, array_like=True):
    """Line numbers count from the block's first line."""

    lines: int = 0
    matches: list[RuleMatch | StepLine] = []
    exceptions: set[int] = set()  # the indices in `matches` of the lines that may end a traceback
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

    def extract(self, block: Block) -> BlockExtract:
        data, extract = block.data, BlockExtract()
        hits = self._find(block)
        traceback_hits = [hit for hit in hits if hit[1] in self._traceback_groups]
        if placed := [hit for hit in self._traceback_hits(data, traceback_hits) if hit[0] < block.stop]:
            hits = sorted([*hits, *placed])
        # A block with other traceback cues must be followed line by line. In any other, a storm can be folded at once.
        storm = _StormFolder() if self._other_cues.isdisjoint(map(_GROUP, hits)) else None
        plan_for = self._layouts.find
        for number, start, line, found in _lines_with_hits(block, hits, extract):
            plan = plan_for(line, found)
            if storm:
                if plan.storm_key and storm.add(plan, line, number):
                    continue
                if storm.is_open and (plan.layouts or plan.step_rules):
                    extract.matches += storm.close()
            if plan.step_rules:
                extract.matches.append((line, number, plan.step_rules))
            if plan.layouts:
                self._add(plan.layouts, line.decode("utf-8", "replace"), number, data, start, extract)
        if storm:
            extract.matches += storm.close()
        return extract

    def _find(self, block: Block) -> list[Hit]:
        """The overlap with earlier blocks is matched again only if a traceback or a line runs on into this block."""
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
        extract: BlockExtract,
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
                extract.exceptions.add(len(extract.matches))
                if layout.has_frames:
                    # A syntax error in the main script has a frame and no header, and so has an excerpt.
                    if tracebacks.follows_frame(data, start):
                        match.traceback = TracebackKind.RAISED
                    match.frame = tracebacks.frame_above(data, start)
            extract.matches.append(match)

    def _traceback_hits(self, data: bytes, hits: Sequence[Hit]) -> Iterator[Hit]:
        """Add a hit on each traceback's first frame, and on its exception's name if no rule has found it."""
        for (end, group), following in zip_longest(hits, hits[1:]):
            if group not in self._header_groups:
                continue
            label = tracebacks.line_label(data, header := end - len(HEADER))
            if frame := tracebacks.first_frame_below(data, header, label):
                yield frame, self._layouts.first_frame
            named = following and following[1] != group and tracebacks.is_named_at(data, following[0], label)
            if not named and (name := tracebacks.exception_below(data, header, label)):
                yield name, self._layouts.traceback


def _lines_with_hits(
    block: Block, hits: Sequence[Hit], extract: BlockExtract
) -> Iterator[tuple[int, int, bytes, dict[int, int]]]:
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
                if not 0 <= stop - start <= MAX_LINE_REACH:
                    start, stop = line_around(data, offset)
            if start > counted:
                number += count_lines(data, counted, start)
                counted = start
        found[group] = end - start
    if found:
        yield number, start, data[start:stop], found
    extract.lines = number - 1 + count_lines(data, counted, block.stop)


def _complete_from_syslog(match: RuleMatch, text: str, layout: MatchLayout) -> bool:
    """Fill in the time and node. False if the line's program is not one of the rule's: anyone can write to syslog."""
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
    prefix = parse_job_line(text)
    if (prefix.rank is not None or prefix.node) and (stamp := find_stamp(text)):
        match.node, match.rank, match.task = prefix.node, prefix.rank, prefix.task
        match.stamp, match.pid = match.stamp or stamp, match.pid or prefix.pid
