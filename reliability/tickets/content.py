"""What a tracker is sent: a ticket's title and body, and its comments."""

import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from django.conf import settings

from attribution.masking import sanitize
from reliability.causes import verdict_title
from reliability.incidents.advice import update_actions
from reliability.models import Incident
from reliability.tickets.details import details_of
from reliability.tickets.markup import MAX_TICKET_LENGTH, SIZE_LIMITS, ParagraphBlock, length_in_jira, outline
from reliability.trackers.client import TrackerClient

MAX_TITLE_LENGTH = 255  # Jira's and GitLab's limit; GitHub's is 256
MAX_PARAGRAPH_LENGTH = 1000  # in a comment


def title_of(incident: Incident, client: TrackerClient) -> str:
    title = client.write_title(" ".join(sanitize(f"{incident.cluster.name}: {incident.title}").split()))
    if length_in_jira(title) <= MAX_TITLE_LENGTH:
        return title
    return title.encode("utf-16-le")[: 2 * (MAX_TITLE_LENGTH - 1)].decode("utf-16-le", errors="ignore") + "…"


def body_of(incident: Incident, reference: str, client: TrackerClient) -> Any:
    """It fits Jira's limit, which is the lowest of the trackers'."""
    update_actions([incident])
    details = details_of(incident)
    url = settings.BASE_URL and quote(f"{settings.BASE_URL}/incidents/{incident.pk}/", safe=":/%[]")
    for limit in SIZE_LIMITS:
        body = client.write([*outline(incident, details, url, limit), _signature(reference)])
        if length_in_jira(body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)) <= MAX_TICKET_LENGTH:
            break
    return body


def comment_of(paragraphs: Sequence[str], reference: str, client: TrackerClient) -> Any:
    texts = (sanitize(paragraph)[:MAX_PARAGRAPH_LENGTH] for paragraph in paragraphs)
    return client.write([*map(ParagraphBlock, texts), _signature(reference)])


def verdict_of(incident: Incident) -> str:
    place = incident.component or incident.node_list
    return verdict_title(incident.sub_domain, incident.cause) + (f", on {place}" if place else "")


def changed_verdict(incident: Incident, before: str) -> list[str]:
    update_actions([incident])
    change = f"The verdict has changed from “{before[:400]}” to “{verdict_of(incident)[:400]}”."
    return [change, incident.summary, incident.action and f"What to do: {incident.action}"]


def changed_status(incident: Incident) -> str:
    if incident.retracted:
        return f"Incident {incident.pk} was retracted, since it no longer has any job, outage or fault."
    if incident.dismissed:
        return f"Incident {incident.pk} was dismissed as a false alarm."
    if incident.status != Incident.Status.RESOLVED:
        return f"Incident {incident.pk} is open again."
    return f"Incident {incident.pk} was resolved." + (f" Fix: {incident.get_fix_display()}." if incident.fix else "")


def _signature(reference: str) -> ParagraphBlock:
    return ParagraphBlock(f"Sent by Firstfault, {reference}.")
