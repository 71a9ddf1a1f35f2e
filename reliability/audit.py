"""The audit trail, and the actors who appear in it."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Protocol, TypedDict, Unpack

from attribution.masking import mask_secrets, printable
from ingest.database_text import storable, storable_json
from ingest.models import Attempt, Node
from reliability.models import AuditEntry, Change, Incident, Outage

SYSTEM_ACTOR = "Firstfault"
# The change that is being recorded for Undo. Entries that are made meanwhile belong to it.
current_change: ContextVar[Change | None] = ContextVar("current_change", default=None)


class Actor(Protocol):
    """A person or a token. `str()` gives its name."""

    @property
    def key(self) -> str: ...


def clean_text(text: str) -> str:
    """Make text that a person typed safe to store and show, with its secrets masked."""
    return mask_secrets(printable(storable(text).replace("\r\n", "\n"))).strip()


class AuditDetails(TypedDict, total=False):
    reason: str
    changes: Mapping[str, Sequence[object]] | None  # {field: [before, after]}
    # The entry appears in the history of each of these.
    incident: Incident | None
    attempt: Attempt | None
    node: Node | None
    outage: Outage | None
    cluster_id: int | None


def record(actor: Actor | None, action: str, summary: str, **details: Unpack[AuditDetails]) -> AuditEntry:
    """Save an entry in the transaction of its change. No actor means that Firstfault made the change itself."""
    made = entry(actor, action, summary, **details)
    made.save()
    return made


def entry(actor: Actor | None, action: str, summary: str, **details: Unpack[AuditDetails]) -> AuditEntry:
    """An unsaved entry, for saving many at once."""
    incident, attempt = details.get("incident"), details.get("attempt")
    node, outage = details.get("node"), details.get("outage")
    subject = incident or attempt or node or outage
    return AuditEntry(
        cluster_id=subject.cluster_id if subject else details.get("cluster_id"),
        actor=str(actor) if actor else SYSTEM_ACTOR,
        actor_key=actor.key if actor else "",
        action=action,
        summary=clean_text(summary),
        reason=clean_text(details.get("reason", "")),
        changes=storable_json(details.get("changes") or {}),
        revision=incident.revision if incident else None,
        change=current_change.get(),
        incident=incident,
        attempt=attempt,
        node_id=node.pk if node else outage.node_id if outage else None,
        outage=outage,
    )


def differences(before: Mapping[str, object], after: Mapping[str, object]) -> dict[str, list[object]]:
    return {name: [before[name], value] for name, value in after.items() if value != before[name]}
