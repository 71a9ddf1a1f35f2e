"""One round of `firstfault collect node`."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from ingest.collectors.commands import CommandError, Run
from ingest.collectors.messages import Log
from ingest.collectors.node.checks import GpuQuery, send_results
from ingest.collectors.rounds import Round
from ingest.readers.node_logs import NodeLogEntry, daily_path
from ingest.storable import storable

# As syslogd marks a quiet log. Without it, a node with nothing to say would look like one that was not heard.
MARK_SECONDS = 1200

ReadKernel = Callable[[Round], list[NodeLogEntry]]


class NodeCollector:
    def __init__(
        self, node: str, run: Run, kernel: ReadKernel | None, logs: Sequence[Path] = (), results: Path | None = None
    ) -> None:
        self._node, self._kernel, self._logs, self._results = node, kernel, logs, results
        self._gpus = GpuQuery(node, run)

    def __call__(self, round: Round) -> None:
        lines = self._send_kernel_log(round, self._kernel) if self._kernel else []
        for path in self._logs:
            self._follow(round, path)
        if self._results:
            send_results(round, self._node, self._results)
        self._gpus.send(round, driver_spoke=any("NVRM" in line.message for line in lines))

    def _send_kernel_log(self, round: Round, kernel: ReadKernel) -> list[NodeLogEntry]:
        try:
            lines = kernel(round)
        except CommandError as error:
            round.errors.append(str(error))
            return []
        log, former = Log(daily_path(self._node, round.now), node=self._node), round.memory.recall("today", Log)
        if former and former != log:
            round.append(former, b"", last=True)
            round.forget_log(former)
        round.memory.remember("today", log)
        if not round.unfinished and round.is_due("mark", MARK_SECONDS):
            lines.append(NodeLogEntry(round.now, "", "firstfault", "-- MARK --"))
        round.append(log, b"".join(line._replace(host=self._node).as_syslog() for line in lines))
        return lines

    def _follow(self, round: Round, path: Path) -> None:
        try:
            file = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
            try:
                round.follow(Log(storable(f"hosts/{self._node}{path}"), node=self._node), partial(os.pread, file))
            finally:
                os.close(file)
        except FileNotFoundError:
            pass  # its service has not run yet, or it is being rotated
        except OSError as error:
            round.errors.append(f"Cannot read {path}: {error.strerror}.")
