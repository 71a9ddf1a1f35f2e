"""Bringing all ranks to act on a request at the same step, though they hear of it at different times."""

import time

import torch
import torch.distributed as dist

from firstfault_probe.identity import is_distributed

SECONDS_BETWEEN_ROUNDS = 5
MAX_CALLS_SKIPPED = 50


class RankAgreement:
    """Each round also settles how many calls to skip before the next, so that quick steps do not each pay for one."""

    def __init__(self) -> None:
        self._answered = 0
        self._calls, self._due = 0, 1
        self._last_round: float | None = None

    def is_due(self) -> bool:
        self._calls += 1
        return self._calls >= self._due

    def is_new(self, request: int, device: torch.device) -> bool:
        """A collective on the default group. Requests are numbered upwards."""
        now, calls = time.monotonic(), self._calls
        seconds = SECONDS_BETWEEN_ROUNDS if self._last_round is None else (now - self._last_round) / calls
        due = int(min(MAX_CALLS_SKIPPED, SECONDS_BETWEEN_ROUNDS / max(seconds, 1e-6)))
        self._last_round, self._calls = now, 0
        if is_distributed():
            shared = torch.tensor([request, -due], device="cpu" if "gloo" in dist.get_backend() else device)
            dist.all_reduce(shared, dist.ReduceOp.MAX)
            request, due = int(shared[0]), -int(shared[1])
        is_new, self._answered, self._due = request > self._answered, max(request, self._answered), due
        return is_new
