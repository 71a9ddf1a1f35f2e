"""An attempt's progress points, merged from all of its files into one sequence and given times where possible."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import inf
from operator import itemgetter
from statistics import median

from attribution.evidence import SAVE_KINDS, TRAINING_KINDS, ProgressKind
from attribution.scope.progress import TimedPoint

STEP = ProgressKind.STEP  # an enum's member is slow to look up, and a log has thousands of points
START_KINDS = (ProgressKind.STARTED, ProgressKind.LOADED)


def steps_in(points: Iterable[TimedPoint]) -> list[TimedPoint]:
    return [timed for timed in points if timed.point.kind is STEP]


def merge_progress(files: Iterable[Sequence[TimedPoint]]) -> list[TimedPoint]:
    """Merge the files' points. Each rank may log the steps, or the saves may be in another file, or each restart."""
    ranked = list(filter(None, map(_with_best_counter, files)))
    if len(ranked) == 1:
        return ranked[0]
    ranked.sort(key=lambda points: _counter_quality(steps_in(points)), reverse=True)
    taken: list[tuple[float, float, list[TimedPoint]]] = []
    others = []
    for points in ranked:
        times = [step.time for step in steps_in(points) if step.time is not None]
        first, last = min(times, default=-inf), max(times, default=inf)
        if all(last < start or end < first for start, end, _ in taken):
            taken.append((first, last, points))
        else:
            others.append(points)
    sequence = [point for *_, points in sorted(taken, key=itemgetter(0)) for point in points]
    for points in others:
        known = {STEP, *(timed.point.kind for timed in sequence)}
        if missing := [timed for timed in points if timed.point.kind not in known]:
            sequence = _interleaved(sequence, missing)
    return sequence


def _with_best_counter(points: Sequence[TimedPoint]) -> list[TimedPoint]:
    """Keep one step counter. A file may have several: log lines, a training bar, and bars for evaluation."""
    counters = defaultdict(list)
    for step in steps_in(points):
        if step.point.elapsed is None or step.point.step:  # a bar shows 0 before the first step
            counters[step.point.elapsed is None, step.point.total, step.point.step is None, step.point.counter].append(
                step
            )
    found = list(counters.values())
    best = found[0] if len(found) == 1 else max(found, key=_counter_quality, default=[])
    kept = [*best, *(timed for timed in points if timed.point.kind is not STEP and timed.point.kind in TRAINING_KINDS)]
    return sorted(kept, key=lambda timed: (timed.point.line, timed.point.ordinal, timed.point.kind is not STEP))


def _counter_quality(steps: Sequence[TimedPoint]) -> tuple[bool, float, int]:
    """A sort key. The best counter is the counter that accounts for the most time."""
    times = [step.time for step in steps if step.time is not None]
    time_covered = max(times) - min(times) if times else 0
    on_bar = max((step.point.elapsed or 0 for step in steps), default=0)
    numbers = [step.point.step for step in steps if step.point.step is not None]
    summed = (max(numbers) - min(numbers)) * (steps[-1].point.seconds or 0) if numbers and not times else 0
    # A progress bar's clock also runs before its first line, so it is discounted against exact times.
    return bool(times or on_bar or numbers), max(time_covered, 0.8 * on_bar, summed), len(steps)


def _interleaved(sequence: Sequence[TimedPoint], extra: Sequence[TimedPoint]) -> list[TimedPoint]:
    times = [(timed.time, index) for index, timed in enumerate(sequence) if timed.time is not None]
    steps = [(timed.point, index) for index, timed in enumerate(sequence) if timed.point.kind is STEP]
    numbered = sorted((point.step, index) for point, index in steps if point.step is not None)
    steps_are_timed = any(sequence[index].time is not None for _, index in steps)

    def after(timed: TimedPoint) -> int:
        if timed.time is not None and steps_are_timed:
            position = bisect_right(times, (timed.time, inf))
            return times[position - 1][1] if position else -1
        if timed.point.kind in SAVE_KINDS and timed.point.step is not None:
            position = bisect_right(numbered, (timed.point.step, inf))
            return numbered[position - 1][1] if position else -1
        return -1 if timed.point.kind in START_KINDS else len(sequence)

    placed = [
        *((index, 0, timed) for index, timed in enumerate(sequence)),
        *((after(timed), 1, timed) for timed in extra),
    ]
    return [timed for *_, timed in sorted(placed, key=lambda entry: entry[:2])]


def usual_step_seconds(points: Sequence[TimedPoint]) -> float | None:
    """The median duration of a step, from the best evidence that the points give."""
    found = (
        _step_durations((a, b) for a, b in pairwise(points) if a.point.kind is b.point.kind is STEP)
        or [step.point.seconds for step in steps_in(points) if step.point.seconds]
        or _step_durations(pairwise(steps_in(points)))
        or _step_durations(pairwise(timed for timed in points if timed.point.kind in SAVE_KINDS))
    )
    return median(found) if found else None


def _step_durations(pairs: Iterable[tuple[TimedPoint, TimedPoint]]) -> list[float]:
    return [
        (b.time - a.time) / count
        for a, b in pairs
        if a.time is not None and b.time is not None and b.time > a.time and (count := steps_between(a, b))
    ]


def steps_between(a: TimedPoint, b: TimedPoint) -> int:
    first, second = a.point.step, b.point.step
    return 0 if first is None or second is None or second < first else second - first


def with_step_times(points: Sequence[TimedPoint], resumed: int, stopped: float | None) -> list[TimedPoint]:
    """Give untimed steps a time from a progress bar's clock or their durations, counted from the nearest timed line.

    `points` belong to one segment. If no point has a time, the last step is taken to be at `stopped`.
    """
    if any(step.time is not None for step in steps_in(points)):
        return [timed for timed in points if timed.time is not None or timed.point.kind is not STEP]
    on_bar = any(timed.point.elapsed is not None for timed in points)
    clock = _bar_clock(points) if on_bar else _summed_clock(points, resumed)
    # A bar's clock runs on through a save, and summed durations leave saves out.
    anchoring = (ProgressKind.STARTED, ProgressKind.SAVING) if on_bar else (ProgressKind.STARTED, *SAVE_KINDS)
    offsets = {
        index: timed.time - reading
        for index, (timed, reading) in enumerate(zip(points, clock, strict=False))
        if timed.time is not None and timed.point.kind in anchoring
    }
    first = min(offsets, default=None)
    if not clock or (first is None and stopped is None):
        return [timed for timed in points if timed.point.kind is not STEP]
    offset = (stopped or 0) - clock[-1] if first is None else offsets[first] - (points[first].point.seconds or 0)
    result = []
    for index, timed in enumerate(points):
        if not on_bar or index == first:
            offset = offsets.get(index, offset)
        result.append(TimedPoint(timed.point, offset + clock[index]) if timed.point.kind is STEP else timed)
    return result


def _bar_clock(points: Sequence[TimedPoint]) -> list[float]:
    """The elapsed time at each point. Some progress bars restart their clock with each epoch."""
    earlier, shown, clock = 0.0, 0.0, []
    for timed in points:
        if timed.point.elapsed is not None:
            earlier += shown if timed.point.elapsed < shown else 0
            shown = timed.point.elapsed
        clock.append(earlier + shown)
    return clock


def _summed_clock(points: Sequence[TimedPoint], resumed: int) -> list[float]:
    if (step_time := usual_step_seconds(points)) is None:
        return []
    reached, total, clock = resumed, 0.0, []
    for timed in points:
        if timed.point.step is not None and timed.point.kind not in START_KINDS:
            step_seconds = timed.point.seconds if timed.point.kind is STEP else None
            total += max(0, timed.point.step - reached) * (step_seconds or step_time)
            reached = max(reached, timed.point.step) if timed.point.kind is not STEP else timed.point.step
        clock.append(total)
    return clock
