"""How far training got, and how regularly it said so."""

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
LONGEST_FIRST_STEP = 30 * 60
# A log without times does not show how long its start-up took, so it is allowed this much.
MAX_STARTUP_SECONDS = 60 * 60


class TimedPoint(Struct, frozen=True, gc=False):
    point: ProgressPoint
    time: float | None


class StepCounter(Struct, frozen=True):
    """One of the ways in which a file counts steps: a kind of log line, or a progress bar of one length."""

    file: str
    steps: Sequence[TimedPoint]


class TrainingProgress:
    def __init__(self, marks: Mapping[str, Sequence[TimedPoint]]) -> None:
        """`marks` holds each output file's, in the order of their lines."""
        self.points = marks
        self._by_kind: dict[tuple[str, ProgressKind], list[TimedPoint]] = defaultdict(list)
        for file, found in marks.items():
            for one in found:
                self._by_kind[file, one.point.kind].append(one)
        self.trained = bool(self.of_kind(ProgressKind.STEP))
        # A site's epilog may still print its closing words long after the job has died.
        alive = (one.time for found in marks.values() for one in found if one.point.kind is not ProgressKind.ENDED)
        self.last_time = max((time for time in alive if time is not None), default=None)

    def of_kind(self, kind: ProgressKind) -> list[tuple[str, TimedPoint]]:
        return [(file, one) for file in self.points for one in self._by_kind.get((file, kind), ())]

    def points_after(self, file: str, line: int, kind: ProgressKind) -> Sequence[TimedPoint]:
        found = self._by_kind.get((file, kind), [])
        return found[bisect_right(found, line, key=lambda one: one.point.line) :]

    @cached_property
    def counters(self) -> list[StepCounter]:
        steps = defaultdict(list)
        for file, one in self.of_kind(ProgressKind.STEP):
            if one.point.elapsed is None or one.point.step:  # a bar shows 0 before the first step
                steps[file, one.point.counter, None if one.point.elapsed is None else one.point.total].append(one)
        return [StepCounter(file, _unless_per_epoch(found)) for (file, *_), found in steps.items()]

    @cached_property
    def counter(self) -> StepCounter | None:
        """The training's own."""
        best = max(self.counters, key=self._claim, default=None)
        return next((bar for bar in self.counters if best and _runs_ahead(bar, best)), best)

    def _claim(self, counter: StepCounter) -> tuple[int, bool, float]:
        """Numbered log lines come first, then bars, then lines with no number."""
        last = counter.steps[-1].point
        if not last.step:
            return 0, False, len(counter.steps)
        if last.elapsed is None:
            return 2, False, max(one.point.step or 0 for one in counter.steps)
        # Bars that were done before training began prepared its data, and of the others an evaluation's is the shorter.
        signs = [
            *self.points_after(counter.file, 0, ProgressKind.STARTED),
            *self.points_after(counter.file, 0, ProgressKind.STEP),
        ]
        began = min((one.point.line for one in signs if one.point.elapsed is None or one.point.loss), default=0)
        return 1, last.line >= began, max(one.point.elapsed or 0 for one in counter.steps) + (last.total or 0) / 1e9

    @property
    def last_step(self) -> TimedPoint | None:
        return self.counter.steps[-1] if self.counter else None

    def step_at(self, file: str, line: int) -> int | None:
        """The training's step when this line was printed, if that file counts them."""
        if not self.counter or self.counter.file != file:
            return None
        index = bisect_right(self.counter.steps, line, key=lambda one: one.point.line)
        return self.counter.steps[index - 1].point.step if index else None

    def continued_after(self, file: str, line: int) -> bool:
        """Whether training made headway further down the same file."""
        later = self.points_after(file, line, ProgressKind.STEP)
        # Every rank may print the same step.
        numbers = {step.point.step for step in (*later[:50], *later[-50:])}
        return len(later) >= MIN_STEPS_TO_PROVE_PROGRESS and (len(numbers) > 1 or numbers == {None})

    def finished_after(self, file: str, line: int) -> bool:
        """Whether the program itself says so. A script's `echo` says only that the shell lived."""
        return any(
            one.point.speaker is not Speaker.SHELL for one in self.points_after(file, line, ProgressKind.FINISHED)
        )

    @cached_property
    def finished(self) -> bool:
        """Whether a line says that training finished, and no other training followed it."""
        return any(not self.trained_after(file, one.point.line) for file, one in self.of_kind(ProgressKind.FINISHED))

    def restarted_after(self, file: str, line: int) -> bool:
        """Whether the training's counter starts again from a lower step."""
        steps = self.counter.steps if self.counter and self.counter.file == file else ()
        following = next((one.point.step for one in steps if one.point.line > line), None)
        return following is not None and following < (self.step_at(file, line) or 0)

    def trained_after(self, file: str, line: int) -> bool:
        """As `continued_after`, by the training's own counter alone."""
        if not self.counter or self.counter.file != file:
            return False
        later = [one.point.step for one in self.counter.steps[-50:] if one.point.line > line]
        return len(later) >= MIN_STEPS_TO_PROVE_PROGRESS and (len(set(later)) > 1 or later[0] is None)

    @property
    def share_done(self) -> float | None:
        """How much of the way to its stated total the training's counter got."""
        last = self.last_step.point if self.last_step else None
        return last.step / last.total if last and last.step is not None and last.total else None

    @cached_property
    def max_silence(self) -> float | None:
        """The longest silence that this job's own rhythm accounts for. None if it has none."""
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
        """The seconds for which training had stood still, if that is longer than it ever should."""
        never_stepped = not self.trained and bool(self.of_kind(ProgressKind.STARTED))
        patience = LONGEST_FIRST_STEP if never_stepped else self.max_silence
        if self.finished or self.last_time is None or patience is None or self._worked_unclocked():
            return None
        silence = time - self.last_time
        return silence if silence > patience else None

    @cached_property
    def steps_are_timed(self) -> bool:
        return any(one.time is not None for _, one in self.of_kind(ProgressKind.STEP))

    def unexplained_time(self, start: float, end: float) -> float | None:
        """The seconds for which steps without times do not account by their durations, if that is most of the run."""
        if not self.counter or self.finished or self.steps_are_timed:
            return None
        file, last = self.counter.file, self.counter.steps[-1].point
        durations = [_duration_of(counter) for counter in self.counters]
        went_on = self.points_after(file, last.line, ProgressKind.STEP) or self.points_after(
            file, last.line, ProgressKind.BUSY
        )
        if went_on or last.step == last.total or _duration_of(self.counter) is None:
            return None
        worked = sum(filter(None, durations))
        rest = end - max(start, self.last_time or start) - worked
        return rest if rest > MAX_STARTUP_SECONDS + worked else None

    @cached_property
    def _last_timed_lines(self) -> dict[str, int]:
        """By file, where the latest sign of life stands."""
        latest = ((file, one) for file, found in self.points.items() for one in found if one.time == self.last_time)
        return {file: one.point.line for file, one in latest if one.time is not None}

    def is_after_last_timed_line(self, file: str, line: int) -> bool:
        return line >= self._last_timed_lines.get(file, inf)

    def _worked_unclocked(self) -> bool:
        """Whether work that gives no time, such as an evaluation's bar, followed the last line that gives one."""
        lines = self._last_timed_lines.items()
        return any(
            self.continued_after(file, line) or self.points_after(file, line, ProgressKind.BUSY) for file, line in lines
        )


def _duration_of(counter: StepCounter) -> float | None:
    """By its bar's clock or its steps' stated lengths. None if it gives neither, or counts more than one pass."""
    marks = [one.point for one in counter.steps]
    numbers = [mark.step for mark in marks if mark.step is not None]
    if len(numbers) < len(marks) or numbers != sorted(numbers):
        return None
    if marks[-1].elapsed is not None:
        return marks[-1].elapsed
    lengths = [mark.seconds for mark in marks if mark.seconds]
    return fmean(lengths) * (numbers[-1] - numbers[0] + 1) if len(lengths) > 1 else None


def _unless_per_epoch(steps: list[TimedPoint]) -> list[TimedPoint]:
    """A count that starts again with each epoch shows that training goes on, but its numbers are no steps."""
    if not any(
        a.point.epoch != b.point.epoch and (b.point.step or 0) < (a.point.step or 0) for a, b in pairwise(steps)
    ):
        # A bar is read where it ends, which is at its total in every epoch.
        epochs = {one.point.epoch for one in steps if one.point.total and one.point.step == one.point.total}
        if len(epochs) < 2:
            return steps
    return [TimedPoint(structs.replace(one.point, step=None), one.time) for one in steps]


def _runs_ahead(bar: StepCounter, lines: StepCounter) -> bool:
    """Whether a bar counts the same steps as lines that log only every so many, and has got a little further."""
    numbers = sorted({one.point.step or 0 for one in lines.steps[-50:]})
    shown, stride = bar.steps[-1].point, numbers[-1] - (numbers[-2] if len(numbers) > 1 else 0)
    is_bar = shown.elapsed is not None and lines.steps[-1].point.elapsed is None
    return is_bar and numbers[-1] < (shown.step or 0) <= numbers[-1] + stride


class ObservedProgress(Struct, frozen=True):
    """Epoch seconds."""

    alive_at: float | None  # it logged progress after this
    silent_since: float  # and none after this
    as_of: float | None = None  # the silence had lasted until then; None while it is too short to matter

    def stall(self, progress: TrainingProgress) -> float | None:
        """The seconds for which training has stood still, if its own rhythm does not account for them."""
        if self.as_of is None or progress.finished or not progress.trained:
            return None
        silence = self.as_of - self.silent_since
        return silence if silence > (progress.max_silence or 0) else None
