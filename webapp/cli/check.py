"""`firstfault check`, which runs the GPU tools that a node has, and files what they find. It needs no Django."""

import os
import signal
import socket
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import click
import msgspec

from attribution.hostlist import expand_hosts, fold_hosts
from ingest.checks import slurm
from ingest.checks.filing import keep_reports, leave_for_collector, send_reports
from ingest.checks.programs import stop_programs
from ingest.checks.results import MAX_AT_ONCE, Checked, CheckOutcome, CheckOutcomes, CheckStatus, DueNodes, IdleNodes
from ingest.checks.tools import CheckPlan, check_node, with_comparison
from ingest.collectors.commands import CommandError, run_command
from ingest.collectors.loop import ServerUnavailableError
from ingest.restarts.slurm import SlurmJob
from webapp.cli.server import connect, server_options

# Python and click exit with 1 and 2 for faults of their own, which must not be taken for a bad node.
FAILED, FAILED_BUT_NOT_DRAINED = 3, 4
TIMEOUT_SECONDS = 10

run_slurm = partial(run_command, timeout=TIMEOUT_SECONDS)

long_option = click.option("--long", is_flag=True, help="Run the long check. It needs the GPUs to itself.")
nccl_option = click.option(
    "--nccl-test", default="all_reduce_perf", show_default=True, metavar="PROGRAM", help="The program of nccl-tests."
)
python_option = click.option(
    "--python", metavar="PROGRAM", help="A Python that has PyTorch. Without one, the fixed computation is left out."
)
cpu_option = click.option("--cpu", is_flag=True, help="Run the fixed computation on the CPU, to try it without GPUs.")


def drains_option(default: int) -> Callable[[Callable[..., None]], Callable[..., None]]:
    return click.option(
        "--drains-per-hour",
        default=default,
        show_default=True,
        metavar="N",
        type=click.IntRange(0),
        help="Drain a node that fails, unless checks have drained this many in the last hour.",
    )


@click.group("check")
def check_group() -> None:
    """Test nodes before a job, or while they are idle.

    The short check is `dcgmi diag` at level 1. The long check is level 3, and nccl-tests. With --python, both also
    run a fixed computation on each GPU, and compare its results. With --server and an ingest token, the reports are
    filed as evidence.

    Except for `pairs`, the exit status is 3 if a node failed, and 4 if it also could not be drained. A tool that is
    missing or cannot start, or an unclear result, gives 0.
    """
    for number in (signal.SIGTERM, signal.SIGINT):
        click.get_current_context().call_on_close(partial(signal.signal, number, signal.signal(number, _stop)))


@check_group.command("node")
@long_option
@nccl_option
@python_option
@cpu_option
@drains_option(0)
@click.option(
    "--max-requeues",
    default=0,
    show_default=True,
    metavar="N",
    type=click.IntRange(0),
    help="If the node fails and cannot be drained, requeue the job in SLURM_JOB_ID without it, unless that job has "
    "been restarted this many times.",
)
@click.option(
    "--results",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Leave the reports here for `collect node --results`, and do not contact the server.",
)
@server_options(required=False)
def node_command(
    long: bool,
    nccl_test: str,
    python: str | None,
    cpu: bool,
    drains_per_hour: int,
    max_requeues: int,
    results: Path | None,
    server: str | None,
    cluster: str | None,
) -> None:
    """Check this node, as in a prolog."""
    checked = with_comparison(check_node(_this_node(), CheckPlan(long, nccl_test, python, cpu)))
    _print(checked)
    status = _drain(checked, drains_per_hour)
    _file(checked, server, cluster, results)
    if status == FAILED_BUT_NOT_DRAINED and max_requeues and (job := os.environ.get("SLURM_JOB_ID")):
        _move_job(job, _this_node(), max_requeues)
    raise SystemExit(status)


@check_group.command("job")
@long_option
@nccl_option
@python_option
@cpu_option
@server_options(required=False)
def job_command(
    long: bool, nccl_test: str, python: str | None, cpu: bool, server: str | None, cluster: str | None
) -> None:
    """Check all the nodes of a job, in its batch script."""
    checked = slurm.check_allocation(_allocation(), CheckPlan(long, nccl_test, python, cpu))
    _print(checked)
    _file(checked, server, cluster)
    for failure in checked.failures():
        click.echo(f"firstfault check: the job cannot start on {failure.node}, which failed {failure.tool}.", err=True)
    raise SystemExit(FAILED if checked.failures() else 0)


@check_group.command("idle")
@click.option("--partition", required=True, metavar="NAME", help="The partition whose idle nodes may be checked.")
@click.option(
    "--at-once",
    default=4,
    show_default=True,
    metavar="N",
    type=click.IntRange(1, MAX_AT_ONCE),
    help="The most nodes of the cluster that checks may hold at one time.",
)
@click.option(
    "--every",
    default=168,
    show_default=True,
    metavar="HOURS",
    type=click.IntRange(1, 24 * 90),
    help="How often a node is due. A suspect node is due seven times as often, and goes first.",
)
@nccl_option
@python_option
@cpu_option
@drains_option(2)
@server_options(required=True)
def idle_command(
    partition: str,
    at_once: int,
    every: int,
    nccl_test: str,
    python: str | None,
    cpu: bool,
    drains_per_hour: int,
    server: str,
    cluster: str,
) -> None:
    """Run the long check on idle nodes that are due.

    Start it from cron or a timer, as a user who may drain nodes. The server chooses the nodes, and records each check
    in its audit trail. Each node is held by a Slurm job named firstfault-check, for at most 90 minutes.
    """
    if "SLURM_JOB_ID" in os.environ:
        raise click.UsageError("This starts jobs of its own, so run it outside any Slurm job.")
    client = connect(server, cluster, "ingest", TIMEOUT_SECONDS)
    try:
        idle = slurm.idle_nodes(partition, run_slurm)
        due = client.post("idle-checks/", IdleNodes(list(idle), at_once, every), DueNodes).nodes
    except (CommandError, LookupError, ServerUnavailableError) as error:
        raise click.ClickException(f"No node was checked. {error}") from error
    if not due:
        click.echo("No idle node is due, or checks already hold as many nodes as they may.")
        return
    checked = slurm.check_idle({node: idle[node] for node in due}, partition, CheckPlan(True, nccl_test, python, cpu))
    _print(checked)
    status = _drain(checked, drains_per_hour)
    _file(checked, server, cluster)
    try:
        client.post("idle-checks/outcomes/", CheckOutcomes(checked.outcomes), object)
    except ServerUnavailableError as error:
        click.echo(f"The audit trail lacks the outcome, so these nodes will be checked again. {error}", err=True)
    raise SystemExit(status)


@check_group.command("pairs")
@click.option(
    "--gpus",
    required=True,
    metavar="N",
    envvar="SLURM_GPUS_ON_NODE",
    show_envvar=True,
    type=click.IntRange(1),
    help="The number of GPUs to use on each node.",
)
@click.option(
    "--timeout",
    default=180,
    show_default=True,
    metavar="SECONDS",
    type=click.IntRange(1),
    help="A test that has begun, and takes longer than this, has hung.",
)
@nccl_option
@server_options(required=False)
def pairs_command(gpus: int, timeout: int, nccl_test: str, server: str | None, cluster: str | None) -> None:
    """Narrow a hang to a node, by nccl-tests on pairs.

    Run it in a job that holds the hung job's nodes. A node is named if it passes with nobody, and fails with two
    partners that pass without it. nccl-tests must be built with MPI. It exits with 0 whatever it finds, so that its own
    job does not count as a failure.
    """
    if len(nodes := _allocation()) < 3:
        raise click.UsageError("It takes three nodes to tell which of a pair is at fault. Add a good node to the job.")
    checked = slurm.check_pairs(nodes, nccl_test, gpus, timeout)
    _print(checked)
    _file(checked, server, cluster)


@check_group.command("relay", hidden=True)
@click.argument("plan")
def relay_command(plan: str) -> None:
    """Check this node for `job` or `idle`, which start this through srun."""
    node = _this_node()
    for line in slurm.relay_lines(node, check_node(node, msgspec.json.decode(plan, type=CheckPlan))):
        click.echo(line)


def _stop(number: int, _frame: object) -> None:
    stop_programs()
    raise SystemExit(128 + number)


def _this_node() -> str:
    return os.environ.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]


def _allocation() -> tuple[str, ...]:
    if not (nodes := os.environ.get("SLURM_JOB_NODELIST")):
        raise click.UsageError("Run this in a batch script or under salloc. For this machine alone, use `check node`.")
    return expand_hosts(nodes)


def _print(checked: Checked) -> None:
    """Nodes with the same outcome share a line, and failures come last."""
    alike = defaultdict(list)
    for one in sorted(checked.outcomes, key=lambda one: [*CheckStatus].index(one.status)):
        alike[one.tool, one.status, one.detail].append(one.node)
    for result, nodes in alike.items():
        click.echo(str(CheckOutcome(fold_hosts(nodes), *result)))


def _drain(checked: Checked, per_hour: int) -> int:
    """Returns the exit status."""
    status = FAILED if checked.failures() else 0
    for failure in checked.failures() if per_hour else ():
        try:
            if slurm.drain(failure, per_hour, run_slurm):
                click.echo(f"{failure.node} is drained.")
                continue
            cause = f"Checks may drain only {per_hour} an hour."
        except CommandError as error:
            cause = str(error)
        click.echo(f"{failure.node} was not drained. {cause}", err=True)
        status = FAILED_BUT_NOT_DRAINED
    return status


def _move_job(raw_id: str, node: str, max_requeues: int) -> None:
    """A prolog that fails would drain the node in spite of the cap. The job's own exclusions keep it off as well."""
    try:
        job = SlurmJob.in_prolog(raw_id)
        at_cap = f"It has been restarted {job.restart_count} times." if job.restart_count >= max_requeues else ""
        if not (obstacle := job.why_no_requeue or at_cap or job.why_no_room_without([node])):
            if job.requeue([node]):
                click.echo(f"Job {job.id} is requeued without {node}.")
                return
            obstacle = "It is ending already."
    except CommandError as error:
        obstacle = str(error)
    click.echo(f"Job {raw_id} was not moved off {node}. {obstacle}", err=True)


def _file(checked: Checked, server: str | None, cluster: str | None, results: Path | None = None) -> None:
    """Trouble with filing never changes what the check found."""
    if not (checked.reports and (results or server)):
        return
    try:
        if results:
            leave_for_collector(checked.reports, results)
        elif server and cluster:
            send_reports(checked.reports, connect(server, cluster, "ingest", TIMEOUT_SECONDS))
        else:
            raise click.ClickException("Name the cluster with --cluster.")
    except (OSError, ServerUnavailableError, click.ClickException) as error:
        click.echo(f"The reports were not filed. {error}", err=True)
        try:
            click.echo(f"To file them later, run `firstfault import` on {keep_reports(checked.reports)}.", err=True)
        except OSError as second:
            click.echo(f"They could not be kept either: {second.strerror}.", err=True)
