"""An attempt's timeline: the phases of its job's attempts, and its events by node."""

from collections.abc import Iterator

import msgspec
from django.db.models import F, QuerySet
from msgspec import Struct

from attribution.diagnosis import DiagnosisResult, Milestone
from attribution.enums import Outcome
from attribution.timeline.lanes import NodeLane, lanes_of
from attribution.timeline.phases import Checkpoint, Phase, checkpoints_of, phases_of
from ingest.models import Attempt

NEIGHBOURS = 5


class AttemptPhases(Struct, frozen=True):
    """The phases and checkpoints of one attempt."""

    id: int
    attempt: int
    outcome: Outcome
    phases: list[Phase]
    checkpoints: list[Checkpoint]


class AttemptTimeline(Struct, frozen=True):
    attempts: list[AttemptPhases]  # the attempt itself, and up to NEIGHBOURS on either side
    lanes: list[NodeLane]


def timeline_of(attempt: Attempt, answer: DiagnosisResult, visible: QuerySet[Attempt]) -> AttemptTimeline:
    return AttemptTimeline(list(_phases_of_neighbours(attempt, answer, visible)), lanes_of(answer, attempt.record))


def _phases_of_neighbours(
    attempt: Attempt, answer: DiagnosisResult, visible: QuerySet[Attempt]
) -> Iterator[AttemptPhases]:
    near = (attempt.number - NEIGHBOURS, attempt.number + NEIGHBOURS)
    rows = visible.filter(parent_job=attempt.parent_job_id, number__range=near).order_by("number")
    for pk, number, outcome, submit, start, end, stored in rows.values_list(
        "pk", "number", "outcome", "submit", "start", "end", F("diagnosis__body__milestones")
    ):
        milestones = answer.milestones if pk == attempt.pk else msgspec.convert(stored or (), tuple[Milestone, ...])
        phases = phases_of(submit, start, end, Outcome(outcome), milestones)
        yield AttemptPhases(pk, number, Outcome(outcome), phases, checkpoints_of(milestones))
