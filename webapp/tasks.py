"""The Celery task that delivers alerts, reports and mail to jobs' owners."""

from ingest.outbox.task import MAX_RETRIES, outbox_task
from reliability.alerts.deliveries import RETRY_DELAYS, record_delivery
from reliability.models import Message
from reliability.owners.messages import audit_outcome


@outbox_task(max_retries=len(RETRY_DELAYS) + MAX_RETRIES, soft_time_limit=300, time_limit=360)
def send_message(_cluster_id: int, message_ids: list[int]) -> None:
    """If the worker dies between the delivery and its record, the message goes again: better twice than never."""
    # Apprise is slow to import, and most processes that run tasks never send.
    from webapp.notifications.content import notification_of
    from webapp.notifications.targets import deliver

    waiting = Message.objects.filter(pk__in=message_ids, status=Message.Status.WAITING)
    if not (message := waiting.select_related("target", "cluster", "report").first()):
        return
    if not (notification := notification_of(message)):
        waiting.delete()
        return
    is_on = message.target.on and (message.target.mails_owners or not message.notice_id)
    error = deliver(message.target, notification) if is_on else "The target was switched off."
    delay = record_delivery(message, notification.title, error, for_good=not is_on)
    if message.notice_id and not delay:
        message.refresh_from_db()
        audit_outcome(message)
    if delay:
        raise send_message.retry(countdown=delay.total_seconds())
