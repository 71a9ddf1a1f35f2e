"""What a training loop calls."""

import atexit
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from firstfault_probe import collectives
from firstfault_probe.agreement import RankAgreement
from firstfault_probe.batch_sizes import Sizes
from firstfault_probe.checks import Checks
from firstfault_probe.guard import guarded
from firstfault_probe.identity import identify, replica_set
from firstfault_probe.journal import Journal
from firstfault_probe.pace import StepTimer
from firstfault_probe.post import server_from_environment
from firstfault_probe.sender import Sender


class Probe:
    """Make one on every rank, after `init_process_group`. Without a server and a token it sends nothing."""

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer | None = None,
        *,
        role: str = "",
        shard: str | None = None,
        run: str = "",
        heartbeat_seconds: float = 10,
        stall_seconds: float | None = None,
        hash_every: int = 100,
        gradients_every: int = 10,
        canary_every: int = 100,
    ) -> None:
        self._journal, self._pid = Journal(), os.getpid()
        self._device = torch.device("cpu")
        self._timer, self._checks = StepTimer(self._device), Checks([], 0, 0, 0)
        self._sender: Sender | None = None
        self._hooks: list[torch.utils.hooks.RemovableHandle] = []
        self._agreement, self._sizes = RankAgreement(), Sizes()
        with guarded("start"):
            parameters = list(model.parameters())
            self._device = parameters[0].device
            if not 0.05 <= heartbeat_seconds <= 600 or not 1 <= (stall_seconds or 1) <= 10**6:
                raise ValueError("give `heartbeat_seconds` from 0.05 to 600, and `stall_seconds` from 1 to 1,000,000")
            server, shard = server_from_environment(), replica_set(model) if shard is None else shard
            self._timer = StepTimer(self._device)
            self._checks = Checks(parameters, 0 if shard is None else hash_every, gradients_every, canary_every)
            self._checks.watch_precision(model)
            self._sizes = Sizes(model)
            self._time_waits(parameters, optimizer)
            options = {"run": str(run)[:200], "every": float(heartbeat_seconds), "stall_seconds": stall_seconds or None}
            fixed = self._identify(role, shard) | options
            self._sender = Sender(server, fixed, self._journal, self._timer, self._checks)
            atexit.register(self.close)

    @contextmanager
    def step(self, number: int | None = None) -> Iterator[None]:
        """Around one step, the optimizer's included. A job that can resume gives its own `number`."""
        journal = self._journal
        with guarded("begin a step"):
            step = journal.step = (journal.step or 0) + 1 if number is None else max(0, int(number))
            if journal.last_step is None and not journal.takes_over:
                journal.mark("started")
            journal.enter("step")
            self._checks.before(step)
            self._sizes.begin_step()
        try:
            yield
        finally:
            self._checks.unhook()
            size = self._sizes.end_step()
        with guarded("end a step"):
            self._timer.end_step(size)
            began = time.monotonic()
            self._checks.after(journal.step or 0)
            self._timer.leave_out(time.monotonic() - began)
            journal.end_step()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Around a collective that the loop issues itself, so that its time is not taken for this rank's own."""
        before = self._journal.phase
        with guarded("time a wait"):
            self._timer.end_wait()
        self._begin_wait()
        try:
            yield
        finally:
            self._end_wait()
            self._journal.enter(before)

    @contextmanager
    def saving(self, name: object = "") -> Iterator[None]:
        """Around writing the checkpoint of the last step. It counts as saved if nothing is raised."""
        began = time.monotonic()
        self._journal.mark("saving")
        with self._pause("saving"):
            yield
        with guarded("note a checkpoint"):
            self._journal.mark("saved", time.monotonic() - began)
            self._journal.checkpoints.append((self._journal.step or 0, str(name)[-500:]))

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Around any other long pause in training."""
        with self._pause("evaluating"):
            yield

    def should_checkpoint(self) -> bool:
        """True once, on all ranks at the same call, after a drain is requested for one of the job's nodes.

        Every few seconds it is a collective: every rank must call it at the same steps.
        """
        if self._agreement.is_due():
            asked = self._sender.status.get("drain") if self._sender else 0
            with guarded("agree on a checkpoint"), self.waiting():
                return self._agreement.is_new(asked if isinstance(asked, int) else 0, self._device)
        return False

    def close(self) -> None:
        """Says how this rank ended, and waits up to three seconds for that. It is called at exit anyway."""
        sender, self._sender = self._sender, None
        if sender is None or os.getpid() != self._pid:  # a data loader's fork is not the rank
            return
        with guarded("stop"):
            while self._hooks:
                self._hooks.pop().remove()
            error = sys.exception() or getattr(sys, "last_value", None)
            if error is None or (isinstance(error, SystemExit) and not error.code):
                self._journal.phase = "finished"
            else:
                self._journal.phase = "cut_off" if collectives.is_about_a_peer(error) else "failed"
            sender.stop()

    def _identify(self, role: str, shard: str | None) -> dict[str, Any]:
        return identify(self._device, role, shard)

    @contextmanager
    def _pause(self, phase: str) -> Iterator[None]:
        before, began = self._journal.phase, time.monotonic()
        self._journal.enter(phase)
        try:
            yield
        finally:
            self._timer.leave_out(time.monotonic() - began)
            self._journal.enter(before)

    def _time_waits(self, parameters: list[torch.Tensor], optimizer: torch.optim.Optimizer | None) -> None:
        """The first parameter's gradient comes last. From then until the optimizer starts, a rank waits."""
        first = next((parameter for parameter in parameters if parameter.requires_grad), None)
        if first is not None and optimizer is not None and hasattr(optimizer, "register_step_pre_hook"):
            self._hooks += first.register_hook(self._begin_wait), optimizer.register_step_pre_hook(self._end_wait)

    def _begin_wait(self, *_: object) -> None:
        with guarded("time a wait"):
            if self._sender:
                self._timer.begin_wait()
            self._journal.enter("waiting" if self._journal.phase in ("step", "between") else self._journal.phase)

    def _end_wait(self, *_: object) -> None:
        with guarded("time a wait"):
            self._timer.end_wait()
            self._journal.enter("step" if self._journal.phase == "waiting" else self._journal.phase)
