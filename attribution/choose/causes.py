"""Which event caused which. A cause must be able to explain its effect, in a fitting place, and not come later."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from attribution.enums import Speaker, SubDomain
from attribution.events import MAX_CLOCK_SKEW, SAME_TIME_SECONDS, Event, Severity, min_gap, precedes, share_a_log
from attribution.evidence import TracebackKind
from attribution.rule_schema import Symptom, SymptomKind, Trait, matches_any_glob
from attribution.story.errors import names_same_component
from attribution.story.outcome import MAX_COLLECTIVE_WAIT, JobStop

ANYTHING = "*"
# In a storm of similar events, only the first few are tried as causes.
MAX_CAUSES_TRIED = 12

Causes = dict[Event, Event]


class _CauseIndex:
    """Possible causes by symptom and place, each list oldest first."""

    def __init__(self, events: Sequence[Event]) -> None:
        self.symptoms: dict[Symptom, list[Event]] = defaultdict(list)
        self._on_node: dict[tuple[str, str | None], list[Event]] = defaultdict(list)
        self._related: dict[Symptom, list[Symptom]] = {}
        for event in events:
            self.symptoms[event.symptom].append(event)
            for node in event.nodes or [None]:
                self._on_node[event.symptom.id, node].append(event)

    def possible_causes(self, effect: Event) -> Iterator[Event]:
        """The events that could explain `effect`, those on its own node first."""
        if effect.symptom not in self._related:
            self._related[effect.symptom] = [
                candidate for candidate in self.symptoms if _related(candidate, effect.symptom)
            ]
        related = self._related[effect.symptom]
        for symptom in related:
            here = self._on_node.get((symptom.id, effect.node), [])
            yield from (
                here if len(here) <= 2 * MAX_CAUSES_TRIED else [*here[:MAX_CAUSES_TRIED], *here[-MAX_CAUSES_TRIED:]]
            )
        for symptom in related:
            yield from self.symptoms[symptom][:MAX_CAUSES_TRIED]


def find_causes(
    events: Sequence[Event], stop: JobStop, known: Mapping[Event, Event], demoted: Collection[Event]
) -> Causes:
    """The direct cause of each fault that has one. A demoted event can explain only other demoted events."""
    causes = dict(known)
    faults = [event for event in events if event.is_fault and event not in causes]
    aftermath = _CauseIndex(
        [
            event
            for event in events
            if event.symptom.kind in (SymptomKind.VICTIM, SymptomKind.TEARDOWN) and event not in demoted
        ]
    )
    stopped = {member.pid: event for event in events if event.has(Trait.STOPS_WORKER) for member in event.members}
    for fault in (fault for fault in faults if fault not in demoted):
        if cause := _cause_of_aftermath(fault, aftermath, stopped, stop):
            causes[fault] = cause
    # A fault that only followed the failure explains nothing.
    index = _CauseIndex([fault for fault in faults if fault not in causes and fault.severity is not Severity.IGNORED])
    # Latest first: of two that could explain each other, the earlier is left as the cause.
    for effect in reversed([fault for fault in faults if fault not in causes]):
        for cause in index.possible_causes(effect):
            allowed = cause not in demoted or effect in demoted
            if allowed and _explains(cause, effect) and effect not in cause_chain(cause, causes):
                causes[effect] = cause
                break
    return causes


def cause_chain(event: Event, causes: Mapping[Event, Event]) -> list[Event]:
    """The event, its cause, and so on up to an event that has no cause."""
    chain = [event]
    while chain[-1] in causes:
        chain.append(causes[chain[-1]])
    return chain


def _related(cause: Symptom, effect: Symptom) -> bool:
    return cause.can_explain(effect) or (cause != effect and matches_any_glob(cause.id, effect.explained_by))


def _cause_of_aftermath(
    fault: Event, index: _CauseIndex, stopped: Mapping[int | None, Event], stop: JobStop
) -> Event | None:
    """A process that has reported a victim error, or has been told to stop, goes on to abort or be killed."""
    if not fault.in_job:
        return None
    exited = fault.has(Trait.EXIT)
    if exited and fault.match.pid and (order := stopped.get(fault.match.pid)):
        return order
    ending = stop.ending
    if ending and precedes(ending, fault) and (exited or not fault.symptom.reported_late):
        return ending
    if ending and ending.symptom.can_explain(fault.symptom) and min_gap(fault, ending) <= SAME_TIME_SECONDS:
        # The notice is written before the kill, so an exit above it, at no known time, was not part of the kill.
        return None if share_a_log(fault, ending) and fault.line < ending.line and fault.time is None else ending
    for victim_error in index.possible_causes(fault):
        if fault.rank is not None and victim_error.ranks:
            same_process = fault.rank in victim_error.ranks
        else:
            same_process = not (fault.node and victim_error.nodes) or fault.node in victim_error.nodes
        earlier = precedes(victim_error, fault) or not (
            share_a_log(victim_error, fault) or precedes(fault, victim_error)
        )
        if victim_error.in_job and victim_error.symptom.can_explain(fault.symptom) and same_process and earlier:
            return victim_error
    return None


def _explains(cause: Event, effect: Event) -> bool:
    if cause is effect or not _related(cause.symptom, effect.symptom):
        return False
    if effect.has(Trait.EXCEPTION) and not _may_cause_exception(cause, effect):
        return False
    # A warning does not make a process die.
    if cause.severity is Severity.FAINT and effect.has(Trait.EXIT):
        return False
    named = tuple(glob for glob in effect.symptom.explained_by if glob != ANYTHING)
    if cause.symptom.can_explain(effect.symptom) and _place_fits(cause, effect):
        return _time_fits(cause, effect)
    if matches_any_glob(cause.symptom.id, named):
        elsewhere = cause.node and effect.node and cause.node != effect.node
        if (effect.symptom.reaches_peers or not elsewhere) and _time_fits(cause, effect):
            return True
    if ANYTHING not in effect.symptom.explained_by or cause.severity < Severity.GRAVE:
        return False
    if cause.has(Trait.VAGUE) and effect.symptom.can_explain(cause.symptom):
        return False  # as in MPI's error stack, which names the call first and the reason last
    if ANYTHING in cause.symptom.explained_by:
        return precedes(cause, effect)
    return _time_fits(cause, effect) or (effect.symptom.reported_late and share_a_log(cause, effect))


def _may_cause_exception(cause: Event, exception: Event) -> bool:
    """An unknown exception follows from a line that was only printed if both name the same component."""
    if cause.severity < Severity.GRAVE:
        return exception.has(Trait.VAGUE) and (cause.on_node or names_same_component(cause, exception))
    printed = cause.severity is Severity.GRAVE and cause.match.traceback is TracebackKind.NONE
    return not printed or cause.symptom.sub_domain is SubDomain.HARDWARE or names_same_component(cause, exception)


def _place_fits(cause: Event, effect: Event) -> bool:
    if cause.node and effect.node and cause.node != effect.node:
        return cause.symptom.reaches_peers or cause.node == effect.details.get("peer")
    return True


def _time_fits(cause: Event, effect: Event) -> bool:
    outlived = cause.severity < Severity.GRAVE
    if outlived and min_gap(cause, effect) > MAX_COLLECTIVE_WAIT + MAX_CLOCK_SKEW and not _persists(cause):
        return False
    # A script that prints dmesg does so after the failure.
    if cause.symptom.reported_late or (cause.in_job and cause.match.speaker is Speaker.KERNEL):
        return True
    if not share_a_log(cause, effect):
        return min_gap(effect, cause) <= MAX_CLOCK_SKEW
    if cause.in_job:
        return (cause.line <= effect.line or _interleaved(cause, effect)) and min_gap(
            effect, cause
        ) <= SAME_TIME_SECONDS
    # Kernel messages of one moment come out in no fixed order, and without times all may be of one moment.
    return min_gap(effect, cause) <= SAME_TIME_SECONDS


def _interleaved(cause: Event, effect: Event) -> bool:
    """Processes that fail together print in no fixed order, so a vague error may come above its explanation."""
    if effect.has(Trait.EXCEPTION) and not names_same_component(cause, effect):
        return False
    other_rank = None not in (cause.rank, effect.rank) and cause.rank != effect.rank
    vague = effect.has(Trait.VAGUE) or effect.symptom.sub_domain is SubDomain.AMBIGUOUS
    return other_rank or (vague and cause.match.speaker is not Speaker.SHELL)


def has_typical_victim(fault: Event, events: Sequence[Event]) -> bool:
    """Whether a victim error followed that is typical of this fault."""
    victims = (event for event in events if event.symptom.kind is SymptomKind.VICTIM)
    return any(
        fault.symptom.can_explain(victim.symptom) and _place_fits(fault, victim) and _time_fits(fault, victim)
        for victim in victims
    )


def _persists(event: Event) -> bool:
    """A stall that a node keeps reporting, or never reports as over, can show its effect much later."""
    return event.on_node and (event.match.count > 1 or event.symptom.sub_domain is SubDomain.STORAGE)
