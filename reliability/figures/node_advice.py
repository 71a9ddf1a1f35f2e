"""The nodes that need attention: unresolved faults, repeat offenders, and nodes just back from repair."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from itertools import pairwise
from math import inf
from typing import NamedTuple

import numpy as np
from django.db.models import Max, Q
from msgspec import Struct

from ingest.models import Cluster
from reliability.drains.exclusions import returned_after
from reliability.figures.columns import Numbers, columns_of, flag, is_among, open_ended
from reliability.figures.downtime import FaultColumns, ServiceColumns, service_columns
from reliability.fleet.findings import WEAK_GPU
from reliability.metrics.intervals import DAY, Interval, utc_datetime
from reliability.metrics.outages import RELAPSE_SECONDS, Fault, node_episodes
from reliability.metrics.rates import RateComparison, compare_rates
from reliability.models import Incident, NodeFault, Outage
from reliability.models.incidents import OWN_FAULT, unresolved_faults

HISTORY_DAYS = 90
HISTORY = timedelta(days=HISTORY_DAYS)
PROBATION_SECONDS = 7 * DAY
MAX_LISTED = 100


class Offender(Struct, frozen=True):
    node: str
    node_id: int
    episodes: int
    expected: float
    q: float
    stands_out: bool  # otherwise chance explains its count


class Probation(Struct, frozen=True):
    node: str
    node_id: int
    back_at: datetime
    until: datetime
    first_day: bool


class Relapse(Struct, frozen=True):
    """A repair that did not hold."""

    node: str
    node_id: int
    back_at: datetime
    failed_at: datetime
    incident: int


class NodeAdvice(Struct, frozen=True):
    offenders: list[Offender]  # nodes with more than one episode, the least likely by chance first
    probation: list[Probation]  # as of the window's end, the latest first
    relapses: list[Relapse]  # the latest first
    nodes_tested: int
    repairs: int  # the number that ended in the window
    repairs_not_held: int


class FaultyNode(NamedTuple):
    fault: NodeFault  # the first of the node's latest incident, since later ones follow from it
    down: bool
    repaired: bool  # since the fault


class FaultyNodes(NamedTuple):
    nodes: Sequence[FaultyNode]
    total: int


def history_until(end: float) -> Interval:
    return Interval(end - HISTORY_DAYS * DAY, end)


def advise_on_nodes(
    cluster: Cluster, window: Interval, only: int | None = None, service: ServiceColumns | None = None
) -> NodeAdvice:
    """With `only`, the advice covers just that node, which is still compared with the fleet if it failed repeatedly."""
    window = window.within(Interval(-inf, time.time()))
    own_faults, outages = _faults(cluster, window, only)
    firsts, episodes = _episodes(own_faults)
    comparisons: dict[int, RateComparison] = {}
    tested = 0
    if only is None or len(firsts.node) > 1:
        of_fleet = _episodes(_faults(cluster, window)[0])[0] if only else firsts
        comparisons, tested = _compare_nodes(cluster, window, of_fleet, service or service_columns(cluster))
    repeated = [(node, rate) for node, rate in comparisons.items() if rate.observed > 1 and only in (None, node)]
    repeated = sorted(repeated, key=lambda pair: (pair[1].p, pair[0]))[:MAX_LISTED]
    pairs = (pair for episode in episodes if len(episode) > 1 for pair in _relapses(episode))
    relapses = sorted(
        (pair for pair in pairs if window.holds(pair[0].end)), key=lambda pair: (-pair[1].start, pair[1].node)
    )
    back = _back_from_repair(outages, window.end)[:MAX_LISTED]
    listed = {*(node for node, _ in (*repeated, *back)), *(old.node for old, _ in relapses[:MAX_LISTED])}
    names = dict(cluster.nodes.filter(pk__in=listed).values_list("pk", "name"))
    return NodeAdvice(
        offenders=[
            Offender(names[pk], pk, rate.observed, rate.expected, rate.q, rate.stands_out) for pk, rate in repeated
        ],
        probation=[
            Probation(names[pk], pk, utc_datetime(end), utc_datetime(end + PROBATION_SECONDS), window.end - end < DAY)
            for pk, end in back
        ],
        relapses=[
            Relapse(names[old.node], old.node, utc_datetime(old.end), utc_datetime(new.start), new.incident)
            for old, new in relapses[:MAX_LISTED]
        ],
        nodes_tested=tested,
        repairs=int(np.sum((window.start <= outages.end) & (outages.end < window.end))),
        repairs_not_held=len(relapses),
    )


def nodes_needing_action(cluster: Cluster, limit: int, before: datetime | None = None) -> FaultyNodes:
    """Nodes with an unresolved fault: untouched nodes first, then nodes that are down, then repaired nodes."""
    faults = unresolved_faults().filter(Q(start__lt=before) if before else Q(), cluster=cluster)
    # A node on standby is woken for the next job, so it is not out of service.
    down = set(cluster.outages.filter(end=None).exclude(kind=Outage.Kind.NEITHER).values_list("node", flat=True))
    has_returned = flag(returned_after("end", Q(kind=Outage.Kind.FAULT)))
    pk, node, incident, start, repaired = columns_of(faults, "pk", "node", "incident", "start", has_returned)
    order = np.lexsort((-pk, -start, np.where(np.isin(node, list(down)), 1, 2 * repaired)))
    firsts = order[np.sort(np.unique(node[order], return_index=True)[1])]
    listed: dict[int, bool] = {}
    for row in firsts[:limit]:
        alike = np.flatnonzero((node == node[row]) & (incident == incident[row]) & (repaired == repaired[row]))
        listed[int(pk[min(alike, key=lambda one: (start[one], pk[one]))])] = bool(repaired[row])
    rows = NodeFault.objects.select_related("node").in_bulk(listed)
    nodes = [
        FaultyNode(rows[key], rows[key].node_id in down, is_repaired)
        for key, is_repaired in listed.items()
        if key in rows
    ]
    return FaultyNodes(nodes, len(firsts))


def _faults(cluster: Cluster, window: Interval, only: int | None = None) -> tuple[FaultColumns, FaultColumns]:
    """The nodes' own faults, and all fault outages. Merely being in a failed job counts as neither."""
    since = utc_datetime(min(window.start - RELAPSE_SECONDS, window.end - PROBATION_SECONDS))
    relevant = Q(Q(end=None) | Q(end__gte=since), start__lt=utc_datetime(window.end))
    relevant &= Q(node=only) if only else Q()
    columns = "node", "start", "end"
    outages = cluster.outages.filter(relevant, kind=Outage.Kind.FAULT, grouping__incident__isnull=False)
    down = columns_of(outages, *columns, "grouping__incident")
    # A weak GPU is itself a conclusion from the fleet's history, and so no evidence for another.
    own = cluster.node_faults.filter(relevant, OWN_FAULT, incident__isnull=False).exclude(cause=WEAK_GPU)
    seen = columns_of(own, *columns, "incident")
    node, start, end, incident = np.concatenate([down, seen], axis=1)
    is_outage = np.arange(len(node)) < len(down[0])
    faults = FaultColumns(node, start, open_ended(end), incident, is_outage.astype(float))
    dismissed = is_among(incident, Incident.objects.filter(dismissed=True))
    shared = is_among(incident, Incident.objects.filter(kind=Incident.Kind.SHARED))
    return faults.where(~dismissed & ~shared), faults.where(~dismissed & is_outage)


def _episodes(faults: FaultColumns) -> tuple[FaultColumns, list[list[Fault]]]:
    """The first fault of every episode, and the whole episodes of the nodes that relapsed."""
    relapsing = faults.on_relapsing_nodes()
    episodes = node_episodes(faults.where(relapsing).as_objects())
    firsts = np.array([episode[0] for episode in episodes]).reshape(-1, len(faults)).T
    return FaultColumns(*np.concatenate([faults.where(~relapsing), firsts], axis=1)), episodes


def _compare_nodes(
    cluster: Cluster, window: Interval, firsts: FaultColumns, service: ServiceColumns
) -> tuple[dict[int, RateComparison], int]:
    """The comparison for each node that had an episode, and the number of nodes that were tested.

    A node is compared with the nodes that have as many GPUs. Its history restarts when a part is replaced,
    and when a person clears it.
    """
    renewals = cluster.incidents.filter(fix=Incident.Fix.PART_REPLACED, resolved_at__range=[*map(utc_datetime, window)])
    renewed = {node: last.timestamp() for node, last in renewals.values_list("nodes").annotate(Max("resolved_at"))}
    cleared = cluster.repeat_offenders.filter(cleared_at__range=[*map(utc_datetime, window)])
    for pk, time_cleared in cleared.values_list("node", "cleared_at"):
        renewed[pk] = max(renewed.get(pk, -inf), time_cleared.timestamp() if time_cleared else -inf)

    def history_start(nodes: Numbers) -> Numbers:
        starts, is_renewed = np.full(len(nodes), window.start, float), np.isin(nodes, list(filter(None, renewed)))
        starts[is_renewed] = [renewed[node] for node in nodes[is_renewed].tolist()]
        return starts

    counts = Counter(firsts.node[firsts.start >= history_start(firsts.node)].tolist())
    node, start, end, gpus = service
    if not len(node):
        (node,) = columns_of(cluster.nodes.all(), "pk")
        start, end, gpus = (np.full(len(node), value) for value in (-inf, inf, 0))
    seconds, cohorts = np.minimum(end, window.end) - np.maximum(start, history_start(node)), np.nan_to_num(gpus, nan=-1)
    comparisons: dict[int, RateComparison] = {}
    tested = 0
    for cohort in np.unique(cohorts):
        served = (cohorts == cohort) & (seconds > 0)
        nodes, of_node = np.unique(node[served], return_inverse=True)
        exposure, has_episode = np.bincount(of_node, seconds[served]), np.isin(nodes, list(counts))
        if failed := nodes[has_episode].astype(int).tolist():
            others = len(nodes) - len(failed), float(exposure[~has_episode].sum())
            results = compare_rates([counts[pk] for pk in failed], exposure[has_episode].tolist(), *others)
            comparisons |= zip(failed, results, strict=True)
        tested += len(nodes)
    return comparisons, tested


def _relapses(episode: Sequence[Fault]) -> Iterator[tuple[Fault, Fault]]:
    """Each outage with the fault that followed within a day of its end."""
    outages = [fault for fault in episode if fault.is_outage]
    for outage, following in pairwise([*outages, None]):
        assert outage
        later = (
            candidate
            for candidate in episode
            if candidate.start >= outage.end and candidate.incident != outage.incident
        )
        if (again := next(later, following)) and again.start - outage.end <= RELAPSE_SECONDS:
            yield outage, again


def _back_from_repair(outages: FaultColumns, now: float) -> list[tuple[int, float]]:
    recent_outages = outages.where(outages.end > now - PROBATION_SECONDS).as_objects()
    back = {outage.node: outage.end for outage in sorted(recent_outages, key=lambda outage: outage.end)}
    recent = [(node, end) for node, end in back.items() if end <= now]
    return sorted(recent, key=lambda pair: (-pair[1], pair[0]))
