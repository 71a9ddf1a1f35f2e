"""The advice in Kubernetes' terms."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from attribution.diagnosis import Recovery

TERMINATION_LOG = Path("/dev/termination-log")


def affinity_without(nodes: Collection[str]) -> dict[str, Any]:
    """A pod's `affinity`. It is empty for no nodes, since Kubernetes refuses NotIn without values."""
    if not nodes:
        return {}
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "NotIn", "values": sorted(nodes)}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


def leave_termination_message(recovery: Recovery) -> None:
    """The kubelet makes the file, and copies it into the pod's status."""
    with suppress(OSError), TERMINATION_LOG.open("r+b") as file:
        file.write(msgspec.json.encode({"recovery": recovery, "affinity": affinity_without(recovery.exclude)}))
