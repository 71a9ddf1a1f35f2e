"""Finds the lines that rules match. Hyperscan picks the lines, and `re` or RE2 then takes the captures."""

import platform
import re
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property
from typing import Any, cast

import hyperscan

from attribution.cache import cache_key, read_cache, write_cache
from attribution.enums import EvidenceSource
from attribution.rule_schema import Rule, TracebackCue
from attribution.ruleset import RuleError, RuleSet

Hit = tuple[int, int]  # the offset at which a match ends, and the index of its group of rules
Search = Callable[[str], re.Match[str] | None]

_GROUP_NAME = re.compile(r"(?<!\\)\(\?P<\w+>")
_ANY_DIGITS = re.compile(r"\{\d*,?\d*\}|0-9")
_LITERAL_DIGIT = re.compile(r"\d")
_TRAILING_REPEAT = re.compile(r"(?<!\\)([+*])(\)*)$")


class CompiledRule:
    def __init__(self, rule: Rule, rules: RuleSet) -> None:
        self.rule = rule
        self._origin = rules.origins[rule.id]

    @cached_property
    def matches(self) -> Search:
        """The pattern alone, without its `unless`."""
        return self.compile(self.rule.pattern)

    @cached_property
    def search(self) -> Search:
        matches = self.matches
        if not self.rule.unless:
            return matches
        return lambda text: None if (match := matches(text)) is None or self.excludes(text) else match

    @cached_property
    def excludes(self) -> Search:
        return self.compile(self.rule.unless)

    @cached_property
    def ignores_digits(self) -> bool:
        """Whether the rule treats two lines alike if Hyperscan reported both and they differ only in digits."""
        rule = self.rule
        already_decided = not rule.trigger and "(?P<" not in rule.pattern
        return not _LITERAL_DIGIT.search(_ANY_DIGITS.sub("", rule.unless + ("" if already_decided else rule.pattern)))

    def compile(self, pattern: str) -> Search:
        """Our own patterns are known not to backtrack on a bounded line; a site's get RE2, which cannot."""
        if self._origin.built_in:
            return re.compile(pattern, re.ASCII).search
        import re2

        options = re2.Options()
        options.log_errors = False
        try:
            search: Search = re2.compile(pattern, options).search
        except re2.error as error:
            raise self.error(pattern, error.args[0].decode(errors="replace")) from error
        return search

    def error(self, pattern: str, cause: str) -> RuleError:
        return RuleError(
            f"{self._origin}: the pattern {pattern!r} of rule {self.rule.id!r} is not valid: {cause.rstrip('.')}. "
            "Patterns use RE2's syntax, which has no lookaround and no backreferences."
        )

    def expression(self) -> bytes:
        """What Hyperscan looks for. It reports every place where a match can end, so a repeat at the end is cut."""
        plain = _GROUP_NAME.sub("(?:", self.rule.trigger or self.rule.pattern)
        return _TRAILING_REPEAT.sub(lambda tail: ("" if tail[1] == "+" else "?") + tail[2], plain).encode()


class Matcher:
    """The compiled rules for one evidence source."""

    def __init__(self, rules: RuleSet, source: EvidenceSource) -> None:
        self.rules = [CompiledRule(rule, rules) for rule in rules.rules if rule.reads(source)]
        by_expression: dict[bytes, list[int]] = {}
        for index, compiled in enumerate(self.rules):
            if not rules.origins[compiled.rule.id].built_in:
                compiled.search("")  # a bad pattern fails now, not on the first line that needs it
            if compiled.rule.emits != TracebackCue.CAUGHT:
                by_expression.setdefault(compiled.expression(), []).append(index)
        self.rules_for_first_frames = [
            index for index, candidate in enumerate(self.rules) if candidate.rule.emits == TracebackCue.CAUGHT
        ]
        # Rules with the same trigger are reported once, under the index of their group.
        self.groups = [tuple(indices) for indices in by_expression.values()]
        # The built-in patterns take seconds to compile. Kept apart, they stay in the cache when a site's rule changes.
        built_in: dict[int, bytes] = {}
        of_site: dict[int, bytes] = {}
        for group, (expression, indices) in enumerate(by_expression.items()):
            is_built_in = any(rules.origins[self.rules[index].rule.id].built_in for index in indices)
            (built_in if is_built_in else of_site)[group] = expression
        self._databases = [
            (self._load_database(list(part.values())), tuple(part)) for part in (built_in, of_site) if part
        ]
        self._per_thread = threading.local()

    def find(self, data: bytes, start: int, stop: int) -> list[Hit]:
        """The hits between two offsets, in order. Threads may call it at once."""
        if not hasattr(self._per_thread, "scratches"):
            self._per_thread.scratches = [hyperscan.Scratch(database) for database, _ in self._databases]
        hits: list[Hit] = []

        def add(expression: int, _from: int, end: int, _flags: int, groups: Any) -> None:
            hits.append((start + end, groups[expression]))

        for (database, groups), scratch in zip(self._databases, self._per_thread.scratches, strict=True):
            database.scan(cast(bytes, memoryview(data)[start:stop]), add, context=groups, scratch=scratch)
        hits.sort()
        return hits

    def groups_emitting(self, symptoms: Collection[str]) -> set[int]:
        """The groups all of whose rules emit one of these."""
        wanted = set(symptoms)
        return {group for group, emitted in enumerate(self._emitted_by_group) if emitted <= wanted}

    @cached_property
    def _emitted_by_group(self) -> list[set[str]]:
        return [{self.rules[index].rule.emits for index in group} for group in self.groups]

    def _load_database(self, expressions: list[bytes]) -> hyperscan.Database:
        key = cache_key("hyperscan", vars(hyperscan)["__version__"], platform.machine(), expressions)
        if stored := read_cache(key):
            # A home folder is shared between machines, and a database built for a newer CPU is refused.
            with suppress(hyperscan.error):
                database = hyperscan.loadb(stored, hyperscan.HS_MODE_BLOCK)
                hyperscan.Scratch(database)
                return database
        try:
            database = _compile(expressions)
        except hyperscan.error as error:
            raise self._find_invalid_rule() or RuleError(f"The rules cannot be compiled together: {error}") from error
        write_cache(key, hyperscan.dumpb(database))
        return database

    def _find_invalid_rule(self) -> RuleError | None:
        for compiled in reversed(self.rules):
            try:
                _compile([compiled.expression()])
            except hyperscan.error as error:
                return compiled.error(compiled.rule.trigger or compiled.rule.pattern, str(error))
        return None


def _compile(expressions: list[bytes]) -> hyperscan.Database:
    database = hyperscan.Database(mode=hyperscan.HS_MODE_BLOCK)
    database.compile(expressions, ids=list(range(len(expressions))), flags=hyperscan.HS_FLAG_MULTILINE)
    return database
