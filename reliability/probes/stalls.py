"""Detects a job that has stalled, or whose ranks have all fallen silent."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from django.db.models import Max, Q
from msgspec import structs

from attribution.enums import Outcome
from attribution.ranks.traces import Alarm, AlarmKind
from attribution.times import format_duration
from ingest.models import Attempt, Feed
from ingest.readers.ranks.heartbeats import ENDED, RankPhase, ReceivedHeartbeat
from reliability.models import ProbedJob
from reliability.probes.state import ProbedLaunch

LONG_PHASES = (RankPhase.STARTUP, RankPhase.SAVING, RankPhase.EVALUATING)
STEPS_TOLERATED = 3
MIN_SILENCE_SECONDS = 5

# The server was away for any longer gap between two looks, and could have heard nothing in it.
MIN_CHECKS = 3


class StallLimits(NamedTuple):
    usual: float
    long: float


class Stall(NamedTuple):
    alarm: Alarm
    pulses: list[ReceivedHeartbeat]  # without those of ranks that went silent for a reason of their own


def silence_allowed(every: float) -> float:
    """Two heartbeats may be lost."""
    return max(3 * every, MIN_SILENCE_SECONDS)


def still_heard(pulses: Sequence[ReceivedHeartbeat], latest: float) -> list[ReceivedHeartbeat]:
    running = (pulse for pulse in pulses if pulse.beat.phase not in ENDED)
    return [pulse for pulse in running if pulse.heard_at >= latest - silence_allowed(pulse.beat.every)]


def find_stall(
    pulses: Sequence[ReceivedHeartbeat], heard_since: float, now: float, patience: StallLimits
) -> Stall | None:
    """`pulses` are one launch's. The server has been hearing from the job without a break since `heard_since`."""
    allowed = silence_allowed(pulses[0].beat.every)
    latest = max(pulse.heard_at for pulse in pulses)
    if cut_off := [pulse for pulse in pulses if pulse.beat.phase is RankPhase.CUT_OFF]:
        if latest < now - allowed:
            return _after_the_end(pulses, cut_off, heard_since)
        latest = now
    if not (live := still_heard(pulses, latest)):
        return None
    phases = {pulse.beat.phase for pulse in live}
    # When the others have left, one rank may still be writing results.
    if any(one.beat.phase is RankPhase.FINISHED for one in pulses) and phases.isdisjoint(
        [RankPhase.STEP, RankPhase.WAITING]
    ):
        return None
    idle, since = min(pulse.beat.idle for pulse in live), max(pulse.moved_at for pulse in live)
    if idle < threshold_of([pulse for pulse in pulses if pulse.heard_at >= since - allowed], patience):
        return None
    heard = {pulse.beat.rank for pulse in live}
    silent = {one.beat.rank for one in pulses if one.beat.phase not in ENDED and one.beat.rank not in heard}
    if silent and latest - heard_since < allowed:
        return None  # they have not had their turn since the server came back
    stood = Counter(pulse.beat.step for pulse in live).most_common(1)[0][0]
    where = "in starting up" if phases == {RankPhase.STARTUP} else f"at step {stood or 0}"
    alarm = Alarm(AlarmKind.STALL, since, f"Training has stood still {where} for at least {format_duration(idle)}")
    judged = (_as_silent(pulse, since, allowed) if pulse.beat.rank in silent else pulse for pulse in pulses)
    return Stall(alarm, [pulse for pulse in judged if pulse])


def threshold_of(pulses: Sequence[ReceivedHeartbeat], patience: StallLimits) -> float:
    usual = pulses[0].beat.stall_seconds or patience.usual
    slowest = max((own + wait for pulse in pulses for own, wait in pulse.beat.samples[-3:]), default=0)
    is_long = any(pulse.beat.phase in LONG_PHASES for pulse in pulses)
    return max(usual, STEPS_TOLERATED * slowest, patience.long if is_long else 0)


def _as_silent(pulse: ReceivedHeartbeat, since: float, allowed: float) -> ReceivedHeartbeat | None:
    """A rank that the job went on without has only lost the server. One that outlived the stall is a victim."""
    if pulse.heard_at < since - allowed:
        return None
    if pulse.heard_at > since + allowed:
        return pulse
    return structs.replace(pulse, silent=True)


def _after_the_end(
    pulses: Sequence[ReceivedHeartbeat], cut_off: Sequence[ReceivedHeartbeat], heard_since: float
) -> Stall | None:
    """Collectives failed, and nobody is left. Launchers kill at the first failure, so silence counts only if rare."""
    others = [pulse for pulse in pulses if pulse.beat.phase is not RankPhase.CUT_OFF]
    nodes = {pulse.beat.node for pulse in others}
    is_a_node = len(nodes) == 1 and all(pulse.beat.node not in nodes for pulse in cut_off)
    if len(pulses) < pulses[0].beat.world or any(pulse.beat.phase in ENDED for pulse in others):
        return None  # a rank that failed by itself says why in the job's output
    since, allowed = max(pulse.moved_at for pulse in cut_off), silence_allowed(pulses[0].beat.every)
    if (len(others) > 1 and not is_a_node) or any(one.heard_at < max(since - allowed, heard_since) for one in others):
        return None
    alarm = Alarm(AlarmKind.STALL, since, f"The job's collectives failed at step {cut_off[0].beat.step or 0}")
    return Stall(alarm, [*cut_off, *(structs.replace(pulse, silent=True) for pulse in others)])


def check_silence(
    job: ProbedJob, launch: ProbedLaunch, pulses: Sequence[ReceivedHeartbeat], now: float, patience: StallLimits
) -> Alarm | None:
    """Call it at each look. `launch.silent_for` is None when there is no silence to keep watching."""
    threshold, allowed = threshold_of(pulses, patience), silence_allowed(pulses[0].beat.every)
    since_last_look, launch.looked_at = now - max(launch.looked_at, launch.heard_at), now
    if now - launch.heard_at <= allowed:
        launch.silent_for = now - launch.heard_at
        return None
    # When one rank has ended, the launcher kills the others.
    if any(pulse.beat.phase in ENDED for pulse in pulses) or _has_stopped(job, launch):
        launch.silent_for = None
        return None
    silent_for = launch.silent_for = (launch.silent_for or 0) + min(since_last_look, threshold / MIN_CHECKS)
    if silent_for < threshold:
        return None
    launch.silent_for = None
    if _all_senders_fell_silent(job, launch.heard_at, allowed):
        return None
    step = max(pulse.beat.step or 0 for pulse in pulses)
    finding = (
        f"All ranks fell silent at step {step}, and none has been heard for at least {format_duration(silent_for)}"
    )
    return Alarm(AlarmKind.SILENCE, launch.heard_at, finding)


def _has_stopped(job: ProbedJob, launch: ProbedLaunch) -> bool:
    """Whether the scheduler has ended or suspended the attempt that was last heard."""
    named = Q(job=job.job) | Q(parent_job__aliases__alias=job.job)
    begun = Attempt.objects.filter(named, cluster=job.cluster_id, start__lte=_moment(launch.heard_at))
    if (attempt := begun.order_by("start").last()) is None:
        return False
    if attempt.end:
        return attempt.end >= _moment(launch.began)  # or it was an earlier job with this id
    return attempt.state in ("SUSPENDED", "STOPPED") or attempt.record.outcome is not Outcome.RUNNING


def _all_senders_fell_silent(job: ProbedJob, since: float, allowed: float) -> bool:
    """If other jobs and collectors were last heard at the same time, it is the way to the server that is broken."""
    probe = ProbedJob.objects.exclude(pk=job.pk).aggregate(last=Max("heard_at"))["last"]
    feed = Feed.objects.aggregate(last=Max("last_contact"))["last"]
    return bool(abs(max(probe or 0, feed.timestamp() if feed else 0) - since) <= allowed)


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
