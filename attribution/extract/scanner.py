"""Stage 2, extract: one Hyperscan pass finds the lines that matter, and only those are parsed."""

import threading
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import msgspec
from msgspec import Struct, structs

from attribution.enums import EvidenceSource
from attribution.evidence import RuleMatch, Scan, TracebackKind
from attribution.extract.blocks import (
    BLOCK_SIZE,
    Block,
    BlockCutter,
    SeekableFile,
    blocks,
    blocks_in,
    map_in_children,
    segments,
)
from attribution.extract.extractor import Extract, Extractor
from attribution.extract.log_lines import parse_node_line
from attribution.extract.matcher import Matcher
from attribution.extract.progress_lines import StepReader, StepState, parse_progress
from attribution.extract.scan_builder import ScanBuilder
from attribution.extract.tracebacks import UNFINISHED_TRACEBACK, OpenTracebacks
from attribution.rule_schema import PROGRESS, TRACEBACK, SymptomKind, Trait
from attribution.ruleset import RuleSet

HOST_SAMPLE_LINES = 2000
DAY_SAMPLE_BYTES = 32 << 10

_matchers: dict[tuple[str, EvidenceSource], Matcher] = {}
_compiling = threading.Lock()


def matcher_for(rules: RuleSet, source: EvidenceSource) -> Matcher:
    with _compiling:
        if (rules.hash, source) not in _matchers:
            _matchers[rules.hash, source] = Matcher(rules, source)
        return _matchers[rules.hash, source]


def scan_text(stream: BinaryIO, source: EvidenceSource, rules: RuleSet, *, block_size: int = BLOCK_SIZE) -> Scan:
    scanner = Scanner(source, rules)
    scanner.scan(blocks(stream, block_size))
    return scanner.finish()


def scan_output_file(file: SeekableFile, rules: RuleSet) -> Scan:
    """As `scan_text`, for a job's output that lies unpacked in a file, which several cores can share."""
    scanner = Scanner(EvidenceSource.JOB, rules)
    scanner.scan_file(file)
    return scanner.finish()


class ScannerState(Struct):
    findings: ScanBuilder
    steps: StepState
    tracebacks: OpenTracebacks
    lines: int = 0
    unsampled: int = HOST_SAMPLE_LINES


class Scanner:
    """Joins the extracts of a file's blocks, in order."""

    def __init__(self, source: EvidenceSource, rules: RuleSet, state: ScannerState | None = None) -> None:
        state = state or ScannerState(ScanBuilder(source), StepState(), OpenTracebacks())
        matcher = matcher_for(rules, source)
        self._rules = rules
        self._is_job = source is EvidenceSource.JOB
        self._extractor = Extractor(matcher, rules, source)
        self._findings, self._tracebacks = state.findings, state.tracebacks
        self._steps = StepReader(matcher.rules, self._findings, state.steps)
        self._closing = rules.ids_by_kind[SymptomKind.TEARDOWN] | rules.ids_by_kind[SymptomKind.ENDING]
        self._complaints = rules.ids_by_kind[SymptomKind.VICTIM] if self._is_job else set()
        self._look_alikes = rules.ids_by_trait[Trait.CATCH_ALL] - rules.ids_by_trait[Trait.EXCEPTION]
        self._lines, self._unsampled = state.lines, state.unsampled

    def state(self) -> ScannerState:
        return ScannerState(self._findings, self._steps.state, self._tracebacks, self._lines, self._unsampled)

    def scan(self, parts: Iterator[Block]) -> None:
        for block in parts if self._is_job else self._sampling(parts):
            self._add(self._extractor.extract(block))

    def scan_file(self, file: SeekableFile) -> None:
        def extract(segment: range) -> list[Extract]:
            return [self._extractor.extract(block) for block in blocks_in(file.descriptor, segment)]

        parts = segments(file.descriptor, file.size)
        for extracts, segment in zip(map_in_children(extract, parts, list[Extract]), parts, strict=True):
            for one in extracts:
                self._add(one)
            file.on_progress(segment.stop)

    def _add(self, extract: Extract) -> None:
        findings, above = self._findings, self._lines
        for index, seen in enumerate(extract.seen):
            if not isinstance(seen, RuleMatch):
                text, line, rules = seen
                self._steps.add(text, above + line, rules)
                continue
            seen.line = above + (seen.line or 0)
            if seen.others:
                seen.others = [(above + line, rank, task) for line, rank, task in seen.others]
            if index in extract.exceptions:
                self._tracebacks.end(seen, self._steps.state.steps)
            elif seen.traceback is TracebackKind.RAISED:
                self._tracebacks.note_ended(seen)
            self._record(seen)
        for placement, continues in extract.placements:
            placement.line += above
            findings.add_placement(placement, continues=continues)
        if not self._is_job:
            findings.hosts.update(placement.node for placement, _ in extract.placements if placement.node)
        for job in extract.job_ids:
            findings.job_ids[job] = findings.job_ids.get(job, 0) + 1
        self._lines += extract.lines

    def _record(self, seen: RuleMatch) -> None:
        findings, emits = self._findings, seen.symptom
        if not self._is_job:
            if seen.node:
                findings.hosts.add(seen.node)
        elif seen.stamp:
            findings.note_time(seen.stamp)
        if emits.startswith(TRACEBACK):
            self._tracebacks.note(seen, self._steps.state.steps)
            return
        if emits.startswith(PROGRESS):
            self._steps.parse_nearby()
            rule, ordinal = self._rules.by_id[seen.rule], self._steps.state.lines
            findings.add_mark(parse_progress(rule, seen.text, seen.line or 0, seen.stamp, seen.details, ordinal))
            findings.phase += 1
            return
        if "{" in emits:
            seen.symptom = emits.replace("{code}", seen.details.get("code", "other"))
        only_a_rank = seen.rank is not None and seen.node is None and seen.pid is None and seen.local_rank is None
        if emits in self._look_alikes:
            added = findings.add_look_alike(seen)
        elif emits in self._complaints and only_a_rank:
            added = findings.add_complaint(seen)
        else:
            added = findings.add_match(seen)
        if added:
            self._steps.parse_nearby()
            if emits in self._closing:
                findings.phase += 1

    def _sampling(self, parts: Iterator[Block]) -> Iterator[Block]:
        """Learn whom and what time a node's log covers, also where no rule matches."""
        for block in parts:
            wanted = self._unsampled
            head = block.data[block.start :].split(b"\n", wanted)[:-1] if wanted > 0 else []
            self._unsampled -= len(head)
            tail = block.data[max(block.start, len(block.data) - 8000) :].split(b"\n")[-20:]
            for at, line in enumerate((*head, *tail)):
                parsed = parse_node_line(line[:200].decode(errors="replace"))
                self._findings.note_time(parsed.stamp)
                if parsed.node and head:
                    self._findings.hosts.add(parsed.node)
                if at < len(head) and parsed.stamp and self._findings.is_another_day(parsed.stamp):
                    self._findings.days.append((self._lines + at + 1, parsed.stamp.seconds, parsed.node))
            if self._findings.days:
                self._sample_days(block.data, block.start, block.start + sum(len(line) + 1 for line in head))
            yield block

    def _sample_days(self, data: bytes, start: int, sampled: int) -> None:
        """The rest of a block of a log without years, at intervals and at its last line."""
        for end in (*range(sampled + DAY_SAMPLE_BYTES, len(data), DAY_SAMPLE_BYTES), len(data) - 1):
            at = max(sampled, data.rfind(b"\n", sampled, end) + 1)
            parsed = parse_node_line(data[at : at + 200].partition(b"\n")[0].decode(errors="replace"))
            if parsed.stamp and self._findings.is_another_day(parsed.stamp):
                line = self._lines + data.count(b"\n", start, at) + 1
                self._findings.days.append((line, parsed.stamp.seconds, parsed.node))

    def finish(self) -> Scan:
        self._steps.parse_nearby()
        symptom = self._rules.findings[UNFINISHED_TRACEBACK].id
        headers = self._tracebacks.cut_short()
        cut_short = (structs.replace(header, symptom=symptom, traceback=TracebackKind.RAISED) for header in headers)
        return self._findings.scan(self._lines, cut_short)


class _Pause(Struct):
    ruleset: str
    cutter: BlockCutter
    scanner: ScannerState


class StaleScanStateError(Exception):
    """Other rules or another release made the pause. Scan the log from its start."""


def resume_scan(
    pause: bytes | None, more: Iterable[bytes], source: EvidenceSource, rules: RuleSet
) -> tuple[Scan, bytes]:
    """The scan of all the bytes so far, and the pause from which to go on."""
    paused = None if pause is None else _decode(pause, rules)
    cutter, scanner = (
        paused.cutter if paused else BlockCutter(),
        Scanner(source, rules, paused.scanner if paused else None),
    )
    slices = (data[at : at + BLOCK_SIZE] for data in more for at in range(0, len(data), BLOCK_SIZE))
    scanner.scan(filter(None, map(cutter.cut, slices)))
    pause = msgspec.msgpack.encode(_Pause(rules.hash, cutter, scanner.state()))
    # A line that has no end yet counts for this scan, and is read again once it has one.
    scanner.scan(filter(None, [cutter.last()]))
    return scanner.finish(), pause


def _decode(pause: bytes, rules: RuleSet) -> _Pause:
    try:
        paused = msgspec.msgpack.decode(pause, type=_Pause)
    except msgspec.DecodeError as error:
        raise StaleScanStateError from error
    if paused.ruleset != rules.hash:
        raise StaleScanStateError
    return paused
