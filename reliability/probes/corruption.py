"""Compares the ranks' corruption checks, raises alarms, and tracks the last checkpoint known to be good."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from statistics import median_low
from typing import Any, NamedTuple

from msgspec import structs

from attribution.ranks.traces import Alarm, AlarmKind
from ingest.clusters import node_name
from ingest.database_text import storable
from ingest.readers.ranks.dumps import safe_name
from ingest.readers.ranks.heartbeats import RankHeartbeat
from reliability.models import DeviceAnomaly
from reliability.probes.state import GoodCheckpoint, ProbeState

# Batches differ, and so do their gradients. A flipped exponent differs by far more.
OUTLIER_FACTOR = 100
_RankValues = Sequence[tuple[RankHeartbeat, Any]]

REPEATS_WITHIN_SECONDS = 30 * 86400
MAX_ALARMS = 8
MAX_CHECKPOINTS = 100


class CorruptionCheck(NamedTuple):
    name: str
    results: Callable[[RankHeartbeat], Sequence[tuple[int, Any]]]
    peers: Callable[[RankHeartbeat], Hashable]
    find_outliers: Callable[
        [_RankValues], list[RankHeartbeat] | None
    ]  # None if they disagree, and no side is the larger
    finding: str
    disagreement: str


class CheckResult(NamedTuple):
    """One check at one step."""

    step: int
    check: CorruptionCheck
    outliers: list[RankHeartbeat]
    undecided: bool

    @property
    def passed(self) -> bool:
        return not (self.outliers or self.undecided)


def _outvoted(results: _RankValues) -> list[RankHeartbeat] | None:
    usual, count = Counter(value for _, value in results).most_common(1)[0]
    return [beat for beat, value in results if value != usual] if 2 * count > len(results) else None


def _outlying(results: _RankValues) -> list[RankHeartbeat] | None:
    """When most gradients are not finite, the model has diverged, and no rank is to blame."""
    finite = [norm for _, norm in results if norm is not None]
    if 2 * len(finite) <= len(results):
        return None
    limit = OUTLIER_FACTOR * median_low(finite) if len(finite) > 2 else 0
    return [beat for beat, norm in results if norm is None or 0 < limit < norm]


HASH = CorruptionCheck(
    "hash",
    lambda beat: beat.hashes,
    lambda beat: beat.shard,
    _outvoted,
    "its parameters differed from those of most replicas",
    "the replicas' parameters differed, and no majority shows which are right",
)
CANARY = CorruptionCheck(
    "canary",
    lambda beat: beat.canaries,
    lambda beat: beat.hardware,
    _outvoted,
    "it got another result from the canary than most devices of its kind",
    "devices of one kind got different results from the canary, and no majority shows which are right",
)
GRADIENT = CorruptionCheck(
    "gradient",
    lambda beat: beat.norms,
    lambda beat: beat.role,
    _outlying,
    f"its gradient, before it was reduced, was not finite or over {OUTLIER_FACTOR} times its peers'",
    "",
)
CHECKS = (HASH, CANARY, GRADIENT)


def _new_results(beats: Sequence[RankHeartbeat], judged: dict[str, int]) -> list[CheckResult]:
    """The results of the steps after `judged` that every rank has reached, oldest first."""
    results = (one for check in CHECKS for one in _results_of(check, beats, judged.get(check.name, -1)))
    return sorted(results, key=lambda one: (one.step, one.passed))


def _results_of(check: CorruptionCheck, beats: Sequence[RankHeartbeat], after: int) -> Iterator[CheckResult]:
    reached = min(beat.step or 0 for beat in beats)
    by_step: dict[int, dict[Hashable, list[tuple[RankHeartbeat, Any]]]] = defaultdict(lambda: defaultdict(list))
    for beat in beats:
        for step, value in check.results(beat):
            if after < step <= reached:
                by_step[step][check.peers(beat)].append((beat, value))
    taking_part = sum(bool(check.results(beat)) for beat in beats)
    for step, groups in by_step.items():
        heard = sum(map(len, groups.values()))
        # A rank that is in that step has yet to run the check. One that is far ahead has forgotten it.
        is_whole = heard == len(beats) or (heard == taking_part and step < reached)
        verdicts = [check.find_outliers(results) for results in groups.values() if len(results) > 1]
        if verdicts and is_whole:
            yield CheckResult(step, check, [beat for outliers in verdicts for beat in outliers or ()], None in verdicts)


def check_corruption(
    cluster_id: int, state: ProbeState, beats: Sequence[RankHeartbeat], now: float
) -> list[DeviceAnomaly]:
    """Compare the heartbeats of all ranks, and update `state`. Returns the anomalies to save with it."""
    launch = state.launch
    anomalies: list[DeviceAnomaly] = []
    for beat in (beat for beat in beats if not launch.tainted):
        launch.checkpoints.update((step, name) for step, name in beat.checkpoints if name or beat.rank == 0)
    for one in _new_results(beats, launch.judged):
        launch.judged[one.check.name] = one.step
        if one.passed and not launch.tainted:
            launch.passed[one.check.name] = one.step
        elif not one.passed and (one.outliers or one.check.disagreement):
            launch.tainted = True
            _raise_alarms(cluster_id, state, one, anomalies, now)
    _advance_good_checkpoint(state, beats)
    good = state.good
    words = "" if good is None else f"{storable(good.name)} (step {good.step})" if good.name else f"step {good.step}"
    state.corruption = [structs.replace(a, resume_from=words) if state.is_current(a) else a for a in state.corruption]
    return anomalies


def _advance_good_checkpoint(state: ProbeState, beats: Sequence[RankHeartbeat]) -> None:
    """A checkpoint is good once every check in use has passed at its step or later, and none failed."""
    launch = state.launch
    in_use = {*launch.judged, *(name for beat in beats if len(beats) > 1 for name in beat.checks)}
    verified = min((launch.passed.get(check, -1) for check in in_use), default=-1)
    if steps := [step for step in launch.checkpoints if step <= verified]:
        state.good = GoodCheckpoint(max(steps), launch.checkpoints[max(steps)])
    waiting = sorted(item for item in launch.checkpoints.items() if item[0] > verified)
    launch.checkpoints = dict(waiting[-MAX_CHECKPOINTS:])


def _raise_alarms(
    cluster_id: int, state: ProbeState, one: CheckResult, anomalies: list[DeviceAnomaly], now: float
) -> None:
    if one.undecided and one.check.disagreement and not any(map(state.is_current, state.corruption)):
        _keep_alarm(state, Alarm(AlarmKind.MAY_CORRUPT, now, f"At step {one.step}, {one.check.disagreement}"))
    # Parameters that differ go on differing, and give other gradients. That is no repeat.
    outliers = [beat for beat in one.outliers if one.check is CANARY or beat.rank not in state.launch.diverged]
    if one.check is HASH:
        state.launch.diverged.update(beat.rank for beat in outliers)
    for beat in outliers[:MAX_ALARMS]:
        node, device = node_name(beat.node), safe_name(beat.device)
        anomaly = DeviceAnomaly(
            cluster_id=cluster_id, node=node, device=device, process=beat.process, step=one.step, at=now
        )
        is_repeat = has_stood_out_before(anomaly, anomalies, by_gradient=one.check is GRADIENT)
        anomalies.append(anomaly)
        finding = f"Rank {beat.rank} on {node} was the outlier at step {one.step}: {one.check.finding}"
        finding += ". The same device has been the outlier before" if is_repeat else ""
        concern = AlarmKind.CORRUPTS if is_repeat else AlarmKind.MAY_CORRUPT
        _keep_alarm(state, Alarm(concern, now, finding, (beat.rank,), (node,), device))


def has_stood_out_before(anomaly: DeviceAnomaly, unsaved: Sequence[DeviceAnomaly], *, by_gradient: bool) -> bool:
    """The same step in another launch may be the same bad batch, and bad batches fall on every device in turn."""
    recent = DeviceAnomaly.objects.filter(cluster_id=anomaly.cluster_id, at__gt=anomaly.at - REPEATS_WITHIN_SECONDS)
    earlier = [*recent.order_by("-pk")[:1000], *unsaved]
    here = {one.step for one in earlier if (one.node, one.device) == (anomaly.node, anomaly.device)} - {anomaly.step}
    elsewhere = sum((one.node, one.device) != (anomaly.node, anomaly.device) for one in earlier)
    return len(here) > (1 + elsewhere if by_gradient else 0)


def _keep_alarm(state: ProbeState, alarm: Alarm) -> None:
    """Keep one alarm for each rank. A repeat keeps the first alarm's time, and so its incident."""
    first = next((one for one in state.corruption if (one.ranks, one.nodes) == (alarm.ranks, alarm.nodes)), None)
    others = [one for one in state.corruption if one is not first and one.ranks]
    if first is None or not state.is_current(first):
        state.corruption = sorted([*others, alarm], key=lambda one: not state.is_current(one))[:MAX_ALARMS]
    elif first.concern is AlarmKind.MAY_CORRUPT and alarm.concern is AlarmKind.CORRUPTS:
        state.corruption = [structs.replace(alarm, since=first.since), *others]
