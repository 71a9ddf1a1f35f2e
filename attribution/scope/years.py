"""Gives a year to a node log whose times have none, so that each of its faults happens only once."""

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
    """Date a time from a log of more than twelve months. `Clock` finds the year in any shorter log."""
    return stamp.in_year_near(middle) if stamp and stamp.from_middle else stamp


def long_log_half_span(scan: Scan) -> timedelta:
    """Half the length of a yearless log of more than twelve months. Zero for any other log."""
    return timedelta(days=-scan.first_stamp.from_middle if scan.first_stamp else 0)


def long_log_middle(first: Timestamp, near: datetime) -> datetime:
    """The middle of a yearless log of more than twelve months, if its first time falls near `near`."""
    begins = structs.replace(first, from_middle=0).in_year_near(near)
    return EPOCH.replace(tzinfo=UTC) + timedelta(days=-first.from_middle, seconds=begins.seconds)


def with_years(scan: Scan, near: datetime) -> Scan:
    def dated(stamp: Timestamp | None) -> Timestamp | None:
        return stamp.in_year_near(near) if stamp else None

    matches = [
        structs.replace(match, stamp=dated(match.stamp), last_stamp=dated(match.last_stamp))
        if is_yearless(match.stamp)
        else match
        for match in scan.matches
    ]
    return structs.replace(
        scan, matches=matches, first_stamp=dated(scan.first_stamp), last_stamp=dated(scan.last_stamp)
    )


def assign_years(scans: Sequence[Scan], attempts: Sequence[AttemptRecord], zone: tzinfo) -> Sequence[Scan]:
    """When the records span years, give each log the year in which it meets most failures, or else the last."""
    times = [time for attempt in attempts for time in (attempt.start, attempt.end) if time]
    if not times:
        return scans
    last = max(times)
    length = last - min(times)
    failures = sorted(
        attempt.end.timestamp() for attempt in attempts if attempt.end and attempt.outcome is not Outcome.COMPLETED
    )
    middles = [last - timedelta(days=180 + 365 * back) for back in range(length.days // 365 + 1)]

    def failures_met(scan: Scan, middle: datetime) -> int:
        clock = Clock(zone, middle.timestamp())
        logged = (time for match in scan.matches if (time := clock.resolve(with_long_log_year(match.stamp, middle))))
        return sum(
            bisect_left(failures, t - FAULT_AFTER_END_SECONDS) < bisect_left(failures, t + FAULT_BEFORE_END_SECONDS)
            for t in logged
        )

    def dated(scan: Scan) -> Scan:
        choices = middles if length >= _NEARLY_A_YEAR and is_yearless(scan.first_stamp) else []
        if scan.first_stamp and (half_span := long_log_half_span(scan)):
            # Most likely the log ends when the records do.
            shifts = sorted(range(-len(middles), 2 * half_span.days // 365 + 2), key=abs)
            begun = (last - 2 * half_span + timedelta(days=365 * shift) for shift in shifts)
            choices = [long_log_middle(scan.first_stamp, near) for near in begun]
            choices = [
                middle for middle in choices if middle - half_span <= last and last - length <= middle + half_span
            ]
        return with_years(scan, max(choices, key=partial(failures_met, scan))) if choices else scan

    return list(map(dated, scans))
