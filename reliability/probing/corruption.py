"""From the checks' rounds to alarms, and to the last checkpoint known to be good."""

from collections.abc import Sequence

from msgspec import structs

from attribution.ranks.traces import Alarm, AlarmKind
from ingest.clusters import node_name
from ingest.readers.ranks.dumps import safe_name
from ingest.readers.ranks.heartbeats import RankHeartbeat
from ingest.storable import storable
from reliability.models import Oddity
from reliability.probing.comparing import CANARY, GRADIENT, HASH, Round, new_rounds
from reliability.probing.memory import GoodCheckpoint, Memory

REPEATS_WITHIN_SECONDS = 30 * 86400
MOST_ALARMS = 8
CHECKPOINTS_KEPT = 100


def judge_checks(cluster_id: int, memory: Memory, beats: Sequence[RankHeartbeat], now: float) -> list[Oddity]:
    """`beats` are those of all ranks. Returns what is to be saved with the memory."""
    launch = memory.launch
    oddities: list[Oddity] = []
    for beat in (beat for beat in beats if not launch.tainted):
        launch.checkpoints.update((step, name) for step, name in beat.checkpoints if name or beat.rank == 0)
    for one in new_rounds(beats, launch.judged):
        launch.judged[one.check.name] = one.step
        if one.passed and not launch.tainted:
            launch.passed[one.check.name] = one.step
        elif not one.passed and (one.odd or one.check.disagreement):
            launch.tainted = True
            _raise_alarms(cluster_id, memory, one, oddities, now)
    _advance_good_checkpoint(memory, beats)
    good = memory.good
    words = "" if good is None else f"{storable(good.name)} (step {good.step})" if good.name else f"step {good.step}"
    memory.corruption = [
        structs.replace(a, resume_from=words) if memory.is_current(a) else a for a in memory.corruption
    ]
    return oddities


def _advance_good_checkpoint(memory: Memory, beats: Sequence[RankHeartbeat]) -> None:
    """One is good once every check in use has passed at its step or later, with none failing before that."""
    launch = memory.launch
    in_use = {*launch.judged, *(name for beat in beats if len(beats) > 1 for name in beat.checks)}
    verified = min((launch.passed.get(check, -1) for check in in_use), default=-1)
    if steps := [step for step in launch.checkpoints if step <= verified]:
        memory.good = GoodCheckpoint(max(steps), launch.checkpoints[max(steps)])
    waiting = sorted(item for item in launch.checkpoints.items() if item[0] > verified)
    launch.checkpoints = dict(waiting[-CHECKPOINTS_KEPT:])


def _raise_alarms(cluster_id: int, memory: Memory, one: Round, oddities: list[Oddity], now: float) -> None:
    if one.undecided and one.check.disagreement and not any(map(memory.is_current, memory.corruption)):
        _keep(memory, Alarm(AlarmKind.MAY_CORRUPT, now, f"At step {one.step}, {one.check.disagreement}"))
    # Parameters that differ go on differing, and give other gradients. That is no repeat.
    odd = [beat for beat in one.odd if one.check is CANARY or beat.rank not in memory.launch.diverged]
    if one.check is HASH:
        memory.launch.diverged.update(beat.rank for beat in odd)
    for beat in odd[:MOST_ALARMS]:
        node, device = node_name(beat.node), safe_name(beat.device)
        oddity = Oddity(cluster_id=cluster_id, node=node, device=device, process=beat.process, step=one.step, at=now)
        is_repeat = _is_repeat(oddity, oddities, by_gradient=one.check is GRADIENT)
        oddities.append(oddity)
        finding = f"Rank {beat.rank} on {node} stood out at step {one.step}: {one.check.finding}"
        finding += ". That device has stood out before" if is_repeat else ""
        concern = AlarmKind.CORRUPTS if is_repeat else AlarmKind.MAY_CORRUPT
        _keep(memory, Alarm(concern, now, finding, (beat.rank,), (node,), device))


def _is_repeat(oddity: Oddity, unsaved: Sequence[Oddity], *, by_gradient: bool) -> bool:
    """The same step in another launch may be the same bad batch, and bad batches fall on every device in turn."""
    recent = Oddity.objects.filter(cluster_id=oddity.cluster_id, at__gt=oddity.at - REPEATS_WITHIN_SECONDS)
    earlier = [*recent.order_by("-pk")[:1000], *unsaved]
    here = {one.step for one in earlier if (one.node, one.device) == (oddity.node, oddity.device)} - {oddity.step}
    elsewhere = sum((one.node, one.device) != (oddity.node, oddity.device) for one in earlier)
    return len(here) > (1 + elsewhere if by_gradient else 0)


def _keep(memory: Memory, alarm: Alarm) -> None:
    """One for each rank. A repeat keeps the time of the first sighting, and so its incident."""
    first = next((one for one in memory.corruption if (one.ranks, one.nodes) == (alarm.ranks, alarm.nodes)), None)
    others = [one for one in memory.corruption if one is not first and one.ranks]
    if first is None or not memory.is_current(first):
        memory.corruption = sorted([*others, alarm], key=lambda one: not memory.is_current(one))[:MOST_ALARMS]
    elif first.concern is AlarmKind.MAY_CORRUPT and alarm.concern is AlarmKind.CORRUPTS:
        memory.corruption = [structs.replace(alarm, since=first.since), *others]
