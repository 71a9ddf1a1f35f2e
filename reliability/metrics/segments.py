"""Training segments and their checkpoint saves, worked out from an attempt's progress points."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median_low

from msgspec import Struct, structs

from attribution.evidence import SAVE_KINDS, ProgressKind
from attribution.scope.progress import TimedPoint
from attribution.story.training import TrainingProblem
from reliability.metrics.progress import (
    START_KINDS,
    STEP,
    steps_between,
    steps_in,
    usual_step_seconds,
    with_step_times,
)

MAX_POINTS = 200


class Save(Struct, frozen=True, array_like=True):
    step: int | None
    begin: float
    end: float  # when training could go on
    durable: bool


@dataclass
class _SaveLines:
    """What a log says of one save."""

    step: int | None
    before: TimedPoint | None  # the last step above it
    after: TimedPoint | None = None  # the first step below it
    blocking: dict[ProgressKind, TimedPoint] = field(default_factory=dict)  # its lines between those two
    confirmed: bool = False


def saves_in(marks: Sequence[TimedPoint], cadence: float, *, finished: bool) -> list[Save]:
    """`marks` are those of one segment, in which every step has a time."""
    found = _group_save_lines(marks)
    confirms = any(lines.confirmed and lines.blocking.keys() - {ProgressKind.SAVED} for lines in found)
    saves = []
    for lines in found:
        if ProgressKind.STAGED in lines.blocking:
            # Where a framework never confirms, it waits for one save before it stages the next.
            implied = not confirms and lines is not found[-1]
        else:
            implied = not confirms and lines.after is not None
        if (begin := _save_begin(lines, cadence)) is not None:
            end = max(begin, _save_end(lines, begin, cadence))
            saves.append(Save(lines.step, begin, end, lines.confirmed or implied or finished))
    return saves


def _group_save_lines(marks: Sequence[TimedPoint]) -> list[_SaveLines]:
    found: list[_SaveLines] = []
    latest_step = None
    for one in marks:
        kind, step = one.point.kind, one.point.step
        if kind is STEP:
            latest_step = one
            for lines in found[-3:]:
                lines.after = lines.after or one
        elif kind in SAVE_KINDS:
            if not (own := _continued_save(found[-3:], one)):
                reached = latest_step.point.step if latest_step else None
                found.append(own := _SaveLines(reached if step is None else step, latest_step))
            own.confirmed |= kind is ProgressKind.SAVED
            if own.after is None:
                own.blocking.setdefault(kind, one)
    return found


def _continued_save(recent: Sequence[_SaveLines], one: TimedPoint) -> _SaveLines | None:
    """The save that a line continues, if it does not begin one."""
    kind, step = one.point.kind, one.point.step
    if step is not None:
        return next((lines for lines in reversed(recent) if lines.step == step), None)
    if kind is ProgressKind.SAVED and one.point.seconds is None:
        return next((lines for lines in reversed(recent) if not lines.confirmed), recent[-1] if recent else None)
    return recent[-1] if recent and recent[-1].after is None else None


def _save_begin(lines: _SaveLines, cadence: float) -> float | None:
    saving = lines.blocking.get(ProgressKind.SAVING)
    if saving and saving.time is not None:
        return saving.time
    timed = [(one.time, one.point.seconds) for one in lines.blocking.values() if one.time is not None]
    if stated := [time - seconds for time, seconds in timed if seconds is not None]:
        return min(stated)
    bounds = [time for time, _ in timed]
    if lines.after and lines.after.time is not None:
        bounds.append(lines.after.time)
    if lines.before and lines.before.time is not None:
        ahead = 0 if lines.after and not steps_between(lines.before, lines.after) else _unlogged_steps(lines)
        bounds.append(lines.before.time + ahead * cadence)
    return min(bounds, default=None)


def _unlogged_steps(lines: _SaveLines) -> int:
    """The steps between the last that was logged and the one that was saved."""
    logged = lines.before.point if lines.before else None
    if not logged or logged.step is None or lines.step is None or (logged.total and lines.step > logged.total):
        return 0
    return max(0, lines.step - logged.step)


def _save_end(lines: _SaveLines, begin: float, cadence: float) -> float:
    for kind in (ProgressKind.STAGED, ProgressKind.SAVED):
        if one := lines.blocking.get(kind):
            if one.time is not None:
                return one.time
            if one.point.seconds is not None:
                return begin + one.point.seconds
    before, after = lines.before, lines.after
    if not (before and after and before.time is not None and after.time is not None):
        return begin
    # With no line for its end, a save took as long as the next step was late.
    count = steps_between(before, after) or (after.point.step if after.point.total else 0)
    return min(after.time, begin + after.time - before.time - count * cadence) if count else begin


class TrainingSegment(Struct, frozen=True, kw_only=True):
    begin: float  # when its first step began
    end: float  # its last progress
    # It went on from a step between these, both included: a log that shows every tenth step may not say which.
    resumed: tuple[int, int] | None = None
    announced: bool = True  # a line marks its start, so the log's beginning is not missing
    reached: int | None = None
    points: list[tuple[int, float]] = []  # some steps and their times; none if the counter starts again each epoch
    saves: list[Save] = []
    finished: bool = False
    spoiled_at: float | None = None  # from then on its loss was NaN
    shows_saves: bool = True  # if it wrote a checkpoint, that is among `saves`

    @property
    def safe_until(self) -> float:
        """What it did after this time is in no checkpoint."""
        return max((save.begin for save in self.saves if save.durable), default=self.begin)

    def time_of(self, resumed: tuple[int, int]) -> float:
        """When it made the state from which a later segment went on."""
        least, most = resumed
        if saves := [save for save in self.saves if save.step is not None and least <= save.step <= most]:
            return max(saves, key=lambda save: (save.durable, save.begin)).begin
        if self.resumed and least <= self.resumed[1]:
            return self.begin
        if not self.points:
            return self.safe_until
        index = bisect_left(self.points, least, key=lambda point: point[0])
        if index == len(self.points):
            return self.end
        step, time = self.points[index]
        step_before, time_before = self.points[index - 1] if index else ((self.resumed or (0, 0))[0], self.begin)
        return time - (time - time_before) * (step - least) / max(1, step - step_before)


def segments_in(marks: Sequence[TimedPoint], stopped: float | None = None) -> list[TrainingSegment]:
    """`marks` are one attempt's, in order. `stopped` is when it stopped training, as nearly as is known otherwise."""
    parts = list(_split_at_restarts(marks))
    segments = (_segment(part, stopped if part is parts[-1] else None) for part in parts)
    return [segment for segment in segments if segment]


def with_nan_onset(segment: TrainingSegment, onset: TrainingProblem) -> TrainingSegment:
    """A segment whose loss stayed NaN from this onset on finished nothing, and its later checkpoints are useless."""
    if onset.good_time is not None:
        time = onset.good_time
    elif onset.good_step is not None and segment.points:
        time = structs.replace(segment, saves=[]).time_of((onset.good_step, onset.good_step))
    else:
        time = segment.begin

    def is_sound(save: Save) -> bool:
        return save.begin <= time if save.step is None or onset.good_step is None else save.step <= onset.good_step

    saves = [save if is_sound(save) else structs.replace(save, durable=False) for save in segment.saves]
    return structs.replace(segment, saves=saves, finished=False, spoiled_at=max(time, segment.begin))


def _split_at_restarts(marks: Sequence[TimedPoint]) -> Iterator[list[TimedPoint]]:
    part: list[TimedPoint] = []
    latest: TimedPoint | None = None
    saved: set[int] = set()
    steps, stride = 0, _stride(steps_in(marks))
    for one in marks:
        if latest and (_announces_restart(one, latest, steps) or _goes_back_to_a_save(one, latest, saved, stride)):
            yield part
            part, latest, steps = [], None, 0
        part.append(one)
        if one.point.kind is STEP:
            steps += not latest or one.point.step is None or one.point.step != latest.point.step
            latest = one
        elif one.point.kind in SAVE_KINDS and (step := one.point.step or (latest and latest.point.step)):
            saved.add(step)
    if latest:
        yield part


def _announces_restart(one: TimedPoint, latest: TimedPoint, steps: int) -> bool:
    """A slow rank may announce the start after a fast one has logged the first step."""
    if one.point.kind not in START_KINDS:
        return False
    return steps > 1 if one.time is None or latest.time is None else one.time > latest.time


def _goes_back_to_a_save(one: TimedPoint, latest: TimedPoint, saved: set[int], stride: int) -> bool:
    """A counter that goes back anywhere else is one that starts again with each epoch."""
    step, before = one.point.step, latest.point.step
    if one.point.kind is not STEP or step is None or before is None or step >= before:
        return False
    later = one.time is not None and latest.time is not None and one.time > latest.time
    return later and any(step - stride <= save < step for save in saved)


def _stride(steps: Sequence[TimedPoint]) -> int:
    """How many steps a line stands for."""
    adjoining = [steps_between(a, b) for a, b in pairwise(steps) if b.point.ordinal - a.point.ordinal == 1]
    return median_low([count for count in adjoining if count] or [1])


def _segment(marks: Sequence[TimedPoint], stopped: float | None) -> TrainingSegment | None:
    steps, others = steps_in(marks), [one for one in marks if one.point.kind is not STEP]
    numbers = [step.point.step for step in steps if step.point.step is not None]
    stride = _stride(steps)
    # Ranks that print side by side may be a line out of order.
    rising = bool(numbers) and all(b >= a - stride and b >= min(a, 2) for a, b in pairwise(numbers))
    resumed = _resumed_from(others, steps[0], numbers[0] if rising else None, stride)
    finishes = [one for one in others if one.point.kind is ProgressKind.FINISHED]
    finished = bool(finishes) and marks.index(finishes[-1]) > marks.index(steps[-1])
    marks = with_step_times(marks, resumed[0] if resumed else 0, stopped)
    times = [(step.point.step, step.time) for step in steps_in(marks) if step.time is not None]
    if not times:
        return None
    cadence = usual_step_seconds(marks) or 0.0
    saves = saves_in(marks, cadence, finished=finished)
    ends = [*(time for _, time in times), *(save.end for save in saves)]
    ends += [one.time for one in finishes[:1] if finished and one.time is not None]
    points = sorted({step: time for step, time in reversed(times) if step is not None}.items()) if rising else []
    return TrainingSegment(
        begin=_segment_begin(marks, resumed, stride, cadence),
        end=max(ends),
        resumed=resumed,
        announced=any(one.point.kind in START_KINDS for one in others),
        reached=max([*(numbers if rising else ()), *(save.step or 0 for save in saves)], default=None),
        points=[*points[: -1 : len(points) // MAX_POINTS + 1], *points[-1:]],
        saves=saves,
        finished=finished,
        shows_saves=bool(saves) or any(one.point.logs_saves for one in marks),
    )


def _resumed_from(
    others: Sequence[TimedPoint], first: TimedPoint, first_step: int | None, stride: int
) -> tuple[int, int] | None:
    openings = {one.point.kind: one.point.step for one in others if one.point.kind in START_KINDS}
    if (loaded := openings.get(ProgressKind.LOADED)) is not None:
        return loaded, loaded
    if started := openings.get(ProgressKind.STARTED):
        return started - 1, started - 1
    if first_step is None:
        return None
    if first_step <= stride:
        return None if ProgressKind.LOADED in openings else (0, 0)
    if first.point.elapsed is not None:  # a bar is read only here and there
        return None
    return first_step - stride, first_step - 1


def _segment_begin(marks: Sequence[TimedPoint], resumed: tuple[int, int] | None, stride: int, cadence: float) -> float:
    first = next(one for one in marks if one.point.kind is STEP)
    assert first.time is not None
    said = {one.point.kind: one.time for one in marks[: marks.index(first)] if one.time is not None}
    if ProgressKind.STARTED in said:
        return min(said[ProgressKind.STARTED], first.time)
    if first.point.elapsed is not None:
        return first.time - first.point.elapsed
    count = max(1, first.point.step - resumed[0]) if resumed and first.point.step is not None else stride
    begin = first.time - count * (first.point.seconds or cadence)
    return min(max(begin, said.get(ProgressKind.LOADED, begin)), first.time)
