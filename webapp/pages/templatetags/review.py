"""Components for review, which any page can include after `{% load review %}`.

{% verdict_review attempt %}    a person's word on the verdict, and the buttons to confirm, override and withdraw
{% moved_jobs subject %}        an incident or an attempt: the links between incidents that overrides have made
{% notes_on subject %}          an incident, an attempt or a node
{% notes_on stream line %}      one line of evidence
{% audit_of subject %}          an incident, an attempt or a node
"""

from typing import Any
from urllib.parse import urlsplit

from django import template
from django.forms import Form
from django.template.defaultfilters import pluralize
from django.utils.html import format_html
from django.utils.safestring import SafeString

from ingest.models import Attempt, Node, Stream
from reliability.causes import known_titles
from reliability.incidents.moves import Move, moves_of_attempt, moves_of_incident
from reliability.incidents.summaries import downtime
from reliability.models import Incident, Note, Verdict
from reliability.models.notes import NoteVersion
from reliability.review.notes import EvidenceLine
from webapp.accounts.access import may_change_note, visible_audit, visible_notes, visible_override, visible_versions
from webapp.accounts.models import Principal
from webapp.accounts.permissions import principal_of
from webapp.pages.audit_changes import changed_fields
from webapp.pages.labels import sub_domain_name
from webapp.pages.notes import EditNoteForm, NoteForm
from webapp.pages.overrides import VERDICT_FORMS, WithdrawOverrideForm
from webapp.pages.templatetags.console import cause_name, icon, shown

register = template.Library()
register.filter(downtime)
register.filter(changed_fields)

MAX_NOTES = 100
MAX_AUDIT_ENTRIES = 8
MAX_TICKET_NAME_LENGTH = 24
STATES = {"open": ("alert", "bad"), "acknowledged": ("half", "warn"), "resolved": ("none", "good")}


def _page(context: template.RequestContext) -> dict[str, Any]:
    return {"request": context.request, "user": context.request.user, "zone": context.get("zone")}


@register.inclusion_tag("review/verdict.html", takes_context=True)
def verdict_review(context: template.RequestContext, attempt: Attempt, whole_incident: bool = False) -> dict[str, Any]:
    """Use it once on a page."""
    verdict = (
        Verdict.objects.select_related("override__diagnosis", "override__batch", "grouping__incident")
        .filter(attempt=attempt)
        .first()
    )
    if verdict is None:
        return {}
    verdict.attempt, principal = attempt, principal_of(context.request)
    verdict.override = verdict.override and visible_override(principal, verdict.override)
    dialogs = []
    if principal.can_review:
        verbs = [verb for verb in VERDICT_FORMS if verb != "withdraw" or verdict.override]
        dialogs = [VERDICT_FORMS[verb](None, verdict, whole_incident=whole_incident) for verb in verbs]
    return {
        **_page(context),
        "verdict": verdict,
        "engine": attempt.diagnosis and attempt.diagnosis.answer,
        "dialogs": dialogs,
        "causes": sorted(known_titles().values(), key=str.casefold) if dialogs else (),
    }


@register.inclusion_tag("review/moves.html", takes_context=True)
def moved_jobs(context: template.RequestContext, subject: Incident | Attempt) -> dict[str, Any]:
    """A limited viewer is shown none, since the other incident may be about other teams' jobs."""
    principal = principal_of(context.request)
    if principal.is_limited:
        return {}
    here = subject if isinstance(subject, Incident) else None
    moves = moves_of_incident(subject) if isinstance(subject, Incident) else moves_of_attempt(subject.verdict)

    def withdrawal(move: Move) -> WithdrawOverrideForm | None:
        if not (principal.can_review and move.source == here and move.verdict.override == move.override):
            return None
        return WithdrawOverrideForm(None, move.verdict, whole_incident=True, key=f"withdraw-{move.verdict.pk}")

    return {**_page(context), "here": here, "moves": [(move, withdrawal(move)) for move in moves]}


@register.filter
def edit_form(note: Note, principal: Principal) -> EditNoteForm | None:
    return EditNoteForm(None, note) if may_change_note(principal, note) else None


@register.filter
def versions_for(note: Note, principal: Principal) -> list[NoteVersion]:
    return visible_versions(principal, note)


@register.inclusion_tag("review/notes.html", takes_context=True)
def notes_on(
    context: template.RequestContext, subject: Incident | Attempt | Node | Stream, line: int = 0
) -> dict[str, Any]:
    """One query."""
    notes = visible_notes(principal_of(context.request)).filter(**{type(subject).__name__.lower(): subject})
    newest = list((notes.filter(line=line) if line else notes).order_by("-pk")[: MAX_NOTES + 1])
    return {
        **_page(context),
        "notes": newest[:MAX_NOTES][::-1],
        "has_older": len(newest) > MAX_NOTES,
        "line": line,
        "form": NoteForm(None, EvidenceLine(subject, line) if isinstance(subject, Stream) else subject),
    }


@register.inclusion_tag("review/audit.html", takes_context=True)
def audit_of(context: template.RequestContext, subject: Incident | Attempt | Node) -> dict[str, Any]:
    """One query."""
    kind = type(subject).__name__.lower()
    entries = visible_audit(principal_of(context.request)).filter(**{kind: subject}).order_by("-pk")
    return {**_page(context), "entries": list(entries[:MAX_AUDIT_ENTRIES]), "query": f"{kind}={subject.pk}"}


@register.simple_tag
def incident_status(incident: Incident) -> SafeString:
    shape, tone = ("stop", "muted") if incident.dismissed else STATES[incident.status]
    name = "Dismissed" if incident.dismissed else incident.status.capitalize()
    return format_html('<span class="status tone-{}">{}{}</span>', tone, icon(shape), name)


@register.simple_tag
def ticket_link(incident: Incident) -> str:
    """Named by the end of its address: "OPS-123"."""
    if not incident.ticket.lower().startswith(("http://", "https://")):
        return ""
    parts = urlsplit(incident.ticket)
    name = shown(parts.path.rstrip("/").rpartition("/")[2] or parts.hostname)[:MAX_TICKET_NAME_LENGTH]
    return format_html('<a class="above" href="{}" rel="noreferrer">{} {}</a>', incident.ticket, name, icon("away"))


@register.filter
def members(incident: Incident) -> str:
    counts = {"job attempt": incident.attempt_count, "outage": incident.outage_count}
    said = [f"{count:,} {name}{pluralize(count)}" for name, count in counts.items() if count]
    if incident.kind == Incident.Kind.SWAP and not said:
        return "paused a job"
    was_slowed = incident.job_loss or incident.kind == Incident.Kind.SLOWDOWN
    return ", ".join(said) or ("slowed a job down" if was_slowed else "no job affected")


@register.filter
def amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 or value == 0 else f"{value:.1f}" if value >= 0.1 else "<0.1"


@register.filter
def filter_in_words(form: Form, name: str) -> str:
    value = form.cleaned_data.get(name)
    if name == "failures":
        return str(form[name].label)
    if name in ("from", "to") and value:
        value = f"{value.day} {value:%b %Y %H:%M}"
    in_words = {"cause": cause_name, "reviewed_as": sub_domain_name}.get(name, shown)
    return f"{form[name].label}: {in_words(value) if value else shown(form.data[name])}"


@register.simple_tag(takes_context=True)
def without(context: template.RequestContext, name: str) -> str:
    """The queue's address with one filter less."""
    query = context.request.GET.copy()
    for key in (name, "before", "after"):
        query.pop(key, None)
    return f"?{query.urlencode() or 'status=all'}"
