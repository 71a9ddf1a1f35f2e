"""Routine errors: those that the last good attempt printed too and outlived, which makes them weaker evidence."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from msgspec import Struct

from attribution.enums import Speaker, SubDomain
from attribution.events import Event, Severity
from attribution.evidence import ProgressKind, RuleMatch, Scan
from attribution.log_templates import particulars_of, template_of
from attribution.scope.attempt_scope import AttemptScope

# An error that is printed this many times more often than before is no longer routine, as when retries run out.
MAX_GROWTH = 3

_Wording = tuple[str, str, tuple[str, ...]]


class GoodAttempt(Struct, frozen=True):
    """An earlier attempt at the same work, in which nothing went wrong."""

    title: str  # "job 4241", or "attempt 1 of job 4242"
    completed: bool  # or else the scheduler stopped it
    outputs: Sequence[Scan]


# Most diagnoses do not depend on the last good attempt, so the engine asks for it only when one does.
GoodAttemptLookup = Callable[[], GoodAttempt | None]


class RoutineErrors:
    """Says with `in` whether an event is routine. An error that ended a process, or a node's fault, never is."""

    def __init__(self, scope: AttemptScope, lookup: GoodAttemptLookup | None) -> None:
        self._scope, self._lookup = scope, lookup
        self._by_rule: dict[str, set[_Wording]] = {}

    def __contains__(self, event: object) -> bool:
        if not (isinstance(event, Event) and _may_be_routine(event) and self._good):
            return False
        if (rule := event.match.rule) not in self._by_rule:
            before = _count(rule, _outlived_matches(self._good))
            now = _count(rule, (match for output in self._scope.outputs if before for match in output.scan.matches))
            self._by_rule[rule] = {wording for wording, count in now.items() if count <= MAX_GROWTH * before[wording]}
        return bool(self._by_rule[rule]) and _wording_of(event.match) in self._by_rule[rule]

    @property
    def reason(self) -> str:
        """Why an event that is routine counts for less."""
        title = self._good.title if self._good else ""
        return f"The last good attempt, {title}, printed this too and kept working, so it is weaker evidence."

    @cached_property
    def _good(self) -> GoodAttempt | None:
        return self._lookup() if self._lookup else None


def _may_be_routine(event: Event) -> bool:
    of_node = event.symptom.suspects_node or event.symptom.sub_domain is SubDomain.HARDWARE
    return event.in_job and event.severity < Severity.FATAL and not (of_node or event.match.speaker is Speaker.KERNEL)


def _wording_of(match: RuleMatch) -> _Wording:
    """A missing setup script does not excuse a missing program, so file names and error codes must be equal too."""
    return template_of(match.text), template_of(match.frame), particulars_of(match.text)


def _count(rule: str, matches: Iterable[RuleMatch]) -> Counter[_Wording]:
    counts: Counter[_Wording] = Counter()
    for match in (match for match in matches if match.rule == rule):
        counts[_wording_of(match)] += match.count
    return counts


def _outlived_matches(good: GoodAttempt) -> Iterator[RuleMatch]:
    for scan in good.outputs:
        end = scan.lines + 1 if good.completed else _stop_line(scan)
        yield from (match for match in scan.matches if (match.line or 0) < end)


def _stop_line(scan: Scan) -> int:
    """Where the errors begin that the scheduler's stop may have caused. Without a sign of that, all of them may be."""
    notices = [match.line or 0 for match in scan.matches if match.speaker is Speaker.SCHEDULER]
    steps = [point.line for point in scan.progress_points if point.kind is ProgressKind.STEP]
    return max(steps) if steps else min(notices, default=0)
