"""`firstfault run`, which runs in every batch script and so loads neither Django nor, until it must, the engine."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import httpx

from ingest.collectors.commands import CommandError
from ingest.restarts.history import JobFolder
from ingest.restarts.policy import Limits
from ingest.restarts.server import RecoveryClient
from ingest.restarts.slurm import SlurmJob, with_patience
from ingest.restarts.supervisor import RunOptions, Supervisor
from webapp.cli.options import rules_option

# Where deploy/slurm/probe-prolog.sh leaves each job's token.
PROLOG_TOKENS = Path("/run/firstfault-probe")


@click.command("run", context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, type=click.UNPROCESSED)
@click.option(
    "--max-restarts",
    default=10,
    show_default=True,
    metavar="N",
    type=click.IntRange(0),
    help="The most restarts after failures. Preemptions do not count.",
)
@click.option(
    "--max-repeats",
    default=2,
    show_default=True,
    metavar="N",
    type=click.IntRange(0),
    help="The most restarts in a row after attempts that saved no newer checkpoint.",
)
@click.option(
    "--stall",
    "stall_seconds",
    metavar="SECONDS",
    type=click.IntRange(1),
    help="End and restart the command when it has printed nothing for this long, or when the server has seen no "
    "training step for this long. Allow for start-up, evaluation and buffered output. Default: never.",
)
@click.option(
    "--wait",
    "wait_seconds",
    default=90,
    show_default=True,
    metavar="SECONDS",
    type=click.IntRange(0),
    help="How long to wait for the server's verdict before using the job's own output.",
)
@click.option(
    "--evidence",
    multiple=True,
    metavar="GLOB",
    help="Further logs or dumps that the command writes, for --stall and for a verdict without the server. Repeatable.",
)
@click.option(
    "--state-dir",
    metavar="DIR",
    type=click.Path(file_okay=False, path_type=Path),
    help="A folder that all the nodes share, for the job's history and a copy of its latest output. Default: "
    ".firstfault in the job's working folder.",
)
@rules_option
def run_command(
    command: tuple[str, ...],
    max_restarts: int,
    max_repeats: int,
    stall_seconds: int | None,
    wait_seconds: int,
    evidence: tuple[str, ...],
    state_dir: Path | None,
    rules_folder: Path | None,
) -> None:
    """Run a job's training, and restart it by the verdict.

    \b
    As the last line of a batch script:
        exec firstfault run -- srun torchrun ... train.py

    The job is requeued without its faulty nodes. The next attempt finds the last good checkpoint in
    FIRSTFAULT_RESUME_STEP and FIRSTFAULT_RESUME_PATH.

    The verdict is that of the server in FIRSTFAULT_SERVER, if there is one. The job's token is read from
    FIRSTFAULT_PROBE_TOKEN, from the file in FIRSTFAULT_PROBE_TOKEN_FILE, or from where the site's prolog left it.

    On Slurm, the exit status is the command's. Elsewhere, as in a Kubernetes Job, nothing is requeued, and a failure
    exits with 10 if a retry should help, 11 if that is not known, and 12 if it would fail again.
    """
    options = RunOptions(Limits(max_restarts, max_repeats), wait_seconds, stall_seconds, evidence, rules_folder)
    try:
        job = with_patience(lambda: SlurmJob.current(os.environ))
        if job and not job.why_no_requeue and (step := os.environ.get("SLURM_STEP_ID")) and job.has_step(step):
            raise click.UsageError("Put `firstfault run` before srun, not after it: each task would requeue the job.")
        with ExitStack() as stack:
            if job:
                folder = (state_dir or job.folder / ".firstfault") / job.id
            else:
                folder = Path(stack.enter_context(TemporaryDirectory(prefix="firstfault-")))
            server = _server()
            try:
                supervisor = Supervisor(options, job, JobFolder(folder), server)
            except OSError as error:
                raise click.ClickException(f"{folder} cannot be written: {error.strerror}. Set --state-dir.") from error
            sys.exit(supervisor.run(command))
    except CommandError as error:
        raise click.ClickException(str(error)) from error


def _server() -> RecoveryClient | None:
    """A prolog leaves no token while the server is away, and the job must run all the same."""
    if not (url := os.environ.get("FIRSTFAULT_SERVER")):
        return None
    try:
        if (parsed := httpx.URL(url)).scheme not in ("http", "https") or not parsed.host:
            raise httpx.InvalidURL(url)
    except httpx.InvalidURL as error:
        raise click.UsageError(
            "FIRSTFAULT_SERVER must be an address such as https://firstfault.example.org."
        ) from error
    path = Path(os.environ.get("FIRSTFAULT_PROBE_TOKEN_FILE") or PROLOG_TOKENS / os.environ.get("SLURM_JOB_ID", "none"))
    try:
        return RecoveryClient(url, (os.environ.get("FIRSTFAULT_PROBE_TOKEN") or path.read_text()).strip())
    except OSError as error:
        cause = f"{error.filename or 'The file in SSL_CERT_FILE'}: {error.strerror}."
    except UnicodeError:
        cause = "The token has characters that no token has."
    click.echo(f"firstfault run: The server is not asked, for want of a token or a certificate. {cause}", err=True)
    return None
