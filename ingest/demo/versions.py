"""The simulated nodes' versions. All got new firmware in the maintenance, and one rack tries a driver that crashes."""

from datetime import datetime, timedelta

from attribution.hostlist import fold_hosts
from ingest.demo.history import SimulatedHistory
from ingest.demo.plan import NODES, SPAN, rack_mates

GPU_MODEL, KERNEL = "NVIDIA GB200", "6.8.0-1021-nvidia-64k"
OLD_FIRMWARE, NEW_FIRMWARE = "97.00.82.00.13", "97.00.B9.00.69"
USUAL_DRIVER, TRIAL_DRIVER = "570.172.08", "580.65.06"
TRIAL_NODES, TRIAL_LENGTH = rack_mates(NODES[-1]), timedelta(days=12)
# The crashes of the driver on trial: how many days ago, and on which node.
TRIAL_CRASHES = (
    *((11.6, "gpu-253"), (10.9, "gpu-242"), (10.2, "gpu-255"), (9.5, "gpu-248"), (8.8, "gpu-251")),
    *((7.7, "gpu-254"), (7.1, "gpu-249"), (6.3, "gpu-256"), (4.4, "gpu-252"), (2.9, "gpu-253")),
)


def driver_of(history: SimulatedHistory, node: str, time: datetime) -> str:
    return TRIAL_DRIVER if node in TRIAL_NODES and time >= history.now - TRIAL_LENGTH else USUAL_DRIVER


def firmware_at(history: SimulatedHistory, time: datetime) -> str:
    return NEW_FIRMWARE if time >= history.maintenances[0].end else OLD_FIRMWARE


def versions_csv(history: SimulatedHistory) -> str:
    """The operators' own record of what they installed."""
    changes = (
        (NODES, history.now - SPAN),
        (NODES, history.maintenances[0].end),
        (TRIAL_NODES, history.now - TRIAL_LENGTH),
    )
    rows = (
        (fold_hosts(nodes), time.isoformat(), driver_of(history, nodes[0], time), firmware_at(history, time), KERNEL)
        for nodes, time in changes
    )
    return "\n".join(["node,as_of,driver,firmware,kernel", *map(",".join, rows), ""])
