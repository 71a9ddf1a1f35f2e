"""The rank or node that the victims' errors point at together: it differs, lags, is silent, or is everyone's peer."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from attribution.choose.dumps import NO_DUMP, DumpFindings
from attribution.events import Event
from attribution.evidence import RuleMatch
from attribution.rule_schema import SymptomKind, Trait
from attribution.scope.attempt_scope import AttemptScope, inferred_event, still_running_event
from attribution.story.outcome import JobStop
from attribution.times import format_duration

# Failed transfers spread, so a few links may not touch the node at which they began.
MIN_LINK_SHARE = 0.75

# In these operations, ranks pass different sizes by design.
_UNEVEN_OPERATIONS = ("ALLTOALL", "SEND", "RECV", "COALESCED", "GATHER", "SCATTER")
_GROUP = re.compile(r"\[PG (?:ID )?(\d+)")
# Each process group has its own sequence numbers, and few timeout lines name their group. Numbers further apart than
# this belong to two groups.
MAX_SEQUENCE_LAG = 8

MISMATCH, LAGGARD = "collective_mismatch", "lagging_rank"

_RankLine = tuple[Event, RuleMatch, int]


def failed_link_end(events: Sequence[Event], scope: AttemptScope) -> Event | None:
    """The node that the failed RDMA transfers have in common."""
    failed = [event for event in events if event.has(Trait.LINK_ERROR)]
    links = {frozenset(link) for link in _links(failed, scope)}
    votes = Counter(node for link in links for node in link).most_common(2)
    if len(links) < 2 or votes[0][1] < MIN_LINK_SHARE * len(links) or votes[0][1] < 2 * votes[1][1]:
        return None
    node = votes[0][0]
    first = next(event for event in failed if any(node in link for link in _links([event], scope)))
    return inferred_event("common_link_end", first, scope, nodes=[node])


def find_outlier(events: Sequence[Event], scope: AttemptScope, dumps: DumpFindings) -> Event | None:
    """Dumps show more than log lines do, unless the rank left no dump or the dumps point only at a group."""
    if dumps.pinpointed_hang and dumps.pinpointed_hang.symptom.finding != NO_DUMP:
        return dumps.pinpointed_hang
    logged = _outlier_rank(events, scope) or _lost_peer(events, scope)
    if dumps.pinpointed_hang and (logged is None or logged.symptom.finding not in (MISMATCH, LAGGARD)):
        agree = (
            logged is None or logged.ranks == dumps.pinpointed_hang.ranks or logged.nodes == dumps.pinpointed_hang.nodes
        )
        return dumps.pinpointed_hang if agree else logged
    return logged or dumps.hang


def stall_event(stop: JobStop, scope: AttemptScope) -> Event | None:
    """An event for a job that made no progress for far longer than it had ever paused."""
    if not stop.stall:
        return None
    last = scope.progress.last_step
    step = str(last.point.step) if last and last.point.step is not None else ""
    ended = "time_unaccounted" if stop.inexact else "stalled"
    finding, basis = (ended, stop.ending) if stop.ending else ("standstill", still_running_event(scope))
    return inferred_event(finding, basis, scope, stall=format_duration(stop.stall), step=step)


def _lost_peer(events: Sequence[Event], scope: AttemptScope) -> Event | None:
    """The node to which others lost their connections.

    A node that reports such errors itself is only another victim.
    """
    lost = [event for event in events if event.has(Trait.PEER_LOST)]
    links = set(_links(lost, scope))
    victim_nodes = {node for event in events if event.symptom.kind is SymptomKind.VICTIM for node in event.nodes}
    silent = {peer for _, peer in links if peer in scope.places.nodes} - victim_nodes
    if len(silent) != 1:
        return None
    node = silent.pop()
    if len({speaker for speaker, peer in links if peer == node}) < min(2, len(scope.places.nodes) - 1):
        return None
    event, line = next(
        (event, line)
        for event in lost
        for line in event.members
        if scope.places.host(line.details.get("peer", "")) == node
    )
    return inferred_event("common_lost_peer", event, scope, nodes=[node], line=line)


def _links(events: Sequence[Event], scope: AttemptScope) -> Iterator[tuple[str, str]]:
    places = scope.places
    for member in (member for event in events for member in event.members if "peer" in member.details):
        peer = places.host(member.details["peer"])
        speakers = {places.of(member)[0], *(places.nodes_of([member], None) if member.others else ())}
        yield from ((node, peer) for node in speakers if node and node != peer)


def _outlier_rank(events: Sequence[Event], scope: AttemptScope) -> Event | None:
    counting = [event for event in events if event.has(Trait.TIMEOUT) or event.has(Trait.WORK_STATUS)]
    differ = len({tuple(member.details.values()) for event in counting for member in event.members}) > 1
    return (differ and (_mismatch(events, scope) or _laggard(events, scope))) or _silent(events, scope)


def _lines(events: Sequence[Event], trait: Trait, scope: AttemptScope) -> Iterator[_RankLine]:
    for event in (event for event in events if event.has(trait)):
        for member in event.members:
            if (rank := scope.places.of(member)[1]) is not None:
                yield event, member, rank
                yield from ((event, member, other) for _, other, _ in member.others)


def _mismatch(events: Sequence[Event], scope: AttemptScope) -> Event | None:
    """A minority of ranks that ran another operation, or another size, at the same sequence number."""
    calls: dict[str, dict[int, tuple[str, str]]] = defaultdict(dict)
    cited: dict[tuple[str, int], tuple[Event, RuleMatch]] = {}
    for event, line, rank in _lines(events, Trait.TIMEOUT, scope):
        if (sequence := line.details.get("sequence")) and (operation := line.details.get("operation")):
            calls[sequence].setdefault(rank, (operation, line.details.get("size", "")))
            cited.setdefault((sequence, rank), (event, line))
    if len(calls) != 1:
        return None
    sequence, by_rank = calls.popitem()
    (usual, count), *others = Counter(by_rank.values()).most_common()
    uneven = any(operation.startswith(_UNEVEN_OPERATIONS) for operation, _ in by_rank.values())
    # Pipeline stages of equal length differ in size at the same count, so half and half shows nothing.
    if not others or uneven or count < 2 * (len(by_rank) - count):
        return None
    ranks = sorted(rank for rank, call in by_rank.items() if call != usual)
    event, line = cited[sequence, ranks[0]]
    difference = f"{_call(*by_rank[ranks[0]])} where the others ran {_call(*usual)}"
    return inferred_event(MISMATCH, event, scope, ranks=ranks, line=line, difference=difference)


def _call(operation: str, size: str) -> str:
    return f"{operation} of {size} elements" if size else operation


def _laggard(events: Sequence[Event], scope: AttemptScope) -> Event | None:
    """Ranks that have completed all the work that they enqueued, while the rest wait in the next collective."""
    groups: dict[str, dict[int, tuple[int, int, Event, RuleMatch]]] = defaultdict(dict)
    for event, line, rank in _lines(events, Trait.WORK_STATUS, scope):
        group = named[1] if (named := _GROUP.search(line.text)) else "0"
        groups[group][rank] = int(line.details["enqueued"]), int(line.details["completed"]), event, line
    for _, statuses in sorted(groups.items()):
        waiting = [completed + 1 for enqueued, completed, *_ in statuses.values() if enqueued > completed]
        if not waiting:
            continue
        stuck_in = min(waiting)
        idle = sorted(
            other
            for other, (begun, done, *_) in statuses.items()
            if stuck_in - MAX_SEQUENCE_LAG <= begun == done < stuck_in
        )
        if idle and len(idle) <= len(statuses) - len(idle) + 1:
            *_, event, line = statuses[idle[0]]
            return inferred_event(LAGGARD, event, scope, ranks=idle, line=line, sequence=str(stuck_in))
    return _behind_in_sequence(events, scope)


def _behind_in_sequence(events: Sequence[Event], scope: AttemptScope) -> Event | None:
    """A few ranks timed out in the collective just before the one in which all the others wait."""
    lines = {
        rank: (int(number), timeout, line)
        for timeout, line, rank in _lines(events, Trait.TIMEOUT, scope)
        if (number := line.details.get("sequence"))
    }
    counts = Counter(sequence for sequence, _, _ in lines.values())
    if len(counts) != 2:
        return None
    behind, ahead = sorted(counts)
    if ahead - behind > MAX_SEQUENCE_LAG or counts[ahead] < 3 * counts[behind]:
        return None
    ranks = sorted(rank for rank, (sequence, _, _) in lines.items() if sequence == behind)
    _, event, line = lines[ranks[0]]
    return inferred_event(LAGGARD, event, scope, ranks=ranks, line=line, sequence=str(ahead))


def _silent(events: Sequence[Event], scope: AttemptScope) -> Event | None:
    """Launchers kill their workers at the first failure, so silence counts only for one rank or one node."""
    places = scope.places
    victims = [event for event in events if event.in_job and event.symptom.kind is SymptomKind.VICTIM]
    waited = [event for event in victims if event.has(Trait.TIMEOUT)]
    reporting = frozenset[int]().union(*(event.ranks for event in victims if not event.has(Trait.WORK_STATUS)))
    world = places.world or scope.attempt.gpus or 0
    if not waited or not reporting or max(reporting) >= world or world > 2 * len(reporting):
        return None
    silent = sorted(set(range(world)) - reporting)
    node = places.node_of(silent[0]) if silent else None
    one_node = node and len(silent) > 1 and silent == places.ranks_on(node) and len(reporting) >= 2 * len(silent)
    return inferred_event("silent_rank", waited[0], scope, ranks=silent) if len(silent) == 1 or one_node else None
