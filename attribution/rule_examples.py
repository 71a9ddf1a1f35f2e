"""Checks that rules match and ignore the example lines that they carry."""

from collections.abc import Iterator
from io import BytesIO

from attribution.classify.unknown_errors import classify_error
from attribution.enums import EvidenceSource
from attribution.extract.metrics import find_changes
from attribution.extract.scanner import matcher_for, scan_text
from attribution.rule_schema import PLACEMENT, PROGRESS, TRACEBACK, LexiconComponent, MetricRule, Rule, matches_any_glob
from attribution.ruleset import RuleSet


def check_rules(rules: RuleSet) -> Iterator[str]:
    """Every problem in a rule set, each with its file and line. A pattern that does not compile raises RuleError."""
    entries: list[Rule | MetricRule] = [*rules.rules, *rules.metrics]
    for rule in entries:
        yield from (f"{rules.origins[rule.id]}: rule {rule.id!r} {problem}." for problem in check_rule(rule, rules))
    for component in rules.lexicon.components:
        problems = _check_component(component, rules)
        yield from (f"{rules.origins[component.id]}: component {component.id!r} {problem}." for problem in problems)
    for symptom in rules.symptoms.values():
        for glob in (*symptom.explains, *symptom.explained_by, *symptom.clears):
            if not any(matches_any_glob(other, (glob,)) for other in rules.symptoms):
                yield f"{rules.origins[symptom.id]}: symptom {symptom.id!r} names {glob!r}, which no symptom matches."


def check_rule(rule: Rule | MetricRule, rules: RuleSet) -> Iterator[str]:
    if not (rule.matches and rule.ignores):
        yield "needs at least one example in `matches` and one in `ignores`"
    if isinstance(rule, MetricRule):
        yield from (f"sees no change in {list(values)}" for values in rule.matches if not _fires(rule, values))
        yield from (f"sees a change in {list(values)}" for values in rule.ignores if _fires(rule, values))
        return
    for source in (source for source in (EvidenceSource.JOB, EvidenceSource.SYSLOG) if rule.reads(source)):
        for line in rule.matches:
            if miss := _mismatch_reason(rule, line, source, rules):
                yield f"should match {line!r}, but {miss}"
        yield from (
            f"should ignore {line!r}, but matches it"
            for line in rule.ignores
            if not _mismatch_reason(rule, line, source, rules)
        )


def _check_component(component: LexiconComponent, rules: RuleSet) -> Iterator[str]:
    """A component's examples are exceptions, each written as its name, a colon and its message."""

    def is_blamed(example: str) -> bool:
        name, _, message = example.partition(": ")
        return classify_error(name, message, "", rules.lexicon).failed == (component,)

    yield from (f"should be blamed by {line!r}, but is not" for line in component.matches if not is_blamed(line))
    yield from (f"should not be blamed by {line!r}, but is" for line in component.ignores if is_blamed(line))


def _fires(rule: MetricRule, values: tuple[float, ...]) -> bool:
    return any(find_changes(rule, list(enumerate(values))))


def _mismatch_reason(rule: Rule, line: str, source: EvidenceSource, rules: RuleSet) -> str | None:
    """Why the scanner would not report this rule for the line, or None if it would."""
    matcher, data = matcher_for(rules, source), line.encode() + b"\n"
    index = [compiled.rule.id for compiled in matcher.rules].index(rule.id)
    compiled = matcher.rules[index]
    if not compiled.search(line):
        return "its `unless` excludes it" if rule.unless and compiled.excludes(line) else "its pattern does not"
    triggered = {index for _, group in matcher.find(data, 0, len(data)) for index in matcher.groups[group]}
    if index not in (*triggered, *matcher.rules_for_first_frames):
        return "its trigger does not"
    if rule.emits.startswith((PLACEMENT, PROGRESS, TRACEBACK)):
        return None
    matched_rules = [match.rule for match in scan_text(BytesIO(data), source, rules).matches]
    if rule.id in matched_rules:
        return None
    if matched_rules:
        return f"rule {matched_rules[0]!r} has a lower `fallback` and takes it"
    return "it reads as quoted, or comes from none of its `programs`"
