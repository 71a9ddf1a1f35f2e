"""The work that a cluster and its nodes have done, and the repairs after which a node's count starts again."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime

from django.db.models import Count, Q, QuerySet, Sum

from attribution.enums import Outcome
from ingest.models import Allocation, Attempt, GpuLocation
from reliability.fleet.errors import owner_of
from reliability.fleet.weak_gpus import JobOnNode, Work
from reliability.metrics.intervals import Interval, utc_datetime
from reliability.models import AttemptError, Incident, NodeAction, Outage
from reliability.models.outages import CORDONED

REPAIRS = (Incident.Fix.RESET, Incident.Fix.RESEATED, Incident.Fix.PART_REPLACED)


class StoredExposure:
    """An `Exposure` that asks the database. It remembers the answers, so make a new one for each comparison."""

    def __init__(self, cluster_id: int) -> None:
        self._cluster_id = cluster_id
        self._known: dict[tuple[Interval, str | None], Work] = {}

    def work(self, period: Interval, owner: str | None = None) -> Work:
        if (period, owner) not in self._known:
            jobs, (start, end) = gpu_jobs(self._cluster_id, period), map(utc_datetime, period)
            errors = AttemptError.objects.filter(cluster_id=self._cluster_id, time__gte=start, time__lt=end)
            if owner is not None:
                field, name = owner.split(" ", 1)
                jobs, errors = jobs.filter(**{"user": ""} | {field: name}), errors.filter(owner=owner)
            totals = jobs.aggregate(jobs=Count("*"), allocations=Sum("node_count", default=0))
            self._known[period, owner] = Work(**totals, errors=errors.exclude(node=None).count())
        return self._known[period, owner]

    def jobs_on(self, node: str, period: Interval) -> list[JobOnNode]:
        ran = Allocation.objects.filter(node__cluster_id=self._cluster_id, node__name=node).values("attempt")
        rows = gpu_jobs(self._cluster_id, period).filter(pk__in=ran)
        return [
            JobOnNode(when.timestamp(), pk, owner_of(user, account), size)
            for when, pk, user, account, size in rows.values_list("when", "pk", "user", "account", "node_count")
        ]


def gpu_jobs(cluster_id: int, period: Interval) -> QuerySet[Attempt]:
    """The attempts that ran on GPUs, or may have, and ended in the period."""
    start, end = map(utc_datetime, period)
    ended = Attempt.objects.filter(cluster_id=cluster_id, when__gte=start, when__lt=end, node_count__gt=0)
    return ended.exclude(gpus=0).exclude(outcome=Outcome.RUNNING)


def repair_times(node_ids: Collection[int]) -> dict[int, list[float]]:
    """By node: when it came back from a fault, a person recorded a repair, or one of its GPUs was replaced."""
    # A bare cordon counts as a fault only because of a finding, which must not then be what ends that finding.
    outages = Outage.objects.filter(Q(kind=Outage.Kind.FAULT) | Q(recorded_kind=Outage.Kind.FAULT))
    outages = outages.filter(node__among=node_ids).exclude(reason=CORDONED, override=None)
    returns = NodeAction.objects.filter(
        node__among=node_ids, kind=NodeAction.Kind.RETURN, status=NodeAction.Status.DONE
    )
    fixed = Incident.nodes.through.objects.filter(node__among=node_ids, incident__fix__in=REPAIRS)
    times: dict[int, list[float]] = defaultdict(list)
    for node, time in (
        *outages.values_list("node", "end"),
        *returns.values_list("node", "finished_at"),
        *fixed.values_list("node", "incident__resolved_at"),
        *_replacements(node_ids),
    ):
        times[node] += [time.timestamp()] if time else []
    return times


def _replacements(node_ids: Collection[int]) -> list[tuple[int, datetime]]:
    """When a GPU was first seen in a slot that another had held."""
    holders: dict[tuple[int, str, str], str] = {}
    found = []
    for gpu in GpuLocation.objects.filter(node__among=node_ids).order_by("first_seen"):
        slot = gpu.pci or ("" if gpu.index is None else str(gpu.index))
        for kind, name in (("uuid", gpu.uuid), ("serial", gpu.serial)):
            if slot and name:
                if holders.get((gpu.node_id, slot, kind), name) != name:
                    found.append((gpu.node_id, gpu.first_seen))
                holders[gpu.node_id, slot, kind] = name
    return found
