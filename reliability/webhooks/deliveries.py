"""The queue of events for each webhook: sending, retries, and Resend."""

import random
import uuid
from collections.abc import Iterable
from datetime import datetime, timedelta
from http import HTTPStatus
from typing import Any

import msgspec
from django.db.models import Min, Q, QuerySet
from django.utils import timezone

from ingest.locks import lock_rows
from ingest.models import OutboxEntry, Queue
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from reliability import audit
from reliability.audit import Actor
from reliability.models import EventType, Webhook, WebhookDelivery
from reliability.review.validation import ConflictError
from reliability.webhooks.events import AttemptEvent, EventAttempt, EventIncident, IncidentEvent, TrialEvent, title_of
from reliability.webhooks.sending import TIMEOUT_SECONDS, Answer, asks_for_rest, post_event

TASK = "reliability.tasks.send_events"
# The convention's schedule, which takes a little over three days. Each delay is up to a tenth longer.
RETRY_DELAYS = [
    timedelta(seconds=5),
    *(timedelta(minutes=minutes) for minutes in (5, 30)),
    *(timedelta(hours=hours) for hours in (2, 5, 10, 14, 20, 24)),
]
JITTER = 0.1
FIRST_REST, LONGEST_REST = timedelta(seconds=5), timedelta(minutes=5)
LEASE = timedelta(seconds=3 * TIMEOUT_SECONDS)
TURN = timedelta(seconds=5)  # after this long with one webhook, the others come first
LOOK_AHEAD = timedelta(seconds=15)  # a later try is left to the next periodic run
DELIVERIES_KEPT = timedelta(days=30)
MAX_LOGGED_TRIES = 30
Status = WebhookDelivery.Status


class Try(msgspec.Struct):
    at: datetime
    status: int | None
    error: str
    seconds: float


def queue_event(
    webhooks: Iterable[Webhook],
    cluster_id: int,
    kind: EventType,
    data: EventAttempt | EventIncident,
    sequence: int,
    now: datetime,
) -> None:
    shape: Any = AttemptEvent if isinstance(data, EventAttempt) else IncidentEvent
    event = shape(version=1, id=_new_id(), type=kind.value, timestamp=now, sequence=sequence, data=data)
    same = {"event_id": event.id, "type": kind, "title": title_of(data), "body": msgspec.json.encode(event).decode()}
    for webhook in webhooks:
        if kind in webhook.events:
            webhook.deliveries.create(cluster_id=cluster_id, created_at=now, next_try_at=now, **same)


def wake_senders(cluster_id: int, webhooks: Iterable[Webhook]) -> None:
    """Put a task in the outbox for each of these that has a delivery due soon."""
    now = timezone.now()
    for webhook in webhooks:
        if not (due := webhook.deliveries.exclude(next_try_at=None).aggregate(at=Min("next_try_at"))["at"]):
            continue
        due = max(due, now, webhook.resting_until or now)
        is_free = not webhook.busy_until or webhook.busy_until <= now
        queued = OutboxEntry.objects.filter(queue=Queue.WEBHOOKS, ids=[webhook.pk], claim=None, due_at__lte=due)
        if is_free and due <= now + LOOK_AHEAD and not queued.exists():
            enqueue(TASK, cluster_id, [webhook.pk], not_before=due)


def send_events(cluster_id: int, webhook_id: int) -> None:
    """If the worker dies between a delivery and its record, the event goes again, under the same id."""
    row, started = Webhook.objects.filter(pk=webhook_id, on=True), timezone.now()
    if not row.filter(Q(busy_until=None) | Q(busy_until__lte=started)).update(busy_until=started + LEASE):
        return
    try:
        while (now := timezone.now()) < started + TURN:
            webhook = row.filter(Q(resting_until=None) | Q(resting_until__lte=now)).first()
            due = WebhookDelivery.objects.filter(webhook=webhook_id, next_try_at__lte=now)
            if not (webhook and (delivery := due.order_by("next_try_at", "pk").first())):
                break
            _record(webhook, delivery, post_event(webhook, delivery.event_id, delivery.body), now)
    finally:
        Webhook.objects.filter(pk=webhook_id, busy_until=started + LEASE).update(busy_until=None)
    wake_senders(cluster_id, row)


def send_trial(webhook: Webhook) -> str:
    """Send a test event now. Return the error, or an empty string on success."""
    event = TrialEvent(version=1, id=_new_id(), type="webhook.test", timestamp=timezone.now(), data={})
    error = post_event(webhook, event.id, msgspec.json.encode(event).decode()).error
    rested = {} if error else {"failures": 0, "away_since": None, "resting_until": None}
    Webhook.objects.filter(pk=webhook.pk).update(last_tried_at=event.timestamp, last_error=error, **rested)
    return error


def resend(actor: Actor, webhook: Webhook, deliveries: QuerySet[WebhookDelivery]) -> int:
    """Send these of the webhook's deliveries now, with all their retries again. Returns how many there are."""
    with atomic():
        if not lock_rows(row := Webhook.objects.filter(pk=webhook.pk, on=True)):
            raise ConflictError(f"The webhook {webhook} is switched off. Switch it on first.")
        if not (cluster_id := deliveries.values_list("cluster", flat=True).first()):
            return 0
        count = deliveries.update(status=Status.WAITING, next_try_at=timezone.now(), failures=0)
        row.update(failures=0, resting_until=None)
        events = "an event" if count == 1 else f"{count:,} events"
        audit.record(actor, "webhooks.resent", f"Resent {events} to the webhook {webhook}.")
        wake_senders(cluster_id, row)
    return count


def give_up(webhook: Webhook, why: str) -> None:
    """On all that waits for a webhook which has been switched off."""
    webhook.deliveries.exclude(next_try_at=None).update(status=Status.FAILED, next_try_at=None, error=why)


def tries_of(delivery: WebhookDelivery) -> list[Try]:
    return msgspec.convert(delivery.tries, list[Try])


def _new_id() -> str:
    return f"evt_{uuid.uuid4().hex}"


def _record(used: Webhook, sent: WebhookDelivery, answer: Answer, began: datetime) -> None:
    """Both rows are read again, since an admin may have changed them while the request was under way."""
    with atomic():
        webhook = Webhook.objects.select_for_update(no_key=True).filter(pk=used.pk).first()
        if not (webhook and (delivery := webhook.deliveries.filter(pk=sent.pk).first())):
            return
        now = timezone.now()
        made = Try(began, answer.status, answer.error, round((now - began).total_seconds(), 3))
        delivery.tries = [*delivery.tries, msgspec.to_builtins(made)][-MAX_LOGGED_TRIES:]
        is_current = (webhook.url, webhook.secret, delivery.next_try_at) == (used.url, used.secret, sent.next_try_at)
        if not answer.error:
            delivery.status, delivery.next_try_at, delivery.error = Status.DELIVERED, None, ""
        elif is_current:
            _schedule_retry(delivery, answer, now)
        delivery.save()
        if is_current:
            _note_health(webhook, answer, now)


def _schedule_retry(delivery: WebhookDelivery, answer: Answer, now: datetime) -> None:
    delivery.failures, delivery.error = delivery.failures + 1, answer.error
    if delivery.failures > len(RETRY_DELAYS) or answer.status == HTTPStatus.GONE:
        delivery.status, delivery.next_try_at = Status.FAILED, None
    else:
        delay = RETRY_DELAYS[delivery.failures - 1] * random.uniform(1, 1 + JITTER)
        delivery.next_try_at = now + max(delay, timedelta(seconds=answer.retry_after))


def _note_health(webhook: Webhook, answer: Answer, now: datetime) -> None:
    webhook.last_tried_at, webhook.last_error = now, answer.error
    if asks_for_rest(answer):
        rest = min(FIRST_REST * 2 ** min(webhook.failures, 10), LONGEST_REST)
        webhook.failures, webhook.away_since = webhook.failures + 1, webhook.away_since or now
        webhook.resting_until = now + max(rest, timedelta(seconds=answer.retry_after))
    else:
        webhook.failures, webhook.away_since, webhook.resting_until = 0, None, None
    if answer.status == HTTPStatus.GONE:
        webhook.off_because = "Its receiver answered 410 Gone, which asks for no more events."
    elif webhook.away_since and now - webhook.away_since >= sum(RETRY_DELAYS, timedelta()):
        webhook.off_because = "Its receiver was away or overloaded for three days."
    if webhook.off_because:
        webhook.on = False
        give_up(webhook, f"The webhook was switched off. {webhook.off_because}")
        audit.record(None, "webhooks.switched_off", f"Switched off the webhook {webhook}.", reason=webhook.off_because)
    webhook.save()
