"""`firstfault rediagnose`: after the rules have changed."""

import sys

import click

from webapp.cli.options import one_cluster_option


@click.command()
@one_cluster_option
def command(name: str | None) -> None:
    """Apply the instance's rules to all that is stored, and say how many verdicts changed.

    If FIRSTFAULT_RULES_DIR is set, that folder is loaded first. Earlier diagnoses are kept.
    """
    from webapp.cli.database import clusters_chosen, load_site_rules, open_database, rules_for_history

    open_database()
    from django.conf import settings

    from ingest.diagnoses.reruns import rediagnose
    from reliability.verdict_changes import VerdictChanges

    clusters = clusters_chosen(name)
    rules = load_site_rules(settings.RULES_DIR) if settings.RULES_DIR else rules_for_history()
    for one in clusters:
        jobs, renewed, changes = one.jobs.count(), 0, VerdictChanges(one)
        with click.progressbar(length=jobs, label=one.name, file=sys.stderr, hidden=not sys.stderr.isatty()) as bar:
            for progress in rediagnose(one, rules):
                renewed += progress.new_diagnoses
                bar.update(progress.jobs)
        changed = changes.count()
        click.echo(
            f"{one.name}: {changed:,} verdict{'s' * (changed != 1)} changed; "
            f"{renewed:,} of {one.attempts.count():,} attempts have a new diagnosis."
        )
