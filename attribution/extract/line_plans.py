"""Line plans, which say which rules a line matches and where their captures are in it.

When thousands of ranks log the same error (a storm), the lines differ only in their digits. So the plan for one line is
cached and serves the rest.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter

from msgspec import Struct, structs

from attribution.enums import Speaker
from attribution.evidence import Placement, ProgressKind, RuleMatch
from attribution.extract.log_lines import (
    LABELS,
    SUB_GROUP_HINT,
    Spans,
    is_plain_number,
    is_quoted,
    locate_speaker,
    named_spans,
    names_own_rank,
    whole_number,
)
from attribution.extract.matcher import CompiledRule, Matcher
from attribution.masking import mask_secrets
from attribution.rule_schema import PLACEMENT, PROGRESS, TRACEBACK, Rule, SymptomKind, TracebackCue, Trait
from attribution.ruleset import RuleSet
from attribution.times import find_clock, find_minute, find_stamp

MAX_TEXT_LENGTH = 1000
_SHORT_DETAIL_LENGTH = 12  # shorter details are numbers and names, which a storm has too many of to mask
MAX_CACHED_PLANS = 5000
# A log can have millions of lines of these kinds, so they are left to the step reader.
ROUTINE_KINDS = {PROGRESS + kind: kind for kind in (ProgressKind.STEP, ProgressKind.BUSY, ProgressKind.ENDED)}

_AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_ADDRESS = re.compile(rb"0x[0a-f]+")
_NAMED_EXCEPTION = re.compile(r"(?P<name>[\w.]+)(?:: *(?P<message>.*))?")
_NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_."
_COMMAND = re.compile(LABELS + r"(?:\S*/)?(?P<name>[\w.-]+)(?: error)?: (?P<script>line \d+: )?")
# A placement or a run's name is true even when it appears in a shell's trace.
_VALID_WHEN_QUOTED = (PLACEMENT, PROGRESS + "run")

_NUMBERS = ("rank", "task", "local_rank", "pid")

_Match = tuple[Rule, re.Match[str]]


class MatchLayout(Struct, frozen=True, gc=False):
    """Where one rule's captures are in a line."""

    rule: Rule
    message_at: int
    speaker: Speaker
    raised: bool  # it may be the last line of a traceback
    has_frames: bool  # the frames of that traceback are needed
    details: Spans
    number: Callable[[str], int | None]  # reads the ranks and the pid
    time: slice | None = None
    job: slice | None = None
    node: slice | None = None
    rank: slice | None = None
    task: slice | None = None
    local_rank: slice | None = None
    pid: slice | None = None

    def match(self, text: str, line: int) -> RuleMatch:
        rule, number = self.rule, self.number
        return RuleMatch(
            rule.id,
            rule.emits,
            line,
            text if len(text) <= MAX_TEXT_LENGTH else _excerpt(text, self.message_at),
            self.time and find_stamp(text[self.time]),
            self.node and text[self.node],
            self.rank and number(text[self.rank]),
            self.task and number(text[self.task]),
            self.local_rank and number(text[self.local_rank]),
            self.pid and number(text[self.pid]),
            {name: _detail(text[span]) for name, span in self.details.items()} if self.details else {},
            speaker=self.speaker,
        )

    def placement(self, text: str, line: int) -> Placement:
        number, details = self.number, self.details
        return Placement(
            line,
            self.node and text[self.node],
            self.rank and number(text[self.rank]),
            self.task and number(text[self.task]),
            self.local_rank and number(text[self.local_rank]),
            self.pid and number(text[self.pid]),
            number(text[details["world"]]) if "world" in details else None,
            text[details["device"]] if "device" in details else None,
            text[details["address"]] if "address" in details else None,
        )


class LinePlan(Struct, frozen=True, gc=False):
    """What to do with every line of one shape, that is, lines that differ only in their digits."""

    step_rules: tuple[int, ...]  # the rules to hand to the step reader
    layouts: tuple[MatchLayout, ...]
    # For a line that may be part of a storm: picks the parts of the line that are the same for all ranks.
    storm_key: Callable[[bytes], object] | None = None


class LinePlanner:
    def __init__(self, matcher: Matcher, rules: RuleSet, *, job_output: bool) -> None:
        self._matcher = matcher
        self._rules = rules
        self._job_output = job_output
        # The indices under which a traceback's exception and its first frame are reported, when found by their place.
        self.traceback, self.first_frame = len(matcher.groups), len(matcher.groups) + 1
        self.exception_groups = matcher.groups_emitting(rules.ids_by_trait[Trait.EXCEPTION])
        self._remark = rules.findings["run_remark"].id
        self._plans: dict[tuple[object, ...], LinePlan] = {}

    def find(self, line: bytes, found: Mapping[int, int]) -> LinePlan:
        """`found` maps the index of each group that Hyperscan reported to where in the line its match ends."""
        shape = line.translate(_AS_ZEROS)
        key = (shape, *found)
        if (plan := self._plans.get(key)) is not None:
            return plan
        if b"0x" in line:
            key = (_ADDRESS.sub(lambda address: b"0" * len(address[0]), shape), *found)
            if (plan := self._plans.get(key)) is not None:
                return plan
        rules = self._matcher.rules
        indices = [index for group in found if group < self.traceback for index in self._matcher.groups[group]]
        indices += self._matcher.rules_for_first_frames if self.first_frame in found else ()
        if any(rules[index].rule.emits == self._remark for index in indices):
            # `firstfault run` quotes errors and checkpoints, so only its own rules read its lines.
            indices = [index for index in indices if rules[index].rule.fallback < 0]
        step_rules = tuple(index for index in indices if rules[index].rule.emits in ROUTINE_KINDS)
        text = line.decode(errors="replace")
        tried: list[CompiledRule] = []
        candidates = sorted((rules[index] for index in indices if index not in step_rules), key=rule_priority)
        layouts = self._layouts(line, text, found, self._confirm_rules(text, candidates, tried))
        storm_key = None if step_rules or not line.isascii() else self._storm_key(text, layouts)
        plan = LinePlan(step_rules, layouts, storm_key)
        if all(rule.ignores_digits for rule in tried) and (SUB_GROUP_HINT not in text or names_own_rank(text)):
            if len(self._plans) >= MAX_CACHED_PLANS:
                self._plans.clear()
            self._plans[key] = plan
        return plan

    def _storm_key(self, text: str, layouts: Sequence[MatchLayout]) -> Callable[[bytes], object] | None:
        """A storm's lines are victims' errors and traceback headers whose prefix gives a rank and no other place."""
        if len(layouts) != 1 or not self._job_output:
            return None
        layout, emits = layouts[0], layouts[0].rule.emits
        has_other_place = layout.node or layout.pid or layout.local_rank or layout.job
        if layout.rank is None or layout.number is not int or has_other_place:
            return None
        if emits != TracebackCue.HEADER and emits not in self._rules.ids_by_kind[SymptomKind.VICTIM]:
            return None
        minute = find_minute(text, layout.time) if layout.time else slice(0)
        return itemgetter(minute, *layout.details.values())

    def _layouts(
        self, line: bytes, text: str, found: Mapping[int, int], matches: list[_Match]
    ) -> tuple[MatchLayout, ...]:
        if self.traceback in found and self.exception_groups:
            matches = self._with_exception(matches, text, line[: found[self.traceback]])
        if not matches:
            return ()
        message_at = min(match.start() for _, match in matches)
        if not self._job_output:
            return tuple(_layout(rule, text, message_at, named_spans(match)) for rule, match in matches)
        place = locate_speaker(text)
        # A time inside an error's message is data.
        if clock := find_clock(text, message_at + 1):
            place["time"] = clock
        raised = self.traceback in found or any(
            self._matcher.rules[index].matches(text)
            for group in self.exception_groups.intersection(found)
            for index in self._matcher.groups[group]
        )
        layouts = []
        for rule, match in matches:
            ends = raised and not _family(rule)
            # The frames of a storm's thousands of errors would add nothing.
            in_storm = "rank" in place and rule.emits in self._rules.ids_by_kind[SymptomKind.VICTIM]
            layout = _layout(rule, text, message_at, place | named_spans(match))
            speaker = Speaker.SHELL if rule.speaker is Speaker.PROGRAM and self._is_from_shell(text) else rule.speaker
            layouts.append(structs.replace(layout, speaker=speaker, raised=ends, has_frames=ends and not in_storm))
        return tuple(layouts)

    def _confirm_rules(self, text: str, candidates: list[CompiledRule], tried: list[CompiledRule]) -> list[_Match]:
        """A catch-all rule is tried only where no more exact one of its family matches."""
        matches: list[_Match] = []
        levels: dict[str, int] = {}
        for compiled in candidates:
            rule = compiled.rule
            if levels.get(_family(rule), rule.fallback) < rule.fallback:
                continue
            tried.append(compiled)
            if not (match := compiled.search(text)):
                continue
            if self._job_output and rule.emits not in _VALID_WHEN_QUOTED and is_quoted(text, match.start()):
                continue
            matches.append((rule, match))
            levels[_family(rule)] = rule.fallback
        return matches

    def _with_exception(self, matches: list[_Match], text: str, up_to_name: bytes) -> list[_Match]:
        """The last line of a traceback is an exception, whatever it is called, unless a rule knows it better."""
        rule = self._matcher.rules[self._matcher.groups[min(self.exception_groups)][0]].rule
        if any(not _family(other) and other.fallback <= rule.fallback for other, _ in matches):
            return matches
        match = _NAMED_EXCEPTION.match(text, len(up_to_name.decode(errors="replace").rstrip(_NAME_CHARACTERS)))
        return [*(pair for pair in matches if _family(pair[0])), (rule, match)] if match else matches

    def _is_from_shell(self, text: str) -> bool:
        command = _COMMAND.match(text)
        tools = self._rules.lexicon.lists["shell-tools"].words
        return bool(command and (command["script"] or command["name"] in tools))


def rule_priority(compiled: CompiledRule) -> tuple[int, str]:
    """A sort key that puts exact rules before catch-all ones."""
    return compiled.rule.fallback, compiled.rule.id


def _family(rule: Rule) -> str:
    """Which sort of fact a rule emits; empty for a symptom. One line can state a symptom and a fact of each sort."""
    return next((family for family in (PLACEMENT, PROGRESS, TRACEBACK) if rule.emits.startswith(family)), "")


def _layout(rule: Rule, text: str, message_at: int, spans: Spans) -> MatchLayout:
    fields = {name: spans.pop(name, None) for name in ("time", "job", "node", *_NUMBERS)}
    plain = all(is_plain_number(text[span]) for span in (*map(fields.get, _NUMBERS), spans.get("world")) if span)
    number = int if plain else whole_number
    return MatchLayout(rule, message_at, rule.speaker, False, False, spans, number, **fields)


def _excerpt(text: str, message_at: int) -> str:
    """Shorten a long line. The part before the match is masked first, since a cut could part a secret from its name."""
    before = mask_secrets(text[max(0, message_at - MAX_TEXT_LENGTH) : message_at])[-MAX_TEXT_LENGTH // 4 :]
    return before + text[message_at : message_at + MAX_TEXT_LENGTH - len(before)]


def _detail(text: str) -> str:
    """Mask a capture now. Later it is shortened and loses its digits, and a secret would no longer be recognised."""
    return mask_secrets(text[:MAX_TEXT_LENGTH]) if len(text) > _SHORT_DETAIL_LENGTH else text
