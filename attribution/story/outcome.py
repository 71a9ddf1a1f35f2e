"""When an attempt stopped doing useful work, and how it ended. When sources disagree, the most reliable one counts."""

from collections.abc import Sequence
from math import inf

from msgspec import Struct

from attribution.attempt import REQUEUED, AttemptRecord
from attribution.enums import Outcome, Speaker
from attribution.events import Event, Severity, min_gap, precedes
from attribution.evidence import ProgressKind, TracebackKind
from attribution.extract.tracebacks import UNFINISHED_TRACEBACK
from attribution.rule_schema import SymptomKind, Trait
from attribution.scope.attempt_scope import LOOK_AHEAD, AttemptScope, inferred_event
from attribution.scope.progress import MAX_STARTUP_SECONDS
from attribution.story.errors import BACKGROUND_SPEAKERS

# A kill takes this long to reach every node, so victim errors may come before Slurm's own line.
KILL_SECONDS = 60
# Collective timeouts are 10 or 30 minutes. Victim errors further apart than this belong to different failures.
MAX_COLLECTIVE_WAIT = 35 * 60
# Output that sat in a buffer is lost when a job is killed, so the last step logged need not be the last taken.
LOST_OUTPUT_SECONDS = 15 * 60
# Ranks can go this long between collectives, as when they save a checkpoint.
MAX_COLLECTIVE_GAP = 15 * 60
# A job that does nothing but repeat one error is stuck after this many repeats.
STUCK_AFTER = 5

# Closing words are not believed if the step counter stopped below this share of its total.
NEARLY_DONE = 0.9


class JobStop(Struct, frozen=True, kw_only=True):
    """When the job stopped doing useful work, as nearly as the evidence shows."""

    alive_at: float  # the job was surely working then
    dead_by: float  # the job had surely stopped by then
    ending: Event | None  # the order to stop
    victim_errors: tuple[Event, ...]  # the signs of failure that came before any such order
    stall: float | None  # seconds without progress before the ending, or until now
    last_output_at: float  # the output's last time, where no record gives the end
    stuck: bool = False  # the job showed no work at all, and repeated one error
    inexact: bool = False  # the stall is the run time less the steps' durations, so it includes the start-up

    @property
    def timed_out(self) -> bool:
        """Whether ranks gave up waiting for each other."""
        return any(error.has(Trait.TIMEOUT) for error in self.victim_errors)

    @property
    def likely_at(self) -> float:
        """Without a record `dead_by` allows for output that was lost, which is no sign that the job ran on."""
        return min(self.dead_by, self.last_output_at)

    @property
    def healthy(self) -> bool:
        """Whether the job was told to stop while all seemed well."""
        return self.ending is not None and not self.victim_errors and self.stall is None


def find_stop(events: Sequence[Event], scope: AttemptScope) -> JobStop:
    ending = _ending(events, scope.attempt.outcome)
    signs = [
        event for event in events if event.in_job and event.symptom.kind in (SymptomKind.VICTIM, SymptomKind.TEARDOWN)
    ]
    victim_errors = _last_storm([sign for sign in signs if ending is None or _came_before(sign, ending)])
    if victim_errors and ending and not ending.symptom.outcome:
        ending = None  # launchers and srun send the same signal to clear up after a failure
    progress = scope.progress
    alive_at = -inf if progress.last_time is None else progress.last_time
    dead_by = min([scope.end, *(event.latest for event in victim_errors), ending.latest if ending else inf])
    if (onset := _wait_start(victim_errors)) < inf:
        alive_at, dead_by = max(alive_at, onset - MAX_COLLECTIVE_GAP), min(dead_by, onset)
    ordered_at = ending.time if ending else None
    stall = progress.stall_before(ordered_at) if ordered_at is not None else None
    if scope.observation and not ending:
        stall = scope.observation.stall(progress)
        if stall and alive_at == -inf:
            alive_at = scope.start
    if stall and not victim_errors:
        dead_by = min(dead_by, alive_at + max(progress.max_silence or 0, LOST_OUTPUT_SECONDS))
    inexact = False
    if not (stall or victim_errors) and ordered_at is not None and scope.attempt.start:
        stall = progress.unexplained_time(scope.attempt.start.timestamp(), ordered_at)
        if stall:
            inexact, alive_at = True, ordered_at - stall
            dead_by = min(dead_by, alive_at + MAX_STARTUP_SECONDS)
    repeats = sum(member.count for event in events if event.has(Trait.STUCK) for member in event.members)
    return JobStop(
        alive_at=alive_at,
        dead_by=max(dead_by, alive_at),
        ending=ending,
        victim_errors=tuple(victim_errors),
        stall=stall,
        inexact=inexact,
        last_output_at=inf if scope.attempt.end else scope.end - LOOK_AHEAD,
        stuck=repeats >= STUCK_AFTER and not (progress.trained or progress.of_kind(ProgressKind.BUSY)),
    )


def lone_cancellation(events: Sequence[Event], scope: AttemptScope) -> Event | None:
    """A person's cancellation: a cancelled step or an interrupt with no failure before it.

    Steps are also cancelled and programs interrupted after a failure.
    """
    orders = [
        event
        for event in events
        if event.symptom.finding == "interrupted" or (event.symptom.finding == "step_cancelled" and event.time)
    ]
    # `firstfault run` reports a failure also when someone has cancelled only its step.
    is_wrapped = any(event.symptom.finding == "command_failed" for event in events)
    is_open = scope.attempt.outcome is (Outcome.FAILED if is_wrapped else Outcome.UNKNOWN)
    if not is_open or not orders or any(event.symptom.outcome for event in events):
        return None
    first = min(orders, key=lambda order: (order.file, order.line))
    errors = (
        event
        for event in events
        if event.has(Trait.EXIT)
        or event.symptom.kind is SymptomKind.VICTIM
        or (event.is_fault and event.severity >= Severity.GRAVE)
    )
    return inferred_event("cancelled", first, scope) if all(precedes(first, error) for error in errors) else None


def outcome_of(live: Sequence[Event], stop: JobStop, scope: AttemptScope) -> Outcome:
    """`live` holds the events that the job is not known to have survived."""
    recorded = scope.attempt.outcome
    if recorded not in (Outcome.UNKNOWN, Outcome.COMPLETED):
        return recorded
    stated = (event.symptom.outcome for event in (stop.ending, *live) if event)
    if recorded is Outcome.UNKNOWN and (outcome := next(filter(None, stated), None)):
        return outcome
    # Slurm's COMPLETED says only that the script's last command succeeded.
    errors = [event for event in live if event.in_job]
    if any(_is_crash(event, scope) for event in errors) or _last_step_failed(scope):
        return Outcome.FAILED
    if scope.attempt.hides_a_failed_step and not (scope.progress.finished or _ran_to_its_total(scope)):
        return Outcome.UNKNOWN
    if recorded is Outcome.COMPLETED or _end_reported_by(scope, Speaker.LAUNCHER, Speaker.ACCOUNTING):
        return Outcome.COMPLETED
    if any(_is_unrecovered(event, scope) for event in errors):
        return Outcome.FAILED
    if scope.progress.finished:
        return Outcome.COMPLETED
    waiting = any(
        error.symptom.kind is SymptomKind.VICTIM and error.severity > Severity.FAINT for error in stop.victim_errors
    )
    if waiting and not _has_closing_words(scope, Speaker.PROGRAM):
        return Outcome.FAILED
    if any(_may_be_final_error(event, scope) for event in errors):
        return Outcome.FAILED
    untroubled = not (scope.progress.trained or any(event.is_fault for event in errors))
    speakers = (Speaker.PROGRAM, Speaker.SHELL, *[Speaker.SCHEDULER] * untroubled)
    return Outcome.COMPLETED if _ran_to_its_total(scope) or _has_closing_words(scope, *speakers) else Outcome.UNKNOWN


def ended_unexplained(outcome: Outcome, attempt: AttemptRecord) -> bool:
    """Whether the attempt's record shows that something went wrong, though nothing tells how it ended."""
    return outcome is Outcome.UNKNOWN and (attempt.state == REQUEUED or attempt.hides_a_failed_step)


def completion_is_stated(scope: AttemptScope) -> bool:
    """Whether more than a few closing words say that a job completed."""
    recorded = scope.attempt.outcome is Outcome.COMPLETED
    return recorded or scope.progress.finished or _end_reported_by(scope, Speaker.LAUNCHER, Speaker.ACCOUNTING)


def _ending(events: Sequence[Event], outcome: Outcome) -> Event | None:
    """The scheduler's own notice outranks the signal that carried it, and a log line outranks the record."""
    endings = [event for event in events if event.symptom.kind is SymptomKind.ENDING]
    return min(
        endings,
        key=lambda event: (event.symptom.outcome is not outcome, event.symptom.outcome is None, not event.in_job),
        default=None,
    )


def _came_before(sign: Event, ending: Event) -> bool:
    if min_gap(sign, ending) > KILL_SECONDS:
        return True
    if ending.symptom.outcome is None:
        return precedes(sign, ending)
    # No kill makes a collective time out.
    return sign.has(Trait.TIMEOUT) and not precedes(ending, sign)


def _last_storm(signs: Sequence[Event]) -> list[Event]:
    storm: list[Event] = []
    for sign in reversed(signs):
        if storm and min_gap(sign, storm[-1]) > MAX_COLLECTIVE_WAIT:
            break
        storm.append(sign)
    return storm[::-1]


def _wait_start(victim_errors: Sequence[Event]) -> float:
    """A timeout says how long it waited, and so when the wait began."""
    waits = ((event.latest, event.details.get("waited_ms", "")) for event in victim_errors)
    return min((time - int(waited) / 1000 for time, waited in waits if waited.isdigit()), default=inf)


def _is_crash(event: Event, scope: AttemptScope) -> bool:
    if event.symptom.finding == UNFINISHED_TRACEBACK:
        return not scope.progress.finished
    if event.has(Trait.EXIT) or event.is_fault:
        return event.severity is Severity.FATAL and event.match.speaker is not Speaker.KERNEL
    # Ranks exit one by one after they have finished, and the remaining ranks report errors.
    uncaught = (TracebackKind.RAISED, TracebackKind.CHAINED)
    raised = any(
        member.traceback in uncaught and member.speaker not in BACKGROUND_SPEAKERS and not member.caught
        for member in event.members
    )
    return raised and not scope.progress.finished


def _is_unrecovered(event: Event, scope: AttemptScope) -> bool:
    """Whether the event is a grave error, and the program does not say that it finished all the same."""
    if not event.is_fault or event.severity < Severity.GRAVE:
        return False
    finishes = [(file, point.point) for file, point in scope.progress.of_kind(ProgressKind.FINISHED)]
    own = [(file, mark.line) for file, mark in finishes if mark.speaker is not Speaker.SHELL]
    if event.match.traceback is TracebackKind.NONE:
        return not (own or _ran_to_its_total(scope))
    return not any(file != event.file or line > event.line for file, line in own)


def _may_be_final_error(event: Event, scope: AttemptScope) -> bool:
    """A job that shows no end, and no work that may have come later, most likely died of this error."""
    if not (event.is_fault and event.severity is Severity.MINOR and event.has(Trait.OFTEN_CAUGHT)):
        return False
    progress = scope.progress
    closing = [
        (file, point.point)
        for file, point in progress.of_kind(ProgressKind.ENDED)
        if point.point.speaker is not Speaker.SCHEDULER
    ]
    elsewhere = any(
        file != event.file
        for file, _ in (*closing, *progress.of_kind(ProgressKind.STEP), *progress.of_kind(ProgressKind.BUSY))
    )
    return not (elsewhere or any(file == event.file and mark.line > event.last_line for file, mark in closing))


def _end_reported_by(scope: AttemptScope, *speakers: Speaker) -> bool:
    """Closing words count only when no training follows them: a script may run several programs in turn."""
    progress = scope.progress
    return any(
        point.point.speaker in speakers
        and (point.point.speaker is Speaker.ACCOUNTING or not progress.continued_after(file, point.point.line))
        for file, point in progress.of_kind(ProgressKind.ENDED)
    )


def _ran_to_its_total(scope: AttemptScope) -> bool:
    """A progress bar that fills with each epoch says nothing about the whole job."""
    counter = scope.progress.counter
    numbers = [point.point.step or 0 for point in counter.steps] if counter else []
    if not counter or (scope.progress.share_done or 0) < 1 or numbers != sorted(numbers):
        return False
    return not scope.progress.points_after(counter.file, counter.steps[-1].point.line, ProgressKind.BUSY)


def _has_closing_words(scope: AttemptScope, *speakers: Speaker) -> bool:
    """Words such as "Done", with no work below them, are the weakest sign of all."""
    progress = scope.progress
    stopped_short = (progress.share_done or 1) < NEARLY_DONE
    return not stopped_short and any(
        not any(
            progress.points_after(file, point.point.line, kind)
            for kind in (ProgressKind.STEP, ProgressKind.BUSY, ProgressKind.STARTED)
        )
        for file, point in progress.of_kind(ProgressKind.ENDED)
        if point.point.speaker in speakers
    )


def _last_step_failed(scope: AttemptScope) -> bool:
    steps = [step for step in scope.attempt.steps if step.id.isdigit()]
    last = max(steps, key=lambda step: int(step.id), default=None)
    return last is not None and last.state in ("FAILED", "OUT_OF_MEMORY") and not scope.progress.finished
