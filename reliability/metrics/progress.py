"""From all that an attempt's files say of progress to one sequence of marks, each with a time where one can be had."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import pairwise
from math import inf
from statistics import median

from attribution.evidence import SAVE_KINDS, TRAINING_KINDS, ProgressKind
from attribution.scope.progress import TimedPoint

STEP = ProgressKind.STEP  # an enum's member is slow to look up, and a log has thousands of marks
START_KINDS = (ProgressKind.STARTED, ProgressKind.LOADED)


def steps_in(marks: Iterable[TimedPoint]) -> list[TimedPoint]:
    return [one for one in marks if one.point.kind is STEP]


def merge_progress(files: Iterable[Sequence[TimedPoint]]) -> list[TimedPoint]:
    """Every rank may print the steps, or one rank the steps and another the saves, or each restart a file."""
    ranked = list(filter(None, map(_with_best_counter, files)))
    if len(ranked) == 1:
        return ranked[0]
    ranked.sort(key=lambda marks: _counter_quality(steps_in(marks)), reverse=True)
    taken: list[tuple[float, float, list[TimedPoint]]] = []
    others = []
    for marks in ranked:
        times = [step.time for step in steps_in(marks) if step.time is not None]
        first, last = min(times, default=-inf), max(times, default=inf)
        if all(last < start or end < first for start, end, _ in taken):
            taken.append((first, last, marks))
        else:
            others.append(marks)
    sequence = [mark for *_, marks in sorted(taken, key=lambda one: one[0]) for mark in marks]
    for marks in others:
        known = {STEP, *(one.point.kind for one in sequence)}
        if lacking := [one for one in marks if one.point.kind not in known]:
            sequence = _interleaved(sequence, lacking)
    return sequence


def _with_best_counter(marks: Sequence[TimedPoint]) -> list[TimedPoint]:
    """A file may count in several ways at once: log lines, a bar for training, and other bars for evaluation."""
    counters = defaultdict(list)
    for step in steps_in(marks):
        if step.point.elapsed is None or step.point.step:  # a bar shows 0 before the first step
            counters[step.point.elapsed is None, step.point.total, step.point.step is None, step.point.counter].append(
                step
            )
    found = list(counters.values())
    best = found[0] if len(found) == 1 else max(found, key=_counter_quality, default=[])
    kept = [*best, *(one for one in marks if one.point.kind is not STEP and one.point.kind in TRAINING_KINDS)]
    return sorted(kept, key=lambda one: (one.point.line, one.point.ordinal, one.point.kind is not STEP))


def _counter_quality(steps: Sequence[TimedPoint]) -> tuple[bool, float, int]:
    """The best counter is the one that accounts for the most time."""
    times = [step.time for step in steps if step.time is not None]
    timed = max(times) - min(times) if times else 0
    on_bar = max((step.point.elapsed or 0 for step in steps), default=0)
    numbers = [step.point.step for step in steps if step.point.step is not None]
    summed = (max(numbers) - min(numbers)) * (steps[-1].point.seconds or 0) if numbers and not times else 0
    # A bar's clock also runs before its first line, which must not make it beat exact times.
    return bool(times or on_bar or numbers), max(timed, 0.8 * on_bar, summed), len(steps)


def _interleaved(sequence: Sequence[TimedPoint], extra: Sequence[TimedPoint]) -> list[TimedPoint]:
    timed = [(one.time, index) for index, one in enumerate(sequence) if one.time is not None]
    steps = [(one.point, index) for index, one in enumerate(sequence) if one.point.kind is STEP]
    numbered = sorted((mark.step, index) for mark, index in steps if mark.step is not None)
    steps_are_timed = any(sequence[index].time is not None for _, index in steps)

    def after(one: TimedPoint) -> int:
        if one.time is not None and steps_are_timed:
            position = bisect_right(timed, (one.time, inf))
            return timed[position - 1][1] if position else -1
        if one.point.kind in SAVE_KINDS and one.point.step is not None:
            position = bisect_right(numbered, (one.point.step, inf))
            return numbered[position - 1][1] if position else -1
        return -1 if one.point.kind in START_KINDS else len(sequence)

    placed = [*((index, 0, one) for index, one in enumerate(sequence)), *((after(one), 1, one) for one in extra)]
    return [one for *_, one in sorted(placed, key=lambda entry: entry[:2])]


def usual_step_seconds(marks: Sequence[TimedPoint]) -> float | None:
    """The seconds that a step usually takes."""
    found = (
        _step_durations((a, b) for a, b in pairwise(marks) if a.point.kind is b.point.kind is STEP)
        or [step.point.seconds for step in steps_in(marks) if step.point.seconds]
        or _step_durations(pairwise(steps_in(marks)))
        or _step_durations(pairwise(one for one in marks if one.point.kind in SAVE_KINDS))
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


def with_step_times(marks: Sequence[TimedPoint], resumed: int, stopped: float | None) -> list[TimedPoint]:
    """Steps with no time get one from a bar's clock or their durations, counted from the nearest line that has one.

    `marks` are those of one segment. If none has a time, its last step is taken to be at `stopped`.
    """
    if any(step.time is not None for step in steps_in(marks)):
        return [one for one in marks if one.time is not None or one.point.kind is not STEP]
    on_bar = any(one.point.elapsed is not None for one in marks)
    clock = _bar_clock(marks) if on_bar else _summed_clock(marks, resumed)
    # A bar's clock runs on through a save, and summed durations leave saves out.
    anchoring = (ProgressKind.STARTED, ProgressKind.SAVING) if on_bar else (ProgressKind.STARTED, *SAVE_KINDS)
    offsets = {
        index: one.time - reading
        for index, (one, reading) in enumerate(zip(marks, clock, strict=False))
        if one.time is not None and one.point.kind in anchoring
    }
    first = min(offsets, default=None)
    if not clock or (first is None and stopped is None):
        return [one for one in marks if one.point.kind is not STEP]
    offset = (stopped or 0) - clock[-1] if first is None else offsets[first] - (marks[first].point.seconds or 0)
    timed = []
    for index, one in enumerate(marks):
        if not on_bar or index == first:
            offset = offsets.get(index, offset)
        timed.append(TimedPoint(one.point, offset + clock[index]) if one.point.kind is STEP else one)
    return timed


def _bar_clock(marks: Sequence[TimedPoint]) -> list[float]:
    """Some bars start again with each epoch."""
    earlier, shown, clock = 0.0, 0.0, []
    for one in marks:
        if one.point.elapsed is not None:
            earlier += shown if one.point.elapsed < shown else 0
            shown = one.point.elapsed
        clock.append(earlier + shown)
    return clock


def _summed_clock(marks: Sequence[TimedPoint], resumed: int) -> list[float]:
    if (cadence := usual_step_seconds(marks)) is None:
        return []
    reached, total, clock = resumed, 0.0, []
    for one in marks:
        if one.point.step is not None and one.point.kind not in START_KINDS:
            own = one.point.seconds if one.point.kind is STEP else None
            total += max(0, one.point.step - reached) * (own or cadence)
            reached = max(reached, one.point.step) if one.point.kind is not STEP else one.point.step
        clock.append(total)
    return clock
