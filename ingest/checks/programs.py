"""Running a test program, which may be missing, and may hang for good in a GPU's driver."""

import os
import signal
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile
from threading import Event
from typing import NamedTuple

GRACE_SECONDS = 5
MAX_OUTPUT_BYTES = 64 * 2**20

_running: set["subprocess.Popen[bytes]"] = set()
_stopping = Event()


class ProgramRun(NamedTuple):
    output: str
    problem: str  # empty if it exited with 0
    timed_out: bool = False


def run_program(arguments: Sequence[str], seconds: float) -> ProgramRun:
    """Unlike `subprocess.run`, it lets srun and dcgmi stop their work, and leaves behind what cannot be killed."""
    name = Path(arguments[0]).name
    if _stopping.is_set():
        return ProgramRun("", "The check was stopped.")
    environment = {key: value for key, value in os.environ.items() if key != "FIRSTFAULT_TOKEN"}
    with TemporaryFile() as stdout, TemporaryFile() as stderr:
        try:
            process = subprocess.Popen(
                arguments, env=environment, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, process_group=0
            )
        except OSError as error:
            cause = "is not installed" if isinstance(error, FileNotFoundError) else f"cannot start: {error.strerror}"
            return ProgramRun("", f"{name} {cause}.")
        try:
            _running.add(process)
            with suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
            status = process.returncode
        finally:
            _stop(process)
            _running.discard(process)
        output, errors = (
            os.pread(file.fileno(), MAX_OUTPUT_BYTES, 0).decode(errors="replace") for file in (stdout, stderr)
        )
    if status is None:
        return ProgramRun(output, f"{name} did not finish in {seconds:.0f} seconds.", timed_out=True)
    last_lines = " ".join((errors.strip() or output.strip()).splitlines()[-2:])
    return ProgramRun(output, f"{name} exited with {status}. {last_lines}".strip() if status else "")


def stop_programs() -> None:
    """End the programs of all threads. They have process groups of their own, which a signal to ours does not reach."""
    _stopping.set()
    for process in _running.copy():
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)


def _stop(process: "subprocess.Popen[bytes]") -> None:
    for number in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(GRACE_SECONDS)
