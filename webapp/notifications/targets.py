"""What the page and the API ask about a target. Apprise is slow to import, so it is loaded only when one does."""

from reliability.models import AlertTarget


def service_at(url: str) -> str:
    """Raises ValidationError for a URL that may not be a target's."""
    from webapp.notifications.services import service_of

    return service_of(url)


def send_trial(target: AlertTarget) -> str:
    """Send a test message at once. Why it was not delivered, or nothing if it was."""
    from webapp.notifications.content import trial_notification
    from webapp.notifications.services import send

    return send(target.url, trial_notification(target))
