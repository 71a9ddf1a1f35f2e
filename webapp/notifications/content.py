"""The text of each notification: alerts, reports, mail to owners and the test message."""

from collections import Counter

from apprise import NotifyType
from django.conf import settings
from django.db.models import F, Max, Sum
from django.urls import reverse
from django.utils.text import Truncator

from ingest.feeds.advice import advice_for, kind_of
from ingest.models import Feed
from reliability.alerts.deliveries import CLOSING_KINDS, messages_ended_by
from reliability.incidents.advice import update_actions
from reliability.models import Alert, AlertTarget, Incident, IncidentAttempt, Message, Report
from reliability.owners.messages import advice_in
from webapp.figures.numbers import counted, gpu_hours, zoned_time_name
from webapp.notifications.chat_text import chat_safe, link, paragraphs
from webapp.notifications.owner_mail import owner_link, owner_text
from webapp.notifications.services import Notification
from webapp.pages.labels import sub_domain_name
from webapp.reports.formats import FORMATS, file_name
from webapp.reports.layout import layout_of

MAX_LISTED_ALERTS, MAX_LISTED_JOBS = 8, 5
Kind = Alert.Kind
_KIND_NOUNS = {
    Kind.INCIDENT.value: ("new incident", "new incidents"),
    Kind.NODE.value: ("node fault", "node faults"),
    Kind.FEED.value: ("feed gone quiet", "feeds gone quiet"),
    Kind.RETRACTION.value: ("alert retracted", "alerts retracted"),
    Kind.FEED_BACK.value: ("feed working again", "feeds working again"),
}

MAX_INCIDENTS = 3
MAX_COMMENTARY_LENGTH = 400


def notification_of(message: Message) -> Notification | None:
    """None if everything that the message was about has been deleted."""
    if message.notice:
        return Notification(
            message.title, owner_text(advice_in(message), owner_link(message.notice)), to=message.address
        )
    return report_notification(message.report) if message.report else alerts_notification(message)


def trial_notification(target: AlertTarget) -> Notification:
    events = ", ".join(target.labels).lower()
    return Notification(
        "Firstfault: test message",
        paragraphs(f"The alert target {chat_safe(target.name)} works. It will receive: {events}.", link("/")),
    )


def alerts_notification(message: Message) -> Notification | None:
    costliest = F("incident__gpu_hours_lost").desc(nulls_last=True)
    alerts = message.alerts.select_related("target", "incident__cluster", "feed__cluster").order_by(
        "-active", costliest, "pk"
    )
    listed = list(alerts[:MAX_LISTED_ALERTS])
    if not (notifications := [_single_alert(alert) for alert in listed]):
        return None
    notification = notifications[0]
    if len(notifications) > 1:
        kinds = Counter(alerts.values_list("kind", flat=True))
        title = ", ".join(
            f"{kinds[kind]:,} {nouns[kinds[kind] > 1]}" for kind, nouns in _KIND_NOUNS.items() if kinds[kind]
        )
        more = f"And {kinds.total() - MAX_LISTED_ALERTS:,} more." if kinds.total() > MAX_LISTED_ALERTS else ""
        page = reverse("feeds" if kinds.keys() <= {Kind.FEED, Kind.FEED_BACK} else "incidents")
        lines = [_in_brief(alert, item.title) for alert, item in zip(listed, notifications, strict=True)]
        text = paragraphs(*lines, more, link(f"{page}?cluster={message.cluster.name}"))
        notification = Notification(title, text, notification.tone)
    opens = _pager_key(message) if alerts.exclude(kind__in=CLOSING_KINDS).exists() else ""
    closes = [_pager_key(item) for item in messages_ended_by(message)]
    return notification._replace(title=f"[{message.cluster.name}] {notification.title}", opens=opens, closes=closes)


def report_notification(report: Report) -> Notification:
    layout = layout_of(report, settings.BASE_URL)
    files = {name: (FORMATS[name].media_type, FORMATS[name].write(layout)) for name in ("html", "csv", "json")}
    headlines = [
        f"{tile.headline.title}: {tile.headline.shown} {tile.headline.unit}".strip()
        + "".join(f" ({remark.text})" for remark in tile.remarks)
        for tile, _ in layout.tiles
        if tile.headline.value is not None
    ]
    costliest = [
        f"Incident {incident.id}: {chat_safe(incident.title, 120)} ({incident.gpu_hours_lost:,.0f} GPU-hours)"
        for incident in layout.content.incidents[:MAX_INCIDENTS]
    ]
    text = paragraphs(
        layout.summary,
        " · ".join(headlines),
        *costliest,
        *map(chat_safe, Truncator(report.commentary.replace("**", "")).chars(MAX_COMMENTARY_LENGTH).splitlines()),
        chat_safe(" ".join(layout.gaps)),
        link(reverse("report", args=[report.pk])),
    )
    return Notification(
        f"{chat_safe(layout.title) if report.account else layout.title}, {layout.period}"
        + (f" (issue {report.issue})" if report.issue > 1 else ""),
        text,
        html=files["html"][1],
        mail_files={file_name(report, name): files[name] for name in ("html", "csv")},
        webhook_files={file_name(report, "json"): files["json"]},
    )


def _pager_key(message: Message) -> str:
    """The time tells apart two Firstfault installations that page the same service."""
    return f"firstfault-{message.pk}-{message.created_at.timestamp():.0f}"


def _single_alert(alert: Alert) -> Notification:
    if alert.feed:
        return _feed_alert(alert.feed, is_back=alert.kind == Kind.FEED_BACK)
    assert alert.incident
    return _retraction(alert.incident) if alert.kind == Kind.RETRACTION else _incident_alert(alert.incident, alert)


def _in_brief(alert: Alert, title: str) -> str:
    if alert.kind in CLOSING_KINDS:
        return title
    more = _what_to_check(alert.feed) if alert.feed else _jobs_and_owners(alert)
    return f"{title}. {more}" if more else title


def _jobs_and_owners(alert: Alert) -> str:
    """The largest jobs first. A target that is narrowed to some jobs is told of no others."""
    struck = IncidentAttempt.objects.filter(alert.target.job_filter, incident=alert.incident_id)
    jobs = struck.values_list("verdict__attempt__job", "verdict__attempt__name", "user").annotate(size=Max("gpus"))
    largest = jobs.order_by(F("size").desc(nulls_last=True), "verdict__attempt__job")[:MAX_LISTED_JOBS]
    listed = [_job_and_owner(job, name, user) for job, name, user, _ in largest]
    more = jobs.count() - MAX_LISTED_JOBS
    rest = f", and {more:,} more" if more > 0 else ""
    return f"Job{'s' * (len(listed) > 1)}: {', '.join(listed)}{rest}." if listed else ""


def _job_and_owner(job: str, name: str, user: str) -> str:
    parts = chat_safe(job, 60), name and f"({chat_safe(name, 40)})", user and f"of {chat_safe(user, 40)}"
    return " ".join(filter(None, parts))


def _incident_alert(incident: Incident, alert: Alert) -> Notification:
    update_actions([incident])
    label = "Provisional incident" if incident.provisional else "Incident"
    title = f"{label} {incident.pk}: {chat_safe(incident.title, 120)}"
    if alert.kind == Kind.NODE:
        title = f"Action needed on {chat_safe(incident.node_list, 60)}. {title}"
    confidence = f", {incident.confidence} confidence" if incident.confidence else ""
    facts = [f"Sub-domain: {sub_domain_name(incident.sub_domain)}{confidence}."]
    facts.append(f"Began {zoned_time_name(incident.start, incident.cluster.zone)}.")
    if incident.attempt_count:
        gpus = incident.verdicts.aggregate(all=Sum("attempt__gpus"))["all"]
        facts.append(f"It affected {counted(incident.attempt_count, 'job')}{f' on {gpus:,} GPUs' if gpus else ''}.")
    if incident.gpu_hours_lost >= 1:
        facts.append(f"{gpu_hours(incident.gpu_hours_lost)} lost so far.")
    text = paragraphs(
        chat_safe(incident.summary),
        f"What to do: {chat_safe(incident.action)}" if incident.action else "",
        " ".join(facts),
        _jobs_and_owners(alert),
        "The job is still running. If it recovers, this alert will be retracted." if incident.provisional else "",
        link(reverse("incident", args=[incident.pk])),
    )
    return Notification(title, text, NotifyType.WARNING if incident.provisional else NotifyType.FAILURE)


def _retraction(incident: Incident) -> Notification:
    why = "The cause turned out to be the job's own error, not an infrastructure fault."
    if incident.dismissed:
        why = "A reviewer has dismissed this incident as a false alarm."
    elif incident.retracted:
        why = "After new evidence or a review, no job, outage or fault belongs to this incident any more."
        why = "The job is making progress again." if incident.provisional else why
    text = paragraphs(why, link(reverse("incident", args=[incident.pk])))
    return Notification(
        f"Retracted, incident {incident.pk}: {chat_safe(incident.title, 120)}", text, NotifyType.SUCCESS
    )


def _feed_alert(feed: Feed, *, is_back: bool) -> Notification:
    name, page = chat_safe(feed.name), link(reverse("feeds"))
    if is_back:
        return Notification(
            f"The feed {name} is back", paragraphs("It is sending data again.", page), NotifyType.SUCCESS
        )
    last = zoned_time_name(feed.last_contact, feed.cluster.zone)
    text = paragraphs(
        f"Its last contact was at {last}. Until it is back, these do not arrive: {kind_of(feed).brings}.",
        _what_to_check(feed),
        f"Its last error: {chat_safe(feed.last_error)}" if feed.failing else "",
        page,
    )
    return Notification(f"The feed {name} has gone quiet", text, NotifyType.WARNING)


def _what_to_check(feed: Feed) -> str:
    return f"What to do: {chat_safe(str(advice_for(feed)))}"
