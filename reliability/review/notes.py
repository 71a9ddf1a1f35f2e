"""Notes on incidents, attempts, nodes and lines of evidence."""

from typing import NamedTuple

import msgspec
from django.core.exceptions import ValidationError
from django.utils import timezone

from ingest.locks import lock_rows
from ingest.models import Attempt, Node, Stream
from ingest.outbox.claims import atomic
from reliability import audit
from reliability.audit import Actor
from reliability.models import AuditEntry, Incident, Note
from reliability.models.notes import NoteVersion
from reliability.review.incident_edits import lock_incident
from reliability.review.validation import ConflictError, checked_text
from reliability.verdicts import lock_jobs_of


class EvidenceLine(NamedTuple):
    stream: Stream
    number: int


NoteSubject = Incident | Attempt | Node | EvidenceLine


def add_note(actor: Actor, subject: NoteSubject, text: str) -> Note:
    note = Note(text=checked_text(text, "note", needed=True), author=str(actor), author_key=actor.key)
    note.cluster_id = (subject.stream if isinstance(subject, EvidenceLine) else subject).cluster_id
    with atomic():
        match subject:
            case Incident():
                with lock_incident(subject) as current:
                    note.incident = current
            case Attempt():
                lock_jobs_of([subject.pk])
                note.attempt = subject
            case Node():
                note.node = subject
            case EvidenceLine(stream, number):
                if not 1 <= number <= stream.lines:
                    raise ValidationError(f"{stream.path} has no line {number}. Its lines are 1 to {stream.lines:,}.")
                lock_rows(Stream.objects.filter(pk=stream.pk))  # so that pruning keeps the line
                note.stream, note.line = stream, number
        note.save()
        _entry(actor, "note.added", "Added a note", note).save()
    return note


def edit_note(actor: Actor, note: Note, text: str, version: int | None = None) -> bool:
    """Returns whether the text changed. The caller checks that the actor is its author or an admin.

    With the `version` that the person saw, ConflictError is raised if the note has been edited since.
    """
    text = checked_text(text, "note", needed=True)
    with atomic():
        note = _locked(note)
        if text == note.text:
            return False
        if version not in (None, note.version):
            raise ConflictError(
                f"{note.edited_by or note.author} has edited this note since you opened it, so nothing was saved. "
                f"Save again to replace what it now says: “{note.text}”"
            )
        replaced = NoteVersion(note.text, note.edited_by or note.author, note.edited_at or note.created_at)
        note.history.append(msgspec.to_builtins(replaced))
        note.text, note.edited_by, note.edited_at = text, str(actor), timezone.now()
        note.save(update_fields=["history", "text", "edited_by", "edited_at"])
        whose = "their own" if note.author_key == actor.key else f"{note.author}'s"
        entry = _entry(actor, "note.edited", f"Edited {whose} note", note, {"text": [replaced.text, text]})
        entry.reason_restricted = True  # the edit may have taken out what a limited viewer must not read
        entry.save()
    return True


def remove_note(actor: Actor, note: Note) -> None:
    """Its text stays in the audit trail. The caller checks that the actor is its author or an admin."""
    with atomic():
        current = _locked(note)
        _entry(actor, "note.removed", f"Removed {note.author}'s note", current, {"text": [current.text, None]}).save()
        current.delete()


def _locked(note: Note) -> Note:
    if (current := Note.objects.select_for_update().filter(pk=note.pk).first()) is None:
        raise ConflictError("This note has been removed.")
    return current


def _entry(
    actor: Actor, action: str, did: str, note: Note, changes: dict[str, list[object]] | None = None
) -> AuditEntry:
    where = note.incident or note.attempt or note.node or f"{note.stream}, line {note.line}"
    return audit.entry(
        actor,
        action,
        f"{did} on {where}.",
        changes=changes,
        incident=note.incident,
        attempt=note.attempt,
        node=note.node,
        cluster_id=note.cluster_id,
    )
