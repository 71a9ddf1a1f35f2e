"""The command that `firstfault run` runs: its output, its signals and its end."""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import FrameType

from ingest.collectors.commands import CommandError
from ingest.restarts.slurm import SlurmJob

ENDING_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
WARNING_SIGNALS = (signal.SIGUSR1, signal.SIGUSR2)

TICK_SECONDS = 0.2
# For ranks to write their dumps, before the launcher and then everything is killed.
GRACE_SECONDS, KILL_SECONDS = 30, 10
# A process that the command left behind may keep its pipes open, and keep writing.
DRAIN_SECONDS = 2
READ_BYTES = 2**20


class Signals:
    """Catches signals from now on, so that none is lost between two stages."""

    def __init__(self) -> None:
        self.waiting: list[signal.Signals] = []
        self.ending: signal.Signals | None = None
        for number in (*ENDING_SIGNALS, *WARNING_SIGNALS):
            if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
                signal.signal(number, self._catch)

    def _catch(self, number: int, _frame: FrameType | None) -> None:
        self.waiting.append(signal.Signals(number))
        if number in ENDING_SIGNALS:
            self.ending = self.ending or signal.Signals(number)


class Process:
    def __init__(
        self,
        arguments: Sequence[str],
        variables: Mapping[str, str],
        job: SlurmJob | None,
        keep: Callable[[bytes], None],
    ) -> None:
        """Raises OSError. Descriptors stay open, since a shell passes `<(...)` as one."""
        pipe = subprocess.PIPE
        self._child = subprocess.Popen(arguments, env=variables, stdout=pipe, stderr=pipe, close_fds=False)
        self._srun_job = job if Path(arguments[0]).name == "srun" else None
        self._keep = keep
        self._pipes = selectors.DefaultSelector()
        self._unfinished_lines = {1: b"", 2: b""}
        for source, target in ((self._child.stdout, 1), (self._child.stderr, 2)):
            assert source
            self._pipes.register(source, selectors.EVENT_READ, target)
        self.silent_seconds = 0.0
        self._ended_at: float | None = None

    def wait(self, signals: Signals, is_stalled: Callable[[], bool]) -> int:
        """Relay output and signals until the command ends. Returns its exit status, as a shell would give it."""
        escalation = [(GRACE_SECONDS, self._child.terminate), (GRACE_SECONDS + KILL_SECONDS, self._child.kill)]
        while self._child.poll() is None:
            # Silence is counted in ticks, so that the time for which a job is suspended does not count.
            self.silent_seconds = 0 if self._relay(TICK_SECONDS) else self.silent_seconds + TICK_SECONDS
            while signals.waiting:
                self._pass_on(signals.waiting.pop(0))
            if self._ended_at is None and not signals.ending and is_stalled():
                self._ended_at = time.monotonic()
                self._pass_on(signal.SIGTERM)
            if self._ended_at and escalation and time.monotonic() > self._ended_at + escalation[0][0]:
                escalation.pop(0)[1]()
        deadline = time.monotonic() + DRAIN_SECONDS
        while self._relay(0) and time.monotonic() < deadline:
            pass
        for target, rest in self._unfinished_lines.items():
            if rest:
                write_all(target, b"\n")
                self._keep(rest + b"\n")
        status = self._child.returncode
        return status if status >= 0 else 128 - status

    def _pass_on(self, number: signal.Signals) -> None:
        """srun answers SIGTERM by killing its tasks outright, which would cut short their last checkpoint."""
        if self._srun_job and number is signal.SIGTERM:
            with suppress(CommandError):
                if self._srun_job.is_running():  # or else Slurm has signalled the tasks itself
                    self._srun_job.signal_steps(number)
                return
        self._child.send_signal(number)

    def _relay(self, timeout: float) -> bool:
        ready = self._pipes.select(timeout)
        for key, _ in ready:
            if not (data := os.read(key.fd, READ_BYTES)):
                self._pipes.unregister(key.fileobj)
            write_all(key.data, data)
            # The copy gets whole lines, so that the two streams do not run into each other.
            pending = self._unfinished_lines[key.data] + data
            end = len(pending) if len(pending) > READ_BYTES else pending.rfind(b"\n") + 1
            self._keep(pending[:end])
            self._unfinished_lines[key.data] = pending[end:]
        return bool(ready)


def write_all(descriptor: int, data: bytes) -> None:
    """Output that cannot be written is dropped, as srun drops it, so that a full disk does not end the training."""
    with suppress(OSError):
        while data:
            data = data[os.write(descriptor, data) :]
