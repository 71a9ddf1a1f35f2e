"""Finds the times that log lines write, and resolves them to instants."""

import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta, tzinfo
from enum import IntEnum
from functools import lru_cache

from msgspec import Struct

# Hours ahead of UTC. Where an abbreviation names several zones, the likeliest comes first.
# A test compares this table with tzdata. Cuba's CST and CDT are left out, to keep North America's unambiguous.
_ZONE_HOURS: dict[str, tuple[float, ...]] = {
    "HST": (-10,), "AKST": (-9,), "AKDT": (-8,), "PST": (-8, 8), "PDT": (-7,), "MST": (-7,), "MDT": (-6,),
    "CST": (-6, 8), "CDT": (-5,), "EST": (-5,), "EDT": (-4,), "AST": (-4,), "ADT": (-3,), "NST": (-3.5,),
    "NDT": (-2.5,), "WET": (0,), "WEST": (1,), "BST": (1,), "CET": (1,), "CEST": (2,), "EET": (2,), "EEST": (3,),
    "WAT": (1,), "SAST": (2,), "MSK": (3,), "IDT": (3,), "PKT": (5,), "IST": (5.5, 2, 1), "WIB": (7,), "HKT": (8,),
    "SGT": (8,), "AWST": (8,), "JST": (9,), "KST": (9,), "ACST": (9.5,), "ACDT": (10.5,), "AEST": (10,),
    "AEDT": (11,), "NZST": (12,), "NZDT": (13,), "SST": (-11, 8), "HDT": (-9,), "MET": (1,), "MEST": (2,),
    "CAT": (2,), "EAT": (3,), "WITA": (8,), "WIT": (9,),
}  # fmt: skip
ZONE_OFFSETS = {name: tuple(int(hour * 3600) for hour in hours) for name, hours in _ZONE_HOURS.items()}

EPOCH = datetime(1970, 1, 1)
# Yearless times are kept in a leap year, so that 29 February survives.
PLACEHOLDER_YEAR = 2000

# journalctl and `dmesg -T` follow the locale: English, German, French, Spanish, Italian, Portuguese and Dutch.
_MONTH_NAMES = (
    "jan janv ene gen", "feb fév févr fev", "mar mär mrz mars mrt", "apr avr avril abr", "may mai mag mei",
    "jun juin giu", "jul juil lug", "aug aoû août ago", "sep sept set", "oct okt ott out", "nov", "dec dez déc dic",
)  # fmt: skip
_MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_MONTHS |= {f"{number}{sign}": number for number in range(1, 13) for sign in "月월"}

# `date` writes a zone that has no abbreviation as +04, before the year.
_OFFSET = r"(?:UTC|GMT)?[+-][01]\d:?[0-5]\d|(?:UTC|GMT)[+-][01]?\d\b|(?<= )[+-][01]\d(?= 20\d\d\b|$)"
_CLOCK = re.compile(
    rf":([0-5]\d):([0-6]\d)(?:[.,](\d{{1,9}}))?(?: ?({_OFFSET}|Z\b|UTC|GMT)| ([A-Z]{{3,4}})\b)?", re.ASCII
)
_ANY_CLOCK = re.compile(r":\d\d:\d\d", re.ASCII)
_DATES = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"(?P<year>20\d\d)[-/:](?P<month>\d\d)[-/:](?P<day>\d\d)[T _-]$",
        r"(?:^|[^A-Za-z])[IWEF](?P<month>\d\d?)(?P<day>\d\d) $",  # glog; PyTorch does not pad the month
        r"(?P<month>\d\d)/(?P<day>\d\d)/(?P<year>20\d\d) $",  # the Hugging Face examples
        r"[A-Z\[] ?(?P<month>\d\d)[-/](?P<day>\d\d) $",  # vLLM, detectron2
    )
]
_NAMED_DATE = re.compile(r"(?P<month>[^\s\[.]+)\.? +(?P<day>[0-9]{1,2})(?: (?P<year>[0-9]{4}))? $")
_YEAR_AFTER = re.compile(r" (?:[A-Z]{3,5} )?((?:19|20)[0-9]{2})\b")

_DURATION_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))


class TimeBasis(IntEnum):
    """What a stamp's seconds count from."""

    UTC = 0  # the epoch: the line gave a zone
    LOCAL = 1  # the epoch, reading the wall clock as if it were UTC
    YEARLESS = 2  # as LOCAL, in PLACEHOLDER_YEAR
    UPTIME = 3  # the node's boot


class Timestamp(Struct, frozen=True, array_like=True, omit_defaults=True):
    """A time as a log wrote it, which may lack a zone or a year."""

    seconds: float
    basis: TimeBasis
    zone: str = ""  # an abbreviation that does not settle the offset by itself, such as CST
    from_middle: int = 0  # in a yearless log of more than twelve months: the days from the log's middle to this time

    @classmethod
    def of(cls, moment: datetime) -> "Timestamp":
        if moment.tzinfo:
            return cls(moment.timestamp(), TimeBasis.UTC)
        return cls((moment - EPOCH).total_seconds(), TimeBasis.LOCAL)

    def in_year_near(self, near: datetime) -> "Timestamp":
        """Give a yearless time the year that brings it nearest to `near`, which is the middle of its log."""
        if self.basis is not TimeBasis.YEARLESS:
            return self
        near += timedelta(days=self.from_middle)
        walls = _in_years_around(EPOCH + timedelta(seconds=self.seconds), near.year)
        wall = min(walls, key=lambda wall: abs(wall - near.replace(tzinfo=None)))
        return Timestamp((wall - EPOCH).total_seconds(), TimeBasis.LOCAL, self.zone)


class Clock:
    """Turns timestamps into epoch seconds, given a time zone and an instant near them."""

    def __init__(self, zone: tzinfo, near: float | None) -> None:
        self.zone = zone
        self.knows_year = near is not None
        self._near = near if near is not None else datetime(PLACEHOLDER_YEAR, 7, 1, tzinfo=UTC).timestamp()
        self._shifts: dict[tuple[int, TimeBasis, str], list[float]] = {}

    def resolve(self, stamp: Timestamp | None, near: float | None = None) -> float | None:
        """A missing year, or the hour that repeats in autumn, allows several instants. The nearest one is chosen."""
        if stamp is None or stamp.basis is TimeBasis.UPTIME:
            return None
        if stamp.basis is TimeBasis.UTC:
            return stamp.seconds
        shifts, wanted = self._shifts_of(stamp), (self._near if near is None else near) - stamp.seconds
        return stamp.seconds + (shifts[0] if len(shifts) == 1 else min(shifts, key=lambda shift: abs(shift - wanted)))

    def possible_times(self, stamp: Timestamp | None) -> tuple[float, float] | None:
        """The earlier and the later instant. They differ only in the hour that repeats when summer time ends."""
        if stamp is None or (time := self.resolve(stamp)) is None:
            return None
        if stamp.basis is TimeBasis.UTC or stamp.zone:
            return time, time
        nearby = [moment for shift in self._shifts_of(stamp) if abs((moment := stamp.seconds + shift) - time) <= 7200]
        return nearby[0], nearby[-1]

    def _shifts_of(self, stamp: Timestamp) -> list[float]:
        key = (int(stamp.seconds // 900) * 900, stamp.basis, stamp.zone)
        if key not in self._shifts:
            self._shifts[key] = sorted({moment - key[0] for moment in self._candidates(*key)})
        return self._shifts[key]

    def offset_at(self, time: float) -> int:
        """By how many seconds the zone is ahead of UTC."""
        return int((datetime.fromtimestamp(time, self.zone).utcoffset() or timedelta()).total_seconds())

    def _candidates(self, seconds: int, basis: TimeBasis, abbreviation: str) -> Iterator[float]:
        walls = [EPOCH + timedelta(seconds=seconds)]
        if basis is TimeBasis.YEARLESS:
            walls = _in_years_around(walls[0], datetime.fromtimestamp(self._near, UTC).year)
        for wall in walls:
            if abbreviation:
                offsets = abbreviation_offsets(abbreviation, wall, self.zone)
                yield from ((wall - EPOCH).total_seconds() - offset for offset in offsets)
            else:
                yield from (wall.replace(tzinfo=self.zone, fold=fold).timestamp() for fold in (0, 1))


def abbreviation_offsets(abbreviation: str, wall: datetime, zone: tzinfo) -> tuple[int, ...]:
    """The offsets from UTC, in seconds, that an abbreviation may mean. The cluster's own zone wins if it fits."""
    for fold in (0, 1):
        if (local := wall.replace(tzinfo=zone, fold=fold)).tzname() == abbreviation:
            return (int((local.utcoffset() or timedelta()).total_seconds()),)
    return ZONE_OFFSETS.get(abbreviation, ())


def find_clock(text: str, before: int) -> slice | None:
    """The part of the text that holds its first date and time, if a clock stands in the first `before` characters."""
    clock = _ANY_CLOCK.search(text, 0, before)
    return slice(max(0, clock.start() - 24), clock.end() + 32) if clock else None


def find_minute(text: str, span: slice) -> slice:
    """The part of this span that holds the day, the hour and the minute."""
    clock = _ANY_CLOCK.search(text, span.start, span.stop)
    return slice(max(0, clock.start() - 5), clock.start() + 3) if clock else span


def find_stamp(text: str) -> Timestamp | None:
    """The first date and time in the text."""
    clock = _CLOCK.search(text)
    if not clock or clock.start() < 6:
        return None
    hour_at = clock.start() - 2
    hour = text[hour_at : hour_at + 2]
    if not (hour.isascii() and hour.isdigit()):
        return None
    day = _numeric_date(text[max(0, hour_at - 11) : hour_at]) or _named_date(text, hour_at, clock)
    if not day:
        return None
    minutes, seconds, fraction, zone, abbreviation = clock.groups()
    moment = day.seconds + int(hour) * 3600 + int(minutes) * 60 + int(seconds)
    if fraction:
        moment += int(fraction) / 10 ** len(fraction)
    if zone and day.basis is TimeBasis.LOCAL:
        return Timestamp(moment - _parse_offset(zone), TimeBasis.UTC)
    if not (offsets := ZONE_OFFSETS.get(abbreviation)):
        return Timestamp(moment, day.basis)
    if len(offsets) == 1 and day.basis is TimeBasis.LOCAL:
        return Timestamp(moment - offsets[0], TimeBasis.UTC)
    return Timestamp(moment, day.basis, abbreviation)


def find_utc_offset(text: str) -> int | None:
    """The offset from UTC, in seconds, that is written with the first time in the text."""
    if not ((clock := _CLOCK.search(text)) and find_stamp(text)):
        return None
    named = ZONE_OFFSETS.get(clock[5], ())
    return _parse_offset(clock[4]) if clock[4] else named[0] if len(named) == 1 else None


def format_duration(seconds: float) -> str:
    """A duration in words, in the largest unit of which there are at least two."""
    name, size = next(((name, size) for name, size in _DURATION_UNITS if seconds >= 2 * size), ("second", 1))
    count = round(seconds / size)
    return f"{count} {name}" + ("" if count == 1 else "s")


def _in_years_around(written: datetime, year: int) -> list[datetime]:
    day = written - written.replace(day=1)
    return [written.replace(year=year + shift, day=1) + day for shift in (-1, 0, 1)]


@lru_cache(maxsize=8192)
def _numeric_date(text: str) -> Timestamp | None:
    for pattern in _DATES:
        if found := pattern.search(text):
            return _midnight(found.groupdict().get("year"), int(found["month"]), int(found["day"]))
    return None


def _named_date(text: str, hour_at: int, clock: re.Match[str]) -> Timestamp | None:
    found = _NAMED_DATE.search(text, max(0, hour_at - 16), hour_at)
    month = found and _MONTHS.get(found["month"].lower().rpartition(":")[2].rpartition(">")[2])
    if not found or not month:
        return None
    after = _YEAR_AFTER.match(text, clock.start(5) - 1 if clock[5] else clock.end())
    return _midnight(found["year"] or (after[1] if after else None), month, int(found["day"]))


def _midnight(year: str | None, month: int, day: int) -> Timestamp | None:
    try:
        days = date(int(year or PLACEHOLDER_YEAR), month, day).toordinal() - EPOCH.toordinal()
    except ValueError:
        return None
    # A clock that was never set says 1970.
    return Timestamp(days * 86400.0, TimeBasis.LOCAL if year else TimeBasis.YEARLESS) if 365 < days < 50_000 else None


def _parse_offset(zone: str) -> int:
    if not (signed := zone.lstrip("UTCGMZ").replace(":", "")):
        return 0
    return int(signed[0] + "1") * (int(signed[1:3]) * 3600 + int(signed[3:] or 0) * 60)
