"""How much of a period the feeds behind the figures have covered."""

from collections.abc import Iterable, Sequence
from datetime import date, timedelta

from django.db.models import Max, Min

from ingest.models import Cluster
from reliability.figures.types import FeedCoverage
from reliability.figures.usage import JOB_FEEDS
from reliability.metrics.intervals import Interval, interval_between, midnight, share, union, utc_datetime
from reliability.pending_updates import is_updating

MIN_COVERAGE = 0.9
MAX_QUIET_FEEDS = 20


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
        self, periods: Sequence[Interval], days_with_jobs: Iterable[date], *, with_nodes: bool
    ) -> list[FeedCoverage]:
        days = [Interval(midnight(day, self._zone), midnight(day + timedelta(1), self._zone)) for day in days_with_jobs]
        heard = (day.within(Interval(day.start, self._jobs_until or 0)) for day in days)
        with_jobs = union([*self._in_contact, *heard])
        return [self._coverage(period, with_jobs, with_nodes=with_nodes) for period in periods]

    def _coverage(self, period: Interval, with_jobs: Sequence[Interval], *, with_nodes: bool) -> FeedCoverage:
        jobs = None if self._jobs_until is None else _covered_share(with_jobs, period)
        nodes = _covered_share(self._nodes, period) if self._nodes is not None and with_nodes else None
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
            quiet_feeds=[name for name, since in self._quiet if since < period.end] if with_nodes else [],
            updating=self._updating,
        )


def _covered_share(covered: Iterable[Interval], period: Interval) -> float:
    return min(1.0, share(sum(interval.within(period).seconds for interval in covered), period.seconds) or 0.0)
