"""Checks a job's heartbeats every few seconds, and saves a snapshot of them as evidence when an alarm changes."""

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
from reliability.probes.slowdowns import check_pace, snapshots_due
from reliability.probes.stalls import StallLimits, check_silence, find_stall, silence_allowed, still_heard
from reliability.probes.state import ProbedLaunch, ProbeState, state_of

KEPT_SECONDS = 7 * 86400
HEARTBEATS_BETWEEN_PACES = 2
SENDER = "the probe"

_decoder = msgspec.msgpack.Decoder(ReceivedHeartbeat)


def watch_probes(probed_job_id: int) -> None:
    job = ProbedJob.objects.select_related("cluster").filter(pk=probed_job_id).first()
    stored = job.heartbeats.order_by("rank").values_list("payload", flat=True) if job else ()
    if not job or not (heartbeats := _of_last_launch([_decoder.decode(heartbeat) for heartbeat in stored])):
        return
    now, every, state = timezone.now().timestamp(), heartbeats[0].beat.every, state_of(job)
    _notice_a_new_launch(state, heartbeats)
    anomalies = _run_checks(job, state, heartbeats, now)
    with atomic():
        # If another check saved its state meanwhile, that check schedules the next one.
        if not ProbedJob.objects.filter(pk=job.pk, state=job.state).update(state=msgspec.msgpack.encode(state)):
            return
        DeviceAnomaly.objects.bulk_create(anomalies, ignore_conflicts=True)
        job.refresh_from_db(fields=["heard_at"])
        if job.heard_at > now - 2 * silence_allowed(every) or state.launch.silent_for is not None:
            schedule_check(job, timezone.now().timestamp(), every)
        else:
            ProbedJob.objects.filter(pk=job.pk).update(next_check_at=0)


def forget_probes(cluster_id: int) -> None:
    long_ago = timezone.now().timestamp() - KEPT_SECONDS
    ProbedJob.objects.filter(cluster=cluster_id, heard_at__gt=0, heard_at__lte=long_ago).delete()


def _of_last_launch(heartbeats: Sequence[ReceivedHeartbeat]) -> list[ReceivedHeartbeat]:
    """The latest launch's heartbeats. A restart leaves old rows until each rank's new process has sent one."""
    newest = max(heartbeats, key=lambda heartbeat: heartbeat.started_at, default=None)
    return [p for p in heartbeats if newest and p.beat.world == newest.beat.world and p.heard_at >= newest.started_at]


def _notice_a_new_launch(state: ProbeState, heartbeats: Sequence[ReceivedHeartbeat]) -> None:
    """Reset the launch's state after a restart. A stall's alarm stays until the new launch trains."""
    first = min(heartbeats, key=lambda heartbeat: heartbeat.started_at)
    rank, process = state.launch.witness
    is_replaced = any(heartbeat.beat.rank == rank and heartbeat.beat.process != process for heartbeat in heartbeats)
    if is_replaced or first.started_at > state.launch.heard_at:
        state.launch = ProbedLaunch(began=first.started_at, witness=(first.beat.rank, first.beat.process))
    state.launch.heard_at = max(heartbeat.heard_at for heartbeat in heartbeats)


def _run_checks(
    job: ProbedJob, state: ProbeState, heartbeats: list[ReceivedHeartbeat], now: float
) -> list[DeviceAnomaly]:
    launch, beat = state.launch, heartbeats[0].beat
    live = still_heard(heartbeats, launch.heard_at)
    launch.drain = _newest_drain(job, heartbeats, launch.began)
    is_whole = len(heartbeats) == beat.world
    anomalies = (
        check_corruption(job.cluster_id, state, [heartbeat.beat for heartbeat in heartbeats], now) if is_whole else []
    )
    limits = StallLimits(settings.PROBE_STALL_SECONDS, settings.PROBE_LONG_STALL_SECONDS)
    if state.stall and (_has_resumed(live, state.stall, beat.every) or _is_heard_again(state, state.stall)):
        state.stall = None
    is_known = state.stall is not None and state.is_current(state.stall)
    silence = check_silence(job, launch, heartbeats, now, limits)
    if not is_known and (stall := find_stall(heartbeats, job.heard_since, now, limits)):
        state.stall, heartbeats = stall.alarm, stall.heartbeats
    elif not is_known and silence:
        state.stall = silence
    elif state.stall:
        return anomalies  # the snapshot that was saved when the stall began shows it best
    elif heartbeats and all(heartbeat.beat.phase is RankPhase.FINISHED for heartbeat in heartbeats):
        launch.slow = None
    elif launch.heard_at >= launch.paced_at + HEARTBEATS_BETWEEN_PACES * beat.every:
        launch.paced_at = launch.heard_at
        check_pace(state, live, now, settings.PROBE_SLOWDOWN)
    _save_snapshot_if_changed(job, state, heartbeats, now)
    return anomalies


def _has_resumed(live: Sequence[ReceivedHeartbeat], stall: Alarm, every: float) -> bool:
    """Whether most ranks have moved on. A single rank also moves when it restarts or handles an error."""
    moved = [heartbeat for heartbeat in live if heartbeat.moved_at > stall.since + max(1, every)]
    return 2 * sum(heartbeat.beat.phase is not RankPhase.STARTUP for heartbeat in moved) > len(live)


def _is_heard_again(state: ProbeState, stall: Alarm) -> bool:
    return stall.concern is AlarmKind.SILENCE and state.is_current(stall) and state.launch.heard_at > stall.since


def _newest_drain(job: ProbedJob, heartbeats: Sequence[ReceivedHeartbeat], since: float) -> int:
    drains = NodeAction.objects.filter(
        cluster=job.cluster,
        kind=NodeAction.Kind.DRAIN,
        status__in=[*NodeAction.UNFINISHED, NodeAction.Status.DONE],
        created_at__gte=datetime.fromtimestamp(since, UTC),
    )
    if not drains.exists():
        return 0
    nodes = job.cluster.nodes.filter(
        name__in={node_name(node) for node in {heartbeat.beat.node for heartbeat in heartbeats}}
    )
    return drains.filter(node__in=related_nodes(job.cluster_id, nodes)).aggregate(newest=Max("pk"))["newest"] or 0


def _save_snapshot_if_changed(
    job: ProbedJob, state: ProbeState, heartbeats: Sequence[ReceivedHeartbeat], now: float
) -> None:
    alarms = [*state.corruption, *filter(None, [state.stall or state.launch.slow])]
    summary = f"{alarms!r} {snapshots_due(state)}".strip() if alarms else ""
    if summary == state.frozen:
        return
    state.frozen = summary
    if not state.stall:
        heartbeats = [
            structs.replace(one, beat=structs.replace(one.beat, flight=None, members={})) for one in heartbeats
        ]
    name = f"probe/{datetime.fromtimestamp(now, UTC):%Y-%m-%dT%H-%M-%S.%f}.jsonl"
    accept_upload(
        job.cluster,
        [IncomingFile(name, BytesIO(write_snapshot(now, alarms, heartbeats, state.slowdowns)), job.job)],
        sender=SENDER,
    )
