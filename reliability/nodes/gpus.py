"""The GPUs that a node has held: their slots and dates, their other nodes, and their faults."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db.models import Q
from msgspec import Struct

from ingest.models import GpuLocation, Node
from ingest.readers.nodes.records import PCI_ADDRESS
from reliability.models import NodeFault
from reliability.models.incidents import OWN_FAULT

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
    gone: bool = False  # another GPU has since been seen in its slot, or it has been seen elsewhere
    incidents: list[int] = []  # the incidents with a fault in this slot while the GPU was in it
    elsewhere: list["GpuPlacement"] = []

    def is_same_gpu(self, other: "GpuPlacement") -> bool:
        if self.uuid and other.uuid:
            return self.uuid == other.uuid  # the GPUs of one board share a serial number
        return bool(self.serial) and self.serial == other.serial

    def is_same_slot(self, other: "GpuPlacement") -> bool | None:
        """None if the two placements have neither a PCI address nor an index to compare."""
        if self.node_id != other.node_id:
            return False
        if self.pci and other.pci:
            return self.pci == other.pci
        return None if self.index is None or other.index is None else self.index == other.index


def gpus_of(node: Node) -> list[GpuPlacement]:
    """The node's GPUs by slot, with each slot's current GPU first."""
    here = GpuLocation.objects.filter(node__cluster_id=node.cluster_id, node__stem=node.stem)
    same = Q(uuid__in=here.exclude(uuid="").values("uuid")) | Q(serial__in=here.exclude(serial="").values("serial"))
    holders = GpuLocation.objects.filter(same).values("node")
    placements = _placements(list(GpuLocation.objects.filter(node__in=holders).select_related("node")), node)
    _add_incidents(placements)
    on_node = [placement for placement in placements if placement.node_id == node.pk]
    for placement in placements:
        later = (other for other in placements if other is not placement and other.last_seen > placement.last_seen)
        placement.gone = any(placement.is_same_slot(other) or placement.is_same_gpu(other) for other in later)
    indexes = {placement.pci: placement.index for placement in on_node if placement.pci and placement.index is not None}
    for placement in on_node:
        placement.index = indexes.get(placement.pci, placement.index)
        placement.elsewhere = [
            other for other in placements if other.node_id != node.pk and placement.is_same_gpu(other)
        ]
    return sorted(
        on_node, key=lambda placement: (placement.pci, placement.index or 0, -placement.last_seen.timestamp())
    )


def _placements(sightings: Sequence[GpuLocation], this_node: Node) -> list[GpuPlacement]:
    """Merge sightings into placements. The most complete sightings go first, so that partial ones can join them."""
    placements: list[GpuPlacement] = []
    for row in sorted(sightings, key=lambda row: (not row.uuid, not row.serial, not row.pci, row.first_seen)):
        node = this_node if (row.node.cluster_id, row.node.stem) == (this_node.cluster_id, this_node.stem) else row.node
        new = GpuPlacement(node.pk, node.name, row.uuid, row.serial, row.pci, row.index, row.first_seen, row.last_seen)
        if placement := next(
            (known for known in placements if known.is_same_gpu(new) and known.is_same_slot(new) is not False), None
        ):
            placement.serial, placement.pci = placement.serial or new.serial, placement.pci or new.pci
            placement.index = new.index if placement.index is None else placement.index
            placement.first_seen, placement.last_seen = (
                min(placement.first_seen, new.first_seen),
                max(placement.last_seen, new.last_seen),
            )
        else:
            placements.append(new)
    return placements


def _add_incidents(placements: Sequence[GpuPlacement]) -> None:
    slots: dict[tuple[int, str], list[GpuPlacement]] = defaultdict(list)
    for placement in sorted(placements, key=lambda placement: placement.first_seen):
        slots[placement.node_id, placement.pci].append(placement)
    faults = NodeFault.objects.filter(
        OWN_FAULT, node__in={placement.node_id for placement in placements}, incident__dismissed=False
    )
    for node, device, start, incident in faults.order_by("start").values_list("node", "device", "start", "incident"):
        if (address := PCI_ADDRESS.fullmatch(device.lower())) and (occupants := slots.get((node, address[1]))):
            # A GPU that was first seen long after the fault may be the replacement for the faulty GPU.
            occupant = next((gpu for gpu in reversed(occupants) if gpu.first_seen <= start + FIRST_SEEN_SLACK), None)
            if occupant and incident not in occupant.incidents:
                occupant.incidents.append(incident)
