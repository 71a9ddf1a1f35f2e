"""The Import page: uploading evidence from the browser, and the result for each file."""

from typing import Any

from django import forms
from django.conf import settings
from django.core.exceptions import PermissionDenied, ValidationError
from django.core.paginator import Paginator
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.template.defaultfilters import filesizeformat
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from ingest.clusters import ensure_cluster
from ingest.models import Cluster, Upload, UploadFile
from ingest.uploads import accept_upload, retry_upload, with_paths
from webapp.accounts.access import visible_attempts, visible_uploads
from webapp.accounts.permissions import for_reviewers, for_viewers, principal_of
from webapp.pages.cluster_choice import remembered_cluster
from webapp.pages.clusters import ZONE_HELP, zone_field
from webapp.pages.csv_export import attributes, csv_response, wants_csv
from webapp.pages.forms import announce
from webapp.pagination import page_of

UNFINISHED = (Upload.Status.QUEUED, Upload.Status.RUNNING)
SKIPPED = Q(result=UploadFile.Result.SKIPPED)
WARNED = ~Q(warnings=[])
FILES_PER_PAGE = 200
MAX_JOBS = 5
UPLOAD_COLUMNS = attributes(
    "id", "status", "sender", "error", cluster="cluster.name", bytes="size", sent_utc="created_at"
)
FILE_COLUMNS = {
    **attributes("path", "result", file_type="kind"),
    **attributes("format", "attached_to", "reason", "warnings"),
}


class ImportForm(forms.Form):
    cluster = forms.CharField(widget=forms.TextInput({"list": "clusters", "autocomplete": "off"}))
    timezone = zone_field(required=False, help_text=f"Only for a new cluster. {ZONE_HELP}")


@for_viewers
@require_http_methods(["GET", "HEAD", "POST"])
def import_page(request: HttpRequest) -> HttpResponseBase:
    principal = principal_of(request)
    if wants_csv(request):
        return csv_response(
            "imports", UPLOAD_COLUMNS, visible_uploads(principal).select_related("cluster").order_by("-pk")
        )
    clusters = list(Cluster.objects.filter(simulated=False))
    likely = clusters[0] if len(clusters) == 1 else remembered_cluster(request)
    form = ImportForm(initial={"cluster": likely.name if likely and not likely.simulated else "", "timezone": "UTC"})
    if request.method == "POST":
        if not principal.can_upload:
            raise PermissionDenied
        form = ImportForm(request.POST)
        try:
            if form.is_valid():
                return redirect("upload", _accept(request, form.cleaned_data).pk)
        except ValidationError as error:
            form.add_error(None, error.messages)
    # A feed sends something every few seconds.
    listed = visible_uploads(principal).filter(Q(feed=None) | Q(status=Upload.Status.FAILED))
    uploads = page_of(listed.select_related("cluster"), "created_at", request.GET, size=20)
    context = {
        "form": form,
        "clusters": clusters,
        "page": uploads,
        "rows": _with_file_counts(uploads.items),
        "importing": any(upload.status in UNFINISHED for upload in uploads.items),
        "most_files": settings.DATA_UPLOAD_MAX_NUMBER_FILES,
    }
    return render(request, "imports/list.html", context)


def _with_file_counts(uploads: list[Upload]) -> list[tuple[Upload, Any]]:
    skipped = Count("pk", filter=SKIPPED)
    files = UploadFile.objects.filter(upload__in=uploads).order_by().values("upload")
    counts = {row["upload"]: row for row in files.annotate(total=Count("pk"), skipped=skipped)}
    return [(upload, counts.get(upload.pk)) for upload in uploads]


def _accept(request: HttpRequest, chosen: dict[str, str]) -> Upload:
    principal, files, paths = principal_of(request), request.FILES.getlist("file"), request.POST.getlist("path")
    if not files:
        raise ValidationError("Choose at least one file.")
    if sum(file.size or 0 for file in files) > settings.MAX_UPLOAD_BYTES:
        raise ValidationError(
            f"One import takes at most {filesizeformat(settings.MAX_UPLOAD_BYTES)}. Send it in parts."
        )
    is_known = Cluster.objects.filter(name=chosen["cluster"]).exists()
    if not is_known and not principal.is_admin:
        raise ValidationError(f"There is no cluster named {chosen['cluster']}, and only an admin can make one.")
    incoming = with_paths(files, paths)
    cluster = ensure_cluster(chosen["cluster"], chosen["timezone"])
    try:
        return accept_upload(cluster, incoming, sender=str(principal), sender_key=principal.key)
    except OSError as error:
        raise ValidationError(f"The server could not store the files: {error.strerror}.") from error


@for_viewers
@require_safe
def upload_page(request: HttpRequest, pk: int) -> HttpResponseBase:
    principal = principal_of(request)
    upload = get_object_or_404(visible_uploads(principal).select_related("cluster"), pk=pk)
    files = upload.files.alias(fine=~(SKIPPED | WARNED)).order_by("fine", "path", "pk")
    if wants_csv(request):
        return csv_response(f"import-{upload.pk}", FILE_COLUMNS, files)
    jobs = upload.files.order_by().values("stream__job").union(upload.jobs.values("pk"))
    attempts = visible_attempts(principal).filter(parent_job__in=jobs).select_related("cluster", "verdict__override")
    context = {
        "upload": upload,
        "unfinished": upload.status in UNFINISHED,
        "files": Paginator(files, FILES_PER_PAGE).get_page(request.GET.get("page")),
        "counts": upload.files.aggregate(
            skipped=Count("pk", filter=SKIPPED),
            warned=Count("pk", filter=WARNED),
            changed=Count("pk", filter=Q(result__in=[UploadFile.Result.NEW, UploadFile.Result.EXTENDED])),
        ),
        "attempts": list(attempts.order_by("-when", "-pk")[:MAX_JOBS]),
    }
    return render(request, "imports/detail.html", context)


@for_reviewers
@require_POST
def retry(request: HttpRequest, pk: int) -> HttpResponse:
    upload = get_object_or_404(visible_uploads(principal_of(request)), pk=pk)
    announce(request, "The import is being tried again.", changed=bool(retry_upload(upload)))
    return redirect("upload", pk)
