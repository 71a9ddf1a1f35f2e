"""Calendar days, by which node evidence is indexed. They only narrow the search: the engine compares the times."""

from datetime import date, timedelta
from typing import NamedTuple

from attribution.times import EPOCH, PLACEHOLDER_YEAR, TimeBasis, Timestamp

_MAX_SECONDS = 7000 * 365 * 86400


class DayRange(NamedTuple):
    """Both ends are included."""

    first: date
    last: date

    def holds(self, day: date) -> bool:
        return self.first <= day <= self.last

    @property
    def is_yearless(self) -> bool:
        return self.first.year == PLACEHOLDER_YEAR

    def in_year(self, year: int) -> "DayRange":
        return DayRange(_in_year(self.first, year), _in_year(self.last, year))

    def without_year(self) -> list["DayRange"]:
        if (self.last - self.first).days >= 365:
            return _wrapped(date(PLACEHOLDER_YEAR, 1, 1), date(PLACEHOLDER_YEAR, 12, 31))
        return _wrapped(*self.in_year(PLACEHOLDER_YEAR))


def day_of(stamp: Timestamp | None) -> date | None:
    """The day as written, or None without a wall-clock time."""
    if stamp is None or stamp.basis is TimeBasis.UPTIME or not 0 <= stamp.seconds < _MAX_SECONDS:
        return None
    return (EPOCH + timedelta(seconds=stamp.seconds)).date()


def days_between(first: Timestamp | None, last: Timestamp | None) -> list[DayRange]:
    """The days of a log with these first and last stamps. Without a year, December to January is two ranges."""
    ends = [day for day in (day_of(first), day_of(last)) if day]
    if not ends:
        return []
    if first and first.from_middle:
        return [DayRange(date(PLACEHOLDER_YEAR, 1, 1), date(PLACEHOLDER_YEAR, 12, 31))]
    if any(day.year == PLACEHOLDER_YEAR for day in ends):
        return _wrapped(*DayRange(ends[0], ends[-1]).in_year(PLACEHOLDER_YEAR))
    return [DayRange(min(ends), max(ends))]


def _wrapped(first: date, last: date) -> list[DayRange]:
    if first <= last:
        return [DayRange(first, last)]
    return [DayRange(first, date(PLACEHOLDER_YEAR, 12, 31)), DayRange(date(PLACEHOLDER_YEAR, 1, 1), last)]


def _in_year(day: date, year: int) -> date:
    return date(year, day.month, 1) + timedelta(days=day.day - 1)
