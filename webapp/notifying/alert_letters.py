"""What an alert says."""

from collections import Counter

from apprise import NotifyType
from django.db.models import F, Sum
from django.urls import reverse

from ingest.models import Feed
from reliability.alerts.outbox import ENDING, messages_ended_by
from reliability.models import Alert, AlertTarget, Incident, Message
from webapp.figures.numbers import counted, gpu_hours
from webapp.notifying.chat_text import defused, link, paragraphs
from webapp.notifying.services import Letter
from webapp.pages.labels import sub_domain_name

MOST_NAMED = 8
Kind = Alert.Kind
_COUNTED_AS = {
    Kind.INCIDENT.value: ("new incident", "new incidents"),
    Kind.NODE.value: ("node fault", "node faults"),
    Kind.FEED.value: ("feed gone quiet", "feeds gone quiet"),
    Kind.RETRACTION.value: ("retraction", "retractions"),
    Kind.FEED_BACK.value: ("feed back", "feeds back"),
}


def trial_letter(target: AlertTarget) -> Letter:
    events = ", ".join(AlertTarget.Event(event).label.lower() for event in target.events)
    return Letter("Firstfault: a test", paragraphs(f"This target, {defused(target.name)}, gets: {events}.", link("/")))


def letter_of_alerts(message: Message) -> Letter | None:
    """None if all that it was about has been deleted."""
    costliest = F("incident__gpu_hours_lost").desc(nulls_last=True)
    alerts = message.alerts.select_related("incident__cluster", "feed__cluster").order_by("-standing", costliest, "pk")
    if not (letters := [_letter(alert) for alert in alerts[:MOST_NAMED]]):
        return None
    letter = letters[0]
    if len(letters) > 1:
        kinds = Counter(alerts.values_list("kind", flat=True))
        title = ", ".join(
            f"{kinds[kind]:,} {said[kinds[kind] > 1]}" for kind, said in _COUNTED_AS.items() if kinds[kind]
        )
        more = f"And {kinds.total() - MOST_NAMED:,} more." if kinds.total() > MOST_NAMED else ""
        page = reverse("feeds" if kinds.keys() <= {Kind.FEED, Kind.FEED_BACK} else "incidents")
        text = paragraphs(*(one.title for one in letters), more, link(f"{page}?cluster={message.cluster.name}"))
        letter = Letter(title, text, letter.tone)
    opens = _pager_key(message) if alerts.exclude(kind__in=ENDING).exists() else ""
    closes = [_pager_key(one) for one in messages_ended_by(message)]
    return letter._replace(title=f"[{message.cluster.name}] {letter.title}", opens=opens, closes=closes)


def _pager_key(message: Message) -> str:
    """The time keeps apart two instances that page the same service."""
    return f"firstfault-{message.pk}-{message.created_at.timestamp():.0f}"


def _letter(alert: Alert) -> Letter:
    if alert.feed:
        return _of_feed(alert.feed, is_back=alert.kind == Kind.FEED_BACK)
    assert alert.incident
    return _retraction(alert.incident) if alert.kind == Kind.RETRACTION else _of_incident(alert.incident, alert.kind)


def _of_incident(incident: Incident, kind: str) -> Letter:
    label = "Provisional incident" if incident.provisional else "Incident"
    title = f"{label} {incident.pk}: {defused(incident.title, 120)}"
    if kind == Kind.NODE:
        title = f"Act on {defused(incident.node_list, 60)}. {title}"
    sure = f", {incident.confidence} confidence" if incident.confidence else ""
    facts = [f"{sub_domain_name(incident.sub_domain)}{sure}."]
    facts.append(f"Began {incident.start.astimezone(incident.cluster.zone):%Y-%m-%d %H:%M %Z}.")
    if incident.attempt_count:
        gpus = incident.verdicts.aggregate(all=Sum("attempt__gpus"))["all"]
        facts.append(f"It struck {counted(incident.attempt_count, 'job')}{f' on {gpus:,} GPUs' if gpus else ''}.")
    if incident.gpu_hours_lost >= 1:
        facts.append(f"{gpu_hours(incident.gpu_hours_lost)} lost so far.")
    text = paragraphs(
        defused(incident.summary),
        f"What to do: {defused(incident.action)}" if incident.action else "",
        " ".join(facts),
        "The job still holds its GPUs. If it goes on, this will be retracted." if incident.provisional else "",
        link(reverse("incident", args=[incident.pk])),
    )
    return Letter(title, text, NotifyType.WARNING if incident.provisional else NotifyType.FAILURE)


def _retraction(incident: Incident) -> Letter:
    why = "It has turned out to be the job's own error, and no fault of the infrastructure."
    if incident.dismissed:
        why = "A reviewer has dismissed it as a false alarm."
    elif incident.retracted:
        why = "The job has gone on." if incident.provisional else "Later evidence or a review has left nothing in it."
    text = paragraphs(why, link(reverse("incident", args=[incident.pk])))
    return Letter(f"Retracted, incident {incident.pk}: {defused(incident.title, 120)}", text, NotifyType.SUCCESS)


def _of_feed(feed: Feed, *, is_back: bool) -> Letter:
    name, page = defused(feed.name), link(reverse("feeds"))
    if is_back:
        return Letter(f"The feed {name} is back", paragraphs("It is in touch again.", page), NotifyType.SUCCESS)
    last = f"{feed.last_contact.astimezone(feed.cluster.zone):%Y-%m-%d %H:%M %Z}"
    where = f" on {defused(feed.host, 100)}" if feed.host else ""
    text = paragraphs(
        f"It was last heard at {last}. Until it is back, faults may go unseen and the figures are incomplete.",
        f"What to do: check that it runs{where}, and reaches the server.",
        f"Its last error: {defused(feed.last_error)}" if feed.failing else "",
        page,
    )
    return Letter(f"The feed {name} has gone quiet", text, NotifyType.WARNING)
