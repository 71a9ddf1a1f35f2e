"""From an attempt's events to its outcome and root, with a cause or a demotion for every other event."""

from collections.abc import Container, Sequence
from math import inf

from msgspec import Struct, structs

from attribution.choose.causes import Causes, cause_chain, find_causes
from attribution.choose.demotions import (
    OUT_OF_SCOPE,
    Demotion,
    DemotionFilter,
    Demotions,
    demote_by_stop,
    demote_unrelated,
    find_recoveries,
)
from attribution.choose.dumps import DumpFindings, has_dumps, stalled, with_newest_snapshot
from attribution.choose.outliers import failed_link_end, find_outlier, stall_event
from attribution.choose.routine import GoodAttemptLookup, RoutineErrors
from attribution.choose.scoring import Feature, RootChoice, ScoringInput, choose_root
from attribution.enums import Outcome, SubDomain
from attribution.events import MAX_CLOCK_SKEW, Event, Severity, chronological, min_gap, precedes
from attribution.evidence import ProgressKind, TracebackKind
from attribution.rule_schema import SymptomKind, Trait, matches_any_glob
from attribution.scope.attempt_scope import AttemptScope
from attribution.story.errors import join_chains
from attribution.story.outcome import JobStop, ended_unexplained, find_stop, lone_cancellation, outcome_of
from attribution.story.training import NOT_FINITE, TrainingProblem, find_training_problems, problem_event
from attribution.times import format_duration

MAX_SIGNS = 3


class Judgement(Struct, frozen=True, kw_only=True):
    """Every event is a root, a consequence, or demoted."""

    outcome: Outcome
    stop: JobStop
    dumps: DumpFindings
    events: Sequence[Event] = ()
    choice: RootChoice = RootChoice()
    error_parts: Sequence[Event] = ()  # other lines of the roots' own errors
    signs: Sequence[Event] = ()  # for a failure with no root: the lines that look most like errors
    causes: Causes = {}
    demotions: Demotions = {}
    training_problems: Sequence[tuple[TrainingProblem, Event]] = ()  # most severe first
    routine_reason: str = ""  # why the candidates with the feature ROUTINE count for less


def judge(events: Sequence[Event], scope: AttemptScope, last_good: GoodAttemptLookup | None = None) -> Judgement:
    training_problems = [(problem, problem_event(problem, scope)) for problem in find_training_problems(scope.progress)]
    if not (events or training_problems or scope.observation or has_dumps(scope)):
        stop = find_stop((), scope)  # most attempts give the stages nothing to work on
        return Judgement(outcome=outcome_of((), stop, scope), stop=stop, dumps=DumpFindings(stop=stop))
    nan_loss = next((event for problem, event in training_problems if problem.finding == NOT_FINITE), None)
    demotions = demote_unrelated(events, scope)
    events = [*events, *filter(None, [lone_cancellation([event for event in events if event not in demotions], scope)])]
    dumps = _find_stop_and_demote(events, demotions, nan_loss, scope)
    stop, live = dumps.stop, [event for event in events if event not in demotions]
    outcome = outcome_of(live, stop, scope)
    chains = join_chains(live)
    known = dict(chains)
    if suspect := failed_link_end(live, scope):
        known |= {event: suspect for event in live if event.has(Trait.LINK_ERROR) and event not in known}
    events = sorted([*events, *filter(None, [suspect, nan_loss])], key=chronological)
    in_scope = [event for event in events if event not in demotions or demotions[event].filter not in OUT_OF_SCOPE]
    causes, recovered = find_causes(in_scope, stop, known, demotions), find_recoveries(in_scope)
    live = [event for event in events if event not in demotions]
    may_be_healthy = outcome in (Outcome.UNKNOWN, Outcome.RUNNING) and not (scope.observation and stop.stall)
    may_be_healthy &= not ended_unexplained(outcome, scope.attempt)
    routine = RoutineErrors(scope, None if outcome is Outcome.COMPLETED else last_good)
    inputs = ScoringInput(
        outcome=outcome,
        live=live,
        causes=causes,
        recovered=recovered,
        stop=stop,
        dumps=dumps,
        has_output=bool(scope.outputs),
        needs_a_failure=may_be_healthy and bool(scope.outputs or scope.attempt.state),
        outlier=find_outlier(live, scope, dumps),
        stall=stall_event(stop, scope),
        nan_loss=nan_loss,
        outlived_crash=_outlived_crash(events, demotions, stop) if outcome is Outcome.FAILED else None,
        lead=_library_lead(events, stop, scope, routine) if outcome is Outcome.FAILED else None,
        routine=routine,
    )
    choice = choose_root(inputs)
    roots = set(choice.roots)
    for root in roots:
        demotions.pop(root, None)
    causes |= dumps.links(choice.roots, [event for event in live if event.is_fault and event not in causes])
    notices = [*filter(None, [dumps.slowdown]), *(event for _, event in training_problems if event is not nan_loss)]
    demotions |= dict.fromkeys(notices, Demotion(DemotionFilter.NOTICE, "This affected the job, but did not end it."))
    weakened = [scored.event for scored in choice.ranking if Feature.ROUTINE in scored.features]
    demotions |= {event: Demotion(DemotionFilter.ROUTINE, routine.reason) for event in weakened if event not in roots}
    failed = outcome not in (Outcome.COMPLETED, Outcome.RUNNING, Outcome.UNKNOWN)
    signs = _signs_of_failure(events, demotions, stop, scope, routine) if failed and not choice.roots else []
    events = [event for event in events if not _only_looks_like_an_error(event) or event in signs or event in roots]
    judgement = Judgement(
        outcome=outcome,
        stop=stop,
        dumps=dumps,
        events=list(dict.fromkeys([*choice.roots, *filter(None, [dumps.hang]), *events, *dumps.alarms, *notices])),
        choice=choice,
        error_parts=[part for part, head in chains.items() if head in roots] + _final_errors(choice, live, stop),
        signs=signs,
        causes=causes,
        demotions=demotions,
        training_problems=training_problems,
        routine_reason=routine.reason if weakened else "",
    )
    _account_for_all(judgement, recovered)
    return judgement


def _examine_dumps(events: Sequence[Event], stop: JobStop, scope: AttemptScope) -> DumpFindings:
    if not has_dumps(scope):
        return DumpFindings(stop=stop)
    from attribution.choose.dump_events import find_in_dumps

    scope, alarms = with_newest_snapshot(scope, stop)
    stall = next((alarm for alarm in alarms if alarm.has(Trait.HANG)), None)
    dumps = find_in_dumps(events, stalled(stop, stall) if stall else stop, scope)
    if stall and not dumps.hang:
        dumps = structs.replace(dumps, hang=stall, group_only=True)
    others = tuple(alarm for alarm in alarms if alarm is not stall)
    # A picture in which no rank stands out would seem to contradict the alarm.
    is_blank = others and not (dumps.hang or dumps.slowdown)
    return structs.replace(dumps, alarms=others, picture=None if is_blank else dumps.picture)


def _find_stop_and_demote(
    events: Sequence[Event], demotions: Demotions, nan_loss: Event | None, scope: AttemptScope
) -> DumpFindings:
    """Find when the job stopped, from its output and dumps, and update `demotions` to match."""
    for event in _unrepaired(events, demotions, scope):
        del demotions[event]
    live = [event for event in events if event not in demotions]
    dumps = _examine_dumps(live, find_stop(live, scope), scope)
    demotions |= demote_by_stop(live, dumps.stop, scope)
    for event in _faults_at_nan(demotions, nan_loss) if nan_loss else ():
        del demotions[event]
    return dumps


def _faults_at_nan(demotions: Demotions, nan_loss: Event) -> list[Event]:
    """Faults that came just as the loss turned NaN. The steps after them do not show that the job survived them."""
    return [
        event
        for event, demotion in demotions.items()
        if demotion.filter is DemotionFilter.SURVIVED
        and matches_any_glob(event.symptom.id, nan_loss.symptom.explained_by)
        if nan_loss.time is not None
        and nan_loss.earliest - MAX_CLOCK_SKEW <= event.latest
        and event.earliest <= nan_loss.time + MAX_CLOCK_SKEW
    ]


def _unrepaired(events: Sequence[Event], demotions: Demotions, scope: AttemptScope) -> list[Event]:
    """Faults from before the job that the job then ran into: the node was handed over broken."""
    if scope.progress.trained:
        return []
    failures = [event for event in events if event.in_job and event.is_fault and event not in demotions][:200]
    boots = [event for event in events if event.has(Trait.BOOT)]
    cleared = find_recoveries(events) if failures else {}
    return [
        event
        for event, demotion in demotions.items()
        if demotion.filter is DemotionFilter.BEFORE_START and event.symptom.suspects_node and event not in cleared
        if not any(boot.node == event.node and min_gap(event, boot) >= 0 for boot in boots)
        if any(_runs_into(failure, event) for failure in failures)
    ]


def _runs_into(failure: Event, fault: Event) -> bool:
    is_application = failure.symptom.sub_domain is SubDomain.APPLICATION
    return not is_application and failure.node in (None, fault.node) and fault.symptom.can_explain(failure.symptom)


def _outlived_crash(events: Sequence[Event], demotions: Demotions, stop: JobStop) -> Event | None:
    """Steps below the job's last uncaught exception may only be buffered output, flushed as the process died."""
    raised = [
        event
        for event in events
        if event.in_job and event.severity is Severity.FATAL and event.match.traceback is not TracebackKind.NONE
        if event.is_fault
    ]
    last = max(raised, key=lambda event: (event.file, event.last_line), default=None)
    if last is None or last not in demotions or stop.timed_out:
        return None
    return last if last.time is None and last.latest >= stop.alive_at - MAX_CLOCK_SKEW else None


def _only_looks_like_an_error(event: Event) -> bool:
    return event.symptom.kind is SymptomKind.NOTICE and event.has(Trait.CATCH_ALL) and not event.symptom.alternatives


def _error_like_lines(events: Sequence[Event], scope: AttemptScope) -> list[Event]:
    """The lines that no rule knows but that read like errors, and that no training step followed."""
    return [
        event
        for event in events
        if event.in_job and event.symptom.kind is SymptomKind.NOTICE and event.has(Trait.CATCH_ALL)
        if event.severity > Severity.FAINT
        and not scope.progress.points_after(event.file, event.line, ProgressKind.STEP)
    ]


def _library_lead(
    events: Sequence[Event], stop: JobStop, scope: AttemptScope, routine: Container[Event]
) -> Event | None:
    """A library's unknown error is a lead, unless the ranks say that they were waiting for something else."""
    if any(error.has(Trait.COLLECTIVE) for error in stop.victim_errors):
        return None
    leads = (event for event in _error_like_lines(events, scope) if event.symptom.alternatives)
    return min(leads, key=lambda lead: lead in routine, default=None)


def _signs_of_failure(
    events: Sequence[Event], demotions: Demotions, stop: JobStop, scope: AttemptScope, routine: Container[Event]
) -> list[Event]:
    """The first victim error, the last lines that read like errors, or else the first report of the failure."""
    victims = [event for event in stop.victim_errors if event.symptom.kind is SymptomKind.VICTIM]
    unblamed = [
        event
        for event in events
        if event.in_job and event.is_fault and event.severity > Severity.IGNORED and event not in demotions
    ]
    unusual = [event for event in _error_like_lines(events, scope) if event not in routine]
    errors = sorted([*unblamed, *unusual], key=lambda event: (event.latest == inf, event.line))
    first = min(victims or stop.victim_errors, key=lambda event: (event.earliest, event.file, event.line), default=None)
    signs = [first, *errors[::-1]] if victims else [*errors[::-1][: MAX_SIGNS - 1], first]
    return list(filter(None, signs))[:MAX_SIGNS]


def _final_errors(choice: RootChoice, live: Sequence[Event], stop: JobStop) -> list[Event]:
    """If the root did not itself end the process, the error that did, provided that it has the root's sub-domain."""
    root = choice.roots[0] if choice.roots else None
    if root is None or not root.in_job:
        return []
    if root.has(Trait.HANG):
        return [error for error in stop.victim_errors if error.has(Trait.TIMEOUT) and error.line != root.line][:1]
    if root.severity is Severity.FATAL and not root.has(Trait.CORRUPTS):
        return []
    roots = set(choice.roots)
    deaths = (
        event
        for event in live
        if event.in_job and event.is_fault and event.severity is Severity.FATAL and event not in roots
    )
    return [event for event in deaths if event.symptom.sub_domain is root.symptom.sub_domain][:1]


def _account_for_all(judgement: Judgement, recovered: dict[Event, Event]) -> None:
    """Give every event that is not a root either a cause that leads to a root, or a reason for its demotion."""
    causes, demotions, roots = judgement.causes, judgement.demotions, judgement.choice.roots
    chosen = {*roots, *judgement.signs}
    for shown in (*judgement.signs, *judgement.error_parts):
        demotions.pop(shown, None)
    for root in roots:
        causes.pop(root, None)
    nearest: dict[str | None, Event] = {}
    for fault in (
        event
        for event in judgement.events
        if event.is_fault and event.on_node and cause_chain(event, causes)[-1] is event
    ):
        if fault not in demotions or demotions[fault].filter not in OUT_OF_SCOPE:
            nearest[fault.node] = fault if fault in chosen else nearest.get(fault.node, fault)
    for event in judgement.events:
        if event.is_fault or event in chosen or event in demotions:
            continue
        local = nearest.get(event.node) if event.on_node else None
        if cause := (local if local and not precedes(event, local) else None) or next(iter(roots), None):
            causes[event] = cause
    error_parts = set(judgement.error_parts)
    for event in judgement.events:
        origin = cause_chain(event, causes)[-1]
        if origin in chosen:
            if event in demotions and demotions[event].filter is DemotionFilter.AFTER_STOP:
                del demotions[event]
        elif (
            event not in demotions
            and event not in error_parts
            and (demotion := _demotion_of_leftover(event, origin, judgement, recovered))
        ):
            demotions[event] = demotion


def _demotion_of_leftover(
    event: Event, origin: Event, judgement: Judgement, recovered: dict[Event, Event]
) -> Demotion | None:
    roots = judgement.choice.roots
    if judgement.outcome is Outcome.COMPLETED:
        return Demotion(DemotionFilter.NO_FAILURE, "The job completed despite this.")
    if not origin.is_fault:
        return None
    if origin is not event:
        return Demotion(DemotionFilter.OUTRANKED, "This is a result of another fault, which did not end the job.")
    if event in recovered:
        gap = min_gap(event, recovered[event])
        return Demotion(
            DemotionFilter.RECOVERED, "This fault cleared" + (f" after {format_duration(gap)}." if gap >= 0 else ".")
        )
    if not roots:
        return Demotion(DemotionFilter.OUTRANKED, "Jobs often survive this, and nothing links it to the job's end.")
    if precedes(roots[0], event):
        return Demotion(DemotionFilter.AFTER_STOP, "This happened after the root cause had stopped the job.")
    return Demotion(DemotionFilter.OUTRANKED, "Nothing links this to the job's end, which the root cause explains.")
