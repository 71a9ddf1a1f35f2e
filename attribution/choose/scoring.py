"""The choice of the root: each candidate gets points for a few named features, and a clear winner is the root."""

from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from enum import StrEnum
from math import inf

from msgspec import Struct

from attribution.choose.causes import cause_chain, has_typical_victim
from attribution.choose.dumps import DumpFindings
from attribution.enums import Confidence, EvidenceSource, Outcome, Speaker, SubDomain
from attribution.events import MAX_CLOCK_SKEW, SAME_TIME_SECONDS, Event, Severity, chronological, min_gap, precedes
from attribution.rule_schema import SymptomKind, Trait
from attribution.story.outcome import MAX_COLLECTIVE_WAIT, JobStop


class Feature(StrEnum):
    FATAL = "fatal"
    GRAVE = "grave"
    ORDER_TO_STOP = "order_to_stop"
    CORRUPTION = "corruption"
    ERROR = "error"
    NODE_FAULT = "node_fault"
    INFERRED = "inferred"
    LEAD = "lead"
    DIFFERS = "differs"
    AT_THE_STOP = "at_the_stop"
    SECOND_SOURCE = "second_source"
    VAGUE = "vague"
    UNDATED = "undated"
    PRECEDED = "preceded"
    UNCONNECTED = "unconnected"
    ROUTINE = "routine"
    WORK_WENT_ON = "work_went_on"
    RULED_OUT = "ruled_out"


def points_for(feature: Feature) -> int:
    """All the weights. A candidate has one of the first eight features, and any of the others."""
    return {
        Feature.FATAL: 20,  # it ended a process, no job survives it, or it explains an error that did
        Feature.GRAVE: 17,  # jobs seldom outlive it
        Feature.CORRUPTION: 16,
        Feature.ORDER_TO_STOP: 14,  # of a job that seemed healthy
        Feature.ERROR: 8,  # the job printed it, and jobs often outlive it
        Feature.NODE_FAULT: 4,  # a node logged it, and jobs often outlive it
        Feature.INFERRED: 3,  # no line states it; it follows from comparing ranks, or from silence
        Feature.LEAD: 2,  # a background thread's error, or a library's that no rule knows
        Feature.DIFFERS: 9,  # a few ranks did something else than all the others
        Feature.AT_THE_STOP: 2,
        Feature.SECOND_SOURCE: 3,  # the job's own errors or dumps point at the same node
        Feature.VAGUE: -2,
        Feature.UNDATED: -5,
        Feature.PRECEDED: -7,
        Feature.UNCONNECTED: -8,
        Feature.ROUTINE: -11,  # the last good attempt printed it too; only a grave error still counts
        Feature.WORK_WENT_ON: -13,
        Feature.RULED_OUT: -40,
    }[feature]


# The best candidate must lead every candidate of another sub-domain by this much.
CLEAR_MARGIN = 2
# Nodes notice the loss of something that they share within this time of each other.
TOGETHER_SECONDS = 60
_MAX_COMPARED = 200

_STRONG = frozenset({Feature.FATAL, Feature.GRAVE})
_GUESSES = frozenset({Feature.ERROR, Feature.NODE_FAULT, Feature.LEAD})
_SUPPORT = frozenset({Feature.AT_THE_STOP, Feature.SECOND_SOURCE})


class ScoredEvent(Struct, frozen=True, eq=False):
    event: Event
    features: frozenset[Feature]

    @property
    def score(self) -> int:
        return sum(map(points_for, self.features))

    @property
    def doubtful(self) -> bool:
        """Whether the candidate wins only for lack of a better one."""
        guess = self.features & _GUESSES and not self.features & _SUPPORT
        return bool(guess or self.features & {Feature.UNDATED, Feature.ROUTINE, Feature.WORK_WENT_ON})


class RootChoice(Struct, frozen=True):
    roots: Sequence[Event] = ()  # the most informative first
    ranking: Sequence[ScoredEvent] = ()  # the best first

    @property
    def doubtful(self) -> bool:
        return bool(self.roots) and self.ranking[0].doubtful


class ScoringInput(Struct, frozen=True, kw_only=True):
    """What the earlier stages found, as far as the choice depends on it."""

    outcome: Outcome
    live: Sequence[Event]  # the events that were not demoted
    causes: Mapping[Event, Event]
    recovered: Collection[Event]
    stop: JobStop
    dumps: DumpFindings
    has_output: bool
    needs_a_failure: bool  # the job may be healthy, so a doubtful candidate must not be blamed
    outlier: Event | None = None
    stall: Event | None = None
    nan_loss: Event | None = None  # a loss that stayed NaN
    outlived_crash: Event | None = None  # an uncaught exception with steps below it, which may have been buffered
    lead: Event | None = None
    routine: Container[Event] = ()


def choose_root(inputs: ScoringInput) -> RootChoice:
    ranking = sorted(_candidates(inputs), key=lambda scored: -scored.score)
    if not ranking or ranking[0].score <= 0:
        return RootChoice((), ranking)
    best = ranking[0]
    leaders = [
        scored.event
        for scored in ranking
        if scored.score == best.score
        or (
            scored.score > max(0, best.score - CLEAR_MARGIN)
            and scored.event.symptom.sub_domain is not best.event.symptom.sub_domain
        )
    ]
    others = [scored.event for scored in ranking if scored.event.is_fault and Feature.RULED_OUT not in scored.features]
    return RootChoice(_with_related_faults(leaders, others), ranking)


def _candidates(inputs: ScoringInput) -> Iterator[ScoredEvent]:
    found = _fault_features(inputs)
    stop, outlier, outcome = inputs.stop, inputs.outlier, inputs.outcome
    if stop.ending and stop.healthy and not inputs.dumps.hang:
        found[stop.ending] = {Feature.ORDER_TO_STOP}
    if outlier:
        found[outlier] = {Feature.INFERRED, *[Feature.DIFFERS] * (outlier.symptom.sub_domain is SubDomain.APPLICATION)}
    elif inputs.stall:
        found[inputs.stall] = {Feature.INFERRED}
    if inputs.outlived_crash:
        found[inputs.outlived_crash] = {Feature.FATAL, Feature.WORK_WENT_ON}
    if inputs.lead:
        found[inputs.lead] = {Feature.LEAD, *[Feature.ROUTINE] * (inputs.lead in inputs.routine)}
    for alarm in inputs.dumps.alarms[:1]:
        if alarm.has(Trait.CORRUPTS):
            explained = [fault for fault in found if alarm.symptom.can_explain(fault.symptom)]
            found = {fault: features for fault, features in found.items() if fault not in explained}
            found[alarm] = {Feature.CORRUPTION}
        elif outcome in (Outcome.RUNNING, Outcome.UNKNOWN) and not (outlier or inputs.stall):
            found[alarm] = {Feature.INFERRED}
    nan_cause = cause_chain(inputs.nan_loss, inputs.causes)[-1] if inputs.nan_loss else None
    for event, features in found.items():
        scored = ScoredEvent(event, frozenset(features))
        no_failure = outcome is Outcome.COMPLETED or (inputs.needs_a_failure and scored.doubtful)
        yield (
            ScoredEvent(event, scored.features | {Feature.RULED_OUT})
            if no_failure and event is not nan_cause
            else scored
        )


def _fault_features(inputs: ScoringInput) -> dict[Event, set[Feature]]:
    """The features of each fault that nothing else explains, oldest first."""
    causes, dumps, stop = inputs.causes, inputs.dumps, inputs.stop
    faults = [event for event in inputs.live if event.is_fault and event not in causes and not dumps.explains(event)]
    # The faults that the job's own errors confirm.
    effects = [event for event in causes if event.in_job and event.severity > Severity.IGNORED]
    confirmed = {
        cause_chain(effect, causes)[-1] for effect in effects if effect.is_fault and effect.severity >= Severity.GRAVE
    }
    confirmed |= {
        cause_chain(effect, causes)[-1]
        for effect in effects
        if not effect.has(Trait.CATCH_ALL) and causes[effect].on_node
    }
    found = {fault: {kind} for fault in faults if (kind := _main_feature(fault, fault in confirmed, inputs))}
    pointed_at = {node for event in (dumps.pinpointed_hang, inputs.outlier) if event for node in event.nodes}
    waited = stop.stall or stop.timed_out
    for fault, features in found.items():
        if fault.on_node and (fault in confirmed or fault.node in pointed_at):
            features.add(Feature.SECOND_SOURCE)
        if Feature.NODE_FAULT in features and _at_the_stop(fault, stop):
            features.add(Feature.AT_THE_STOP)
        if fault.has(Trait.VAGUE) or fault.symptom.sub_domain is SubDomain.AMBIGUOUS:
            features.add(Feature.VAGUE)
        if (
            Feature.FATAL in features
            and fault.undated
            and fault not in confirmed
            and (inputs.has_output or len(found) > 1)
        ):
            features.add(Feature.UNDATED)
        if Feature.ERROR in features and _is_unconnected(fault, bool(waited), inputs):
            features.add(Feature.UNCONNECTED)
        if stop.ending and precedes(stop.ending, fault) and not fault.symptom.reported_late:
            features.add(Feature.RULED_OUT)
        # What explains the job's death, or is what it hung on, did harm this time, whatever it did before.
        harmful = Feature.FATAL in features or (fault.has(Trait.STUCK) and stop.stuck)
        if not (harmful or Feature.RULED_OUT in features) and fault in inputs.routine:
            features.add(Feature.ROUTINE)
    _penalize_later_faults(found, confirmed, stop)
    return found


def _main_feature(fault: Event, confirmed: bool, inputs: ScoringInput) -> Feature | None:
    if fault.severity is Severity.FATAL or confirmed:
        return Feature.FATAL
    if fault.severity is Severity.GRAVE or (fault.has(Trait.STUCK) and inputs.stop.stuck):
        return Feature.GRAVE
    if not inputs.dumps.fits(fault):
        return None
    if not fault.in_job:
        cleared = fault in inputs.recovered and not (
            _at_the_stop(fault, inputs.stop) or has_typical_victim(fault, inputs.live)
        )
        return None if cleared else Feature.NODE_FAULT
    if fault.severity is Severity.MINOR or has_typical_victim(fault, inputs.stop.victim_errors):
        return Feature.ERROR
    return Feature.LEAD if fault.match.speaker is Speaker.THREAD else None


def _is_unconnected(error: Event, waited: bool, inputs: ScoringInput) -> bool:
    """Whether the job hung, or ran on for long, and nothing ties this error to that."""
    stop = inputs.stop
    if error.has(Trait.VAGUE) and not error.has(Trait.EXCEPTION):
        # Ranks word the loss of a peer in many ways, and an unknown wording does not make it a cause.
        victims = [victim for victim in stop.victim_errors if victim.symptom.kind is SymptomKind.VICTIM]
        if any(precedes(victim, error) or error.match.text.rstrip().endswith(":") for victim in victims):
            return True
    if error.time is not None:
        return not _at_the_stop(error, stop) if waited else MAX_COLLECTIVE_WAIT < stop.likely_at - error.latest < inf
    return waited and not has_typical_victim(error, stop.victim_errors) and not error.has(Trait.EXCEPTION)


def _penalize_later_faults(found: dict[Event, set[Feature]], confirmed: Collection[Event], stop: JobStop) -> None:
    """Add PRECEDED to each fault that certainly came after a rival of the same weight."""
    strong = [fault for fault, features in found.items() if features & _STRONG and Feature.RULED_OUT not in features]
    # A routine error that came first does not make a new error the lesser one.
    routine = [fault for fault in strong if Feature.ROUTINE in found[fault]]
    strong = [fault for fault in strong if Feature.ROUTINE not in found[fault]]
    dated = [fault for fault in strong if Feature.UNDATED not in found[fault]]
    # A fault that a node logged just as the job stopped weighs as much as the first fault that is surely fatal.
    if strong and not any(fault.in_job or fault in confirmed for fault in strong):
        for fault, features in found.items():
            earlier = Feature.AT_THE_STOP in features and min_gap(fault, strong[0]) > MAX_CLOCK_SKEW
            if Feature.NODE_FAULT in features and (
                earlier or (fault.node != strong[0].node and _together(fault, strong[0]))
            ):
                found[fault] = features - {Feature.NODE_FAULT, Feature.AT_THE_STOP} | {Feature.FATAL}
                dated.append(fault)
    # A timeout says when its wait began, and the error that it waited for came no later.
    deadline = stop.dead_by + MAX_CLOCK_SKEW if any(fault.in_job and fault.time is None for fault in dated) else inf
    for fault in dated:
        if fault.on_node and fault.earliest > deadline and not fault.symptom.reported_late:
            found[fault].add(Feature.PRECEDED)
    lesser = {
        weight: [fault for fault, features in found.items() if features == weight]
        for weight in {frozenset(features) for features in found.values() if not features & _STRONG}
    }
    for rivals in (dated, [fault for fault in strong if fault not in dated], routine):
        firsts = rivals[:_MAX_COMPARED]
        for index, fault in enumerate(rivals):
            if index >= _MAX_COMPARED or any(precedes(rival, fault) for rival in firsts):
                found[fault].add(Feature.PRECEDED)
    for rivals in lesser.values():
        # A program that prints one unknown error after another has outlived the earlier ones.
        unknown = all(
            fault.in_job and fault.has(Trait.CATCH_ALL) and not fault.has(Trait.EXCEPTION) for fault in rivals
        )
        for fault in rivals:
            if (
                any(precedes(fault, other) for other in rivals[-_MAX_COMPARED:])
                if unknown
                else any(precedes(other, fault) for other in rivals[:_MAX_COMPARED])
            ):
                found[fault].add(Feature.WORK_WENT_ON if unknown else Feature.PRECEDED)


def _with_related_faults(leaders: Sequence[Event], faults: Sequence[Event]) -> list[Event]:
    """The leaders, with the same fault on other nodes at that time and the related faults on their own nodes."""
    by_wording = {fault.fingerprint: fault for fault in reversed(leaders)}
    by_node = {(fault.node, fault.symptom.sub_domain): fault for fault in reversed(leaders) if fault.on_node}
    roots = dict.fromkeys(leaders)
    for fault in sorted(faults, key=chronological):
        leader = by_wording.get(fault.fingerprint) or by_node.get((fault.node, fault.symptom.sub_domain))
        if not leader or (leader.fingerprint != fault.fingerprint and not fault.on_node):
            continue
        window = (
            MAX_CLOCK_SKEW if fault.in_job or fault.node == leader.node else TOGETHER_SECONDS
        ) + fault.symptom.lag_seconds
        if max(min_gap(leader, fault), min_gap(fault, leader)) <= window:
            roots[fault] = None
    return sorted(roots, key=_root_order)


def _root_order(fault: Event) -> tuple[bool, bool, bool]:
    """A log line outranks a counter or the record, and a node's most certain line comes first."""
    return (
        fault.source is EvidenceSource.RECORD,
        not fault.line,
        fault.on_node and fault.symptom.confidence is not Confidence.HIGH,
    )


def _together(a: Event, b: Event) -> bool:
    return not (a.undated or b.undated) and max(min_gap(a, b), min_gap(b, a)) <= SAME_TIME_SECONDS


def _at_the_stop(fault: Event, stop: JobStop) -> bool:
    known = stop.dead_by - stop.alive_at <= MAX_COLLECTIVE_WAIT or (stop.victim_errors and stop.dead_by < inf)
    since = stop.alive_at if stop.alive_at > -inf else stop.dead_by - MAX_CLOCK_SKEW
    return (
        bool(known)
        and not fault.undated
        and since - MAX_CLOCK_SKEW <= fault.latest
        and fault.onset <= stop.dead_by + MAX_CLOCK_SKEW
    )
