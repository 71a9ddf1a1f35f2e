"""The rule catalogue, what each rule matched, and the commonest error lines that no specific rule knows."""

from collections import Counter

from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponseBase
from django.shortcuts import render
from django.views.decorators.http import require_safe
from more_itertools import chunked, flatten

from attribution.enums import SubDomain
from attribution.rule_schema import SymptomKind
from attribution.ruleset import RuleError, RuleSet
from ingest.database_text import storable
from ingest.models import Cluster
from ingest.rules import current_rules
from reliability.rules.catalogue import CatalogueEntry, catalogue, entry_of
from reliability.rules.matches import MAX_COUNTED_EVENTS, NodeMatches, attempts_matching, latest_lines, nodes_matching
from reliability.search.terms import MAX_LENGTH
from reliability.unexplained_errors import MAX_COUNTED_LINES, commonest_errors
from webapp.accounts.access import visible_cited_symptoms, visible_rules, visible_streams, visible_unexplained_lines
from webapp.accounts.permissions import for_viewers, principal_of
from webapp.pages.csv_export import BATCH_SIZE, Columns, attributes, csv_response, wants_csv
from webapp.pages.filters import MAX_COUNTED
from webapp.pages.labels import Chip
from webapp.pagination import page_of

MAX_UNFOLDED = 3
MATCHES_PER_PAGE = 20
KIND_NAMES = {
    SymptomKind.FAULT: "Can be the root cause of a failure",
    SymptomKind.VICTIM: "Only shows that something else failed",
    SymptomKind.TEARDOWN: "Printed while a failed job shuts down",
    SymptomKind.ENDING: "Shows that the job was told to stop",
    SymptomKind.NOTICE: "Worth knowing, but never ends a job",
}

ATTEMPT_COLUMNS = {
    **attributes(cluster="attempt.cluster.name", job="attempt.job", attempt="attempt.number", user="attempt.user"),
    **attributes("rule", "role", "node", "file", "line", "text", ended_utc="attempt.when"),
}
NODE_COLUMNS = attributes("cluster", "node", "matches", "rule", "file", "line", "text", last_seen_utc="last_seen")
UNEXPLAINED_COLUMNS = {
    **attributes("shape", "attempts", "users", last_seen_utc="last_seen", caught="example.caught"),
    **attributes(example="example.text", cluster="example.cluster.name", job="example.attempt.job"),
    **attributes(file="example.stream.path", line="example.line"),
}
RULE_COLUMNS: Columns[CatalogueEntry] = {
    **attributes(
        **{name: f"symptom.{name}" for name in ("id", "title", "sub_domain", "kind", "explanation", "action")}
    ),
    "rules": lambda entry: entry.rule_ids,
    "from_site": lambda entry: entry.from_site,
}


@for_viewers
@require_safe
def rule_catalogue(request: HttpRequest) -> HttpResponseBase:
    """`?symptom=` opens one entry's own page."""
    try:
        rules = visible_rules(principal_of(request), current_rules())
    except RuleError as error:
        return render(request, "rules/broken.html", {"error": error})
    search, symptom, sub_domain = (request.GET.get(name, "") for name in ("q", "symptom", "sub_domain"))
    if symptom:
        return _rule_page(request, rules, symptom)
    entries = catalogue(rules, search)
    counts = Counter(entry.symptom.sub_domain for entry in entries)
    entries = [entry for entry in entries if sub_domain in ("", entry.symptom.sub_domain)]
    if wants_csv(request):
        return csv_response("rules", RULE_COLUMNS, entries)
    context = {
        "rules": rules,
        "entries": entries,
        "recognising": [entry for entry in entries if entry.recognises_line],
        "mentioning": [entry for entry in entries if not entry.recognises_line],
        "kinds": KIND_NAMES,
        "unfolded": len(entries) <= MAX_UNFOLDED,
        "search": search,
        "max_length": MAX_LENGTH,
        "sub_domain": sub_domain,
        "filtered": bool(search or sub_domain),
        "chips": [Chip(name, counts[name]) for name in SubDomain if counts[name]],
    }
    return render(request, "rules/catalogue.html", context)


def _rule_page(request: HttpRequest, rules: RuleSet, symptom: str) -> HttpResponseBase:
    if not (entry := entry_of(rules, symptom)):
        raise Http404
    principal, cluster = principal_of(request), storable(request.GET.get("cluster", ""))
    cited = attempts_matching(visible_cited_symptoms(principal), rules, symptom, cluster)
    nodes = nodes_matching(rules, symptom, cluster) if principal.can_read_fleet else NodeMatches([], complete=True)
    if wants_csv(request) and request.GET.get("of") == "nodes":
        return csv_response(
            "matched-nodes", NODE_COLUMNS, flatten(map(latest_lines, chunked(nodes.tallies, BATCH_SIZE)))
        )
    if wants_csv(request):
        return csv_response("matched-jobs", ATTEMPT_COLUMNS, cited.order_by("-when", "-pk"))
    page, count = page_of(cited, "when", request.GET, MATCHES_PER_PAGE), cited[: MAX_COUNTED + 1].count()
    node_page = Paginator(nodes.tallies, MATCHES_PER_PAGE).get_page(request.GET.get("page"))
    logs = visible_streams(principal).filter(pk__in=[one.stream_id for one in page.items if one.stream_id])
    context = {
        "entry": entry,
        "kinds": KIND_NAMES,
        "clusters": list(Cluster.objects.all()),
        "cluster": cluster,
        "page": page,
        "count": f"More than {MAX_COUNTED:,}" if count > MAX_COUNTED else f"{count:,}",
        "open_logs": set(logs.values_list("pk", flat=True)),
        "node_page": node_page,
        "node_lines": latest_lines(node_page.object_list),
        "most_counted": None if nodes.complete else MAX_COUNTED_EVENTS,
    }
    return render(request, "rules/detail.html", context)


@for_viewers
@require_safe
def unexplained_page(request: HttpRequest) -> HttpResponseBase:
    search, cluster = (storable(request.GET.get(name, "")) for name in ("q", "cluster"))
    errors = commonest_errors(visible_unexplained_lines(principal_of(request)), cluster, search)
    if wants_csv(request):
        return csv_response("unexplained", UNEXPLAINED_COLUMNS, errors)
    context = {
        "errors": errors,
        "search": search,
        "cluster": cluster,
        "clusters": list(Cluster.objects.all()),
        "most_counted": MAX_COUNTED_LINES,
        "max_length": MAX_LENGTH,
    }
    return render(request, "rules/unexplained.html", context)
