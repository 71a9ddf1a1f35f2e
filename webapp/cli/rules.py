"""`firstfault rules` and `rediagnose`: the commands that list, try, load and apply rules."""

import sys
import textwrap
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec

from attribution.diagnosis import DiagnosisResult
from attribution.hostlist import fold_hosts, fold_numbers
from attribution.masking import printable
from attribution.render.phrases import cause_of
from attribution.rule_examples import check_rules
from attribution.rule_schema import Symptom, SymptomKind, fill_template
from attribution.ruleset import RuleError, RuleSet, build_ruleset, load_rules, read_site_files
from attribution.titles import outcome_name, sub_domain_name
from webapp.cli.database import (
    cluster_named,
    has_database,
    load_site_rules,
    open_database,
    rules_for_history,
    selected_clusters,
)
from webapp.cli.options import one_cluster_option, rules_option

WIDTH = 100


@click.group("rules")
def rules_group() -> None:
    """List, check, backtest, load or export the rules.

    A folder of the site's rules comes from --rules or FIRSTFAULT_RULES_DIR. With neither, list, check and backtest use
    the folder that the instance has loaded. List and backtest add the rules that were saved in the browser.
    """


@rules_group.command("list")
@click.argument("words", nargs=-1)
@click.option(
    "--format", type=click.Choice(["text", "json"]), default="text", show_default=True, help="The format of the list."
)
@rules_option
def list_symptoms(words: tuple[str, ...], format: str, rules_folder: Path | None) -> None:
    """Show each symptom, what to do about it, and its rules.

    With WORDS, show only the symptoms that mention all of them.
    """
    rules = _rules_to_use(rules_folder)
    wanted = [symptom for symptom in rules.symptoms.values() if _mentions(symptom, words, rules)]
    if format == "json":
        document = {"ruleset": rules.hash, "symptoms": [_as_json(symptom, rules) for symptom in wanted]}
        click.echo(msgspec.json.format(msgspec.json.encode(document)))
    elif wanted:
        click.echo("\n\n".join("\n".join(_describe(symptom, rules)) for symptom in wanted))
    else:
        raise click.ClickException(printable(f"No symptom mentions {' '.join(words)!r}."))


@rules_group.command()
@rules_option
def check(rules_folder: Path | None) -> None:
    """Run every rule on its example lines.

    A rule must match some lines and ignore others. Each mistake is explained by file and line, and makes the exit
    status 1.
    """
    try:
        # A folder is checked alone, since it needs no database and may be meant for another instance.
        rules = load_rules(rules_folder) if rules_folder else _rules_to_use(None)
        problems = list(check_rules(rules))
    except RuleError as error:
        problems = [str(error)]
    for problem in problems:
        click.echo(printable(problem), err=True)
    if problems:
        raise click.ClickException(f"{len(problems)} problem{'s' * (len(problems) > 1)} in the rules.")
    count = len(rules.rules) + len(rules.metrics)
    click.echo(f"{count} rules for {len(rules.symptoms)} symptoms pass their examples. Rule set {rules.hash}.")


@rules_group.command()
@rules_option
def load(rules_folder: Path | None) -> None:
    """Store a folder's rules for the site.

    They replace those of the folder that was loaded before, and every process uses them at once. The rules that were
    saved in the browser stay. `firstfault rediagnose` applies them to the stored jobs.
    """
    if rules_folder is None:
        raise click.UsageError("Name the folder with --rules. An empty one drops the last folder's rules.")
    open_database()
    from reliability import audit

    rules = load_site_rules(rules_folder)
    audit.record(
        None,
        "rules.loaded",
        f"Loaded a folder of rules, which makes rule set {rules.hash}.",
        reason="By a command on the server.",
    )
    own = sum(not origin.built_in for origin in rules.origins.values())
    click.echo(f"Rule set {rules.hash} is now in use, with {own:,} entries from the site's rules.")
    for name, origin in rules.shadowed.items():
        click.echo(printable(f"{origin}: {name!r} is left out, because {rules.origins[name].file} has the same id."))
    click.echo("`firstfault rediagnose` applies it to the stored jobs.")


@rules_group.command()
def export() -> None:
    """Print the rules that were saved in the browser, as one TOML file."""
    open_database()
    from reliability.rules.saved import export_rules

    click.echo(export_rules(), nl=False)


@rules_group.command()
@one_cluster_option
@rules_option
def backtest(name: str | None, rules_folder: Path | None) -> None:
    """Show which stored diagnoses the rules would change.

    Each change is compared with the attempt's override, if it has one. Nothing is written.
    """
    open_database()
    rules = _rules_to_use(rules_folder, in_database=True)
    from ingest.diagnoses.reruns import backtest
    from reliability.review.overrides import describe_ruling
    from reliability.verdict_changes import AgreementChange, agreement_change, effective_override
    from reliability.verdicts import fields_of

    chosen = None if name is None else cluster_named(name)
    totals: Counter[str] = Counter()
    try:
        for attempt, old, new in backtest(rules, chosen):
            totals["changed"] += 1
            click.echo(printable(f"{attempt.cluster.name}, job {attempt.job}, attempt {attempt.number}"))
            click.echo(printable(f"  stored    {_summary(old)}\n  would be  {_summary(new)}"))
            if override := effective_override(attempt.pk):
                totals[effect := agreement_change(old, new, override)] += 1
                said = f"{override.author}: {describe_ruling(fields_of(override))}"
                click.echo(printable(f"  reviewed  {said}. The engine {effect}."))
    except RuleError as error:
        raise click.ClickException(printable(str(error))) from error
    click.echo(f"{totals['changed']:,} diagnoses would change. Load the rules, then run `firstfault rediagnose`.")
    if reviewed := ", ".join(f"{totals[effect]:,} {effect}" for effect in AgreementChange if totals[effect]):
        click.echo(f"Of those that people have overridden or confirmed, {reviewed}. Their verdicts stay as they are.")


@click.command("rediagnose")
@one_cluster_option
def rediagnose_command(name: str | None) -> None:
    """Diagnose the stored attempts again with the current rules.

    If FIRSTFAULT_RULES_DIR is set, that folder is loaded first. Earlier diagnoses and overrides are kept. The command
    says how many verdicts changed. If it is interrupted, run it again.
    """
    open_database()
    from django.conf import settings

    from ingest.diagnoses.reruns import rediagnose
    from reliability.verdict_changes import VerdictChanges

    clusters = selected_clusters(name)
    rules = load_site_rules(settings.RULES_DIR) if settings.RULES_DIR else rules_for_history()
    for cluster in clusters:
        jobs, renewed, changes = cluster.jobs.count(), 0, VerdictChanges(cluster)
        with click.progressbar(length=jobs, label=cluster.name, file=sys.stderr, hidden=not sys.stderr.isatty()) as bar:
            for progress in rediagnose(cluster, rules):
                renewed += progress.new_diagnoses
                bar.update(progress.jobs)
        changed = changes.count()
        click.echo(
            f"{cluster.name}: {changed:,} verdict{'s' * (changed != 1)} changed; "
            f"{renewed:,} of {cluster.attempts.count():,} attempts have a new diagnosis."
        )


def _rules_to_use(folder: Path | None, *, in_database: bool = False) -> RuleSet:
    """The instance's rules, as they would be with this folder loaded. Nothing is stored."""
    try:
        if not (in_database or has_database()):
            return load_rules(folder)
        open_database()
        from ingest.rules import newest_site_rules, stored_rules

        return build_ruleset([*newest_site_rules().saved_files, *read_site_files(folder)]) if folder else stored_rules()
    except RuleError as error:
        raise click.ClickException(printable(str(error))) from error


def _mentions(symptom: Symptom, words: tuple[str, ...], rules: RuleSet) -> bool:
    found_by = [f"{rule.id} {rule.matches}" for rule in rules.rules_for(symptom.id) if rule.emits == symptom.id]
    text = " ".join([symptom.id, symptom.title, symptom.explanation, symptom.sub_domain, *found_by]).lower()
    return all(word.lower() in text for word in words)


def _as_json(symptom: Symptom, rules: RuleSet) -> dict[str, object]:
    shown = {name: getattr(symptom, name) for name in ("id", "title", "kind", "sub_domain", "explanation")}
    return shown | {
        "action": fill_template(symptom.action, {}),
        "rules": [rule.id for rule in rules.rules_for(symptom.id)],
    }


def _describe(symptom: Symptom, rules: RuleSet) -> Iterator[str]:
    tags = [symptom.sub_domain.value if symptom.kind is SymptomKind.FAULT else symptom.kind.value]
    tags += [] if rules.origins[symptom.id].built_in else [str(rules.origins[symptom.id])]
    yield click.style(printable(f"{symptom.id}: {symptom.title}"), bold=True) + printable(f" ({', '.join(tags)})")
    found_by = ", ".join(rule.id for rule in rules.rules_for(symptom.id))
    for text in (
        symptom.explanation,
        f"What to do: {fill_template(symptom.action, {})}",
        found_by and f"Rules: {found_by}",
    ):
        yield from textwrap.wrap(printable(text), WIDTH, initial_indent="  ", subsequent_indent="  ")


def _summary(diagnosis: DiagnosisResult) -> str:
    parts = {
        "": f"{outcome_name(diagnosis.outcome)}, {sub_domain_name(diagnosis.sub_domain)}: {cause_of(diagnosis)}",
        "confidence ": diagnosis.confidence,
        "on ": diagnosis.component or fold_hosts(diagnosis.nodes),
        "rank ": fold_numbers(diagnosis.ranks),
        "suspect node ": fold_hosts(diagnosis.suspect_nodes),
    }
    return ", ".join(label + value for label, value in parts.items() if value)
