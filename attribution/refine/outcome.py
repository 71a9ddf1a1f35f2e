"""How an attempt really ended. The record is believed, except that a script can hide its program's failure."""

from collections.abc import Sequence

from attribution.events import Event
from attribution.evidence import Traceback
from attribution.filter.stop import TIMEOUT, Stop
from attribution.refine.choosing import Choice
from attribution.scope.scoping import Scope
from attribution.words import Outcome

# After a traceback that ends a script, the shell prints little.
LAST_LINES = 30


def outcome_of(choice: Choice, live: Sequence[Event], stop: Stop, scope: Scope) -> Outcome:
    recorded = scope.attempt.outcome
    if recorded not in (Outcome.UNKNOWN, Outcome.COMPLETED):
        return recorded
    crashed = any(_is_crash(event, stop, scope) for event in live if event.in_job)
    if recorded is Outcome.COMPLETED:
        return Outcome.FAILED if crashed or _last_step_failed(scope) else recorded
    stated = (event.symptom.outcome for event in (*choice.roots, stop.ending, *live) if event)
    if outcome := next(filter(None, stated), None):
        return outcome
    if crashed:
        return Outcome.FAILED
    if scope.progress.finished:
        return Outcome.COMPLETED
    own_error = any(root.in_job for root in choice.roots) and not choice.doubtful
    return (
        Outcome.FAILED
        if own_error or any(c.symptom.id.startswith("collective.") for c in stop.complaints)
        else recorded
    )


def _is_crash(event: Event, stop: Stop, scope: Scope) -> bool:
    if scope.progress.finished_below(event.file, event.last_line):
        return False
    if event.symptom.id.startswith("exit."):
        return True
    raised = event.members[-1].traceback in (Traceback.RAISED, Traceback.CHAINED)
    lines = next(one.scan.lines for one in scope.outputs if one.file == event.file) if raised else 0
    left_waiting = any(complaint.symptom.id == TIMEOUT for complaint in stop.complaints)
    return raised and not scope.progress.finished and (left_waiting or lines - event.last_line <= LAST_LINES)


def _last_step_failed(scope: Scope) -> bool:
    steps = [step for step in scope.attempt.steps if step.id.isdigit()]
    last = max(steps, key=lambda step: int(step.id), default=None)
    return last is not None and last.state in ("FAILED", "OUT_OF_MEMORY") and not scope.progress.finished
