"""Times as logs write them, and their resolution to instants."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta, tzinfo
from enum import IntEnum

from msgspec import Struct

from attribution.zones import offsets_named

EPOCH = datetime(1970, 1, 1)
# Yearless times are kept in a leap year, so that 29 February survives.
PLACEHOLDER_YEAR = 2000


class Basis(IntEnum):
    """What a stamp's seconds count from."""

    UTC = 0  # the epoch: the line gave a zone
    LOCAL = 1  # the epoch, reading the wall clock as if it were UTC
    YEARLESS = 2  # as LOCAL, in PLACEHOLDER_YEAR
    UPTIME = 3  # the node's boot


class Stamp(Struct, frozen=True, array_like=True, omit_defaults=True):
    """A time as written."""

    seconds: float
    basis: Basis
    zone: str = ""  # an abbreviation that does not settle the offset by itself, such as CST
    from_middle: int = 0  # in a yearless log of more than twelve months: the days from the log's middle to this time

    @classmethod
    def of(cls, moment: datetime) -> "Stamp":
        if moment.tzinfo:
            return cls(moment.timestamp(), Basis.UTC)
        return cls((moment - EPOCH).total_seconds(), Basis.LOCAL)

    def in_year_near(self, near: datetime) -> "Stamp":
        """A yearless time, in the year that brings it nearest to this one, which stands for the middle of its log."""
        if self.basis is not Basis.YEARLESS:
            return self
        near += timedelta(days=self.from_middle)
        walls = _in_years_around(EPOCH + timedelta(seconds=self.seconds), near.year)
        wall = min(walls, key=lambda wall: abs(wall - near.replace(tzinfo=None)))
        return Stamp((wall - EPOCH).total_seconds(), Basis.LOCAL, self.zone)


def _in_years_around(written: datetime, year: int) -> list[datetime]:
    day = written - written.replace(day=1)
    return [written.replace(year=year + shift, day=1) + day for shift in (-1, 0, 1)]


class Clock:
    """Turns stamps into epoch seconds, given the zone and an instant near them."""

    def __init__(self, zone: tzinfo, near: float | None) -> None:
        self.zone = zone
        self.knows_year = near is not None
        self._near = near if near is not None else datetime(PLACEHOLDER_YEAR, 7, 1, tzinfo=UTC).timestamp()
        self._shifts: dict[tuple[int, Basis, str], list[float]] = {}

    def resolve(self, stamp: Stamp | None, near: float | None = None) -> float | None:
        """A missing year, and the hour that repeats when summer time ends, allow several readings: the nearest wins."""
        if stamp is None or stamp.basis is Basis.UPTIME:
            return None
        if stamp.basis is Basis.UTC:
            return stamp.seconds
        shifts, wanted = self._shifts_of(stamp), (self._near if near is None else near) - stamp.seconds
        return stamp.seconds + (shifts[0] if len(shifts) == 1 else min(shifts, key=lambda shift: abs(shift - wanted)))

    def both_readings(self, stamp: Stamp | None) -> tuple[float, float] | None:
        """The earlier and the later. They differ only in the hour that repeats when summer time ends."""
        if stamp is None or (time := self.resolve(stamp)) is None:
            return None
        if stamp.basis is Basis.UTC or stamp.zone:
            return time, time
        readings = [one for shift in self._shifts_of(stamp) if abs((one := stamp.seconds + shift) - time) <= 7200]
        return readings[0], readings[-1]

    def _shifts_of(self, stamp: Stamp) -> list[float]:
        key = (int(stamp.seconds // 900) * 900, stamp.basis, stamp.zone)
        if key not in self._shifts:
            self._shifts[key] = sorted({reading - key[0] for reading in self._readings(*key)})
        return self._shifts[key]

    def offset_at(self, time: float) -> int:
        """By how many seconds the zone is ahead of UTC."""
        return int((datetime.fromtimestamp(time, self.zone).utcoffset() or timedelta()).total_seconds())

    def _readings(self, seconds: int, basis: Basis, abbreviation: str) -> Iterator[float]:
        walls = [EPOCH + timedelta(seconds=seconds)]
        if basis is Basis.YEARLESS:
            walls = _in_years_around(walls[0], datetime.fromtimestamp(self._near, UTC).year)
        for wall in walls:
            if abbreviation:
                yield from (
                    (wall - EPOCH).total_seconds() - one for one in offsets_named(abbreviation, wall, self.zone)
                )
            else:
                yield from (wall.replace(tzinfo=self.zone, fold=fold).timestamp() for fold in (0, 1))
