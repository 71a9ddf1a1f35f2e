"""Megatron's reports of corruption, of which some are printed by the healthy ranks."""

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
    # A second rerun's verdict is two lines, and only the later one says whose it is.
    reruns = [event for event in events if event.symptom.finding in (PERSISTENT, RULED_OUT)]
    verdicts = {event.symptom.id: event for event in reruns if "iteration" in event.details}
    placed = [_placed(e, verdicts.get(e.symptom.id, e), scope) if e in reruns else e for e in events]
    return sorted([*placed, *filter(None, [_odd_replica(events, scope)])], key=chronological)


def _placed(event: Event, verdict: Event, scope: AttemptScope) -> Event:
    """The node that prints it is never at fault. If any is, it is the one on which that rank ran the step before."""
    verdict = event if "iteration" in event.details else verdict
    first = _first_rerun(verdict, scope) if event.symptom.finding == PERSISTENT else None
    node = scope.places.host(first.node) if first and first.node else None
    return structs.replace(
        event,
        details=verdict.details | (first.details if first else {}),
        node=node,
        nodes=frozenset([node] if node else ()),
        rank=verdict.rank,
        ranks=verdict.ranks,
    )


def _first_rerun(verdict: Event, scope: AttemptScope) -> RuleMatch | None:
    lines = (line for one in scope.outputs for line in (*one.scan.carried, *one.scan.matches))
    same = (verdict.rank, verdict.details.get("iteration"))
    undecided = scope.rules.findings[UNDECIDED].id
    reruns = [
        line for line in lines if line.symptom == undecided and (line.rank, line.details.get("iteration")) == same
    ]
    return reruns[-1] if reruns and verdict.rank is not None else None


def _odd_replica(events: Sequence[Event], scope: AttemptScope) -> Event | None:
    differing = [event for event in events if event.symptom.finding == HASH_DIFFERS]
    failed = [event for event in events if event.symptom.finding == HASH_CHECK_FAILED]
    if not (differing or failed):
        return None
    complainers = sorted({rank for event in differing for rank in event.ranks})
    checked = {rank for event in failed for rank in event.ranks}
    ranks, why = _odd_ranks(complainers, checked, scope)
    return inferred_event("replicas_differ", (differing or failed)[0], scope, ranks=ranks, why=why)


def _odd_ranks(complainers: Sequence[int], checked: Collection[int], scope: AttemptScope) -> tuple[Sequence[int], str]:
    """Each replica compares itself with the first."""
    if not complainers:
        return (), "nothing says which. Megatron names the ranks at the INFO level"
    if len(complainers) == 1:
        if len(checked) == 2 or scope.places.world == 2:
            return (), f"rank {complainers[0]} differs from the first, and of two replicas either can be wrong"
        return complainers, "it alone differs from the first replica"
    if (first := _first_replica(complainers, checked, scope.places.world)) is not None:
        return [first], "it is the first replica, and all the others differ from it"
    nodes = set(map(scope.places.node_of, complainers))
    if len(nodes) == 1 and None not in nodes:
        return complainers, "only that node's replicas differ from the first"
    return (), "several differ from the first, and not in a way that points at one"


def _first_replica(complainers: Sequence[int], checked: Collection[int], world: int) -> int | None:
    """The replicas of a shard are evenly spaced. The first is the odd one only if the complainers are all the rest."""
    stride = complainers[1] - complainers[0]
    group = range(complainers[0] - stride, complainers[-1] + 1, stride)
    extent = len(group) * stride
    is_whole = group.start >= 0 and group.start % extent < stride and world % extent == 0
    others = [rank for rank in checked if rank not in group and (rank - group.start) % stride == 0]
    return group.start if is_whole and list(group[1:]) == list(complainers) and not others else None
