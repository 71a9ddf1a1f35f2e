"""Detects a job that has stalled, or whose ranks have all fallen silent."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from django.db.models import Max, Q
from msgspec import structs

from attribution.enums import Outcome
from attribution.ranks.traces import Alarm, AlarmKind
from attribution.times import format_duration
from ingest.models import Attempt, Feed
from ingest.readers.ranks.heartbeats import ENDED, RankPhase, ReceivedHeartbeat
from reliability.metrics.intervals import utc_datetime
from reliability.models import ProbedJob
from reliability.probes.state import ProbedLaunch

LONG_PHASES = (RankPhase.STARTUP, RankPhase.SAVING, RankPhase.EVALUATING)
STEPS_TOLERATED = 3
MIN_SILENCE_SECONDS = 5

# A silence must last this many checks, since a long gap between two checks means that the server was away.
MIN_CHECKS = 3


class StallLimits(NamedTuple):
    usual: float
    long: float


class Stall(NamedTuple):
    alarm: Alarm
    heartbeats: list[ReceivedHeartbeat]  # leaves out ranks that went silent for another reason


def find_stall(
    heartbeats: Sequence[ReceivedHeartbeat], heard_since: float, now: float, limits: StallLimits
) -> Stall | None:
    """Check one launch's heartbeats. The server has heard from the job without a break since `heard_since`."""
    allowed = silence_allowed(heartbeats[0].beat.every)
    latest = max(heartbeat.heard_at for heartbeat in heartbeats)
    if cut_off := [heartbeat for heartbeat in heartbeats if heartbeat.beat.phase is RankPhase.CUT_OFF]:
        if latest < now - allowed:
            return _failed_collectives(heartbeats, cut_off, heard_since)
        latest = now
    if not (live := still_heard(heartbeats, latest)):
        return None
    phases = {heartbeat.beat.phase for heartbeat in live}
    # When the others have left, one rank may still be writing results.
    some_finished = any(one.beat.phase is RankPhase.FINISHED for one in heartbeats)
    if some_finished and phases.isdisjoint([RankPhase.STEP, RankPhase.WAITING]):
        return None
    idle, since = min(heartbeat.beat.idle for heartbeat in live), max(heartbeat.moved_at for heartbeat in live)
    if idle < _stall_threshold(
        [heartbeat for heartbeat in heartbeats if heartbeat.heard_at >= since - allowed], limits
    ):
        return None
    heard = {heartbeat.beat.rank for heartbeat in live}
    silent = {one.beat.rank for one in heartbeats if one.beat.phase not in ENDED and one.beat.rank not in heard}
    if silent and latest - heard_since < allowed:
        return None  # they have not had their turn since the server came back
    step = Counter(heartbeat.beat.step for heartbeat in live).most_common(1)[0][0]
    where = "in starting up" if phases == {RankPhase.STARTUP} else f"at step {step or 0}"
    alarm = Alarm(AlarmKind.STALL, since, f"Training has been stuck {where} for at least {format_duration(idle)}")
    judged = (
        _as_silent(heartbeat, since, allowed) if heartbeat.beat.rank in silent else heartbeat
        for heartbeat in heartbeats
    )
    return Stall(alarm, [heartbeat for heartbeat in judged if heartbeat])


def check_silence(
    job: ProbedJob, launch: ProbedLaunch, heartbeats: Sequence[ReceivedHeartbeat], now: float, limits: StallLimits
) -> Alarm | None:
    """Call it at each check. `launch.silent_for` is None when there is no silence to keep watching."""
    threshold, allowed = _stall_threshold(heartbeats, limits), silence_allowed(heartbeats[0].beat.every)
    since_last_check, launch.looked_at = now - max(launch.looked_at, launch.heard_at), now
    if now - launch.heard_at <= allowed:
        launch.silent_for = now - launch.heard_at
        return None
    # When one rank has ended, the launcher kills the others.
    if any(heartbeat.beat.phase in ENDED for heartbeat in heartbeats) or _has_stopped(job, launch):
        launch.silent_for = None
        return None
    silent_for = launch.silent_for = (launch.silent_for or 0) + min(since_last_check, threshold / MIN_CHECKS)
    if silent_for < threshold:
        return None
    launch.silent_for = None
    if _all_senders_fell_silent(job, launch.heard_at, allowed):
        return None
    step = max(heartbeat.beat.step or 0 for heartbeat in heartbeats)
    finding = f"All ranks stopped sending heartbeats at step {step}, at least {format_duration(silent_for)} ago"
    return Alarm(AlarmKind.SILENCE, launch.heard_at, finding)


def silence_allowed(every: float) -> float:
    """How long a rank may be silent, which lets two heartbeats be lost."""
    return max(3 * every, MIN_SILENCE_SECONDS)


def still_heard(heartbeats: Sequence[ReceivedHeartbeat], latest: float) -> list[ReceivedHeartbeat]:
    running = (heartbeat for heartbeat in heartbeats if heartbeat.beat.phase not in ENDED)
    return [heartbeat for heartbeat in running if heartbeat.heard_at >= latest - silence_allowed(heartbeat.beat.every)]


def _stall_threshold(heartbeats: Sequence[ReceivedHeartbeat], limits: StallLimits) -> float:
    usual = heartbeats[0].beat.stall_seconds or limits.usual
    slowest = max((own + wait for heartbeat in heartbeats for own, wait in heartbeat.beat.samples[-3:]), default=0)
    is_long = any(heartbeat.beat.phase in LONG_PHASES for heartbeat in heartbeats)
    return max(usual, STEPS_TOLERATED * slowest, limits.long if is_long else 0)


def _as_silent(heartbeat: ReceivedHeartbeat, since: float, allowed: float) -> ReceivedHeartbeat | None:
    """A rank that fell silent before the stall only lost the server. One that did so after it is a victim."""
    if heartbeat.heard_at < since - allowed:
        return None
    if heartbeat.heard_at > since + allowed:
        return heartbeat
    return structs.replace(heartbeat, silent=True)


def _failed_collectives(
    heartbeats: Sequence[ReceivedHeartbeat], cut_off: Sequence[ReceivedHeartbeat], heard_since: float
) -> Stall | None:
    """For a job whose collectives failed and whose ranks are all gone.

    Launchers kill the other ranks at the first failure, so silence counts only for a single rank or node.
    """
    others = [heartbeat for heartbeat in heartbeats if heartbeat.beat.phase is not RankPhase.CUT_OFF]
    nodes = {heartbeat.beat.node for heartbeat in others}
    is_a_node = len(nodes) == 1 and all(heartbeat.beat.node not in nodes for heartbeat in cut_off)
    if len(heartbeats) < heartbeats[0].beat.world or any(heartbeat.beat.phase in ENDED for heartbeat in others):
        return None  # a rank that failed by itself says why in the job's output
    since, allowed = max(heartbeat.moved_at for heartbeat in cut_off), silence_allowed(heartbeats[0].beat.every)
    if (len(others) > 1 and not is_a_node) or any(one.heard_at < max(since - allowed, heard_since) for one in others):
        return None
    alarm = Alarm(AlarmKind.STALL, since, f"The job's collectives failed at step {cut_off[0].beat.step or 0}")
    return Stall(alarm, [*cut_off, *(structs.replace(heartbeat, silent=True) for heartbeat in others)])


def _has_stopped(job: ProbedJob, launch: ProbedLaunch) -> bool:
    """Whether the scheduler has ended or suspended the attempt that was last heard."""
    named = Q(job=job.job) | Q(parent_job__aliases__alias=job.job)
    begun = Attempt.objects.filter(named, cluster=job.cluster_id, start__lte=utc_datetime(launch.heard_at))
    if (attempt := begun.order_by("start").last()) is None:
        return False
    if attempt.end:
        return attempt.end >= utc_datetime(launch.began)  # or it was an earlier job with this id
    return attempt.state in ("SUSPENDED", "STOPPED") or attempt.record.outcome is not Outcome.RUNNING


def _all_senders_fell_silent(job: ProbedJob, since: float, allowed: float) -> bool:
    """If other jobs and collectors were last heard at the same time, the server was unreachable."""
    probe = ProbedJob.objects.exclude(pk=job.pk).aggregate(last=Max("heard_at"))["last"]
    feed = Feed.objects.filter(cluster__simulated=False).aggregate(last=Max("last_contact"))["last"]
    return bool(abs(max(probe or 0, feed.timestamp() if feed else 0) - since) <= allowed)
