"""Nodes whose clocks are wrong. Where nothing else places a failure, a fatal fault that lines up with it may."""

from collections.abc import Callable, Iterator

from msgspec import structs

from attribution.choose.judgement import Judgement
from attribution.diagnosis import Diagnosis
from attribution.durations import in_words
from attribution.events import SKEW
from attribution.evidence import Evidence, Sighting
from attribution.report.verdict import report
from attribution.scope.clocks import HOUR
from attribution.scope.scoping import Scope
from attribution.symptoms import Kind, Trait
from attribution.times import Basis
from attribution.words import Confidence, Source, SubDomain

# A clock that nothing sets drifts by minutes. Any more is taken for a zone, and has to be whole hours.
MOST_DRIFT = 330
_OTHER_ZONES = [hour * HOUR for hour in range(-14, 15) if hour]
# With no timed steps, the fault that ended a job lies at most this long before the first sign of its end.
BEFORE_THE_END = 15 * 60
_SETTLED = (SubDomain.APPLICATION, SubDomain.SCHEDULER, SubDomain.NONE)

ClockErrors = dict[tuple[str, str | None], float]


def allowing_for_clocks(judge_with: Callable[[ClockErrors], tuple[Judgement, Scope]]) -> Diagnosis:
    """The diagnosis with the clocks as they are, unless that blames no node and a wrong clock would name one."""
    judgement, scope = judge_with({})
    answer = report(judgement, scope)
    if answer.sub_domain in _SETTLED or answer.nodes or answer.component or not scope.places.allocation:
        return answer
    if not (errors := dict(_likely_errors(judgement, scope))):
        return answer
    other = report(*(judged := judge_with(errors)))
    moved = [(root, error) for root in judged[0].choice.roots if (error := errors.get((root.file, root.sighting.node)))]
    if not moved:
        return answer
    root, error = moved[0]
    note = (
        f"The clock of {root.node} in {root.file} seems to be {in_words(abs(error))} "
        f"{'behind' if error > 0 else 'ahead of'} Slurm's: its fault then falls when the job stopped."
    )
    confidence = Confidence.MEDIUM if other.confidence is Confidence.HIGH else other.confidence
    return structs.replace(other, confidence=confidence, notes=(note, *other.notes))


def _likely_errors(judgement: Judgement, scope: Scope) -> Iterator[tuple[tuple[str, str | None], float]]:
    stop = judgement.stop
    if not abs(stop.likely_at) < float("inf"):
        return
    latest = stop.likely_at
    earliest = max(stop.alive_at, latest - BEFORE_THE_END)
    for log in (one for one in scope.evidence if one.scan.source is Source.SYSLOG and not scope.shifts.get(one.file)):
        for fault in reversed(list(_fatal_faults(log, scope))):
            if not (fault.stamp and (time := scope.clock.resolve(fault.stamp, latest))):
                continue
            has_zone = fault.stamp.basis is Basis.UTC or fault.stamp.zone
            # A node that keeps UTC is the likeliest. In the hour that autumn repeats, a record may be an hour early.
            offset = scope.clock.offset_at(latest)
            likely = [0 if has_zone else offset, min(0, scope.clock.offset_at(latest + HOUR) - offset)]
            # One of so many other zones would often fit by chance, so those must fit closely.
            shifts = [(shift, earliest) for shift in likely if shift]
            shifts += [] if has_zone else [(shift, max(earliest, latest - SKEW)) for shift in _OTHER_ZONES]
            fitting = (shift for shift, since in shifts if since - SKEW / 2 <= time + shift <= latest + SKEW / 2)
            drift = min(max(time, earliest), latest) - time
            if error := drift if abs(drift) <= MOST_DRIFT else next(fitting, 0):
                yield (log.file, fault.node), error


def _fatal_faults(log: Evidence, scope: Scope) -> Iterator[Sighting]:
    """Those on the job's nodes. A node that logged the job's launch has shown what its clock says."""
    launch = scope.rules.findings["job_launched"].id
    ours = (scope.attempt.job, scope.attempt.raw_id)
    for one in log.scan.sightings:
        symptom, host = scope.rules.symptom(one.symptom), one.node or log.host
        if not (symptom and host and symptom.kind is Kind.FAULT and symptom.suspects_node):
            continue
        if (
            symptom.survivable
            or Trait.BOOT in symptom.traits
            or scope.places.nodes.isdisjoint(scope.places.hosts(host))
        ):
            continue
        launches = (
            scope.clock.resolve(line.stamp) or 0
            for line in log.scan.sightings
            if line.symptom == launch and line.node == one.node and line.details.get("job") in ours
        )
        if not any(abs(time - scope.start) <= SKEW / 2 for time in launches):
            yield one
