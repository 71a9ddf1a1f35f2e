"""The server's side of `firstfault run`: the verdict that a job may read, and the record of what it did."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta

from django.utils import timezone
from msgspec import Struct, structs

from attribution.diagnosis import Recovery, ResumePoint
from attribution.enums import INFRASTRUCTURE, Outcome, SubDomain
from attribution.hostlist import fold_hosts
from attribution.ranks.traces import AlarmKind
from ingest.locks import lock_keys
from ingest.models import Attempt, JobProgress
from ingest.outbox.claims import atomic
from ingest.restarts.messages import Advice, AttemptKey, AttemptStatus, RestartStep, StepKind, checkpoint_words
from reliability import audit
from reliability.causes import cause_title
from reliability.incidents.advice import current_advice
from reliability.metrics.intervals import utc_datetime
from reliability.models import AuditEntry, ProbedJob
from reliability.probes.state import ProbeState, state_of
from reliability.verdicts import nodes_at_fault

ACTION_PREFIX = "restart."
# Slurm never starts a job again this soon.
START_TOLERANCE = timedelta(seconds=5)
MAX_SUMMARY_PART = 300


class JobActor(Struct, frozen=True):
    """A job, as the audit trail names it."""

    job: str
    key: str  # its token's

    def __str__(self) -> str:
        return f"Job {self.job}"


class RecordedStep(Struct, frozen=True):
    time: datetime
    kind: StepKind
    summary: str
    reason: str  # in the job's own words


def attempt_for_token(cluster_id: int, job: str, issued: datetime, key: AttemptKey) -> Attempt | None:
    """Slurm reuses ids, so a token serves only the user whose job had the id when the token was issued."""
    attempts = Attempt.objects.filter(cluster_id=cluster_id, provisional=False, start__isnull=False)
    related = attempts.select_related("diagnosis", "verdict", "parent_job")
    # An array's task has its token under its raw id.
    known = sorted(
        {*related.filter(job=job), *related.filter(parent_job__aliases__alias=job)}, key=lambda one: one.start or issued
    )
    owner = next((one.user for one in known if one.end is None or one.end >= issued - START_TOLERANCE), None)
    return next((one for one in reversed(known) if one.user == owner and _has_key(one, key)), None)


def _has_key(attempt: Attempt, key: AttemptKey) -> bool:
    began = utc_datetime(key.began)
    if attempt.start is None or attempt.start > max(began, utc_datetime(key.scheduled or 0)) + START_TOLERANCE:
        return False
    if key.scheduled is None:
        return attempt.end is None or attempt.end >= began
    return attempt.start >= utc_datetime(key.scheduled) - START_TOLERANCE


def status_of_attempt(attempt: Attempt, token_job: str) -> AttemptStatus:
    if not (attempt.diagnosis and hasattr(attempt, "verdict")):
        return AttemptStatus()
    probed = ProbedJob.objects.filter(cluster_id=attempt.cluster_id, job=token_job).first()
    probe = state_of(probed or ProbedJob())
    if attempt.outcome == Outcome.RUNNING:
        return AttemptStatus(stalled_seconds=_stalled_seconds(attempt, probe))
    verdict = attempt.verdict
    advice = Advice.of(current_advice(verdict, attempt.diagnosis.answer))
    recovery = advice.recovery
    if verdict.overridden:
        sub_domain = SubDomain(verdict.sub_domain)
        retry = True if sub_domain in INFRASTRUCTURE else False if sub_domain is SubDomain.APPLICATION else None
        recovery = Recovery(
            retry=retry,
            exclude=tuple(nodes_at_fault(verdict, attempt.diagnosis.body)),
            resume_from=recovery.resume_from,
        )
        summary = f"A reviewer set the cause to: {cause_title(verdict.cause)}."
        advice = structs.replace(advice, summary=summary, root_line="")
    if probe.good and any(map(probe.is_current, probe.corruption)):
        recovery = structs.replace(recovery, resume_from=ResumePoint(probe.good.step, probe.good.name or None))
    return AttemptStatus(structs.replace(advice, sub_domain=SubDomain(verdict.sub_domain), recovery=recovery))


def _stalled_seconds(attempt: Attempt, probe: ProbeState) -> float:
    """A stall that began before this attempt is the last one's. Silent probes may only have lost the server."""
    start, spans = attempt.start.timestamp() if attempt.start else 0, [0.0]
    progress = JobProgress.objects.filter(job_id=attempt.parent_job_id).first()
    if progress and progress.as_of and progress.silent_since.timestamp() > start and attempt.sub_domain != "none":
        spans.append((progress.as_of - progress.silent_since).total_seconds())
    if probe.stall and probe.stall.concern is AlarmKind.STALL and probe.stall.since > start:
        spans.append(probe.launch.heard_at - probe.stall.since)
    return max(spans)


def record_step(actor: JobActor, attempt: Attempt, step: RestartStep) -> None:
    """It is only a record, and changes no verdict or node. An attempt keeps one step of each kind."""
    action = ACTION_PREFIX + step.kind
    with atomic():
        lock_keys(attempt.cluster_id, "restart step", [attempt.job])
        if not attempt.audit.filter(action=action).exists():
            entry = audit.entry(actor, action, _summary(attempt, step), reason=step.reason, attempt=attempt)
            entry.at = min(max(utc_datetime(step.time), attempt.start or entry.at), timezone.now())
            entry.save()


def steps_of(attempt_ids: Collection[int]) -> dict[int, list[RecordedStep]]:
    entries = AuditEntry.objects.filter(attempt__among=attempt_ids, action__startswith=ACTION_PREFIX)
    steps = defaultdict(list)
    for entry in entries.order_by("at", "pk"):
        kind = StepKind(entry.action.removeprefix(ACTION_PREFIX))
        steps[entry.attempt_id or 0].append(RecordedStep(entry.at, kind, entry.summary, entry.reason))
    return dict(steps)


def why_not_restarted(attempt: Attempt) -> str:
    """Empty unless `firstfault run` gave up. The reason's second line repeats the verdict."""
    entry = attempt.audit.filter(action=ACTION_PREFIX + StepKind.STOPPED).first()
    return entry.reason.partition("\n")[0] if entry else ""


def _summary(attempt: Attempt, step: RestartStep) -> str:
    job = f"job {attempt.job}"
    without = f" without {fold_hosts(step.exclude)[:MAX_SUMMARY_PART]}" if step.exclude else ""
    point = audit.clean_text(checkpoint_words(step.resume_from))[:MAX_SUMMARY_PART] if step.resume_from else ""
    return {
        StepKind.ENDED_STALL: f"Ended the stalled command of {job}.",
        StepKind.REQUEUED: f"Requeued {job}{without}.",
        StepKind.ASKED_FOR_RETRY: f"Asked for {job} to be run again{without}.",
        StepKind.RESUMED: f"Started {job} again"
        + (f", and pointed it to {point}." if point else ", with no checkpoint known."),
        StepKind.STOPPED: f"Did not restart {job}." + (f" It can resume from {point}." if point else ""),
    }[step.kind]
