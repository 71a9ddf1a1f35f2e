"""An event is a consequence when another can explain it, in a fitting place, and not later."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

from attribution.enums import Speaker, SubDomain
from attribution.events import MAX_CLOCK_SKEW, SAME_TIME_SECONDS, Event, Severity, min_gap, precedes, share_a_log
from attribution.evidence import TracebackKind
from attribution.rule_schema import Symptom, SymptomKind, Trait, matches_any_glob
from attribution.story.errors import names_same_component
from attribution.story.outcome import MAX_COLLECTIVE_WAIT, JobStop

ANYTHING = "*"
# Of the many alike in a storm, the first few stand for all.
TRIED = 12

Causes = dict[Event, Event]


class _Index:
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
        """Those on its own node first."""
        if effect.symptom not in self._related:
            self._related[effect.symptom] = [s for s in self.symptoms if _related(s, effect.symptom)]
        related = self._related[effect.symptom]
        for symptom in related:
            here = self._on_node.get((symptom.id, effect.node), [])
            yield from here if len(here) <= 2 * TRIED else [*here[:TRIED], *here[-TRIED:]]
        for symptom in related:
            yield from self.symptoms[symptom][:TRIED]


def find_causes(
    events: Sequence[Event], stop: JobStop, known: Mapping[Event, Event], set_aside: Collection[Event]
) -> Causes:
    """The direct cause of each fault that has one. A demoted event can explain only other demoted events."""
    causes = dict(known)
    faults = [event for event in events if event.is_fault and event not in causes]
    aftermath = _Index(
        [e for e in events if e.symptom.kind in (SymptomKind.VICTIM, SymptomKind.TEARDOWN) and e not in set_aside]
    )
    stopped = {m.pid: e for e in events if e.has(Trait.STOPS_WORKER) for m in e.members}
    for fault in (fault for fault in faults if fault not in set_aside):
        if cause := _in_the_aftermath(fault, aftermath, stopped, stop):
            causes[fault] = cause
    # A fault that is itself aftermath explains nothing.
    index = _Index([fault for fault in faults if fault not in causes and fault.severity is not Severity.IGNORED])
    # Latest first: of two that could explain each other, the earlier is left as the cause.
    for effect in reversed([fault for fault in faults if fault not in causes]):
        for cause in index.possible_causes(effect):
            allowed = cause not in set_aside or effect in set_aside
            if allowed and _explains(cause, effect) and effect not in cause_chain(cause, causes):
                causes[effect] = cause
                break
    return causes


def cause_chain(event: Event, causes: Mapping[Event, Event]) -> list[Event]:
    """The event, its cause, and so on up to one that has none."""
    line = [event]
    while line[-1] in causes:
        line.append(causes[line[-1]])
    return line


def _related(cause: Symptom, effect: Symptom) -> bool:
    return cause.can_explain(effect) or (cause != effect and matches_any_glob(cause.id, effect.explained_by))


def _in_the_aftermath(fault: Event, index: _Index, stopped: Mapping[int | None, Event], stop: JobStop) -> Event | None:
    """A process that had already complained, or been told to stop, goes on to abort or be killed."""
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
    for complaint in index.possible_causes(fault):
        if fault.rank is not None and complaint.ranks:
            same_process = fault.rank in complaint.ranks
        else:
            same_process = not (fault.node and complaint.nodes) or fault.node in complaint.nodes
        earlier = precedes(complaint, fault) or not (share_a_log(complaint, fault) or precedes(fault, complaint))
        if complaint.in_job and complaint.symptom.can_explain(fault.symptom) and same_process and earlier:
            return complaint
    return None


def _explains(cause: Event, effect: Event) -> bool:
    if cause is effect or not _related(cause.symptom, effect.symptom):
        return False
    if effect.has(Trait.EXCEPTION) and not _may_provoke(cause, effect):
        return False
    # A warning does not make a process die.
    if cause.severity is Severity.FAINT and effect.has(Trait.EXIT):
        return False
    named = tuple(glob for glob in effect.symptom.explained_by if glob != ANYTHING)
    if cause.symptom.can_explain(effect.symptom) and _fits(cause, effect):
        return _in_time(cause, effect)
    if matches_any_glob(cause.symptom.id, named):
        elsewhere = cause.node and effect.node and cause.node != effect.node
        if (effect.symptom.reaches_peers or not elsewhere) and _in_time(cause, effect):
            return True
    if ANYTHING not in effect.symptom.explained_by or cause.severity < Severity.GRAVE:
        return False
    if cause.has(Trait.VAGUE) and effect.symptom.can_explain(cause.symptom):
        return False  # as in MPI's error stack, which names the call first and the reason last
    if ANYTHING in cause.symptom.explained_by:
        return precedes(cause, effect)
    return _in_time(cause, effect) or (effect.symptom.reported_late and share_a_log(cause, effect))


def _may_provoke(cause: Event, exception: Event) -> bool:
    """An unknown exception follows from a line that was merely printed only if both speak of the same thing."""
    if cause.severity < Severity.GRAVE:
        return exception.has(Trait.VAGUE) and (cause.on_node or names_same_component(cause, exception))
    printed = cause.severity is Severity.GRAVE and cause.match.traceback is TracebackKind.NONE
    return not printed or cause.symptom.sub_domain is SubDomain.HARDWARE or names_same_component(cause, exception)


def _fits(cause: Event, effect: Event) -> bool:
    if cause.node and effect.node and cause.node != effect.node:
        return cause.symptom.reaches_peers or cause.node == effect.details.get("peer")
    return True


def _in_time(cause: Event, effect: Event) -> bool:
    outlived = cause.severity < Severity.GRAVE
    if outlived and min_gap(cause, effect) > MAX_COLLECTIVE_WAIT + MAX_CLOCK_SKEW and not _repeats(cause):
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
    """Processes that fail together print in no fixed order, so a vague error may stand above the one that says why."""
    if effect.has(Trait.EXCEPTION) and not names_same_component(cause, effect):
        return False
    other_rank = None not in (cause.rank, effect.rank) and cause.rank != effect.rank
    vague = effect.has(Trait.VAGUE) or effect.symptom.sub_domain is SubDomain.AMBIGUOUS
    return other_rank or (vague and cause.match.speaker is not Speaker.SHELL)


def has_typical_victim(fault: Event, events: Sequence[Event]) -> bool:
    """Whether a complaint followed that is typical of this fault."""
    victims = (event for event in events if event.symptom.kind is SymptomKind.VICTIM)
    return any(fault.symptom.can_explain(v.symptom) and _fits(fault, v) and _in_time(fault, v) for v in victims)


def _repeats(event: Event) -> bool:
    """A stall that a node goes on reporting, or never takes back, can surface much later."""
    return event.on_node and (event.match.count > 1 or event.symptom.sub_domain is SubDomain.STORAGE)
