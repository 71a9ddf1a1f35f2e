"""The figures of one cluster, window and scope. Pages, the API, reports and metrics all come through here."""

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from statistics import fmean
from typing import Any, Literal

import numpy as np
from msgspec import structs

from ingest.models import Cluster
from reliability.figures.columns import Numbers, columns_of
from reliability.figures.coverage import Hearsay
from reliability.figures.faults import episodes_among
from reliability.figures.fleet import Fleet
from reliability.figures.judgements import Begun, agreement_in, begun_in, causes_of, counts_in
from reliability.figures.moments import at
from reliability.figures.scope import EVERYTHING, Scope
from reliability.figures.sums import Sums, size_classes
from reliability.figures.types import Cost, Figures, Group, Headlines, Interruptions, Lost, Mtbf, TimeToResume
from reliability.figures.usage import Amounts, Usage
from reliability.metrics.capacity import Capacity, Hours
from reliability.metrics.intervals import HOUR, Interval
from reliability.metrics.ledger import Measure
from reliability.metrics.periods import Grain, cut, index_of, midnight
from reliability.metrics.rates import mean_time_between, mean_time_interval
from reliability.metrics.repairs import Repairs, percentile
from reliability.models import Resume

GROUPINGS = ("partition", "account", "user", "size")
MOST_GROUPS = 200
NO_CAPACITY, NO_REPAIRS = Capacity(Hours(), Hours(), 0.0), Repairs(None, None, None, 0, 0, None, None)


class Reckoning:
    """It reads each kind of fact once, however many figures are asked of it."""

    def __init__(self, cluster: Cluster, window: Interval, scope: Scope = EVERYTHING) -> None:
        self.cluster, self.window, self.scope = cluster, window, scope
        self._now = time.time()
        self._usage = Usage(cluster, window, self._now)
        self._fleet = Fleet(cluster, self._past(window), scope.sub_domain)

    def figures(self, grain: Grain | None = None, by: str = "") -> Figures:
        failures = np.concatenate([[], *(one.ids[one.are_failures] for one in self._begun)])
        return Figures(
            **structs.asdict(self.headlines()),
            cluster=self.cluster.name,
            timezone=self.cluster.timezone,
            episodes=episodes_among(failures, self._fleet.faults) if self.scope.is_whole_fleet else len(failures),
            causes=causes_of(self._begun),
            by_size=size_classes(self._sums_by("size")),
            agreement=agreement_in(self.cluster, self.window, self.scope),
            trend=self.trend(grain) if grain else None,
            groups=self.groups(by) if by else None,
        )

    def headlines(self) -> Headlines:
        return self._headlines([self.window])[0]

    def split_at(self, *midnights: float) -> list[Headlines]:
        edges = (self.window.start, *midnights, self.window.end)
        return self._headlines([Interval(*ends) for ends in pairwise(edges)])

    def interruptions(self) -> Interruptions:
        """For those who need nothing else: it reads no outages."""
        sums = Sums()
        for (sub_domain,), amounts in self._usage.by(self.scope, "sub_domain").items():
            sums.add(sub_domain, amounts)
        return sums.interruptions

    def trend(self, grain: Grain) -> list[Headlines]:
        return self._headlines(cut(self.window, grain, self.cluster.zone))

    def groups(self, by: str) -> list[Group]:
        """The largest first."""
        sums = sorted(self._sums_by(by).items(), key=lambda pair: (-pair[1].hours(Measure.ALLOCATED), pair[0]))
        return [
            Group(str(name), own.goodput, sum(own.lost_hours.values()), own.interruptions)
            for name, own in sums[:MOST_GROUPS]
        ]

    def _headlines(self, periods: Sequence[Interval]) -> list[Headlines]:
        """`periods` fill the window, and are cut only at midnights."""
        sums = [Sums() for _ in periods]
        for (day, sub_domain), amounts in self._daily.items():
            sums[index_of(midnight(day, self.cluster.zone), periods)].add(sub_domain, amounts)
        failures, others = counts_in(periods, self._begun)
        moments, seconds = self._resumes
        resumes = np.split(seconds / HOUR, np.searchsorted(moments, [period.start for period in periods[1:]]))
        past, whole = list(map(self._past, periods)), self.scope.is_whole_fleet
        capacities = self._fleet.capacity(past) if whole else [NO_CAPACITY] * len(past)
        repairs = self._fleet.repairs(past) if whole else [NO_REPAIRS] * len(past)
        headlines = []
        for index, period in enumerate(periods):
            lost = _lost(sums[index], capacities[index])
            one = Headlines(
                start=at(period.start),
                end=at(period.end),
                failures=failures[index],
                unexplained=others[index],
                availability=capacities[index].availability,
                mtbf=_mtbf(failures[index], capacities[index], sums[index], past[index]),
                mttr=repairs[index],
                time_to_resume=_time_to_resume(resumes[index].tolist()),
                goodput=sums[index].goodput,
                gpu_hours_lost=lost,
                cost=_cost(self.cluster, lost),
                interruptions=sums[index].interruptions,
                coverage=self._hearsay.coverage(past[index], whole_fleet=whole),
            )
            headlines.append(one)
        return headlines

    def _past(self, period: Interval) -> Interval:
        """Nodes have not yet been up for the hours that are still to come."""
        return period.within(Interval(period.start, self._now))

    def _sums_by(self, name: str) -> dict[Any, Sums]:
        sums: dict[Any, Sums] = defaultdict(Sums)
        for (value, sub_domain), amounts in self._usage.by(self.scope, name, "sub_domain").items():
            sums[value].add(sub_domain, amounts)
        return sums

    @cached_property
    def _daily(self) -> dict[tuple[Any, ...], Amounts]:
        return self._usage.by(self.scope, "day", "sub_domain")

    @cached_property
    def _begun(self) -> list[Begun]:
        return begun_in(self.cluster, self.window, self.scope)

    @cached_property
    def _resumes(self) -> tuple[Numbers, Numbers]:
        """When each was, in order, and how long it took."""
        rows = Resume.objects.filter(self.scope.of_slices(), self.scope.of_sub_domain(), cluster=self.cluster)
        moments, seconds = columns_of(rows.filter(at__gte=self.window.start, at__lt=self.window.end), "at", "seconds")
        return np.sort(moments), seconds[np.argsort(moments)]

    @cached_property
    def _hearsay(self) -> Hearsay:
        daily = self._daily if self.scope.is_whole_fleet else self._usage.by(EVERYTHING, "day")
        return Hearsay(self.cluster, {key[0] for key in daily}, self._usage.heard_until, self._now)


def _mtbf(failures: int, capacity: Capacity, sums: Sums, period: Interval) -> Mtbf:
    basis: Literal["in_service", "allocated"]
    if gpus := capacity.mean_gpus:
        basis, exposure = "in_service", capacity.gpu_hours.up
    elif exposure := sums.hours(Measure.ALLOCATED):
        basis, gpus = "allocated", exposure / (period.seconds / HOUR) if period.seconds else None
    else:
        return Mtbf(None, None, None, None, None)
    gpu_hours = mean_time_between(exposure, failures)
    cluster_hours = gpu_hours / gpus if gpu_hours and gpus else None
    return Mtbf(gpu_hours, cluster_hours, mean_time_interval(exposure, failures), basis, exposure)


def _time_to_resume(hours: list[float]) -> TimeToResume:
    hours.sort()
    return TimeToResume(fmean(hours) if hours else None, percentile(hours, 0.5), percentile(hours, 0.9), len(hours))


def _lost(sums: Sums, capacity: Capacity) -> Lost:
    by_sub_domain, nodes = sums.lost_hours, capacity.gpu_hours
    ran = bool(by_sub_domain or sums.hours(Measure.ALLOCATED))
    return Lost(
        jobs=sum(by_sub_domain.values(), 0.0) if ran else None,
        estimated=sums.hours(Measure.ESTIMATED) if ran else None,
        jobs_by_sub_domain=by_sub_domain,
        capacity=nodes.fault if nodes.in_service else None,
        planned=nodes.planned if nodes.in_service else None,
    )


def _cost(cluster: Cluster, lost: Lost) -> Cost | None:
    if (price := cluster.gpu_hour_price) is None:
        return None
    jobs, capacity = (None if hours is None else hours * price for hours in (lost.jobs, lost.capacity))
    return Cost(cluster.currency, price, jobs, capacity)
