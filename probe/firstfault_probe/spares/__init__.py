"""Replaces a replica that dies, hangs or computes wrongly by a warm spare, while the job goes on. It needs torchft."""

import os

# torchft reads this when it is imported, and otherwise logs every round of the quorum.
os.environ.setdefault("RUST_LOG", "error")

from firstfault_probe.spares.replica import Replica, TrainingStoppedError

__all__ = ["Replica", "TrainingStoppedError"]
