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
    end: float  # infinite while it is open

    @property
    def seconds(self) -> float:
        return max(0.0, self.end - self.start)

    def holds(self, time: float) -> bool:
        return self.start <= time < self.end

    def within(self, other: "Interval") -> "Interval":
        """The part that both share, which may be empty."""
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


def union(intervals: Iterable[Interval]) -> list[Interval]:
    """In order, with those that touch joined and the empty ones left out."""
    joined: list[Interval] = []
    for interval in sorted(one for one in intervals if one.end > one.start):
        if joined and interval.start <= joined[-1].end:
            joined[-1] = Interval(joined[-1].start, max(joined[-1].end, interval.end))
        else:
            joined.append(interval)
    return joined


def share(part: float, whole: float) -> float | None:
    return part / whole if whole > 0 else None


class Grain(StrEnum):
    DAY = "day"
    WEEK = "week"  # from Monday


@lru_cache(maxsize=4096)
def midnight(day: date, zone: tzinfo) -> float:
    return datetime.combine(day, time(), zone).timestamp()


def day_of(moment: float, zone: tzinfo) -> date:
    day = datetime.fromtimestamp(moment, zone).date()
    # Where the clocks go back over midnight, a day that has begun stays begun.
    return day + timedelta(1) if moment >= midnight(day + timedelta(1), zone) else day


def split_by_day(interval: Interval, zone: tzinfo) -> Iterator[tuple[date, Interval]]:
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
    """The first and the last period may be parts of one."""
    starts = [
        part.start
        for day, part in split_by_day(window, zone)
        if grain is Grain.DAY or day.weekday() == 0 or part.start == window.start
    ]
    return [Interval(*ends) for ends in pairwise([*starts, window.end])]


def previous_window(window: Interval, zone: tzinfo) -> Interval:
    """The window before this one, as long by the wall clock."""
    start, end = (datetime.fromtimestamp(moment, zone) for moment in window)
    return Interval(min(window.start, (start - (end - start)).timestamp()), window.start)


def period_index(time: float, periods: Sequence[Interval]) -> int:
    """Among adjoining periods, the one that holds a time, or else the nearest."""
    return max(0, bisect_right(periods, (time, inf)) - 1)


def utc_datetime(time: float) -> datetime:
    return datetime.fromtimestamp(time, UTC)


def interval_between(start: datetime | None, end: datetime | None) -> Interval:
    return Interval(start.timestamp() if start else -inf, end.timestamp() if end else inf)
