"""What a training loop with spares calls."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, Self

import torch

from firstfault_probe.checks import Checks, digest
from firstfault_probe.guard import logger
from firstfault_probe.identity import identify
from firstfault_probe.probe import Probe
from firstfault_probe.spares.messages import LIGHTHOUSE_VARIABLE, Phase, Plan, Report
from firstfault_probe.spares.peers import Contribution, Peers
from firstfault_probe.spares.quorum import Membership

CANARY_EVERY = 100


class TrainingStoppedError(RuntimeError):
    """No spare can help. The model and the optimizer are as they were after step `step`."""

    def __init__(self, reason: str, step: int) -> None:
        super().__init__(f"{reason}.")
        self.step = step


class _ReplicaProbe(Probe):
    """It leaves the corruption checks to the replicas, which compare them before a step counts."""

    def __init__(self, model: torch.nn.Module, plan: Plan, rank: int, options: Mapping[str, Any]) -> None:
        self._place = {"rank": rank, "world": len(plan.ranks)}
        super().__init__(model, hash_every=0, gradients_every=0, canary_every=0, **options)
        self._journal.takes_over = bool(plan.evicted)

    def _identify(self, role: str, shard: str | None) -> dict[str, Any]:
        return super()._identify(role, shard) | self._place


class Replica:
    """Make one in every process, spares included. It takes the place of DDP, `init_process_group` and `Probe`.

    `state` has whatever else changes in training and has `state_dict` and `load_state_dict`, such as a scheduler.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        *state: Any,
        run: str = "",
        heartbeat_seconds: float = 10,
    ) -> None:
        if LIGHTHOUSE_VARIABLE not in os.environ:
            raise RuntimeError("Start this job with `firstfault-spares`, which supervises its replicas.")
        parameters = list(model.parameters())
        is_wrapped = any(isinstance(one, torch.nn.parallel.DistributedDataParallel) for one in model.modules())
        if is_wrapped or any(hasattr(one, "to_local") for one in parameters):
            raise ValueError("Give `Replica` the whole model, without DDP or FSDP. It averages the gradients itself.")
        self.rank, self.replicas = -1, 0  # until `steps` gives its first
        self._model, self._stateful, self._device = model, [model, optimizer, *state], parameters[0].device
        self._checks = Checks(parameters, hashes=1, gradients=1, canary=CANARY_EVERY)
        self._checks.watch_precision(model)
        self._probe_options = {"run": run, "heartbeat_seconds": heartbeat_seconds}
        self._seed, self._busy = torch.initial_seed(), Phase.STARTING
        self._open_step = ExitStack()
        self._member: Membership
        self._probe: Probe
        self._peers: Peers | None = None
        self._plan: Plan | None = None  # under which the current step began, until `commit` is called
        self._was_committed, self._done = True, 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        is_clean = error is None or (isinstance(error, SystemExit) and not error.code)
        if hasattr(self, "_member"):
            self._member.leave(Phase.LEFT if is_clean else Phase.CRASHED)
        if self.replicas:
            self._probe.close()

    def steps(self, last: int, first: int = 1) -> Iterator[int]:
        """The step numbers. One comes again if it was not committed, so choose the batch by it and by `rank`.

        A spare waits here, and its process exits if it is never needed.
        """
        if hasattr(self, "_member"):
            raise RuntimeError("Call `steps` once, for all epochs together.")
        who = identify(self._device, "", None)
        task = int(os.environ.get("RANK") or os.environ.get("SLURM_PROCID") or 0)
        report = Report(task, who["node"], who["device"], who["hardware"], step=first)
        self._member = Membership(os.environ[LIGHTHOUSE_VARIABLE], report)
        while (plan := self._join()).committed < last or not self._agrees_on_final_weights(plan):
            if plan.committed < last:
                yield from self._trial(plan)

    def commit(self) -> bool:
        """Call it after the backward pass. If true, the gradients are averaged, and the optimizer must step."""
        plan, self._plan = self._plan, None
        if plan is None or self._peers is None:
            raise RuntimeError("Call `commit` once in each step that `steps` gives.")
        contribution, results = Contribution(self._model, self.replicas), self._check(plan.committed + 1)
        with self._probe.waiting():
            is_averaged = self._exchange(plan, partial(self._peers.average, contribution)) is not None
            self._was_committed = is_averaged and self._vote(plan, **results)
        if self._was_committed:
            contribution.apply()
            self._busy = Phase.WORKING
            self._open_step.close()
        self._member.say(self._busy)
        return self._was_committed

    @contextmanager
    def saving(self, name: object = "") -> Iterator[None]:
        """Around writing a checkpoint, so that the pause is not taken for a hang."""
        with self._pause(), self._probe.saving(name):
            yield

    @contextmanager
    def evaluating(self) -> Iterator[None]:
        """Around any other long pause."""
        with self._pause(), self._probe.evaluating():
            yield

    @contextmanager
    def _pause(self) -> Iterator[None]:
        self._member.say(Phase.PAUSED)
        try:
            yield
        finally:
            self._member.say(self._busy)

    def _trial(self, plan: Plan) -> Iterator[int]:
        """One try at a step. It begins alike on whichever process has the rank."""
        step, buffers = plan.committed + 1, [one.clone() for one in self._model.buffers()]
        if self._was_committed:
            self._open_step.enter_context(self._probe.step(step))
        self._model.zero_grad()
        torch.manual_seed(hash((self._seed, step, self.rank)) % 2**63)
        self._checks.before(step)
        self._plan = plan
        self._member.say(self._busy, trial=plan.trial, step=step)
        yield step
        if self._plan:
            raise RuntimeError("Call `commit` once in each step that `steps` gives.")
        if not self._was_committed:
            with torch.no_grad():
                for buffer, before in zip(self._model.buffers(), buffers, strict=True):
                    buffer.copy_(before)

    def _agrees_on_final_weights(self, plan: Plan) -> bool:
        """No later step would show an error in the last update."""
        return self._vote(plan, hash=digest(self._model.parameters()), canary=None, norm=None, is_end=True)

    def _join(self) -> Plan:
        """Wait until this process has a rank, the current group, and the state of the last committed step."""
        while True:
            plan = self._member.wait_for(lambda plan: plan.finished or self._member.rank_in(plan) is not None)
            rank = self._member.rank_in(plan)
            if rank is None or (plan.stopped and not self.replicas):
                raise SystemExit(0)  # what follows the loop is not for a process without the trained weights
            if plan.stopped:
                raise TrainingStoppedError(plan.stopped, self._done)
            if self._peers and self._peers.plan.group == plan.group:
                return plan
            if self._peers:
                self._peers.abandon()
            self._peers = Peers(plan, rank, self._device)
            state = {"seed": self._seed, "parts": [one.state_dict() for one in self._stateful]}
            if met := self._exchange(plan, partial(self._peers.meet, state)):
                self._member.say(self._busy)
                self._take(met.result(), plan, rank)

    def _take(self, state: Mapping[str, Any] | None, plan: Plan, rank: int) -> None:
        if state:
            self._seed = state["seed"]
            for one, part in zip(self._stateful, state["parts"], strict=True):
                one.load_state_dict(part)
        self._done = plan.committed
        if not self.replicas:
            self.rank, self.replicas = rank, len(plan.ranks)
            self._probe = _ReplicaProbe(self._model, plan, rank, self._probe_options)

    def _check(self, step: int) -> dict[str, Any]:
        checks = self._checks
        checks.unhook()
        checks.after(step)
        hashed, canary, norm = (
            dict([found.pop()] if found else []) for found in (checks.hashes, checks.canaries, checks.norms)
        )
        size = (math.inf if norm[step] is None else norm[step]) if norm else None
        return {"hash": hashed.get(step), "canary": canary.get(step), "norm": size}

    def _vote(self, plan: Plan, **results: Any) -> bool:
        step = plan.committed + 1
        self._member.say(Phase.VOTED, trial=plan.trial, step=step, **results)
        if self._member.wait_for(lambda new: new.committed >= step or new.trial != plan.trial).committed < step:
            return False
        self._done = step
        return True

    def _exchange(self, plan: Plan, call: Callable[[], Any]) -> Future[Any] | None:
        """The call's result, or None once the step is to be taken again. A peer may never answer, hence the thread."""
        outcome: Future[Any] = Future()
        outcome.add_done_callback(lambda _: self._member.notify())
        self._member.say(Phase.EXCHANGING, trial=plan.trial, step=plan.committed + 1)
        threading.Thread(target=_settle, args=(outcome, call, self._device), daemon=True).start()
        current = self._member.wait_for(lambda new: outcome.done() or new.trial != plan.trial)
        if current.stopped or current.trial != plan.trial:
            return None
        if error := outcome.exception():
            self._member.say(Phase.CUT_OFF)
            current = self._member.wait_for(lambda new: new.trial != plan.trial)
            if current.evicted == plan.evicted:
                logger.warning("WARNING: Rank %d could not reach the other replicas (%s).", self.rank, error)
            return None
        return outcome


def _settle(outcome: Future[Any], call: Callable[[], Any], device: torch.device) -> None:
    try:
        if device.type == "cuda":
            torch.cuda.set_device(device)
        result = call()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
    except Exception as error:
        outcome.set_exception(error)
    else:
        outcome.set_result(result)
