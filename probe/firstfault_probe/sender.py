"""The background thread that sends heartbeats. It issues no collective, and calls no device."""

import threading
import time
from collections import deque
from typing import Any

from firstfault_probe import collectives
from firstfault_probe.checks import Checks
from firstfault_probe.guard import guarded
from firstfault_probe.journal import MAX_MARKS, Journal
from firstfault_probe.pace import StepTimer
from firstfault_probe.post import Beat, HeartbeatClient, Mailbox, Reply

# The share of a turn that the node's other ranks get to leave their beats.
GATHER_FRACTION = 0.1
FINAL_BEAT_SECONDS = 3
DEFAULT_STALL_SECONDS = 300


class Sender:
    def __init__(
        self, server: HeartbeatClient, fixed: dict[str, Any], journal: Journal, timer: StepTimer, checks: Checks
    ) -> None:
        self._server, self._fixed, self._journal, self._timer, self._checks = server, fixed, journal, timer, checks
        self._mailbox = Mailbox(server.token, fixed["node"], fixed["rank"])
        self.status: dict[str, Any] = {}  # the server's last answer
        self._serial = 0
        self._unconfirmed: deque[tuple[int, dict[str, Any]]] = deque(maxlen=MAX_MARKS)
        self._counters: dict[str, int] = {}
        self._counted_at = self._counters_moved = journal.began
        self._last_dump: tuple[float, dict[str, Any]] = 0.0, {}  # when the dump was read, and what it held
        self._dump_thread: threading.Thread | None = None
        self._ending = threading.Event()
        self._thread = threading.Thread(target=self._run, name="firstfault-probe", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._ending.set()
        self._thread.join(FINAL_BEAT_SECONDS)

    def _run(self) -> None:
        every = self._fixed["every"]
        with guarded("tidy up after earlier jobs"):
            self._mailbox.clear_abandoned()
        # The ranks of a node share this clock, and so their turns. Other nodes' fall at other times.
        while not self._ending.wait(every - time.monotonic() % every):
            with guarded("reach the server"):
                self._take_turn(round(time.monotonic() / every), every)
        with guarded("say that this rank has ended"):
            if self._journal.phase == "cut_off":
                self._start_dump().join(FINAL_BEAT_SECONDS / 3)
            self._mailbox.clear()
            self._server.send([self._beat()])

    def _take_turn(self, turn: int, every: float) -> None:
        self._apply_reply(self._mailbox.reply())
        beat = self._beat()
        try:
            self._mailbox.leave(beat)
            if self._ending.wait(GATHER_FRACTION * every) or not self._mailbox.take_turn(turn):
                return
            beats = self._mailbox.collect()
        except OSError:
            self._apply_reply(self._server.send([beat]))
            return
        if beats:
            self._apply_reply(reply := self._server.send(beats))
            self._mailbox.share(reply)

    def _apply_reply(self, reply: Reply) -> None:
        """An answer to another launch's heartbeats is not ours."""
        if (received := reply.get("received", {}).get(self._fixed["process"])) is not None:
            self.status = dict(reply["status"])
            while self._unconfirmed and self._unconfirmed[0][0] <= received:
                self._unconfirmed.popleft()

    def _beat(self) -> Beat:
        journal, now = self._journal, time.monotonic()
        self._serial += 1
        with guarded("count the collectives"):
            self._count(now)
        moved = max(journal.moved, self._counters_moved)
        if now - moved >= (self._fixed["stall_seconds"] or self.status.get("stall_seconds", DEFAULT_STALL_SECONDS)) / 3:
            self._start_dump().join(GATHER_FRACTION * self._fixed["every"] / 2)
        seen_at, seen = self._last_dump
        return {
            **self._fixed,
            **(seen if seen_at >= moved else {}),
            "serial": self._serial,
            "made": now,
            "uptime": round(now - journal.began, 3),
            "idle": max(0.0, round(now - moved, 3)),
            "phase": journal.phase,
            "step": journal.step,
            "counters": self._counters,
            **self._timer.samples(),
            "checks": self._checks.in_use,
            "hashes": list(self._checks.hashes.copy()),
            "canaries": list(self._checks.canaries.copy()),
            "norms": list(self._checks.norms.copy()),
            "checkpoints": list(journal.checkpoints.copy()),
            "marks": self._marks() if self._fixed["rank"] == 0 else [],
        }

    def _count(self, now: float) -> None:
        """Collectives are progress too, as in an evaluation that the probe was not told of."""
        if (counters := collectives.counters()) != self._counters and counters:
            self._counters, self._counters_moved = counters, self._counted_at
        self._counted_at = now

    def _marks(self) -> list[dict[str, Any]]:
        """Sent until the server has them, so that goodput is still exact after it was away."""
        journal, kept = self._journal, self._unconfirmed
        new = [journal.marks.popleft() for _ in range(len(journal.marks))]
        # In a row of step marks, only the first and the last matter.
        if len(kept) > 1 and kept[-1][1]["kind"] == kept[-2][1]["kind"] == "step":
            kept.pop()
        kept.extend((self._serial, mark) for mark in (*new, journal.last_step) if mark)
        return [mark for _, mark in kept]

    def _start_dump(self) -> threading.Thread:
        """Read the Flight Recorder in another thread, so that the heartbeats go on if the device never answers."""
        if not (self._dump_thread and self._dump_thread.is_alive()):
            self._dump_thread = threading.Thread(target=self._read_dump, name="firstfault-probe-dump", daemon=True)
            self._dump_thread.start()
        return self._dump_thread

    def _read_dump(self) -> None:
        now, (seen_at, seen) = time.monotonic(), self._last_dump
        with guarded("read the Flight Recorder"):
            members = collectives.members()
            # The members are of use even if the dump never comes.
            if not seen or seen_at < max(self._journal.moved, self._counters_moved):
                self._last_dump = now, {"members": members}
            self._last_dump = now, {"members": members, "flight": collectives.flight_record()}
