"""Checking and testing an alert target. Apprise is slow to import, so these functions import it when called."""

from reliability.models import AlertTarget


def service_at(url: str) -> str:
    """The name of the URL's service. Raises ValidationError if a target may not use the URL."""
    from webapp.notifications.services import service_of

    return service_of(url)


def send_trial(target: AlertTarget) -> str:
    """Send a test message now. Return the error, or an empty string on success."""
    from webapp.notifications.content import trial_notification
    from webapp.notifications.services import send

    return send(target.url, trial_notification(target))
