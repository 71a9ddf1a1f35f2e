"""`firstfault collect slurm`."""

import re
from datetime import UTC, datetime, timedelta
from functools import partial

import click
import tzlocal

from ingest.collectors.commands import run_command
from ingest.collectors.loop import Collector
from ingest.collectors.poll_cycle import PollCycle
from ingest.collectors.slurm.collector import SlurmCollector
from ingest.collectors.slurm.nodes import Scontrol
from webapp.cli.collecting import Connection, allow_actions_option, run_collector, with_connection

UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
FIRST_YEAR = 2002
CHECK_SECONDS = 4 * 3600


def _to_time(_context: click.Context, _option: click.Parameter, text: str | None) -> datetime | None:
    if text is None:
        return None
    now = datetime.now(UTC)
    try:
        ago = re.fullmatch(r"(\d{1,6})([mhdw])", text)
        since = now - timedelta(**{UNITS[ago[2]]: int(ago[1])}) if ago else datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise click.BadParameter(
            f"{text!r} is neither an age such as 12h or 30d, nor a date such as 2026-02-01."
        ) from None
    if since > now or since.year < FIRST_YEAR:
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


@click.command("slurm")
@with_connection
@click.option("--since", metavar="AGE|DATE", callback=_to_time, help="Fill in history back to then: 30d, 2026-02-01.")
@click.option(
    "--log-glob",
    "log_globs",
    multiple=True,
    metavar="PATTERN",
    callback=_to_globs,
    help="More logs of each job, from its working folder: 'logs/%j/rank*.log'. Repeatable.",
)
@click.option(
    "--dump-glob",
    "dump_globs",
    multiple=True,
    metavar="PATTERN",
    callback=_to_globs,
    help="Each job's Flight Recorder dumps: 'dumps/%j/*'. Repeatable.",
)
@allow_actions_option
@click.option(
    "--check-before-return",
    metavar="PROGRAM",
    type=click.Path(exists=True, dir_okay=False, executable=True, resolve_path=True),
    help="Run it with a node's name before returning that node, which stays out unless it exits with 0.",
)
def command(
    connection: Connection,
    since: datetime | None,
    log_globs: tuple[str, ...],
    dump_globs: tuple[str, ...],
    allow_actions: bool,
    check_before_return: str | None,
) -> None:
    """Send jobs, their output, node states and topology.

    Run it on a login node. As root, it reads each job's files as that job's owner.
    """
    if check_before_return and (connection.once or not allow_actions):
        raise click.UsageError("--check-before-return needs --allow-actions, and cannot go with --once.")
    jobs = SlurmCollector(run_command, since, log_globs, dump_globs)
    scontrol = Scontrol(run_command, partial(_check, check_before_return) if check_before_return else None)

    def collect(cycle: PollCycle) -> None:
        scontrol.send_reports(cycle)
        jobs(cycle)

    collector = Collector("slurm", collect, _local_zone(), handle_action=scontrol if allow_actions else None)
    run_collector(connection, collector, "slurm")


def _check(program: str, node: str) -> str:
    return run_command([program, node], {}, CHECK_SECONDS)
