"""Works out the year, the time zone and the side of autumn's repeated hour that a log's or a record's times mean."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, tzinfo
from itertools import groupby, pairwise
from math import inf, sqrt

from msgspec import structs

from attribution.attempt import AttemptRecord
from attribution.enums import EvidenceSource, Speaker
from attribution.events import MAX_CLOCK_SKEW
from attribution.evidence import START_KINDS, Evidence, ProgressKind, ProgressPoint, RuleMatch, Scan
from attribution.scope.progress import TimedPoint
from attribution.times import Clock, TimeBasis, Timestamp

_TIME_FIELDS = ("submit", "start", "end")
_BACKWARDS_COST = 1000.0  # the cost of a clock that goes back, which outweighs that of any pause

_Line = ProgressPoint | RuleMatch

HALF_HOUR, HOUR = 1800, 3600
_ZONE_SHIFTS = [steps * HALF_HOUR for steps in range(-28, 29) if steps]
_SLACK = 300
# A batch script starts its first step within this time.
_LAUNCH_DELAY = 900


class OutputClock:
    """The clock of one job output. A container often writes UTC and Slurm local time, both without a zone."""

    def __init__(self, clock: Clock, scan: Scan, attempt: AttemptRecord) -> None:
        self._clock = clock
        self.shift = _output_shift(clock, scan, attempt)
        self.points: list[TimedPoint] = []
        self._timed_progress: list[tuple[int, float]] = []
        since = attempt.start.timestamp() - self.shift if attempt.start else None
        times = _resolve_in_order(clock, scan.progress_points, since)
        for point, written in zip(scan.progress_points, times, strict=True):
            self.points.append(TimedPoint(point, time := self._shifted(point.stamp, written)))
            if time is not None and point.kind is not ProgressKind.ENDED:
                self._timed_progress.append((point.line, time))

    def of_match(self, match: RuleMatch) -> float | None:
        if match.speaker is Speaker.SCHEDULER:
            return self._clock.resolve(match.stamp)
        above, _ = self.progress_around(match.line or 0)
        time = self._clock.resolve(match.stamp, above[1] if above else None)
        if above and time and time < above[1] - MAX_CLOCK_SKEW and (both := self._clock.possible_times(match.stamp)):
            time = max(time, both[1]) if both[0] < both[1] else time  # the clocks went back in between
        return self._shifted(match.stamp, time)

    def progress_around(self, line: int) -> tuple[tuple[int, float] | None, tuple[int, float] | None]:
        """The line and time of the nearest timed progress above a line, and below it."""
        points = self._timed_progress
        index = bisect_left(points, (line, -inf))
        return points[index - 1] if index else None, points[index] if index < len(points) else None

    def _shifted(self, stamp: Timestamp | None, time: float | None) -> float | None:
        return time + self.shift if time is not None and stamp and stamp.basis is not TimeBasis.UTC else time


def timed_lines(clock: Clock, scan: Scan, since: float | None = None) -> list[tuple[_Line, float]]:
    lines: list[_Line] = sorted((*scan.progress_points, *scan.matches), key=lambda line: line.line or 0)
    return [(line, time) for line, time in zip(lines, _resolve_in_order(clock, lines, since), strict=True) if time]


def align_repeated_hour(records: Sequence[AttemptRecord], zone: tzinfo) -> Sequence[AttemptRecord]:
    """Before a job's records are merged, a time given with an offset settles the same time given without one."""
    if len(records) < 2:
        return records
    agreed = list(records)
    for name in _TIME_FIELDS:
        given = {(record.job, getattr(record, name)) for record in records}
        for at, record in enumerate(agreed):
            if (later := _second_occurrence(getattr(record, name), zone)) and (record.job, later) in given:
                agreed[at] = structs.replace(record, **{name: later})
    return agreed


def resolve_repeated_hour(
    attempts: Sequence[AttemptRecord], outputs: Sequence[Scan], zone: tzinfo
) -> Sequence[AttemptRecord]:
    """Readers choose the earlier of two possible times. Use the later where the attempts' order or output says so."""
    if len(attempts) < 2 and not outputs:
        return attempts
    ambiguous = [
        (at, name, later)
        for at, attempt in enumerate(attempts)
        for name in _TIME_FIELDS
        if (later := _second_occurrence(getattr(attempt, name), zone))
    ]
    if not ambiguous:
        return attempts
    clock = Clock(zone, ambiguous[0][2].timestamp())
    logs = [timed_lines(clock, scan) for scan in outputs]

    def choices() -> Iterator[list[AttemptRecord]]:
        yield (chosen := list(attempts))
        for at, name, later in reversed(ambiguous):
            chosen = [*chosen[:at], structs.replace(chosen[at], **{name: later}), *chosen[at + 1 :]]
            yield chosen

    return min(choices(), key=lambda chosen: _misfit_cost(chosen, logs))


def clock_for(attempt: AttemptRecord, evidence: Sequence[Evidence], zone: tzinfo) -> Clock:
    """A clock that reads yearless times in the year of the record, or else of the first time that has a year."""
    if moment := attempt.end or attempt.start or attempt.submit:
        return Clock(zone, moment.timestamp())
    scans = sorted((item.scan for item in evidence), key=lambda scan: scan.source is not EvidenceSource.JOB)
    for scan in scans:
        lines: list[_Line] = [*reversed(scan.progress_points), *scan.matches]
        for stamp in (scan.last_stamp, *(line.stamp for line in lines)):
            if stamp and stamp.basis in (TimeBasis.UTC, TimeBasis.LOCAL):
                return Clock(zone, stamp.seconds)
    return Clock(zone, None)


def node_shift(launched: float, attempt: AttemptRecord) -> int:
    """The seconds to add to a node's times, when its line for the attempt's launch lies outside the attempt."""
    if not attempt.start:
        return 0
    start, end = attempt.start.timestamp(), attempt.end.timestamp() if attempt.end else inf
    fitting = [shift for shift in _ZONE_SHIFTS if -MAX_CLOCK_SKEW <= launched + shift - start <= _LAUNCH_DELAY]
    on_the_hour = [shift for shift in fitting if shift % HOUR == 0 and abs(launched + shift - start) <= MAX_CLOCK_SKEW]
    # Inside the attempt it may only be late, unless it is late by whole hours to the minute.
    return next(iter(on_the_hour if start - MAX_CLOCK_SKEW <= launched <= end else fitting), 0)


def _resolve_in_order(clock: Clock, lines: Sequence[_Line], since: float | None = None) -> list[float | None]:
    """The time of each line of one log. The clocks are taken to go back where the lines' order and pace fit best."""
    possible = [clock.possible_times(line.stamp) for line in lines]
    times = [both[0] if both else None for both in possible]
    if all(both[0] == both[1] for both in possible if both):
        return times
    timed = [(at, both) for at, both in enumerate(possible) if both]
    for repeats, run in groupby(range(len(timed)), lambda place: timed[place][1][0] != timed[place][1][1]):
        places = list(run)
        if not repeats:
            continue
        costs = {}
        for turn in (*places, places[-1] + 1):
            if turn == len(timed):
                costs[turn] = 0.0
            elif turn == 0:
                early, late = timed[0][1]
                costs[turn] = 0.0 if since is None else _gap_cost(late - since) - _gap_cost(early - since)
            else:
                (above, before), (below, after) = timed[turn - 1], timed[turn]
                gap, work = after[1] - before[0], _work_between(lines[above], lines[below])
                hour = timed[places[0]][1][1] - timed[places[0]][1][0]
                costs[turn] = _gap_cost(gap, work) - _gap_cost(gap - hour, work)
        turn = min(reversed(costs), key=costs.__getitem__)
        for at, both in timed[turn : places[-1] + 1]:
            times[at] = both[1]
    return times


def _gap_cost(gap: float, work: float = 0.0) -> float:
    """One long pause is likelier than two of half its length."""
    return _BACKWARDS_COST if gap < -MAX_CLOCK_SKEW else sqrt(abs(gap - work))


def _work_between(above: _Line, below: _Line) -> float:
    """The seconds that the training steps between two lines took, by the later line's step time."""
    if isinstance(above, RuleMatch) or isinstance(below, RuleMatch) or below.kind is not ProgressKind.STEP:
        return 0.0
    return max(0, (below.step or 0) - (above.step or below.step or 0)) * (below.seconds or 0.0)


def _second_occurrence(moment: datetime | None, zone: tzinfo) -> datetime | None:
    """The same wall-clock time after the clocks went back. None unless `moment` is its first occurrence."""
    if not moment or not 1970 < moment.year < 9000:
        return None
    later = moment.astimezone(zone).replace(fold=1).astimezone(UTC)
    return later if later > moment.astimezone(UTC) else None


def _misfit_cost(attempts: Sequence[AttemptRecord], logs: Sequence[Sequence[tuple[_Line, float]]]) -> float:
    """How badly these times of the attempts fit each other and the logs. Lower is better."""
    spans = [(a.start.timestamp(), a.end.timestamp() if a.end else inf) for a in attempts if a.start]
    starts, ends = [start for start, _ in spans], [a.end.timestamp() for a in attempts if a.end]
    misfit = _BACKWARDS_COST * sum(end > start + MAX_CLOCK_SKEW for (_, end), (start, _) in pairwise(spans))
    # A requeue is submitted as the attempt before it ends.
    misfit += sum(bool(a.end and b.submit and a.end != b.submit) for a, b in pairwise(attempts)) / 10
    for log in logs if spans else ():
        for place, (line, time) in enumerate(log):
            start, end = spans[max(0, bisect_right(starts, time + MAX_CLOCK_SKEW) - 1)]
            misfit += not start - MAX_CLOCK_SKEW <= time <= end + MAX_CLOCK_SKEW
            if isinstance(line, RuleMatch) and line.speaker is Speaker.SCHEDULER:
                misfit += all(abs(time - ended) > MAX_CLOCK_SKEW for ended in ends)
            elif place == 0 or (isinstance(line, ProgressPoint) and line.kind in START_KINDS):
                misfit += (time - start > 3600) / 2
    return misfit


def _output_shift(clock: Clock, scan: Scan, attempt: AttemptRecord) -> int:
    """The seconds to add to the program's zoneless times, so that they agree with the record or with Slurm's lines."""
    # The ends of the file are enough, and a storm has tens of thousands of lines between them.
    matches = scan.matches if len(scan.matches) < 400 else [*scan.matches[:200], *scan.matches[-200:]]
    stamps = [(point.line, point.stamp) for point in (*scan.progress_points[:20], *scan.progress_points[-20:])]
    stamps += [(match.line or 0, match.stamp) for match in matches if match.speaker is not Speaker.SCHEDULER]
    zoneless = [(line, clock.resolve(stamp)) for line, stamp in stamps if stamp and stamp.basis is not TimeBasis.UTC]
    own = sorted((line, time) for line, time in zoneless if time is not None)
    if not own:
        return 0
    if attempt.start and attempt.end:
        return _shift_to_fit(own[0][1], own[-1][1], attempt.start.timestamp(), attempt.end.timestamp(), clock)
    slurm = next((match for match in matches if match.stamp and match.speaker is Speaker.SCHEDULER), None)
    time = clock.resolve(slurm.stamp) if slurm else None
    if not slurm or time is None:
        return 0
    after = next((moment for line, moment in own if line > (slurm.line or 0)), None)
    # A silence before Slurm's line may be a hang, so only whole hours are taken for a zone.
    difference, unit = (time - own[-1][1], HOUR) if after is None else (time - after, HALF_HOUR)
    shift = round(difference / unit) * unit
    return shift if shift in _ZONE_SHIFTS and abs(difference - shift) <= MAX_CLOCK_SKEW else 0


def _shift_to_fit(first: float, last: float, start: float, end: float, clock: Clock) -> int:
    fitting = [
        shift for shift in (0, *_ZONE_SHIFTS) if start - _SLACK <= first + shift and last + shift <= end + _SLACK
    ]
    if not fitting or fitting[0] == 0:
        return 0
    if (as_utc := clock.offset_at(end)) in fitting:
        return as_utc
    return min(fitting, key=lambda shift: min(abs(first + shift - start), abs(last + shift - end)))
