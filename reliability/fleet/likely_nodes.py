"""The nodes that are a likely cause of hung and unexplained jobs. They change no verdict."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from heapq import nlargest
from math import inf
from typing import NamedTuple

import numpy as np
from django.db.models import Count, Min, Q, QuerySet
from django.utils import timezone
from msgspec import Struct

from attribution.enums import Outcome, SubDomain
from ingest.models import Allocation, Attempt, Node
from reliability.figures.columns import columns_of
from reliability.fleet.errors import owner_of
from reliability.fleet.exposure import gpu_jobs, repair_times
from reliability.fleet.hangs import (
    MIN_UNEXPLAINED,
    Outcomes,
    UnexplainedJob,
    is_worth_testing,
    rank_likely_causes,
    size_class,
)
from reliability.metrics.intervals import Interval, utc_datetime
from reliability.models import Verdict
from reliability.verdicts import NOT_A_FAULT

PERIOD = timedelta(days=30)
MAX_TESTED = 200
FEW_NODES = 10  # it is quicker to read all the jobs of so many than to find where the period begins
MAX_CITED = 20
HANGS = ("hang_device_stalled", "hang_transfer_stalled")


class LikelyNode(Struct, frozen=True):
    """A node that was in more hung or unexplained jobs than chance explains, in 30 days and since its last repair."""

    node: str
    node_id: int
    unexplained: int
    good: int
    expected: float  # how many of these jobs would have been unexplained on other nodes
    inseparable_from: list[str]  # nodes that were in just the same jobs
    attempts: list[int]  # the latest of the unexplained ones


class Candidate(NamedTuple):
    """A node's jobs since its last repair."""

    unexplained: list[int]  # attempts
    good: Counter[int]  # by size class


def likely_nodes(cluster_id: int, node: Node | None = None) -> list[LikelyNode]:
    """The likeliest first, over the 30 days up to the cluster's newest job."""
    period = _period(cluster_id, timezone.now())
    if node and not _candidates(cluster_id, period, Q(node=node)):
        return []
    return [one for one, _ in _rank(cluster_id, period) if node is None or one.node_id == node.pk]


def likely_nodes_of(attempt: Attempt) -> list[LikelyNode]:
    """The likely causes of this attempt, if it hung or is unexplained."""
    verdict: Verdict | None = getattr(attempt, "verdict", None)
    if verdict is None or not (verdict.sub_domain == SubDomain.UNATTRIBUTED or verdict.cause in HANGS):
        return []
    period = _period(attempt.cluster_id, min(attempt.when, timezone.now()) + PERIOD / 2)
    own_nodes = Allocation.objects.filter(attempt=attempt).values("node")
    if not _candidates(attempt.cluster_id, period, Q(node__in=own_nodes)):
        return []
    return [one for one, explained in _rank(attempt.cluster_id, period) if attempt.pk in explained]


def _period(cluster_id: int, latest: datetime) -> Interval:
    times = Attempt.objects.filter(cluster_id=cluster_id, when__lte=latest).order_by("-when").values_list("when")
    (newest,) = times.first() or (latest,)
    return Interval((newest - PERIOD).timestamp(), newest.timestamp() + 1)


def _unexplained(cluster_id: int, period: Interval) -> QuerySet[Attempt]:
    start, end = map(utc_datetime, period)
    is_open = Q(verdict__sub_domain=SubDomain.UNATTRIBUTED) | Q(verdict__cause__in=HANGS)
    return gpu_jobs(cluster_id, period).filter(is_open, verdict__when__gte=start, verdict__when__lt=end)


def _good(cluster_id: int, period: Interval) -> QuerySet[Attempt]:
    """The jobs in which nothing went wrong."""
    return gpu_jobs(cluster_id, period).filter(sub_domain__in=NOT_A_FAULT).exclude(outcome=Outcome.UNKNOWN)


def _candidates(cluster_id: int, period: Interval, nodes: Q) -> dict[int, Candidate]:
    """Of these nodes, those with enough unexplained jobs and few enough good ones. No other can be ranked."""
    unexplained = _unexplained(cluster_id, period)
    attempt_ids, node_ids = columns_of(Allocation.objects.filter(nodes, attempt__in=unexplained), "attempt", "node")
    seen, counts = np.unique(node_ids.astype(int), return_counts=True)
    most = np.argsort(-counts, kind="stable")[:MAX_TESTED]
    if not (tested := seen[most[counts[most] >= MIN_UNEXPLAINED]].tolist()):
        return {}
    repairs = repair_times(tested)
    since = {node: max((time for time in repairs[node] if time < period.end), default=-inf) for node in tested}
    attempts_on = {node: attempt_ids[node_ids == node].astype(int).tolist() for node in tested}
    times = _times(set().union(*attempts_on.values()))
    found = {
        node: Candidate([pk for pk in attempts_on[node] if times.get(pk, -inf) > since[node]], Counter())
        for node in tested
    }
    ran = Allocation.objects.filter(node__among=tested, attempt__in=_good(cluster_id, period))
    if len(tested) > FEW_NODES:
        # With the first id, the index of a node's allocations is read only as far back as it has to be.
        ran = ran.filter(attempt__gte=_first_id(cluster_id, period))
    for node, when, size in ran.values_list("node", "attempt__when", "attempt__node_count"):
        found[node].good[size_class(size)] += when.timestamp() > since[node]
    return {node: one for node, one in found.items() if is_worth_testing(len(one.unexplained), one.good.total())}


def _first_id(cluster_id: int, period: Interval) -> int:
    # Asked for the least id alone, the database would walk all older attempts in the order of their ids.
    ended = Attempt.objects.filter(cluster_id=cluster_id, when__range=[*map(utc_datetime, period)])
    return int(ended.aggregate(first=Min("pk", default=0), count=Count("*"))["first"])


def _times(attempts: Collection[int]) -> dict[int, float]:
    pks, times = columns_of(Attempt.objects.filter(pk__among=attempts), "pk", "when")
    return dict(zip(pks.astype(int).tolist(), times.tolist(), strict=True))


def _rank(cluster_id: int, period: Interval) -> list[tuple[LikelyNode, Collection[int]]]:
    """Each node with all the attempts that it explains."""
    if not (candidates := _candidates(cluster_id, period, Q())):
        return []
    attempts = {pk for one in candidates.values() for pk in one.unexplained}
    jobs, times = _jobs(attempts), _times(attempts)
    unexplained = {node: [jobs[pk] for pk in one.unexplained if pk in jobs] for node, one in candidates.items()}
    good = {node: one.good for node, one in candidates.items()}
    totals = Outcomes(_by_size(_unexplained(cluster_id, period)), _by_size(_good(cluster_id, period)))
    causes = list(rank_likely_causes(unexplained, good, totals, Node.objects.filter(cluster_id=cluster_id).count()))
    names = dict(Node.objects.filter(pk__among=[pk for one in causes for pk in one.nodes]).values_list("pk", "name"))
    return [
        (
            LikelyNode(
                node=names[pk],
                node_id=pk,
                unexplained=len(cause.unexplained),
                good=cause.good,
                expected=round(cause.expected, 2),
                inseparable_from=sorted(names[other] for other in cause.nodes if other != pk),
                attempts=_latest(cause.unexplained, times),
            ),
            cause.unexplained,
        )
        for cause in causes
        for pk in cause.nodes
    ]


def _jobs(attempts: Collection[int]) -> dict[int, UnexplainedJob]:
    nodes_of = defaultdict(list)
    allocations = columns_of(Allocation.objects.filter(attempt__among=attempts), "attempt", "node")
    for attempt, node in zip(*(column.astype(int).tolist() for column in allocations), strict=True):
        nodes_of[attempt].append(node)
    rows = Attempt.objects.filter(pk__among=attempts).values_list("pk", "user", "account")
    return {pk: UnexplainedJob(pk, owner_of(user, account), frozenset(nodes_of[pk])) for pk, user, account in rows}


def _by_size(attempts: QuerySet[Attempt]) -> Counter[int]:
    counts = Counter[int]()
    for size, count in attempts.values_list("node_count").annotate(jobs=Count("*")):
        counts[size_class(size)] += count
    return counts


def _latest(attempts: Sequence[int], times: Mapping[int, float]) -> list[int]:
    return nlargest(MAX_CITED, attempts, key=times.__getitem__)
