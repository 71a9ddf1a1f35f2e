"""The symptoms that the rules know, found by their words or by a line from a log."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from io import BytesIO

from attribution.classify.unknown_errors import classify_error
from attribution.enums import EvidenceSource, SubDomain
from attribution.evidence import TimeSeries
from attribution.extract.metrics import scan_metrics
from attribution.extract.scanner import scan_text
from attribution.masking import sanitize
from attribution.rule_schema import MetricRule, Rule, Symptom, Trait
from attribution.ruleset import RuleSet
from ingest.readers.health.nvidia_smi import findings_in_line
from reliability.search.terms import read_terms, unquoted

MAX_EXAMPLES = 4
_NUMBER = r"\d+(?:\.\d+)?(?:e[-+]?\d+)?"
_SAMPLE = re.compile(rf"(?P<name>\w+)(?: ?\{{.*\}})?\s+(?:went from (?P<before>{_NUMBER}) to )?(?P<value>{_NUMBER})")


@dataclass(frozen=True)
class CatalogueEntry:
    symptom: Symptom
    patterns: list[Rule]
    metrics: list[MetricRule]
    from_site: bool
    recognises_line: bool  # the rules find it in the line that was searched for

    @property
    def rule_ids(self) -> list[str]:
        return [rule.id for rule in self.patterns] + [rule.id for rule in self.metrics]

    @cached_property
    def examples(self) -> list[str]:
        """A rule that serves a whole table of codes has examples of other codes too."""
        code = self.symptom.id.rpartition(".")[2]
        return [
            sanitize(line) if self.from_site else line
            for rule in self.patterns
            for line in rule.matches
            if rule.emits == self.symptom.id or re.search(rf": {re.escape(code)},", line)
        ][:MAX_EXAMPLES]

    @cached_property
    def words(self) -> str:
        symptom, metrics = self.symptom, (name for rule in self.metrics for name in rule.names)
        about = (symptom.id, symptom.title, symptom.explanation, symptom.action)
        return "\0".join([*about, *self.rule_ids, *metrics, *self.examples]).lower()


def catalogue(rules: RuleSet, search: str = "") -> list[CatalogueEntry]:
    """By sub-domain. Without a search, all of them."""
    line = unquoted(search)
    recognised = {symptom.id: symptom for symptom in _symptoms_in(line, rules)}
    # A sample whose value shows no fault still finds the rules that watch its metric.
    sample = None if recognised else _sample_in(line, rules)
    patterns = [term.pattern() for term in read_terms(sample.name if sample else search)]
    symptoms = sorted((rules.symptoms | recognised).values(), key=_order)
    entries = (_entry(rules, symptom, recognises_line=symptom.id in recognised) for symptom in symptoms)
    return [one for one in entries if one.recognises_line or all(pattern.search(one.words) for pattern in patterns)]


def entry_of(rules: RuleSet, symptom_id: str) -> CatalogueEntry | None:
    symptom = rules.symptom(symptom_id)
    return _entry(rules, symptom, recognises_line=False) if symptom else None


def _entry(rules: RuleSet, symptom: Symptom, *, recognises_line: bool) -> CatalogueEntry:
    found, origin = rules.rules_for(symptom.id), rules.origins.get(symptom.id)
    return CatalogueEntry(
        symptom,
        patterns=[rule for rule in found if isinstance(rule, Rule)],
        metrics=[rule for rule in found if isinstance(rule, MetricRule)],
        from_site=bool(origin and not origin.built_in),
        recognises_line=recognises_line,
    )


def _order(symptom: Symptom) -> tuple[int, str]:
    return list(SubDomain).index(symptom.sub_domain), re.sub(r"\d+", lambda digits: digits[0].zfill(6), symptom.id)


def _sample_in(line: str, rules: RuleSet) -> TimeSeries | None:
    """A watched metric's line, as an exporter prints it or a diagnosis quotes it, as a change to that value."""
    found = _SAMPLE.match(line.strip())
    if not (found and any(found["name"] in rule.names for rule in rules.metrics)):
        return None
    value = float(found["value"])
    return TimeSeries(found["name"], None, {}, [(0, float(found["before"] or not value)), (1, value)])


def _symptoms_in(line: str, rules: RuleSet) -> Iterator[Symptom]:
    """What the scanner finds in the line, from a job or from a node, and what the lexicon makes of an unknown error."""
    if " " not in line:
        return
    findings = findings_in_line(line)
    yield from (symptom for symptom in rules.symptoms.values() if symptom.finding in findings)
    if sample := _sample_in(line, rules):
        yield from filter(None, (rules.symptom(match.symptom) for match in scan_metrics([sample], rules).matches))
    for source in (EvidenceSource.JOB, EvidenceSource.SYSLOG):
        for match in scan_text(BytesIO(f"{line}\n".encode()), source, rules).matches:
            if (symptom := rules.symptom(match.symptom)) and not (findings and Trait.CATCH_ALL in symptom.traits):
                error = match.details.get("name", ""), match.details.get("message", match.text), ""
                failed = classify_error(*error, rules.lexicon).failed if Trait.CATCH_ALL in symptom.traits else ()
                yield from [rules.symptoms[component.emits] for component in failed] or [symptom]
