"""The events in a job's output. Storms are folded, and a line with no time gets the interval around it."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from math import inf

from attribution.attempt import AttemptRecord
from attribution.enums import EvidenceSource, Outcome
from attribution.events import Event
from attribution.evidence import Evidence, RuleMatch
from attribution.rule_schema import Symptom, SymptomKind
from attribution.ruleset import RuleSet
from attribution.scope.clocks import OutputClock
from attribution.scope.places import Places

# Complaints further apart than this are separate storms.
LULL_SECONDS = 600

RULE = "job-record"

_OF_OUTCOME = {
    Outcome.TIMEOUT: "time_limit",
    Outcome.PREEMPTED: "preempted",
    Outcome.CANCELLED: "cancelled",
}
_OF_STATE = {
    "NODE_FAIL": "some_node_failed",
    "BOOT_FAIL": "some_node_failed",
    "OUT_OF_MEMORY": "memory_limit",
    "LAUNCH_FAILED": "launch_failed",
}


def output_events(output: Evidence, clock: OutputClock, places: Places, rules: RuleSet) -> Iterator[Event]:
    timed_matches = [match for match in output.scan.matches if match.stamp]
    for members in _storms(output.scan.matches, [mark.line for mark in output.scan.progress_points], rules):
        first = members[0]
        if not (symptom := rules.symptom(first.symptom)):
            continue
        time = clock.of_match(first)
        earliest, latest = (time, time) if time is not None else _interval(first, timed_matches, clock)
        found = [places.of(member, output.host) for member in members]
        node, rank = found[0]
        nodes = places.hosts(first.node) if first.node and len(members) == 1 else [node for node, _ in found if node]
        others = {rank for member in members for _, rank, _ in member.others}
        nodes += places.nodes_of(members, output.host)
        yield Event(
            symptom=symptom,
            match=first,
            members=tuple(members),
            file=output.file,
            source=output.scan.source,
            details=first.details,
            node=nodes[0] if node else None,
            rank=rank,
            nodes=frozenset(nodes),
            ranks=frozenset(others.union(rank for _, rank in found if rank is not None)),
            time=time,
            earliest=earliest,
            latest=latest,
        )


def _storms(matches: Sequence[RuleMatch], mark_lines: Sequence[int], rules: RuleSet) -> list[list[RuleMatch]]:
    """Each fault stands alone. Lines that can only be consequences are folded between two signs of progress."""
    folded = set().union(
        *(rules.ids_by_kind[kind] for kind in (SymptomKind.VICTIM, SymptomKind.TEARDOWN, SymptomKind.NOTICE))
    )
    storms: list[list[RuleMatch]] = []
    current: dict[str, list[RuleMatch]] = {}
    next_mark, now = -1.0, -inf
    for match in matches:
        if match.symptom not in folded:
            storms.append([match])
            continue
        line = match.line or 0
        if line > next_mark:
            index = bisect_left(mark_lines, line)
            current, next_mark = {}, mark_lines[index] if index < len(mark_lines) else inf
        if stamp := match.stamp:
            # The remainder compares a time that has a year with one that has none.
            if now > -inf and LULL_SECONDS < (stamp.seconds - now) % 86400 < 86400 - LULL_SECONDS:
                current = {}
            now = stamp.seconds
        if storm := current.get(match.rule):
            storm.append(match)
        else:
            storms.append(current.setdefault(match.rule, [match]))
    return storms


def _interval(match: RuleMatch, matches: Sequence[RuleMatch], clock: OutputClock) -> tuple[float, float]:
    """From the last progress to the next timed line. Other errors do not bound it below, as buffers reorder them."""
    line = match.line or 0
    above, below = clock.progress_around(line)
    earliest = above[1] if above else -inf
    following = [below] if below else []
    index = bisect_left(matches, line, key=lambda timed: timed.line or 0)
    if index < len(matches) and (time := clock.of_match(matches[index])) is not None:
        following.append((matches[index].line or 0, time))
    return earliest, max(earliest, min(following)[1]) if following else inf


def record_events(attempt: AttemptRecord, places: Places, rules: RuleSet) -> Iterator[Event]:
    said = f"Job {attempt.job} ended as {attempt.state}" if attempt.state else f"The outcome is {attempt.outcome}"
    statements = {}
    if finding := _OF_STATE.get(attempt.state) or _OF_OUTCOME.get(attempt.outcome):
        statements[finding] = said + (f" by {attempt.cancelled_by}" if attempt.cancelled_by else "")
    if step := next((step for step in attempt.steps if step.state == "OUT_OF_MEMORY"), None):
        statements.setdefault("memory_limit", f"Step {attempt.job}.{step.id} ended as {step.state}")
    for finding, text in statements.items():
        node = attempt.nodes[0] if len(attempt.nodes) == 1 and finding in _OF_STATE.values() else None
        if finding == "some_node_failed" and (node := attempt.failed_node or node):
            finding, text = "node_failed", f"{text} on {node}"
        end = attempt.end.timestamp() if attempt.end else None
        yield record_event(attempt, rules.findings[finding], text, end, places.hosts(node) if node else ())


def record_event(
    attempt: AttemptRecord, symptom: Symptom, text: str, time: float | None, nodes: Sequence[str] = ()
) -> Event:
    match = RuleMatch(RULE, symptom.id, attempt.line, text)
    return Event(
        symptom=symptom,
        match=match,
        members=(match,),
        file=attempt.file,
        source=EvidenceSource.RECORD,
        details={},
        node=nodes[0] if nodes else None,
        nodes=frozenset(nodes),
        time=time,
        earliest=-inf if time is None else time,
        latest=inf if time is None else time,
    )
