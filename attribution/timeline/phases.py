"""What an attempt was doing when, from its record and its milestones."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from enum import StrEnum

from msgspec import Struct

from attribution.diagnosis import Milestone
from attribution.enums import Outcome
from attribution.evidence import ProgressKind


class Activity(StrEnum):
    QUEUED = "queued"
    STARTING = "starting"
    TRAINING = "training"
    UNSAVED = "unsaved"  # training after the last checkpoint, in an attempt that was cut short
    SILENT = "silent"  # from the last step to the end, likewise
    FINISHING = "finishing"
    RUNNING = "running"  # its output has no timed steps


class Phase(Struct, frozen=True):
    activity: Activity
    start: datetime
    end: datetime


class Checkpoint(Struct, frozen=True):
    step: int | None
    time: datetime
    estimated: bool  # its line has no time, so it is placed by its step


def checkpoints_of(milestones: Sequence[Milestone]) -> list[Checkpoint]:
    steps = _timed_steps(milestones)
    saves = [milestone for milestone in milestones if milestone.kind == ProgressKind.SAVED]
    placed = [(milestone, milestone.time or _time_of_step(milestone.step, steps)) for milestone in saves]
    return sorted(
        (Checkpoint(milestone.step, time, milestone.time is None) for milestone, time in placed if time),
        key=lambda save: save.time,
    )


def phases_of(
    submit: datetime | None,
    start: datetime | None,
    end: datetime | None,
    outcome: Outcome,
    milestones: Sequence[Milestone],
) -> list[Phase]:
    """In order and without overlap. Clocks disagree, so no phase may leave the times of the record."""
    phases, began = [], submit
    for activity, until in _activities(start, end, outcome, milestones):
        if until and end:
            until = min(until, end)
        if until and began and until > began:
            phases.append(Phase(activity, began, until))
        began = max(filter(None, (began, until)), default=None)
    return phases


def _activities(
    start: datetime | None, end: datetime | None, outcome: Outcome, milestones: Sequence[Milestone]
) -> Iterator[tuple[Activity, datetime | None]]:
    """Each activity, with the time at which it gave way to the next."""
    steps, saves = _timed_steps(milestones), checkpoints_of(milestones)
    if not steps:
        yield from [(Activity.QUEUED, start or end), (Activity.RUNNING, end)]
        return
    finished = any(milestone.kind == ProgressKind.FINISHED for milestone in milestones)
    cut_short = not finished and outcome not in (Outcome.COMPLETED, Outcome.RUNNING, Outcome.UNKNOWN)
    yield from [(Activity.QUEUED, start), (Activity.STARTING, steps[0].time)]
    # A job that never mentions a checkpoint may still write them.
    if cut_short and saves:
        yield from [(Activity.TRAINING, saves[-1].time), (Activity.UNSAVED, steps[-1].time)]
    else:
        yield Activity.TRAINING, steps[-1].time
    yield Activity.SILENT if cut_short else Activity.FINISHING, end


def _timed_steps(milestones: Sequence[Milestone]) -> list[Milestone]:
    return [milestone for milestone in milestones if milestone.kind == ProgressKind.STEP and milestone.time]


def _time_of_step(step: int | None, steps: Sequence[Milestone]) -> datetime | None:
    if step is None or not steps:
        return None
    first, last = steps[0], steps[-1]
    if not (first.time and last.time) or first.step is None or last.step is None or first.step >= last.step:
        return None
    share = (min(max(step, first.step), last.step) - first.step) / (last.step - first.step)
    return (first.time + (last.time - first.time) * share).replace(microsecond=0)
