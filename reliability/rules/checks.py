"""What a rule file must pass before it is saved. The cheap checks come first, so that a mistake is named at once."""

from collections.abc import Iterator, Sequence

from attribution.extract.matcher import CompiledRule
from attribution.rule_examples import check_rule
from attribution.rule_schema import MetricRule, Rule
from attribution.ruleset import RuleError, RuleFile, RuleSet, build_ruleset, load_rules
from ingest.rules import compile_rules

MAX_FILE_BYTES = 100_000
MAX_ENTRIES = 200
MAX_PATTERN_LENGTH = 2000
# The built-in rules' examples are lines of every sort. No one error is in more than this share of them.
MAX_MATCHED_SHARE = 0.5
MAX_PROBLEMS_NAMED = 3
_ENGINE_FIELDS = ("traits", "finding", "decoder")


def checked_rules(file: RuleFile, others: Sequence[RuleFile]) -> RuleSet:
    """The rule set of the site's other files and this file. Raises RuleError."""
    if len(file.content) > MAX_FILE_BYTES:
        raise RuleError(
            f"{file.name}: the TOML is too large. It has {len(file.content):,} bytes, and the limit is "
            f"{MAX_FILE_BYTES:,}. Split it into several rules."
        )
    rules = build_ruleset(sorted_files([*others, file]))
    own = ids_from(file, rules)
    if len(own) > MAX_ENTRIES:
        raise RuleError(f"{file.name}: it has {len(own):,} entries, and the limit is {MAX_ENTRIES}. Split it up.")
    if not own and b"disable" not in file.content:
        raise RuleError(f"{file.name}: the TOML holds no [[symptom]] and no [[rule]].")
    built_in = load_rules()
    entries: list[Rule | MetricRule] = [*rules.rules, *rules.metrics]
    entries = [rule for rule in entries if rule.id in own]
    _refuse(_engine_fields(own, rules, built_in))
    _refuse(
        problem for rule in entries if isinstance(rule, Rule) for problem in _pattern_problems(rule, rules, built_in)
    )
    compile_rules(rules)
    _refuse(_about(rule, rules, problem) for rule in entries for problem in check_rule(rule, rules))
    return rules


def sorted_files(files: Sequence[RuleFile]) -> list[RuleFile]:
    """The same saved rules make the same rule set, in whatever order they were saved. A folder's order stays."""
    return sorted(files, key=lambda file: (not file.saved, file.name if file.saved else ""))


def ids_from(file: RuleFile, rules: RuleSet) -> set[str]:
    return {name for name, origin in rules.origins.items() if origin.saved and origin.file == file.name}


def _refuse(problems: Iterator[str]) -> None:
    if first := [problem for _, problem in zip(range(MAX_PROBLEMS_NAMED), problems, strict=False)]:
        raise RuleError(" ".join(dict.fromkeys(first)))


def _about(rule: Rule | MetricRule, rules: RuleSet, problem: str) -> str:
    return f"{rules.origins[rule.id]}: rule {rule.id!r} {problem}."


def _engine_fields(own: set[str], rules: RuleSet, built_in: RuleSet) -> Iterator[str]:
    """The engine trusts these fields, and a wrong value would stop every diagnosis."""
    for name in sorted(own & rules.symptoms.keys()):
        for field in _ENGINE_FIELDS:
            if (getattr(rules.symptoms[name], field) or None) != (
                getattr(built_in.symptoms.get(name), field, None) or None
            ):
                yield f"{rules.origins[name]}: symptom {name!r} sets `{field}`, which is only for built-in symptoms."


def _pattern_problems(rule: Rule, rules: RuleSet, built_in: RuleSet) -> Iterator[str]:
    if (length := max(map(len, (rule.pattern, rule.trigger, rule.unless)))) > MAX_PATTERN_LENGTH:
        yield _about(rule, rules, f"has a pattern of {length:,} characters, and the limit is {MAX_PATTERN_LENGTH:,}")
        return
    compiled = CompiledRule(rule, rules)
    triggers = compiled.compile(rule.trigger or rule.pattern)
    if rule.unless:
        compiled.excludes("")  # it fails here if it is not valid
    lines = [line for other in built_in.rules if other.id != rule.id for line in (*other.matches, *other.ignores)]
    share = sum(bool(triggers(line) and compiled.search(line)) for line in lines) / len(lines)
    if triggers(""):
        yield _about(rule, rules, "has a pattern that matches the empty string. Put fixed words of the error in it")
    elif share > MAX_MATCHED_SHARE:
        problem = f"has a pattern that matches nearly every line: {share:.0%} of a sample of unrelated log lines"
        yield _about(rule, rules, f"{problem}. Put fixed words of the error in it")
