"""`firstfault collect`. Each collector is imported only when it runs, and none of them needs Django."""

import logging
import os
import re
import signal
import socket
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, fields
from datetime import UTC, datetime, timedelta
from functools import partial, wraps
from pathlib import Path
from typing import Any

import click
import tzlocal

from attribution.user_folders import user_folder
from ingest.collectors.commands import run_command
from ingest.collectors.loop import Collector, CollectorLoop, ServerClient, ServerUnavailableError
from ingest.collectors.poll_cycle import PollCycle
from ingest.collectors.state import CollectorState, StateError
from webapp.cli.server import VALID_NAME, to_name, to_url

AGE_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
SLURM_FIRST_YEAR = 2002
CHECK_TIMEOUT_SECONDS = 4 * 3600

JOURNAL_SOCKET = Path("/run/systemd/journal/socket")
# A large cluster has ten thousand node collectors, so an idle one makes contact seldom.
NODE_HEARTBEAT_SECONDS = 300


@dataclass(frozen=True)
class CollectorOptions:
    server: str
    cluster: str
    name: str | None
    once: bool
    interval: float
    state_dir: Path | None
    spool_size: int


_OPTIONS = [
    click.option(
        "--server",
        required=True,
        metavar="URL",
        envvar="FIRSTFAULT_SERVER",
        show_envvar=True,
        callback=to_url,
        help="The address of the Firstfault server. The ingest token is read from FIRSTFAULT_TOKEN. For a private "
        "certificate, set SSL_CERT_FILE.",
    ),
    click.option(
        "--cluster",
        required=True,
        metavar="NAME",
        envvar="FIRSTFAULT_CLUSTER",
        show_envvar=True,
        callback=to_name,
        help="The cluster that the token writes to.",
    ),
    click.option(
        "--name",
        callback=to_name,
        help="The name of this collector's feed, which tells two collectors of one kind apart. Default: slurm, "
        "kubernetes, or the node's name.",
    ),
    click.option(
        "--once",
        is_flag=True,
        help="Send what there is, and exit. The exit status is 1 if a command failed or the server could not be "
        "reached.",
    ),
    click.option(
        "--interval",
        default=10.0,
        show_default=True,
        metavar="SECONDS",
        type=click.FloatRange(0.1, 86400),
        help="The pause between two polls.",
    ),
    click.option(
        "--state-dir",
        metavar="DIR",
        envvar="FIRSTFAULT_STATE_DIR",
        show_envvar=True,
        type=click.Path(file_okay=False, path_type=Path),
        help="The folder, on a local disk, in which the collector keeps its read positions and its spool of unsent "
        "evidence. Default: ~/.local/state/firstfault.",
    ),
    click.option(
        "--spool-size",
        default=1024,
        show_default=True,
        metavar="MIB",
        type=click.IntRange(1),
        help="How much compressed evidence to keep while the server cannot be reached. Past that, the collector "
        "stops reading, and goes on from the same position later.",
    ),
]


allow_actions_option = click.option(
    "--allow-actions",
    is_flag=True,
    help="Carry out the drains and returns of nodes that reviewers ask for on the server. Running jobs go on. On "
    "Slurm this runs `scontrol update`. On Kubernetes it cordons and uncordons, and needs "
    "deploy/kubernetes/allow-actions.yaml.",
)


@click.group("collect")
def collect_group() -> None:
    """Send a live cluster's evidence to a server.

    Each collector takes an ingest token from FIRSTFAULT_TOKEN, and needs no database and no open port. It can be
    stopped at any moment, and goes on from the same position when it starts again.
    """


def collector_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options that all collectors share, and pass their values to the command as its first argument."""

    @wraps(command)
    def with_options(**values: Any) -> None:
        command(
            CollectorOptions(**{field.name: values.pop(field.name) for field in fields(CollectorOptions)}), **values
        )

    decorated: Callable[..., None] = with_options
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def run_collector(options: CollectorOptions, collector: Collector, default_name: str) -> None:
    # The token is removed from the environment, so that the programs which a collector runs do not inherit it.
    token = os.environ.pop("FIRSTFAULT_TOKEN", "").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise click.ClickException(
            "Set FIRSTFAULT_TOKEN to what this prints on the server: "
            f"firstfault token create {default_name} --role ingest --cluster {options.cluster}"
        )
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("httpx").setLevel(logging.WARNING)
    name = options.name or default_name
    state_folder = options.state_dir or user_folder("XDG_STATE_HOME", "~/.local/state")
    state_file = state_folder / f"{options.cluster}+{name}.sqlite3"
    server = ServerClient(options.server, options.cluster, token)
    interval = None if options.once else options.interval
    try:
        with closing(CollectorState(state_file)) as state:
            loop = CollectorLoop(collector, server, state, name, interval, options.spool_size * 2**20)
            signal.signal(signal.SIGTERM, lambda *_: loop.stopping.set())
            logging.info("Sending to %s as the feed %s of %s.", server.url, name, options.cluster)
            loop.run()
    except StateError as error:
        raise click.ClickException(str(error)) from error
    except ServerUnavailableError as error:
        raise click.ClickException(f"{error} What was collected is kept for the next start.") from error
    if options.once and loop.errors:
        raise SystemExit(1)


def _to_time(_context: click.Context, _option: click.Parameter, text: str | None) -> datetime | None:
    if text is None:
        return None
    now = datetime.now(UTC)
    try:
        ago = re.fullmatch(r"(\d{1,6})([mhdw])", text)
        since = (
            now - timedelta(**{AGE_UNITS[ago[2]]: int(ago[1])}) if ago else datetime.fromisoformat(text).astimezone()
        )
    except (ValueError, OverflowError):
        raise click.BadParameter(
            f"{text!r} is neither an age such as 12h or 30d, nor a date such as 2026-02-01."
        ) from None
    if since > now or since.year < SLURM_FIRST_YEAR:
        raise click.BadParameter(f"{text} lies in the future, or before Slurm.")
    return since


def _to_globs(_context: click.Context, _option: click.Parameter, patterns: tuple[str, ...]) -> tuple[str, ...]:
    for pattern in patterns:
        if not re.search(r"%\d*[jJA]", pattern):
            raise click.BadParameter(f"{pattern} would match every job's files. Put %j or %A in it.")
    return patterns


def _local_zone() -> str:
    try:
        return tzlocal.get_localzone_name() or ""
    except (LookupError, ValueError, OSError):
        return ""


@collect_group.command("slurm")
@collector_options
@click.option(
    "--since",
    metavar="AGE|DATE",
    callback=_to_time,
    help="Fill in history back to this age or date, such as 12h, 30d or 2026-02-01. The collector asks for six "
    "hours at a time, or less if slurmdbd is slow, and pauses between queries. History that is filled in is "
    "not read again.",
)
@click.option(
    "--log-glob",
    "log_globs",
    multiple=True,
    metavar="PATTERN",
    callback=_to_globs,
    help="Also send each job's logs that match this pattern, such as 'logs/%j/rank*.log'. Before Slurm 24.05, "
    "the history of jobs with `#SBATCH --output` needs this option. May be repeated.",
)
@click.option(
    "--dump-glob",
    "dump_globs",
    multiple=True,
    metavar="PATTERN",
    callback=_to_globs,
    help="Send each job's Flight Recorder dumps that match this pattern, such as 'dumps/%j/*', up to 32 MiB "
    "each. May be repeated.",
)
@allow_actions_option
@click.option(
    "--check-before-return",
    metavar="PROGRAM",
    type=click.Path(exists=True, dir_okay=False, executable=True, resolve_path=True),
    help="Run this program, with the node's name as its argument, before a node returns to service. The node "
    "returns only if the program exits with 0 within four hours, and its output is stored as a health "
    "check. The request fails if the node still runs a job. Needs --allow-actions, and cannot go with "
    "--once.",
)
@click.option(
    "--write-comments",
    is_flag=True,
    help="Put each failed job's verdict in its Comment, where sacct shows it, or in its AdminComment if the user "
    "wrote a comment. It takes root or a Slurm operator.",
)
def collect_slurm(
    options: CollectorOptions,
    since: datetime | None,
    log_globs: tuple[str, ...],
    dump_globs: tuple[str, ...],
    allow_actions: bool,
    check_before_return: str | None,
    write_comments: bool,
) -> None:
    """Send Slurm's jobs, their output, node states and topology.

    Run it on a login node, whose time zone a new cluster takes. As root, it reads each job's files with the rights of
    that job's owner. As another user, it reads only files that belong to the job's owner. With PrivateData set, it must
    be root or a Slurm operator.

    A PATTERN is a glob with sbatch's fields: %j, %J, %A, %a, %b, %x, %u, %N, %n, %r, %S, %s, %t and %%, with widths
    such as %4j. It must hold %j, %J or %A, and starts in the job's working folder unless it is absolute. %N, %n, %s and
    %t match anything. A match that is a link is passed over. In a systemd unit, write %%j.
    """
    from ingest.collectors.slurm.collector import SlurmCollector
    from ingest.collectors.slurm.comments import CommentWriter
    from ingest.collectors.slurm.nodes import Scontrol

    if check_before_return and (options.once or not allow_actions):
        raise click.UsageError("--check-before-return needs --allow-actions, and cannot go with --once.")

    def run_check(program: str, node: str) -> str:
        return run_command([program, node], {}, CHECK_TIMEOUT_SECONDS)

    jobs = SlurmCollector(run_command, since, log_globs, dump_globs)
    scontrol = Scontrol(run_command, partial(run_check, check_before_return) if check_before_return else None)
    comments = CommentWriter(run_command)

    def collect(cycle: PollCycle) -> None:
        scontrol.send_reports(cycle)
        jobs(cycle)
        cycle.errors += comments.errors

    collector = Collector("slurm", collect, _local_zone(), handle_action=scontrol if allow_actions else None)
    collector.write_comments = comments if write_comments else None
    run_collector(options, collector, "slurm")


@collect_group.command("node")
@collector_options
@click.option("--node", metavar="NAME", help="The scheduler's name for this node. Default: the host name.")
@click.option(
    "--kernel-log",
    type=click.Choice(["journal", "kmsg", "none"]),
    help="Where to read the kernel's log. kmsg needs root or CAP_SYSLOG. Default: the journal if it runs, or "
    "else kmsg.",
)
@click.option(
    "--log",
    "logs",
    multiple=True,
    metavar="FILE",
    type=click.Path(dir_okay=False, readable=False, path_type=Path),
    help="Also follow this log file, such as /var/log/fabricmanager.log. May be repeated.",
)
@click.option(
    "--results",
    metavar="DIR",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Send each health check result that appears in this folder, dated by the file's time. Write a result "
    "under a name that starts with a dot, and then rename it. Only root should be able to write to the "
    "folder.",
)
def collect_node(
    options: CollectorOptions, node: str | None, kernel_log: str | None, logs: tuple[Path, ...], results: Path | None
) -> None:
    """Send this node's kernel log, GPU state and health checks.

    Run it on each GPU node. It reads the journal from a day back, and runs `nvidia-smi -q` every 10 minutes and after
    each message from the driver.
    """
    from attribution.hostlist import short_host
    from ingest.collectors.node import NodeCollector, read_journal, read_kmsg

    name = short_host(node or socket.gethostname())
    if not VALID_NAME.fullmatch(name):
        raise click.BadParameter(f"{name!r} is not a host's name.", param_hint="--node")
    readers = {"journal": read_journal, "kmsg": read_kmsg, "none": None}
    kernel = readers[kernel_log or ("journal" if JOURNAL_SOCKET.exists() else "kmsg")]
    collect = NodeCollector(name, run_command, kernel, [log.absolute() for log in logs], results, os.uname().release)
    run_collector(options, Collector("node", collect, heartbeat_seconds=NODE_HEARTBEAT_SECONDS), name)


def to_namespaces(_context: click.Context, _option: click.Parameter, names: tuple[str, ...]) -> tuple[str, ...]:
    for name in names:
        if not re.fullmatch(r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?", name):
            raise click.BadParameter(f"{name!r} is not a namespace: use lower-case letters, digits and hyphens.")
    return tuple(dict.fromkeys(names))


@collect_group.command("kubernetes")
@collector_options
@click.option(
    "--kubeconfig",
    metavar="FILE",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The kubeconfig that names the API server. Neither ~/.kube/config nor KUBECONFIG is read unless it is "
    "given here. Redirects are not followed, and only this file can name a proxy.",
)
@click.option("--context", metavar="NAME", help="The kubeconfig's context to use. Default: its current context.")
@click.option("--in-cluster", is_flag=True, help="Use the service account of the pod that the collector runs in.")
@click.option(
    "--namespace",
    "namespaces",
    multiple=True,
    metavar="NAME",
    callback=to_namespaces,
    help="Send only the jobs in this namespace. May be repeated. Default: all namespaces.",
)
@allow_actions_option
def collect_kubernetes(
    options: CollectorOptions,
    kubeconfig: Path | None,
    context: str | None,
    in_cluster: bool,
    namespaces: tuple[str, ...],
    allow_actions: bool,
) -> None:
    """Send Kubernetes jobs, their pods' logs, and node outages.

    It reads Jobs, JobSets and PyTorchJobs, and needs the extra firstfault[kubernetes]. Give either --kubeconfig or
    --in-cluster: there is no default API server. With --once, it cannot save the end of a log before its pod is
    deleted.
    """
    from ingest.collectors.kubernetes.api import KubernetesClient, KubernetesError
    from ingest.collectors.kubernetes.collector import KubernetesCollector

    if bool(kubeconfig) == in_cluster or (context and in_cluster):
        raise click.UsageError("Say which cluster to read: either --kubeconfig FILE, or --in-cluster.")
    try:
        api = KubernetesClient(kubeconfig, context)
    except KubernetesError as error:
        raise click.ClickException(str(error)) from error
    collect = KubernetesCollector(api, namespaces, watch=not options.once)
    collector = Collector("kubernetes", collect, handle_action=collect.handle_action if allow_actions else None)
    run_collector(options, collector, "kubernetes")
