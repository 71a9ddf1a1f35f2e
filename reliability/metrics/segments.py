"""Training segments and their checkpoint saves, worked out from an attempt's progress points.

A segment is training without a break. An attempt has one, plus one for each restart inside its allocation.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median_low

from msgspec import Struct, structs

from attribution.evidence import SAVE_KINDS, ProgressKind
from attribution.scope.progress import TimedPoint
from attribution.story.training import TrainingProblem
from reliability.metrics.progress import START_KINDS, STEP, steps_between, steps_in, usual_step_seconds, with_step_times

MAX_POINTS = 200


class Save(Struct, frozen=True, array_like=True):
    step: int | None
    begin: float
    end: float  # when training could continue
    durable: bool


@dataclass
class _SaveLines:
    """The log lines about one save."""

    step: int | None
    before: TimedPoint | None  # the last step before the save
    after: TimedPoint | None = None  # the first step after the save
    blocking: dict[ProgressKind, TimedPoint] = field(default_factory=dict)  # the save's lines between the two steps
    confirmed: bool = False


class TrainingSegment(Struct, frozen=True, kw_only=True):
    """Segments are stored as MessagePack, so the fields must keep their names."""

    begin: float  # when the first step began
    end: float  # the time of the last progress
    # The inclusive range of steps that it may have resumed from. A log of every tenth step may not say which.
    resumed: tuple[int, int] | None = None
    announced: bool = True  # a line marks the start, so the log's beginning is not missing
    reached: int | None = None
    points: list[tuple[int, float]] = []  # some steps and their times; none if the counter starts again each epoch
    saves: list[Save] = []
    finished: bool = False
    spoiled_at: float | None = None  # the loss was NaN from this time on
    shows_saves: bool = True  # any checkpoint that was written would be among `saves`

    @property
    def safe_until(self) -> float:
        """The work after this time is in no checkpoint."""
        return max((save.begin for save in self.saves if save.durable), default=self.begin)

    def time_of(self, resumed: tuple[int, int]) -> float:
        """When this segment reached the state that a later segment resumed from."""
        lowest, highest = resumed
        if saves := [save for save in self.saves if save.step is not None and lowest <= save.step <= highest]:
            return max(saves, key=lambda save: (save.durable, save.begin)).begin
        if self.resumed and lowest <= self.resumed[1]:
            return self.begin
        if not self.points:
            return self.safe_until
        index = bisect_left(self.points, lowest, key=lambda point: point[0])
        if index == len(self.points):
            return self.end
        step, time = self.points[index]
        step_before, time_before = self.points[index - 1] if index else ((self.resumed or (0, 0))[0], self.begin)
        return time - (time - time_before) * (step - lowest) / max(1, step - step_before)


def saves_in(points: Sequence[TimedPoint], step_time: float, *, finished: bool) -> list[Save]:
    """The saves of one segment. Every step among `points` must have a time."""
    found = _group_save_lines(points)
    confirms = any(lines.confirmed and lines.blocking.keys() - {ProgressKind.SAVED} for lines in found)
    saves = []
    for lines in found:
        if ProgressKind.STAGED in lines.blocking:
            # A framework that never confirms a save still waits for it before staging the next.
            implied = not confirms and lines is not found[-1]
        else:
            implied = not confirms and lines.after is not None
        if (begin := _save_begin(lines, step_time)) is not None:
            end = max(begin, _save_end(lines, begin, step_time))
            saves.append(Save(lines.step, begin, end, lines.confirmed or implied or finished))
    return saves


def segments_in(points: Sequence[TimedPoint], stopped: float | None = None) -> list[TrainingSegment]:
    """Split one attempt's ordered points. `stopped` is the best other estimate of when training stopped."""
    parts = list(_split_at_restarts(points))
    segments = (_segment(part, stopped if part is parts[-1] else None) for part in parts)
    return [segment for segment in segments if segment]


def with_nan_onset(segment: TrainingSegment, onset: TrainingProblem) -> TrainingSegment:
    """Mark a segment whose loss stayed NaN from `onset` on. It did not finish, and its later saves are useless."""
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


def _group_save_lines(points: Sequence[TimedPoint]) -> list[_SaveLines]:
    found: list[_SaveLines] = []
    latest_step = None
    for timed in points:
        kind, step = timed.point.kind, timed.point.step
        if kind is STEP:
            latest_step = timed
            for lines in found[-3:]:
                lines.after = lines.after or timed
        elif kind in SAVE_KINDS:
            if not (current := _continued_save(found[-3:], timed)):
                reached = latest_step.point.step if latest_step else None
                found.append(current := _SaveLines(reached if step is None else step, latest_step))
            current.confirmed |= kind is ProgressKind.SAVED
            if current.after is None:
                current.blocking.setdefault(kind, timed)
    return found


def _continued_save(recent: Sequence[_SaveLines], timed: TimedPoint) -> _SaveLines | None:
    """The save that a line continues, if it does not begin one."""
    kind, step = timed.point.kind, timed.point.step
    if step is not None:
        return next((lines for lines in reversed(recent) if lines.step == step), None)
    if kind is ProgressKind.SAVED and timed.point.seconds is None:
        return next((lines for lines in reversed(recent) if not lines.confirmed), recent[-1] if recent else None)
    return recent[-1] if recent and recent[-1].after is None else None


def _save_begin(lines: _SaveLines, step_time: float) -> float | None:
    saving = lines.blocking.get(ProgressKind.SAVING)
    if saving and saving.time is not None:
        return saving.time
    timed_lines = [(timed.time, timed.point.seconds) for timed in lines.blocking.values() if timed.time is not None]
    if stated := [time - seconds for time, seconds in timed_lines if seconds is not None]:
        return min(stated)
    bounds = [time for time, _ in timed_lines]
    if lines.after and lines.after.time is not None:
        bounds.append(lines.after.time)
    if lines.before and lines.before.time is not None:
        ahead = 0 if lines.after and not steps_between(lines.before, lines.after) else _unlogged_steps(lines)
        bounds.append(lines.before.time + ahead * step_time)
    return min(bounds, default=None)


def _unlogged_steps(lines: _SaveLines) -> int:
    """The number of steps between the last logged step and the saved step."""
    logged = lines.before.point if lines.before else None
    if not logged or logged.step is None or lines.step is None or (logged.total and lines.step > logged.total):
        return 0
    return max(0, lines.step - logged.step)


def _save_end(lines: _SaveLines, begin: float, step_time: float) -> float:
    for kind in (ProgressKind.STAGED, ProgressKind.SAVED):
        if timed := lines.blocking.get(kind):
            if timed.time is not None:
                return timed.time
            if timed.point.seconds is not None:
                return begin + timed.point.seconds
    before, after = lines.before, lines.after
    if not (before and after and before.time is not None and after.time is not None):
        return begin
    # With no line for the save's end, its length is the delay of the next step.
    count = steps_between(before, after) or (after.point.step if after.point.total else 0)
    return min(after.time, begin + after.time - before.time - count * step_time) if count else begin


def _split_at_restarts(points: Sequence[TimedPoint]) -> Iterator[list[TimedPoint]]:
    part: list[TimedPoint] = []
    latest: TimedPoint | None = None
    saved: set[int] = set()
    steps, stride = 0, _stride(steps_in(points))
    for timed in points:
        if latest and (_announces_restart(timed, latest, steps) or _goes_back_to_a_save(timed, latest, saved, stride)):
            yield part
            part, latest, steps = [], None, 0
        part.append(timed)
        if timed.point.kind is STEP:
            steps += not latest or timed.point.step is None or timed.point.step != latest.point.step
            latest = timed
        elif timed.point.kind in SAVE_KINDS and (step := timed.point.step or (latest and latest.point.step)):
            saved.add(step)
    if latest:
        yield part


def _announces_restart(timed: TimedPoint, latest: TimedPoint, steps: int) -> bool:
    """A slow rank may announce the start after a fast one has logged the first step."""
    if timed.point.kind not in START_KINDS:
        return False
    return steps > 1 if timed.time is None or latest.time is None else timed.time > latest.time


def _goes_back_to_a_save(timed: TimedPoint, latest: TimedPoint, saved: set[int], stride: int) -> bool:
    """Going back to a saved step is a restart. A counter that goes back elsewhere restarts with each epoch."""
    step, before = timed.point.step, latest.point.step
    if timed.point.kind is not STEP or step is None or before is None or step >= before:
        return False
    later = timed.time is not None and latest.time is not None and timed.time > latest.time
    return later and any(step - stride <= save < step for save in saved)


def _stride(steps: Sequence[TimedPoint]) -> int:
    """How many steps usually lie between two logged lines."""
    adjoining = [steps_between(a, b) for a, b in pairwise(steps) if b.point.ordinal - a.point.ordinal == 1]
    return median_low([count for count in adjoining if count] or [1])


def _segment(points: Sequence[TimedPoint], stopped: float | None) -> TrainingSegment | None:
    steps, others = steps_in(points), [timed for timed in points if timed.point.kind is not STEP]
    numbers = [step.point.step for step in steps if step.point.step is not None]
    stride = _stride(steps)
    # Ranks that print side by side may be a line out of order.
    rising = bool(numbers) and all(b >= a - stride and b >= min(a, 2) for a, b in pairwise(numbers))
    resumed = _resumed_from(others, steps[0], numbers[0] if rising else None, stride)
    finishes = [timed for timed in others if timed.point.kind is ProgressKind.FINISHED]
    finished = bool(finishes) and points.index(finishes[-1]) > points.index(steps[-1])
    points = with_step_times(points, resumed[0] if resumed else 0, stopped)
    times = [(step.point.step, step.time) for step in steps_in(points) if step.time is not None]
    if not times:
        return None
    step_time = usual_step_seconds(points) or 0.0
    saves = saves_in(points, step_time, finished=finished)
    ends = [*(time for _, time in times), *(save.end for save in saves)]
    ends += [timed.time for timed in finishes[:1] if finished and timed.time is not None]
    step_times = sorted({step: time for step, time in reversed(times) if step is not None}.items()) if rising else []
    return TrainingSegment(
        begin=_segment_begin(points, resumed, stride, step_time),
        end=max(ends),
        resumed=resumed,
        announced=any(timed.point.kind in START_KINDS for timed in others),
        reached=max([*(numbers if rising else ()), *(save.step or 0 for save in saves)], default=None),
        points=[*step_times[: -1 : len(step_times) // MAX_POINTS + 1], *step_times[-1:]],
        saves=saves,
        finished=finished,
        shows_saves=bool(saves) or any(timed.point.logs_saves for timed in points),
    )


def _resumed_from(
    others: Sequence[TimedPoint], first: TimedPoint, first_step: int | None, stride: int
) -> tuple[int, int] | None:
    openings = {timed.point.kind: timed.point.step for timed in others if timed.point.kind in START_KINDS}
    if (loaded := openings.get(ProgressKind.LOADED)) is not None:
        return loaded, loaded
    if started := openings.get(ProgressKind.STARTED):
        return started - 1, started - 1
    if first_step is None:
        return None
    if first_step <= stride:
        return None if ProgressKind.LOADED in openings else (0, 0)
    if first.point.elapsed is not None:  # a progress bar is only sampled, so its first step says nothing
        return None
    return first_step - stride, first_step - 1


def _segment_begin(
    points: Sequence[TimedPoint], resumed: tuple[int, int] | None, stride: int, step_time: float
) -> float:
    first = next(timed for timed in points if timed.point.kind is STEP)
    assert first.time is not None
    time_by_kind = {timed.point.kind: timed.time for timed in points[: points.index(first)] if timed.time is not None}
    if ProgressKind.STARTED in time_by_kind:
        return min(time_by_kind[ProgressKind.STARTED], first.time)
    if first.point.elapsed is not None:
        return first.time - first.point.elapsed
    count = max(1, first.point.step - resumed[0]) if resumed and first.point.step is not None else stride
    begin = first.time - count * (first.point.seconds or step_time)
    return min(max(begin, time_by_kind.get(ProgressKind.LOADED, begin)), first.time)
