"""The nodes that are a likely cause of hung and unexplained jobs. They change no verdict."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta
from heapq import nlargest
from math import inf

from django.db.models import Count, Min, Q, QuerySet
from django.utils import timezone
from msgspec import Struct

from attribution.enums import Outcome, SubDomain
from ingest.models import Allocation, Attempt, Node
from reliability.figures.columns import columns_of
from reliability.fleet.errors import owner_of
from reliability.fleet.exposure import gpu_jobs, repair_times
from reliability.fleet.hangs import MIN_UNEXPLAINED, Outcomes, UnexplainedJob, rank_likely_causes, size_class
from reliability.metrics.intervals import Interval, utc_datetime
from reliability.models import Verdict
from reliability.verdicts import NOT_A_FAULT

PERIOD = timedelta(days=30)
MAX_TESTED = 200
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


def likely_nodes(cluster_id: int, node: Node | None = None) -> list[LikelyNode]:
    """The likeliest first, over the 30 days up to the cluster's newest job."""
    period = _period(cluster_id, timezone.now())
    if node and not _has_several(_unexplained(cluster_id, period), Q(node=node)):
        return []
    return [one for one, _ in _rank(cluster_id, period) if node is None or one.node_id == node.pk]


def likely_nodes_of(attempt: Attempt) -> list[LikelyNode]:
    """The likely causes of this attempt, if it hung or is unexplained."""
    verdict: Verdict | None = getattr(attempt, "verdict", None)
    if verdict is None or not (verdict.sub_domain == SubDomain.UNATTRIBUTED or verdict.cause in HANGS):
        return []
    period = _period(attempt.cluster_id, min(attempt.when, timezone.now()) + PERIOD / 2)
    own_nodes = Allocation.objects.filter(attempt=attempt).values("node")
    if not _has_several(_unexplained(attempt.cluster_id, period), Q(node__in=own_nodes)):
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


def _has_several(unexplained: QuerySet[Attempt], nodes: Q) -> bool:
    counts = Allocation.objects.filter(nodes, attempt__in=unexplained).values("node").annotate(jobs=Count("pk"))
    return counts.filter(jobs__gte=MIN_UNEXPLAINED).exists()


def _rank(cluster_id: int, period: Interval) -> list[tuple[LikelyNode, Collection[int]]]:
    """Each node with all the attempts that it explains."""
    rows = list(_unexplained(cluster_id, period).values_list("pk", "user", "account", "when", "node_count"))
    times = {pk: when.timestamp() for pk, _, _, when, _ in rows}
    nodes_of, attempts_on = defaultdict(list), defaultdict(list)
    allocations = columns_of(Allocation.objects.filter(attempt__among=times.keys()), "attempt", "node")
    for attempt, node in zip(*(column.astype(int).tolist() for column in allocations), strict=True):
        nodes_of[attempt].append(node)
        attempts_on[node].append(attempt)
    tested = [node for node, attempts in attempts_on.items() if len(attempts) >= MIN_UNEXPLAINED]
    if not (tested := nlargest(MAX_TESTED, sorted(tested), key=lambda node: len(attempts_on[node]))):
        return []
    repairs = repair_times(tested)
    since = {node: max((time for time in repairs[node] if time < period.end), default=-inf) for node in tested}
    jobs = {pk: UnexplainedJob(pk, owner_of(user, account), frozenset(nodes_of[pk])) for pk, user, account, *_ in rows}
    unexplained = {node: [jobs[pk] for pk in attempts_on[node] if times[pk] > since[node]] for node in tested}
    all_good, good = _good_jobs(cluster_id, period, since)
    totals = Outcomes(Counter(size_class(size) for *_, size in rows), all_good)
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


def _good_jobs(
    cluster_id: int, period: Interval, since: Mapping[int, float]
) -> tuple[Counter[int], dict[int, Counter[int]]]:
    """By size class: all the jobs in which nothing went wrong, and those on each node after its time in `since`."""
    good = gpu_jobs(cluster_id, period).filter(sub_domain__in=NOT_A_FAULT).exclude(outcome=Outcome.UNKNOWN)
    totals, by_node = Counter[int](), defaultdict[int, Counter[int]](Counter)
    sizes = list(good.values_list("node_count").annotate(jobs=Count("*"), first=Min("pk")))
    for size, count, _ in sizes:
        totals[size_class(size)] += count
    # With the first id, the index of a node's allocations is read only as far back as it has to be.
    first = min((pk for *_, pk in sizes), default=0)
    ran = Allocation.objects.filter(node__among=since.keys(), attempt__gte=first, attempt__in=good)
    for node, when, size in ran.values_list("node", "attempt__when", "attempt__node_count"):
        by_node[node][size_class(size)] += when.timestamp() > since[node]
    return totals, by_node


def _latest(attempts: Sequence[int], times: Mapping[int, float]) -> list[int]:
    return nlargest(MAX_CITED, attempts, key=times.__getitem__)
