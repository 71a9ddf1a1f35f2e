"""`firstfault worker`: more hands for a service on PostgreSQL and Redis."""

from contextlib import suppress

import click


@click.command()
@click.option(
    "--concurrency",
    type=click.IntRange(1, 256),
    default=2,
    show_default=True,
    help="Tasks at a time in the default queue. The queue for large files runs half as many.",
)
def command(concurrency: int) -> None:
    """Run a worker that reads uploads and diagnoses jobs. `serve` has one of its own."""
    from webapp.cli.database import open_database

    open_database()
    from webapp.processes.supervisor import Supervisor
    from webapp.processes.worker import start_worker

    with suppress(KeyboardInterrupt), Supervisor() as supervisor:
        start_worker(supervisor, concurrency)
        click.echo("The worker is running. Ctrl-C stops it.", err=True)
        supervisor.keep_running()
