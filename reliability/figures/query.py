"""The query for a cluster's figures in one window and scope, which pages, the API and reports all use."""

import time
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from statistics import fmean
from typing import Any, Literal

import numpy as np
from django.db.models import Q, QuerySet
from msgspec import structs

from ingest.models import Cluster
from reliability.figures.columns import Numbers, columns_of, falls_in
from reliability.figures.coverage import FeedHistory
from reliability.figures.downtime import FleetDowntime, ServiceColumns, episodes_among, service_columns, stored_outages
from reliability.figures.incidents import (
    IncidentTimes,
    Review,
    ScopeLosses,
    agreement_of,
    causes_of,
    counts_by_period,
    incident_times,
    incidents_in,
    losses_of,
    reviews_of,
    top_causes,
)
from reliability.figures.losses import LossReader, LossSizes
from reliability.figures.places import figures_by_place, incident_nodes, nodes_in
from reliability.figures.scope import WHOLE_CLUSTER, FiguresScope
from reliability.figures.targets import targets_of
from reliability.figures.types import (
    Cause,
    Cost,
    Figures,
    Headlines,
    Interruptions,
    JobGroup,
    Lost,
    Mtbf,
    PlaceFigures,
    SizeClass,
    TimeToResume,
)
from reliability.figures.usage import ChargedUsage, Sums, UsageReader, UsageTotals, jobs_heard_until, size_classes
from reliability.metrics.intervals import HOUR, Grain, Interval, midnight, period_index, split_window, utc_datetime
from reliability.metrics.ledger import Measure
from reliability.metrics.outages import Capacity, Repairs, ServiceHours, percentile
from reliability.metrics.rates import mean_time_between, mean_time_interval
from reliability.metrics.slowdowns import slowdown_key
from reliability.models import Incident, IncidentAttempt, NodeFault, RunResumption, Swap, Verdict
from reliability.models.incidents import SLOW_RANK
from reliability.runs.swaps import swap_incidents

JOB_GROUPINGS, PLACE_GROUPINGS = ("account", "user", "partition", "size"), ("rack", "block")
GROUPINGS = (*JOB_GROUPINGS, *PLACE_GROUPINGS)
MAX_GROUPS = 200
NO_CAPACITY, NO_REPAIRS = Capacity(ServiceHours(), ServiceHours(), 0.0), Repairs(None, None, None, 0, 0, None, None)
NO_GOODPUT, NO_INCIDENTS = UsageTotals().goodput, IncidentTimes(np.empty(0), np.empty(0), np.empty(0))


def groupings_for(scope: FiguresScope) -> tuple[str, ...]:
    """Nodes belong to no team, and jobs to no rack."""
    return PLACE_GROUPINGS if scope.has_place else GROUPINGS if scope.covers_nodes else JOB_GROUPINGS


class SharedFacts:
    """The facts that are the same for every window. They are kept no longer than the queries that share them."""

    def __init__(self, cluster: Cluster, scope: FiguresScope) -> None:
        self._cluster, self._scope = cluster, scope
        self.now = time.time()

    @cached_property
    def heard_until(self) -> float | None:
        return jobs_heard_until(self._cluster)

    @cached_property
    def feed_history(self) -> FeedHistory:
        return FeedHistory(self._cluster, self.heard_until, self.now)

    @cached_property
    def service(self) -> ServiceColumns:
        return service_columns(self._cluster)

    @cached_property
    def losses(self) -> ScopeLosses | None:
        """None unless some jobs are singled out."""
        return None if self._scope.covers_nodes else losses_of(self._scope)

    @cached_property
    def nodes(self) -> list[int] | None:
        """The nodes of the scope's rack or block, if it has one."""
        return nodes_in(self._cluster, self._scope) if self._scope.has_place else None

    @cached_property
    def incidents_here(self) -> Q:
        """The filter for the incidents that happened at those nodes."""
        if self.nodes is None:
            return Q()
        incidents, nodes = incident_nodes(self._cluster)
        return Q(pk__among=np.unique(incidents[np.isin(nodes, self.nodes)]).astype(int).tolist())

    @cached_property
    def attempts_here(self) -> Q:
        """The filter for rows with an `attempt_id`: the attempts that those incidents stopped or slowed."""
        if self.nodes is None:
            return Q()
        incidents = Incident.objects.filter(self.incidents_here)
        members = IncidentAttempt.objects.filter(incident__in=incidents).values_list("pk", "verdict__is_slowdown")
        slowed = NodeFault.objects.filter(incident__in=incidents, symptom=SLOW_RANK).values_list("attempt", flat=True)
        swapped = swap_incidents(Swap.objects.filter(fault__incident__in=incidents))
        keys = {slowdown_key(pk) if is_slowdown else pk for pk, is_slowdown in members}
        return Q(attempt_id__among=keys.union(map(slowdown_key, slowed), swapped))


class FiguresQuery:
    """Reads each kind of fact once, however many figures are asked for. `lists` shows the same facts as rows."""

    def __init__(
        self,
        cluster: Cluster,
        window: Interval,
        scope: FiguresScope = WHOLE_CLUSTER,
        first: "FiguresQuery | None" = None,
    ) -> None:
        scope = scope.on(cluster.pk)
        self.cluster, self.window, self.scope = cluster, window, scope
        self._first: FiguresQuery | None = first
        self._shared: SharedFacts = first._shared if first else SharedFacts(cluster, scope)
        self.now: float = self._shared.now
        self.elapsed = self._past(window)
        self._sums: dict[tuple[str, ...], Sums] = {}

    def during(self, window: Interval) -> "FiguresQuery":
        """The same query for another window. It reuses what the first query reads, so begin with the widest."""
        return FiguresQuery(self.cluster, window, self.scope, self._first or self)

    def figures(self, grain: Grain | None = None, by: str = "", *, with_causes: bool = True) -> Figures:
        return Figures(
            **structs.asdict(self.headlines()),
            cluster=self.cluster.name,
            timezone=self.cluster.timezone,
            episodes=self.episodes(),
            causes=top_causes(self.causes) if with_causes else [],
            by_size=self.by_size(),
            agreement=agreement_of(self.reviews),
            losses_by_cause=self.losses.by_cause() if with_causes else None,
            scope=self.scope,
            targets=targets_of(self.cluster, self.scope),
            trend=self.trend(grain) if grain else None,
            groups=self.groups(by) if by in JOB_GROUPINGS else None,
            places=self.places(by) if by in PLACE_GROUPINGS else None,
        )

    def job_figures(self) -> Figures:
        """Only the causes, and what jobs did and lost. It is cheaper, since it counts no failures and no outages."""
        return Figures(
            **structs.asdict(self._headlines([self.window], jobs_only=True)[0]),
            cluster=self.cluster.name,
            timezone=self.cluster.timezone,
            episodes=0,
            causes=top_causes(self.causes),
            by_size=[],
            agreement=[],
            losses_by_cause=self.losses.by_cause(),
            scope=self.scope,
        )

    def headlines(self) -> Headlines:
        return self._whole_window

    def split_at(self, *midnights: float) -> list[Headlines]:
        edges = (self.window.start, *midnights, self.window.end)
        return self._headlines([Interval(*ends) for ends in pairwise(edges)])

    def interruptions(self) -> Interruptions:
        """Only the interruption counts. This is cheaper than `headlines`, because it reads no outages."""
        return self.usage_by()[()].interruptions

    def episodes(self) -> int:
        failures = self.incidents.failure_ids
        return episodes_among(failures, self.fleet.faults) if self.scope.covers_nodes else len(failures)

    def by_size(self) -> list[SizeClass]:
        return size_classes({size: totals for (size,), totals in self.usage_by("size").items()})

    def trend(self, grain: Grain) -> list[Headlines]:
        return self._headlines(split_window(self.window, grain, self.cluster.zone))

    def groups(self, by: str) -> list[JobGroup]:
        """The figures by partition, account, user or size, the largest group first."""
        sums = sorted(self.usage_by(by).items(), key=lambda pair: (-pair[1].hours(Measure.ALLOCATED), pair[0]))
        return [_group(str(name), totals) for (name,), totals in sums[:MAX_GROUPS]]

    def all_jobs(self) -> JobGroup:
        return _group("", self.usage_by()[()])

    def places(self, by: str) -> list[PlaceFigures]:
        return figures_by_place(self.cluster, by, self.fleet, self.incidents.failure_ids)

    def usage_by(self, *names: str) -> dict[tuple[Any, ...], UsageTotals]:
        totals: dict[tuple[Any, ...], UsageTotals] = defaultdict(UsageTotals)
        # The sums by size cost no more than the total, and most pages want both.
        for key, amounts in self._sums_by(*(names or ["size"])).items():
            totals[key[: len(names)]].add(key[-1], amounts)
        return totals

    def checkpoint_hours(self) -> list[float]:
        """The GPU-hours of each day on which a checkpoint was saved."""
        return self._usage.checkpoint_hours()

    def incident_costs(self, chosen: Q) -> tuple[Numbers, Numbers]:
        """The ids of the chosen ones of the incidents that the figures count, and what each cost in this scope."""
        incidents = self._counted_incidents.filter(chosen)
        if (losses := self._shared.losses) is None:
            ids, costs = columns_of(incidents, "pk", "gpu_hours_lost")
            return ids, costs
        (ids,) = columns_of(losses.narrowed(incidents), "pk")
        hit, costs = losses.among(ids)
        return ids[hit], costs

    @property
    def is_nowhere(self) -> bool:
        """Whether the scope names a rack or block that has no node."""
        return self._shared.nodes == []

    @property
    def service(self) -> ServiceColumns:
        """Of all the cluster's nodes."""
        return self._shared.service

    @property
    def exposure(self) -> float | None:
        """The GPU-hours that MTBF divides by the failures."""
        capacity = self.fleet.capacity if self.scope.covers_nodes else NO_CAPACITY
        return _mtbf(0, capacity, self.usage_by()[()], self.elapsed).exposure_gpu_hours

    @cached_property
    def incidents(self) -> IncidentTimes:
        if wider := self._wider:
            return wider.incidents.during(self.window)
        return incident_times(self._counted_incidents, self._shared.losses)

    @cached_property
    def causes(self) -> list[Cause]:
        return causes_of(self._counted_incidents, self._shared.losses)

    @cached_property
    def reviews(self) -> list[Review]:
        verdicts = Verdict.objects.filter(self.scope.job_filter(), self._shared.attempts_here, cluster=self.cluster)
        return reviews_of(verdicts, self.window, self.scope.sub_domain)

    @cached_property
    def losses(self) -> LossReader:
        return LossReader(self.cluster, self.window, self._own_attempts)

    @cached_property
    def loss_sizes(self) -> LossSizes:
        return self.losses.sizes()

    @property
    def resumptions(self) -> QuerySet[RunResumption]:
        return RunResumption.objects.filter(
            self._own_attempts, cluster=self.cluster, at__gte=self.window.start, at__lt=self.window.end
        )

    @cached_property
    def resumes(self) -> tuple[Numbers, Numbers]:
        """The sorted times at which runs resumed, and the seconds that each took."""
        if wider := self._wider:
            moments, seconds = wider.resumes
            return moments[inside := falls_in(self.window, moments)], seconds[inside]
        moments, seconds = columns_of(self.resumptions, "at", "seconds")
        return np.sort(moments), seconds[np.argsort(moments)]

    @cached_property
    def fleet(self) -> FleetDowntime:
        if wider := self._wider:
            return wider.fleet.during(self.elapsed)
        stored = stored_outages(self.cluster, self.elapsed, self.scope.sub_domain, self._shared.nodes)
        return FleetDowntime(self.elapsed, self.service, stored, self._shared.nodes)

    @property
    def _wider(self) -> "FiguresQuery | None":
        """The first query, if its rows include all of this one's."""
        first = self._first
        return (
            first if first and first.elapsed.holds(self.window.start) and self.window.end <= first.window.end else None
        )

    @cached_property
    def _whole_window(self) -> Headlines:
        return self._headlines([self.window])[0]

    def _headlines(self, periods: Sequence[Interval], *, jobs_only: bool = False) -> list[Headlines]:
        """`periods` must fill the window, and may be split only at midnights."""
        sums, zone = [UsageTotals() for _ in periods], self.cluster.zone
        if len(periods) == 1:
            sums = [self.usage_by()[()]]
        else:
            for (day, sub_domain), amounts in self._sums_by("day").items():
                sums[period_index(midnight(day, zone), periods)].add(sub_domain, amounts)
        incidents = NO_INCIDENTS if jobs_only else self.incidents
        failures = counts_by_period(periods, incidents.failures)
        unexplained = counts_by_period(periods, incidents.unexplained)
        moments, seconds = self.resumes
        resumes = np.split(seconds / HOUR, np.searchsorted(moments, [period.start for period in periods[1:]]))
        past, with_nodes = list(map(self._past, periods)), self.scope.covers_nodes and not jobs_only
        capacities = self.fleet.capacities(past) if with_nodes else [NO_CAPACITY] * len(past)
        repairs = self.fleet.repairs(past) if with_nodes else [NO_REPAIRS] * len(past)
        coverage = self._shared.feed_history.coverage(past, self._usage.days_with_jobs, with_nodes=with_nodes)
        headlines = []
        for index, period in enumerate(periods):
            ran = coverage[index].jobs if self.scope.has_place else sums[index].hours(Measure.ALLOCATED)
            lost = _lost(sums[index], capacities[index], jobs_ran=bool(ran))
            headline = Headlines(
                start=utc_datetime(period.start),
                end=utc_datetime(period.end),
                failures=failures[index],
                unexplained=unexplained[index],
                availability=capacities[index].availability,
                mtbf=_mtbf(failures[index], capacities[index], sums[index], past[index]),
                mttr=repairs[index],
                time_to_resume=summarise_durations(resumes[index].tolist()),
                goodput=NO_GOODPUT if self.scope.has_place else sums[index].goodput,  # jobs span racks
                gpu_hours_lost=lost,
                cost=cost_of(self.cluster, lost.jobs, lost.capacity),
                interruptions=sums[index].interruptions,
                coverage=coverage[index],
            )
            headlines.append(headline)
        return headlines

    def _past(self, period: Interval) -> Interval:
        """The part of a period that has passed, since future hours are not uptime."""
        return period.within(Interval(period.start, self.now))

    def _sums_by(self, *names: str) -> Sums:
        if names not in self._sums:
            self._sums[names] = (self._charged_usage if self.scope.has_place else self._usage).by(*names)
        return self._sums[names]

    @cached_property
    def _usage(self) -> UsageReader:
        return UsageReader(self.cluster, self.window, self.scope, self._shared.heard_until, self.now)

    @cached_property
    def _charged_usage(self) -> ChargedUsage:
        return ChargedUsage(self.losses.ledger_entries(), self.window, self.cluster.zone)

    @property
    def _own_attempts(self) -> Q:
        """The filter for the loss entries and resumptions of this scope."""
        scope = self.scope
        return scope.rollup_filter() & scope.sub_domain_filter() & self._shared.attempts_here

    @property
    def _counted_incidents(self) -> QuerySet[Incident]:
        return incidents_in(self.cluster, self.window).filter(
            self.scope.sub_domain_filter(), self._shared.incidents_here
        )


def summarise_durations(hours: list[float]) -> TimeToResume:
    hours.sort()
    return TimeToResume(fmean(hours) if hours else None, percentile(hours, 0.5), percentile(hours, 0.9), len(hours))


def _group(name: str, totals: UsageTotals) -> JobGroup:
    return JobGroup(name, totals.goodput, sum(totals.lost_hours.values()), totals.interruptions)


def _mtbf(failures: int, capacity: Capacity, sums: UsageTotals, period: Interval) -> Mtbf:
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


def _lost(sums: UsageTotals, capacity: Capacity, *, jobs_ran: bool) -> Lost:
    by_sub_domain, nodes = sums.lost_hours, capacity.gpu_hours
    ran = jobs_ran or bool(by_sub_domain)
    return Lost(
        jobs=sum(by_sub_domain.values(), 0.0) if ran else None,
        estimated=sums.hours(Measure.ESTIMATED) if ran else None,
        jobs_by_sub_domain=by_sub_domain,
        capacity=nodes.fault if nodes.in_service else None,
        planned=nodes.planned if nodes.in_service else None,
    )


def cost_of(cluster: Cluster, jobs: float | None = None, capacity: float | None = None) -> Cost | None:
    """The cluster's price, and what these GPU-hours are worth at it. None if it has no price."""
    if (price := cluster.gpu_hour_price) is None:
        return None
    return Cost(cluster.currency, price, jobs and jobs * price, capacity and capacity * price)
