"""The rank analysis as events: which dumps belong to the attempt, and whether they show a hang or a slowdown.

This module is imported only when there are dumps, so that other diagnoses start sooner.
"""

from collections.abc import Collection, Iterator, Sequence
from math import inf, isfinite

from msgspec import structs

from attribution.choose.dumps import INCONSISTENT, NO_DUMP, NOT_ENTERED, DumpFindings, TracedDelay
from attribution.diagnosis import PARTIAL, PRESENT, EvidenceCoverage
from attribution.enums import EvidenceSource, Outcome
from attribution.events import MAX_CLOCK_SKEW, Event
from attribution.evidence import Evidence, RuleMatch
from attribution.hostlist import fold_hosts, fold_numbers
from attribution.ranks import wording
from attribution.ranks.comparison import RankComparison, build_picture, clearest_hang, clearest_slowdown, compare_ranks
from attribution.ranks.hangs import Hang
from attribution.ranks.picture import RankProblem
from attribution.ranks.traces import PROBE
from attribution.ranks.world import FileTrace, World
from attribution.rule_schema import Trait
from attribution.scope.attempt_scope import AttemptScope
from attribution.story.outcome import MAX_COLLECTIVE_GAP, JobStop, outcome_of

# With nothing issued for this long, a job that was then stopped had hung.
STALL_SECONDS = 300
_VICTIM_RULES = ("nccl-watchdog-timeout", "gloo-timeout", "peer-closed", "connection-broken")
_STOPPED = (Outcome.CANCELLED, Outcome.TIMEOUT, Outcome.PREEMPTED)
_FINDINGS = {
    RankProblem.NOT_ENTERED: NOT_ENTERED,
    RankProblem.INCONSISTENT: INCONSISTENT,
    RankProblem.STALLED: "device_stalled",
    RankProblem.DEAD: "dead_process",
    RankProblem.NO_DUMP: NO_DUMP,
    RankProblem.SLOW_COMPUTE: "slow_compute",
    RankProblem.SLOW_COMMUNICATION: "slow_communication",
    RankProblem.SLOW_MIXED: "slow_mixed",
}


def find_in_dumps(events: Sequence[Event], stop: JobStop, scope: AttemptScope) -> DumpFindings:
    dumps = [item for item in scope.evidence if item.scan.traces]
    ours = [item for item in dumps if _is_in_time(item, scope)]
    notes = [_note_on_other_dumps(len(dumps) - len(ours))] if len(ours) < len(dumps) else []
    if not ours:
        return DumpFindings(stop=stop, notes=tuple(notes))
    victim_ranks = {rank for event in events if event.match.rule in _VICTIM_RULES for rank in event.ranks}
    comparisons = compare_ranks(list(_file_traces(ours, scope)), scope.places, victim_ranks)
    outcome = outcome_of(events, stop, scope)
    timed = clearest_slowdown(comparisons)
    hung = clearest_hang([item for item in comparisons if _is_a_hang(item, stop, scope, outcome)])
    hang, slowdown = hung.hang if hung else None, timed.slowdown
    slow = [rank for rank in slowdown.ranks if rank >= 0] if slowdown and not slowdown.group_only else []
    return DumpFindings(
        stop=_narrow_stop(stop, hang, hung.world) if hung and hang else stop,
        hang=_hang_event(hang, hung, scope) if hung and hang else None,
        group_only=bool(hang and hang.group_only),
        slowdown=_slowdown_event(timed, scope),
        slow_ranks=tuple(slow),
        delay=_traced_delay(timed, scope),
        probed=tuple(one for item in ours for one in item.scan.slowdowns if scope.start < one.end),
        picture=build_picture(comparisons, hung, timed),
        coverage=(_coverage(comparisons),),
        notes=(*notes, *(_note_on_likely_nodes(hang, hung.world, scope) if hung and hang else ())),
    )


def _is_in_time(dump: Evidence, scope: AttemptScope) -> bool:
    """PyTorch reuses its dump file names, so a folder can hold the dumps of an earlier job."""
    first, last = (scope.clock.resolve(stamp) for stamp in (dump.scan.first_stamp, dump.scan.last_stamp))
    if first is None or last is None or not scope.attempt.start:
        return True
    return last >= scope.start - MAX_CLOCK_SKEW and first <= scope.end + MAX_CLOCK_SKEW


def _note_on_other_dumps(count: int) -> str:
    files = "1 dump is" if count == 1 else f"{count:,} dumps are"
    return f"{files} dated outside the job's run time, and so not used. If that is wrong, check the time zone."


def _file_traces(dumps: Sequence[Evidence], scope: AttemptScope) -> Iterator[FileTrace]:
    """Dumps are often gathered into a folder for each node, which then names the node of a trace."""
    folders = {dump.host: scope.places.host(dump.host) for dump in dumps if dump.host}
    known = scope.places.nodes
    nodes = {name: node for name, node in folders.items() if node in known or (not known and len(folders) > 1)}
    for dump in dumps:
        for trace in dump.scan.traces:
            in_folder = trace.node is None and dump.host in nodes
            yield FileTrace(dump.file, structs.replace(trace, node=nodes[dump.host or ""]) if in_folder else trace)


def _last_issue(world: World, ranks: Collection[int] | None = None) -> float | None:
    states = world.states
    traces = (states[rank].trace for rank in (states if ranks is None else ranks) if rank in states)
    return max((time for trace in traces for last in trace.operations[-1:] if (time := last.issued)), default=None)


def _is_a_hang(comparison: RankComparison, stop: JobStop, scope: AttemptScope, outcome: Outcome) -> bool:
    """At any moment, some ranks of a healthy job are waiting for others too."""
    hang, last = comparison.hang, _last_issue(comparison.world)
    if hang is None or outcome is Outcome.COMPLETED:
        return False
    times = (scope.clock.resolve(state.trace.time) for state in comparison.world.states.values())
    if (scope.progress.last_time or -inf) > max((time for time in times if time), default=inf) + MAX_CLOCK_SKEW:
        return False
    if outcome is Outcome.FAILED or stop.stall or stop.timed_out:
        return True
    ended = stop.ending.time if stop.ending else None
    if outcome in _STOPPED and last and ended:
        return ended - last >= STALL_SECONDS or (bool(hang.mismatches) and hang.conclusive)
    is_only_slow = comparison.slowdown is not None and hang.culprits.keys() <= set(comparison.slowdown.ranks)
    return hang.conclusive and not (is_only_slow and hang.problem is RankProblem.NOT_ENTERED)


def _narrow_stop(stop: JobStop, hang: Hang, world: World) -> JobStop:
    if (
        (last := _last_issue(world)) is None
        or last + MAX_CLOCK_SKEW < stop.alive_at
        or last > stop.dead_by + MAX_COLLECTIVE_GAP
    ):
        return stop
    alive_at = max(stop.alive_at, min(_last_issue(world, hang.culprits) or last - MAX_COLLECTIVE_GAP, stop.dead_by))
    ended = stop.ending.time if stop.ending else None
    stall = stop.stall or (ended - last if ended and ended - last >= STALL_SECONDS else None)
    return structs.replace(stop, alive_at=alive_at, dead_by=max(alive_at, min(stop.dead_by, last)), stall=stall)


def _hang_event(hang: Hang, comparison: RankComparison, scope: AttemptScope) -> Event:
    world, problem = comparison.world, hang.problem
    finding = "group_stalled" if hang.group_only and problem is RankProblem.STALLED else _FINDINGS[problem]
    is_anyone = hang.group_only and (problem is RankProblem.NO_DUMP or len(hang.culprits) >= world.size)
    witness = min((rank for rank in hang.depths if rank in world.states), key=hang.depths.__getitem__, default=None)
    description = wording.describe_hang(hang, world)
    return _finding_event(
        finding, description, [] if is_anyone else hang.culprits, witness, comparison, scope, _last_issue(world)
    )


def _slowdown_event(comparison: RankComparison, scope: AttemptScope) -> Event | None:
    if not (slowdown := comparison.slowdown):
        return None
    description = wording.describe_slowdown(slowdown, comparison.lateness, comparison.world)
    witness = next((rank for rank in slowdown.ranks if rank in comparison.world.states), None)
    return _finding_event(_FINDINGS[slowdown.problem], description, slowdown.ranks, witness, comparison, scope, None)


def _traced_delay(comparison: RankComparison, scope: AttemptScope) -> TracedDelay | None:
    """The probe keeps its own record, since one snapshot shows only a few steps."""
    if not comparison.slowdown or comparison.source == PROBE:
        return None
    delay, states = comparison.slowdown.delay, comparison.world.states.values()
    written = (time for state in states if (time := scope.clock.resolve(state.trace.time)))
    if delay.span and (end := _last_issue(comparison.world) or max(written, default=None)):
        # A slow transfer may be hidden behind computation.
        is_transfer = comparison.slowdown.problem is RankProblem.SLOW_COMMUNICATION
        return TracedDelay(end - delay.span, end, delay.share, is_transfer, delay.throughout)
    if isfinite(ran := scope.end - scope.start) and ran > delay.seconds:
        return TracedDelay(scope.start, scope.end, delay.seconds / ran, estimated=True)
    return TracedDelay()


def _finding_event(
    name: str,
    description: str,
    ranks: Collection[int],
    witness: int | None,
    comparison: RankComparison,
    scope: AttemptScope,
    time: float | None,
) -> Event:
    """The event cites the dump of the rank `witness`."""
    world, symptom = comparison.world, scope.rules.findings[name]
    state = world.states[min(world.states) if witness is None else witness]
    finding, _, caveat = description.partition(". ")
    doing = state.trace.doing if Trait.HANG in symptom.traits else ""
    place = f" The last state of {wording.describe_ranks([state.rank], world)}: {doing}." if doing else ""
    rule = comparison.source.lower().replace(" ", "-")
    match = RuleMatch(rule, symptom.id, state.trace.line, f"{description}.{place}")
    nodes, known = set(filter(None, map(world.node_of, ranks))), {rank for rank in ranks if rank >= 0}
    seen_at = scope.clock.resolve(state.trace.time)
    return Event(
        symptom=symptom,
        match=match,
        members=(match,),
        file=state.file,
        source=EvidenceSource.DUMP,
        details={"finding": finding, "caveat": caveat},
        node=(known and world.node_of(min(known))) or min(nodes, default=None),
        rank=min(known, default=None),
        nodes=frozenset(nodes),
        ranks=frozenset(known),
        time=time,
        earliest=time or scope.start,
        latest=time or seen_at or scope.end,
    )


def _coverage(comparisons: Sequence[RankComparison]) -> EvidenceCoverage:
    missing = min((comparison.world.missing for comparison in comparisons), key=len)
    if not missing:
        return EvidenceCoverage(EvidenceSource.DUMP.value, PRESENT)
    ranks = f"rank{'s' * (len(missing) > 1)} {wording.shorten_list(fold_numbers(missing))}"
    return EvidenceCoverage(
        EvidenceSource.DUMP.value, PARTIAL, f"There is no dump from {ranks}. Look on each node's own disk."
    )


def _note_on_likely_nodes(hang: Hang, world: World, scope: AttemptScope) -> Iterator[str]:
    """A launcher may order the nodes differently from Slurm, so this guess is only a note."""
    nodes, ranks = scope.attempt.nodes, sorted(hang.culprits)
    if hang.group_only or ranks[0] < 0 or any(map(world.node_of, ranks)):
        return
    guess = ""
    if nodes and world.size % len(nodes) == 0:
        likely = wording.shorten_list(fold_hosts(nodes[rank * len(nodes) // world.size] for rank in ranks))
        guess = f" If the ranks fill the nodes in Slurm's order, that was on {likely}."
    culprits = wording.describe_ranks(ranks, world)
    yield f"The evidence does not show where {culprits} ran.{guess} Set NCCL_DEBUG=INFO to log each rank's node."
