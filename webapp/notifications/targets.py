"""Checking an alert target, and sending to it. Apprise is slow to import, so these functions import it when called."""

from typing import TYPE_CHECKING

from django.core.exceptions import ValidationError

from reliability.alerts.deliveries import record_try
from reliability.models import AlertTarget

if TYPE_CHECKING:
    from webapp.notifications.services import Notification


def service_at(url: str) -> str:
    """The name of the URL's service. Raises ValidationError if a target may not use the URL."""
    from webapp.notifications.services import service_of

    return service_of(url)


def check_purpose(target: AlertTarget) -> None:
    """Raises ValidationError, by field, if the target is sent nothing or cannot carry the mail to owners."""
    from webapp.notifications.services import is_mail_server

    if not (target.events or target.mails_owners):
        raise ValidationError({"events": "Choose something to send, or switch on the mail to owners."})
    if target.mails_owners and target.cluster and target.cluster.simulated and target.on:
        raise ValidationError({"cluster": "The users of a simulated cluster do not exist, so they get no mail."})
    if target.mails_owners and target.on and not is_mail_server(target.url):
        raise ValidationError({"mails_owners": "Mail to owners needs a URL that starts with mailtos:// or mailto://."})


def deliver(target: AlertTarget, notification: "Notification") -> str:
    """Return the error, or an empty string on success. The target's status shows it until the next delivery."""
    from webapp.notifications.services import send

    record_try(target, error := send(target.url, notification))
    return error


def send_trial(target: AlertTarget) -> str:
    """Send a test message now. Return the error, or an empty string on success."""
    from webapp.notifications.content import trial_notification

    return deliver(target, trial_notification(target))
