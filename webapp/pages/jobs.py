"""The list of jobs, and the page of one attempt with its verdict and evidence."""

from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime, time
from itertools import zip_longest
from typing import Any
from urllib.parse import urlencode

from django import forms
from django.db.models import Count, F
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, render
from django.views.decorators.http import require_safe
from django_filters import CharFilter, DateFilter

from attribution.diagnosis import MISSING, DiagnosisResult, Milestone
from attribution.enums import EvidenceRole, EvidenceSource, Outcome, SubDomain
from attribution.evidence import ProgressKind
from attribution.hostlist import fold_hosts
from attribution.render.markdown import as_markdown
from attribution.render.phrases import recovery_facts
from attribution.rule_schema import device_name
from attribution.ruleset import RuleError
from attribution.titles import COVERAGE_NAMES, outcome_name, source_name
from ingest.clusters import node_name
from ingest.fault_metrics import metrics_around
from ingest.models import Attempt, Cluster, Diagnosis
from ingest.outbox.entries import active_entries
from ingest.rules import current_rules
from ingest.timelines import timeline_of
from reliability.filters import AttemptFilter, Rows, attempt_ids_on
from reliability.incidents.advice import current_advice
from reliability.models import Verdict
from reliability.verdicts import blamed_nodes
from webapp.accounts.access import visible_answer, visible_attempts, visible_streams
from webapp.accounts.models import Principal
from webapp.accounts.permissions import for_viewers, principal_of
from webapp.charts.comparisons import lateness_chart, metric_panel
from webapp.charts.lanes import lanes_chart
from webapp.charts.phases import attempts_chart
from webapp.pages.cause_field import CauseFilterField
from webapp.pages.csv_export import attributes, csv_response, wants_csv
from webapp.pages.filters import (
    MAX_COUNTED,
    CheckboxField,
    PageFilter,
    hidden_choice_field,
    search_field,
    select_field,
)
from webapp.pages.labels import Chip, cause_name, sub_domain_name
from webapp.pages.notes import notes_by_line
from webapp.pages.rank_grid import rank_grid
from webapp.pages.trail import Trail, arrange_trail
from webapp.pagination import page_of

IMPORT_TASKS = ("ingest.tasks.read_uploads", "ingest.tasks.diagnose_jobs", "ingest.tasks.load_demo")
MORE_FILTERS = ("user", "account", "partition", "node", "cause", "incident", "since", "until", "overridden")
MAX_DIAGNOSES = 8

MAX_LISTED = 50


def _verdict_column(name: str) -> Callable[[object], object]:
    return lambda attempt: getattr(getattr(attempt, "verdict", None), name, None)


COLUMNS = {
    **attributes("id", cluster="cluster.name", job="job", attempt="number"),
    **attributes("name", "user", "account", "partition", "outcome"),
    **{name: _verdict_column(name) for name in ("sub_domain", "cause", "nodes", "overridden", "gpu_hours_lost")},
    "incident": _verdict_column("incident_id"),
    **attributes(engine_sub_domain="sub_domain", engine_confidence="confidence", engine_summary="summary"),
    **attributes("gpus", "node_count", "node_list", submit_utc="submit", start_utc="start", end_utc="end"),
}


class JobPageFilter(PageFilter, AttemptFilter):
    plain, facet = ("user", "account", "partition", "incident"), "sub_domain"

    # The page goes by time and the API by id, so these two filters make other SQL here: neither joins a table.
    cluster = CharFilter(method="by_cluster")
    node = CharFilter(method="by_node")
    since = DateFilter(method="by_day")
    until = DateFilter(method="by_day")

    def page_fields(self) -> dict[str, forms.Field]:
        outcomes = [("", "Any outcome"), *((outcome.value, outcome_name(outcome)) for outcome in Outcome)]
        return {
            "q": search_field("Job id, file, name, user, node or “Xid 48”"),
            "cluster": self.cluster_field(),
            "outcome": select_field("Outcome", outcomes),
            "sub_domain": hidden_choice_field(SubDomain),
            "cause": CauseFilterField(label="Cause", required=False),
            "node": forms.CharField(label="Ran on node", required=False),
            "overridden": CheckboxField("Only overridden jobs"),
            "thorough": CheckboxField(),
            "since": forms.DateField(
                label="Ended on or after", required=False, widget=forms.DateInput({"type": "date"})
            ),
            "until": forms.DateField(
                label="Ended on or before", required=False, widget=forms.DateInput({"type": "date"})
            ),
        }

    def by_cluster(self, attempts: Rows, *_: str) -> Rows:
        return attempts.filter(cluster=self.named_cluster)

    def by_node(self, attempts: Rows, _: str, node: str) -> Rows:
        return attempts.filter(pk__in=attempt_ids_on(node))

    def by_day(self, attempts: Rows, name: str, day: date) -> Rows:
        # The first and last days of the calendar overflow when moved to UTC.
        day = min(max(day, date(1970, 1, 1)), date(9000, 1, 1))
        if name == "since":
            return attempts.filter(when__gte=datetime.combine(day, time.min, self.zone))
        return attempts.filter(when__lte=datetime.combine(day, time.max, self.zone))

    def more(self) -> list[forms.BoundField]:
        return [self.form[name] for name in MORE_FILTERS]

    def uses_more(self) -> bool:
        return any(field.value() for field in self.more())


@for_viewers
@require_safe
def job_list(request: HttpRequest) -> HttpResponseBase:
    principal = principal_of(request)
    clusters = list(Cluster.objects.all())
    filters = JobPageFilter(request.GET, visible_attempts(principal), clusters, limited=principal.is_limited)
    form, sub_domain = filters.form, filters.value_of("sub_domain")
    attempts = filters.qs

    counted = not attempts[MAX_COUNTED:].exists()
    counts = Counter(dict(attempts.values_list("verdict__sub_domain").annotate(Count("pk"))) if counted else {})
    attempts = filters.by_facet(attempts)
    # The two times are equal. The verdict's time is in the indexes by sub-domain and cause, which omit `none`.
    by_verdict = {sub_domain, filters.value_of("cause")} - {"", SubDomain.NONE}
    attempts = attempts.annotate(listed_at=F("verdict__when" if by_verdict else "when"))
    attempts = attempts.select_related("cluster", "verdict__override").defer("record_json")
    if wants_csv(request) and form.is_valid():
        return csv_response("jobs", COLUMNS, attempts.select_related("verdict__grouping").order_by("-listed_at", "-pk"))
    context = {
        "filters": filters,
        "form": form,
        "filtered": form.has_changed(),
        "clusters": clusters,
        "chips": [Chip(name, counts[name] if counted else None) for name in SubDomain],
        "total": (counts[sub_domain] if sub_domain else counts.total()) if counted else None,
        "page": page_of(attempts.defer("node_list"), "listed_at", request.GET),
        "importing": active_entries().filter(task__in=IMPORT_TASKS).exists(),
    }
    return render(request, "jobs/list.html", context)


@dataclass(frozen=True)
class DiagnosisHistoryRow:
    diagnosis: Diagnosis
    changes: list[str]


def diagnosis_history(attempt: Attempt) -> list[DiagnosisHistoryRow]:
    diagnoses = list(attempt.diagnoses.order_by("-pk")[: MAX_DIAGNOSES + 1])
    return [
        DiagnosisHistoryRow(new, describe_changes(old.answer, new.answer) if old else ["The first diagnosis."])
        for new, old in zip_longest(diagnoses, diagnoses[1:])
    ][:MAX_DIAGNOSES]


def describe_changes(old: DiagnosisResult, new: DiagnosisResult) -> list[str]:
    return [*_changed_inputs(old, new), *_changed_results(old, new)] or [
        "The diagnosis is the same, and only details changed."
    ]


def _changed_inputs(old: DiagnosisResult, new: DiagnosisResult) -> Iterator[str]:
    had = {coverage.source: coverage.status for coverage in old.coverage}
    for coverage in new.coverage:
        if (before := had.get(coverage.source, MISSING)) != coverage.status:
            yield f"{source_name(coverage.source)}: {COVERAGE_NAMES[before]} → {COVERAGE_NAMES[coverage.status]}"
    if files := sorted({item.file for item in new.evidence} - {item.file for item in old.evidence}):
        yield f"Now quotes {files[0]}" + (f" and {len(files) - 1} more" if len(files) > 1 else "")
    if old.ruleset != new.ruleset:
        yield "The rules changed."


def _changed_results(old: DiagnosisResult, new: DiagnosisResult) -> Iterator[str]:
    for label, before, after in (
        ("Sub-domain", sub_domain_name(old.sub_domain), sub_domain_name(new.sub_domain)),
        ("Cause", cause_name(old.cause), cause_name(new.cause)),
        ("Nodes", fold_hosts(old.nodes), fold_hosts(new.nodes)),
        ("Confidence", old.confidence, new.confidence),
        ("Outcome", outcome_name(old.outcome), outcome_name(new.outcome)),
    ):
        if before != after:
            yield f"{label}: {before or 'none'} → {after or 'none'}"


@for_viewers
@require_safe
def job_page(request: HttpRequest, pk: int) -> HttpResponse:
    principal = principal_of(request)
    attempts = visible_attempts(principal)
    attempt = get_object_or_404(attempts.select_related("cluster", "diagnosis", "verdict__grouping__incident"), pk=pk)
    diagnosis = chosen_diagnosis(attempt, request.GET.get("diagnosis", ""))
    outputs = attempt.outputs.filter(stream__in=visible_streams(principal)).select_related("stream")
    others = attempts.filter(parent_job=attempt.parent_job_id).annotate(verdict_sub_domain=F("verdict__sub_domain"))
    siblings = list(others.only("number", "when").order_by("-number")[:MAX_LISTED])
    context: dict[str, Any] = {
        "attempt": attempt,
        "zone": attempt.cluster.zone,
        "siblings": siblings,
        "outputs": list(outputs.order_by("stream__path")[:MAX_LISTED]),
        "revisions": diagnosis_history(attempt),
    }
    if diagnosis:
        context |= _diagnosis_context(diagnosis, attempt, principal)
        context |= _review_context(attempt, context["answer"], context["trail"], context["superseded"], principal)
        verdicts = {sibling.pk: sibling.verdict_sub_domain for sibling in siblings}
        context |= _charts(attempt, context["answer"], context["trail"], verdicts, principal)
    return render(request, "jobs/detail.html", context)


def chosen_diagnosis(attempt: Attempt, wanted: str) -> Diagnosis | None:
    if not wanted:
        return attempt.diagnosis
    try:
        return get_object_or_404(attempt.diagnoses, pk=wanted)
    except ValueError as error:
        raise Http404 from error


def _diagnosis_context(diagnosis: Diagnosis, attempt: Attempt, principal: Principal) -> dict[str, Any]:
    answer, superseded = visible_answer(principal, diagnosis), diagnosis.pk != attempt.diagnosis_id
    streams = dict(diagnosis.cited_files.filter(stream__in=visible_streams(principal)).values_list("file", "stream"))
    log_query = urlencode({"attempt": attempt.pk, **({"diagnosis": diagnosis.pk} if superseded else {})})
    advice = current_advice(attempt.verdict, answer) if hasattr(attempt, "verdict") and not superseded else answer
    devices = {device_name(item.device) for item in answer.evidence if item.role is EvidenceRole.ROOT and item.device}
    # A metric gives the index of the GPU that a log names by its address.
    devices = {device for device in devices if not device.isdecimal()} or devices
    return {
        "diagnosis": diagnosis,
        "answer": answer,
        "advice": advice,
        "superseded": superseded,
        "trail": arrange_trail(answer, streams, _known_symptoms(), log_query),
        "device": ", ".join(sorted(devices)) if len(answer.nodes) == 1 else "",
        "recovery": list(recovery_facts(advice)),
        "last_step": _last(answer, ProgressKind.STEP),
        "last_save": _last(answer, ProgressKind.SAVED),
        "markdown": as_markdown(advice),
    }


def _review_context(
    attempt: Attempt, answer: DiagnosisResult, trail: Trail, superseded: bool, principal: Principal
) -> dict[str, Any]:
    verdict: Verdict | None = getattr(attempt, "verdict", None)
    # Where two items cite one line, the line's notes are shown at the first.
    cited = {(item.stream, item.citation.line): item for item in reversed(trail.items)}
    places = {(stream, line): item for (stream, line), item in cited.items() if stream and line}
    found = {places[place].index: notes for place, notes in notes_by_line(principal, places, places).items()}
    lone_speakers = [item.speakers.nodes for item in trail.items if item.speakers.node_count == 1]
    named = [*answer.nodes[:MAX_LISTED], *answer.suspect_nodes[:MAX_LISTED], *lone_speakers]
    named += verdict.nodes[:MAX_LISTED] if verdict else []
    nodes = {node.name: node for node in attempt.cluster.nodes.filter(name__in=set(map(node_name, named)))}
    return {
        "overridden": verdict if verdict and verdict.overridden and not superseded else None,
        "notes_by_item": found,
        "notes_set_aside": any(item.index in found and found[item.index].notes for item in trail.set_aside),
        "known_nodes": {name: nodes.get(node_name(name)) for name in named},
    }


def _charts(
    attempt: Attempt, answer: DiagnosisResult, trail: Trail, verdicts: Mapping[int, str], principal: Principal
) -> dict[str, Any]:
    timeline, zone = timeline_of(attempt, answer, visible_attempts(principal)), attempt.cluster.zone
    course = next(course for course in timeline.attempts if course.id == attempt.pk)
    ranks, sources = answer.rank_picture, {each.source for each in answer.coverage if each.status != MISSING}
    return {
        "attempts_chart": attempts_chart(timeline.attempts, attempt.pk, verdicts, answer.fault_time, zone),
        "lanes_chart": lanes_chart(timeline.lanes, course, trail.items, answer, zone),
        "grid": ranks and rank_grid(ranks),
        "lateness": ranks
        and lateness_chart(ranks.lateness, "warn" if answer.sub_domain == "none" else answer.sub_domain),
        "has_metrics": EvidenceSource.METRICS in sources and verdicts.get(attempt.pk) not in ("none", "scheduler"),
    }


def _known_symptoms() -> Container[str]:
    """A verdict stays readable while the site's rules are broken."""
    try:
        return current_rules().symptoms
    except RuleError:
        return ()


def _last(answer: DiagnosisResult, kind: ProgressKind) -> Milestone | None:
    return next((mark for mark in reversed(answer.milestones) if mark.kind == kind and mark.step is not None), None)


@for_viewers
@require_safe
def job_metrics(request: HttpRequest, pk: int) -> HttpResponse:
    """The metrics are fetched after the page, so that the verdict never waits for them."""
    principal = principal_of(request)
    diagnosed = visible_attempts(principal).exclude(diagnosis=None).select_related("cluster", "diagnosis", "verdict")
    attempt = get_object_or_404(diagnosed, pk=pk)
    assert attempt.diagnosis is not None
    answer = visible_answer(principal, attempt.diagnosis)
    found = metrics_around(attempt, answer, blamed_nodes(attempt), past_the_end=not principal.is_limited)
    tone, zone = attempt.verdict.sub_domain, attempt.cluster.zone
    panels = [metric_panel(each, found.time, tone, zone) for each in found.metrics if found.time]
    return render(request, "jobs/metrics.html", {"panels": panels, "compared": found.compared})
