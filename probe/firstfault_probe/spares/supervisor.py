"""`firstfault-spares`: runs a job's launcher, with the lighthouse and the decisions in a process that no swap ends."""

import argparse
import math
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from torch.distributed import TCPStore
from torchft.coordination import LighthouseServer

from firstfault_probe.guard import guarded
from firstfault_probe.post import server_from_environment
from firstfault_probe.spares.messages import ABSENT_SECONDS, LIGHTHOUSE_VARIABLE, SUPERVISOR, Phase, Report
from firstfault_probe.spares.quorum import ROUND_SECONDS, Seat
from firstfault_probe.spares.roster import DID, Limits, Roster, Swap

NAME = "firstfault-spares"
RETRY_SECONDS = 5
# How long the launcher may outlast the replicas. It would wait for ever for an evicted process that is frozen.
EXIT_SECONDS = 10
FORWARDED = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class Supervisor:
    def __init__(self, limits: Limits, host: str | None) -> None:
        name, listen_on = host or socket.gethostname(), host or "0.0.0.0"
        listener = socket.create_server((listen_on, 0))
        port = listener.getsockname()[1]
        self._store = TCPStore(name, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())
        self._lighthouse = LighthouseServer(
            bind=f"{listen_on}:0",
            min_replicas=1,
            join_timeout_ms=round(1000 * limits.hang_seconds),
            quorum_tick_ms=round(1000 * ROUND_SECONDS),
            heartbeat_timeout_ms=round(1000 * ABSENT_SECONDS),
        )
        self.address = f"http://{name}:{self._lighthouse.address().rpartition(':')[2]}"
        self.roster = Roster(limits, f"{name}:{port}", time.monotonic())
        self._announced = self._sent = 0
        self._wall_offset = time.time() - time.monotonic()
        self._seat, self._ending = Seat(self.address, SUPERVISOR), threading.Event()
        self._deciding = threading.Thread(target=self._decide, daemon=True)
        self._sending = threading.Thread(target=self._send, daemon=True)

    def run(self, command: Sequence[str]) -> int:
        """The job's exit status."""
        launcher = subprocess.Popen(command, env=os.environ | {LIGHTHOUSE_VARIABLE: self.address})
        for number in FORWARDED:
            signal.signal(number, lambda number, _: launcher.send_signal(number))
        self._deciding.start()
        self._sending.start()
        while launcher.poll() is None and self._deciding.is_alive() and not self._is_only_tidying():
            self._announce()
            time.sleep(ROUND_SECONDS)
        for end in (launcher.terminate, launcher.kill):
            with suppress(subprocess.TimeoutExpired):
                launcher.wait(EXIT_SECONDS)
            end()
        status = launcher.wait()
        self._announce()
        self._ending.set()
        self._sending.join()
        if reason := self.roster.plan.stopped:
            _say(f"{reason}. Training has stopped.")
            return 1
        if self._has_lost_processes() and self.roster.has_succeeded:
            # The launcher reports a lost process as a failure. Firstfault's rules read this line.
            _say("Training finished on every rank, though processes were lost on the way.")
            return 0
        return 128 - status if status < 0 else status

    def _has_lost_processes(self) -> bool:
        return bool(self.roster.plan.evicted or self.roster.plan.stopped or self.roster.lost_spares)

    def _is_only_tidying(self) -> bool:
        return self._has_lost_processes() and self.roster.is_over

    def _decide(self) -> None:
        while not self._ending.is_set():
            plan = self.roster.plan
            said = self._seat.exchange(plan)
            reports = {name: Report(*fields) for name, fields in said.items() if name != SUPERVISOR}
            self.roster.hear(reports, time.monotonic())
            # Only a process that works slows the rounds down.
            is_idle = all(one.phase in (Phase.SPARE, Phase.VOTED) for one in reports.values())
            if is_idle and self.roster.plan == plan and not (plan.ranks and set(plan.ranks) <= reports.keys()):
                time.sleep(ROUND_SECONDS)

    def _announce(self) -> None:
        for gone, resumed, lost in self.roster.swaps[self._announced :]:
            self._announced += 1
            _say(
                f"A spare on {gone.spare} took over rank {gone.rank} from {gone.node}, which {DID[gone.cause]} at step "
                f"{gone.step}. That took {resumed - gone.detected:.2f} s after detection, and cost {lost:.2f} s in all."
            )

    def _send(self) -> None:
        """Swaps are sent until the server has them, and once more when the job ends."""
        pause, is_last = ROUND_SECONDS, False
        while not is_last:
            is_last, pause = self._ending.wait(pause), ROUND_SECONDS
            if swaps := self.roster.swaps[self._sent : self._sent + 100]:
                pause = RETRY_SECONDS
                with guarded("report a swap"):
                    server_from_environment().post("swaps", {"swaps": list(map(self._described, swaps))})
                    self._sent, pause = self._sent + len(swaps), ROUND_SECONDS

    def _described(self, swap: Swap) -> dict[str, Any]:
        fields = swap.eviction._asdict()
        detected = fields.pop("detected")
        times = {"swap_seconds": swap.resumed - detected, "lost_seconds": swap.lost_seconds}
        return fields | times | {"resumed_at": swap.resumed + self._wall_offset}


def main() -> None:
    parser = argparse.ArgumentParser(NAME, description="Run a job whose spares replace the replicas that fail.")
    usual = Limits._field_defaults
    parser.add_argument("--replicas", type=int, required=True, help="how many processes train")
    parser.add_argument("--spares", type=int, required=True, help="how many more wait; no more swaps are made")
    for name, meaning in (
        ("dead_seconds", "a replica that is silent for this long is dead"),
        ("hang_seconds", "a replica that keeps the others waiting for this long hangs"),
        ("start_seconds", "how long a process may take to start, and for its first step"),
    ):
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(flag, type=_seconds, default=usual[name], help=f"{meaning} (default: {usual[name]})")
    parser.add_argument("--host", help="the IPv4 address to listen on (default: all, and replicas use the host name)")
    parser.add_argument("command", nargs="+", help="after --, the launcher, which must outlive a process that fails")
    given = parser.parse_args()
    if given.replicas < 2 or given.spares < 0:
        parser.error("give at least 2 replicas, so that one can pass on the state, and 0 or more spares")
    try:
        status = Supervisor(Limits(*(getattr(given, name) for name in Limits._fields)), given.host).run(given.command)
    except OSError as error:
        parser.exit(2, f"{NAME}: Could not start the job: {error}\n")
    os._exit(status)  # a round may still be open, and the interpreter would abort on its thread


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if math.isfinite(seconds := float(text)) and 1 <= seconds <= 10 * 3600:
            return seconds
    raise argparse.ArgumentTypeError("give a number of seconds from 1 to 36000")


def _say(sentence: str) -> None:
    print(f"{NAME}: {sentence}", file=sys.stderr, flush=True)
