"""Receives heartbeats. Thousands of ranks send them, so a request costs one read and one write."""

from collections.abc import Sequence
from datetime import UTC, datetime
from operator import attrgetter

import msgspec
from django.conf import settings
from django.db import connection, transaction
from django.utils import timezone
from msgspec import structs

from attribution.evidence import ProgressKind
from attribution.ranks.traces import AlarmKind
from ingest.database_text import storable
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from ingest.readers.ranks.heartbeats import RankHeartbeat, ReceivedHeartbeat
from reliability.models import Heartbeat, ProbedJob
from reliability.probes.stalls import silence_allowed
from reliability.probes.state import ProbeStatus, Suspect, state_of
from reliability.runs.progress import ProgressReport, report_progress

CHECK_INTERVAL_SECONDS = 5
LOST_CHECK_SECONDS = 60

# A rank's last heartbeat goes straight to the server, and may overtake the heartbeat that a neighbour carries.
_UPSERT_SQL = f"""
    INSERT INTO {Heartbeat._meta.db_table} AS kept (job_id, "rank", process, serial, payload)
    VALUES (%s, %s, %s, %s, %s)
    ON CONFLICT (job_id, "rank") DO UPDATE
    SET process = excluded.process, serial = excluded.serial, payload = excluded.payload
    WHERE kept.process <> excluded.process OR kept.serial < excluded.serial
"""


def receive(cluster_id: int, job_id: str, beats: Sequence[RankHeartbeat]) -> ProbeStatus:
    now, every = timezone.now().timestamp(), beats[0].every
    job, _ = ProbedJob.objects.get_or_create(cluster_id=cluster_id, job=job_id)
    for beat in (beat for beat in beats if beat.marks):
        marks = [
            ProgressReport(ProgressKind(m.kind), datetime.fromtimestamp(m.time, UTC), m.step, m.seconds)
            for m in beat.marks
        ]
        report_progress(cluster_id, job_id, marks, storable(beat.run))
    heartbeats = (
        ReceivedHeartbeat(now - beat.delay, structs.replace(beat, marks=[]))
        for beat in sorted(beats, key=attrgetter("rank"))
    )
    rows = [
        (job.pk, one.beat.rank, one.beat.process, one.beat.serial, msgspec.msgpack.encode(one)) for one in heartbeats
    ]
    with transaction.atomic(), connection.cursor() as cursor:
        if now - job.heard_at > every / 2:
            since = now if now - job.heard_at > silence_allowed(every) else job.heard_since
            ProbedJob.objects.filter(pk=job.pk).update(heard_at=now, heard_since=since)
        cursor.executemany(_UPSERT_SQL, rows)
    if job.next_check_at < now - LOST_CHECK_SECONDS:
        with atomic():
            schedule_check(job, now, every)
    return status_of(job)


def schedule_check(job: ProbedJob, now: float, every: float) -> None:
    """Checks fall on fixed times, so that two requests for the next check queue only one."""
    gap = max(1, min(CHECK_INTERVAL_SECONDS, round(every)))
    due = (int(now) // gap + 1) * gap
    ProbedJob.objects.filter(pk=job.pk).update(next_check_at=due)
    enqueue("reliability.tasks.watch_probes", job.cluster_id, [job.pk], not_before=datetime.fromtimestamp(due, UTC))


def status_of(job: ProbedJob) -> ProbeStatus:
    state = state_of(job)
    found = list(filter(state.is_current, state.corruption))
    named = [alarm for alarm in found if alarm.ranks]
    return ProbeStatus(
        stall_seconds=settings.PROBE_STALL_SECONDS,
        drain=state.launch.drain,
        corruption=bool(found),
        suspects=[Suspect(one.ranks[0], one.nodes[0], one.device, one.concern is AlarmKind.CORRUPTS) for one in named],
        good_checkpoint=state.good,
    )
