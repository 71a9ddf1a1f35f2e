"""When an attempt ran slowly, by how much, and which ranks held it up. No second is counted by two sources."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from math import inf, isfinite
from operator import attrgetter
from statistics import median, quantiles
from typing import NamedTuple

from attribution.choose.judgement import Judgement
from attribution.diagnosis import AttemptSlowdown, SlowPeriod
from attribution.enums import SubDomain
from attribution.events import MAX_CLOCK_SKEW, Event
from attribution.hostlist import fold_hosts, fold_numbers
from attribution.masking import sanitize
from attribution.ranks.traces import MAX_SLOW_NODES, SLOW_KINDS, SLOW_SNAPSHOT_SECONDS
from attribution.rule_schema import fill_template
from attribution.scope.attempt_scope import AttemptScope
from attribution.story.training import AFTER_RISE, BEFORE_RISE, SLOWED, step_times
from attribution.times import format_duration

STRAGGLER, DEGRADED = "straggler", "step_time_degraded"
STEP_TIMES, PROBE, DUMPS = "step_times", "probe", "dumps"

# A throttled GPU explains a rise in step time of this much, which alone would be too small to report.
RISE_WHEN_THROTTLED = 1.1
MIN_THROTTLED_STEPS = 3
THROTTLE_GAP = 300  # samples of throttling that are this close together are one spell
MIN_UNMEASURED_THROTTLE = 600
MAX_THROTTLES = 100
MAX_NAMED_RANKS = 16


class _Period(NamedTuple):
    start: float
    end: float
    share: float
    source: str
    estimated: bool = False


class _Step(NamedTuple):
    time: float
    seconds: float
    batch: int | None


class _Throttle(NamedTuple):
    node: str
    ranks: frozenset[int]  # empty if it is not known which ranks used the throttled GPUs
    start: float
    end: float


def slowdown_of(judgement: Judgement, scope: AttemptScope) -> AttemptSlowdown | None:
    dumps, throttles = judgement.dumps, _throttles(judgement.events, scope)
    rise = _rise_in_step_time(judgement, scope)
    if not (dumps.delay or dumps.probed or throttles or rise):
        return None
    timed = step_times(scope.progress)
    steps = [_Step(step.time, seconds, step.point.batch) for step, seconds in timed if step.time is not None]
    while_throttled = {throttle: _while_throttled(throttle, steps) for throttle in throttles}
    slowing = {throttle: period for throttle, period in while_throttled.items() if period and period.share}
    # The job's own step times come first, since they show what the whole job lost.
    periods = _without_overlaps([*rise, *slowing.values(), *_probed(judgement, scope), *_traced(judgement, steps)])
    ranks, nodes = _slow_ranks(judgement, scope)
    if ranks or nodes:
        spans = [(period.start, period.end) for period in periods]
        throttled = {one.node for one in throttles if _overlaps(one, spans) and (not one.ranks or one.ranks & ranks)}
    elif periods:
        onsets = [(period.start, period.start) for period in rise if not period.estimated]
        starting = [one for one in throttles if any(_began_with(one, start, steps) for start, _ in onsets)]
        nodes = throttled = {throttle.node for throttle in (*slowing, *starting)}
    elif dumps.delay:
        throttled = set()
    else:
        unmeasured = [one for one in throttles if while_throttled[one] is None and _lasted(one, scope)]
        nodes = throttled = {throttle.node for throttle in unmeasured}
        if not _are_few(nodes, scope) or scope.attempt.gpus in (0, 1):
            return None
        span = max(scope.start, min(one.start for one in unmeasured)), max(one.end for one in unmeasured)
        return _describe([], set(), nodes, span, scope, throttled=True)
    # Throttling on most of a job's nodes is the room's or the workload's doing.
    all_throttled = {one.node for one in throttles if _overlaps(one, [(p.start, p.end) for p in periods])}
    is_throttled = bool(nodes) and nodes <= throttled and _are_few(all_throttled, scope)
    if len(nodes) > MAX_SLOW_NODES or not (ranks or is_throttled):
        nodes = set()
    span = (periods[0].start, periods[-1].end) if periods else (scope.start, scope.end)
    return _describe(periods, ranks, nodes, span, scope, throttled=is_throttled)


def _rise_in_step_time(judgement: Judgement, scope: AttemptScope) -> list[_Period]:
    problem = next((problem for problem, _ in judgement.training_problems if problem.finding == SLOWED), None)
    if problem is None or (last := scope.progress.last_step) is None:
        return []
    share = 1 - problem.before / problem.after
    if problem.good_time is not None and last.time is not None:
        return [_Period(problem.good_time, last.time, share, STEP_TIMES)]
    # Lines without times say how long the slow steps took, but not when.
    seconds = ((last.point.step or 0) - (problem.good_step or 0)) * problem.after
    return [_Period(max(scope.start, scope.end - seconds), scope.end, share, STEP_TIMES, estimated=True)]


def _probed(judgement: Judgement, scope: AttemptScope) -> Iterator[_Period]:
    periods = [_Period(one.start, one.end, one.share, PROBE) for one in judgement.dumps.probed]
    yield from periods
    kinds = {scope.rules.findings[f"probe_{kind.name.lower()}"].id for kind in SLOW_KINDS}
    if periods and any(alarm.symptom.id in kinds for alarm in judgement.dumps.alarms):
        # The job was still slow at the last snapshot, and the next was not yet due.
        last, alive_until = periods[-1], scope.progress.last_time or scope.end
        if isfinite(alive_until):
            yield last._replace(start=last.end, end=min(alive_until, last.end + SLOW_SNAPSHOT_SECONDS), estimated=True)


def _traced(judgement: Judgement, steps: Sequence[_Step]) -> Iterator[_Period]:
    """Dumps hold only the last operations. The slowdown reaches beyond them as far as the job kept the same pace."""
    if not (delay := judgement.dumps.delay) or not delay.share:
        return
    yield _Period(delay.start, delay.end, delay.share, DUMPS, delay.estimated)
    nearest = sorted(steps, key=lambda step: abs(step.time - delay.end))[:AFTER_RISE]
    if not delay.throughout or len(nearest) < AFTER_RISE:
        return
    floor = median(step.seconds for step in nearest) * (1 - delay.share / 2)
    faster = [step.time for step in steps if step.seconds < floor]
    start = max((time for time in faster if time <= delay.end), default=steps[0].time)
    end = min((time for time in faster if time > delay.end), default=inf)
    yield _Period(
        start, max(step.time for step in steps if step.time < end or step is steps[0]), delay.share, DUMPS, True
    )


def _slow_ranks(judgement: Judgement, scope: AttemptScope) -> tuple[set[int], set[str]]:
    dumps = judgement.dumps
    ranks = {rank for period in dumps.probed for rank in period.ranks}
    nodes = {scope.places.host(node) for period in dumps.probed for node in period.nodes}
    if dumps.delay and dumps.slowdown and dumps.slow_ranks:
        ranks, nodes = ranks.union(dumps.slow_ranks), nodes | dumps.slowdown.nodes
    return ranks, nodes


def _throttles(events: Sequence[Event], scope: AttemptScope) -> list[_Throttle]:
    """The longest spells in which a GPU of one of the attempt's nodes was throttled."""
    symptom = scope.rules.findings["throttled"]
    seen = [
        _Throttle(event.node, event.ranks, event.earliest, scope.clock.resolve(event.match.last_stamp) or event.time)
        for event in events
        if event.symptom.id == symptom.id and event.time is not None and event.node and event.node in scope.places.nodes
    ]
    spells: list[_Throttle] = []
    for one in sorted(seen, key=attrgetter("node", "start")):
        if spells and (last := spells[-1]).node == one.node and one.start <= last.end + THROTTLE_GAP:
            spells[-1] = last._replace(ranks=last.ranks | one.ranks, end=max(last.end, one.end))
        else:
            spells.append(one)
    clipped = (spell._replace(end=min(spell.end, scope.end)) for spell in spells)
    during = (spell for spell in clipped if spell.end > max(spell.start, scope.start))
    return sorted(during, key=lambda spell: (spell.start - spell.end, spell.start, spell.node))[:MAX_THROTTLES]


def _while_throttled(throttle: _Throttle, steps: Sequence[_Step]) -> _Period | None:
    """None if the step times cannot tell, and a share of 0 if they show that the job was no slower."""
    before = [step for step in steps if step.time <= throttle.start][-BEFORE_RISE:]
    during = [step for step in steps if throttle.start < step.time <= throttle.end]
    if len(before) < AFTER_RISE or len(during) < MIN_THROTTLED_STEPS or before[-1].batch != during[-1].batch:
        return None
    usual, seconds = median(step.seconds for step in before), [step.seconds for step in during]
    is_slower = median(seconds) >= RISE_WHEN_THROTTLED * usual and quantiles(seconds, method="inclusive")[0] > usual
    return _Period(throttle.start, throttle.end, 1 - usual / median(seconds) if is_slower else 0, STEP_TIMES)


def _began_with(throttle: _Throttle, onset: float, steps: Sequence[_Step]) -> bool:
    first_slow = next((step.time for step in steps if step.time > onset), onset)
    return onset - THROTTLE_GAP <= throttle.start <= first_slow + MAX_CLOCK_SKEW


def _overlaps(throttle: _Throttle, spans: Sequence[tuple[float, float]]) -> bool:
    return any(
        throttle.start <= end + MAX_CLOCK_SKEW and start - MAX_CLOCK_SKEW <= throttle.end for start, end in spans
    )


def _lasted(throttle: _Throttle, scope: AttemptScope) -> bool:
    return throttle.end - max(throttle.start, scope.start) >= MIN_UNMEASURED_THROTTLE


def _are_few(nodes: set[str], scope: AttemptScope) -> bool:
    return 0 < len(nodes) <= min(MAX_SLOW_NODES, max(1, len(scope.places.nodes) // 2))


def _without_overlaps(periods: Sequence[_Period]) -> list[_Period]:
    """In order of time. Where two periods overlap, the one that was given first counts."""
    kept: list[_Period] = []
    for period in (period for period in periods if isfinite(period.start + period.end) and period.share > 0):
        gaps = zip([-inf, *(one.end for one in kept)], [*(one.start for one in kept), inf], strict=True)
        parts = [period._replace(start=max(start, period.start), end=min(end, period.end)) for start, end in gaps]
        kept = sorted([*kept, *(part for part in parts if part.end > part.start)])
    return kept


def _describe(
    periods: Sequence[_Period],
    ranks: set[int],
    nodes: set[str],
    span: tuple[float, float],
    scope: AttemptScope,
    *,
    throttled: bool,
) -> AttemptSlowdown:
    place = fold_hosts(nodes)
    named = fold_numbers(ranks) if len(ranks) <= MAX_NAMED_RANKS else ""
    who = (f"Rank{'s' * (len(ranks) > 1)} {named}" if named else f"{len(ranks):,} ranks") + f" on {place}" * bool(place)
    symptom = scope.rules.findings["throttled" if throttled else "probe_straggler" if ranks else SLOWED]
    advice = scope.rules.findings["slow_compute"] if ranks and not throttled else symptom
    action = fill_template(advice.action, {"node": place})
    if throttled:
        what = f"{who} ran on a throttled GPU." if ranks else f"A GPU of {place} was throttled."
    elif ranks:
        what = f"{who} kept the other ranks waiting."
        action += " A rank that is slow on other nodes too has more work than the rest."
    else:
        what = "The job ran slowly, and the evidence points to no single rank."
    if seconds := sum(period.end - period.start for period in periods):
        share = sum(period.share * (period.end - period.start) for period in periods) / seconds
        cost = f"For {format_duration(seconds)}, the job lost {share:.0%} of its time."
    else:
        cost = "The evidence does not show how much time the job lost."
    start, end = (_time(time) if isfinite(time) else None for time in span)
    return AttemptSlowdown(
        sub_domain=SubDomain.HARDWARE if throttled and periods else SubDomain.AMBIGUOUS,
        cause=STRAGGLER if ranks or nodes else DEGRADED,
        title=symptom.title,
        summary=sanitize(f"{what} {cost}"),
        action=sanitize(action),
        nodes=tuple(sorted(nodes)),
        ranks=tuple(sorted(ranks)),
        start=start,
        end=end,
        periods=tuple(
            SlowPeriod(_time(p.start), _time(p.end), round(p.share, 4), p.source, p.estimated) for p in periods
        ),
    )


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(round(seconds, 3), UTC)
