"""Telling the years apart in a node's log that gives none and spans more than twelve months."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import itemgetter

from msgspec import structs

from attribution.evidence import Scan
from attribution.times import Basis, Stamp

DAY = 86400
WEEK, MONTH, YEAR = 7 * DAY, 31 * DAY, 366 * DAY

TimedLine = tuple[int, float, str | None]  # its number, its yearless time and its host


def with_years_apart(scan: Scan, samples: Sequence[TimedLine]) -> Scan:
    """Sets `from_middle` in the stamps of such a log. The order of its lines shows where a year begins."""
    if not (scan.first_stamp and scan.first_stamp.basis is Basis.YEARLESS):
        return scan
    stamped = ((one, one.stamp) for one in scan.sightings if one.stamp and one.stamp.basis is Basis.YEARLESS)
    lines = sorted([*samples, *((one.line or 0, at.seconds, one.node) for one, at in stamped)], key=itemgetter(0))
    elapsed = list(_since_the_first(lines))
    # Logs that were joined out of order go back by months, and nothing then tells one year from the next.
    if max(elapsed) < YEAR - 2 * DAY or min(elapsed) < -MONTH:
        return scan
    middle = max(elapsed) / 2

    def placed(stamp: Stamp | None, line: int | None) -> Stamp | None:
        if stamp is None or stamp.basis is not Basis.YEARLESS:
            return stamp
        at = max(0, bisect_right(lines, line or 0, key=itemgetter(0)) - 1)
        return structs.replace(stamp, from_middle=round((elapsed[at] - middle) / DAY))

    sightings = [
        structs.replace(one, stamp=placed(one.stamp, one.line), last_stamp=placed(one.last_stamp, one.line))
        for one in scan.sightings
    ]
    first, last = placed(scan.first_stamp, 0), placed(scan.last_stamp, scan.lines + 1)
    return structs.replace(scan, sightings=sightings, first_stamp=first, last_stamp=last)


def _since_the_first(lines: Sequence[TimedLine]) -> Iterator[float]:
    """Each step is read the shorter way round the year, but a jump to a new host is the start of another log."""
    elapsed, longest, hosts = 0.0, 0.0, set[str | None]([None])
    yield elapsed
    for (_, before, above), (_, time, host) in pairwise(lines):
        hosts.add(above)
        step = (time - before) % YEAR
        if step <= YEAR / 2 and (host in hosts or step <= max(WEEK, 2 * longest)):
            elapsed, longest = elapsed + step, max(longest, step)
        else:
            elapsed -= YEAR - step
        yield elapsed
