"""Notes, and the audit trail."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseBase, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST, require_safe

from ingest.models import Attempt, Node, Stream
from reliability.audit import Actor
from reliability.filters import MAX_ID, AuditSearchFilter, IdFilter
from reliability.models import Incident, Note
from reliability.review.notes import EvidenceLine, NoteSubject, add_note, edit_note, remove_note
from webapp.accounts.access import may_change_note, visible_audit, visible_notes
from webapp.accounts.models import Principal
from webapp.accounts.permissions import for_reviewers, for_viewers, principal_of
from webapp.pages.csv_export import attributes, csv_response, wants_csv
from webapp.pages.filters import CheckboxField, PageFilter, search_field
from webapp.pages.forms import ChangeForm, errors_as_messages, return_address, submit, text_field
from webapp.pagination import page_of

MAX_NOTES = 300
LineKey = tuple[int, int]  # a stream's id, and a line

AUDIT_COLUMNS = {
    **attributes(at_utc="at", who="actor"),
    **attributes("action", "summary", "reason", "cluster", incident="incident_id", attempt="attempt_id", node="node"),
}
SUBJECTS = ("incident", "attempt", "node")


class NoteForm(ChangeForm):
    title = button = "Add note"
    text = text_field("Note", required=True, placeholder="Add a note. Markdown works.")

    def __init__(self, data: QueryDict | None, subject: NoteSubject) -> None:
        kind = "line" if isinstance(subject, EvidenceLine) else type(subject).__name__.lower()
        ids = [subject.stream.pk, subject.number] if isinstance(subject, EvidenceLine) else [subject.pk]
        super().__init__(data, "-".join(map(str, ["note", kind, *ids])))
        self.subject, self.address = subject, reverse(f"note-{kind}", args=ids)

    def make_change(self, actor: Actor) -> str:
        add_note(actor, self.subject, self.cleaned_data["text"])
        return "Added your note."


class EditNoteForm(ChangeForm):
    title, button = "Edit the note", "Save note"
    advice = "The earlier text stays under the note, except for viewers who are limited to some jobs."
    text = text_field("Text of the note", required=True, help_text="Markdown works.")
    version = forms.IntegerField(widget=forms.HiddenInput)

    def __init__(self, data: QueryDict | None, note: Note) -> None:
        super().__init__(data, f"edit-note-{note.pk}", {"text": note.text, "version": note.version})
        self.note, self.address = note, reverse("edit-note", args=[note.pk])

    def make_change(self, actor: Actor) -> str:
        return "Saved the note." if edit_note(actor, self.note, **self.cleaned_data) else ""

    def current_versions(self) -> Mapping[str, list[str]]:
        return {"version": [str(note.version) for note in Note.objects.filter(pk=self.note.pk)]}


@for_reviewers
@require_POST
def note_on(request: HttpRequest, model: type[Incident | Attempt | Node], pk: int) -> HttpResponse:
    subject: NoteSubject = get_object_or_404(model, pk=pk)  # type: ignore[assignment]
    return submit(request, NoteForm(request.POST, subject))


@for_reviewers
@require_POST
def note_on_line(request: HttpRequest, pk: int, line: int) -> HttpResponse:
    return submit(request, NoteForm(request.POST, EvidenceLine(get_object_or_404(Stream, pk=pk), line)))


@for_reviewers
@require_POST
def change_note(request: HttpRequest, pk: int) -> HttpResponse:
    return submit(request, EditNoteForm(request.POST, _own_note(request, pk)))


@for_reviewers
@require_POST
def delete_note(request: HttpRequest, pk: int) -> HttpResponse:
    with errors_as_messages(request):
        remove_note(principal_of(request), _own_note(request, pk))
        messages.success(request, "Removed the note. Its text stays in the audit trail.")
    return redirect(return_address(request))


def _own_note(request: HttpRequest, pk: int) -> Note:
    note = get_object_or_404(Note, pk=pk)
    if not may_change_note(principal_of(request), note):
        raise PermissionDenied
    return note


class LineNotes(NamedTuple):
    notes: list[Note]
    form: NoteForm | None


def notes_by_line(
    principal: Principal, places: Collection[LineKey], writable: Iterable[LineKey]
) -> dict[LineKey, LineNotes]:
    """One query. A reviewer gets a form at each of the `writable` places."""
    notes: defaultdict[LineKey, list[Note]] = defaultdict(list)
    near = visible_notes(principal).filter(stream__in={at for at, _ in places}, line__in={line for _, line in places})
    for note in list(near.order_by("-pk")[:MAX_NOTES])[::-1]:
        notes[note.stream_id or 0, note.line or 0].append(note)
    forms = {
        (stream, line): NoteForm(None, EvidenceLine(Stream(pk=stream), line))
        for stream, line in (writable if principal.can_review else ())
    }
    return {place: LineNotes(notes[place], forms.get(place)) for place in places if notes.get(place) or place in forms}


class AuditPageFilter(PageFilter, AuditSearchFilter):
    node = IdFilter()  # the page shows all clusters, in which a name may repeat

    def page_fields(self) -> dict[str, forms.Field]:
        subjects = {
            name: forms.IntegerField(required=False, min_value=1, max_value=MAX_ID, widget=forms.HiddenInput)
            for name in SUBJECTS
        }
        return {
            "q": search_field("Person, job, node or words of the change"),
            "thorough": CheckboxField(),
            **subjects,
        }


@for_viewers
@require_safe
def audit_page(request: HttpRequest) -> HttpResponseBase:
    principal = principal_of(request)
    entries = visible_audit(principal).select_related("cluster", "node")
    filters = AuditPageFilter(request.GET, entries, limited=principal.is_limited)
    if wants_csv(request) and filters.is_valid():
        return csv_response("audit", AUDIT_COLUMNS, filters.qs.order_by("-pk"))
    context = {"filters": filters, "form": filters.form, "page": page_of(filters.qs, "at", request.GET)}
    return render(request, "review/audit_page.html", context)
