"""`firstfault rebuild`: work a cluster's history out again."""

from typing import TYPE_CHECKING

import click

from webapp.cli.options import one_cluster_option

if TYPE_CHECKING:
    from ingest.models import Cluster


@click.command()
@one_cluster_option
def command(name: str | None) -> None:
    """Work out the attempts, diagnoses, outages, runs and rollups again from the stored files.

    Nothing that was imported or that a person wrote is touched. Until it ends, the figures say that they are updating.
    """
    from webapp.cli.database import clusters_chosen, open_database, rules_for_history

    open_database()
    rules_for_history()
    for cluster in clusters_chosen(name):
        _rebuild(cluster)
        click.echo(f"{cluster}: rebuilt from {cluster.attempts.count():,} attempts; {cluster.runs.count():,} runs.")


def _rebuild(cluster: "Cluster") -> None:
    from ingest.outbox.entries import enqueue
    from reliability.runs.updates import rebuild_runs
    from webapp.cli.updating import update_figures

    enqueue("ingest.tasks.reread_history", cluster.pk, ["rebuild"])
    rebuild_runs(cluster.pk)
    update_figures(cluster)
