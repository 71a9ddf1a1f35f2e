"""The query for a cluster's figures in one window and scope, which pages, the API and reports all use."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from functools import cached_property
from itertools import pairwise
from statistics import fmean
from typing import Any, Literal

import numpy as np
from django.db.models import Max, Min
from msgspec import structs

from ingest.models import Cluster
from reliability.figures.columns import Numbers, columns_of
from reliability.figures.downtime import FleetDowntime, ServiceColumns, episodes_among, service_columns
from reliability.figures.incidents import (
    CauseIncidents,
    ScopeLosses,
    agreement_in,
    counts_by_period,
    incidents_by_cause,
    incidents_in,
    losses_of,
    scope_incidents_by_cause,
    top_causes,
)
from reliability.figures.scope import WHOLE_CLUSTER, FiguresScope
from reliability.figures.types import (
    Cost,
    FeedCoverage,
    Figures,
    Headlines,
    Interruptions,
    JobGroup,
    Lost,
    Mtbf,
    TimeToResume,
)
from reliability.figures.usage import JOB_FEEDS, Amounts, UsageReader, UsageTotals, jobs_heard_until, size_classes
from reliability.metrics.intervals import (
    HOUR,
    Grain,
    Interval,
    interval_between,
    midnight,
    period_index,
    share,
    split_window,
    union,
    utc_datetime,
)
from reliability.metrics.ledger import Measure
from reliability.metrics.outages import Capacity, Repairs, ServiceHours, percentile
from reliability.metrics.rates import mean_time_between, mean_time_interval
from reliability.models import RunResumption
from reliability.pending_updates import is_updating

MIN_COVERAGE = 0.9
MAX_QUIET_FEEDS = 20

GROUPINGS = ("partition", "account", "user", "size")
MAX_GROUPS = 200
NO_CAPACITY, NO_REPAIRS = Capacity(ServiceHours(), ServiceHours(), 0.0), Repairs(None, None, None, 0, 0, None, None)


class FeedHistory:
    """The times that a cluster's job and node feeds have covered. A dead feed must not look like a good week."""

    def __init__(self, cluster: Cluster, jobs_until: float | None, now: float) -> None:
        # A collector resumes from its cursor, so once it is back in contact it has missed nothing.
        in_contact = [
            Interval(feed.first_contact.timestamp(), feed.last_contact.timestamp() if feed.state == "quiet" else now)
            for feed in cluster.feeds.filter(kind__in=JOB_FEEDS)
        ]
        self._in_contact, self._jobs_until, self._zone = in_contact, jobs_until, cluster.zone
        # Outages are too rare to prove each day, so they cover the time from the first known outage to the last.
        outages = cluster.outages.aggregate(Min("start"), Max("start"), Max("end"))
        snapshots = cluster.snapshots.aggregate(Min("taken_at"), Max("taken_at"))
        times = [time for time in (*outages.values(), *snapshots.values()) if time]
        self._nodes = union([interval_between(min(times), max(times)), *in_contact]) if times else None
        quiet = cluster.feeds.filter(quiet_at__lt=utc_datetime(now)).order_by("quiet_at", "name")[:MAX_QUIET_FEEDS]
        # The simulated cluster's quiet feed is only an example, and none of its data is missing.
        self._quiet = [] if cluster.simulated else [(feed.name, feed.last_contact.timestamp()) for feed in quiet]
        self._updating = is_updating(cluster)

    def coverage(
        self, periods: Sequence[Interval], days_with_jobs: Iterable[date], *, whole_fleet: bool
    ) -> list[FeedCoverage]:
        days = [Interval(midnight(day, self._zone), midnight(day + timedelta(1), self._zone)) for day in days_with_jobs]
        heard = (day.within(Interval(day.start, self._jobs_until or 0)) for day in days)
        with_jobs = union([*self._in_contact, *heard])
        return [self._coverage(period, with_jobs, whole_fleet=whole_fleet) for period in periods]

    def _coverage(self, period: Interval, with_jobs: Sequence[Interval], *, whole_fleet: bool) -> FeedCoverage:
        jobs = None if self._jobs_until is None else _covered_share(with_jobs, period)
        nodes = _covered_share(self._nodes, period) if self._nodes is not None and whole_fleet else None
        known = [part for part in (jobs, nodes) if part is not None]
        coverage_by_figure = {
            "goodput": jobs,
            "time_to_resume": jobs,
            "mttr": nodes,
            "availability": nodes,
            **dict.fromkeys(("failures", "mtbf", "gpu_hours_lost"), min(known, default=None)),
        }
        return FeedCoverage(
            jobs=jobs,
            nodes=nodes,
            incomplete=sorted(name for name, covered in coverage_by_figure.items() if (covered or 0) < MIN_COVERAGE),
            quiet_feeds=[name for name, since in self._quiet if since < period.end] if whole_fleet else [],
            updating=self._updating,
        )


class SharedFacts:
    """The facts that are the same for every window. They are kept no longer than the queries that share them."""

    def __init__(self, cluster: Cluster, scope: FiguresScope) -> None:
        self._cluster, self._scope = cluster, scope
        self.now, self.heard_until = time.time(), jobs_heard_until(cluster)

    @cached_property
    def feed_history(self) -> FeedHistory:
        return FeedHistory(self._cluster, self.heard_until, self.now)

    @cached_property
    def service(self) -> ServiceColumns:
        return service_columns(self._cluster)

    @cached_property
    def losses(self) -> ScopeLosses:
        return losses_of(self._scope)


class FiguresQuery:
    """Reads each kind of fact once, however many figures are asked for."""

    def __init__(
        self, cluster: Cluster, window: Interval, scope: FiguresScope = WHOLE_CLUSTER, shared: SharedFacts | None = None
    ) -> None:
        self.cluster, self.window, self.scope = cluster, window, scope
        self._shared = shared or SharedFacts(cluster, scope)
        self._usage = UsageReader(cluster, window, self._shared.heard_until, self._shared.now)

    def during(self, window: Interval) -> "FiguresQuery":
        """The same query for another window. It does not read again what the two have in common."""
        return FiguresQuery(self.cluster, window, self.scope, self._shared)

    def figures(self, grain: Grain | None = None, by: str = "") -> Figures:
        failures = np.concatenate([[], *(group.ids for group in self._incidents if group.are_failures)])
        return Figures(
            **structs.asdict(self.headlines()),
            cluster=self.cluster.name,
            timezone=self.cluster.timezone,
            episodes=episodes_among(failures, self._fleet.faults) if self.scope.is_whole_fleet else len(failures),
            causes=top_causes(self._incidents),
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
        """Only the interruption counts. This is cheaper than `headlines`, because it reads no outages."""
        sums = UsageTotals()
        for (sub_domain,), amounts in self._usage.by(self.scope, "sub_domain").items():
            sums.add(sub_domain, amounts)
        return sums.interruptions

    def trend(self, grain: Grain) -> list[Headlines]:
        return self._headlines(split_window(self.window, grain, self.cluster.zone))

    def groups(self, by: str) -> list[JobGroup]:
        """The figures by partition, account, user or size, the largest group first."""
        sums = sorted(self._sums_by(by).items(), key=lambda pair: (-pair[1].hours(Measure.ALLOCATED), pair[0]))
        return [
            JobGroup(str(name), totals.goodput, sum(totals.lost_hours.values()), totals.interruptions)
            for name, totals in sums[:MAX_GROUPS]
        ]

    def _headlines(self, periods: Sequence[Interval]) -> list[Headlines]:
        """`periods` must fill the window, and may be split only at midnights."""
        sums = [UsageTotals() for _ in periods]
        for (day, sub_domain), amounts in self._daily.items():
            sums[period_index(midnight(day, self.cluster.zone), periods)].add(sub_domain, amounts)
        failures, unexplained = counts_by_period(periods, self._incidents)
        moments, seconds = self._resumes
        resumes = np.split(seconds / HOUR, np.searchsorted(moments, [period.start for period in periods[1:]]))
        past, whole_fleet = list(map(self._past, periods)), self.scope.is_whole_fleet
        capacities = self._fleet.capacity(past) if whole_fleet else [NO_CAPACITY] * len(past)
        repairs = self._fleet.repairs(past) if whole_fleet else [NO_REPAIRS] * len(past)
        coverage = self._shared.feed_history.coverage(past, self._usage.days_with_jobs, whole_fleet=whole_fleet)
        headlines = []
        for index, period in enumerate(periods):
            lost = _lost(sums[index], capacities[index])
            headline = Headlines(
                start=utc_datetime(period.start),
                end=utc_datetime(period.end),
                failures=failures[index],
                unexplained=unexplained[index],
                availability=capacities[index].availability,
                mtbf=_mtbf(failures[index], capacities[index], sums[index], past[index]),
                mttr=repairs[index],
                time_to_resume=_time_to_resume(resumes[index].tolist()),
                goodput=sums[index].goodput,
                gpu_hours_lost=lost,
                cost=_cost(self.cluster, lost),
                interruptions=sums[index].interruptions,
                coverage=coverage[index],
            )
            headlines.append(headline)
        return headlines

    def _past(self, period: Interval) -> Interval:
        """The part of a period that has passed, since future hours are not uptime."""
        return period.within(Interval(period.start, self._shared.now))

    def _sums_by(self, name: str) -> dict[Any, UsageTotals]:
        sums: dict[Any, UsageTotals] = defaultdict(UsageTotals)
        for (value, sub_domain), amounts in self._usage.by(self.scope, name, "sub_domain").items():
            sums[value].add(sub_domain, amounts)
        return sums

    @cached_property
    def _daily(self) -> dict[tuple[Any, ...], Amounts]:
        return self._usage.by(self.scope, "day", "sub_domain")

    @cached_property
    def _incidents(self) -> list[CauseIncidents]:
        incidents = incidents_in(self.cluster, self.window).filter(self.scope.sub_domain_filter())
        if self.scope.is_whole_fleet:
            return incidents_by_cause(incidents)
        return scope_incidents_by_cause(incidents, self._shared.losses)

    @cached_property
    def _resumes(self) -> tuple[Numbers, Numbers]:
        """The sorted times at which runs resumed, and the seconds that each took."""
        in_scope = self.scope.rollup_filter() & self.scope.sub_domain_filter()
        rows = RunResumption.objects.filter(in_scope, cluster=self.cluster)
        moments, seconds = columns_of(rows.filter(at__gte=self.window.start, at__lt=self.window.end), "at", "seconds")
        return np.sort(moments), seconds[np.argsort(moments)]

    @cached_property
    def _fleet(self) -> FleetDowntime:
        return FleetDowntime(self.cluster, self._past(self.window), self._shared.service, self.scope.sub_domain)


def _covered_share(covered: Iterable[Interval], period: Interval) -> float:
    return min(1.0, share(sum(interval.within(period).seconds for interval in covered), period.seconds) or 0.0)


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


def _time_to_resume(hours: list[float]) -> TimeToResume:
    hours.sort()
    return TimeToResume(fmean(hours) if hours else None, percentile(hours, 0.5), percentile(hours, 0.9), len(hours))


def _lost(sums: UsageTotals, capacity: Capacity) -> Lost:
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
