"""The nodes, ranks or shared component where a failure began, and the nodes that need an operator."""

from collections.abc import Collection, Sequence

from msgspec import Struct

from attribution.choose.causes import cause_chain
from attribution.choose.demotions import OUT_OF_SCOPE, DemotionFilter
from attribution.choose.judgement import Judgement
from attribution.enums import INFRASTRUCTURE, EvidenceSource, SubDomain
from attribution.events import Event
from attribution.rule_schema import SymptomKind
from attribution.scope.attempt_scope import AttemptScope
from attribution.topology import ComponentKind, is_named_by_fabric

# This many nodes do not break independently in the same way at the same moment.
MIN_SHARED_FAULT_NODES = 3


class Blame(Struct, frozen=True, kw_only=True):
    nodes: tuple[str, ...] = ()
    ranks: tuple[int, ...] = ()
    component: str | None = None
    everywhere: bool = False
    shared: bool = False  # nodes failed together, whether or not the evidence names what they share
    affected_nodes: tuple[str, ...] = ()  # the roots' nodes, also when they are not to blame
    suspects: tuple[str, ...] = ()


def assign_blame(judgement: Judgement, scope: AttemptScope) -> Blame:
    roots = [root for root in judgement.choice.roots if root.symptom.kind is not SymptomKind.ENDING]
    nodes = {node for root in roots for node in root.nodes}
    ranks = {rank for root in roots for rank in root.ranks} or _affected_ranks(roots, judgement)
    places = scope.places
    on_all_nodes = len(nodes) > 1 and nodes == places.allocation and judgement.dumps.pinpointed_hang not in roots
    on_all_ranks = len(ranks) > 1 and len(ranks) == (places.world or scope.attempt.gpus)
    one_kind = len({root.symptom.sub_domain for root in roots}) == 1
    infrastructure = one_kind and roots[0].symptom.sub_domain in INFRASTRUCTURE
    component = _component(roots, nodes, judgement, scope) if infrastructure else None
    everywhere = (
        one_kind and (on_all_nodes or on_all_ranks) and not (infrastructure and len(nodes) < MIN_SHARED_FAULT_NODES)
    )
    many_nodes = infrastructure and len(nodes) >= MIN_SHARED_FAULT_NODES and (everywhere or not roots[0].in_job)
    shared = component is not None or many_nodes
    nowhere = everywhere or component is not None
    return Blame(
        nodes=() if nowhere else tuple(sorted(nodes)),
        ranks=() if nowhere or on_all_ranks else tuple(sorted(ranks)),
        component=component,
        everywhere=everywhere,
        shared=shared,
        affected_nodes=tuple(sorted(nodes)),
        suspects=tuple(sorted(_suspects(judgement, set(roots) if shared else ()))),
    )


def _affected_ranks(roots: Sequence[Event], judgement: Judgement) -> set[int]:
    """A node's log names no rank, but the error that it caused on that node does."""
    chosen = set(roots)
    if (hang := judgement.dumps.pinpointed_hang) and judgement.causes.get(hang) in chosen:
        return set(hang.ranks)
    return {
        effect.rank
        for effect, cause in judgement.causes.items()
        if cause in chosen and effect.is_fault and effect.rank is not None and effect.node in (cause.node, None)
        if cause.symptom.can_explain(effect.symptom) and not cause.in_job
    }


def _component(roots: Sequence[Event], nodes: set[str], judgement: Judgement, scope: AttemptScope) -> str | None:
    """The server that several clients lost, or the smallest block or switch most of whose nodes failed together."""
    if len(nodes) < 2:
        return None
    servers = {root.details.get("server") for root in roots} - {None}
    if servers:
        return servers.pop() if len(servers) == 1 else _file_system(servers)
    symptom = roots[0].symptom
    if symptom.sub_domain is SubDomain.STORAGE:
        return None
    preferred = ComponentKind.SWITCH if symptom.sub_domain is SubDomain.NETWORK else ComponentKind.BLOCK
    fitting = []
    for (kind, name), members in scope.topology.around(nodes).items():
        below = set(map(scope.places.host, members))
        ours = below & scope.places.nodes or below
        most = 2 * len(nodes) > len(ours) and (len(nodes) >= MIN_SHARED_FAULT_NODES or nodes == below)
        if nodes <= below and most and (kind is preferred or not symptom.cause.startswith("nvlink")):
            fitting.append((kind is not preferred, len(below), is_named_by_fabric(name), name))
    return min(fitting)[-1] if fitting else None


def _file_system(targets: Collection[str | None]) -> str | None:
    """Lustre's targets are named for their file system, as in `scratch-OST0004`."""
    names = {(target or "").partition("-OST")[0].partition("-MDT")[0] for target in targets}
    return names.pop() if len(names) == 1 else None


def _suspects(judgement: Judgement, excused: Collection[Event]) -> set[str]:
    """Nodes with a fault of their own, which neither another node's fault nor the job's behaviour explains."""
    roots = set(judgement.choice.roots)
    suspects: set[str] = set()
    for event in (event for event in judgement.events if event.symptom.suspects_node):
        demotion = judgement.demotions.get(event)
        origin = cause_chain(event, judgement.causes)[-1]
        if (demotion and demotion.filter in OUT_OF_SCOPE) or origin in excused:
            continue
        if origin is not event and not (origin.symptom.suspects_node and origin.node == event.node):
            continue
        lasting = not event.symptom.survivable or event.source is EvidenceSource.HEALTH
        # An undated line may be months old, and a program may print an error that it then works around.
        unproven = (event.undated and event.source is not EvidenceSource.HEALTH) or (
            event.in_job
            and demotion is not None
            and demotion.filter in (DemotionFilter.SURVIVED, DemotionFilter.NO_FAILURE)
        )
        if origin in roots or (lasting and not unproven):
            suspects |= event.nodes
    return suspects
