"""The Celery task that delivers alerts and reports."""

from ingest.outbox.task import MAX_RETRIES, outbox_task
from reliability.alerts.deliveries import RETRY_DELAYS, record_delivery
from reliability.models import Message


@outbox_task(max_retries=len(RETRY_DELAYS) + MAX_RETRIES, soft_time_limit=300, time_limit=360)
def send_message(_cluster_id: int, message_ids: list[int]) -> None:
    """If the worker dies between the delivery and its record, the message goes again: better twice than never."""
    # Apprise is slow to import, and most processes that run tasks never send.
    from webapp.notifications.content import alerts_notification, report_notification
    from webapp.notifications.targets import deliver

    waiting = Message.objects.filter(pk__in=message_ids, status=Message.Status.WAITING)
    if not (message := waiting.select_related("target", "cluster", "report").first()):
        return
    if not (notification := report_notification(message.report) if message.report else alerts_notification(message)):
        waiting.delete()
        return
    error = deliver(message.target, notification) if message.target.on else "The target was switched off."
    if delay := record_delivery(message, notification.title, error, for_good=not message.target.on):
        raise send_message.retry(countdown=delay.total_seconds())
