"""The periods that the pages of figures show by default, and offer."""

from datetime import date
from typing import NamedTuple

from django.db.models import Max

from ingest.models import Cluster
from reliability.figures.scope import last_days
from reliability.metrics.intervals import Interval, day_of
from reliability.models import LedgerEntry
from webapp.figures.parameters import time_parameter

DEFAULT_DAYS = 28
PRESETS = {7: "7 days", 28: "4 weeks", 91: "13 weeks", 364: "Year"}


class PeriodChoice(NamedTuple):
    name: str
    start: str
    end: str
    current: bool


def last_day_shown(cluster: Cluster) -> date | None:
    """None for today. An imported history opens on its last days. With a feed it does not, so that silence shows."""
    if cluster.simulated:  # its history ends when it was loaded
        loaded = cluster.created_at.timestamp()
        return day_of(loaded, cluster.zone) if loaded < last_days(1, cluster.zone).start else None
    if cluster.feeds.exists():
        return None
    outages = cluster.outages.aggregate(Max("start"), Max("end")).values()
    times = [LedgerEntry.objects.filter(cluster=cluster).aggregate(at=Max("end"))["at"]]
    latest = max(filter(None, [*times, *(time.timestamp() for time in outages if time)]), default=None)
    return day_of(latest, cluster.zone) if latest and latest < last_days(7, cluster.zone).start else None


def default_window(cluster: Cluster) -> Interval:
    return last_days(DEFAULT_DAYS, cluster.zone, last_day_shown(cluster))


def period_choices(cluster: Cluster, window: Interval) -> list[PeriodChoice]:
    zone, last_day = cluster.zone, last_day_shown(cluster)
    return [
        PeriodChoice(name, time_parameter(period.start, zone), time_parameter(period.end, zone), period == window)
        for days, name in PRESETS.items()
        for period in [last_days(days, zone, last_day)]
    ]
