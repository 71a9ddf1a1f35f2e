"""One Hyperscan pass finds the lines that matter, and only those are parsed."""

import threading
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import msgspec
from msgspec import Struct, field, structs

from attribution.enums import EvidenceSource
from attribution.evidence import RuleMatch, Scan, TracebackKind
from attribution.extract.blocks import (
    BLOCK_SIZE,
    Block,
    BlockCutter,
    SeekableFile,
    map_in_children,
    read_blocks,
    read_segment_blocks,
    split_segments,
)
from attribution.extract.extractor import BlockExtract, Extractor
from attribution.extract.log_lines import parse_node_line
from attribution.extract.matcher import Matcher
from attribution.extract.progress_lines import StepReader, StepState, parse_progress
from attribution.extract.scan_builder import ScanBuilder
from attribution.extract.tracebacks import UNFINISHED_TRACEBACK, OpenTracebacks
from attribution.rule_schema import PROGRESS, TRACEBACK, SymptomKind, Trait
from attribution.ruleset import RuleSet

HOST_SAMPLE_LINES = 2000
DAY_SAMPLE_BYTES = 32 << 10
MAX_MATCHERS = 16  # a server compiles new ones for each rule that is previewed or saved

_matchers: dict[tuple[str, EvidenceSource], Matcher] = {}
_compiling = threading.Lock()


class _ScannerState(Struct):
    """All that a scanner remembers between blocks. It is stored when a growing log's scan is paused."""

    builder: ScanBuilder = field(name="findings")
    steps: StepState
    tracebacks: OpenTracebacks
    lines: int = 0
    unsampled: int = HOST_SAMPLE_LINES  # how many more lines of a node's log are to be sampled for hosts


class _Scanner:
    """Joins the extracts of a file's blocks, in order."""

    def __init__(self, source: EvidenceSource, rules: RuleSet, state: _ScannerState | None = None) -> None:
        state = state or _ScannerState(ScanBuilder(source), StepState(), OpenTracebacks())
        matcher = matcher_for(rules, source)
        self._rules = rules
        self._is_job = source is EvidenceSource.JOB
        self._extractor = Extractor(matcher, rules, source)
        self._builder, self._tracebacks = state.builder, state.tracebacks
        self._steps = StepReader(matcher.rules, self._builder, state.steps)
        self._endings = rules.ids_by_kind[SymptomKind.TEARDOWN] | rules.ids_by_kind[SymptomKind.ENDING]
        self._victims = rules.ids_by_kind[SymptomKind.VICTIM] if self._is_job else set()
        self._look_alikes = rules.ids_by_trait[Trait.CATCH_ALL] - rules.ids_by_trait[Trait.EXCEPTION]
        self.state = state

    def scan(self, blocks: Iterator[Block]) -> None:
        for block in blocks if self._is_job else self._sample_hosts_and_times(blocks):
            self._add(self._extractor.extract(block))

    def scan_file(self, file: SeekableFile) -> None:
        def extract(segment: range) -> list[BlockExtract]:
            return [self._extractor.extract(block) for block in read_segment_blocks(file.descriptor, segment)]

        segments = split_segments(file.descriptor, file.size)
        for extracts, segment in zip(map_in_children(extract, segments, list[BlockExtract]), segments, strict=True):
            for block_extract in extracts:
                self._add(block_extract)
            file.on_progress(segment.stop)

    def _add(self, extract: BlockExtract) -> None:
        builder, offset = self._builder, self.state.lines
        for index, match in enumerate(extract.matches):
            if not isinstance(match, RuleMatch):
                text, line, rules = match
                self._steps.add(text, offset + line, rules)
                continue
            match.line = offset + (match.line or 0)
            if match.others:
                match.others = [(offset + line, rank, task) for line, rank, task in match.others]
            if index in extract.exceptions:
                self._tracebacks.end(match, self.state.steps.steps)
            elif match.traceback is TracebackKind.RAISED:
                self._tracebacks.note_ended(match)
            self._record(match)
        for placement, continues in extract.placements:
            placement.line += offset
            builder.add_placement(placement, continues=continues)
        if not self._is_job:
            builder.hosts.update(placement.node for placement, _ in extract.placements if placement.node)
        for job in extract.job_ids:
            builder.job_ids[job] = builder.job_ids.get(job, 0) + 1
        self.state.lines += extract.lines

    def _record(self, match: RuleMatch) -> None:
        builder, emits = self._builder, match.symptom
        if not self._is_job:
            if match.node:
                builder.hosts.add(match.node)
        elif match.stamp:
            builder.note_time(match.stamp)
        if emits.startswith(TRACEBACK):
            self._tracebacks.note(match, self.state.steps.steps)
            return
        if emits.startswith(PROGRESS):
            self._steps.parse_nearby()
            rule, ordinal = self._rules.by_id[match.rule], self.state.steps.lines
            builder.add_point(parse_progress(rule, match.text, match.line or 0, match.stamp, match.details, ordinal))
            builder.phase += 1
            return
        if "{" in emits:
            match.symptom = emits.replace("{code}", match.details.get("code", "other"))
        only_a_rank = match.rank is not None and match.node is None and match.pid is None and match.local_rank is None
        if emits in self._look_alikes:
            added = builder.add_look_alike(match)
        elif emits in self._victims and only_a_rank:
            added = builder.add_to_storm(match)
        else:
            added = builder.add_match(match)
        if added:
            self._steps.parse_nearby()
            if emits in self._endings:
                builder.phase += 1

    def _sample_hosts_and_times(self, blocks: Iterator[Block]) -> Iterator[Block]:
        """Learn which hosts and which period a node's log covers, even where no rule matches."""
        for block in blocks:
            wanted = self.state.unsampled
            head = block.data[block.start :].split(b"\n", wanted)[:-1] if wanted > 0 else []
            self.state.unsampled -= len(head)
            tail = block.data[max(block.start, len(block.data) - 8000) :].split(b"\n")[-20:]
            for at, line in enumerate((*head, *tail)):
                parsed = parse_node_line(line[:200].decode(errors="replace"))
                self._builder.note_time(parsed.stamp)
                if parsed.node and head:
                    self._builder.hosts.add(parsed.node)
                if at < len(head) and parsed.stamp and self._builder.is_another_day(parsed.stamp):
                    self._builder.days.append((self.state.lines + at + 1, parsed.stamp.seconds, parsed.node))
            if self._builder.days:
                self._sample_days(block.data, block.start, block.start + sum(len(line) + 1 for line in head))
            yield block

    def _sample_days(self, data: bytes, start: int, sampled: int) -> None:
        """Note the days in the rest of a yearless log's block, by reading a line at intervals and the last line."""
        for end in (*range(sampled + DAY_SAMPLE_BYTES, len(data), DAY_SAMPLE_BYTES), len(data) - 1):
            at = max(sampled, data.rfind(b"\n", sampled, end) + 1)
            parsed = parse_node_line(data[at : at + 200].partition(b"\n")[0].decode(errors="replace"))
            if parsed.stamp and self._builder.is_another_day(parsed.stamp):
                line = self.state.lines + data.count(b"\n", start, at) + 1
                self._builder.days.append((line, parsed.stamp.seconds, parsed.node))

    def finish(self) -> Scan:
        self._steps.parse_nearby()
        symptom = self._rules.findings[UNFINISHED_TRACEBACK].id
        headers = self._tracebacks.last_unfinished()
        unfinished = (structs.replace(header, symptom=symptom, traceback=TracebackKind.RAISED) for header in headers)
        return self._builder.build(self.state.lines, unfinished)


class _PausedScan(Struct):
    ruleset: str
    cutter: BlockCutter
    scanner: _ScannerState


class StaleScanStateError(Exception):
    """The saved state is from other rules or another release. Scan the log from its start."""


def matcher_for(rules: RuleSet, source: EvidenceSource) -> Matcher:
    with _compiling:
        key = rules.hash, source
        matcher = _matchers.pop(key) if key in _matchers else Matcher(rules, source)
        _matchers[key] = matcher
        if len(_matchers) > MAX_MATCHERS:
            del _matchers[next(iter(_matchers))]  # the least recently used
        return matcher


def scan_text(stream: BinaryIO, source: EvidenceSource, rules: RuleSet, *, block_size: int = BLOCK_SIZE) -> Scan:
    scanner = _Scanner(source, rules)
    scanner.scan(read_blocks(stream, block_size))
    return scanner.finish()


def scan_output_file(file: SeekableFile, rules: RuleSet) -> Scan:
    """Like `scan_text`, for job output in an uncompressed file, which several cores can read at once."""
    scanner = _Scanner(EvidenceSource.JOB, rules)
    scanner.scan_file(file)
    return scanner.finish()


def resume_scan(
    saved: bytes | None, more: Iterable[bytes], source: EvidenceSource, rules: RuleSet
) -> tuple[Scan, bytes]:
    """Scan more of a growing log, and return the scan so far with the state to pass in next time.

    Each byte is scanned once, and the result equals that of one pass over the whole log.
    """
    paused = None if saved is None else _decode_paused(saved, rules)
    cutter = paused.cutter if paused else BlockCutter()
    scanner = _Scanner(source, rules, paused.scanner if paused else None)
    slices = (data[at : at + BLOCK_SIZE] for data in more for at in range(0, len(data), BLOCK_SIZE))
    scanner.scan(filter(None, map(cutter.cut, slices)))
    saved = msgspec.msgpack.encode(_PausedScan(rules.hash, cutter, scanner.state))
    # A line that has no end yet counts for this scan, and is read again once it has one.
    scanner.scan(cutter.cut_to_end(()))
    return scanner.finish(), saved


def _decode_paused(saved: bytes, rules: RuleSet) -> _PausedScan:
    try:
        paused = msgspec.msgpack.decode(saved, type=_PausedScan)
    except msgspec.DecodeError as error:
        raise StaleScanStateError from error
    if paused.ruleset != rules.hash:
        raise StaleScanStateError
    return paused
