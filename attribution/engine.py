"""Evidence in, diagnosis out. The same evidence and rules give the same answer, in whatever order they come."""

from collections.abc import Callable, Iterator, Sequence
from datetime import tzinfo

from msgspec import structs

from attribution.attempt import AttemptRecord
from attribution.choose.judgement import Judgement, judge
from attribution.classify.corruption import place_corruption
from attribution.classify.decoders import decode_stacks, decode_xids
from attribution.classify.unknown_errors import classify_unknown
from attribution.diagnosis import DiagnosisResult
from attribution.enums import Confidence, EvidenceSource, Outcome, SubDomain
from attribution.events import MAX_CLOCK_SKEW
from attribution.evidence import Evidence, RuleMatch
from attribution.report.coverage import notes_on_spread
from attribution.report.verdict import report
from attribution.rule_schema import SymptomKind, Trait
from attribution.ruleset import RuleSet
from attribution.scope.attempt_scope import AttemptScope, scope_attempt
from attribution.scope.clocks import HOUR
from attribution.scope.places import Places
from attribution.scope.progress import ObservedProgress
from attribution.story.errors import with_severity
from attribution.times import TimeBasis, format_duration
from attribution.topology import Topology

# A clock that nothing sets drifts by minutes. Any more is taken for a zone, and has to be whole hours.
MOST_DRIFT = 330
_OTHER_ZONES = [hour * HOUR for hour in range(-14, 15) if hour]
# With no timed steps, the fault that ended a job lies at most this long before the first sign of its end.
BEFORE_THE_END = 15 * 60
_SETTLED = (SubDomain.APPLICATION, SubDomain.SCHEDULER, SubDomain.NONE)

ClockErrors = dict[tuple[str, str | None], float]

NO_TOPOLOGY = Topology()

_of_completed: dict[tuple[str, bool], DiagnosisResult] = {}


def allowing_for_clocks(judge_with: Callable[[ClockErrors], tuple[Judgement, AttemptScope]]) -> DiagnosisResult:
    """The diagnosis with the clocks as they are, unless that blames no node and a wrong clock would name one."""
    judgement, scope = judge_with({})
    answer = report(judgement, scope)
    if answer.sub_domain in _SETTLED or answer.nodes or answer.component or not scope.places.allocation:
        return answer
    if not (errors := dict(_likely_errors(judgement, scope))):
        return answer
    other = report(*(judged := judge_with(errors)))
    moved = [(root, error) for root in judged[0].choice.roots if (error := errors.get((root.file, root.match.node)))]
    if not moved:
        return answer
    root, error = moved[0]
    note = (
        f"The clock of {root.node} in {root.file} seems to be {format_duration(abs(error))} "
        f"{'behind' if error > 0 else 'ahead of'} Slurm's: its fault then falls when the job stopped."
    )
    confidence = Confidence.MEDIUM if other.confidence is Confidence.HIGH else other.confidence
    return structs.replace(other, confidence=confidence, notes=(note, *other.notes))


def _likely_errors(judgement: Judgement, scope: AttemptScope) -> Iterator[tuple[tuple[str, str | None], float]]:
    stop = judgement.stop
    if not abs(stop.likely_at) < float("inf"):
        return
    latest = stop.likely_at
    earliest = max(stop.alive_at, latest - BEFORE_THE_END)
    for log in (
        one for one in scope.evidence if one.scan.source is EvidenceSource.SYSLOG and not scope.shifts.get(one.file)
    ):
        for fault in reversed(list(_fatal_faults(log, scope))):
            if not (fault.stamp and (time := scope.clock.resolve(fault.stamp, latest))):
                continue
            has_zone = fault.stamp.basis is TimeBasis.UTC or fault.stamp.zone
            # A node that keeps UTC is the likeliest. In the hour that autumn repeats, a record may be an hour early.
            offset = scope.clock.offset_at(latest)
            likely = [0 if has_zone else offset, min(0, scope.clock.offset_at(latest + HOUR) - offset)]
            # One of so many other zones would often fit by chance, so those must fit closely.
            shifts = [(shift, earliest) for shift in likely if shift]
            shifts += [] if has_zone else [(shift, max(earliest, latest - MAX_CLOCK_SKEW)) for shift in _OTHER_ZONES]
            fitting = (
                shift
                for shift, since in shifts
                if since - MAX_CLOCK_SKEW / 2 <= time + shift <= latest + MAX_CLOCK_SKEW / 2
            )
            drift = min(max(time, earliest), latest) - time
            if error := drift if abs(drift) <= MOST_DRIFT else next(fitting, 0):
                yield (log.file, fault.node), error


def _fatal_faults(log: Evidence, scope: AttemptScope) -> Iterator[RuleMatch]:
    """Those on the job's nodes. A node that logged the job's launch has shown what its clock says."""
    launch = scope.rules.findings["job_launched"].id
    ours = (scope.attempt.job, scope.attempt.raw_id)
    for one in log.scan.matches:
        symptom, host = scope.rules.symptom(one.symptom), one.node or log.host
        if not (symptom and host and symptom.kind is SymptomKind.FAULT and symptom.suspects_node):
            continue
        if (
            symptom.survivable
            or Trait.BOOT in symptom.traits
            or scope.places.nodes.isdisjoint(scope.places.hosts(host))
        ):
            continue
        launches = (
            scope.clock.resolve(line.stamp) or 0
            for line in log.scan.matches
            if line.symptom == launch and line.node == one.node and line.details.get("job") in ours
        )
        if not any(abs(time - scope.start) <= MAX_CLOCK_SKEW / 2 for time in launches):
            yield one


def diagnose(
    attempt: AttemptRecord,
    evidence: Sequence[Evidence],
    rules: RuleSet,
    *,
    zone: tzinfo,
    topology: Topology = NO_TOPOLOGY,
    observation: ObservedProgress | None = None,
) -> DiagnosisResult:
    """`evidence` is the attempt's own output and any node evidence. `zone` is that of times which name none."""
    if evidence or observation or not _completed_throughout(attempt):
        return _through_the_stages(attempt, evidence, rules, zone, topology, observation)
    # Nine attempts in ten are such a record alone, and their diagnoses differ only in these fields.
    if (key := (rules.hash, bool(topology))) not in _of_completed:
        record = AttemptRecord("", attempt.outcome, attempt.state)
        _of_completed[key] = _through_the_stages(record, (), rules, zone, topology, None)
    notes = tuple(notes_on_spread(Places(attempt, ()), topology)) if topology and len(attempt.nodes) > 1 else ()
    return structs.replace(_of_completed[key], job=attempt.job, attempt=attempt.number, notes=notes)


def _completed_throughout(attempt: AttemptRecord) -> bool:
    steps_completed = all(step.state == "COMPLETED" for step in attempt.steps) and not attempt.hides_a_failed_step
    return attempt.state == "COMPLETED" and attempt.outcome is Outcome.COMPLETED and steps_completed


def _through_the_stages(
    attempt: AttemptRecord,
    evidence: Sequence[Evidence],
    rules: RuleSet,
    zone: tzinfo,
    topology: Topology,
    observation: ObservedProgress | None,
) -> DiagnosisResult:
    def judge_with(clock_errors: ClockErrors) -> tuple[Judgement, AttemptScope]:
        scope, events = scope_attempt(attempt, evidence, rules, zone, topology, observation, clock_errors)
        if events:
            decoded = place_corruption(decode_stacks(decode_xids(events, rules), rules), scope)
            events = with_severity(classify_unknown(decoded, rules), scope)
        return judge(events, scope), scope

    return allowing_for_clocks(judge_with)
