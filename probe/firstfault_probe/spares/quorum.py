"""Taking part in the rounds of torchft's lighthouse. Each round gives every member what all of them have said."""

import json
import os
import secrets
import sys
import threading
import time
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

from torchft.coordination import LighthouseClient, ManagerServer

from firstfault_probe.guard import logger
from firstfault_probe.spares.messages import ABSENT_SECONDS, SUPERVISOR, Phase, Plan, Report

ROUND_SECONDS = 0.05
PATIENCE = timedelta(seconds=60)
ROUND_TIMEOUT = timedelta(days=1)  # the lighthouse ends a round itself


class Seat:
    def __init__(self, lighthouse: str, name: str) -> None:
        self.name = name
        # The manager is there for its heartbeat, which needs no GIL. Nothing calls it, so it listens on loopback.
        self._manager = ManagerServer(
            replica_id=name,
            lighthouse_addr=lighthouse,
            hostname="127.0.0.1",
            bind="127.0.0.1:0",
            store_addr="",
            world_size=1,
            heartbeat_interval=timedelta(seconds=ABSENT_SECONDS / 5),
            connect_timeout=PATIENCE,
            quorum_retries=0,
        )
        self._client = LighthouseClient(lighthouse, PATIENCE)

    def exchange(self, message: Sequence[Any]) -> dict[str, list[Any]]:
        quorum = self._client.quorum(self.name, ROUND_TIMEOUT, data={"says": json.dumps(message)})
        return {member.replica_id: json.loads(member.data["says"]) for member in quorum.participants}

    def leave(self) -> None:
        self._manager.shutdown()


class Membership:
    """A thread answers for the process, so that the supervisor hears from it while it computes or waits."""

    def __init__(self, lighthouse: str, report: Report) -> None:
        self.plan, self.report = Plan(), report
        self._seat = Seat(lighthouse, secrets.token_hex(8))
        self._changed, self._urgent = threading.Condition(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="firstfault-spares", daemon=True)
        self._thread.start()

    def rank_in(self, plan: Plan) -> int | None:
        return plan.ranks.index(self._seat.name) if self._seat.name in plan.ranks else None

    def say(self, phase: str, **fields: Any) -> None:
        self.report = self.report._replace(phase=phase, **fields)
        if phase == Phase.VOTED:
            self._urgent.set()

    def wait_for(self, condition: Callable[[Plan], object]) -> Plan:
        """Also ends when training is stopped. Call `notify` when something else that the condition reads changes."""
        with self._changed:
            self._changed.wait_for(lambda: self.plan.stopped or condition(self.plan))
            return self.plan

    def notify(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def leave(self, phase: Phase) -> None:
        self.say(phase)
        self._thread.join(PATIENCE.total_seconds())

    def _run(self) -> None:
        heard = time.monotonic()
        while time.monotonic() - heard < PATIENCE.total_seconds():
            # A round ends when its last member joins, so those that only wait for a decision join at once.
            if self.report.phase not in (Phase.SPARE, Phase.VOTED):
                self._urgent.wait(ROUND_SECONDS)
            self._urgent.clear()
            try:
                said = self._seat.exchange(report := self.report)
            except (RuntimeError, TimeoutError):
                said = {}
            if SUPERVISOR not in said:
                time.sleep(ROUND_SECONDS)
                continue
            heard = time.monotonic()
            self._follow(Plan(*said[SUPERVISOR]))
            if report.phase in (Phase.LEFT, Phase.CRASHED):
                break
        else:
            self._follow(self.plan._replace(stopped="The supervisor no longer answers"))
        self._seat.leave()

    def _follow(self, plan: Plan) -> None:
        if self._seat.name in plan.evicted and self.report.phase != Phase.CRASHED:
            # The training thread may be stuck, and must not wake up later and write a checkpoint.
            logger.warning("This process on %s has been taken out of the job, and ends.", self.report.node)
            sys.stderr.flush()
            os._exit(0)
        if plan != self.plan:
            self.plan = plan
            self.notify()
