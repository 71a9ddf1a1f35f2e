"""What the training thread notes for the sender. Neither ever waits for the other: there are no locks."""

import time
from collections import deque
from typing import Any

MAX_MARKS, CHECKPOINTS_KEPT = 1000, 8


class Journal:
    def __init__(self) -> None:
        self.began = self.moved = time.monotonic()
        self.phase = "startup"
        self.takes_over = False  # from a lost replica, so its first step is no restart
        self.step: int | None = None
        self.last_step: dict[str, Any] | None = None  # the mark of the last step that ended
        self.marks: deque[dict[str, Any]] = deque(maxlen=MAX_MARKS)
        self.checkpoints: deque[tuple[int, str]] = deque(maxlen=CHECKPOINTS_KEPT)

    def enter(self, phase: str) -> None:
        # The first step compiles and tunes, and is part of starting up.
        self.phase = "startup" if self.last_step is None and phase in ("step", "waiting") else phase
        self.moved = time.monotonic()

    def mark(self, kind: str, seconds: float | None = None) -> None:
        """Record a mark for goodput.

        The last step goes with it, because a heartbeat otherwise carries only one step.
        """
        if self.last_step:
            self.marks.append(self.last_step)
        self.marks.append({"kind": kind, "time": time.time(), "step": self.step, "seconds": seconds})

    def end_step(self) -> None:
        is_first, self.last_step = self.last_step is None, {"kind": "step", "time": time.time(), "step": self.step}
        if is_first:
            self.marks.append(self.last_step)
        self.enter("between")
