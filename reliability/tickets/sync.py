"""Creates the tickets that were asked for, and keeps each in step with its incident.

No tracker takes a key that would make a request safe to repeat. So a ticket or a comment carries a reference, and its
row says that it was sent before it is. If no answer is recorded, the reference is looked for before it is sent again.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from typing import Any, NamedTuple

from django.db.models import F, Func, Q, QuerySet, TextField
from django.db.models.functions import Cast, Coalesce
from django.utils import timezone

from ingest.models import Cluster
from ingest.outbox.claims import atomic
from reliability import audit
from reliability.models import Incident, Ticket, Tracker
from reliability.models.tickets import new_reference
from reliability.review.incident_edits import MAX_TICKET_LENGTH, edit, lock_incident
from reliability.tickets import content
from reliability.tickets.requests import ARRIVAL_TIME, apply_rule, is_over, tickets_of
from reliability.trackers.client import Issue, TooManyPagesError, TrackerClient, TrackerError
from reliability.trackers.configuration import client_for

Status = Ticket.Status
TICKETS_PER_RUN = 10  # of one tracker; with a run every 15 s, that is well under GitHub's 80 writes a minute
RETRY_DELAYS = [timedelta(minutes=minutes) for minutes in (0.25, 0.5, 1, 2, 2, 5, 15, 60)]
POLL_INTERVAL = timedelta(minutes=1)
POLL_OVERLAP = timedelta(minutes=15)  # for an index that lags, and a clock that differs
REREAD_INTERVAL = timedelta(hours=1)  # an open ticket may be deleted or moved, which no list shows
_STILL_LOOKING = " It may have arrived all the same, so it is looked for until five minutes have passed."
_WATCHED = ("id", "status", "retracted", "sub_domain", "cause", "node_list", "component", "ticket")


class TrackerActor(NamedTuple):
    tracker: Tracker

    @property
    def key(self) -> str:
        return f"tracker:{self.tracker.pk}"

    def __str__(self) -> str:
        return self.tracker.name


class _DroppedError(Exception):
    """A person has dropped the ticket meanwhile."""


def sync_tickets(cluster_id: int) -> None:
    cluster = Cluster.objects.get(pk=cluster_id)
    for tracker in Tracker.objects.for_cluster(cluster).filter(automatic=True):
        apply_rule(tracker, cluster)
    followed = Ticket.objects.filter(cluster=cluster, status__in=[Status.WAITING, Status.CREATED])
    for tracker in Tracker.objects.filter(
        pk__in=followed.values("tracker"), on=True, resting_until__lte=timezone.now()
    ):
        if tracker.poll_due_at <= timezone.now() or _due(followed, tracker).exists():
            with client_for(tracker) as client:
                _sync_tracker(client, followed)


def _sync_tracker(client: TrackerClient, followed: QuerySet[Ticket]) -> None:
    tracker = client.tracker
    try:
        _poll(client)
    except TrackerError as error:
        _record_try(tracker, error)
        if error.wait_seconds:
            return
    for ticket in _due(followed, tracker).order_by("-status", F("due_at").asc(nulls_first=True))[:TICKETS_PER_RUN]:
        try:
            if ticket.status == Status.WAITING:
                _create(client, ticket)
            else:
                _follow(client, ticket)
        except _DroppedError:
            continue
        except TrackerError as error:
            _record_failure(ticket, error)
            _record_try(tracker, error)
            if error.wait_seconds or error.in_doubt:
                return  # the others would only meet the same
        else:
            _record_try(tracker, None)


def _due(followed: QuerySet[Ticket], tracker: Tracker) -> QuerySet[Ticket]:
    """Those whose time has come, and those whose incident has changed. Each has the `state_now` of its incident."""
    values = (Cast(Coalesce(f"incident__merged_into__{name}", f"incident__{name}"), TextField()) for name in _WATCHED)
    # Concat nests its arguments, more deeply than SQLite can parse.
    state = Func(*values, template="(%(expressions)s)", arg_joiner=" || '|' || ", output_field=TextField())
    changed = Q(status=Status.CREATED, error="") & ~Q(incident_state=F("state_now"))
    return followed.filter(tracker=tracker).annotate(state_now=state).filter(Q(due_at__lte=timezone.now()) | changed)


def _poll(client: TrackerClient) -> None:
    """One list serves all the tracker's tickets. It may be stale, so it only tells which of them to read."""
    tracker, now = client.tracker, timezone.now()
    row, created = Tracker.objects.filter(pk=tracker.pk), tracker.tickets.filter(status=Status.CREATED)
    if not row.filter(poll_due_at__lte=now).update(poll_due_at=now + POLL_INTERVAL):
        return
    if first := created.order_by("requested_at").first():
        try:
            since = max(tracker.polled_at, first.requested_at) - POLL_OVERLAP
            listed = {issue.id: issue.closed for issue in client.changed_since(since)}
        except TooManyPagesError:
            created.update(due_at=now)
        else:
            for closed in (True, False):
                ids = [pk for pk in listed if listed[pk] == closed]
                created.filter(remote_id__among=ids).exclude(closed=closed).update(due_at=now)
        _record_try(tracker, None)
    row.update(polled_at=now)


def _create(client: TrackerClient, ticket: Ticket) -> None:
    tracker = client.tracker
    if ticket.sent_at:
        if ticket.place != tracker.place:
            raise TrackerError(
                f"The ticket was sent to {ticket.place} and may exist, but the tracker's settings have changed since. "
                "Look there, and then link it or give up this request."
            )
        if issue := next(
            (one for one in client.issues_after(ticket.number_before) if ticket.reference in one.text), None
        ):
            _record_creation(ticket, issue, tracker)
            return
        _wait_for_arrival(ticket)
    number_before = client.newest_number()
    incident = _incident_of(ticket)
    title, body = content.title_of(incident, client), content.body_of(incident, ticket.reference, client)
    with lock_incident(incident) as current:
        unneeded = current.ticket or current.retracted or (ticket.automatic and is_over(current))
        if unneeded or tickets_of(current)[:1] != [ticket]:
            Ticket.objects.filter(pk=ticket.pk, status=Status.WAITING).delete()
            return
        told = {"verdict": content.verdict_of(incident), "shown_incident_id": incident.pk}
        _save(ticket, sent_at=timezone.now(), number_before=number_before, place=tracker.place, **told)
    with _unsent_if_refused(ticket):
        issue = client.create(title, body)
    _record_creation(ticket, issue, tracker)


def _record_creation(ticket: Ticket, issue: Issue, tracker: Tracker) -> None:
    is_link = issue.url.startswith(("http://", "https://")) and issue.url.isprintable()
    url = issue.url if is_link and len(issue.url) <= MAX_TICKET_LENGTH else tracker.url
    with lock_incident(ticket.incident) as incident:
        known = {"remote_id": issue.id, "key": issue.key, "url": url, "sent_at": None}
        _save(ticket, status=Status.CREATED, due_at=timezone.now(), failures=0, error="", **known)
        # This is not a person's edit, so the incident can still resolve itself when its node recovers.
        Incident.objects.filter(pk__in=[incident.pk, ticket.incident_id], ticket="").update(ticket=url)
        audit.record(None, "incident.ticket_created", f"Created {ticket} in {tracker}.", incident=incident)


def _follow(client: TrackerClient, ticket: Ticket) -> None:
    state, issue = getattr(ticket, "state_now", ""), client.read(ticket)
    if ticket.place != client.tracker.place:
        if ticket.reference not in issue.text:
            raise TrackerError(f"The ticket is in {ticket.place}, and the tracker's settings now name another project.")
        if issue.url.startswith(("http://", "https://")):
            Incident.objects.filter(cluster=ticket.cluster_id, ticket=ticket.url).update(ticket=issue.url)
            _save(ticket, place=client.tracker.place, url=issue.url, key=issue.key)
    incident = _incident_of(ticket)
    main = next(iter(tickets_of(incident)), ticket)
    _note_news(ticket, incident, main)
    # A workflow that cannot close the ticket must not hold up its comments.
    try:
        _match_status(client, ticket, issue, incident, is_duplicate=main != ticket)
    except TrackerError as error:
        if not error.temporary:
            _send_comments(client, ticket)
        raise
    _send_comments(client, ticket)
    due_at = None if ticket.closed else timezone.now() + REREAD_INTERVAL
    _save(ticket, incident_state=state, due_at=due_at, failures=0, error="")


def _note_news(ticket: Ticket, incident: Incident, main: Ticket) -> None:
    news, verdict = [], content.verdict_of(incident)
    if ticket.shown_incident_id != incident.pk and incident.pk == ticket.incident_id:
        news.append(f"Incident {incident.pk} is an incident of its own again.")
    elif ticket.shown_incident_id != incident.pk:
        news.append(f"Incident {ticket.incident_id} is now part of incident {incident.pk}.")
    if main != ticket:
        verdict = ticket.verdict
        if not ticket.incident_over:
            news.append(f"This ticket is a duplicate of {main.key} in {main.tracker}: {main.url}")
    elif verdict != ticket.verdict:
        news += content.changed_verdict(incident, ticket.verdict)
    # A duplicate that cannot be closed comes here again at each try.
    if news and (ticket.shown_incident_id != incident.pk or verdict != ticket.verdict or not ticket.error):
        comments = [*ticket.comments, [new_reference(), news]]
        _save(ticket, comments=comments, verdict=verdict, shown_incident_id=incident.pk)


def _match_status(
    client: TrackerClient, ticket: Ticket, issue: Issue, incident: Incident, *, is_duplicate: bool
) -> None:
    over = is_duplicate or is_over(incident)
    if over != ticket.incident_over:
        comments = ticket.comments
        if issue.closed != over:
            client.set_closed(issue.id, over, fixed=not (is_duplicate or incident.dismissed or incident.retracted))
            comments = comments if is_duplicate else [*comments, [new_reference(), [content.changed_status(incident)]]]
        _save(ticket, closed=over, incident_over=over, comments=comments)
    elif issue.closed != ticket.closed:
        with lock_incident(incident) as current:
            if (current.pk, is_over(current)) != (incident.pk, is_over(incident)):
                return  # the next run sees both changes
            if not (is_duplicate or current.retracted) and issue.closed != over:
                over, status = issue.closed, Incident.Status.RESOLVED if issue.closed else Incident.Status.OPEN
                reason = f"Its ticket, {ticket.key}, was {'closed' if over else 'reopened'}."
                edit(TrackerActor(client.tracker), current, {"status": status}, reason=reason)
            _save(ticket, closed=issue.closed, incident_over=over)


def _send_comments(client: TrackerClient, ticket: Ticket) -> None:
    while ticket.comments:
        (reference, paragraphs), *rest = ticket.comments
        if not (ticket.sent_at and any(reference in text for text in client.comments(ticket.remote_id))):
            _wait_for_arrival(ticket)
            body = content.comment_of(paragraphs, reference, client)
            _save(ticket, sent_at=timezone.now())
            with _unsent_if_refused(ticket):
                client.comment(ticket.remote_id, body)
        _save(ticket, comments=rest, sent_at=None)


def _wait_for_arrival(ticket: Ticket) -> None:
    """What was sent has not been found. Once it can no longer be on its way, it counts as never sent."""
    if ticket.sent_at and timezone.now() < ticket.sent_at + ARRIVAL_TIME:
        cause = ticket.error.removesuffix(_STILL_LOOKING) or "No answer to the request was recorded."
        raise TrackerError(cause + _STILL_LOOKING, temporary=True)
    _save(ticket, sent_at=None)


@contextmanager
def _unsent_if_refused(ticket: Ticket) -> Iterator[None]:
    try:
        yield
    except TrackerError as error:
        if not error.in_doubt:
            _save(ticket, sent_at=None)
        raise


def _incident_of(ticket: Ticket) -> Incident:
    incident = Incident.objects.get(pk=ticket.incident_id)
    return incident.merged_into or incident


def _save(ticket: Ticket, **values: Any) -> None:
    with atomic():
        if not Ticket.objects.filter(pk=ticket.pk).exclude(status=Status.DROPPED).update(**values):
            raise _DroppedError
    for name, value in values.items():
        setattr(ticket, name, value)


def _record_failure(ticket: Ticket, error: TrackerError) -> None:
    """A refused ticket waits for a person. All else is tried again, less and less often."""
    delay = RETRY_DELAYS[min(ticket.failures, len(RETRY_DELAYS) - 1) if error.temporary else -1]
    due_at = timezone.now() + (timedelta(seconds=error.wait_seconds) or delay)
    with suppress(_DroppedError):
        if ticket.status == Status.WAITING and not error.temporary:
            _save(ticket, status=Status.FAILED, error=str(error), due_at=None)
        else:
            _save(ticket, error=str(error), failures=ticket.failures + 1, due_at=due_at)


def _record_try(tracker: Tracker, error: TrackerError | None) -> None:
    now, row = timezone.now(), Tracker.objects.filter(pk=tracker.pk)
    row.update(last_tried_at=now, last_error=str(error or ""))
    if error and error.wait_seconds:
        row.update(resting_until=now + timedelta(seconds=error.wait_seconds))
