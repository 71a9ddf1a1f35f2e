"""The evidence as one attempt sees it, with hosts, ranks and times resolved."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import tzinfo
from math import inf
from statistics import mode

from msgspec import Struct, structs

from attribution.attempt import AttemptRecord
from attribution.enums import EvidenceSource
from attribution.events import Event, Severity, chronological
from attribution.evidence import Evidence, RuleMatch
from attribution.ruleset import RuleSet
from attribution.scope.clocks import OutputClock, clock_for, node_shift
from attribution.scope.job_events import output_events, record_event, record_events
from attribution.scope.node_clocks import AttemptsOnNode, ended_another_attempt, is_on_time, no_attempts
from attribution.scope.places import Places
from attribution.scope.progress import ObservedProgress, TrainingProgress
from attribution.times import Clock, TimeBasis
from attribution.topology import Topology

# Node evidence further than this from the attempt is left out, even as context.
LOOK_BACK = 3 * 86400
LOOK_AHEAD = 3600


class AttemptScope(Struct, frozen=True, kw_only=True):
    attempt: AttemptRecord
    evidence: Sequence[Evidence]
    topology: Topology
    rules: RuleSet
    clock: Clock
    places: Places
    progress: TrainingProgress
    start: float  # infinite where the evidence does not say
    end: float
    shifts: dict[str, int]  # by file: the seconds added to its times
    observation: ObservedProgress | None = None  # of a job that is running
    # By file and node as written: the seconds by which a clock is assumed to be behind, though no line proves it.
    clock_errors: Mapping[tuple[str, str | None], float] = {}
    attempts_on: AttemptsOnNode = no_attempts

    @property
    def outputs(self) -> list[Evidence]:
        return [item for item in self.evidence if item.scan.source is EvidenceSource.JOB]

    def is_of_another_attempt(self, node: str, time: float) -> bool:
        return ended_another_attempt(time, self.attempt, self.attempts_on(node, time))

    def has_certain_time(self, event: Event) -> bool:
        """Whether a node's event needs no allowance for its clock."""
        if any(item.file == event.file and is_on_time(item.lag) for item in self.evidence):
            return True
        return bool(event.is_fault and event.node and event.time and self.is_of_another_attempt(event.node, event.time))


def scope_attempt(
    attempt: AttemptRecord,
    evidence: Sequence[Evidence],
    rules: RuleSet,
    zone: tzinfo,
    topology: Topology,
    observation: ObservedProgress | None = None,
    clock_errors: Mapping[tuple[str, str | None], float] | None = None,
    attempts_on: AttemptsOnNode = no_attempts,
) -> tuple[AttemptScope, list[Event]]:
    evidence = sorted(evidence, key=lambda item: item.file)
    clock, places = clock_for(attempt, evidence, zone), Places(attempt, evidence)
    events = list(record_events(attempt, places, rules))
    points, shifts = {}, {}
    for output in (item for item in evidence if item.scan.source is EvidenceSource.JOB):
        output_clock = OutputClock(clock, output.scan, attempt)
        points[output.file] = output_clock.points
        shifts[output.file] = output_clock.shift
        events += output_events(output, output_clock, places, rules)
    progress = TrainingProgress(points)
    if observation and progress.trained and progress.last_time is None:
        progress.last_time = observation.alive_at
    start, end = _time_window(attempt, events, progress)
    scope = AttemptScope(
        attempt=attempt,
        evidence=evidence,
        topology=topology,
        rules=rules,
        clock=clock,
        places=places,
        progress=progress,
        start=start,
        end=end,
        shifts=shifts,
        observation=observation,
        clock_errors=clock_errors or {},
        attempts_on=attempts_on,
    )
    events = [_clamp_to_window(event, start, end) for event in events]
    for item in evidence:
        if item.scan.source is not EvidenceSource.JOB:
            events += _node_events(item, scope)
    return scope, sorted(events, key=chronological)


def inferred_event(
    finding: str,
    basis: Event,
    scope: AttemptScope,
    *,
    nodes: Collection[str] = (),
    ranks: Collection[int] = (),
    line: RuleMatch | None = None,
    **details: str,
) -> Event:
    """An event that no line states, but that follows from comparing many. It cites `line`, or else `basis`."""
    symptom = scope.rules.findings[finding]
    match = structs.replace(line or basis.match, rule=symptom.id.replace(".", "-").replace("_", "-"), count=1)
    hosts = {*nodes, *filter(None, map(scope.places.node_of, ranks))}
    return structs.replace(
        basis,
        symptom=symptom,
        severity=Severity.FATAL,
        match=match,
        members=(match,),
        details=details,
        node=min(hosts, default=None),
        rank=min(ranks, default=None),
        nodes=frozenset(hosts),
        ranks=frozenset(ranks),
    )


def still_running_event(scope: AttemptScope) -> Event:
    """An event for the scheduler's report that the job had not ended when its output was last read."""
    attempt, as_of = scope.attempt, scope.observation.as_of if scope.observation else None
    text = f"Job {attempt.job} is {attempt.state or 'running'}"
    event = record_event(attempt, scope.rules.findings["standstill"], text, as_of)
    return event if as_of else structs.replace(event, earliest=scope.start, latest=scope.end)


def _time_window(attempt: AttemptRecord, events: Sequence[Event], progress: TrainingProgress) -> tuple[float, float]:
    """The attempt's start and end. Without a record they come from the output's times, with a margin."""
    times = [event.time for event in events if event.time is not None]
    times += [point.time for points in progress.points.values() for point in points if point.time is not None]
    start = attempt.start.timestamp() if attempt.start else -inf
    if attempt.end:
        return start, attempt.end.timestamp()
    if not attempt.start and progress.last_time is not None:
        start = min(times) - LOOK_AHEAD
    return start, max(times) + LOOK_AHEAD if times and not attempt.state else inf


def _clamp_to_window(event: Event, start: float, end: float) -> Event:
    if event.time is not None or (event.earliest > -inf and event.latest < inf):
        return event
    earliest = event.earliest if event.earliest > -inf else min(start, event.latest)
    return structs.replace(event, earliest=earliest, latest=event.latest if event.latest < inf else max(end, earliest))


def _node_shifts(launches: Sequence[RuleMatch], scope: AttemptScope) -> dict[str | None, int]:
    """By node, the seconds by which its clock is off. A requeued job was launched more than once."""
    shifts: dict[str | None, list[int]] = defaultdict(list)
    for line in launches:
        is_this_job = line.details.get("job") in (scope.attempt.job, scope.attempt.raw_id)
        is_zoneless = line.stamp and line.stamp.basis is not TimeBasis.UTC
        if is_this_job and is_zoneless and (time := scope.clock.resolve(line.stamp)):
            shifts[line.node].append(node_shift(time, scope.attempt))
    ran_once = scope.attempt.number == 1 and scope.attempt.state not in ("REQUEUED", "NODE_FAIL", "PREEMPTED")
    return {node: min(found, key=abs) for node, found in shifts.items() if ran_once}


def _node_events(evidence: Evidence, scope: AttemptScope) -> Iterator[Event]:
    places, attempt = scope.places, scope.attempt
    launch = scope.rules.findings["job_launched"].id
    shifts = _node_shifts([match for match in evidence.scan.matches if match.symptom == launch], scope)
    # Nodes that share a log keep one zone, unless their own lines show otherwise.
    usual = mode(shifts.values()) if shifts else 0
    scope.shifts[evidence.file] = usual
    for match in evidence.scan.matches:
        if match.symptom == launch:
            continue
        time = scope.clock.resolve(match.stamp, scope.progress.last_time)
        if time is not None and match.stamp and match.stamp.basis is not TimeBasis.UTC:
            time += shifts.get(match.node, usual)
        error = scope.clock_errors.get((evidence.file, match.node), 0)
        time = None if time is None else time + error
        if time is not None and not scope.start - LOOK_BACK <= time <= scope.end + LOOK_AHEAD:
            continue
        if not (symptom := scope.rules.symptom(match.symptom)):
            continue
        written = match.node or evidence.host or (attempt.nodes[0] if len(attempt.nodes) == 1 else None)
        since = began + error if (began := scope.clock.resolve(match.since)) else time
        nodes: Sequence[str | None] = places.hosts(written) if written else [None]
        for node in nodes:
            rank = places.rank_using(node, match.pid, match.details.get("device")) if node else None
            yield Event(
                symptom=symptom,
                match=match,
                members=(match,),
                file=evidence.file,
                source=evidence.scan.source,
                details=match.details,
                node=node,
                rank=rank,
                nodes=frozenset([node] if node else ()),
                ranks=frozenset(() if rank is None else [rank]),
                time=time,
                earliest=-inf if since is None else since,
                latest=inf if time is None else time,
            )
