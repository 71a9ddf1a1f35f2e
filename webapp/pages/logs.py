"""The log viewer, which opens any evidence file at any line."""

import re
from dataclasses import dataclass

from django import forms
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils.http import content_disposition_header
from django.views.decorators.http import require_safe

from attribution.diagnosis import Citation
from attribution.enums import EvidenceRole
from ingest.diagnoses.rule_changes import LOG_SOURCES
from ingest.log_search import events_near, search_lines, split_at_matches
from ingest.models import Diagnosis, Stream
from ingest.readers.results import FileKind
from ingest.store.lines import MaskedLine, kept_lines, read_lines, read_masked
from webapp.accounts.access import visible_attempts, visible_streams
from webapp.accounts.permissions import for_viewers, principal_of
from webapp.pages.filters import SEARCH_BOX
from webapp.pages.jobs import chosen_diagnosis
from webapp.pages.notes import LineNotes, notes_by_line
from webapp.pages.templatetags.console import base_name, shown

LINES_BEFORE = 100
LINES_PER_PAGE = 300
KIND_NAMES: dict[str, str] = {
    FileKind.JOB_RECORDS: "Scheduler's job records",
    FileKind.DUMP: "Rank dump",
    FileKind.METRICS: "GPU and node metrics",
    FileKind.TOPOLOGY: "Network topology",
    FileKind.ASSOCIATIONS: "Slurm's associations",
}


def _short(label: str) -> dict[str, str]:
    return {"class": "short", "placeholder": label, "aria-label": label}


class LogQuery(forms.Form):
    q = forms.CharField(
        label="Search",
        required=False,
        max_length=500,
        widget=forms.TextInput({**SEARCH_BOX, "placeholder": "Text to find in this file"}),
    )
    rank = forms.IntegerField(required=False, min_value=0, max_value=10**7, widget=forms.NumberInput(_short("Rank")))
    node = forms.CharField(required=False, max_length=255, widget=forms.TextInput(_short("Node")))
    line = forms.IntegerField(required=False, min_value=1)  # the line to show and mark
    start = forms.IntegerField(required=False, min_value=1)  # the first line to show or search
    attempt = forms.IntegerField(required=False)  # whose diagnosis marks the lines


@dataclass(frozen=True)
class LogRow:
    line: MaskedLine
    pieces: list[str]  # the text, split so that every second piece is a match
    citation: Citation | None
    is_event: bool
    line_notes: LineNotes | None


@for_viewers
@require_safe
def log_viewer(request: HttpRequest, pk: int) -> HttpResponse:
    principal = principal_of(request)
    stream = get_object_or_404(visible_streams(principal).select_related("cluster"), pk=pk)
    form = LogQuery(request.GET)
    form.is_valid()
    asked = form.cleaned_data
    attempt = visible_attempts(principal).select_related("diagnosis").filter(pk=asked.get("attempt") or 0).first()
    diagnosis = chosen_diagnosis(attempt, request.GET.get("diagnosis", "")) if attempt else None
    cited = _cited_lines(diagnosis, stream) if diagnosis else {}

    text, current = asked.get("q", ""), asked.get("line") and min(asked["line"], stream.lines)
    rank, node = asked.get("rank"), asked.get("node", "")
    found = (
        search_lines(stream, asked.get("start") or 1, text, rank, node) if text or node or rank is not None else None
    )
    first = min(asked.get("start") or max(1, (current or 1) - LINES_BEFORE), max(stream.lines, 1))
    lines, last = (found.lines, (found.resume_at or stream.lines + 1) - 1) if found else _page(stream, first)
    at = current or first - 1
    events = events_near(stream, at, [line.number for line in lines], cited)
    notes = notes_by_line(
        principal, [(stream.pk, line.number) for line in lines], [(stream.pk, current)] if current else []
    )
    rows = [
        LogRow(line, split_at_matches(line.text, text), cited.get(n), n in events.in_view, notes.get((stream.pk, n)))
        for n, line in ((line.number, line) for line in lines)
    ]
    context = {
        "zone": stream.cluster.zone,
        "stream": stream,
        "kind": KIND_NAMES.get(stream.kind, stream.kind.capitalize()),
        "form": form,
        "attempt": attempt,
        "tone": diagnosis.answer.sub_domain if diagnosis else "muted",
        "has_ranks": stream.kind == FileKind.JOB_OUTPUT,
        "takes_rules": principal.is_admin and stream.kind in LOG_SOURCES,
        "rows": rows,
        "current": current,
        "events": events,
        "found": found,
        "first": first,
        "last": last,
        "earlier": max(1, first - LINES_PER_PAGE) if first > 1 else None,
        "later": last + 1 if last < stream.lines else None,
        "past_the_end": (asked.get("line") or 0) > stream.lines,
    }
    return render(request, "logs/viewer.html", context)


@for_viewers
@require_safe
def log_download(request: HttpRequest, pk: int) -> HttpResponseBase:
    stream = get_object_or_404(visible_streams(principal_of(request)), pk=pk)
    if stream.pruned_at:
        return redirect("log", pk)
    # Evidence is stored unpacked, so a name that says otherwise would mislead.
    name = re.sub(r"\.(gz|zst|bz2|xz)$", "", re.sub(r"\s", " ", shown(base_name(stream.path))))
    headers = {"Content-Disposition": content_disposition_header(as_attachment=True, filename=name) or "attachment"}
    return StreamingHttpResponse(read_masked(stream), content_type="application/octet-stream", headers=headers)


def _page(stream: Stream, first: int) -> tuple[list[MaskedLine], int]:
    """A page's lines, and the number of the last line that the page covers."""
    if stream.pruned_at:
        kept = kept_lines(stream, first, LINES_PER_PAGE)
        return kept, kept[-1].number if len(kept) == LINES_PER_PAGE else stream.lines
    last = min(first + LINES_PER_PAGE - 1, stream.lines)
    return read_lines(stream, first, last), last


def _cited_lines(diagnosis: Diagnosis, stream: Stream) -> dict[int, Citation]:
    streams = diagnosis.streams_by_file()
    ours = [item for item in diagnosis.answer.evidence if streams.get(item.file) == stream.pk]
    # Where one line is cited twice, its more important role is written last and stays.
    ours.sort(key=lambda item: -list(EvidenceRole).index(item.role))
    return {item.line: item for item in ours if item.line}
