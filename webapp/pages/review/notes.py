"""Adding and removing notes."""

from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from ingest.models import Attempt, Node, Stream
from reliability.audit import Actor
from reliability.models import Incident, Note
from reliability.review.notes import EvidenceLine, Subject, add_note, remove_note
from webapp.accounts.access import may_remove_note
from webapp.accounts.permissions import principal_of
from webapp.pages.guards import for_reviewers
from webapp.pages.notices import telling_refusal
from webapp.pages.review.changes import ChangeForm, submit, text_field, way_back


class NoteForm(ChangeForm):
    title = button = "Add note"
    text = text_field("Note", required=True, placeholder="Add a note. Markdown works.")

    def __init__(self, data: QueryDict | None, subject: Subject) -> None:
        kind = "line" if isinstance(subject, EvidenceLine) else type(subject).__name__.lower()
        ids = [subject.stream.pk, subject.number] if isinstance(subject, EvidenceLine) else [subject.pk]
        super().__init__(data, "-".join(map(str, ["note", kind, *ids])))
        self.subject, self.address = subject, reverse(f"note-{kind}", args=ids)

    def carry_out(self, actor: Actor) -> str:
        add_note(actor, self.subject, self.cleaned_data["text"])
        return "Added your note."


@for_reviewers
@require_POST
def note_on(request: HttpRequest, model: type[Incident | Attempt | Node], pk: int) -> HttpResponse:
    subject: Subject = get_object_or_404(model, pk=pk)  # type: ignore[assignment]
    return submit(request, NoteForm(request.POST, subject))


@for_reviewers
@require_POST
def note_on_line(request: HttpRequest, pk: int, line: int) -> HttpResponse:
    return submit(request, NoteForm(request.POST, EvidenceLine(get_object_or_404(Stream, pk=pk), line)))


@for_reviewers
@require_POST
def remove(request: HttpRequest, pk: int) -> HttpResponse:
    principal, note = principal_of(request), get_object_or_404(Note, pk=pk)
    if not may_remove_note(principal, note):
        raise PermissionDenied
    with telling_refusal(request):
        remove_note(principal, note)
        messages.success(request, "Removed the note. Its text stays in the audit trail.")
    return redirect(way_back(request))
