"""An incident's status, assignee, ticket and fix."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import URLValidator
from django.utils import timezone

from attribution.enums import INFRASTRUCTURE
from ingest.outbox.claims import atomic
from reliability import audit
from reliability.audit import Actor
from reliability.grouping.regroup import lock_members
from reliability.grouping.summing import sum_up
from reliability.models import Incident
from reliability.review.refusals import ConflictError, checked_text

EDITABLE = ("status", "assignee", "ticket", "fix", "follow_up", "follow_up_done", "dismissed")
RESOLVED = Incident.Status.RESOLVED
LONGEST_TICKET = 1000


@contextmanager
def locked(incident: Incident, *, with_members: bool = False) -> Iterator[Incident]:
    """The incident as it is now, or the one that it has been merged into, while nobody else can change it."""
    with atomic():
        pk: int | None = incident.pk
        while pk:
            if with_members:
                lock_members([pk])
            incident = Incident.objects.select_for_update(no_key=True).get(pk=pk)
            pk = incident.merged_into_id
        if with_members:
            lock_members([incident.pk])  # those that joined it while this waited
        yield incident


def edit(
    actor: Actor, incident: Incident, changes: Mapping[str, Any], *, revision: int | None = None, reason: str = ""
) -> Incident:
    """Set any of EDITABLE (`assignee` is a user or None), and return the incident as it then is.

    With the `revision` that the person saw, a whole form can be passed: fields that they left as they found them
    are not written, and ConflictError is raised if somebody has since set one of the others differently.
    """
    if unknown := changes.keys() - set(EDITABLE):
        raise ValidationError(f"{', '.join(sorted(unknown))} cannot be set. These can: {', '.join(EDITABLE)}.")
    reason, wanted = checked_text(reason, "reason"), _checked(changes)
    with locked(incident) as current:
        if revision is not None:
            if current.pk != incident.pk:
                raise ConflictError(f"Incident {incident.pk} is now part of incident {current.pk}. Edit that one.")
            wanted = _own_changes(current, wanted, revision)
        _apply(actor, current, wanted, reason)
        return current


def resolve(
    actor: Actor, incident: Incident, fix: str, follow_up: str | None = None, *, revision: int | None = None
) -> Incident:
    changes = {"status": RESOLVED, "fix": fix} | ({} if follow_up is None else {"follow_up": follow_up})
    return edit(actor, incident, changes, revision=revision)


def dismiss(actor: Actor, incident: Incident, reason: str, *, revision: int | None = None) -> Incident:
    """Call it a false alarm. Setting its status to open undoes this."""
    return edit(actor, incident, {"dismissed": True}, revision=revision, reason=reason)


def _checked(changes: Mapping[str, Any]) -> dict[str, Any]:
    wanted = dict(changes)
    for name, allowed in (("status", Incident.Status.values), ("fix", ["", *Incident.Fix.values])):
        if name in wanted and wanted[name] not in allowed:
            raise ValidationError(f"{wanted[name]!r} is not a {name}. Use {', '.join(filter(None, allowed))}.")
    if "follow_up" in wanted:
        wanted["follow_up"] = checked_text(wanted["follow_up"], "follow-up")
    if wanted.get("ticket"):
        message = f"The ticket must be an http or https address of at most {LONGEST_TICKET:,} characters."
        wanted["ticket"] = audit.keepable(wanted["ticket"])
        URLValidator(["http", "https"], message=message)(wanted["ticket"])
        if len(wanted["ticket"]) > LONGEST_TICKET:
            raise ValidationError(message)
    return wanted


def _own_changes(incident: Incident, wanted: Mapping[str, Any], revision: int) -> dict[str, Any]:
    later = incident.audit.filter(revision__gt=revision, action__startswith="incident.").order_by("pk")
    own = dict(wanted)
    for name, value in wanted.items():
        entries = [entry for entry in later if name in entry.changes]
        if not entries or _plain(value) == _plain(getattr(incident, name)):
            continue
        if _plain(value) != entries[0].changes[name][0]:
            raise ConflictError(
                f"{entries[-1].actor} has meanwhile set the {name.replace('_', ' ')} of incident {incident.pk} to "
                f"{_plain(getattr(incident, name)) or 'nothing'}. Nothing was saved: look at that, then save again."
            )
        del own[name]
    return own


def _apply(actor: Actor, incident: Incident, wanted: dict[str, Any], reason: str) -> None:
    wanted = {name: value for name, value in wanted.items() if value != getattr(incident, name)}
    if wanted.get("dismissed"):
        _check_dismissal(incident, reason)
        wanted["status"] = RESOLVED
    elif "dismissed" in wanted:
        wanted.setdefault("status", Incident.Status.OPEN)
    elif "status" in wanted:
        wanted["dismissed"] = False
    if wanted.get("follow_up"):
        wanted.setdefault("follow_up_done", False)
    before = {name: _plain(getattr(incident, name)) for name in wanted}
    changes = audit.differences(before, {name: _plain(value) for name, value in wanted.items()})
    if not changes:
        return
    for name, value in wanted.items():
        setattr(incident, name, value)
    if "status" in changes:
        incident.resolved_at = timezone.now() if incident.status == RESOLVED else None
    incident.revision += 1
    incident.save(update_fields=[*wanted, "resolved_at", "revision"])
    action = "dismissed" if wanted.get("dismissed") else "resolved" if wanted.get("status") == RESOLVED else "edited"
    said = "; ".join(_in_words(name, after) for name, (_, after) in changes.items())
    audit.record(
        actor, f"incident.{action}", f"{said[0].upper()}{said[1:]}.", reason=reason, changes=changes, incident=incident
    )
    sum_up(incident.cluster_id, [incident.pk])
    incident.refresh_from_db()


def _check_dismissal(incident: Incident, reason: str) -> None:
    """A dismissal must not make the figures disagree with the verdicts and outages that they list."""
    checked_text(reason, "reason", needed=True)
    if incident.outages.exists():
        raise ValidationError(f"Incident {incident.pk} holds a fault outage. Reclassify the outage instead.")
    if incident.verdicts.filter(sub_domain__in=INFRASTRUCTURE).exists():
        raise ValidationError(f"Incident {incident.pk} is the verdict on a job. Override that verdict first.")


def _plain(value: object) -> object:
    return value if value is None or isinstance(value, bool) else str(value)


def _in_words(name: str, value: object) -> str:
    match name:
        case "dismissed":
            return "dismissed it" if value else "took back the dismissal"
        case "follow_up_done":
            return f"marked the follow-up as {'done' if value else 'open'}"
        case "assignee":
            return f"assigned it to {value or 'nobody'}"
        case "follow_up" if value:
            return "wrote the follow-up"
        case "fix" if value:
            return f"recorded the fix: {Incident.Fix(str(value)).label.lower()}"
    return f"set the {name} to {value}" if value else f"cleared the {name.replace('_', '-')}"
