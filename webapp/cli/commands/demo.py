"""`firstfault demo`: a simulated cluster to look around in."""

import click


@click.group()
def command() -> None:
    """Load or remove the simulated cluster."""


@command.command()
def load() -> None:
    """Import five weeks of a simulated 256-node cluster. Returns when all is diagnosed."""
    from webapp.cli.database import open_database

    open_database()
    from ingest.demo.loader import DemoError, load_demo
    from ingest.models import Attempt, OutboxEntry
    from ingest.outbox.entries import active_entries
    from ingest.outbox.inline import run_until

    try:
        if load_demo(again=True):
            click.echo("Reading the simulated cluster's files...", err=True)
    except DemoError as error:
        raise click.ClickException(str(error)) from error
    run_until(lambda: not active_entries().filter(cluster__simulated=True).exists())
    if failed := OutboxEntry.objects.filter(cluster__simulated=True, due_at=None).first():
        raise click.ClickException(f"The demo could not be read: {failed.error}")
    click.echo(f"The simulated cluster has {Attempt.objects.filter(cluster__simulated=True).count()} attempts.")


@command.command()
def remove() -> None:
    """Delete the simulated cluster. `serve --demo` does not load it again."""
    from webapp.cli.database import open_database

    open_database()
    from ingest.demo.loader import remove_demo

    click.echo("Removed the simulated cluster." if remove_demo() else "There is no simulated cluster.")
