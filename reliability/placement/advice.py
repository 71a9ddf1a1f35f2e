"""Where a job of so many nodes should run, with the flags for sbatch and the reason."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from django.core.exceptions import ValidationError
from more_itertools import map_reduce
from msgspec import Struct

from attribution.hostlist import HostListError, expand_hosts, fold_hosts, short_host
from attribution.topology import is_named_by_fabric
from ingest.models import Cluster
from reliability.drains.exclusions import excluded_nodes
from reliability.fleet.likely_nodes import likely_nodes
from reliability.nodes.status import NodeSummary, natural_sort_key
from reliability.placement.best_fit import best_fit
from reliability.placement.candidates import GroupKind, busy_nodes, gpu_nodes, groups_of, healthy_nodes
from reliability.review.validation import ConflictError

MAX_NODES = 1_000_000
MAX_SPARES_WITHOUT_GROUPS = 4
NOUNS = {
    GroupKind.BLOCK: ("NVLink block", "NVLink blocks"),
    GroupKind.SWITCH: ("switch", "switches"),
    GroupKind.RACK: ("rack", "racks"),
}


class PlacedGroup(Struct):
    name: str  # empty for the nodes that are in no block, switch or rack
    nodes: list[str]
    spares: list[str]  # its other healthy nodes that are not known to be busy


class Placement(Struct):
    """`sbatch` asks for exactly `nodes`. `sbatch_any` lets Slurm choose among the nodes that are not excluded."""

    nodes: list[str]
    hostlist: str
    spares: list[str]
    busy: list[str]  # those of `nodes` for which the job will wait
    suspects: list[str]  # those of `nodes` that may be causing hangs, taken only because too few others are healthy
    grouped_by: GroupKind | None
    groups: list[PlacedGroup]
    segment: int | None
    sbatch: list[str]
    sbatch_any: list[str]
    reason: str


def place(cluster: Cluster, wanted: int, *, among: str = "", wait: bool = False, sees_jobs: bool = True) -> Placement:
    """`among` is a host list to choose from. With `wait`, busy nodes count as much as idle ones.

    Raises ConflictError if too few nodes are healthy.
    """
    everyone, excluded = gpu_nodes(cluster), excluded_nodes(cluster)
    if not everyone:
        raise ConflictError(f"No nodes of {cluster} are known. Import an inventory, or `scontrol show node`.")
    nodes = _among(everyone, among)
    healthy = healthy_nodes(cluster, nodes, set(excluded))
    if len(healthy) < wanted:
        raise ConflictError(_too_few(wanted, len(healthy), len(nodes), "listed" if among else f"in {cluster}"))
    suspects, avoided = _suspects(cluster, healthy, wanted)
    usable = [node for node in healthy if node.name not in avoided]
    busy = busy_nodes(cluster) if sees_jobs else set()
    idle = [node for node in usable if node.id not in busy]
    kind, group_of = groups_of(cluster)
    sizes = Counter(group_of[node.id] for node in everyone if node.id in group_of)
    whole = max(sizes.values(), default=0)
    anywhere = _members([*idle, *(node for node in usable if node.id in busy)], group_of)
    members = anywhere if wait or len(idle) < wanted else _members(idle, group_of)
    shares, busy_names = _shares(members, wanted, whole), {node.name for node in healthy if node.id in busy}
    groups = [
        PlacedGroup(
            name,
            sorted(members[name][: shares[name]], key=natural_sort_key),
            [node for node in members[name][shares[name] :] if node not in busy_names][
                : None if name else MAX_SPARES_WITHOUT_GROUPS
            ],
        )
        for name in sorted(shares, key=natural_sort_key)
    ]
    chosen = [node for group in groups for node in group.nodes]
    in_slurms_blocks = kind is GroupKind.BLOCK and not any(not name or is_named_by_fabric(name) for name in shares)
    segment = _segment(wanted, len(groups), members, min(sizes.values())) if in_slurms_blocks else None
    waited_for, hostlist = [node for node in chosen if node in busy_names], fold_hosts(chosen)

    reasons = [f"{len(healthy):,} of {len(nodes):,} nodes {'is' if len(healthy) == 1 else 'are'} healthy."]
    if busy_names:
        reasons.append(f"{len(busy_names):,} of those {'is' if len(busy_names) == 1 else 'are'} busy.")
    reasons += _explain_suspects(suspects, avoided)
    reasons += _explain_groups(kind, groups, members, whole)
    if waited_for:
        reasons.append(f"The job will wait for {fold_hosts(waited_for)}.")
    elif kind and members is not anywhere and (fewer := len(_shares(anywhere, wanted, whole))) < len(groups):
        reasons.append(f"If the job waits for busy nodes, it fits in {_counted(fewer, kind)}.")
    if in_slurms_blocks and len(groups) > 1:
        reasons.append("Slurm's block topology may refuse a list of nodes that spans blocks. If so, let Slurm choose.")
    if segment:
        reasons.append(f"--segment={segment} then keeps each {segment} nodes in one block (Slurm 24.05 or later).")
    return Placement(
        nodes=chosen,
        hostlist=hostlist,
        spares=[node for group in groups for node in group.spares],
        busy=waited_for,
        suspects=suspects,
        grouped_by=kind,
        groups=groups,
        segment=segment,
        sbatch=[f"--nodes={wanted}", f"--nodelist={hostlist}"],
        # Before 25.11, Slurm does not take --segment together with --nodelist.
        sbatch_any=[
            f"--nodes={wanted}",
            *([f"--exclude={fold_hosts([*excluded, *avoided])}"] if excluded or avoided else []),
            *([f"--segment={segment}"] if segment else []),
        ],
        reason=" ".join(reasons),
    )


def _among(nodes: list[NodeSummary], hostlist: str) -> list[NodeSummary]:
    if not hostlist:
        return nodes
    try:
        names = set(map(short_host, expand_hosts(hostlist)))
    except HostListError as error:
        raise ValidationError({"among": f"The nodes cannot be read: {error}."}) from error
    return [node for node in nodes if node.name in names]


def _suspects(cluster: Cluster, healthy: Sequence[NodeSummary], wanted: int) -> tuple[list[str], list[str]]:
    """The nodes that may be causing hangs: those that the job cannot do without, and the likelier ones that it can."""
    ids = {node.id for node in healthy}
    likeliest_first = [one.node for one in likely_nodes(cluster.pk) if one.node_id in ids]
    surplus = len(healthy) - wanted
    return likeliest_first[surplus:], likeliest_first[:surplus]


def _members(nodes: Sequence[NodeSummary], group_of: Mapping[int, str]) -> dict[str, list[str]]:
    return dict(map_reduce(nodes, lambda node: group_of.get(node.id, ""), lambda node: node.name))


def _shares(members: Mapping[str, list[str]], wanted: int, whole: int) -> dict[str, int]:
    """Nothing says that the nodes in no group are near each other, so they come last."""
    free = {name: len(nodes) for name, nodes in members.items() if name}
    missing = wanted - sum(free.values())
    return free | {"": missing} if missing > 0 else best_fit(free, wanted, whole)


def _segment(wanted: int, blocks: int, members: Mapping[str, list[str]], smallest_block: int) -> int | None:
    """A segment has no effect within one block, must divide the job, and before Slurm 25.11 must fit a base block."""
    size, rest = divmod(wanted, blocks)
    fitting = sum(len(nodes) >= size for name, nodes in members.items() if name)
    return size if 1 < blocks <= fitting and not rest and 1 < size <= smallest_block else None


def _explain_suspects(taken: Sequence[str], avoided: Sequence[str]) -> Iterator[str]:
    if avoided:
        yield f"This choice leaves out {fold_hosts(avoided)}, which may be causing hangs."
    if taken:
        yield f"Too few other nodes are healthy, so the job gets {fold_hosts(taken)}, which may be causing hangs."


def _explain_groups(
    kind: GroupKind | None, groups: Sequence[PlacedGroup], members: Mapping[str, list[str]], whole: int
) -> list[str]:
    if kind is None:
        return ["No topology or racks are known, so the nodes are taken in the order of their names."]
    used, noun = {group.name for group in groups}, NOUNS[kind][0]
    if "" in used:
        return [f"Too few of them are in a known {noun}, so the job also gets {fold_hosts(groups[0].nodes)}."]
    spared = sum(len(nodes) == whole for name, nodes in members.items() if name and name not in used)
    reasons = [f"The job needs {_counted(len(groups), kind)}. This choice leaves the fewest free nodes unused."]
    if spared:
        reasons.append(f"That keeps {_counted(spared, kind)} entirely free for larger jobs.")
    if bare := sum(not group.spares for group in groups):
        reasons.append(f"In {_counted(bare, kind)}, no spare node is left to replace one that fails.")
    return reasons


def _counted(count: int, kind: GroupKind) -> str:
    return f"{count:,} {NOUNS[kind][count != 1]}"


def _too_few(wanted: int, healthy: int, total: int, where: str) -> str:
    needed = f"The job needs {wanted:,} {'node' if wanted == 1 else 'nodes'}"
    if not total:
        return f"{needed}, and none of those listed is a known GPU node."
    if healthy == total:
        return f"{needed}, and there {'is' if total == 1 else 'are'} only {total:,} {where}."
    return (
        f"{needed}, and only {healthy:,} of the {total:,} {where} {'is' if healthy == 1 else 'are'} healthy. "
        "The others are excluded or out of service."
    )
