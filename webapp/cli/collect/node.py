"""`firstfault collect node`."""

import socket
from pathlib import Path

import click

from attribution.hostlist import short_host
from ingest.collectors.commands import run_command
from ingest.collectors.loop import Collector
from ingest.collectors.node import NodeCollector, read_journal, read_kmsg
from webapp.cli.collecting import NAME, Connection, run_collector, with_connection

KERNEL_LOGS = {"journal": read_journal, "kmsg": read_kmsg, "none": None}
JOURNAL_SOCKET = Path("/run/systemd/journal/socket")
# A large cluster has ten thousand of these.
HEARTBEAT_SECONDS = 300


@click.command("node")
@with_connection
@click.option("--node", metavar="NAME", help="The scheduler's name for this node. Default: the host's.")
@click.option("--kernel-log", type=click.Choice(list(KERNEL_LOGS)), help="Default: the journal if it runs, else kmsg.")
@click.option(
    "--log",
    "logs",
    multiple=True,
    metavar="FILE",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="Follow this too, such as /var/log/fabricmanager.log. Repeatable.",
)
@click.option(
    "--results",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Send each health check's result that appears in this folder.",
)
def command(
    connection: Connection, node: str | None, kernel_log: str | None, logs: tuple[Path, ...], results: Path | None
) -> None:
    """Send this node's kernel log, its GPUs' identity and state, and health checks' results."""
    name = short_host(node or socket.gethostname())
    if not NAME.fullmatch(name):
        raise click.BadParameter(f"{name!r} is not a host's name.", param_hint="--node")
    kernel = KERNEL_LOGS[kernel_log or ("journal" if JOURNAL_SOCKET.exists() else "kmsg")]
    collect = NodeCollector(name, run_command, kernel, [log.absolute() for log in logs], results)
    run_collector(connection, Collector("node", collect, heartbeat_seconds=HEARTBEAT_SECONDS), name)
