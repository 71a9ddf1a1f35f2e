"""Giving a node's log without years its year, so that its faults happen once."""

from bisect import bisect_left
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from functools import partial

from msgspec import structs

from attribution.attempt import AttemptRecord
from attribution.enums import Outcome
from attribution.evidence import Scan
from attribution.times import EPOCH, Clock, TimeBasis, Timestamp

# A fault that ended a job lies this near the job's end: a timeout before, or a reboot after.
FAULT_BEFORE_END_SECONDS, FAULT_AFTER_END_SECONDS = 3600, 900
_NEARLY_A_YEAR = timedelta(days=350)


def is_yearless(stamp: Timestamp | None) -> bool:
    return stamp is not None and stamp.basis is TimeBasis.YEARLESS


def with_long_log_year(stamp: Timestamp | None, middle: datetime) -> Timestamp | None:
    """A clock can find the year of a time by itself only in a log of at most twelve months."""
    return stamp.in_year_near(middle) if stamp and stamp.from_middle else stamp


def long_log_half_span(scan: Scan) -> timedelta:
    """How far a yearless log of more than twelve months reaches on each side of its middle. Zero for any other."""
    return timedelta(days=-scan.first_stamp.from_middle if scan.first_stamp else 0)


def long_log_middle(first: Timestamp, near: datetime) -> datetime:
    """The middle of such a log, given its first stamp."""
    begins = structs.replace(first, from_middle=0).in_year_near(near)
    return EPOCH.replace(tzinfo=UTC) + timedelta(days=-first.from_middle, seconds=begins.seconds)


def with_years(scan: Scan, near: datetime) -> Scan:
    def dated(stamp: Timestamp | None) -> Timestamp | None:
        return stamp.in_year_near(near) if stamp else None

    matches = [
        structs.replace(one, stamp=dated(one.stamp), last_stamp=dated(one.last_stamp))
        if is_yearless(one.stamp)
        else one
        for one in scan.matches
    ]
    return structs.replace(
        scan, matches=matches, first_stamp=dated(scan.first_stamp), last_stamp=dated(scan.last_stamp)
    )


def assign_years(scans: Sequence[Scan], attempts: Sequence[AttemptRecord], zone: tzinfo) -> Sequence[Scan]:
    """Beside the records of several years, each is of the year in which it meets most failures, else of the last."""
    times = [time for one in attempts for time in (one.start, one.end) if time]
    if not times:
        return scans
    last = max(times)
    length = last - min(times)
    failures = sorted(one.end.timestamp() for one in attempts if one.end and one.outcome is not Outcome.COMPLETED)
    middles = [last - timedelta(days=180 + 365 * back) for back in range(length.days // 365 + 1)]

    def failures_met(scan: Scan, middle: datetime) -> int:
        clock = Clock(zone, middle.timestamp())
        logged = (time for one in scan.matches if (time := clock.resolve(with_long_log_year(one.stamp, middle))))
        return sum(
            bisect_left(failures, t - FAULT_AFTER_END_SECONDS) < bisect_left(failures, t + FAULT_BEFORE_END_SECONDS)
            for t in logged
        )

    def dated(scan: Scan) -> Scan:
        choices = middles if length >= _NEARLY_A_YEAR and is_yearless(scan.first_stamp) else []
        if scan.first_stamp and (reach := long_log_half_span(scan)):
            # The likeliest is that it ends when the records do.
            shifts = sorted(range(-len(middles), 2 * reach.days // 365 + 2), key=abs)
            begun = (last - 2 * reach + timedelta(days=365 * shift) for shift in shifts)
            choices = [long_log_middle(scan.first_stamp, near) for near in begun]
            choices = [middle for middle in choices if middle - reach <= last and last - length <= middle + reach]
        return with_years(scan, max(choices, key=partial(failures_met, scan))) if choices else scan

    return list(map(dated, scans))
