"""Checking, saving, testing and removing a tracker's settings. The audit trail never holds the token."""

import json
import re
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from django.core.exceptions import ValidationError
from django.db import transaction
from django.utils import timezone

from ingest.sources.configuration import ConnectionTest, is_same_server
from reliability import audit
from reliability.audit import Actor
from reliability.models import Ticket, Tracker
from reliability.trackers.client import TrackerClient, TrackerError
from reliability.trackers.github import GitHub
from reliability.trackers.gitlab import GitLab
from reliability.trackers.jira import JiraCloud, JiraDataCenter
from reliability.trackers.simulated import Simulated

Kind = Tracker.Kind
CLIENTS: Mapping[str, type[TrackerClient]] = {
    Kind.JIRA_CLOUD: JiraCloud,
    Kind.JIRA_DATA_CENTER: JiraDataCenter,
    Kind.GITHUB: GitHub,
    Kind.GITLAB: GitLab,
    Kind.SIMULATED: Simulated,
}
REAL_KINDS = [(kind.value, kind.label) for kind in Kind if kind != Kind.SIMULATED]
SETTINGS = (
    *("name", "kind", "url", "project", "username", "secret", "ca_certificate", "issue_type", "extra_fields"),
    *("labels", "cluster", "on", "automatic", "sub_domains", "max_per_day"),
)
MAX_LABELS, MAX_LABEL_LENGTH, MAX_EXTRA_FIELDS_LENGTH = 20, 50, 10_000

_SEGMENT = r"(?!\.+(?:/|\Z))[\w.-]+"
_JIRA_PROJECT = r"[A-Z][A-Z0-9_]*", "Give the project's key, such as OPS."
_PROJECTS: Mapping[str, tuple[str, str]] = {
    Kind.JIRA_CLOUD: _JIRA_PROJECT,
    Kind.JIRA_DATA_CENTER: _JIRA_PROJECT,
    Kind.GITHUB: (f"{_SEGMENT}/{_SEGMENT}", "Give the repository as OWNER/NAME."),
    Kind.GITLAB: (f"[0-9]+|{_SEGMENT}(?:/{_SEGMENT})+", "Give the project as GROUP/NAME, or by its number."),
}


def client_for(tracker: Tracker) -> closing[TrackerClient]:
    return closing(CLIENTS[tracker.kind](tracker))


def checked_settings(stored: Tracker, given: Mapping[str, Any]) -> dict[str, Any]:
    """All the settings, with those that are `given` in place. Each is valid alone. Raises ValidationError by field."""
    values = {name: given.get(name, getattr(stored, name)) for name in SETTINGS}
    if stored.kind == Kind.SIMULATED:
        raise ValidationError({"kind": "The simulated tracker cannot be changed."})
    if values["kind"] not in _PROJECTS:
        raise ValidationError({"kind": f"Use one of {', '.join(_PROJECTS)}."})
    values |= {"url": values["url"].rstrip("/"), "extra_fields": values["extra_fields"] or {}}
    kind, errors = values["kind"], {}
    in_jira = kind in (Kind.JIRA_CLOUD, Kind.JIRA_DATA_CENTER)
    if not given.get("secret"):
        values["secret"] = stored.secret
        if not stored.secret:
            errors["secret"] = "Give a token."
        elif kind != stored.kind or not is_same_server(stored.url, values["url"]):
            errors["secret"] = "The stored token is for another server. Give the token again."
    pattern, advice = _PROJECTS[kind]
    if not re.fullmatch(pattern, values["project"], re.ASCII):
        errors["project"] = advice
    if kind == Kind.JIRA_CLOUD and not values["username"]:
        errors["username"] = "Jira Cloud needs the e-mail address of the token's account."
    for name in () if in_jira else ("username", "issue_type", "extra_fields"):
        if values[name]:
            errors[name] = "Only Jira takes this. Leave it empty."
    if (
        not isinstance(values["extra_fields"], dict)
        or len(json.dumps(values["extra_fields"])) > MAX_EXTRA_FIELDS_LENGTH
    ):
        errors["extra_fields"] = f"Give a JSON object of at most {MAX_EXTRA_FIELDS_LENGTH:,} characters."
    label = rf"[^\s,]{{1,{MAX_LABEL_LENGTH}}}"
    if len(values["labels"]) > MAX_LABELS or not all(re.fullmatch(label, one) for one in values["labels"]):
        errors["labels"] = f"Give up to {MAX_LABELS} labels of up to {MAX_LABEL_LENGTH} characters, with no spaces."
    if errors:
        raise ValidationError(errors)
    return values


@transaction.atomic
def save_tracker(actor: Actor, tracker: Tracker) -> bool:
    """Returns whether a setting changed. Either way, whatever has failed is tried again."""
    old, now = Tracker.objects.select_for_update(no_key=True).filter(pk=tracker.pk).first(), timezone.now()
    before, after = (_audited(one) for one in (old, tracker))
    new_secret = old is not None and old.secret != tracker.secret
    if old is None or _rule(old) != _rule(tracker):
        tracker.automatic_since = now
    tracker.poll_due_at, tracker.last_tried_at, tracker.last_error = now, None, ""
    if old and (new_secret or old.url != tracker.url):
        tracker.resting_until = now
    tracker.save()
    tracker.tickets.filter(status=Ticket.Status.FAILED).update(status=Ticket.Status.WAITING)
    tracker.tickets.exclude(error="").update(due_at=now, failures=0)
    if changed := old is None or any(getattr(old, name) != getattr(tracker, name) for name in SETTINGS):
        did = "Added" if old is None else "Changed the token of" if new_secret else "Changed"
        changes = audit.differences(before, after)
        audit.record(actor, "tickets.tracker_saved", f"{did} the tracker {tracker}.", changes=changes)
    return changed


@transaction.atomic
def remove_tracker(actor: Actor, tracker: Tracker) -> None:
    """Incidents keep their links."""
    tracker.tickets.update(status=Ticket.Status.DROPPED, due_at=None, error="")
    audit.record(actor, "tickets.tracker_removed", f"Removed the tracker {tracker}.")
    tracker.delete()


def try_tracker(tracker: Tracker) -> ConnectionTest:
    """It only reads. The tracker need not be saved."""
    with client_for(tracker) as client:
        try:
            warning = client.check()
            client.newest_number()
        except TrackerError as error:
            return ConnectionTest(False, f"{tracker.get_kind_display()}: {error}")
    return ConnectionTest(True, f"The token can read the issues of {tracker.project}. {warning}".strip())


def _audited(tracker: Tracker | None) -> dict[str, object]:
    """Viewers can read the audit trail, so it leaves out how the tracker is reached."""
    names = ("name", "project", "cluster_id", "on", "automatic", "sub_domains", "max_per_day", "labels", "issue_type")
    return {name: getattr(tracker, name, None) for name in names}


def _rule(tracker: Tracker) -> object:
    return tracker.on, tracker.automatic, tracker.cluster_id, tracker.sub_domains
