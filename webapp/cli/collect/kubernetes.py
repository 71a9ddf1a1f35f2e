"""`firstfault collect kubernetes`."""

import re
from pathlib import Path

import click

from ingest.collectors.kubernetes.api import KubernetesClient, KubernetesError
from ingest.collectors.kubernetes.collector import KubernetesCollector
from ingest.collectors.loop import Collector
from webapp.cli.collecting import Connection, allow_actions_option, run_collector, with_connection


def _to_namespaces(_context: click.Context, _option: click.Parameter, names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if not re.fullmatch(r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?", name):
            raise click.BadParameter(f"{name!r} is not a namespace: use lower-case letters, digits and hyphens.")
    return tuple(dict.fromkeys(names))


@click.command("kubernetes")
@with_connection
@click.option(
    "--kubeconfig",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Names the API server. Neither ~/.kube/config nor KUBECONFIG is read unless it is given here.",
)
@click.option("--context", metavar="NAME", help="Another than the kubeconfig's current one.")
@click.option("--in-cluster", is_flag=True, help="Use the service account of the pod that this runs in.")
@click.option(
    "--namespace",
    "namespaces",
    multiple=True,
    metavar="NAME",
    callback=_to_namespaces,
    help="Only the jobs in this one. Repeatable.",
)
@allow_actions_option
def command(
    connection: Connection,
    kubeconfig: Path | None,
    context: str | None,
    in_cluster: bool,
    namespaces: tuple[str, ...],
    allow_actions: bool,
) -> None:
    """Send Jobs, JobSets and PyTorchJobs, their pods' logs, and nodes' outages."""
    if bool(kubeconfig) == in_cluster or (context and in_cluster):
        raise click.UsageError("Say which cluster to read: either --kubeconfig FILE, or --in-cluster.")
    try:
        api = KubernetesClient(kubeconfig, context)
    except KubernetesError as error:
        raise click.ClickException(str(error)) from error
    collect = KubernetesCollector(api, namespaces, watch=not connection.once)
    collector = Collector("kubernetes", collect, handle_action=collect.handle_action if allow_actions else None)
    run_collector(connection, collector, "kubernetes")
