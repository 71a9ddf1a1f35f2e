"""What the training's progress lines show: lasting problems with the loss or the speed, and complete checkpoints."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from math import inf
from statistics import median
from typing import NamedTuple

from msgspec import Struct

from attribution.enums import EvidenceSource
from attribution.events import Event
from attribution.evidence import SAVE_KINDS, ProgressKind, RuleMatch
from attribution.scope.attempt_scope import AttemptScope
from attribution.scope.progress import StepCounter, TimedPoint, TrainingProgress

NOT_FINITE, JUMPED, SLOWED = "loss_not_finite", "loss_jumped", "slowed_down"

# Mixed precision skips a step or two after an overflow, and then recovers.
LASTING_NANS = 3
# A rise is measured against this many earlier values, must last for this many, and must be this large.
BEFORE_RISE, AFTER_RISE, RISE = 10, 5, 1.5
# No later value may come back below this multiple of the earlier level.
STAYS_ABOVE = 1.25

# A save's closing line can come after the next save has begun.
_MAX_CONCURRENT_SAVES = 3


class TrainingProblem(NamedTuple):
    """A lasting change for the worse (a loss that is not finite, a jump in it, or slower steps), and where it began."""

    finding: str
    file: str
    first: TimedPoint  # the first line that shows it
    step: int | None
    good_step: int | None  # the last step that is known to be sound
    good_time: float | None
    before: float = 0.0
    after: float = 0.0


class LoggedCheckpoint(Struct):
    file: str
    line: int  # the first that mentions it
    step: int | None
    path: str | None
    time: float | None
    numbered: bool  # its own lines give its step; else that is the last step logged above them
    kinds: set[ProgressKind]


def find_training_problems(progress: TrainingProgress) -> list[TrainingProblem]:
    """Most severe first."""
    found = (lasting_nan(progress), _jump(progress), _slowdown(progress))
    return [problem for problem in found if problem]


def lasting_nan(progress: TrainingProgress) -> TrainingProblem | None:
    if not (losses := _losses(progress)):
        return None
    steps = losses.steps
    first = next((index + 1 for index in reversed(range(len(steps))) if steps[index].point.loss != inf), 0)
    if len(steps) - first < LASTING_NANS:
        return None
    return _problem_at(NOT_FINITE, losses.file, steps, first, progress)


def problem_event(problem: TrainingProblem, scope: AttemptScope) -> Event:
    symptom, mark, time = scope.rules.findings[problem.finding], problem.first.point, problem.first.time
    details = {"before": f"{problem.before:.3g}", "after": f"{problem.after:.3g}"} if problem.before else {}
    details |= {} if problem.step is None else {"step": str(problem.step)}
    text = (
        mark.text or f"The value went from {details.get('before')} to {details.get('after')}, beginning at this line."
    )
    match = RuleMatch(mark.counter, symptom.id, mark.line, text, mark.stamp)
    return Event(
        symptom=symptom,
        match=match,
        members=(match,),
        file=problem.file,
        source=EvidenceSource.JOB,
        details=details,
        time=time,
        earliest=scope.start if problem.good_time is None else problem.good_time,
        latest=scope.end if time is None else time,
    )


def complete_checkpoints(progress: TrainingProgress, *, completed: bool) -> list[LoggedCheckpoint]:
    """Oldest first. Many programs log only the start of a save, and show its end by going on."""
    saves = [save for file in progress.points for save in _saves_in(file, progress)]
    if any(save.numbered for save in saves):
        saves = [save for save in saves if save.numbered]  # the others are exports of the weights alone
    confirms = any(ProgressKind.SAVED in save.kinds and len(save.kinds) > 1 for save in saves)

    def is_complete(save: LoggedCheckpoint) -> bool:
        if ProgressKind.SAVED in save.kinds or completed:
            return True
        # A program that never confirms waits for one asynchronous save before it stages the next.
        return not confirms and (
            save is not saves[-1] if ProgressKind.STAGED in save.kinds else _went_on(save, progress)
        )

    complete = list(filter(is_complete, saves))
    return sorted(complete, key=lambda save: save.step or 0) if len({save.file for save in complete}) > 1 else complete


def _losses(progress: TrainingProgress) -> StepCounter | None:
    """One line for each step, from the counter that gives the loss most often. Of several ranks, the worst counts."""
    found = []
    for counter in progress.counters:
        steps: list[TimedPoint] = []
        for point in (point for point in counter.steps if point.point.loss is not None):
            if not steps or point.point.step is None or point.point.step != steps[-1].point.step:
                steps.append(point)
            elif (point.point.loss or 0) > (steps[-1].point.loss or 0):
                steps[-1] = point
        found.append(StepCounter(counter.file, steps))
    return max((counter for counter in found if counter.steps), key=lambda counter: len(counter.steps), default=None)


def _problem_at(
    finding: str, file: str, steps: Sequence[TimedPoint], index: int, progress: TrainingProgress
) -> TrainingProblem:
    def step_of(point: TimedPoint) -> int | None:
        return progress.step_at(file, point.point.line) if point.point.step is None else point.point.step

    first, good = steps[index], steps[index - 1] if index else None
    good_step = step_of(good) if good else (step_of(first) or 1) - 1
    last = progress.last_step.point.step if progress.last_step else None
    if good and good_step is None and last and finding == NOT_FINITE:
        # The counter is in another file, so the share of finite losses places the step, rather too early than late.
        good_step = last * good.point.ordinal // (good.point.ordinal + steps[-1].point.ordinal + 1)
    return TrainingProblem(finding, file, first, step_of(first), good_step, good.time if good else first.time)


def _jump(progress: TrainingProgress) -> TrainingProblem | None:
    losses = _losses(progress)
    steps = [point for point in _last_run(losses.steps) if point.point.loss != inf] if losses else []
    if not losses or not (rise := _lasting_rise([point.point.loss or 0.0 for point in steps])):
        return None
    return _problem_at(JUMPED, losses.file, steps, rise[0], progress)._replace(before=rise[1], after=rise[2])


def _slowdown(progress: TrainingProgress) -> TrainingProblem | None:
    timed = list(step_times(progress))
    if not progress.counter or not (rise := _lasting_rise([seconds for _, seconds in timed])):
        return None
    steps = [step for step, _ in timed]
    if steps[rise[0]].point.batch != steps[rise[0] - 1].point.batch:
        return None  # a schedule made the batch larger
    return _problem_at(SLOWED, progress.counter.file, steps, rise[0], progress)._replace(before=rise[1], after=rise[2])


def _last_run(steps: Sequence[TimedPoint]) -> Sequence[TimedPoint]:
    """A counter that goes far back begins another training, or another epoch."""
    restarts = (i for i, (a, b) in enumerate(pairwise(steps), 1) if 2 * (b.point.step or 0) < (a.point.step or 0))
    return steps[max(restarts, default=0) :]


def step_times(progress: TrainingProgress) -> Iterator[tuple[TimedPoint, float]]:
    """Each progress line of the last training, with the seconds that a step took there."""
    for a, b in pairwise(_last_run(progress.counter.steps) if progress.counter else ()):
        count = (b.point.step or 0) - (a.point.step or 0)
        clocks = (a.time, b.time) if a.time is not None else (a.point.elapsed, b.point.elapsed)
        if count > 0 and b.point.seconds:
            yield b, b.point.seconds
        elif count > 0 and clocks[0] is not None and clocks[1] is not None and clocks[1] > clocks[0]:
            yield b, (clocks[1] - clocks[0]) / count


def _lasting_rise(values: Sequence[float]) -> tuple[int, float, float] | None:
    """The index at which the values rose for good, and their level before and after."""
    least_from = list(accumulate(reversed(values), min))[::-1]
    for index in range(BEFORE_RISE, len(values) - AFTER_RISE + 1):
        if least_from[index] > values[index - 1]:
            before, after = median(values[index - BEFORE_RISE : index]), median(values[index:])
            if before > 0 and least_from[index] > STAYS_ABOVE * before and after >= RISE * before:
                return index, before, after
    return None


def _went_on(save: LoggedCheckpoint, progress: TrainingProgress) -> bool:
    last = progress.last_step.point.step if progress.last_step else None
    if save.step is not None and last is not None and last > save.step:
        return True
    later = progress.points_after(save.file, save.line, ProgressKind.STEP)
    stepped = any(point.point.step is None or point.point.step != save.step for point in later)
    return stepped or progress.finished_after(save.file, save.line)


def _saves_in(file: str, progress: TrainingProgress) -> Iterator[LoggedCheckpoint]:
    saves: list[LoggedCheckpoint] = []
    for point in (point for point in progress.points[file] if point.point.kind in SAVE_KINDS):
        mark, recent = point.point, saves[-_MAX_CONCURRENT_SAVES:][::-1]
        step = progress.step_at(file, mark.line) if mark.step is None else mark.step
        if mark.step is None and mark.kind is ProgressKind.SAVED:
            save = next(
                (save for save in recent[:1] if ProgressKind.SAVED not in save.kinds or save.step == step), None
            )
        else:
            save = next((save for save in recent if save.step == step and step is not None), None)
        if save is None:
            saves.append(save := LoggedCheckpoint(file, mark.line, step, mark.path, point.time, False, set()))
        save.kinds.add(mark.kind)
        save.numbered |= mark.step is not None
        save.path = save.path or mark.path
        if mark.kind is ProgressKind.SAVED:
            save.time = point.time
    yield from saves
