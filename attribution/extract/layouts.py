"""Which rules a line matches, and where in it their captures stand.

The lines of a storm differ only in their digits, so the answer for one is kept and serves the rest.
"""

import re
from collections.abc import Callable, Mapping

from msgspec import Struct

from attribution.extract.lines.job_line import SUB_GROUP_HINT, Spans, locate_speaker, named_spans
from attribution.extract.lines.numbers import is_plain_number, whole_number
from attribution.extract.lines.stamps import find_clock
from attribution.extract.matcher import CompiledRule, Matcher
from attribution.symptoms import EXCEPTION, PLACEMENT, Rule

MOST_REMEMBERED = 5000

_AS_ZEROS = bytes.maketrans(b"123456789", b"000000000")
# A traceback or a `set -x` trace shows source code, whose strings look like the errors that they would raise.
_QUOTED_CODE = re.compile(
    r"(?:(?:^|[\]:>│|] ?)\s\s+|│ +(?:❱ +)?\d+ [│ ]+|^-*> *\d+ +)"
    r"(?:raise|assert|except|if|elif|return|print|warnings\.warn|logg\w+\.\w+)[ (]"
    r"|^\++ (?:echo|grep|export) "
)
_NAMED_EXCEPTION = re.compile(r"(?P<name>[\w.]+)(?:: *(?P<message>.*))?")
_NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_."

_NUMBERS = ("rank", "task", "local_rank", "pid")

_Match = tuple[Rule, re.Match[str]]


class Layout(Struct, frozen=True, gc=False):
    """One rule's reading of a line."""

    rule: Rule
    message_at: int
    raised: bool  # it may be the last line of a traceback
    label_length: int  # of the start of the line that names its rank or task; 0 if none does
    details: tuple[tuple[str, slice], ...]
    number: Callable[[str], int | None]  # reads the ranks and the pid
    time: slice | None = None
    job: slice | None = None
    node: slice | None = None
    rank: slice | None = None
    task: slice | None = None
    local_rank: slice | None = None
    pid: slice | None = None


class LayoutFinder:
    def __init__(self, matcher: Matcher, *, job_output: bool) -> None:
        self._rules = matcher.rules
        self._job_output = job_output
        self.traceback = len(matcher.rules)  # the index under which the exception that ends a traceback is reported
        self.exception_rules = {index for index, one in enumerate(matcher.rules) if one.rule.emits == EXCEPTION}
        self._known: dict[tuple[object, ...], tuple[Layout, ...]] = {}

    def find(self, line: bytes, text: str, found: Mapping[int, int]) -> tuple[Layout, ...]:
        """`found` maps the index of each rule that Hyperscan reported to where in the line its match ends."""
        key = (line.translate(_AS_ZEROS), *found)
        if (layouts := self._known.get(key)) is not None:
            return layouts
        candidates = sorted((self._rules[index] for index in found if index != self.traceback), key=exactness)
        layouts = self._lay_out(line, text, found, candidates)
        if all(candidate.blind_to_digits for candidate in candidates) and SUB_GROUP_HINT not in text:
            if len(self._known) >= MOST_REMEMBERED:
                self._known.clear()
            self._known[key] = layouts
        return layouts

    def _lay_out(
        self, line: bytes, text: str, found: Mapping[int, int], candidates: list[CompiledRule]
    ) -> tuple[Layout, ...]:
        matches = _confirm(text, candidates)
        if not matches and self.traceback in found and self.exception_rules:
            before = line[: found[self.traceback]].decode(errors="replace").rstrip(_NAME_CHARACTERS)
            if match := _NAMED_EXCEPTION.match(text, len(before)):
                matches = [(self._rules[min(self.exception_rules)].rule, match)]
        if not matches:
            return ()
        message_at = min(match.start() for _, match in matches)
        if not self._job_output:
            return tuple(_layout(rule, text, message_at, False, named_spans(match)) for rule, match in matches)
        if ("  " in text[:message_at] or "│" in text or text[0] in "+-") and _QUOTED_CODE.search(
            text, 0, message_at + 12
        ):
            return ()
        speaker = locate_speaker(text)
        # A time inside an error's message is data.
        if clock := find_clock(text, message_at + 1):
            speaker["time"] = clock
        raised = self.traceback in found or not self.exception_rules.isdisjoint(found)
        return tuple(_layout(rule, text, message_at, raised, speaker | named_spans(match)) for rule, match in matches)


def exactness(compiled: CompiledRule) -> tuple[int, str]:
    return compiled.rule.fallback, compiled.rule.id


def _confirm(text: str, candidates: list[CompiledRule]) -> list[_Match]:
    """A catch-all rule counts only where no more exact one matches."""
    matches: list[_Match] = []
    level = None
    for compiled in candidates:
        rule = compiled.rule
        if level is not None and rule.fallback > level:
            break
        if match := compiled.search(text):
            matches.append((rule, match))
            if rule.emits != PLACEMENT:
                level = rule.fallback
    return matches


def _layout(rule: Rule, text: str, message_at: int, raised: bool, spans: Spans) -> Layout:
    fields = {name: spans.pop(name, None) for name in ("time", "job", "node", *_NUMBERS)}
    plain = all(is_plain_number(text[span]) for name in _NUMBERS if (span := fields[name]))
    label = max((span.stop + 1 for name in _NUMBERS if (span := fields[name]) and span.stop < message_at), default=0)
    return Layout(rule, message_at, raised, label, tuple(spans.items()), int if plain else whole_number, **fields)
