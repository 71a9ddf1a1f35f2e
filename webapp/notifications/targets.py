"""Checking an alert target, and sending to it. Apprise is slow to import, so these functions import it when called."""

from typing import TYPE_CHECKING

from reliability.alerts.deliveries import record_try
from reliability.models import AlertTarget

if TYPE_CHECKING:
    from webapp.notifications.services import Notification


def service_at(url: str) -> str:
    """The name of the URL's service. Raises ValidationError if a target may not use the URL."""
    from webapp.notifications.services import service_of

    return service_of(url)


def deliver(target: AlertTarget, notification: "Notification") -> str:
    """Return the error, or an empty string on success. The target's status shows it until the next delivery."""
    from webapp.notifications.services import send

    record_try(target, error := send(target.url, notification))
    return error


def send_trial(target: AlertTarget) -> str:
    """Send a test message now. Return the error, or an empty string on success."""
    from webapp.notifications.content import trial_notification

    return deliver(target, trial_notification(target))
