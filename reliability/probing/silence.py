"""Whether a job's ranks have all fallen silent, as opposed to the job having ended or the server being cut off."""

from collections.abc import Sequence
from datetime import UTC, datetime

from django.db.models import Max, Q

from attribution.enums import Outcome
from attribution.ranks.traces import Alarm, AlarmKind
from attribution.times import format_duration
from ingest.models import Attempt, Feed
from ingest.readers.ranks.heartbeats import ENDED, ReceivedHeartbeat
from reliability.models import ProbedJob
from reliability.probing.memory import Launch
from reliability.probing.stalls import Patience, silence_allowed, threshold_of

# The server was away for any longer gap between two looks, and could have heard nothing in it.
FEWEST_LOOKS = 3


def watch_silence(
    job: ProbedJob, launch: Launch, pulses: Sequence[ReceivedHeartbeat], now: float, patience: Patience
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
    silent_for = launch.silent_for = (launch.silent_for or 0) + min(since_last_look, threshold / FEWEST_LOOKS)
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


def _has_stopped(job: ProbedJob, launch: Launch) -> bool:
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
