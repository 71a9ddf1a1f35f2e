"""Decides when a job's owner gets mail, by comparing the job's verdicts with what the owner has already been told."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta

import msgspec
from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.utils import timezone
from more_itertools import chunked, map_reduce
from msgspec.structs import replace

from attribution.enums import Outcome, SubDomain
from ingest.models import Attempt, Cluster
from ingest.outbox.claims import atomic
from ingest.readers.jobs.attempts import MAX_HOLD_TIME
from reliability.alerts.triggers import HEAD_START, WATCH_PERIOD
from reliability.causes import verdict_title
from reliability.models import AlertTarget, Message, NoticeAttempt, OwnerNotice, Verdict
from reliability.owners.advice import OwnerAdvice, advise_owner
from reliability.owners.messages import queue_owner_message
from reliability.owners.troubles import (
    WHILE_RUNNING,
    Assessment,
    Trouble,
    assess,
    assess_all,
    attempts_of_job,
    most_telling,
    whole_job,
)
from reliability.verdicts import NOT_A_FAULT

# The nodes' logs and the job's next attempt come a moment after a failure, and may change what there is to say.
SETTLE_TIME = timedelta(minutes=1)
# A stall or a slowdown may pass, or the job's own script may end it.
PATIENCE = timedelta(minutes=3)
MAX_WAIT = timedelta(minutes=15)  # for a verdict that keeps changing, and for the rest of an array
MAX_AGE = timedelta(days=1)  # a failure that is older when it is imported is history
WARN_AGAIN_AFTER = timedelta(days=1)
MAX_CORRECTIONS = 3
BATCH_SIZE = 500
FAULTS = [one.value for one in SubDomain if one not in NOT_A_FAULT]

_Assessed = Mapping[Attempt, Assessment]


def tell_owners(cluster_id: int) -> None:
    cluster, now = Cluster.objects.get(pk=cluster_id), timezone.now()
    # A target that names the cluster comes before one for all clusters.
    order = F("cluster").asc(nulls_last=True), "pk"
    targets = list(AlertTarget.objects.for_cluster(cluster).filter(mails_owners=True).order_by(*order))
    if cluster.simulated or not targets:
        return
    changed = {*_changed_attempts(cluster, now), *(pk for one in targets for pk in _new_attempts(cluster, one, now))}
    for batch in chunked(sorted(changed), BATCH_SIZE):
        with atomic():
            _note_changes(cluster, batch, now)
    for notice in cluster.owner_notices.filter(due_at__lte=now).order_by("due_at", "pk")[:BATCH_SIZE]:
        with atomic():
            _settle(notice, targets, now)


def recent_faults(cluster: Cluster, earliest: datetime, now: datetime) -> QuerySet[Verdict]:
    """Of the attempts that have ended since then, those that failed or had a fault."""
    verdicts = Verdict.objects.filter(cluster=cluster, when__range=(earliest, now + HEAD_START))
    # Put this way, the query uses the index of verdicts by sub-domain.
    some_fault = verdicts.exclude(sub_domain=SubDomain.NONE).filter(sub_domain__in=[*FAULTS, SubDomain.SCHEDULER])
    has_failed = ~Q(sub_domain=SubDomain.SCHEDULER) | Q(attempt__outcome=Outcome.FAILED)
    return some_fault.filter(has_failed, attempt__end__isnull=False)


def _new_attempts(cluster: Cluster, target: AlertTarget, now: datetime) -> Iterator[int]:
    earliest = max(target.owners_since, cluster.created_at, now - MAX_AGE)
    # An imported record may say "running" of a job that ended long ago.
    is_live = Q(fault_time__gte=earliest) | Q(attempt__parent_job__progress__seen_at__gte=now - MAX_WAIT)
    running = Verdict.objects.filter(
        is_live, Q(sub_domain__in=FAULTS) | Q(is_slowdown=True), cluster=cluster, attempt__outcome=Outcome.RUNNING
    )
    is_new = ~Exists(NoticeAttempt.objects.filter(pk=OuterRef("pk")))
    wanted = target.job_filter & ~Q(user="")
    if target.sub_domains:
        wanted &= Q(sub_domain__in=target.sub_domains)
    for verdicts in (recent_faults(cluster, earliest, now), running):
        yield from verdicts.filter(wanted, is_new).values_list("pk", flat=True)


def _changed_attempts(cluster: Cluster, now: datetime) -> list[int]:
    watched = NoticeAttempt.objects.filter(Q(watch_until=None) | Q(watch_until__gt=now), notice__cluster=cluster)
    return list(watched.exclude(version=F("attempt__verdict__version")).values_list("pk", flat=True))


def _note_changes(cluster: Cluster, attempt_ids: Sequence[int], now: datetime) -> None:
    """Each change puts its notice off a little, so that changes which come together make one message."""
    attempts = Attempt.objects.filter(pk__among=attempt_ids).select_related("verdict").defer("record_json")
    rows = NoticeAttempt.objects.in_bulk(attempt_ids)
    for (job, user), of_job in map_reduce(attempts, lambda one: (whole_job(one.job), one.user)).items():
        notice = _notice_of(cluster, job, user, [rows[one.pk].notice_id for one in of_job if one.pk in rows], now)
        for attempt in of_job:
            found, row = assess(attempt), rows.get(attempt.pk) or NoticeAttempt(attempt=attempt)
            if row.seen != (seen := msgspec.json.decode(msgspec.json.encode(found))):
                delay = PATIENCE if found.trouble in (Trouble.STALLED, Trouble.SLOWED) else SETTLE_TIME
                notice.waiting_since = notice.waiting_since or now
                notice.due_at = min(now + delay, notice.waiting_since + MAX_WAIT)
            row.notice, row.seen, row.version = notice, seen, attempt.verdict.version
            row.watch_until = None if found.running else attempt.when + WATCH_PERIOD
            row.save(force_insert=attempt.pk not in rows)
        notice.updated_at = now
        notice.save()


def _notice_of(cluster: Cluster, job: str, user: str, known: Sequence[int], now: datetime) -> OwnerNotice:
    """An old notice under the same id is of another job, since Slurm reuses ids."""
    same = cluster.owner_notices.filter(Q(updated_at__gt=now - MAX_HOLD_TIME) | Q(pk__in=known), job=job, user=user)
    return same.last() or cluster.owner_notices.create(job=job, user=user, updated_at=now)


def _settle(notice: OwnerNotice, targets: Sequence[AlertTarget], now: datetime) -> None:
    assessed = assess_all(attempts_of_job(notice.cluster.attempts.all(), notice.job, notice.user, notice.updated_at))
    is_array = any(attempt.job != notice.job for attempt in assessed)
    may_grow = is_array and any(found.running for found in assessed.values())
    is_sending = notice.messages.filter(status=Message.Status.WAITING).exists()
    if is_sending or (may_grow and now < (notice.waiting_since or now) + MAX_WAIT):
        notice.due_at = now + SETTLE_TIME
    else:
        notice.waiting_since = notice.due_at = None
        by_id = {row.pk: row for row in notice.attempts.select_related("message").defer("message__advice")}
        rows = {attempt: by_id[attempt.pk] for attempt in assessed if attempt.pk in by_id}
        if target := _target_for(list(rows), targets):
            _send_correction(notice, target, rows, assessed)
            _send_news(notice, target, rows, assessed, is_array=is_array)
    notice.save()


def _target_for(attempts: Sequence[Attempt], targets: Sequence[AlertTarget]) -> AlertTarget | None:
    """Only the first target that fits carries the mail, so an owner never hears twice."""
    verdicts = Verdict.objects.filter(pk__among=[attempt.pk for attempt in attempts])
    fitting = [target for target in targets if verdicts.filter(target.job_filter).exists()]
    by_sub_domain = (one for one in fitting if not one.sub_domains or verdicts.filter(sub_domain__in=one.sub_domains))
    # A corrected verdict may have left the target's sub-domains.
    return next(by_sub_domain, fitting[0] if fitting else None)


def _send_correction(
    notice: OwnerNotice, target: AlertTarget, rows: Mapping[Attempt, NoticeAttempt], assessed: _Assessed
) -> None:
    wrong = {
        attempt: told
        for attempt, row in rows.items()
        if (told := _told(row)) and _has_arrived(row) and assessed[attempt].corrects(told)
    }
    if not wrong or notice.corrections >= MAX_CORRECTIONS:
        return
    notice.corrections += 1
    attempt = most_telling({one: assessed[one] for one in wrong})
    advice = replace(advise_owner(attempt, assessed), correction=_what_was_said(wrong[attempt], assessed[attempt]))
    if notice.corrections == MAX_CORRECTIONS:
        advice = replace(advice, note="This is the last correction for this job. Its page stays up to date.")
    _send(notice, target, advice, {rows[one]: assessed[one] for one in wrong})


def _what_was_said(told: Assessment, found: Assessment) -> str:
    if told.trouble in WHILE_RUNNING and not found.continues(told):
        return "The trouble that our last message warned of has passed. There is no need to cancel the job."
    return f"This replaces our earlier verdict, which was: {verdict_title(told.sub_domain, told.cause)}."


def _send_news(
    notice: OwnerNotice,
    target: AlertTarget,
    rows: Mapping[Attempt, NoticeAttempt],
    assessed: _Assessed,
    *,
    is_array: bool,
) -> None:
    if not (news := (_news_of_array if is_array else _news_of_job)(notice, rows, assessed)):
        return
    advice = advise_owner(most_telling(news), assessed)
    if is_array:
        advice = replace(advice, note="Tasks that fail later send no more mail. The page lists them.")
    if _send(notice, target, advice, {rows[attempt]: found for attempt, found in news.items()}):
        notice.told = sorted({*notice.told, *(found.trouble for found in news.values())})


def _news_of_job(notice: OwnerNotice, rows: Mapping[Attempt, NoticeAttempt], assessed: _Assessed) -> _Assessed:
    """A job gets one message for each kind of trouble, however many of its attempts have it."""
    told = {attempt: one for attempt, row in rows.items() if (one := _told(row))}
    attempt = most_telling({one: assessed[one] for one in rows})
    found = assessed[attempt]
    if not found.trouble or any(one.number > attempt.number for one in told):
        return {}
    if attempt in told and found.continues(told[attempt]):
        return {}
    heard = {one: what for one, what in told.items() if _has_arrived(rows[one])}
    # A stall that was mailed, and then ended in a requeue, has had the message for that too.
    known = {*notice.told, *(assessed[one].trouble for one, what in heard.items() if assessed[one].continues(what))}
    if found.trouble not in known:
        return {attempt: found}
    if found.trouble is Trouble.FAILED:
        is_new = all(what.cause != found.cause for what in heard.values() if what.trouble is not Trouble.INTERRUPTED)
    else:
        lately = notice.messages.filter(created_at__gt=timezone.now() - WARN_AGAIN_AFTER)
        is_new = found.trouble in WHILE_RUNNING and not lately.exists()
    return {attempt: found} if is_new else {}


def _news_of_array(notice: OwnerNotice, rows: Mapping[Attempt, NoticeAttempt], assessed: _Assessed) -> _Assessed:
    """Nothing follows the message about an array's failures. Before that, it may get one warning."""
    if Trouble.FAILED in notice.told:
        return {}
    untold = {
        attempt: found
        for attempt, row in rows.items()
        if (found := assessed[attempt]).trouble and not found.requeued
        if not ((told := _told(row)) and found.continues(told))
    }
    has_failed = any(found.trouble is Trouble.FAILED for found in untold.values())
    return untold if has_failed or not notice.told else {}


def _send(
    notice: OwnerNotice, target: AlertTarget, advice: OwnerAdvice, rows: Mapping[NoticeAttempt, Assessment]
) -> bool:
    """False if the message is withheld."""
    message = queue_owner_message(notice, target, advice)
    for row, found in rows.items():
        # After an all-clear, the attempt's next trouble is news again.
        is_over = bool(advice.correction) and (told := _told(row)) is not None and not found.continues(told)
        row.told, row.message = None if is_over else msgspec.to_builtins(found), message
    NoticeAttempt.objects.bulk_update(rows, ["told", "message"], BATCH_SIZE)
    return message.status == Message.Status.WAITING


def _told(row: NoticeAttempt) -> Assessment | None:
    return msgspec.convert(row.told, Assessment) if row.told else None


def _has_arrived(row: NoticeAttempt) -> bool:
    return row.message is not None and row.message.status in (Message.Status.SENT, Message.Status.WAITING)
