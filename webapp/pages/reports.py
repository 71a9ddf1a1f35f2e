"""The list of reports, and one report."""

from datetime import datetime, timedelta

from django.contrib import messages
from django.core.exceptions import ValidationError
from django.db.models import Exists, OuterRef
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST, require_safe

from ingest.database_text import storable
from ingest.models import Cluster
from reliability.audit import clean_text
from reliability.figures.scope import window_between
from reliability.metrics.intervals import Interval, day_of, midnight
from reliability.models import AlertTarget, Report, ReportSchedule
from reliability.reports import drafts
from reliability.reports.content import is_slow_to_compile
from reliability.reports.schedule import next_draft_at, schedules_of, set_schedule
from webapp.accounts.permissions import for_fleet_viewers, for_reviewers, principal_of
from webapp.figures.numbers import period_name
from webapp.pages.cluster_choice import chosen_cluster, remembered_cluster
from webapp.pages.csv_export import attributes, csv_response, wants_csv
from webapp.pages.forms import announce, errors_as_messages
from webapp.pagination import page_of
from webapp.reports.formats import FORMATS, download
from webapp.reports.layout import changes_since, layout_of

COLUMNS = attributes(
    "id", "account", "issue", "status", "published_by", cluster="cluster.name", from_utc="start", to_utc="end"
)


@for_fleet_viewers
@require_safe
def report_list(request: HttpRequest) -> HttpResponseBase:
    reports = Report.objects.select_related("cluster")
    if name := request.GET.get("cluster"):
        reports = reports.filter(cluster__name=storable(name))
    if wants_csv(request):
        return csv_response("reports", COLUMNS, reports.defer("frozen").order_by("-end", "-pk"))
    same = {name: OuterRef(name) for name in ("cluster", "start", "end", "account")}
    later = Report.objects.filter(**same, issue__gt=OuterRef("issue"), published_at__isnull=False)
    page = page_of(reports.annotate(replaced=Exists(later)), "end", request.GET, size=25)
    clusters = sorted(Cluster.objects.all(), key=lambda cluster: cluster.simulated)
    today = timezone.localdate(timezone=clusters[0].zone if clusters else None)
    context = {
        "page": page,
        "rows": [(one, period_name(one.start, one.end, one.cluster.zone)) for one in page.items],
        "clusters": clusters,
        "draft_cluster": remembered_cluster(request) or (None if name else chosen_cluster(request, clusters)),
        "schedules": [(one, next_draft_at(one)) for one in schedules_of(clusters)],
        "modes": ReportSchedule.Mode.choices,
        "first_day": today - timedelta(today.weekday() + 7),
        "last_day": today - timedelta(today.weekday() + 1),
    }
    return render(request, "reports/list.html", context)


@for_fleet_viewers
@require_safe
def report_page(request: HttpRequest, pk: int) -> HttpResponse:
    report = _report(pk)
    if format := request.GET.get("format"):
        if format not in FORMATS:
            raise Http404
        return download(request, report, format)
    if request.GET.get("part") == "lists":
        return render(request, "reports/sections.html", {"layout": layout_of(report, "", "lists"), "in_app": True})
    return _show(request, report, report.commentary)


@for_reviewers
@require_POST
def draft_report(request: HttpRequest) -> HttpResponse:
    cluster = get_object_or_404(Cluster, name=storable(request.POST.get("cluster", "")))
    with errors_as_messages(request):
        window = _days(cluster, request.POST.get("first", ""), request.POST.get("last", ""))
        account = drafts.known_account(cluster, request.POST.get("account", ""))
        report, is_new = drafts.draft(principal_of(request), cluster, window, account)
        if not is_new:
            messages.info(request, "This period has a report already.")
        return redirect("report", report.pk)
    return redirect("reports")


@for_reviewers
@require_POST
def change_report(request: HttpRequest, pk: int) -> HttpResponse:
    """Save the commentary, and publish if that is the button that was pressed."""
    report, actor = _report(pk), principal_of(request)
    with errors_as_messages(request):
        changed = drafts.comment(actor, report, request.POST.get("commentary", ""), request.POST.get("seen", ""))
        if "publish" in request.POST:
            drafts.publish(actor, report, seen=report.commentary_version)
            announce(request, "Published the report.")
        else:
            announce(request, "Saved the commentary.", changed=changed)
        return redirect("report", pk)
    return _show_refused(request, report)


@for_reviewers
@require_POST
def reissue_report(request: HttpRequest, pk: int) -> HttpResponse:
    return redirect("report", drafts.reissue(principal_of(request), _report(pk))[0].pk)


@for_reviewers
@require_POST
def discard_report(request: HttpRequest, pk: int) -> HttpResponse:
    report = _report(pk)
    with errors_as_messages(request):
        drafts.discard(principal_of(request), report, request.POST.get("seen", ""))
        messages.success(request, "Discarded the draft.")
        return redirect("reports")
    return _show_refused(request, report)


@for_reviewers
@require_POST
def change_schedule(request: HttpRequest, pk: int) -> HttpResponse:
    cluster, mode = get_object_or_404(Cluster, pk=pk), request.POST.get("mode", "")
    with errors_as_messages(request):
        accounts = request.POST["accounts"].split(",") if "accounts" in request.POST else None
        changed = set_schedule(principal_of(request), cluster, mode, accounts)
        announce(request, f"Saved the weekly schedule of {cluster}.", changed=changed)
    return redirect("reports")


def _report(pk: int) -> Report:
    return get_object_or_404(Report.objects.select_related("cluster"), pk=pk)


def _days(cluster: Cluster, first: str, last: str) -> Interval:
    """People name the last day that is included."""
    try:
        days = [datetime.strptime(text, "%Y-%m-%d") for text in (first, last)]
    except ValueError:
        raise ValidationError("Give the first and the last day, such as 2026-03-02.") from None
    if days[1] < days[0]:
        raise ValidationError("The last day is before the first. Swap them.")
    window = window_between(first, f"{last}T12:00", cluster.zone)
    return window._replace(end=midnight(day_of(window.end, cluster.zone) + timedelta(1), cluster.zone))


def _show_refused(request: HttpRequest, report: Report) -> HttpResponse:
    """The box keeps what the person typed. If they typed nothing, it gets the commentary as it is now."""
    sent, seen = request.POST.get("commentary", ""), request.POST.get("seen", "")
    is_untouched = Report(commentary=clean_text(sent)).commentary_version == seen
    is_stale = seen not in ("", report.commentary_version)
    return _show(request, report, report.commentary if is_untouched else sent, status=409 if is_stale else 400)


def _show(request: HttpRequest, report: Report, commentary: str, status: int = 200) -> HttpResponse:
    in_parts = is_slow_to_compile(report)
    layout = layout_of(report, "", "tiles" if in_parts else "whole")
    context = {
        "report": report,
        "layout": layout,
        "in_app": True,
        "in_parts": in_parts,
        "commentary": commentary,
        "rival_commentary": status == 409 and commentary != report.commentary,
        "changes": changes_since(report, layout.content),
        "later": drafts.issues_of(report.cluster, report.window, report.account).filter(issue__gt=report.issue).first(),
        "targets": [one.name for one in AlertTarget.objects.for_cluster(report.cluster) if "report" in one.events],
        "deliveries": report.messages.select_related("target").order_by("pk"),
    }
    return render(request, "reports/detail.html", context, status=status)
