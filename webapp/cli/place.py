"""`firstfault place`, which asks the server where a job should run."""

import shlex
from typing import Any

import click
import msgspec

from attribution.hostlist import fold_hosts
from ingest.collectors.loop import ServerUnavailableError
from webapp.cli.server import connect, server_options

TIMEOUT_SECONDS = 30


@click.command("place")
@click.argument("nodes", type=click.IntRange(1))
@server_options(required=True)
@click.option("--among", metavar="NODES", help="Choose only from this host list, such as a partition's.")
@click.option("--wait", is_flag=True, help="Take busy nodes, if they fit better than the idle ones.")
@click.option(
    "--format",
    "form",
    type=click.Choice(["text", "json", "nodelist", "exclude"]),
    default="text",
    show_default=True,
    help="With nodelist, print only the sbatch flags that ask for exactly these nodes. With exclude, print only "
    "those that let Slurm choose among the healthy nodes.",
)
def place_command(nodes: int, server: str, cluster: str, among: str | None, wait: bool, form: str) -> None:
    """Find healthy nodes for a job, close together.

    It gives NODES nodes in as few NVLink blocks as possible, with spares, the flags for sbatch and the reason. It
    reserves nothing. It needs a viewer's token, and exits with 1 if too few nodes are healthy.
    """
    if among is not None and not among.strip():
        raise click.BadParameter("The list is empty.", param_hint="--among")
    query: dict[str, str | int | bool] = {"nodes": nodes, "wait": wait, **({"among": among} if among else {})}
    try:
        placement = connect(server, cluster, "viewer", TIMEOUT_SECONDS).get("placement/", query, dict[str, Any])
    except ServerUnavailableError as error:
        raise click.ClickException(str(error)) from error
    if form == "json":
        click.echo(msgspec.json.format(msgspec.json.encode(placement)))
    elif form == "text":
        click.echo(f"Nodes:  {placement['hostlist']}\nSpares: {fold_hosts(placement['spares']) or 'none'}")
        click.echo(f"\n{placement['reason']}\n")
        click.echo(f"For exactly these nodes:  sbatch {shlex.join(placement['sbatch'])}")
        click.echo(f"To let Slurm choose:      sbatch {shlex.join(placement['sbatch_any'])}")
    else:
        if suspects := fold_hosts(placement["suspects"]):
            click.echo(f"Warning: the job needs {suspects}, which may be causing hangs.", err=True)
        click.echo(" ".join(placement["sbatch" if form == "nodelist" else "sbatch_any"]))
