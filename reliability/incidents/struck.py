"""The incidents that struck some attempts: by stopping or slowing them, or by a swap to a spare."""

from typing import Any

from django.db.models import Exists, OuterRef, QuerySet

from reliability.models import IncidentAttempt, NodeFault, Swap


def swap_faults(attempts: QuerySet[Any]) -> QuerySet[NodeFault]:
    """`attempts` are any rows whose key is an attempt's id. Swaps are few, so each one looks its attempt up."""
    swaps = Swap.objects.filter(Exists(attempts.filter(pk=OuterRef("attempt"))))
    return NodeFault.objects.filter(swap__in=swaps, incident__isnull=False)


def incidents_striking(attempts: QuerySet[IncidentAttempt]) -> QuerySet[Any, Any]:
    """Their ids, as a subquery."""
    stopped = attempts.filter(incident__isnull=False).values("incident").order_by()
    return stopped.union(swap_faults(attempts).values("incident").order_by(), all=True)
