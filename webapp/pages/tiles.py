"""The headline tiles, and the last day of the window that they show by default."""

from datetime import date
from typing import NamedTuple

from django.db.models import Max

from ingest.models import Cluster
from reliability.figures.scope import last_days
from reliability.figures.types import Headlines
from reliability.metrics.intervals import Interval, day_of
from reliability.models import LedgerEntry
from webapp.figures.headlines import HeadlineText, headlines_of
from webapp.figures.numbers import percent
from webapp.figures.parameters import FigureLinks

MIN_RELATIVE_CHANGE = 0.0005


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


class HeadlineTile(NamedTuple):
    headline: HeadlineText
    link: str
    change: str  # against the period before; empty where the two cannot be compared
    tone: str


def tiles_of(now: Headlines, before: Headlines | None, links: FigureLinks, *, whole_fleet: bool) -> list[HeadlineTile]:
    window = Interval(now.start.timestamp(), now.end.timestamp())
    faults, losses = links.overlapping(window, failures="true"), links.overlapping(window)
    addresses = {"goodput": links.page("runs"), "mtbf": links.failures(window), "mttr": faults, "availability": faults}
    earlier = {one.key: one for one in headlines_of(before)} if before else {}
    shown = [one for one in headlines_of(now) if whole_fleet or one.key not in ("mttr", "availability")]
    return [HeadlineTile(one, addresses.get(one.key, losses), *change_of(one, earlier.get(one.key))) for one in shown]


def change_of(now: HeadlineText, before: HeadlineText | None) -> tuple[str, str]:
    if before is None or now.value is None or before.value is None or now.incomplete or before.incomplete:
        return "", "muted"
    rise = now.value - before.value
    if now.shown == before.shown or abs(rise) < MIN_RELATIVE_CHANGE * abs(before.value):
        return "As before", "muted"
    arrow, tone = "▲" if rise > 0 else "▼", "good" if (rise > 0) == now.higher_is_better else "bad"
    relative = f" {percent(abs(rise) / before.value, 0)}" if before.value and not now.shown.endswith("%") else ""
    return f"{arrow}{relative} from {before.shown}", tone
