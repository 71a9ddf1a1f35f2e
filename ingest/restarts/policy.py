"""Whether a failed attempt is tried again."""

from typing import NamedTuple

from attribution.enums import Outcome, SubDomain
from ingest.restarts.history import History
from ingest.restarts.messages import Advice


class Limits(NamedTuple):
    restarts: int
    repeats: int


def add_attempt(history: History, advice: Advice) -> None:
    """Count an attempt that did not finish, and keep what its verdict says to the next."""
    point, before = advice.recovery.resume_from, history.resume_from
    if point and before and point.step is not None and before.step is not None:
        progressed = point.step > before.step
    elif point or before:
        progressed = point not in (None, before)
    else:
        # Not every program logs its checkpoints, so getting further than ever before counts too.
        progressed = (advice.last_step or 0) > (history.furthest_step or 0)
    history.furthest_step = max(advice.last_step or 0, history.furthest_step or 0)
    history.resume_from = point or before
    history.excluded = sorted({*history.excluded, *advice.recovery.exclude})
    history.open_attempt = None
    if progressed:
        history.repeats = 0
    if advice.outcome is not Outcome.PREEMPTED:
        history.failures += 1
        history.repeats += not progressed


def why_not_again(advice: Advice) -> str:
    """Empty unless the verdict rules out a retry. An unknown cause is retried, within the limits."""
    if advice.recovery.retry is not False:
        return ""
    if advice.sub_domain is SubDomain.SCHEDULER:
        return "Someone ended the command."
    if advice.sub_domain is SubDomain.APPLICATION:
        return "The problem is in the job, so it would fail again."
    return "Running it again unchanged would not help."


def limit_reached(history: History, limits: Limits) -> str:
    if history.failures > limits.restarts:
        return f"It has had all the restarts that --max-restarts allows ({limits.restarts})."
    if history.repeats > limits.repeats:
        times = "once" if history.repeats == 1 else f"{history.repeats} times in a row"
        return f"It has failed {times} without progress, and --max-repeats is {limits.repeats}."
    return ""
