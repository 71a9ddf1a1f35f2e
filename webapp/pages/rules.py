"""The rule catalogue, and the commonest error lines that no exact rule knows."""

import re
from collections import Counter
from dataclasses import dataclass

from django.http import HttpRequest, HttpResponseBase
from django.shortcuts import render
from django.views.decorators.http import require_safe

from attribution.enums import SubDomain
from attribution.rule_schema import MetricRule, Rule, Symptom, SymptomKind
from attribution.ruleset import RuleError, RuleSet
from ingest.database_text import storable
from ingest.models import Cluster
from ingest.rules import current_rules
from reliability.unexplained_errors import MAX_COUNTED_LINES, commonest_errors
from webapp.accounts.access import visible_unexplained_lines
from webapp.accounts.permissions import for_viewers, principal_of
from webapp.pages.csv_export import Columns, attributes, csv_response, wants_csv
from webapp.pages.labels import Chip

MAX_UNFOLDED = 3
MAX_EXAMPLES = 4
KIND_NAMES = {
    SymptomKind.FAULT: "Can be the root",
    SymptomKind.VICTIM: "Follows another fault",
    SymptomKind.TEARDOWN: "Left by teardown",
    SymptomKind.ENDING: "The job was told to stop",
    SymptomKind.NOTICE: "Never ends a job",
}

UNEXPLAINED_COLUMNS = {
    **attributes("shape", "attempts", "users", last_seen_utc="last_seen", caught="example.caught"),
    **attributes(example="example.text", cluster="example.cluster.name", job="example.attempt.job"),
    **attributes(file="example.stream.path", line="example.line"),
}


@dataclass(frozen=True)
class CatalogueEntry:
    symptom: Symptom
    patterns: list[Rule]
    metrics: list[MetricRule]
    from_site: bool

    @property
    def kind(self) -> str:
        return KIND_NAMES[self.symptom.kind]

    @property
    def examples(self) -> list[str]:
        """A rule that serves a whole table of codes has examples of other codes too."""
        code = self.symptom.id.rpartition(".")[2]
        return [
            line
            for rule in self.patterns
            for line in rule.matches
            if rule.emits == self.symptom.id or re.search(rf": {re.escape(code)},", line)
        ][:MAX_EXAMPLES]

    def mentions(self, words: list[str]) -> bool:
        symptom = self.symptom
        names = [*(rule.id for rule in self.patterns), *(name for rule in self.metrics for name in rule.names)]
        text = " ".join(
            [symptom.id, symptom.title, symptom.explanation, symptom.action, *names, *self.examples]
        ).lower()
        # A number stands alone, so that "xid 79" finds neither 179 nor an address.
        return all(re.search(rf"\b{word}\b", text) if word.isdecimal() else word in text for word in words)


RULE_COLUMNS: Columns[CatalogueEntry] = {
    **attributes(
        **{name: f"symptom.{name}" for name in ("id", "title", "sub_domain", "kind", "explanation", "action")}
    ),
    "rules": lambda entry: [rule.id for rule in entry.patterns] + [rule.id for rule in entry.metrics],
    "from_site": lambda entry: entry.from_site,
}


def _entry(symptom: Symptom, rules: RuleSet) -> CatalogueEntry:
    found = rules.rules_for(symptom.id)
    return CatalogueEntry(
        symptom,
        patterns=[rule for rule in found if isinstance(rule, Rule)],
        metrics=[rule for rule in found if isinstance(rule, MetricRule)],
        from_site=not rules.origins[symptom.id].built_in,
    )


def _order(symptom: Symptom) -> tuple[int, str]:
    return list(SubDomain).index(symptom.sub_domain), re.sub(r"\d+", lambda digits: digits[0].zfill(6), symptom.id)


@for_viewers
@require_safe
def rule_catalogue(request: HttpRequest) -> HttpResponseBase:
    try:
        rules = current_rules()
    except RuleError as error:
        return render(request, "rules/broken.html", {"error": error})
    search, wanted, sub_domain = (request.GET.get(name, "") for name in ("q", "symptom", "sub_domain"))
    symptoms = sorted((each for each in rules.symptoms.values() if wanted in ("", each.id)), key=_order)
    entries = [entry for symptom in symptoms if (entry := _entry(symptom, rules)).mentions(search.lower().split())]
    counts = Counter(entry.symptom.sub_domain for entry in entries)
    entries = [entry for entry in entries if sub_domain in ("", entry.symptom.sub_domain)]
    if wants_csv(request):
        return csv_response("rules", RULE_COLUMNS, entries)
    context = {
        "rules": rules,
        "entries": entries,
        "unfolded": len(entries) <= MAX_UNFOLDED,
        "search": search,
        "sub_domain": sub_domain,
        "filtered": bool(search or wanted or sub_domain),
        "chips": [Chip(name, counts[name]) for name in SubDomain if counts[name]],
    }
    return render(request, "rules/catalogue.html", context)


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
    }
    return render(request, "rules/unexplained.html", context)
