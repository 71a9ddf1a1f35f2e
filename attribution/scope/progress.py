"""How far training got, and how regularly it logged its steps."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from math import inf
from statistics import fmean, median

from msgspec import Struct, structs

from attribution.enums import Speaker
from attribution.evidence import ProgressKind, ProgressPoint

# One or two steps can follow a fatal error: they were in flight, or in a buffer.
MIN_STEPS_TO_PROVE_PROGRESS = 3
# No job needs this long from the start of training to its first step.
MAX_FIRST_STEP_SECONDS = 30 * 60
# A log without times does not show how long its start-up took, so it is allowed this much.
MAX_STARTUP_SECONDS = 60 * 60


class TimedPoint(Struct, frozen=True, gc=False):
    point: ProgressPoint
    time: float | None


class StepCounter(Struct, frozen=True):
    """One of the ways in which a file counts steps: a kind of log line, or a progress bar with one total."""

    file: str
    steps: Sequence[TimedPoint]


class TrainingProgress:
    def __init__(self, points: Mapping[str, Sequence[TimedPoint]]) -> None:
        """`points` holds the progress points of each output file, in line order."""
        self.points = points
        self._by_kind: dict[tuple[str, ProgressKind], list[TimedPoint]] = defaultdict(list)
        for file, found in points.items():
            for timed in found:
                self._by_kind[file, timed.point.kind].append(timed)
        self.trained = bool(self.of_kind(ProgressKind.STEP))
        # A site's epilog may still print its closing words long after the job has died.
        alive = (timed for found in points.values() for timed in found if timed.point.kind is not ProgressKind.ENDED)
        self.last_time = max((timed.time for timed in alive if timed.time is not None), default=None)

    def of_kind(self, kind: ProgressKind) -> list[tuple[str, TimedPoint]]:
        return [(file, timed) for file in self.points for timed in self._by_kind.get((file, kind), ())]

    def points_after(self, file: str, line: int, kind: ProgressKind) -> Sequence[TimedPoint]:
        found = self._by_kind.get((file, kind), [])
        return found[bisect_right(found, line, key=lambda timed: timed.point.line) :]

    @cached_property
    def counters(self) -> list[StepCounter]:
        steps = defaultdict(list)
        for file, timed in self.of_kind(ProgressKind.STEP):
            point = timed.point
            if point.elapsed is None or point.step:  # a bar shows 0 before the first step
                steps[file, point.counter, None if point.elapsed is None else point.total].append(timed)
        return [StepCounter(file, _without_per_epoch_steps(found)) for (file, *_), found in steps.items()]

    @cached_property
    def counter(self) -> StepCounter | None:
        """The counter of training steps, as opposed to those of data loading or evaluation."""
        best = max(self.counters, key=self._counter_priority, default=None)
        return next((bar for bar in self.counters if best and _runs_ahead(bar, best)), best)

    def _counter_priority(self, counter: StepCounter) -> tuple[int, bool, float]:
        """Numbered log lines come first, then bars, then lines with no number."""
        last = counter.steps[-1].point
        if not last.step:
            return 0, False, len(counter.steps)
        if last.elapsed is None:
            return 2, False, max(timed.point.step or 0 for timed in counter.steps)
        # A bar that ended before training began prepared data. Of the other bars, an evaluation's is the shorter.
        kinds = (ProgressKind.STARTED, ProgressKind.STEP)
        signs = (timed.point for kind in kinds for timed in self.points_after(counter.file, 0, kind))
        began = min((point.line for point in signs if point.elapsed is None or point.loss), default=0)
        return 1, last.line >= began, max(timed.point.elapsed or 0 for timed in counter.steps) + (last.total or 0) / 1e9

    @property
    def last_step(self) -> TimedPoint | None:
        return self.counter.steps[-1] if self.counter else None

    def step_at(self, file: str, line: int) -> int | None:
        """The training's step when this line was printed, if that file counts them."""
        if not self.counter or self.counter.file != file:
            return None
        index = bisect_right(self.counter.steps, line, key=lambda timed: timed.point.line)
        return self.counter.steps[index - 1].point.step if index else None

    def continued_after(self, file: str, line: int) -> bool:
        """Whether any counter made more steps further down the same file."""
        later = self.points_after(file, line, ProgressKind.STEP)
        # Every rank may print the same step.
        numbers = {step.point.step for step in (*later[:50], *later[-50:])}
        return len(later) >= MIN_STEPS_TO_PROVE_PROGRESS and (len(numbers) > 1 or numbers == {None})

    def finished_after(self, file: str, line: int) -> bool:
        """Whether the program itself says that it finished. A script's `echo` shows only that the shell lived."""
        finishes = self.points_after(file, line, ProgressKind.FINISHED)
        return any(timed.point.speaker is not Speaker.SHELL for timed in finishes)

    @cached_property
    def finished(self) -> bool:
        """Whether a line says that training finished, and no other training followed it."""
        finishes = self.of_kind(ProgressKind.FINISHED)
        return any(not self.trained_after(file, timed.point.line) for file, timed in finishes)

    def restarted_after(self, file: str, line: int) -> bool:
        """Whether the training's counter starts again from a lower step."""
        steps = self.counter.steps if self.counter and self.counter.file == file else ()
        following = next((timed.point.step for timed in steps if timed.point.line > line), None)
        return following is not None and following < (self.step_at(file, line) or 0)

    def trained_after(self, file: str, line: int) -> bool:
        """Like `continued_after`, but only the training counter counts."""
        if not self.counter or self.counter.file != file:
            return False
        later = [timed.point.step for timed in self.counter.steps[-50:] if timed.point.line > line]
        return len(later) >= MIN_STEPS_TO_PROVE_PROGRESS and (len(set(later)) > 1 or later[0] is None)

    @property
    def share_done(self) -> float | None:
        """How much of the way to its stated total the training's counter got."""
        last = self.last_step.point if self.last_step else None
        return last.step / last.total if last and last.step is not None and last.total else None

    @cached_property
    def max_silence(self) -> float | None:
        """The longest gap between steps that is normal for this job. None if its steps have no times."""
        timed_counters = (
            [(step.time, step.point.ordinal) for step in counter.steps if step.time is not None]
            for counter in self.counters
        )
        timed = max(timed_counters, key=len, default=[])
        gaps = [(b - a, max(1, m - n)) for (a, n), (b, m) in pairwise(timed) if b >= a]
        if not gaps:
            return None
        cadence = median(seconds / count for seconds, count in gaps)
        longest = max(seconds - (count - 1) * cadence for seconds, count in gaps)
        # A job that ran for a minute is not given five to take its next step.
        floor = min(300.0, max(30.0, timed[-1][0] - timed[0][0]))
        return max(10 * cadence, 3 * longest, floor)

    def stall_before(self, time: float) -> float | None:
        """The seconds for which training had stalled at this time. None if the gap was normal."""
        never_stepped = not self.trained and bool(self.of_kind(ProgressKind.STARTED))
        max_silence = MAX_FIRST_STEP_SECONDS if never_stepped else self.max_silence
        if self.finished or self.last_time is None or max_silence is None or self._has_untimed_work():
            return None
        silence = time - self.last_time
        return silence if silence > max_silence else None

    @cached_property
    def steps_are_timed(self) -> bool:
        return any(timed.time is not None for _, timed in self.of_kind(ProgressKind.STEP))

    def unexplained_time(self, start: float, end: float) -> float | None:
        """The seconds that untimed steps' durations leave unexplained, if that is most of the attempt."""
        if not self.counter or self.finished or self.steps_are_timed:
            return None
        file, last = self.counter.file, self.counter.steps[-1].point
        durations = [_counter_duration(counter) for counter in self.counters]
        went_on = any(self.points_after(file, last.line, kind) for kind in (ProgressKind.STEP, ProgressKind.BUSY))
        if went_on or last.step == last.total or _counter_duration(self.counter) is None:
            return None
        worked = sum(filter(None, durations))
        rest = end - max(start, self.last_time or start) - worked
        return rest if rest > MAX_STARTUP_SECONDS + worked else None

    @cached_property
    def _last_timed_lines(self) -> dict[str, int]:
        """By file, the line of the latest timed progress point."""
        points = ((file, timed) for file, found in self.points.items() for timed in found if timed.time is not None)
        return {file: timed.point.line for file, timed in points if timed.time == self.last_time}

    def is_after_last_timed_line(self, file: str, line: int) -> bool:
        return line >= self._last_timed_lines.get(file, inf)

    def _has_untimed_work(self) -> bool:
        """Whether work without times, such as an evaluation's bar, followed the last timed line."""
        lines = self._last_timed_lines.items()
        return any(
            self.continued_after(file, line) or self.points_after(file, line, ProgressKind.BUSY) for file, line in lines
        )


class ObservedProgress(Struct, frozen=True):
    """What a watcher saw of a running job's output, in epoch seconds. The engine has no clock of its own."""

    alive_at: float | None  # the job logged progress after this time
    silent_since: float  # the job logged no progress after this time
    as_of: float | None = None  # the silence had lasted until then; None while it is too short to matter

    def stall(self, progress: TrainingProgress) -> float | None:
        """The seconds for which training has stalled. None if the gap is normal for this job."""
        if self.as_of is None or progress.finished or not progress.trained:
            return None
        silence = self.as_of - self.silent_since
        return silence if silence > (progress.max_silence or 0) else None


def _counter_duration(counter: StepCounter) -> float | None:
    """The seconds on its bar, or the sum of its step times. None if it has neither, or if it starts over."""
    points = [timed.point for timed in counter.steps]
    numbers = [point.step for point in points if point.step is not None]
    if len(numbers) < len(points) or numbers != sorted(numbers):
        return None
    if points[-1].elapsed is not None:
        return points[-1].elapsed
    lengths = [point.seconds for point in points if point.seconds]
    return fmean(lengths) * (numbers[-1] - numbers[0] + 1) if len(lengths) > 1 else None


def _without_per_epoch_steps(steps: list[TimedPoint]) -> list[TimedPoint]:
    """Drop the numbers of a counter that restarts each epoch. They show progress, but are not global steps."""
    points = [timed.point for timed in steps]
    if not any(a.epoch != b.epoch and (b.step or 0) < (a.step or 0) for a, b in pairwise(points)):
        # A bar is read where it ends, which is at its total in every epoch.
        epochs = {point.epoch for point in points if point.total and point.step == point.total}
        if len(epochs) < 2:
            return steps
    return [TimedPoint(structs.replace(timed.point, step=None), timed.time) for timed in steps]


def _runs_ahead(bar: StepCounter, lines: StepCounter) -> bool:
    """Whether a bar counts the same steps as lines that log only every so many, and has got a little further."""
    numbers = sorted({timed.point.step or 0 for timed in lines.steps[-50:]})
    shown, stride = bar.steps[-1].point, numbers[-1] - (numbers[-2] if len(numbers) > 1 else 0)
    is_bar = shown.elapsed is not None and lines.steps[-1].point.elapsed is None
    return is_bar and numbers[-1] < (shown.step or 0) <= numbers[-1] + stride
