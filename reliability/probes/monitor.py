"""The work of looking at a job's heartbeats every few seconds, and freezing them as evidence when an alarm changes."""

from collections.abc import Sequence
from datetime import UTC, datetime
from io import BytesIO

import msgspec
from django.conf import settings
from django.db.models import Max
from django.utils import timezone
from msgspec import structs

from attribution.ranks.traces import Alarm, AlarmKind
from ingest.clusters import node_name, related_nodes
from ingest.outbox.claims import atomic
from ingest.readers.ranks.heartbeats import RankPhase, ReceivedHeartbeat, write_snapshot
from ingest.uploads import IncomingFile, accept_upload
from reliability.models import DeviceAnomaly, NodeAction, ProbedJob
from reliability.probes.corruption import check_corruption
from reliability.probes.heartbeats import schedule_check
from reliability.probes.slowdowns import check_pace
from reliability.probes.stalls import StallLimits, check_silence, find_stall, silence_allowed, still_heard
from reliability.probes.state import ProbedLaunch, ProbeState, state_of

KEPT_SECONDS = 7 * 86400
HEARTBEATS_BETWEEN_PACES = 2
SENDER = "the probe"

_decoder = msgspec.msgpack.Decoder(ReceivedHeartbeat)


def watch_probes(probed_job_id: int) -> None:
    job = ProbedJob.objects.select_related("cluster").filter(pk=probed_job_id).first()
    stored = job.heartbeats.order_by("rank").values_list("payload", flat=True) if job else ()
    if not job or not (pulses := _of_last_launch([_decoder.decode(pulse) for pulse in stored])):
        return
    now, every, memory = timezone.now().timestamp(), pulses[0].beat.every, state_of(job)
    _notice_a_new_launch(memory, pulses)
    oddities = _run_checks(job, memory, pulses, now)
    with atomic():
        # If another look got in between, that one goes on.
        if not ProbedJob.objects.filter(pk=job.pk, state=job.state).update(state=msgspec.msgpack.encode(memory)):
            return
        DeviceAnomaly.objects.bulk_create(oddities, ignore_conflicts=True)
        job.refresh_from_db(fields=["heard_at"])
        if job.heard_at > now - 2 * silence_allowed(every) or memory.launch.silent_for is not None:
            schedule_check(job, timezone.now().timestamp(), every)
        else:
            ProbedJob.objects.filter(pk=job.pk).update(next_check_at=0)


def forget_probes(cluster_id: int) -> None:
    long_ago = timezone.now().timestamp() - KEPT_SECONDS
    ProbedJob.objects.filter(cluster=cluster_id, heard_at__gt=0, heard_at__lte=long_ago).delete()


def _of_last_launch(pulses: Sequence[ReceivedHeartbeat]) -> list[ReceivedHeartbeat]:
    """A restart leaves rows behind until each rank's new process has spoken."""
    newest = max(pulses, key=lambda pulse: pulse.started_at, default=None)
    return [p for p in pulses if newest and p.beat.world == newest.beat.world and p.heard_at >= newest.started_at]


def _notice_a_new_launch(memory: ProbeState, pulses: Sequence[ReceivedHeartbeat]) -> None:
    """A stall stands until the new launch trains."""
    first = min(pulses, key=lambda pulse: pulse.started_at)
    rank, process = memory.launch.witness
    is_replaced = any(pulse.beat.rank == rank and pulse.beat.process != process for pulse in pulses)
    if is_replaced or first.started_at > memory.launch.heard_at:
        memory.launch = ProbedLaunch(began=first.started_at, witness=(first.beat.rank, first.beat.process))
    memory.launch.heard_at = max(pulse.heard_at for pulse in pulses)


def _run_checks(job: ProbedJob, memory: ProbeState, pulses: list[ReceivedHeartbeat], now: float) -> list[DeviceAnomaly]:
    launch, beat = memory.launch, pulses[0].beat
    live = still_heard(pulses, launch.heard_at)
    launch.drain = _newest_drain(job, pulses, launch.began)
    is_whole = len(pulses) == beat.world
    oddities = check_corruption(job.cluster_id, memory, [pulse.beat for pulse in pulses], now) if is_whole else []
    patience = StallLimits(settings.PROBE_STALL_SECONDS, settings.PROBE_LONG_STALL_SECONDS)
    if memory.stall and (_has_resumed(live, memory.stall, beat.every) or _is_heard_again(memory, memory.stall)):
        memory.stall = None
    is_known = memory.stall is not None and memory.is_current(memory.stall)
    silence = check_silence(job, launch, pulses, now, patience)
    if not is_known and (stall := find_stall(pulses, job.heard_since, now, patience)):
        memory.stall, pulses = stall.alarm, stall.pulses
    elif not is_known and silence:
        memory.stall = silence
    elif memory.stall:
        return oddities  # the snapshot that was frozen when it began shows it best
    elif pulses and all(pulse.beat.phase is RankPhase.FINISHED for pulse in pulses):
        launch.slow = None
    elif launch.heard_at >= launch.paced_at + HEARTBEATS_BETWEEN_PACES * beat.every:
        launch.paced_at = launch.heard_at
        check_pace(launch, live, now, settings.PROBE_SLOWDOWN)
    _save_snapshot_if_changed(job, memory, pulses, now)
    return oddities


def _has_resumed(live: Sequence[ReceivedHeartbeat], stall: Alarm, every: float) -> bool:
    """Most ranks, since one that is starting again, or handling an error, moves too."""
    moved = [pulse for pulse in live if pulse.moved_at > stall.since + max(1, every)]
    return 2 * sum(pulse.beat.phase is not RankPhase.STARTUP for pulse in moved) > len(live)


def _is_heard_again(memory: ProbeState, stall: Alarm) -> bool:
    return stall.concern is AlarmKind.SILENCE and memory.is_current(stall) and memory.launch.heard_at > stall.since


def _newest_drain(job: ProbedJob, pulses: Sequence[ReceivedHeartbeat], since: float) -> int:
    drains = NodeAction.objects.filter(
        cluster=job.cluster,
        kind=NodeAction.Kind.DRAIN,
        status__in=[*NodeAction.UNFINISHED, NodeAction.Status.DONE],
        created_at__gte=datetime.fromtimestamp(since, UTC),
    )
    if not drains.exists():
        return 0
    nodes = job.cluster.nodes.filter(name__in={node_name(node) for node in {pulse.beat.node for pulse in pulses}})
    return drains.filter(node__in=related_nodes(job.cluster_id, nodes)).aggregate(newest=Max("pk"))["newest"] or 0


def _save_snapshot_if_changed(
    job: ProbedJob, memory: ProbeState, pulses: Sequence[ReceivedHeartbeat], now: float
) -> None:
    alarms = [*memory.corruption, *filter(None, [memory.stall or memory.launch.slow])]
    shown = repr(alarms) if alarms else ""
    if shown == memory.frozen:
        return
    memory.frozen = shown
    if not memory.stall:
        pulses = [structs.replace(one, beat=structs.replace(one.beat, flight=None, members={})) for one in pulses]
    name = f"probe/{datetime.fromtimestamp(now, UTC):%Y-%m-%dT%H-%M-%S.%f}.jsonl"
    accept_upload(
        job.cluster, [IncomingFile(name, BytesIO(write_snapshot(now, alarms, pulses)), job.job)], sender=SENDER
    )
