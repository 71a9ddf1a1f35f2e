"""`firstfault report`, which prints a cluster's figures for any window."""

import click

from webapp.cli.database import cluster_named, open_database


@click.command("report")
@click.option("--cluster", "name", metavar="NAME", required=True, help="The cluster to report on.")
@click.option("--account", metavar="NAME", default="", help="Cover only the jobs of this scheduler account.")
@click.option(
    "--from",
    "start",
    metavar="TIME",
    default="",
    help="The start of the window, which is included. Default: a week before --to.",
)
@click.option(
    "--to",
    "end",
    metavar="TIME",
    default="",
    help="The end of the window, which is not included. Default: the end of today.",
)
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "markdown", "html", "csv"]),
    default="text",
    show_default=True,
    help="The format of the report. The JSON is the same as the REST API gives.",
)
def report_command(name: str, account: str, start: str, end: str, form: str) -> None:
    """Print a cluster's goodput, MTBF, MTTR and lost GPU-hours.

    A TIME is 2026-03-02 or 2026-03-02T14:00, in the cluster's time zone unless it ends in Z or an offset.
    """
    open_database()
    from django.core.exceptions import ValidationError

    from reliability.figures.query import FiguresQuery
    from reliability.figures.scope import FiguresScope, window_between
    from reliability.reports.drafts import known_account
    from webapp.figures.formats import FORMATS

    cluster = cluster_named(name)
    try:
        window = window_between(start, end, cluster.zone)
        scope = FiguresScope(account=known_account(cluster, account))
    except ValidationError as error:
        raise click.UsageError(" ".join(error.messages)) from error
    click.echo(FORMATS[form](FiguresQuery(cluster, window, scope).figures()), nl=False)
