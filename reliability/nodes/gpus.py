"""Following GPUs: which sat in a node's slots and when, where else they have been, and what faults were theirs."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db.models import Q
from msgspec import Struct

from ingest.models import GpuLocation, Node
from ingest.readers.nodes.records import PCI_ADDRESS
from reliability.models import NodeFault

FIRST_SEEN_SLACK = timedelta(minutes=10)


class GpuPlacement(Struct):
    """One GPU in one slot of one node."""

    node_id: int
    node: str
    uuid: str
    serial: str
    pci: str
    index: int | None
    first_seen: datetime
    last_seen: datetime
    gone: bool = False  # another has since been seen in its slot, or it has been seen in another
    incidents: list[int] = []  # with a fault of this slot while it sat there
    elsewhere: list["GpuPlacement"] = []

    def is_same_gpu(self, other: "GpuPlacement") -> bool:
        if self.uuid and other.uuid:
            return self.uuid == other.uuid  # the GPUs of one board share a serial number
        return bool(self.serial) and self.serial == other.serial

    def is_same_slot(self, other: "GpuPlacement") -> bool | None:
        """None if they have no address in common."""
        if self.node_id != other.node_id:
            return False
        if self.pci and other.pci:
            return self.pci == other.pci
        return None if self.index is None or other.index is None else self.index == other.index


def gpus_of(node: Node) -> list[GpuPlacement]:
    """By slot, the present one first."""
    here = GpuLocation.objects.filter(node__cluster_id=node.cluster_id, node__stem=node.stem)
    same = Q(uuid__in=here.exclude(uuid="").values("uuid")) | Q(serial__in=here.exclude(serial="").values("serial"))
    holders = GpuLocation.objects.filter(same).values("node")
    stays = _placements(list(GpuLocation.objects.filter(node__in=holders).select_related("node")), node)
    _add_incidents(stays)
    ours = [stay for stay in stays if stay.node_id == node.pk]
    for stay in stays:
        later = (other for other in stays if other is not stay and other.last_seen > stay.last_seen)
        stay.gone = any(stay.is_same_slot(other) or stay.is_same_gpu(other) for other in later)
    indexes = {stay.pci: stay.index for stay in ours if stay.pci and stay.index is not None}
    for stay in ours:
        stay.index = indexes.get(stay.pci, stay.index)
        stay.elsewhere = [other for other in stays if other.node_id != node.pk and stay.is_same_gpu(other)]
    return sorted(ours, key=lambda stay: (stay.pci, stay.index or 0, -stay.last_seen.timestamp()))


def _placements(sightings: Sequence[GpuLocation], own: Node) -> list[GpuPlacement]:
    """The fullest sightings come first, so that those with only a part of an identity find theirs."""
    stays: list[GpuPlacement] = []
    for row in sorted(sightings, key=lambda row: (not row.uuid, not row.serial, not row.pci, row.first_seen)):
        node = own if (row.node.cluster_id, row.node.stem) == (own.cluster_id, own.stem) else row.node
        new = GpuPlacement(node.pk, node.name, row.uuid, row.serial, row.pci, row.index, row.first_seen, row.last_seen)
        if stay := next((s for s in stays if s.is_same_gpu(new) and s.is_same_slot(new) is not False), None):
            stay.serial, stay.pci = stay.serial or new.serial, stay.pci or new.pci
            stay.index = new.index if stay.index is None else stay.index
            stay.first_seen, stay.last_seen = min(stay.first_seen, new.first_seen), max(stay.last_seen, new.last_seen)
        else:
            stays.append(new)
    return stays


def _add_incidents(stays: Sequence[GpuPlacement]) -> None:
    slots: dict[tuple[int, str], list[GpuPlacement]] = defaultdict(list)
    for stay in sorted(stays, key=lambda stay: stay.first_seen):
        slots[stay.node_id, stay.pci].append(stay)
    faults = NodeFault.objects.filter(
        node__in={stay.node_id for stay in stays}, is_shared=False, incident__dismissed=False
    )
    for node, device, start, incident in faults.order_by("start").values_list("node", "device", "start", "incident"):
        if (address := PCI_ADDRESS.fullmatch(device.lower())) and (tenants := slots.get((node, address[1]))):
            # A GPU that was first seen long after the fault may be the one that was put in because of it.
            tenant = next((each for each in reversed(tenants) if each.first_seen <= start + FIRST_SEEN_SLACK), None)
            if tenant and incident not in tenant.incidents:
                tenant.incidents.append(incident)
