"""The nodes that new jobs should keep off."""

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from ingest.models import Cluster
from ingest.readers.nodes.records import OutageOrigin
from reliability.models import NodeAction, NodeFault, Outage
from reliability.models.incidents import unresolved_faults
from reliability.models.outages import BY_SITE_PATTERN, REPAIR_BEGINS_WITHIN, OutageQuerySet


def returned_after(time: str, outages: Q) -> Q:
    """Rows whose node was put back into service after their column `time`, here or by the end of such an outage."""
    repairs = Outage.objects.filter(outages, end__lte=timezone.now())
    returns = NodeAction.objects.filter(kind=NodeAction.Kind.RETURN, status=NodeAction.Status.DONE)
    node, then = OuterRef("node"), OuterRef(time)
    return Q(Exists(repairs.filter(node=node, end__gte=then))) | Q(
        Exists(returns.filter(node=node, finished_at__gt=then))
    )


def was_repaired() -> Q:
    """The faults whose node has since returned to service.

    A repair stays one when a reviewer, or a site's pattern, marks it as planned.
    """
    marked = Q(kind=Outage.Kind.PLANNED, basis__startswith=BY_SITE_PATTERN)
    repair = Q(kind=Outage.Kind.FAULT) | Q(recorded_kind=Outage.Kind.FAULT)
    repair |= marked & Q(start__lte=OuterRef("end") + REPAIR_BEGINS_WITHIN)
    return returned_after("end", repair)


def unrepaired_faults() -> QuerySet[NodeFault]:
    """People forget to resolve incidents, so a node's return to service counts as its repair."""
    return unresolved_faults().exclude(was_repaired())


def manually_out_of_service(outages: OutageQuerySet) -> set[int]:
    """The nodes that a reviewer or an imported table says are out now. The scheduler may not know."""
    current = outages.at(timezone.now()).exclude(kind=Outage.Kind.NEITHER)
    rows = current.values_list("node", "edited", "origins")
    return {node for node, edited, origins in rows if edited or origins == [OutageOrigin.TABLE]}


def excluded_nodes(cluster: Cluster) -> list[str]:
    faulty = unrepaired_faults().filter(cluster=cluster).values("node")
    draining = NodeAction.objects.pending().filter(cluster=cluster, kind=NodeAction.Kind.DRAIN).values("node")
    out = manually_out_of_service(Outage.objects.filter(cluster=cluster))
    offenders = cluster.repeat_offenders.filter(cleared_at=None).values("node")
    nodes = cluster.nodes.filter(Q(pk__in=faulty) | Q(pk__in=offenders) | Q(pk__in=draining) | Q(pk__among=out))
    # sbatch refuses a list with a name that Slurm does not know.
    if cluster.nodes.filter(listed=True).exists():
        nodes = nodes.filter(Q(retired_at=None) | Q(retired_at__gt=timezone.now()), listed=True)
    return sorted(nodes.values_list("name", flat=True))
