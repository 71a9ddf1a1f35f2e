"""The formatting of numbers, durations, prices and periods."""

from datetime import date, datetime, time, timedelta, tzinfo

from reliability.figures.types import Cost
from reliability.metrics.intervals import Interval, utc_datetime
from reliability.metrics.ledger import gpus_in

UNKNOWN = "n/a"


def number(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.{1 if abs(value) >= 1 else 2}f}".rstrip("0").removesuffix(".")


def percent(value: float | None, digits: int = 1) -> str:
    return UNKNOWN if value is None else f"{value:.{digits}%}"


def availability(share: float | None) -> str:
    return percent(share, 2)


def format_hours(hours: float | None) -> str:
    if hours is None:
        return UNKNOWN
    if hours < 1 / 60:
        return f"{number(hours * 3600)} s"
    return f"{number(hours * 60)} min" if hours < 1 else f"{number(hours)} h"


def gpu_hours(value: float | None) -> str:
    return UNKNOWN if value is None else f"{number(value)} GPU-hours"


def money(amount: float | None, currency: str) -> str:
    return UNKNOWN if amount is None else f"{amount:,.0f} {currency}"


def price_of(hours: float, cost: Cost | None) -> str:
    """The price of some GPU-hours, or an empty string if the cluster has no price."""
    return money(hours * cost.gpu_hour_price, cost.currency) if cost else ""


def bounds(interval: tuple[float, float | None] | None) -> str:
    if interval is None:
        return UNKNOWN
    low, high = interval
    return f"at least {number(low)}" if high is None else f"{number(low)} to {number(high)}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def size_name(size: int) -> str:
    gpus = gpus_in(size)
    return f"{gpus[0]:,} to {gpus[-1]:,} GPUs" if size else "No GPUs"


def period_name(start: datetime, end: datetime, zone: tzinfo) -> str:
    """A period's name. A period of whole days is named by its first and its last day, as people do."""
    start, end = start.astimezone(zone), end.astimezone(zone)
    if start.time() != time() or end.time() != time():
        return f"{time_name(start, zone, end.year)} to {dated_time_name(end, zone)}"
    return days_name(start.date(), (end - timedelta(1)).date())


def days_name(first: date, last: date) -> str:
    year = "" if first.year == last.year else f" {first.year}"
    until = f"{last.day} {last:%b %Y}"
    return until if first == last else f"{first.day} {first:%b}{year} to {until}"


def window_name(window: Interval, zone: tzinfo) -> str:
    return period_name(utc_datetime(window.start), utc_datetime(window.end), zone)


def dated_time_name(moment: datetime, zone: tzinfo) -> str:
    """Always with the year, for text that is kept."""
    local = moment.astimezone(zone)
    return f"{local.day} {local:%b %Y %H:%M}"


def zoned_time_name(moment: datetime, zone: tzinfo) -> str:
    """For a message, which may be read anywhere."""
    return f"{dated_time_name(moment, zone)} {moment.astimezone(zone):%Z}"


def time_name(moment: datetime, zone: tzinfo, year: int | None = None) -> str:
    """The year is left out if it is `year`, which by default is this one."""
    local = moment.astimezone(zone)
    shown_year = "" if local.year == (year or datetime.now(zone).year) else f" {local.year}"
    return f"{local.day} {local:%b}{shown_year} {local:%H:%M}"
