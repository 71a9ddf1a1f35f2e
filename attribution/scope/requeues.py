"""Sharing out a file to which a requeued job appended, one attempt after another."""

from collections.abc import Sequence
from datetime import tzinfo
from itertools import pairwise

from attribution.attempt import AttemptRecord
from attribution.enums import Speaker
from attribution.evidence import ProgressKind, Scan, TracebackKind
from attribution.scope.clocks import timed_lines
from attribution.times import Clock, TimeBasis, Timestamp

_CLOSING = (Speaker.LAUNCHER, Speaker.SCHEDULER)


def split_output(
    scan: Scan, attempts: Sequence[AttemptRecord], zone: tzinfo, known_cuts: Sequence[int] = ()
) -> list[range]:
    """The lines that each attempt wrote. `known_cuts` are lines at which, by other signs, a later attempt begins."""
    starts = {index: attempt.start.timestamp() for index, attempt in enumerate(attempts) if attempt.start}
    owned = _timed_lines(scan, attempts, starts, zone) if starts else []
    owners = sorted({owner for _, owner in owned})
    if not owners:
        return _split_at_restarts(scan, sorted(starts) or [len(attempts) - 1], len(attempts), known_cuts)
    cuts = [1]
    for earlier, later in pairwise(owners):
        last = max(line for line, owner in owned if owner <= earlier)
        first = min((line for line, owner in owned if owner >= later and line > last), default=last + 1)
        cuts.append(max(cuts[-1], _cut_between(last, first, scan)))
    # A requeue's notice may be the file's last line with a time, and the runs below it are the next attempts'.
    restarts = (line for line in _restarts(scan) if line > max(owned)[0])
    for owner, line in zip(sorted(index for index in starts if index > owners[-1]), restarts, strict=False):
        owners.append(owner)
        cuts.append(line)
    shares = dict(zip(owners, pairwise([*cuts, scan.lines + 1]), strict=True))
    return [range(*shares.get(index, (1, 1))) for index in range(len(attempts))]


def _split_at_restarts(scan: Scan, started: Sequence[int], count: int, known_cuts: Sequence[int]) -> list[range]:
    """A file with no times holds the last attempts, one for each run in it, since a requeue overwrites by default."""
    restarts = max(known_cuts, _restarts(scan), key=len)
    cuts = [1, *restarts[::-1][: len(started) - 1][::-1], scan.lines + 1]
    shares = dict(zip(started[1 - len(cuts) :], pairwise(cuts), strict=True))
    return [range(*shares.get(index, (1, 1))) for index in range(count)]


def wall_clock_stamps(scan: Scan) -> list[Timestamp]:
    """The wall-clock times by which a job's output can be placed."""
    stamps = (*(mark.stamp for mark in scan.progress_points), *(one.stamp for one in scan.matches), scan.first_stamp)
    return [stamp for stamp in stamps if stamp and stamp.basis is not TimeBasis.UPTIME]


def ends_in_failure(scan: Scan) -> bool:
    return max(_deaths(scan), default=0) > max(_work(scan), default=0)


def _deaths(scan: Scan) -> list[int]:
    raised = (TracebackKind.RAISED, TracebackKind.CHAINED)
    return [
        one.line or 0
        for one in scan.matches
        if one.speaker in _CLOSING or (one.traceback in raised and one.speaker is Speaker.PROGRAM and not one.caught)
    ]


def _work(scan: Scan) -> list[int]:
    return [
        mark.line
        for mark in scan.progress_points
        if mark.kind in (ProgressKind.STARTED, ProgressKind.LOADED, ProgressKind.STEP)
    ]


def _restarts(scan: Scan) -> list[int]:
    """The first line of each run that begins after another has died."""
    deaths, work = _deaths(scan), _work(scan)
    lines = sorted([*((line, False) for line in deaths), *((line, True) for line in work)])
    return [_cut_between(last, first, scan) for (last, a), (first, b) in pairwise(lines) if b and not a]


def attempt_index_of_dump(scan: Scan, attempts: Sequence[AttemptRecord], zone: tzinfo) -> int:
    """The index of the attempt that had last started when it was taken. One with no time is the last one's."""
    starts = {index: attempt.start.timestamp() for index, attempt in enumerate(attempts) if attempt.start}
    time = _clock_of(scan.last_stamp, attempts, zone).resolve(scan.last_stamp)
    started = (index for index, start in starts.items() if time is None or start <= time)
    return max(started, default=min(starts, default=len(attempts) - 1))


def _clock_of(stamp: Timestamp | None, attempts: Sequence[AttemptRecord], zone: tzinfo) -> Clock:
    """A job id is used again months later, so a time with no year is read beside the attempt that it comes nearest."""
    spans = [(one.start.timestamp(), (one.end or one.start).timestamp()) for one in attempts if one.start]

    def distance(span: tuple[float, float]) -> float:
        time = Clock(zone, span[0]).resolve(stamp)
        return 0 if time is None else max(span[0] - time, time - span[1], 0)

    return Clock(zone, min(reversed(spans), key=distance)[0] if spans else None)


def _timed_lines(
    scan: Scan, attempts: Sequence[AttemptRecord], starts: dict[int, float], zone: tzinfo
) -> list[tuple[int, int]]:
    """Each with the index of the attempt that had last started."""
    clock = _clock_of(next(iter(wall_clock_stamps(scan)), None), attempts, zone)
    times = [(line.line or 0, time) for line, time in timed_lines(clock, scan)]
    if not times and (first := clock.resolve(scan.first_stamp)):
        times = [(1, first)]  # a relay may have said when the file began
    return [
        (line, max((index for index, start in starts.items() if start <= time), default=min(starts)))
        for line, time in times
    ]


def _cut_between(last: int, first: int, scan: Scan) -> int:
    """The first line of the later attempt: its first sign of starting, else what follows the teardown."""
    opening = [mark.line for mark in scan.progress_points if mark.kind in (ProgressKind.STARTED, ProgressKind.LOADED)]
    opening += [placement.line for placement in scan.placements if placement.world or placement.address]
    opened = min((line for line in opening if last < line <= first), default=None)
    closing = (s.line or 0 for s in scan.matches if s.speaker in _CLOSING)
    closed = max((line for line in closing if last <= line < (opened or first)), default=None)
    if opened:
        return opened
    return first if closed is None else closed + 1
