"""How much of each step is a rank's own work, and how much it waits for the others."""

import time
from collections import deque
from statistics import median
from typing import Any, NamedTuple

import torch

SAMPLES_KEPT = 18
MAX_STEPS_PER_SAMPLE = MAX_WAITS_PER_STEP = 1000

_Instant = Any  # seconds, or a CUDA event


class _Step(NamedTuple):
    seconds: float
    waits: list[tuple[_Instant, _Instant]]
    size: int


class StepTimer:
    """A GPU runs behind its host, so there a wait lies between two events, which are read once they have happened."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._on_gpu = device, device.type == "cuda"
        self._since: float | None = None
        self._wait_began: _Instant = None
        self._waits: list[tuple[_Instant, _Instant]] = []
        self._unread: deque[_Step] = deque(maxlen=MAX_STEPS_PER_SAMPLE)
        self._read: deque[tuple[float, float, int]] = deque(maxlen=MAX_STEPS_PER_SAMPLE)
        self._samples: deque[tuple[float, float, int]] = deque(maxlen=SAMPLES_KEPT)

    def begin_wait(self) -> None:
        """A later call replaces the start of the wait: of several backward passes, only the last is reduced."""
        self._wait_began = self._now()

    def end_wait(self) -> None:
        began, self._wait_began = self._wait_began, None
        if began is not None and (now := self._now()) is not None and len(self._waits) < MAX_WAITS_PER_STEP:
            self._waits.append((began, now))

    def leave_out(self, seconds: float) -> None:
        if self._since is not None:
            self._since += seconds

    def end_step(self, size: int) -> None:
        """A step lasts from the end of the one before, so that loading its data counts. The first is a warm-up."""
        self.end_wait()
        now = time.monotonic()
        if self._since is not None:
            self._unread.append(_Step(now - self._since, self._waits, size))
        self._since, self._waits = now, []
        while self._unread and not (self._on_gpu and not all(end.query() for _, end in self._unread[0].waits)):
            seconds, waits, size = self._unread.popleft()
            waited = sum(begin.elapsed_time(end) / 1000 if self._on_gpu else end - begin for begin, end in waits)
            self._read.append((max(0.0, seconds - waited), waited, size))

    def samples(self) -> dict[str, list[Any]]:
        """A heartbeat's fields. They have the median own time, wait and size of the steps between two heartbeats."""
        if steps := [self._read.popleft() for _ in range(len(self._read))]:
            own, wait, size = (round(median(column), 5) for column in zip(*steps, strict=True))
            self._samples.append((own, wait, int(size)))
        return {"samples": [one[:2] for one in self._samples], "sizes": [one[2] for one in self._samples]}

    def _now(self) -> _Instant:
        if not self._on_gpu:
            return time.monotonic()
        if torch.cuda.is_current_stream_capturing():
            return None
        event = torch.cuda.Event(enable_timing=True)
        event.record(torch.cuda.current_stream(self._device))
        return event
