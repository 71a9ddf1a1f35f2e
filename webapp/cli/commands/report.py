"""`firstfault report`: a cluster's figures for any window."""

import click


@click.command()
@click.option("--cluster", "name", metavar="NAME", required=True)
@click.option("--from", "start", metavar="TIME", default="", help="Included. Default: a week before --to.")
@click.option("--to", "end", metavar="TIME", default="", help="Not included. Default: the end of today.")
@click.option("--format", "form", type=click.Choice(["text", "json", "markdown", "html", "csv"]), default="text")
def command(name: str, start: str, end: str, form: str) -> None:
    """Print goodput, MTBF, MTTR and what was lost.

    A TIME is 2026-03-02 or 2026-03-02T14:00, in the cluster's time zone unless it ends in Z or an offset.
    """
    from webapp.cli.database import cluster_named, open_database

    open_database()
    from django.core.exceptions import ValidationError

    from reliability.figures.query import MetricsQuery
    from reliability.figures.scope import window_between
    from webapp.figures.formats import FORMATS

    cluster = cluster_named(name)
    try:
        window = window_between(start, end, cluster.zone)
    except ValidationError as error:
        raise click.UsageError(" ".join(error.messages)) from error
    click.echo(FORMATS[form](MetricsQuery(cluster, window).figures()), nl=False)
