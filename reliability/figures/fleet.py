"""The inventory and the outages that bear on a window."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from django.db.models import Case, Q, When

from ingest.models import Cluster
from reliability.figures.columns import Numbers, columns_of, is_among
from reliability.figures.downtime import Outages, Spells, capacity_by_period, repairs_by_period
from reliability.figures.faults import Faults
from reliability.figures.moments import at, open_ended
from reliability.metrics.capacity import KINDS, Capacity
from reliability.metrics.episodes import RELAPSE_SECONDS
from reliability.metrics.intervals import Interval
from reliability.metrics.repairs import Repairs
from reliability.models import Incident, Outage


def spells_of(cluster: Cluster) -> Spells:
    node, start, end, gpus = columns_of(cluster.service_spells.all(), "node", "start", "end", "gpus")
    order = np.lexsort((end, node))
    return Spells(node[order], -open_ended(-start[order]), open_ended(end[order]), gpus[order])


class Fleet:
    """`window` must not reach into the future. With a sub-domain, other faults count neither for nor against."""

    def __init__(self, cluster: Cluster, window: Interval, sub_domain: str = "") -> None:
        self._cluster, self._window, self._sub_domain = cluster, window, sub_domain

    def capacity(self, periods: Sequence[Interval]) -> list[Capacity]:
        return capacity_by_period(periods, self._spells, self._outages[0])

    def repairs(self, periods: Sequence[Interval]) -> list[Repairs]:
        return repairs_by_period(periods, self._spells, self._outages[0])

    @property
    def faults(self) -> Faults:
        (node, start, end, kind), incident = self._outages
        faults = Faults(node, start, end, incident, np.ones(len(node)))
        return faults.where((kind == KINDS.index(Outage.Kind.FAULT)) & ~np.isnan(incident))

    @cached_property
    def _outages(self) -> tuple[Outages, Numbers]:
        """With their incidents."""
        # An outage that ended just before the window can make a relapse of one inside it.
        reaching = Q(end=None) | Q(end__gte=at(self._window.start - RELAPSE_SECONDS))
        rows = self._cluster.outages.filter(reaching, start__lt=at(self._window.end))
        kind = Case(*(When(kind=name, then=place) for place, name in enumerate(KINDS)))
        columns = columns_of(rows, "node", "start", "end", kind, "incident")
        order = np.lexsort(columns[1::-1])  # by node and start, so that sums come out the same each time
        node, start, end, kinds, incident = (column[order] for column in columns)
        if self._sub_domain:
            own = is_among(incident, Incident.objects.filter(sub_domain=self._sub_domain))
            kinds[(kinds == KINDS.index(Outage.Kind.FAULT)) & ~own] = KINDS.index(Outage.Kind.NEITHER)
        return Outages(node, start, open_ended(end), kinds), incident

    @cached_property
    def _spells(self) -> Spells:
        return spells_of(self._cluster)
