"""The page behind the search box: the records that a text names, and the lines of all logs that hold it."""

from collections.abc import Sequence
from datetime import UTC
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import render
from django.views.decorators.http import require_safe

from attribution.enums import SubDomain
from ingest.clusters import known_nodes
from ingest.log_search import excerpt, split_at_matches
from ingest.models import Cluster
from reliability.filters import choices_of
from reliability.search.log_scope import MAX_TEXT_LENGTH, LogQuery
from reliability.search.logs import Cursor, search_logs, searchable
from reliability.search.records import records_named
from reliability.search.terms import unquoted
from webapp.accounts.access import listed_incidents, log_reader
from webapp.accounts.permissions import for_viewers, principal_of
from webapp.pages.cluster_choice import chosen_cluster
from webapp.pages.filters import LocalTimeField, search_field, select_field
from webapp.pages.labels import sub_domain_name

LINES_PER_PAGE = 100
SHOWN_LENGTH = 400
# The page comes at once, and its script then asks for the rest.
FIRST_SECONDS = 0.15
MORE_FILTERS = ("from", "to", "node", "user", "account", "job", "cause")


class SearchForm(forms.Form):
    q = search_field("Part of a line, job id, node or GPU serial")
    node = forms.CharField(required=False, max_length=255)
    user = forms.CharField(required=False, max_length=255)
    account = forms.CharField(required=False, max_length=255)
    job = forms.CharField(label="Job id", required=False, max_length=255)
    sub_domain = select_field("Verdict", [("", "Any verdict"), *((one, sub_domain_name(one)) for one in SubDomain)])
    cause = forms.CharField(required=False, max_length=255)
    cursor = forms.CharField(required=False)
    limit = forms.IntegerField(required=False, min_value=0, max_value=LINES_PER_PAGE)

    def __init__(self, query: QueryDict, clusters: Sequence[Cluster], cluster: Cluster | None) -> None:
        super().__init__({**query.dict(), "cluster": cluster.name if cluster else ""})
        zone = cluster.zone if cluster else UTC
        self.fields["cluster"] = select_field("Cluster", choices_of(each.name for each in clusters))
        self.fields |= {"from": LocalTimeField("From", zone), "to": LocalTimeField("Until", zone)}

    def clean_q(self) -> str:
        if len(text := self.cleaned_data["q"]) > MAX_TEXT_LENGTH:
            raise forms.ValidationError(f"Search for a part of the line, of at most {MAX_TEXT_LENGTH:,} characters.")
        return searchable(unquoted(text)) if text else ""

    def clean_cursor(self) -> Cursor:
        return Cursor.decode(self.cleaned_data["cursor"])

    def more(self) -> list[forms.BoundField]:
        return [self[name] for name in MORE_FILTERS]

    def uses_more(self) -> bool:
        return any(self.data.get(name) for name in MORE_FILTERS)

    def query(self, cluster: Cluster) -> LogQuery:
        given = self.cleaned_data
        names = {name: given[name] for name in ("node", "job", "user", "account", "sub_domain", "cause")}
        return LogQuery(cluster, given["q"], given["from"], given["to"], **names)


@for_viewers
@require_safe
def search_page(request: HttpRequest) -> HttpResponse:
    """With `limit`, it answers the script with only the next results."""
    principal, clusters = principal_of(request), list(Cluster.objects.all())
    cluster, reader = chosen_cluster(request, clusters), log_reader(principal)
    form = SearchForm(request.GET, clusters, cluster)
    context: dict[str, Any] = {"form": form, "clusters": clusters, "cluster": cluster}
    if not (cluster and form.is_valid() and (text := form.cleaned_data["q"])):
        return render(request, "search/page.html", context)
    cursor, limit = form.cleaned_data["cursor"], form.cleaned_data["limit"]
    if limit is None:
        page = search_logs(form.query(cluster), reader, cursor, LINES_PER_PAGE, FIRST_SECONDS)
        incidents = listed_incidents(principal)
        context["records"] = records_named(form.data["q"], cluster, reader.attempts, incidents, limited=reader.limited)
    else:
        page = search_logs(form.query(cluster), reader, cursor, limit)
    node_ids = {} if reader.limited else known_nodes(cluster.pk, page.nodes)
    context |= {
        "zone": cluster.zone,
        "page": page,
        "next": "" if page.is_last else page.cursor.encode(),
        "lines_per_page": LINES_PER_PAGE,
        "hits": [(hit, split_at_matches(excerpt(hit.text, text, SHOWN_LENGTH), text)) for hit in page.hits],
        "jobs": page.attempts.items(),
        "nodes": [(name, node_ids.get(name), seen) for name, seen in page.nodes.items()],
    }
    return render(request, "search/page.html" if limit is None else "search/results.html", context)
