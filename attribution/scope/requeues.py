"""Splits a requeued job's output and dumps among its attempts."""

from collections.abc import Sequence
from datetime import tzinfo
from itertools import pairwise

from attribution.attempt import AttemptRecord
from attribution.enums import Speaker
from attribution.evidence import START_KINDS, ProgressKind, RuleMatch, Scan, TracebackKind
from attribution.scope.clocks import timed_lines
from attribution.times import Clock, TimeBasis, Timestamp

_TEARDOWN_SPEAKERS = (Speaker.LAUNCHER, Speaker.SCHEDULER)


def split_output(
    scan: Scan, attempts: Sequence[AttemptRecord], zone: tzinfo, known_cuts: Sequence[int] = ()
) -> list[range]:
    """The lines that each attempt wrote. `known_cuts` are lines at which, by other signs, a later attempt begins."""
    starts = {index: attempt.start.timestamp() for index, attempt in enumerate(attempts) if attempt.start}
    owned = _attempts_by_line(scan, attempts, starts, zone) if starts else []
    owners = sorted({owner for _, owner in owned})
    if not owners:
        return _split_at_restarts(scan, sorted(starts) or [len(attempts) - 1], len(attempts), known_cuts)
    cuts = [1]
    for earlier, later in list(pairwise(owners)):
        last = max(line for line, owner in owned if owner <= earlier)
        first = min((line for line, owner in owned if owner >= later and line > last), default=last + 1)
        cut = _cut_between(last, first, scan)
        # Attempts that crash as they start may write no time of their own.
        untimed = [index for index in starts if earlier < index < later]
        if untimed and len(crashes := _crash_lines(last, cut, scan)) == len(untimed):
            owners = sorted([*owners, *untimed])
            cuts += (max(cuts[-1], line) for line in crashes)
        cuts.append(max(cuts[-1], cut))
    # A requeue's notice may be the file's last line with a time, and the runs below it are the next attempts'.
    restarts = (line for line in _restart_lines(scan) if line > max(owned)[0])
    for owner, line in zip(sorted(index for index in starts if index > owners[-1]), restarts, strict=False):
        owners.append(owner)
        cuts.append(line)
    shares = dict(zip(owners, pairwise([*cuts, scan.lines + 1]), strict=True))
    return [range(*shares.get(index, (1, 1))) for index in range(len(attempts))]


def wall_clock_stamps(scan: Scan) -> list[Timestamp]:
    """The wall-clock times by which a job's output can be placed."""
    stamps = [point.stamp for point in scan.progress_points]
    stamps += [*(match.stamp for match in scan.matches), scan.first_stamp]
    return [stamp for stamp in stamps if stamp and stamp.basis is not TimeBasis.UPTIME]


def ends_in_failure(scan: Scan) -> bool:
    return max(_failure_lines(scan), default=0) > max(_progress_lines(scan), default=0)


def attempt_index_of_dump(scan: Scan, attempts: Sequence[AttemptRecord], zone: tzinfo) -> int:
    """The attempt that had last started when the dump was taken. A dump with no time is the last attempt's."""
    starts = {index: attempt.start.timestamp() for index, attempt in enumerate(attempts) if attempt.start}
    time = _nearest_clock(scan.last_stamp, attempts, zone).resolve(scan.last_stamp)
    started = (index for index, start in starts.items() if time is None or start <= time)
    return max(started, default=min(starts, default=len(attempts) - 1))


def _split_at_restarts(scan: Scan, started: Sequence[int], count: int, known_cuts: Sequence[int]) -> list[range]:
    """Split a file with no times. Its runs are the job's last attempts, since a requeue overwrites by default."""
    restarts = max(known_cuts, _restart_lines(scan), key=len)
    cuts = [1, *restarts[::-1][: len(started) - 1][::-1], scan.lines + 1]
    shares = dict(zip(started[1 - len(cuts) :], pairwise(cuts), strict=True))
    return [range(*shares.get(index, (1, 1))) for index in range(count)]


def _failure_lines(scan: Scan) -> list[int]:
    return [match.line or 0 for match in scan.matches if match.speaker in _TEARDOWN_SPEAKERS or _is_crash(match)]


def _is_crash(match: RuleMatch) -> bool:
    raised = match.traceback in (TracebackKind.RAISED, TracebackKind.CHAINED)
    return raised and match.speaker is Speaker.PROGRAM and not match.caught


def _crash_lines(since: int, until: int, scan: Scan) -> list[int]:
    """The line below each teardown in this range after which the program crashes anew."""
    lines = sorted(
        (match.line or 0, _is_crash(match))
        for match in scan.matches
        if since <= (match.line or 0) < until and (match.speaker in _TEARDOWN_SPEAKERS or _is_crash(match))
    )
    return [line + 1 for (line, above), (_, below) in pairwise(lines) if below and not above]


def _progress_lines(scan: Scan) -> list[int]:
    return [point.line for point in scan.progress_points if point.kind in (*START_KINDS, ProgressKind.STEP)]


def _restart_lines(scan: Scan) -> list[int]:
    """The first line of each run that begins after another has died."""
    failures, progress = _failure_lines(scan), _progress_lines(scan)
    lines = sorted([*((line, False) for line in failures), *((line, True) for line in progress)])
    return [_cut_between(last, first, scan) for (last, a), (first, b) in pairwise(lines) if b and not a]


def _nearest_clock(stamp: Timestamp | None, attempts: Sequence[AttemptRecord], zone: tzinfo) -> Clock:
    """A job id is reused months later, so a yearless time is read near the attempt that it fits best."""
    spans = [
        (attempt.start.timestamp(), (attempt.end or attempt.start).timestamp()) for attempt in attempts if attempt.start
    ]

    def distance(span: tuple[float, float]) -> float:
        time = Clock(zone, span[0]).resolve(stamp)
        return 0 if time is None else max(span[0] - time, time - span[1], 0)

    return Clock(zone, min(reversed(spans), key=distance)[0] if spans else None)


def _attempts_by_line(
    scan: Scan, attempts: Sequence[AttemptRecord], starts: dict[int, float], zone: tzinfo
) -> list[tuple[int, int]]:
    """The number of each timed line, with the index of the attempt that had last started by then."""
    clock = _nearest_clock(next(iter(wall_clock_stamps(scan)), None), attempts, zone)
    times = [(line.line or 0, time) for line, time in timed_lines(clock, scan)]
    if not times and (first := clock.resolve(scan.first_stamp)):
        times = [(1, first)]  # a relay may have said when the file began
    return [
        (line, max((index for index, start in starts.items() if start <= time), default=min(starts)))
        for line, time in times
    ]


def _cut_between(last: int, first: int, scan: Scan) -> int:
    """The first line of the later attempt: its first sign of starting, else what follows the teardown."""
    opening = [point.line for point in scan.progress_points if point.kind in START_KINDS]
    opening += [placement.line for placement in scan.placements if placement.world or placement.address]
    opened = min((line for line in opening if last < line <= first), default=None)
    closing = [match.line or 0 for match in scan.matches if match.speaker in _TEARDOWN_SPEAKERS]
    closed = max((line for line in closing if last <= line < (opened or first)), default=None)
    if opened:
        return opened
    # If the later attempt's first time is in its own teardown, its crash lies above that.
    if first in closing and (crashes := _crash_lines(last, first, scan)):
        return crashes[-1]
    return first if closed is None else closed + 1
