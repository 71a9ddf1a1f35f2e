"""The events in a job's output and in its scheduler record."""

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

# A storm is the same error from many ranks. Errors further apart than this belong to separate storms.
STORM_GAP_SECONDS = 600

RECORD_RULE = "job-record"

_FOLDED_KINDS = (SymptomKind.VICTIM, SymptomKind.TEARDOWN, SymptomKind.NOTICE)
_FINDING_BY_OUTCOME = {
    Outcome.TIMEOUT: "time_limit",
    Outcome.PREEMPTED: "preempted",
    Outcome.CANCELLED: "cancelled",
}
_FINDING_BY_STATE = {
    "NODE_FAIL": "some_node_failed",
    "BOOT_FAIL": "some_node_failed",
    "OUT_OF_MEMORY": "memory_limit",
    "LAUNCH_FAILED": "launch_failed",
}


def output_events(output: Evidence, clock: OutputClock, places: Places, rules: RuleSet) -> Iterator[Event]:
    """One event for each fault or storm. A line with no time gets the interval between its timed neighbours."""
    timed_matches = [match for match in output.scan.matches if match.stamp]
    for members in _group_storms(output.scan.matches, [point.line for point in output.scan.progress_points], rules):
        first = members[0]
        if not (symptom := rules.symptom(first.symptom)):
            continue
        time = clock.of_match(first)
        earliest, latest = (time, time) if time is not None else _time_interval(first, timed_matches, clock)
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


def record_events(attempt: AttemptRecord, places: Places, rules: RuleSet) -> Iterator[Event]:
    ending = f"Job {attempt.job} ended as {attempt.state}" if attempt.state else f"The outcome is {attempt.outcome}"
    statements = {}
    if finding := _FINDING_BY_STATE.get(attempt.state) or _FINDING_BY_OUTCOME.get(attempt.outcome):
        statements[finding] = ending + (f" by {attempt.cancelled_by}" if attempt.cancelled_by else "")
    if step := next((step for step in attempt.steps if step.state == "OUT_OF_MEMORY"), None):
        statements.setdefault("memory_limit", f"Step {attempt.job}.{step.id} ended as {step.state}")
    for finding, text in statements.items():
        node = attempt.nodes[0] if len(attempt.nodes) == 1 and finding in _FINDING_BY_STATE.values() else None
        if finding == "some_node_failed" and (node := attempt.failed_node or node):
            finding, text = "node_failed", f"{text} on {node}"
        end = attempt.end.timestamp() if attempt.end else None
        yield record_event(attempt, rules.findings[finding], text, end, places.hosts(node) if node else ())


def record_event(
    attempt: AttemptRecord, symptom: Symptom, text: str, time: float | None, nodes: Sequence[str] = ()
) -> Event:
    match = RuleMatch(RECORD_RULE, symptom.id, attempt.line, text)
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


def _group_storms(matches: Sequence[RuleMatch], progress_lines: Sequence[int], rules: RuleSet) -> list[list[RuleMatch]]:
    """Each fault is a group of its own. Other matches are grouped by rule, between two progress points."""
    folded = set().union(*(rules.ids_by_kind[kind] for kind in _FOLDED_KINDS))
    storms: list[list[RuleMatch]] = []
    current: dict[str, list[RuleMatch]] = {}
    next_progress, now = -1.0, -inf
    for match in matches:
        if match.symptom not in folded:
            storms.append([match])
            continue
        line = match.line or 0
        if line > next_progress:
            index = bisect_left(progress_lines, line)
            current, next_progress = {}, progress_lines[index] if index < len(progress_lines) else inf
        if stamp := match.stamp:
            # The remainder compares a time that has a year with one that has none.
            if now > -inf and STORM_GAP_SECONDS < (stamp.seconds - now) % 86400 < 86400 - STORM_GAP_SECONDS:
                current = {}
            now = stamp.seconds
        if storm := current.get(match.rule):
            storm.append(match)
        else:
            storms.append(current.setdefault(match.rule, [match]))
    return storms


def _time_interval(match: RuleMatch, matches: Sequence[RuleMatch], clock: OutputClock) -> tuple[float, float]:
    """From the last progress to the next timed line. Earlier errors set no bound, as buffers reorder them."""
    line = match.line or 0
    above, below = clock.progress_around(line)
    earliest = above[1] if above else -inf
    following = [below] if below else []
    index = bisect_left(matches, line, key=lambda timed: timed.line or 0)
    if index < len(matches) and (time := clock.of_match(matches[index])) is not None:
        following.append((matches[index].line or 0, time))
    return earliest, max(earliest, min(following)[1]) if following else inf
