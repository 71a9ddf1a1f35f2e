"""Running the filter and refine stages, and settling each event's part in the story."""

from collections.abc import Sequence

from msgspec import Struct

from attribution.durations import in_words
from attribution.events import Event, chronological, least_gap, precedes
from attribution.evidence import Traceback
from attribution.filter.filtering import (
    BOOT,
    OUT_OF_SCOPE,
    Demotion,
    Demotions,
    Filter,
    demote_by_stop,
    demote_unrelated,
    recoveries,
)
from attribution.filter.stop import TIMEOUT, Stop, find_stop
from attribution.refine.chains import join_chains
from attribution.refine.choosing import Choice, choose
from attribution.refine.dumps import Dumped, examine_dumps, has_dumps
from attribution.refine.explaining import NEARBY_LINES, Causes, explain, lineage
from attribution.refine.outcome import outcome_of
from attribution.refine.peers import RETRY_EXCEEDED, failed_link_end
from attribution.refine.probed import overriding_alarm
from attribution.scope.scoping import Scope
from attribution.words import Outcome, SubDomain

LIBRARY_COMPLAINT = "library.complaint"


class Judgement(Struct, frozen=True, kw_only=True):
    """Every event is a root, or demoted, or else a consequence."""

    outcome: Outcome
    events: Sequence[Event]
    choice: Choice
    parts: Sequence[Event]  # other lines of the roots' own errors
    causes: Causes
    demotions: Demotions
    stop: Stop
    dumped: Dumped


def judge(events: Sequence[Event], scope: Scope) -> Judgement:
    if not (events or scope.observation or has_dumps(scope)):
        return _uneventful(scope)
    demotions = demote_unrelated(events, scope)
    for event in _unrepaired(events, demotions, scope):
        del demotions[event]
    stop = find_stop([event for event in events if event not in demotions], scope)
    dumped = examine_dumps([event for event in events if event not in demotions], stop, scope)
    stop = dumped.stop
    demotions |= demote_by_stop([event for event in events if event not in demotions], stop, scope)
    chains = join_chains([event for event in events if event not in demotions])
    known = dict(chains)
    if suspect := failed_link_end([event for event in events if event not in demotions], scope):
        known |= {
            e: suspect for e in events if e.symptom.id == RETRY_EXCEEDED and e not in demotions and e not in known
        }
        events = sorted([*events, suspect], key=chronological)
    in_scope = [event for event in events if event not in demotions or demotions[event].filter not in OUT_OF_SCOPE]
    causes = explain(in_scope, stop, known, demotions)
    live = [event for event in events if event not in demotions]
    recovered = recoveries(in_scope)
    choice = choose(live, causes, recovered, stop, scope, dumped)
    outcome = outcome_of(choice, live, stop, scope)
    if outcome is Outcome.COMPLETED or (
        outcome in (Outcome.UNKNOWN, Outcome.RUNNING) and _is_weak(choice, stop, scope)
    ):
        choice = Choice()
    elif not choice.roots and outcome is Outcome.FAILED:
        choice = _last_exception(events, demotions, stop)
        choice = choice if choice.roots else _last_complaint(events, demotions, stop, scope)
    if alarm := overriding_alarm(dumped.alarms, choice.roots, outcome):
        choice = Choice([alarm], "It follows from comparing the ranks' heartbeats.")
    roots = set(choice.roots)
    causes |= dumped.links(choice.roots, [event for event in live if event.is_fault and event not in causes])
    events = [*filter(None, [dumped.hang]), *events, *dumped.alarms, *filter(None, [dumped.slowdown])]
    if dumped.slowdown:
        demotions[dumped.slowdown] = Demotion(Filter.NOTICE, "It slowed the job, and did not end it.")
    judgement = Judgement(
        outcome=outcome,
        events=[*roots.difference(events), *events],
        choice=choice,
        parts=[part for part, head in chains.items() if head in roots],
        causes=causes,
        demotions=demotions,
        stop=stop,
        dumped=dumped,
    )
    _settle(judgement, recovered)
    return judgement


def _uneventful(scope: Scope) -> Judgement:
    """Most attempts give the stages nothing to work on."""
    stop, choice = find_stop((), scope), Choice()
    outcome, dumped = outcome_of(choice, (), stop, scope), Dumped(stop=stop)
    return Judgement(
        outcome=outcome, events=(), choice=choice, parts=(), causes={}, demotions={}, stop=stop, dumped=dumped
    )


def _is_weak(choice: Choice, stop: Stop, scope: Scope) -> bool:
    """A guess at a cause needs a failure to explain."""
    return choice.doubtful and not (scope.observation and stop.stall) and bool(scope.outputs or scope.attempt.state)


def _unrepaired(events: Sequence[Event], demotions: Demotions, scope: Scope) -> list[Event]:
    """Faults from before the job that it then ran into: the node was handed over broken."""
    if scope.progress.trained:
        return []
    failures = [event for event in events if event.in_job and event.is_fault and event not in demotions][:200]
    boots = [event for event in events if event.symptom.id == BOOT]
    cleared = recoveries(events) if failures else {}
    return [
        event
        for event, demotion in demotions.items()
        if demotion.filter is Filter.BEFORE_START and event.symptom.suspects_node and event not in cleared
        if not any(boot.node == event.node and least_gap(event, boot) >= 0 for boot in boots)
        if any(_runs_into(failure, event) for failure in failures)
    ]


def _runs_into(failure: Event, fault: Event) -> bool:
    own = failure.symptom.sub_domain is SubDomain.APPLICATION
    return not own and failure.node in (None, fault.node) and fault.symptom.can_explain(failure.symptom)


def _last_exception(events: Sequence[Event], demotions: Demotions, stop: Stop) -> Choice:
    """Steps below a traceback may only be buffered output, flushed as the process died."""
    raised = [e for e in events if e.in_job and e.is_fault and e.sighting.traceback is Traceback.RAISED]
    if not raised or any(complaint.symptom.id == TIMEOUT for complaint in stop.complaints):
        return Choice()
    last = max(raised, key=lambda event: (event.file, event.last_line))
    if last not in demotions or last.time is not None or last.latest < stop.alive_at - 3600:
        return Choice()
    del demotions[last]
    return Choice([last], "It is the job's last exception; the steps below it may have been buffered.", doubtful=True)


def _last_complaint(events: Sequence[Event], demotions: Demotions, stop: Stop, scope: Scope) -> Choice:
    """A library's unknown error is a lead, unless the ranks say that they were waiting for something else."""
    if any(complaint.symptom.id.startswith("collective.") for complaint in stop.complaints):
        return Choice()
    lines = {one.file: one.scan.lines for one in scope.outputs}
    for event in (event for event in events if event.in_job and event.symptom.id == LIBRARY_COMPLAINT):
        near_the_end = lines[event.file] - event.line <= NEARBY_LINES
        if near_the_end and not scope.progress.steps_after(event.file, event.line):
            del demotions[event]
            return Choice([event], "It is the first error near the job's end, and nothing else says more.")
    return Choice()


def _settle(judgement: Judgement, recovered: dict[Event, Event]) -> None:
    """Give every event that is not a root either a cause that leads to one, or a reason for setting it aside."""
    causes, demotions, roots = judgement.causes, judgement.demotions, judgement.choice.roots
    chosen = set(roots)
    for root in roots:
        causes.pop(root, None)
    nearest: dict[str | None, Event] = {}
    for fault in (e for e in judgement.events if e.is_fault and e.on_node and lineage(e, causes)[-1] is e):
        if fault not in demotions or demotions[fault].filter not in OUT_OF_SCOPE:
            nearest[fault.node] = fault if fault in chosen else nearest.get(fault.node, fault)
    for event in judgement.events:
        if event.is_fault or event in chosen or event in demotions:
            continue
        local = nearest.get(event.node) if event.on_node else None
        if cause := (local if local and not precedes(event, local) else None) or next(iter(roots), None):
            causes[event] = cause
    for event in judgement.events:
        origin = lineage(event, causes)[-1]
        if origin in chosen:
            if event in demotions and demotions[event].filter is Filter.AFTER_STOP:
                del demotions[event]
        elif event not in demotions and (demotion := _left_over(event, origin, judgement, recovered)):
            demotions[event] = demotion


def _left_over(event: Event, origin: Event, judgement: Judgement, recovered: dict[Event, Event]) -> Demotion | None:
    roots = judgement.choice.roots
    if judgement.outcome is Outcome.COMPLETED:
        return Demotion(Filter.NO_FAILURE, "The job completed all the same.")
    if not origin.is_fault:
        return None
    if origin is not event:
        return Demotion(Filter.OUTRANKED, "It follows from a fault that did not end the job.")
    if event in recovered:
        gap = least_gap(event, recovered[event])
        return Demotion(Filter.RECOVERED, "It cleared" + (f" after {in_words(gap)}." if gap >= 0 else "."))
    if not roots:
        return Demotion(Filter.OUTRANKED, "Jobs often outlive this, and nothing ties it to this one's end.")
    if precedes(roots[0], event):
        return Demotion(Filter.AFTER_STOP, "It came after the root, which had already stopped the job.")
    return Demotion(Filter.OUTRANKED, "Nothing ties it to the job's end, and the root accounts for that.")
