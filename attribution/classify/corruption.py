"""Moves Megatron's corruption reports to the faulty rank, since healthy ranks print some of them."""

from collections.abc import Collection, Sequence

from msgspec import structs

from attribution.events import Event, chronological
from attribution.evidence import RuleMatch
from attribution.scope.attempt_scope import AttemptScope, inferred_event

# The findings of Megatron's reruns of a suspect iteration, and of its comparison of replicas.
UNDECIDED, PERSISTENT, RULED_OUT = "rerun_undecided", "rerun_persistent", "rerun_ruled_out"
HASH_DIFFERS, HASH_CHECK_FAILED = "hash_differs", "hash_check_failed"


def place_corruption(events: Sequence[Event], scope: AttemptScope) -> Sequence[Event]:
    if not any(event.symptom.finding in (PERSISTENT, RULED_OUT, HASH_DIFFERS, HASH_CHECK_FAILED) for event in events):
        return events
    # A second rerun logs its result on two lines, and only the later line names the rank.
    reruns = [event for event in events if event.symptom.finding in (PERSISTENT, RULED_OUT)]
    results = {event.symptom.id: event for event in reruns if "iteration" in event.details}
    placed = [_place_rerun(e, results.get(e.symptom.id, e), scope) if e in reruns else e for e in events]
    return sorted([*placed, *filter(None, [_differing_replica_event(events, scope)])], key=chronological)


def _place_rerun(event: Event, result: Event, scope: AttemptScope) -> Event:
    """The node that prints the result is never at fault. The suspect is the node on which the rank ran before."""
    result = event if "iteration" in event.details else result
    first = _first_rerun(result, scope) if event.symptom.finding == PERSISTENT else None
    node = scope.places.host(first.node) if first and first.node else None
    return structs.replace(
        event,
        details=result.details | (first.details if first else {}),
        node=node,
        nodes=frozenset([node] if node else ()),
        rank=result.rank,
        ranks=result.ranks,
    )


def _first_rerun(result: Event, scope: AttemptScope) -> RuleMatch | None:
    lines = (line for output in scope.outputs for line in (*output.scan.earlier_matches, *output.scan.matches))
    same = (result.rank, result.details.get("iteration"))
    undecided = scope.rules.findings[UNDECIDED].id
    reruns = [
        line for line in lines if line.symptom == undecided and (line.rank, line.details.get("iteration")) == same
    ]
    return reruns[-1] if reruns and result.rank is not None else None


def _differing_replica_event(events: Sequence[Event], scope: AttemptScope) -> Event | None:
    differing = [event for event in events if event.symptom.finding == HASH_DIFFERS]
    failed = [event for event in events if event.symptom.finding == HASH_CHECK_FAILED]
    if not (differing or failed):
        return None
    reporters = sorted({rank for event in differing for rank in event.ranks})
    checked = {rank for event in failed for rank in event.ranks}
    ranks, why = _differing_ranks(reporters, checked, scope)
    return inferred_event("replicas_differ", (differing or failed)[0], scope, ranks=ranks, why=why)


def _differing_ranks(
    reporters: Sequence[int], checked: Collection[int], scope: AttemptScope
) -> tuple[Sequence[int], str]:
    """The ranks to blame, and why. Each replica compares itself with the first, and reports if it differs."""
    if not reporters:
        return (), "the log does not say which. Megatron names the ranks at the INFO level"
    if len(reporters) == 1:
        if len(checked) == 2 or scope.places.world == 2:
            return (), f"rank {reporters[0]} differs from the first replica, and either of the two may be wrong"
        return reporters, "it alone differs from the first replica"
    if (first := _first_replica(reporters, checked, scope.places.world)) is not None:
        return [first], "it is the first replica, and all the others differ from it"
    nodes = set(map(scope.places.node_of, reporters))
    if len(nodes) == 1 and None not in nodes:
        return reporters, "only that node's replicas differ from the first replica"
    return (), "several differ from the first replica, and no single one stands out"


def _first_replica(reporters: Sequence[int], checked: Collection[int], world: int) -> int | None:
    """A shard's replicas are evenly spaced. The first is to blame only if all the others report a difference."""
    stride = reporters[1] - reporters[0]
    group = range(reporters[0] - stride, reporters[-1] + 1, stride)
    extent = len(group) * stride
    is_whole = group.start >= 0 and group.start % extent < stride and world % extent == 0
    others = [rank for rank in checked if rank not in group and (rank - group.start) % stride == 0]
    return group.start if is_whole and list(group[1:]) == list(reporters) and not others else None
