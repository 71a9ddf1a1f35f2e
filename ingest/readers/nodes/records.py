"""What a file says about nodes, their states and their GPUs. Whether an outage is a fault is decided later."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import StrEnum
from functools import lru_cache

from msgspec import Struct

from attribution.evidence import RuleMatch, Scan

SUFFIXES = {
    "*": "NOT_RESPONDING",
    "~": "POWERED_DOWN",
    "#": "POWERING_UP",
    "!": "POWER_DOWN",
    "%": "POWERING_DOWN",
    "$": "MAINTENANCE",
    "@": "REBOOT_REQUESTED",
    "^": "REBOOT_ISSUED",
}
SPELLINGS = {
    "ALLOC": "ALLOCATED",
    "COMP": "COMPLETING",
    "DRAINED": "DRAIN",
    "DRNG": "DRAINING",
    "FAILG": "FAILING",
    "FUTR": "FUTURE",
    "INVAL": "INVALID_REG",
    "MAINT": "MAINTENANCE",
    "MIX": "MIXED",
    "PLND": "PLANNED",
    "POW_DN": "POWER_DOWN",
    "POW_UP": "POWERING_UP",
    "RESV": "RESERVED",
    "UNK": "UNKNOWN",
    **dict.fromkeys(("BOOT", "REBOOT"), "REBOOT_REQUESTED"),
}
DRAINED = frozenset({"DRAIN", "DRAINING", "FAIL", "FAILING", "INVALID_REG"})
BUSY = frozenset({"ALLOCATED", "MIXED", "COMPLETING", "DRAINING", "FAILING"})
# PLANNED means planned for a job. Slurm's own accounting counts NOT_RESPONDING only once the node is set DOWN.
OUT_OF_SERVICE = DRAINED | {"DOWN", "MAINTENANCE", "POWERED_DOWN", "POWERING_DOWN", "POWERING_UP", "REBOOT_ISSUED"}

PCI_ADDRESS = re.compile(r"(?:[0-9a-f]{4})?([0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2})(?:\.\d)?")
IDENTIFIER = re.compile(r"(?:GPU-)?[0-9a-f-]+")
SERIAL_LABELS = ("dcgm_fi_dev_serial", "serial")


class OutageOrigin(StrEnum):
    TABLE = "table"  # a person's list of outages
    ACCOUNTING = "accounting"  # sacctmgr show event
    SNAPSHOT = "snapshot"  # sinfo and scontrol show node: open when it was taken, and never closed
    CONTROLLER_LOG = "controller log"
    RESERVATION = "reservation"  # for maintenance; it may lie in the future


class OutageRecord(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One node, out of service in one state for one reason. Times are in UTC. Records may overlap or touch."""

    node: str
    origin: OutageOrigin
    start: datetime | None = None  # None: the file does not say since when
    end: datetime | None = None  # None: still open
    state: str = ""  # in scontrol's words, such as DOWN+NOT_RESPONDING
    reason: str = ""
    reason_cut: bool = False  # it fills its column, so the true one may be longer
    who: str = ""
    planned: bool | None = None  # None: the file does not say
    line: int | None = None


class NodeRecord(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    node: str
    gpus: int | None = None
    rack: str = ""
    in_service_from: datetime | None = None
    in_service_to: datetime | None = None
    state: str = ""  # in a snapshot
    aliases: tuple[str, ...] = ()  # its host name and address, where Slurm has others than its name
    line: int | None = None


class GpuRecord(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Where a GPU was seen. It has a UUID, a serial number, or both."""

    node: str
    uuid: str = ""
    serial: str = ""
    pci: str = ""  # domain:bus:device in lower case, as in an Xid line: 0000:3b:00
    index: int | None = None
    line: int | None = None


@lru_cache(maxsize=1024)
def parse_node_state(text: str) -> str:
    """The state as scontrol spells it: `down*` is DOWN+NOT_RESPONDING."""
    words = (SUFFIXES.get(word) or SPELLINGS.get(word, word) for word in re.findall(r"\w+|[*~#!%$@^]", text.upper()))
    return "+".join(dict.fromkeys(words))


def is_out_of_service(state: str) -> bool:
    return not OUT_OF_SERVICE.isdisjoint(state.split("+")) or _is_only_reboot(state)


def is_drained(state: str) -> bool:
    """Whether the node stays out of service even if it answers again."""
    return not DRAINED.isdisjoint(state.split("+"))


def needs_reason(state: str) -> bool:
    """Whether `sinfo -R` lists a node in this state. The empty state counts, because `sinfo -R` prints no states."""
    return not state or is_drained(state) or "DOWN" in state.split("+")


def runs_a_job(state: str) -> bool:
    return not BUSY.isdisjoint(state.split("+"))


def gpus_in_scan(scan: Scan, host: str | None) -> tuple[GpuRecord, ...]:
    """From nvidia-smi -q and dcgmi diag, and from the line that the driver logs before a GPU's first Xid."""
    return distinct_gpus(
        gpu_record(
            found.node or host,
            found.details.get("uuid", ""),
            found.details.get("serial", ""),
            places=[found.details.get("device", "")],
            line=found.line,
        )
        for found in scan.matches
        if identifies_gpu(found)
    )


def identifies_gpu(line: RuleMatch) -> bool:
    return line.details.get("uuid", "").startswith("GPU-") or {"device", "serial"} <= line.details.keys()


def gpu_in_labels(labels: Mapping[str, str], node: str | None) -> GpuRecord | None:
    """From dcgm-exporter's labels, in lower case."""
    serial = next((labels[label] for label in SERIAL_LABELS if label in labels), "")
    uuid = labels.get("uuid", "")
    if not uuid.startswith("GPU-"):
        return None  # a disk's or a file system's
    return gpu_record(node, uuid, serial, places=[labels.get("pci_bus_id", ""), labels.get("gpu", "")], line=None)


def distinct_gpus(gpus: Iterable[GpuRecord | None]) -> tuple[GpuRecord, ...]:
    first: dict[tuple[str, ...], GpuRecord] = {}
    for gpu in filter(None, gpus):
        first.setdefault((gpu.node, gpu.uuid, gpu.serial, gpu.pci), gpu)
    return tuple(first.values())


def real_identifier(text: str) -> str:
    """The UUID or serial number, or an empty string for N/A and for the zeros that stand for none."""
    return text if IDENTIFIER.fullmatch(text) and re.search("[1-9a-f]", text) else ""


def _is_only_reboot(state: str) -> bool:
    """sinfo says just `reboot` of any node that has no job and is to be rebooted, even if it is drained or down."""
    return state.partition("+")[0] == "REBOOT_REQUESTED"


def gpu_record(node: str | None, uuid: str, serial: str, places: list[str], line: int | None) -> GpuRecord | None:
    uuid, serial = real_identifier(uuid), real_identifier(serial)
    if not node or not (uuid or serial):
        return None
    pci = next((address[1] for place in places if (address := PCI_ADDRESS.fullmatch(place.lower()))), "")
    index = next((int(place) for place in places if re.fullmatch(r"[0-9]{1,3}", place)), None)
    return GpuRecord(node=node, uuid=uuid, serial=serial, pci=pci, index=index, line=line)
