"""`firstfault rediagnose`: after the rules have changed."""

import sys

import click

from webapp.cli.options import one_cluster_option


@click.command()
@one_cluster_option
def command(name: str | None) -> None:
    """Apply the rules in force to all that is stored.

    Those are the built-in rules with the site's, from FIRSTFAULT_RULES_DIR. Earlier diagnoses are kept.
    """
    from webapp.cli.database import clusters_chosen, open_database, rules_in_force

    open_database()
    from ingest.rediagnose import rediagnose

    rules = rules_in_force()
    for one in clusters_chosen(name):
        jobs, renewed = one.dossiers.count(), 0
        with click.progressbar(length=jobs, label=one.name, file=sys.stderr, hidden=not sys.stderr.isatty()) as bar:
            for progress in rediagnose(one, rules):
                renewed += progress.new_diagnoses
                bar.update(progress.jobs)
        click.echo(f"{one.name}: {renewed:,} of {one.attempts.count():,} attempts have a new diagnosis.")
