"""The node collector, which sends the kernel's log, the state of the GPUs, and the results of health checks."""

import io
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Struct

from attribution.ruleset import load_rules
from ingest.collectors.commands import CommandError, RunCommand, in_background
from ingest.collectors.messages import FollowedLog, dated_path
from ingest.collectors.poll_cycle import MAX_FILE_BYTES, PollCycle
from ingest.database_text import storable
from ingest.readers.health.nvidia_smi import read_nvidia_smi
from ingest.readers.limits import MAX_REPORT_BYTES
from ingest.readers.node_logs import NodeLogEntry, daily_path, parse_log_entry
from ingest.readers.results import UnreadableError
from ingest.readers.streams import ByteStream, take_sample

QUERY_SECONDS, QUERY_SECONDS_AFTER_XID = 600, 30
# The cycle that starts nvidia-smi waits WAIT_SECONDS for it. After HUNG_SECONDS it is reported as hung.
WAIT_SECONDS, HUNG_SECONDS = 5, 90
SETTLE_SECONDS = 2
_RESULT = "result:"

# Like syslogd, the collector writes a mark this often. Otherwise a quiet node would look like a disconnected one.
MARK_SECONDS = 1200

ReadKernel = Callable[[PollCycle], list[NodeLogEntry]]

JOURNAL_UNITS = (
    *("slurmd", "nvidia-fabricmanager", "nvidia-imex", "nvidia-persistenced", "nvidia-dcgm"),
    *("kubelet", "containerd", "rasdaemon", "systemd-logind"),
)
# Any user can log an Xid under the kernel's name, but only journald sets these fields.
JOURNAL_MATCHES = ["_TRANSPORT=kernel", "+", "_UID=0", *(f"_SYSTEMD_UNIT={unit}.service" for unit in JOURNAL_UNITS)]
JOURNAL_FIRST_START = "--since=-24h"

KMSG_DEVICE, BOOT_ID = Path("/dev/kmsg"), Path("/proc/sys/kernel/random/boot_id")
MAX_KMSG_RECORD_BYTES = 8192
# Priority, sequence number and microseconds since boot. A priority of 8 or more is not the kernel's own.
_KMSG_RECORD = re.compile(rb"^([0-7]),(\d+),(\d+),[^;\n]*;(.*)$", re.M)


class KmsgPosition(Struct, frozen=True):
    boot: str
    sequence: int
    read_at: datetime


class NodeCollector:
    def __init__(
        self,
        node: str,
        run: RunCommand,
        kernel: ReadKernel | None,
        logs: Sequence[Path] = (),
        results: Path | None = None,
        kernel_release: str = "",
    ) -> None:
        self._node, self._kernel, self._logs, self._results = node, kernel, logs, results
        self._gpus, self._kernel_release = GpuQuery(node, run), kernel_release

    def __call__(self, cycle: PollCycle) -> None:
        lines = self._send_kernel_log(cycle, self._kernel) if self._kernel else []
        for path in self._logs:
            self._follow(cycle, path)
        if self._kernel_release:
            self._send_kernel_release(cycle)
        if self._results:
            send_check_results(cycle, self._node, self._results)
        self._gpus.send(cycle, driver_logged=any("NVRM" in line.message for line in lines))

    def _send_kernel_release(self, cycle: PollCycle) -> None:
        """The kernel's log tells it only at a boot, which may have been months ago."""
        table = f"node,as_of,kernel\n{self._node},{cycle.now.isoformat()},{self._kernel_release}\n"
        path = dated_path(self._node, "versions", cycle.now)
        cycle.report_if_changed("kernel release", path, table.encode(), self._kernel_release.encode())

    def _send_kernel_log(self, cycle: PollCycle, kernel: ReadKernel) -> list[NodeLogEntry]:
        try:
            lines = kernel(cycle)
        except CommandError as error:
            cycle.errors.append(str(error))
            return []
        log, previous = (
            FollowedLog(daily_path(self._node, cycle.now), node=self._node),
            cycle.state.get("today", FollowedLog),
        )
        if previous and previous != log:
            cycle.append(previous, b"", last=True)
            cycle.forget_log(previous)
        cycle.state.put("today", log)
        if not cycle.unfinished and cycle.is_due("mark", MARK_SECONDS):
            lines.append(NodeLogEntry(cycle.now, "", "firstfault", "-- MARK --"))
        cycle.append(log, b"".join(line._replace(host=self._node).as_syslog() for line in lines))
        return lines

    def _follow(self, cycle: PollCycle, path: Path) -> None:
        try:
            file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                cycle.follow(
                    FollowedLog(storable(f"hosts/{self._node}{path}"), node=self._node), partial(os.pread, file)
                )
            finally:
                os.close(file)
        except FileNotFoundError:
            pass  # its service has not run yet, or it is being rotated
        except OSError as error:
            cycle.errors.append(f"Cannot read {path}: {error.strerror}.")


class GpuQuery:
    """Runs nvidia-smi in the background.

    With a GPU lost it can hang for good, just when the kernel's log matters most.
    """

    def __init__(self, node: str, run: RunCommand) -> None:
        self._node, self._run = node, run
        self._query: Future[str] | None = None
        self._asked_at: datetime | None = None
        self._driver_logged, self._problem = False, ""

    def send(self, cycle: PollCycle, *, driver_logged: bool) -> None:
        self._driver_logged |= driver_logged
        pause = QUERY_SECONDS_AFTER_XID if self._driver_logged else QUERY_SECONDS
        waited = abs((cycle.now - self._asked_at).total_seconds()) if self._asked_at else pause
        if self._query is None and waited >= pause:
            self._query = in_background(lambda: self._run(["nvidia-smi", "-q"], {}))
            self._asked_at, self._driver_logged, waited = cycle.now, False, 0
        if self._query:
            try:
                self._problem = self._report(cycle, self._query.result(0 if waited else WAIT_SECONDS))
            except TimeoutError:
                self._problem = "nvidia-smi does not answer." if waited > HUNG_SECONDS else self._problem
            except CommandError as error:
                self._problem = "" if error.missing else self._report(cycle, error.output) and str(error)
                self._query = None
            else:
                self._query = None
        cycle.errors += filter(None, [self._problem])

    def _report(self, cycle: PollCycle, output: str) -> str:
        """Send the output daily, and when its findings change: temperatures always do.

        Returns an error message or "".
        """
        path, data = dated_path(self._node, "nvidia-smi", cycle.now), output.encode(errors="replace")
        try:
            reading = read_nvidia_smi(
                path, take_sample(ByteStream(io.BytesIO(data).read), MAX_REPORT_BYTES), load_rules()
            )
        except UnreadableError as error:
            return f"nvidia-smi -q: {error}"
        found = [(one.symptom, one.details) for one in reading.scan.matches] if reading.scan else []
        findings = [cycle.now.date(), found, sorted(domain.name for domain in reading.components)]
        cycle.report_if_changed("nvidia-smi", path, data, repr(findings).encode())
        return ""


def send_check_results(cycle: PollCycle, node: str, folder: Path) -> None:
    """Send each file once, dated by when it was written. Files whose names start with a dot are still being written."""
    sent = dict(cycle.state.items(_RESULT, float))
    try:
        for path in sorted(folder.glob("[!.]*")):
            name, state = f"{_RESULT}{path.name!a}", path.lstat()
            is_new = sent.pop(name, None) != state.st_mtime
            settled = abs(cycle.now.timestamp() - state.st_mtime) >= SETTLE_SECONDS
            if (
                is_new
                and settled
                and state.st_size
                and cycle.bytes_left > 0
                and path.is_file()
                and not path.is_symlink()
            ):
                with path.open("rb") as file:
                    written = datetime.fromtimestamp(state.st_mtime, UTC)
                    cycle.report(dated_path(node, "health", written), file.read(MAX_FILE_BYTES + 1))
                cycle.state.put(name, state.st_mtime)
    except OSError as error:
        cycle.errors.append(f"Cannot read {error.filename}: {error.strerror}.")
    else:
        for name in sent:
            cycle.state.delete(name)


def read_journal(cycle: PollCycle) -> list[NodeLogEntry]:
    """The journal's new lines, as many as the cycle has room for. Raises CommandError."""
    position = cycle.state.get("journal", str)
    lines, bytes_left = [], cycle.bytes_left
    # --after-cursor would skip an entry when the cursor's own is gone, as after a boot.
    with closing(_journal_entries(f"--cursor={position}" if position else JOURNAL_FIRST_START)) as entries:
        for entry in entries:
            if entry["__CURSOR"] == position:
                continue
            position = str(entry["__CURSOR"])
            try:
                lines.append(parse_log_entry({**entry, "node": "localhost"}))
            except ValueError:
                continue  # the entry has no message, or was logged before the clock was set
            if (bytes_left := bytes_left - len(lines[-1].message) - 100) <= 0:
                cycle.unfinished = True
                break
    if position:
        cycle.state.put("journal", position)
    return lines


def read_kmsg(cycle: PollCycle) -> list[NodeLogEntry]:
    """The new lines of the kernel's ring buffer, for a node with no journal. Raises CommandError."""
    try:
        boot, data = BOOT_ID.read_text().strip(), b"".join(_kmsg_records())
    except OSError as error:
        raise CommandError(f"Cannot read {KMSG_DEVICE}: {error.strerror}. It needs root, or CAP_SYSLOG.") from error
    booted = cycle.now - timedelta(seconds=time.monotonic())
    position = cycle.state.get("kmsg", KmsgPosition)
    position = position if position and position.boot == boot else KmsgPosition(boot, -1, booted)
    lines, sequence = [], position.sequence
    for _, number, microseconds, text in _KMSG_RECORD.findall(data):
        if int(number) > sequence:
            sequence = int(number)
            # The kernel's clock drifts by minutes over months, but a new line must be later than the last read.
            at = min(max(booted + timedelta(microseconds=int(microseconds)), position.read_at), cycle.now)
            lines.append(NodeLogEntry(at, "", "kernel", text.decode(errors="replace").replace("\\x0a", "\n")))
    cycle.state.put("kmsg", KmsgPosition(boot, sequence, cycle.now))
    return lines


def _journal_entries(start: str) -> Generator[dict[str, object], None, None]:
    command = ["journalctl", "--no-pager", "--all", "--output=json", start, *JOURNAL_MATCHES]
    with tempfile.TemporaryFile() as error_file:
        try:
            process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=error_file)
        except OSError as error:
            raise CommandError(f"journalctl could not be started: {error.strerror}. Use --kernel-log kmsg.") from error
        with process:
            try:
                for line in process.stdout or ():
                    if line.startswith(b"{"):
                        yield msgspec.json.decode(line, type=dict[str, object])
            except BaseException:
                process.kill()
                raise
        error_file.seek(0)
        error_text = " ".join(error_file.read(1000).decode(errors="replace").split())
    if "not seeing messages" in error_text or "insufficient permissions" in error_text:
        raise CommandError("This user may not read the system's journal. Add it to the group systemd-journal.")
    if process.returncode or "No journal files" in error_text:
        raise CommandError(f"journalctl failed: {error_text}")


def _kmsg_records() -> Iterator[bytes]:
    device = os.open(KMSG_DEVICE, os.O_RDONLY | os.O_NONBLOCK)
    try:
        while True:
            try:
                if not (record := os.read(device, MAX_KMSG_RECORD_BYTES)):
                    return
                yield record
            except BrokenPipeError:
                continue  # the buffer has overwritten what came next
            except BlockingIOError:
                return
    finally:
        os.close(device)
