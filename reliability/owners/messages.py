"""Mail to a job's owner as it enters the queue of messages: its address, the cap, and the audit trail."""

from datetime import timedelta

import msgspec
from django.db.models import QuerySet
from django.utils import timezone
from msgspec.structs import replace

from ingest.database_text import storable_json
from ingest.models import Attempt
from ingest.outbox.entries import enqueue
from ingest.readers.jobs.attempts import MAX_HOLD_TIME
from reliability import audit
from reliability.models import AlertTarget, Message, OwnerNotice
from reliability.owners.addresses import NoAddressError, address_of
from reliability.owners.advice import OwnerAdvice
from reliability.owners.troubles import whole_job

CAP_PERIOD = timedelta(hours=1)


def queue_owner_message(notice: OwnerNotice, target: AlertTarget, advice: OwnerAdvice) -> Message:
    """A message that may not go is kept, with the reason. A correction is never held back by the cap."""
    try:
        address = address_of(notice.user, target.address_pattern)
    except NoAddressError as error:
        return withhold(notice, target, advice, str(error))
    recent = target.messages.filter(notice__user=notice.user, created_at__gt=timezone.now() - CAP_PERIOD)
    room = target.max_per_owner - recent.exclude(status=Message.Status.WITHHELD).count()
    if room <= 0 and not advice.correction:
        return withhold(notice, target, advice, f"This user has reached the cap of {target.max_per_owner} an hour.")
    if room == 1:
        capped = "You have reached the cap on mail, so jobs that fail within the next hour may send none."
        advice = replace(advice, note=f"{advice.note} {capped}".strip())
    message = _save(notice, target, advice, address=address)
    enqueue("webapp.tasks.send_message", notice.cluster_id, [message.pk])
    return message


def withhold(notice: OwnerNotice, target: AlertTarget, advice: OwnerAdvice, reason: str) -> Message:
    message = _save(notice, target, advice, status=Message.Status.WITHHELD, error=reason)
    audit_outcome(message)
    return message


def advice_in(message: Message) -> OwnerAdvice:
    return msgspec.convert(message.advice, OwnerAdvice)


def messages_about(attempt: Attempt) -> QuerySet[Message]:
    """The mail to the owner of its whole job, oldest first."""
    notices = OwnerNotice.objects.filter(cluster=attempt.cluster_id, job=whole_job(attempt.job), user=attempt.user)
    same_job = notices.filter(attempts__attempt__account=attempt.account, updated_at__gte=attempt.when - MAX_HOLD_TIME)
    return Message.objects.filter(notice__in=same_job).order_by("pk")


def audit_outcome(message: Message) -> None:
    """Call it once, when the message has been sent, withheld or given up."""
    advice, is_sent = advice_in(message), message.status == Message.Status.SENT
    audit.record(
        None,
        "owners.mailed" if is_sent else "owners.not_mailed",
        f"{'Mailed' if is_sent else 'Did not mail'} {advice.user}: “{advice.subject}”.",
        reason=message.error,
        attempt=Attempt.objects.filter(pk=advice.attempt).first(),
        cluster_id=message.cluster_id,
    )


def _save(notice: OwnerNotice, target: AlertTarget, advice: OwnerAdvice, **fields: str) -> Message:
    return notice.messages.create(
        target=target,
        cluster=notice.cluster,
        advice=storable_json(advice),
        title=f"[{notice.cluster.name}] {advice.subject}",
        created_at=timezone.now(),
        **fields,
    )
