"""A stint is training without a break: one for each attempt, and one more for each restart inside its allocation."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import median_low

from msgspec import Struct, structs

from attribution.evidence import SAVE_KINDS, MarkKind
from attribution.scope.progress import TimedMark
from attribution.story.training import TrainingProblem
from reliability.metrics.saves import Save, saves_in
from reliability.metrics.step_lines import (
    OPENING,
    STEP,
    cadence_of,
    steps_between,
    steps_in,
    with_step_times,
)

MOST_POINTS = 200


class Stint(Struct, frozen=True, kw_only=True):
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
        """When it made the state from which a later stint went on."""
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


def stints_in(marks: Sequence[TimedMark], stopped: float | None = None) -> list[Stint]:
    """`marks` are one attempt's, in order. `stopped` is when it stopped training, as nearly as is known otherwise."""
    parts = list(_between_restarts(marks))
    stints = (_stint(part, stopped if part is parts[-1] else None) for part in parts)
    return [stint for stint in stints if stint]


def spoiled(stint: Stint, onset: TrainingProblem) -> Stint:
    """A stint whose loss stayed NaN from this onset on finished nothing, and its later checkpoints are useless."""
    if onset.good_time is not None:
        time = onset.good_time
    elif onset.good_step is not None and stint.points:
        time = structs.replace(stint, saves=[]).time_of((onset.good_step, onset.good_step))
    else:
        time = stint.begin

    def is_sound(save: Save) -> bool:
        return save.begin <= time if save.step is None or onset.good_step is None else save.step <= onset.good_step

    saves = [save if is_sound(save) else structs.replace(save, durable=False) for save in stint.saves]
    return structs.replace(stint, saves=saves, finished=False, spoiled_at=max(time, stint.begin))


def _between_restarts(marks: Sequence[TimedMark]) -> Iterator[list[TimedMark]]:
    part: list[TimedMark] = []
    latest: TimedMark | None = None
    saved: set[int] = set()
    steps, stride = 0, _stride(steps_in(marks))
    for one in marks:
        if latest and (_opens_anew(one, latest, steps) or _goes_back_to_a_save(one, latest, saved, stride)):
            yield part
            part, latest, steps = [], None, 0
        part.append(one)
        if one.mark.kind is STEP:
            steps += not latest or one.mark.step is None or one.mark.step != latest.mark.step
            latest = one
        elif one.mark.kind in SAVE_KINDS and (step := one.mark.step or (latest and latest.mark.step)):
            saved.add(step)
    if latest:
        yield part


def _opens_anew(one: TimedMark, latest: TimedMark, steps: int) -> bool:
    """A slow rank may announce the start after a fast one has logged the first step."""
    if one.mark.kind not in OPENING:
        return False
    return steps > 1 if one.time is None or latest.time is None else one.time > latest.time


def _goes_back_to_a_save(one: TimedMark, latest: TimedMark, saved: set[int], stride: int) -> bool:
    """A counter that goes back anywhere else is one that starts again with each epoch."""
    step, before = one.mark.step, latest.mark.step
    if one.mark.kind is not STEP or step is None or before is None or step >= before:
        return False
    later = one.time is not None and latest.time is not None and one.time > latest.time
    return later and any(step - stride <= save < step for save in saved)


def _stride(steps: Sequence[TimedMark]) -> int:
    """How many steps a line stands for."""
    adjoining = [steps_between(a, b) for a, b in pairwise(steps) if b.mark.ordinal - a.mark.ordinal == 1]
    return median_low([count for count in adjoining if count] or [1])


def _stint(marks: Sequence[TimedMark], stopped: float | None) -> Stint | None:
    steps, others = steps_in(marks), [one for one in marks if one.mark.kind is not STEP]
    numbers = [step.mark.step for step in steps if step.mark.step is not None]
    stride = _stride(steps)
    # Ranks that print side by side may be a line out of order.
    rising = bool(numbers) and all(b >= a - stride and b >= min(a, 2) for a, b in pairwise(numbers))
    resumed = _resumed(others, steps[0], numbers[0] if rising else None, stride)
    finishes = [one for one in others if one.mark.kind is MarkKind.FINISHED]
    finished = bool(finishes) and marks.index(finishes[-1]) > marks.index(steps[-1])
    marks = with_step_times(marks, resumed[0] if resumed else 0, stopped)
    times = [(step.mark.step, step.time) for step in steps_in(marks) if step.time is not None]
    if not times:
        return None
    cadence = cadence_of(marks) or 0.0
    saves = saves_in(marks, cadence, finished=finished)
    ends = [*(time for _, time in times), *(save.end for save in saves)]
    ends += [one.time for one in finishes[:1] if finished and one.time is not None]
    points = sorted({step: time for step, time in reversed(times) if step is not None}.items()) if rising else []
    return Stint(
        begin=_begin(marks, resumed, stride, cadence),
        end=max(ends),
        resumed=resumed,
        announced=any(one.mark.kind in OPENING for one in others),
        reached=max([*(numbers if rising else ()), *(save.step or 0 for save in saves)], default=None),
        points=[*points[: -1 : len(points) // MOST_POINTS + 1], *points[-1:]],
        saves=saves,
        finished=finished,
        shows_saves=bool(saves) or any(one.mark.logs_saves for one in marks),
    )


def _resumed(
    others: Sequence[TimedMark], first: TimedMark, first_step: int | None, stride: int
) -> tuple[int, int] | None:
    openings = {one.mark.kind: one.mark.step for one in others if one.mark.kind in OPENING}
    if (loaded := openings.get(MarkKind.LOADED)) is not None:
        return loaded, loaded
    if started := openings.get(MarkKind.STARTED):
        return started - 1, started - 1
    if first_step is None:
        return None
    if first_step <= stride:
        return None if MarkKind.LOADED in openings else (0, 0)
    if first.mark.elapsed is not None:  # a bar is read only here and there
        return None
    return first_step - stride, first_step - 1


def _begin(marks: Sequence[TimedMark], resumed: tuple[int, int] | None, stride: int, cadence: float) -> float:
    first = next(one for one in marks if one.mark.kind is STEP)
    assert first.time is not None
    said = {one.mark.kind: one.time for one in marks[: marks.index(first)] if one.time is not None}
    if MarkKind.STARTED in said:
        return min(said[MarkKind.STARTED], first.time)
    if first.mark.elapsed is not None:
        return first.time - first.mark.elapsed
    count = max(1, first.mark.step - resumed[0]) if resumed and first.mark.step is not None else stride
    begin = first.time - count * (first.mark.seconds or cadence)
    return min(max(begin, said.get(MarkKind.LOADED, begin)), first.time)
