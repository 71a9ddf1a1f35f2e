"""Detects a job that has slowed down, the ranks that hold it up, and the time that it loses."""

from collections.abc import Sequence
from math import log2
from statistics import median
from typing import NamedTuple

from msgspec import structs

from attribution.attempt import AttemptRecord
from attribution.ranks.slowdowns import find_slowdown
from attribution.ranks.traces import MAX_SLOW_NODES, SLOW_SNAPSHOT_SECONDS, Alarm, AlarmKind, ProbedSlowdown
from attribution.ranks.wording import describe_ranks
from attribution.ranks.world import FileTrace, World
from attribution.scope.places import Places
from ingest.readers.ranks.heartbeats import ReceivedHeartbeat, step_time_trace
from reliability.probes.state import ProbedLaunch, ProbeState

MIN_SAMPLES = 12
# More ranks than these are slow together because they do more work, as a pipeline's last stage does.
MAX_SLOW_SHARE = 1 / 16
# At each check, the usual pace moves this much towards the present one, so that a slow drift is no alarm.
DRIFT = 0.01
# Batches of uneven sequences differ by less than this share in their median size.
SAME_SIZE = 0.05
MIN_KEPT_SECONDS = 300  # a job that catches up sooner had a passing hitch
MAX_UNSEEN_SECONDS = 300  # a longer time between two checks is not counted as slow
MAX_KEPT = 500
FIRST_SNAPSHOT_SECONDS = 60


class _Sighting(NamedTuple):
    alarm: Alarm
    share: float  # of the job's time that it costs


def check_pace(state: ProbeState, live: Sequence[ReceivedHeartbeat], now: float, slowdown: float) -> None:
    """An alarm is raised, changed or cleared only when two checks in a row agree."""
    if not live or min(len(heartbeat.beat.samples) for heartbeat in live) < MIN_SAMPLES:
        return
    launch, before = state.launch, state.launch.slow
    sighting = _straggler(live, now) or _degraded(launch, live, now, slowdown)
    found = sighting.alarm if sighting else None
    if _alarm_identity(found) == _alarm_identity(launch.slow):
        launch.doubting = False
    elif launch.doubting and _alarm_identity(found) == _alarm_identity(launch.doubt):
        launch.slow = structs.replace(found, since=launch.doubt.since) if found and launch.doubt else None
        launch.doubting = False
    else:
        launch.doubt, launch.doubting = found, True
    if before and not launch.slow and state.slowdowns and state.slowdowns[-1].end - before.since < MIN_KEPT_SECONDS:
        state.slowdowns = [earlier for earlier in state.slowdowns if earlier.start < before.since]
    if launch.slow and sighting and not launch.doubting:
        _add_lost_time(state.slowdowns, launch.slow, sighting.share, now)


def snapshots_due(state: ProbeState) -> str:
    """Text that changes whenever a slow job's cost is to be brought up to date: soon at first, and then hourly."""
    if not (state.launch.slow and state.slowdowns):
        return ""
    age = max(FIRST_SNAPSHOT_SECONDS, state.slowdowns[-1].end - state.launch.slow.since)
    return f"{int(log2(min(age, SLOW_SNAPSHOT_SECONDS) / FIRST_SNAPSHOT_SECONDS))} {int(age // SLOW_SNAPSHOT_SECONDS)}"


def _add_lost_time(slowdowns: list[ProbedSlowdown], alarm: Alarm, share: float, now: float) -> None:
    last = slowdowns[-1] if slowdowns and slowdowns[-1].start >= alarm.since else None
    if last and last.end < now <= last.end + MAX_UNSEEN_SECONDS:
        lost = last.share * (last.end - last.start) + share * (now - last.end)
        slowdowns[-1] = structs.replace(last, end=now, share=min(1, lost / (now - last.start)))
    elif len(slowdowns) < MAX_KEPT:
        slowdowns.append(ProbedSlowdown(now if last else alarm.since, now, share, alarm.ranks, alarm.nodes))


def _alarm_identity(alarm: Alarm | None) -> tuple[AlarmKind, tuple[str, ...]] | None:
    return (alarm.concern, alarm.nodes) if alarm else None


def _straggler(live: Sequence[ReceivedHeartbeat], now: float) -> _Sighting | None:
    places = Places(AttemptRecord(job=""), [])
    world = World([FileTrace("", step_time_trace(heartbeat.beat)) for heartbeat in live], places)
    slowdown, _ = find_slowdown(world)
    if slowdown is None or slowdown.group_only:
        return None
    nodes = sorted({node for node in map(world.node_of, slowdown.ranks) if node})
    if len(nodes) > MAX_SLOW_NODES and len(slowdown.ranks) > MAX_SLOW_SHARE * world.size:
        return None
    finding = f"Every step waits for {describe_ranks(slowdown.ranks, world)}"
    return _Sighting(
        Alarm(AlarmKind.STRAGGLER, now, finding, tuple(slowdown.ranks), tuple(nodes)), slowdown.delay.share
    )


def _degraded(launch: ProbedLaunch, live: Sequence[ReceivedHeartbeat], now: float, slowdown: float) -> _Sighting | None:
    own, wait = (median(median(sample[part] for sample in one.beat.samples) for one in live) for part in (0, 1))
    size = median(median(one.beat.sizes or [0]) for one in live)
    _allow_for_size(launch, size)
    usual_own, usual_wait = launch.usual_pace or (own, wait)
    pace, usual = own + wait, usual_own + usual_wait
    # The alarm is cleared only when most of the slowdown is gone, so that it does not flap.
    is_raised = launch.slow is not None and launch.slow.concern is AlarmKind.DEGRADED
    if pace <= usual * (1 + (slowdown / 2 if is_raised else slowdown)):
        share = 1 if pace < usual else DRIFT
        launch.usual_pace = usual_own + (own - usual_own) * share, usual_wait + (wait - usual_wait) * share
        return None
    own_grew = own - usual_own > wait - usual_wait
    if own_grew and not size:
        # Every rank works longer, and nothing says that its batch is the same: this is the job's new pace.
        launch.usual_pace = own, wait
        return None
    grown = "the compute time" if own_grew else "the time spent waiting for other ranks"
    finding = f"A step takes {pace:.3g} s instead of {usual:.3g} s, mostly because {grown} grew"
    return _Sighting(Alarm(AlarmKind.DEGRADED, now, finding), 1 - usual / pace)


def _allow_for_size(launch: ProbedLaunch, size: float) -> None:
    """A step may grow with the square of its input, as attention does. If it grows less, the usual pace comes down."""
    if size and launch.usual_size and abs(size / launch.usual_size - 1) <= SAME_SIZE:
        return
    if launch.usual_pace and 0 < launch.usual_size < size:
        growth = (size / launch.usual_size) ** 2
        launch.usual_pace = launch.usual_pace[0] * growth, launch.usual_pace[1] * growth
    launch.usual_size = size
