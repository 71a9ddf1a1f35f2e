"""Settings: each cluster's Prometheus and Loki."""

from typing import Any, NamedTuple

from django import forms
from django.contrib import messages
from django.db.models import Count
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_http_methods, require_POST, require_safe

from ingest.models import BackfillRequest, Cluster, DataSource, Feed
from ingest.sources.configuration import SETTINGS, stored_secret_for, try_source
from ingest.sources.queries import SOURCE_TYPES
from reliability.sources import remove_and_audit, save_and_audit
from webapp.accounts.permissions import for_admins, principal_of
from webapp.pages.forms import ForgetsRefusedAddress, announce

EXAMPLE_ADDRESSES = {"prometheus": "http://prometheus.example.com:9090", "loki": "http://loki.example.com:3100"}


class SourceRow(NamedTuple):
    cluster: Cluster
    kind: DataSource.Kind
    source: DataSource | None
    feed: Feed | None
    waiting: int


class SourceForm(ForgetsRefusedAddress, forms.ModelForm[DataSource]):
    remove_secret = forms.BooleanField(required=False, label="Remove the stored password or token")

    class Meta:
        model = DataSource
        fields = SETTINGS
        widgets = {
            "secret": forms.PasswordInput({"autocomplete": "new-password"}),
            "username": forms.TextInput({"autocomplete": "off"}),
            "query": forms.Textarea({"rows": 2, "class": "mono", "spellcheck": "false"}),
            "ca_certificate": forms.Textarea({"rows": 2, "class": "mono", "spellcheck": "false"}),
        }
        labels = {
            "username": "Username",
            "window_minutes": "Minutes to fetch",
            "timeout_seconds": "Timeout, in seconds",
        }
        help_texts = {
            "username": "For basic authentication.",
            "secret": "With no username, it is sent as a bearer token.",
            "tenant": "For a server with several tenants. Sent as the header X-Scope-OrgID.",
            "ca_certificate": "In PEM form, if the system does not trust the server's certificate.",
            "host_labels": "The labels that may hold a node's name. Letter case, domain and port are ignored.",
            "window_minutes": "Counted back from the end of each failed job.",
            "requests_per_minute": "The most that are sent. Recent failures are fetched first.",
        }

    def __init__(self, data: Any, source: DataSource) -> None:
        super().__init__(data, instance=source)
        kind, fields = SOURCE_TYPES[source.kind], self.fields
        stored = "Unchanged" if source.secret else ""
        hints = {"url": EXAMPLE_ADDRESSES[source.kind], "query": kind.query, "host_labels": kind.host_labels}
        for name, hint in {**hints, "secret": stored}.items():
            fields[name].widget.attrs["placeholder"] = hint
        fields["query"].help_text = (
            "Leave empty for the default. $hosts is replaced by a label matcher for the job's nodes"
            + (", and $metrics by the names of the metrics that the rules use." if "$metrics" in kind.query else ".")
        )
        if not source.secret:
            del fields["remove_secret"]

    def clean(self) -> dict[str, Any]:
        values = self.cleaned_data
        if not values.get("secret") and not values.get("remove_secret") and "url" in values:
            try:
                DataSource(url=values["url"]).clean_fields(exclude=["cluster", "kind"])
            except forms.ValidationError:
                return values  # the address's own error is enough
            values["secret"] = stored_secret_for(self.instance, values["url"])
        return values


@for_admins
@require_safe
def sources_page(request: HttpRequest) -> HttpResponse:
    sources = {(source.cluster_id, source.kind): source for source in DataSource.objects.all()}
    feeds = {
        (feed.cluster_id, feed.name): feed for feed in Feed.objects.filter(name__in=SOURCE_TYPES, kind__in=SOURCE_TYPES)
    }
    waiting = dict(BackfillRequest.objects.exclude(due_at=None).values_list("source").annotate(Count("pk")))
    rows = []
    for cluster in Cluster.objects.filter(simulated=False):
        for kind in DataSource.Kind:
            source = sources.get((cluster.pk, kind))
            rows.append(
                SourceRow(cluster, kind, source, feeds.get((cluster.pk, kind)), waiting.get(source and source.pk, 0))
            )
    return render(request, "settings/sources.html", {"rows": rows})


@for_admins
@sensitive_post_parameters("secret")
@require_http_methods(["GET", "HEAD", "POST"])
def source_page(request: HttpRequest, pk: int, kind: str) -> HttpResponse:
    cluster = get_object_or_404(Cluster, pk=pk, simulated=False)
    if kind not in SOURCE_TYPES:
        raise Http404
    source = cluster.sources.filter(kind=kind).first() or DataSource(cluster=cluster, kind=kind)
    form = SourceForm(request.POST or None, source)
    if "test" in request.POST and request.headers.get("HX-Request"):
        # Only the answer is swapped in, so a secret that has been typed stays in its field.
        trial = try_source(source) if form.is_valid() else None
        return render(request, "settings/source_trial.html", {"form": form, "trial": trial})
    if form.is_valid() and "test" not in request.POST:
        outcome = f"Saved. {source} is now queried for the failed jobs of the last 30 days, and for each new one."
        announce(request, outcome, changed=save_and_audit(principal_of(request), source))
        return redirect("settings-sources")
    trial = try_source(source) if form.is_valid() else None
    return render(request, "settings/source.html", {"form": form, "source": source, "trial": trial})


@for_admins
@require_POST
def disconnect(request: HttpRequest, pk: int, kind: str) -> HttpResponse:
    source = get_object_or_404(DataSource, cluster=get_object_or_404(Cluster, pk=pk), kind=kind)
    remove_and_audit(principal_of(request), source)
    messages.success(request, f"Disconnected {source}. The metrics and logs that were fetched from it are kept.")
    return redirect("settings-sources")
