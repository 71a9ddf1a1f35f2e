"""Half-open intervals of epoch seconds, and a cluster's local days and weeks as such intervals."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from enum import StrEnum
from functools import lru_cache
from itertools import pairwise
from math import inf
from typing import NamedTuple

HOUR = 3600
DAY = 24 * HOUR


class Interval(NamedTuple):
    start: float
    end: float  # infinite while the interval is open

    @property
    def seconds(self) -> float:
        return max(0.0, self.end - self.start)

    def holds(self, time: float) -> bool:
        return self.start <= time < self.end

    def within(self, other: "Interval") -> "Interval":
        """The overlap of the two intervals, which may be empty."""
        start = max(self.start, other.start)
        return Interval(start, max(start, min(self.end, other.end)))

    def without(self, holes: Iterable["Interval"]) -> Iterator["Interval"]:
        start = self.start
        for hole in union(hole.within(self) for hole in holes):
            if hole.start > start:
                yield Interval(start, hole.start)
            start = hole.end
        if start < self.end:
            yield Interval(start, self.end)


class Grain(StrEnum):
    DAY = "day"
    WEEK = "week"  # from Monday


def union(intervals: Iterable[Interval]) -> list[Interval]:
    """The intervals in order, with touching ones joined and empty ones left out."""
    joined: list[Interval] = []
    for interval in sorted(given for given in intervals if given.end > given.start):
        if joined and interval.start <= joined[-1].end:
            joined[-1] = Interval(joined[-1].start, max(joined[-1].end, interval.end))
        else:
            joined.append(interval)
    return joined


def share(part: float, whole: float) -> float | None:
    return part / whole if whole > 0 else None


@lru_cache(maxsize=4096)
def midnight(day: date, zone: tzinfo) -> float:
    return datetime.combine(day, time(), zone).timestamp()


def day_of(moment: float, zone: tzinfo) -> date:
    day = datetime.fromtimestamp(moment, zone).date()
    # When the clocks go back across midnight, the new day has still begun.
    return day + timedelta(1) if moment >= midnight(day + timedelta(1), zone) else day


def split_by_day(interval: Interval, zone: tzinfo) -> Iterator[tuple[date, Interval]]:
    """Each local day with its part of the interval. A day has 23 or 25 hours when the clocks change."""
    day, start = day_of(interval.start, zone), interval.start
    while start < interval.end:
        following = day + timedelta(1)
        end = min(interval.end, midnight(following, zone))
        if end > start:
            yield day, Interval(start, end)
        day, start = following, end


def week_of(day: date, zone: tzinfo) -> Interval:
    monday = day - timedelta(day.weekday())
    return Interval(midnight(monday, zone), midnight(monday + timedelta(7), zone))


def split_window(window: Interval, grain: Grain, zone: tzinfo) -> list[Interval]:
    """Split a window into local days or weeks. The first and the last may be partial."""
    starts = [
        part.start
        for day, part in split_by_day(window, zone)
        if grain is Grain.DAY or day.weekday() == 0 or part.start == window.start
    ]
    return [Interval(*ends) for ends in pairwise([*starts, window.end])]


def previous_window(window: Interval, zone: tzinfo) -> Interval:
    """The window that ends where this one starts, and is equally long by the wall clock."""
    start, end = (datetime.fromtimestamp(moment, zone) for moment in window)
    return Interval(min(window.start, (start - (end - start)).timestamp()), window.start)


def comparable_window(window: Interval, now: float, zone: tzinfo) -> Interval:
    """The earlier window to compare with. A window that is not over gets only the same part of the one before.

    A part of a week gets the same part of the last week, since weekdays and weekends differ.
    """
    start, end, until = (datetime.fromtimestamp(moment, zone) for moment in (*window, min(now, window.end)))
    shift = max(end - start, timedelta(7))
    return Interval((start - shift).timestamp(), (until - shift).timestamp())


def period_index(time: float, periods: Sequence[Interval]) -> int:
    """The index of the period that holds `time`, or else of the nearest. The periods must be consecutive."""
    return max(0, bisect_right(periods, (time, inf)) - 1)


def utc_datetime(time: float) -> datetime:
    return datetime.fromtimestamp(time, UTC)


def interval_between(start: datetime | None, end: datetime | None) -> Interval:
    return Interval(start.timestamp() if start else -inf, end.timestamp() if end else inf)
