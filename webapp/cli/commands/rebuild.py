"""`firstfault rebuild`: derive the runs and the rollups again."""

from typing import TYPE_CHECKING

import click

from webapp.cli.options import one_cluster_option

if TYPE_CHECKING:
    from ingest.models import Cluster


@click.command()
@one_cluster_option
def command(name: str | None) -> None:
    """Derive the runs and the daily rollups again from the facts.

    Nothing that was imported or that a person wrote is touched. Until it ends, the figures say that they are updating.
    """
    from webapp.cli.database import clusters_chosen, open_database

    open_database()
    for cluster in clusters_chosen(name):
        _rebuild(cluster)
        click.echo(f"{cluster}: rebuilt from {cluster.attempts.count():,} attempts; {cluster.runs.count():,} runs.")


def _rebuild(cluster: "Cluster") -> None:
    from django.db.models import Q

    from ingest.work.running import work_until
    from reliability.grouping.requests import REGROUP
    from reliability.tally.requests import TALLY, request_rebuild

    request_rebuild(cluster.pk)
    own = Q(cluster=cluster, kind__in=(TALLY, REGROUP))
    work_until(lambda: not cluster.work.filter(own).exclude(due_at=None).exists(), own)
    if failed := cluster.work.filter(own, due_at=None).first():
        raise click.ClickException(f"{cluster}: the rebuild failed: {failed.error}")
