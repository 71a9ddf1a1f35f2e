"""Notes on incidents, attempts, nodes and lines of evidence."""

from typing import NamedTuple

from django.core.exceptions import ValidationError

from ingest.locks import lock_rows
from ingest.models import Attempt, Node, Stream
from ingest.outbox.claims import atomic
from reliability import audit
from reliability.audit import Actor
from reliability.models import Incident, Note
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
        _record(actor, "note.added", "Added a note", note)
    return note


def remove_note(actor: Actor, note: Note) -> None:
    """Its text stays in the audit trail. The caller checks that the actor is its author or an admin."""
    with atomic():
        current = Note.objects.select_for_update().filter(pk=note.pk).first()
        if current is None:
            raise ConflictError("This note has already been removed.")
        _record(actor, "note.removed", f"Removed {note.author}'s note", current, {"text": [note.text, None]})
        current.delete()


def _record(actor: Actor, action: str, did: str, note: Note, changes: dict[str, list[object]] | None = None) -> None:
    where = note.incident or note.attempt or note.node or f"{note.stream}, line {note.line}"
    audit.record(
        actor,
        action,
        f"{did} on {where}.",
        changes=changes,
        incident=note.incident,
        attempt=note.attempt,
        node=note.node,
        cluster_id=note.cluster_id,
    )
