"""Putting what the ranks show to the engine: which dumps are this attempt's, and whether what they show is a hang."""

from collections.abc import Collection, Iterator, Sequence
from math import inf

from msgspec import structs

from attribution.choose.dumps import INCONSISTENT, NO_DUMP, NOT_ENTERED, DumpFindings
from attribution.diagnosis import PARTIAL, PRESENT, EvidenceCoverage
from attribution.enums import EvidenceSource, Outcome
from attribution.events import MAX_CLOCK_SKEW, Event
from attribution.evidence import Evidence, RuleMatch
from attribution.hostlist import fold_hosts, fold_numbers
from attribution.ranks import wording
from attribution.ranks.comparison import RankComparison, build_picture, clearest_hang, clearest_slowdown, compare_ranks
from attribution.ranks.hangs import Hang
from attribution.ranks.picture import RankProblem
from attribution.ranks.world import FileTrace, World
from attribution.rule_schema import Trait
from attribution.scope.attempt_scope import AttemptScope
from attribution.story.outcome import MAX_COLLECTIVE_GAP, JobStop, outcome_of

# With nothing issued for this long, a job that was then stopped had hung.
STALL_SECONDS = 300
_WAITED = ("nccl-watchdog-timeout", "gloo-timeout", "peer-closed", "connection-broken")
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
    dumps = [one for one in scope.evidence if one.scan.traces]
    ours = [one for one in dumps if _is_in_time(one, scope)]
    notes = [_of_other_times(len(dumps) - len(ours))] if len(ours) < len(dumps) else []
    if not ours:
        return DumpFindings(stop=stop, notes=tuple(notes))
    complainers = {rank for event in events if event.match.rule in _WAITED for rank in event.ranks}
    comparisons = compare_ranks(list(_reports(ours, scope)), scope.places, complainers)
    outcome = outcome_of(events, stop, scope)
    timed = clearest_slowdown(comparisons)
    hung = clearest_hang([one for one in comparisons if _is_a_hang(one, stop, scope, outcome)])
    hang, slowdown = hung.hang if hung else None, timed.slowdown
    slow = [rank for rank in slowdown.ranks if rank >= 0] if slowdown and not slowdown.group_only else []
    return DumpFindings(
        stop=_narrowed(stop, hang, hung.layout) if hung and hang else stop,
        hang=_hang_event(hang, hung, scope) if hung and hang else None,
        group_only=bool(hang and hang.group_only),
        slowdown=_slowdown_event(timed, scope),
        slow_ranks=tuple(slow),
        picture=build_picture(comparisons, hung, timed),
        coverage=(_coverage(comparisons),),
        notes=(*notes, *(_likely_nodes(hang, hung.layout, scope) if hung and hang else ())),
    )


def _is_in_time(dump: Evidence, scope: AttemptScope) -> bool:
    """PyTorch writes to the same names every time, so a folder can hold what an earlier job left."""
    first, last = (scope.clock.resolve(stamp) for stamp in (dump.scan.first_stamp, dump.scan.last_stamp))
    if first is None or last is None or not scope.attempt.start:
        return True
    return last >= scope.start - MAX_CLOCK_SKEW and first <= scope.end + MAX_CLOCK_SKEW


def _of_other_times(count: int) -> str:
    files = "1 dump is" if count == 1 else f"{count:,} dumps are"
    return f"{files} from outside the job's time, and left out. If that is wrong, check the time zone."


def _reports(dumps: Sequence[Evidence], scope: AttemptScope) -> Iterator[FileTrace]:
    """Dumps are often gathered into a folder for each node."""
    folders = {one.host: scope.places.host(one.host) for one in dumps if one.host}
    known = scope.places.nodes
    nodes = {name: node for name, node in folders.items() if node in known or (not known and len(folders) > 1)}
    for one in dumps:
        for trace in one.scan.traces:
            in_folder = trace.node is None and one.host in nodes
            yield FileTrace(one.file, structs.replace(trace, node=nodes[one.host or ""]) if in_folder else trace)


def _last_issue(layout: World, ranks: Collection[int] | None = None) -> float | None:
    standings = layout.standings
    traces = (standings[rank].trace for rank in (standings if ranks is None else ranks) if rank in standings)
    return max((time for trace in traces for last in trace.operations[-1:] if (time := last.issued)), default=None)


def _is_a_hang(comparison: RankComparison, stop: JobStop, scope: AttemptScope, outcome: Outcome) -> bool:
    """At any one moment, some ranks of a healthy job are waiting for others too."""
    hang, last = comparison.hang, _last_issue(comparison.layout)
    if hang is None or outcome is Outcome.COMPLETED:
        return False
    times = (scope.clock.resolve(one.trace.time) for one in comparison.layout.standings.values())
    if (scope.progress.last_time or -inf) > max((time for time in times if time), default=inf) + MAX_CLOCK_SKEW:
        return False
    if outcome is Outcome.FAILED or stop.stall or stop.timed_out:
        return True
    ended = stop.ending.time if stop.ending else None
    if outcome in _STOPPED and last and ended:
        return ended - last >= STALL_SECONDS or (bool(hang.mismatches) and hang.firm)
    is_only_slow = comparison.slowdown is not None and hang.ends.keys() <= set(comparison.slowdown.ranks)
    return hang.firm and not (is_only_slow and hang.trouble is RankProblem.NOT_ENTERED)


def _narrowed(stop: JobStop, hang: Hang, layout: World) -> JobStop:
    if (
        (last := _last_issue(layout)) is None
        or last + MAX_CLOCK_SKEW < stop.alive_at
        or last > stop.dead_by + MAX_COLLECTIVE_GAP
    ):
        return stop
    alive_at = max(stop.alive_at, min(_last_issue(layout, hang.ends) or last - MAX_COLLECTIVE_GAP, stop.dead_by))
    ended = stop.ending.time if stop.ending else None
    stall = stop.stall or (ended - last if ended and ended - last >= STALL_SECONDS else None)
    return structs.replace(stop, alive_at=alive_at, dead_by=max(alive_at, min(stop.dead_by, last)), stall=stall)


def _hang_event(hang: Hang, comparison: RankComparison, scope: AttemptScope) -> Event:
    layout, trouble = comparison.layout, hang.trouble
    finding = "group_stalled" if hang.group_only and trouble is RankProblem.STALLED else _FINDINGS[trouble]
    is_anyone = hang.group_only and (trouble is RankProblem.NO_DUMP or len(hang.ends) >= layout.size)
    witness = min((rank for rank in hang.depths if rank in layout.standings), key=hang.depths.__getitem__, default=None)
    said = wording.describe_hang(hang, layout)
    return _event(finding, said, [] if is_anyone else hang.ends, witness, comparison, scope, _last_issue(layout))


def _slowdown_event(comparison: RankComparison, scope: AttemptScope) -> Event | None:
    if not (slowdown := comparison.slowdown):
        return None
    said = wording.describe_slowdown(slowdown, comparison.lateness, comparison.layout)
    witness = next((rank for rank in slowdown.ranks if rank in comparison.layout.standings), None)
    return _event(_FINDINGS[slowdown.trouble], said, slowdown.ranks, witness, comparison, scope, None)


def _event(
    name: str,
    said: str,
    ranks: Collection[int],
    witness: int | None,
    comparison: RankComparison,
    scope: AttemptScope,
    time: float | None,
) -> Event:
    """It cites the dump of `witness`."""
    layout, symptom = comparison.layout, scope.rules.findings[name]
    standing = layout.standings[min(layout.standings) if witness is None else witness]
    finding, _, caveat = said.partition(". ")
    doing = standing.trace.doing if Trait.HANG in symptom.traits else ""
    place = f" As for {wording.describe_ranks([standing.rank], layout)}, {doing}." if doing else ""
    rule = comparison.source.lower().replace(" ", "-")
    match = RuleMatch(rule, symptom.id, standing.trace.line, f"{said}.{place}")
    nodes, known = set(filter(None, map(layout.node_of, ranks))), {rank for rank in ranks if rank >= 0}
    seen_at = scope.clock.resolve(standing.trace.time)
    return Event(
        symptom=symptom,
        match=match,
        members=(match,),
        file=standing.file,
        source=EvidenceSource.DUMP,
        details={"finding": finding, "caveat": caveat},
        node=(known and layout.node_of(min(known))) or min(nodes, default=None),
        rank=min(known, default=None),
        nodes=frozenset(nodes),
        ranks=frozenset(known),
        time=time,
        earliest=time or scope.start,
        latest=time or seen_at or scope.end,
    )


def _coverage(comparisons: Sequence[RankComparison]) -> EvidenceCoverage:
    unheard = min((one.layout.unheard for one in comparisons), key=len)
    if not unheard:
        return EvidenceCoverage(EvidenceSource.DUMP.value, PRESENT)
    ranks = f"rank{'s' * (len(unheard) > 1)} {wording.shorten_list(fold_numbers(unheard))}"
    return EvidenceCoverage(
        EvidenceSource.DUMP.value, PARTIAL, f"Nothing from {ranks}. Dumps are written to each node's own disk."
    )


def _likely_nodes(hang: Hang, layout: World, scope: AttemptScope) -> Iterator[str]:
    """A launcher may number the nodes in another order than Slurm's, so this is offered, and not relied on."""
    nodes, ranks = scope.attempt.nodes, sorted(hang.ends)
    if hang.group_only or ranks[0] < 0 or any(map(layout.node_of, ranks)):
        return
    guess = ""
    if nodes and layout.size % len(nodes) == 0:
        likely = wording.shorten_list(fold_hosts(nodes[rank * len(nodes) // layout.size] for rank in ranks))
        guess = f" If the ranks fill the nodes in Slurm's order, it is {likely}."
    yield f"Nothing says where {wording.describe_ranks(ranks, layout)} ran.{guess} NCCL_DEBUG=INFO prints each rank's node."
