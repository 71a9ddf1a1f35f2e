"""The external programs that a collector runs, such as sacct and nvidia-smi."""

import os
import subprocess
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from threading import Thread

TIMEOUT_SECONDS = 60
# Environment variables with these prefixes would change what Slurm's commands print.
_OUTPUT_SETTINGS = ("SACCT_", "SINFO_", "SQUEUE_", "SCONTROL_", "SLURM_TIME_FORMAT", "SLURM_JSON", "SLURM_YAML")

# Takes the arguments and further environment variables, and gives the standard output. Raises CommandError.
RunCommand = Callable[[Sequence[str], Mapping[str, str]], str]


class CommandError(Exception):
    def __init__(self, message: str, output: str = "", *, missing: bool = False) -> None:
        super().__init__(message)
        self.output, self.missing = output, missing


def run_command(arguments: Sequence[str], variables: Mapping[str, str], timeout: float = TIMEOUT_SECONDS) -> str:
    """Run a program without a shell. Bytes that are not UTF-8 survive in its output, because a path may hold them."""
    program = Path(arguments[0]).name
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_OUTPUT_SETTINGS)}
    try:
        done = subprocess.run(
            arguments, env={**environment, **variables}, stdin=subprocess.DEVNULL, capture_output=True, timeout=timeout
        )
    except FileNotFoundError as error:
        raise CommandError(f"{program} is not in PATH.", missing=True) from error
    except OSError as error:
        raise CommandError(f"{program} could not be started: {error.strerror}.") from error
    except subprocess.TimeoutExpired as error:
        raise CommandError(f"{program} gave no answer in {timeout:.0f} seconds.") from error
    output = os.fsdecode(done.stdout)
    if done.returncode:
        last_lines = (done.stderr or done.stdout).decode(errors="replace").strip().splitlines()[-2:]
        raise CommandError(f"{program} failed with status {done.returncode}: {' '.join(last_lines)[:500]}", output)
    return output


def in_background(command: Callable[[], str]) -> Future[str]:
    """Run a command in a daemon thread.

    A pool's thread would keep the collector from exiting while the command hangs.
    """
    future: Future[str] = Future()

    def run() -> None:
        try:
            future.set_result(command())
        except Exception as error:
            future.set_exception(error)

    Thread(target=run, daemon=True).start()
    return future
