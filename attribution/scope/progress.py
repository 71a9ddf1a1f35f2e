"""How far training got, and how regularly it said so."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from statistics import median

from msgspec import Struct

from attribution.evidence import Mark, MarkKind

# One or two steps can follow a fatal error: they were in flight, or in a buffer.
STEPS_THAT_PROVE_LIFE = 3


class TimedMark(Struct, frozen=True, gc=False):
    mark: Mark
    time: float | None


class Progress:
    def __init__(self, marks: Mapping[str, Sequence[TimedMark]]) -> None:
        """`marks` holds each output file's, in the order of their lines."""
        self.marks = marks
        self._steps = {file: [m for m in found if m.mark.kind is MarkKind.STEP] for file, found in marks.items()}
        everything = [mark for found in marks.values() for mark in found]
        self.finished = any(m.mark.kind is MarkKind.FINISHED for m in everything)
        self.trained = any(self._steps.values())
        self.last_time = max((m.time for m in everything if m.time is not None), default=None)

    @cached_property
    def main_file(self) -> str | None:
        """The one that logs the most steps."""
        counts = {file: steps[-1].mark.ordinal - steps[0].mark.ordinal for file, steps in self._steps.items() if steps}
        return max(counts, key=counts.__getitem__, default=None)

    @property
    def last_step(self) -> TimedMark | None:
        return self._steps[self.main_file][-1] if self.main_file else None

    def steps_after(self, file: str, line: int) -> Sequence[TimedMark]:
        steps = self._steps.get(file, [])
        return steps[bisect_right(steps, line, key=lambda step: step.mark.line) :]

    def went_on_below(self, file: str, line: int) -> bool:
        """Whether training made headway further down the same file."""
        later = self.steps_after(file, line)
        if not later or later[-1].mark.ordinal - later[0].mark.ordinal + 1 < STEPS_THAT_PROVE_LIFE:
            return False
        # Every rank may print the same step.
        numbers = {step.mark.step for step in (*later[:50], *later[-50:])}
        return len(numbers) > 1 or numbers == {None}

    def finished_below(self, file: str, line: int) -> bool:
        return any(m.mark.kind is MarkKind.FINISHED and m.mark.line > line for m in self.marks.get(file, [])[-50:])

    @cached_property
    def patience(self) -> float | None:
        """The longest silence that this job's own rhythm accounts for. None if it has none."""
        steps = self._steps[self.main_file] if self.main_file else []
        timed = [(step.time, step.mark.ordinal) for step in steps if step.time is not None]
        gaps = [(b - a, m - n) for (a, n), (b, m) in pairwise(timed) if b >= a and m > n]
        if not gaps:
            return None
        cadence = median(seconds / count for seconds, count in gaps)
        longest = max(seconds - (count - 1) * cadence for seconds, count in gaps)
        # A job that ran for a minute is not given five to take its next step.
        floor = min(300.0, max(30.0, timed[-1][0] - timed[0][0]))
        return max(10 * cadence, 3 * longest, floor)

    def stall_before(self, time: float) -> float | None:
        """The seconds for which training had stood still, if that is longer than it ever should."""
        if self.finished or self.last_time is None or self.patience is None:
            return None
        silence = time - self.last_time
        return silence if silence > self.patience else None
