"""Runs the engine's stages on one attempt. The same evidence and rules, in any order, give the same diagnosis."""

from collections.abc import Callable, Iterator, Sequence
from datetime import tzinfo
from math import isfinite

from msgspec import structs

from attribution.attempt import AttemptRecord
from attribution.choose.judgement import Judgement, judge
from attribution.choose.routine import GoodAttemptLookup
from attribution.classify.corruption import place_corruption
from attribution.classify.decoders import decode_stacks, decode_xids
from attribution.classify.unknown_errors import classify_unknown
from attribution.diagnosis import DiagnosisResult
from attribution.enums import Confidence, EvidenceRole, EvidenceSource, Outcome, SubDomain
from attribution.events import MAX_CLOCK_SKEW, SAME_TIME_SECONDS
from attribution.evidence import Evidence, RuleMatch
from attribution.report.coverage import notes_on_spread
from attribution.report.verdict import report
from attribution.rule_schema import SymptomKind, Trait
from attribution.ruleset import RuleSet
from attribution.scope.attempt_scope import AttemptScope, scope_attempt
from attribution.scope.clocks import HOUR
from attribution.scope.node_clocks import (
    LIVE_SECONDS,
    MAX_FAULT_LEAD_SECONDS,
    TOLERANCE,
    AttemptsOnNode,
    may_be_behind_by,
    no_attempts,
)
from attribution.scope.places import Places
from attribution.scope.progress import ObservedProgress
from attribution.scope.restarts import until_command_failed
from attribution.story.errors import with_severity
from attribution.times import TimeBasis, format_duration
from attribution.topology import Topology

# An unsynchronised clock drifts by minutes. A larger error is read as a wrong time zone, so it must be whole hours.
MAX_CLOCK_DRIFT = 330
_ZONE_OFFSETS = [hour * HOUR for hour in range(-14, 15) if hour]
MAX_CLOCK_ERROR_SECONDS = max(_ZONE_OFFSETS) + HOUR
_CLOCK_NOTE = "The clock of "
_NO_NODE_TO_BLAME = (SubDomain.APPLICATION, SubDomain.SCHEDULER, SubDomain.NONE)

# By file and node: the seconds by which the node's clock is behind.
ClockErrors = dict[tuple[str, str | None], float]

NO_TOPOLOGY = Topology()

_completed_diagnoses: dict[tuple[str, bool], DiagnosisResult] = {}


def diagnose(
    attempt: AttemptRecord,
    evidence: Sequence[Evidence],
    rules: RuleSet,
    *,
    zone: tzinfo,
    topology: Topology = NO_TOPOLOGY,
    observation: ObservedProgress | None = None,
    last_good: GoodAttemptLookup | None = None,
    attempts_on: AttemptsOnNode = no_attempts,
) -> DiagnosisResult:
    """`evidence` is the attempt's own output and any node evidence. `zone` applies to times written without one."""
    if evidence or observation or not _completed_cleanly(attempt):
        ended, evidence = until_command_failed(attempt, evidence, rules)
        observation = observation if ended is attempt else None
        return _run_stages(ended, evidence, rules, zone, topology, observation, last_good, attempts_on)
    # Nine attempts in ten are a completed record with no other evidence. Their diagnoses differ in only three fields.
    if (key := (rules.hash, bool(topology))) not in _completed_diagnoses:
        record = AttemptRecord("", attempt.outcome, attempt.state)
        _completed_diagnoses[key] = _run_stages(record, (), rules, zone, topology, None)
    notes = tuple(notes_on_spread(Places(attempt, ()), topology)) if topology and len(attempt.nodes) > 1 else ()
    return structs.replace(_completed_diagnoses[key], job=attempt.job, attempt=attempt.number, notes=notes)


def may_yield_to_another_attempt(diagnosis: DiagnosisResult, attempt: AttemptRecord) -> bool:
    """Whether the blame rests on a node's clock being wrong, so that another attempt may have a better claim."""
    if any(note.startswith(_CLOCK_NOTE) for note in diagnosis.notes):
        return True
    times = (item.time for item in diagnosis.evidence if item.role is EvidenceRole.ROOT and item.time)
    return any(attempt.end and (time - attempt.end).total_seconds() > LIVE_SECONDS for time in times)


def _diagnose_with_clock_errors(judge_with: Callable[[ClockErrors], tuple[Judgement, AttemptScope]]) -> DiagnosisResult:
    """Trust the nodes' clocks first. If no node is blamed, try again with the clock errors that would blame one."""
    judgement, scope = judge_with({})
    diagnosis = report(judgement, scope)
    is_settled = diagnosis.sub_domain in _NO_NODE_TO_BLAME or diagnosis.nodes or diagnosis.component
    if is_settled or not scope.places.allocation:
        return diagnosis
    if not (errors := dict(_likely_clock_errors(judgement, scope))):
        return diagnosis
    corrected = report(*(judged := judge_with(errors)))
    moved = [(root, error) for root in judged[0].choice.roots if (error := errors.get((root.file, root.match.node)))]
    if not moved:
        return diagnosis
    root, error = moved[0]
    note = (
        f"{_CLOCK_NOTE}{root.node} in {root.file} seems to be {format_duration(abs(error))} "
        f"{'behind' if error > 0 else 'ahead of'} Slurm's. "
        "With that corrected, the node's fault happened just when the job stopped."
    )
    confidence = Confidence.MEDIUM if corrected.confidence is Confidence.HIGH else corrected.confidence
    return structs.replace(corrected, confidence=confidence, notes=(note, *corrected.notes))


def _likely_clock_errors(judgement: Judgement, scope: AttemptScope) -> Iterator[tuple[tuple[str, str | None], float]]:
    """The clock error that would move each fatal node fault to the moment when the job stopped."""
    stop = judgement.stop
    if not isfinite(stop.likely_at):
        return
    latest = stop.likely_at
    earliest = max(stop.alive_at, latest - MAX_FAULT_LEAD_SECONDS)
    for log in scope.evidence:
        if log.scan.source is not EvidenceSource.SYSLOG or scope.shifts.get(log.file):
            continue
        faults = [(fault, scope.clock.resolve(fault.stamp, latest)) for fault in _fatal_faults(log, scope)]
        errors = {}  # by node, for its first fault that would fit
        for fault, time in reversed(faults):
            if not (fault.stamp and time):
                continue
            has_zone = fault.stamp.basis is TimeBasis.UTC or fault.stamp.zone
            # Most likely the node keeps UTC. Or the record is an hour early, in the hour that autumn repeats.
            offset = scope.clock.offset_at(latest)
            likely = [0 if has_zone else offset, min(0, scope.clock.offset_at(latest + HOUR) - offset)]
            # Among so many other zones one would often fit by chance, so these must fit closely.
            shifts = [(shift, earliest) for shift in likely if shift]
            shifts += [] if has_zone else [(shift, max(earliest, latest - MAX_CLOCK_SKEW)) for shift in _ZONE_OFFSETS]
            fitting = (shift for shift, since in shifts if since - TOLERANCE <= time + shift <= latest + TOLERANCE)
            drift = min(max(time, earliest), latest) - time
            error = drift if abs(drift) <= MAX_CLOCK_DRIFT else next(fitting, 0)
            if error and may_be_behind_by(error, log.lag):
                errors[fault.node] = time, error
        for node, (moved, error) in errors.items():
            # One fault is logged many times, so another attempt's claim to one line covers the lines around it.
            times = (time for fault, time in faults if time and fault.node == node)
            near = {time // SAME_TIME_SECONDS: time for time in times if abs(time - moved) <= MAX_CLOCK_DRIFT}
            hosts = scope.places.hosts(node or log.host or "")
            if not any(scope.is_of_another_attempt(host, time) for host in hosts for time in near.values()):
                yield (log.file, node), error


def _fatal_faults(log: Evidence, scope: AttemptScope) -> Iterator[RuleMatch]:
    """Fatal faults on the job's nodes, except on a node that proved its clock by logging the job's launch on time."""
    launch = scope.rules.findings["job_launched"].id
    job_ids = (scope.attempt.job, scope.attempt.raw_id)
    for match in log.scan.matches:
        symptom, host = scope.rules.symptom(match.symptom), match.node or log.host
        if not (symptom and host and symptom.kind is SymptomKind.FAULT and symptom.suspects_node):
            continue
        is_fatal = not symptom.survivable and Trait.BOOT not in symptom.traits
        if not is_fatal or scope.places.nodes.isdisjoint(scope.places.hosts(host)):
            continue
        launches = (
            scope.clock.resolve(line.stamp) or 0
            for line in log.scan.matches
            if line.symptom == launch and line.node == match.node and line.details.get("job") in job_ids
        )
        if not any(abs(time - scope.start) <= TOLERANCE for time in launches):
            yield match


def _completed_cleanly(attempt: AttemptRecord) -> bool:
    steps_completed = all(step.state == "COMPLETED" for step in attempt.steps) and not attempt.hides_a_failed_step
    return attempt.state == "COMPLETED" and attempt.outcome is Outcome.COMPLETED and steps_completed


def _run_stages(
    attempt: AttemptRecord,
    evidence: Sequence[Evidence],
    rules: RuleSet,
    zone: tzinfo,
    topology: Topology,
    observation: ObservedProgress | None,
    last_good: GoodAttemptLookup | None = None,
    attempts_on: AttemptsOnNode = no_attempts,
) -> DiagnosisResult:
    def judge_with(clock_errors: ClockErrors) -> tuple[Judgement, AttemptScope]:
        scope, events = scope_attempt(attempt, evidence, rules, zone, topology, observation, clock_errors, attempts_on)
        if events:
            decoded = place_corruption(decode_stacks(decode_xids(events, rules), rules), scope)
            events = with_severity(classify_unknown(decoded, rules), scope)
        return judge(events, scope, last_good), scope

    return _diagnose_with_clock_errors(judge_with)
