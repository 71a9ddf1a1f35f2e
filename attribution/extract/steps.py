"""Reading a job's step lines. There can be millions, so only some are parsed."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from attribution.evidence import MarkKind
from attribution.extract.findings import Findings
from attribution.extract.layouts import exactness
from attribution.extract.lines.stamps import find_stamp
from attribution.extract.marks import mark_of
from attribution.extract.matcher import CompiledRule

# Steps are parsed this close to anything else that happened, and between at a stride that widens as they go on.
NEARBY_STEPS = 4
STEPS_PER_DOUBLING = 200


class StepState(NamedTuple):
    steps: int = 0
    unparsed: Sequence[tuple[bytes, int, Sequence[int], int]] = ()
    parse_until: int = NEARBY_STEPS


class StepReader:
    def __init__(self, rules: Sequence[CompiledRule], findings: Findings, state: StepState) -> None:
        self.count = state.steps
        self._rules = rules
        self._findings = findings
        self._unparsed = deque(state.unparsed, maxlen=NEARBY_STEPS)
        self._parse_until = state.parse_until

    def state(self) -> StepState:
        return StepState(self.count, list(self._unparsed), self._parse_until)

    def add(self, line: bytes, number: int, rules: Sequence[int]) -> None:
        count = self.count = self.count + 1
        self._findings.phase += 1
        if count <= self._parse_until or count % (1 << (count // STEPS_PER_DOUBLING).bit_length()) == 0:
            self._parse(line, number, rules, count)
        else:
            self._unparsed.append((line, number, rules, count))

    def parse_nearby(self) -> None:
        while self._unparsed:
            self._parse(*self._unparsed.popleft())
        self._parse_until = self.count + NEARBY_STEPS

    def _parse(self, line: bytes, number: int, rules: Sequence[int], ordinal: int) -> None:
        text = line.decode(errors="replace")
        candidates = [self._rules[index] for index in rules]
        for compiled in sorted(candidates, key=exactness) if len(rules) > 1 else candidates:
            if match := compiled.search(text):
                captures = match.groupdict()
                stamp = find_stamp(captures.get("time") or text[: match.start() + 1])
                self._findings.add_mark(mark_of(MarkKind.STEP, number, stamp, captures, ordinal))
                return
