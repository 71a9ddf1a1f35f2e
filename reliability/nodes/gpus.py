"""The GPUs that a node has held: their slots and dates, their other nodes, and their faults."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from operator import attrgetter
from typing import NamedTuple

from django.db.models import Q, QuerySet
from more_itertools import flatten, map_reduce
from msgspec import Struct

from ingest.models import GpuLocation, Node
from ingest.readers.nodes.records import PCI_ADDRESS
from reliability.models import NodeFault
from reliability.models.incidents import NAMES_A_DEVICE, OWN_FAULT

# A GPU that was first seen longer after a fault may be the replacement for the faulty GPU.
FIRST_SEEN_SLACK = timedelta(minutes=10)
MOMENT = timedelta(seconds=1)
OTHER_DEVICES = ("host.", "network.", "storage.")  # the symptoms in which a number is no GPU's index
USUAL_GPU_COUNTS = (4, 8)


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
    gpu: str = ""  # its id under /gpus/: its serial number, or else its UUID
    gone: bool = False  # another GPU has since been seen in its slot, or it has been seen elsewhere
    incidents: list[int] = []  # the incidents with a fault in this slot while the GPU was in it
    elsewhere: list["GpuPlacement"] = []

    def is_same_gpu(self, other: "GpuPlacement") -> bool:
        if self.uuid and other.uuid:
            return self.uuid == other.uuid  # the GPUs of one board share a serial number
        return bool(self.serial) and self.serial == other.serial

    def is_replaced_by(self, other: "GpuPlacement") -> bool:
        """One that is known only by its UUID, and one known only by its serial number, may be the same GPU."""
        comparable = (self.uuid and other.uuid) or (self.serial and other.serial)
        return bool(comparable and self.is_same_slot(other)) and not self.is_same_gpu(other)

    def is_same_slot(self, other: "GpuPlacement") -> bool | None:
        """None if the two placements have neither a PCI address nor an index to compare."""
        if self.node_id != other.node_id:
            return False
        if self.pci and other.pci:
            return self.pci == other.pci
        return None if self.index is None or other.index is None else self.index == other.index


class Tenure(Struct):
    """When a placement lasted, as far as anything shows. What happened in its slot meanwhile happened to its GPU."""

    placement: GpuPlacement
    number: int | None  # its index, which PCI order gives where no source does
    start: datetime
    end: datetime | None
    gaps: list[tuple[datetime, datetime]]  # it was elsewhere, and came back

    def holds(self, time: datetime) -> bool:
        in_gap = any(first <= time <= last for first, last in self.gaps)
        return self.start <= time and (self.end is None or time < self.end) and not in_gap

    def is_named_by(self, device: str, symptom: str) -> bool:
        if address := PCI_ADDRESS.fullmatch(device.lower()):
            return address[1] == self.placement.pci
        is_index = device == str(self.number) and not symptom.startswith(OTHER_DEVICES)
        return is_index or (bool(device) and device == self.placement.uuid)


class TracedFault(NamedTuple):
    """A fault of one GPU. `time` is when it began on that GPU, which may be after it began on another."""

    tenure: Tenure
    fault: NodeFault
    time: datetime


def gpus_of(node: Node) -> list[GpuPlacement]:
    """The node's GPUs by slot, with each slot's current GPU first."""
    here = GpuLocation.objects.filter(node__cluster_id=node.cluster_id, node__stem=node.stem)
    tenures = tenures_around(here, node)
    for tenure, fault, _ in faults_during(tenures):
        if fault.incident_id and fault.incident_id not in tenure.placement.incidents:
            tenure.placement.incidents.append(fault.incident_id)
    placements = [tenure.placement for tenure in tenures]
    on_node = [placement for placement in placements if placement.node_id == node.pk]
    for placement in on_node:
        placement.elsewhere = [
            other for other in placements if other.node_id != node.pk and placement.is_same_gpu(other)
        ]
    return sorted(
        on_node, key=lambda placement: (placement.pci, placement.index or 0, -placement.last_seen.timestamp())
    )


def tenures_around(sightings: QuerySet[GpuLocation], this_node: Node | None = None) -> list[Tenure]:
    """Those of every GPU in every node that has held one of these GPUs."""
    uuids, serials = (set(sightings.values_list(name, flat=True)) - {""} for name in ("uuid", "serial"))
    holders = Node.objects.filter(
        pk__in=GpuLocation.objects.filter(Q(uuid__among=uuids) | Q(serial__among=serials)).values("node")
    )
    machines = set(holders.values_list("cluster", "stem"))
    rows = GpuLocation.objects.filter(node__stem__among={stem for _, stem in machines}).select_related("node")
    placements = _placements([row for row in rows if (row.node.cluster_id, row.node.stem) in machines], this_node)
    serial_of = {placement.uuid: placement.serial for placement in placements if placement.uuid and placement.serial}
    indexes = {(one.node_id, one.pci): one.index for one in placements if one.pci and one.index is not None}
    for placement in placements:
        placement.index = indexes.get((placement.node_id, placement.pci), placement.index)
        placement.gpu = placement.serial or serial_of.get(placement.uuid) or placement.uuid
    numbers = _numbers_by_pci_order(placements, {row.node_id: row.node.gpus for row in rows})
    related = defaultdict(list)  # so that each is compared only with those of its node and of its GPU
    for placement in placements:
        for key in (placement.node_id, placement.gpu):
            related[key].append(placement)
    return [_tenure(one, [*related[one.node_id], *related[one.gpu]], numbers) for one in placements]


def faults_during(tenures: Sequence[Tenure]) -> list[TracedFault]:
    """The faults of these GPUs, the earliest first. Dismissed faults and those of a shared component are left out."""
    by_node = map_reduce(tenures, lambda tenure: tenure.placement.node_id)
    faults = NodeFault.objects.filter(OWN_FAULT, NAMES_A_DEVICE, node__among=by_node.keys(), incident__dismissed=False)
    found = [
        TracedFault(tenure, fault, time)
        for fault in faults
        for device, time in fault.device_starts.items()
        for tenure in by_node[fault.node_id or 0]
        if tenure.is_named_by(device, fault.symptom) and tenure.holds(time)
    ]
    return sorted(found, key=lambda one: (one.time, one.fault.pk))


def _placements(sightings: Sequence[GpuLocation], this_node: Node | None) -> list[GpuPlacement]:
    """Merge sightings into placements. The most complete sightings go first, so that partial ones can join them."""
    placements: dict[int, list[GpuPlacement]] = defaultdict(list)
    nodes = [*filter(None, [this_node]), *sorted((row.node for row in sightings), key=lambda node: len(node.name))]
    machines = {(node.cluster_id, node.stem): node for node in reversed(nodes)}
    for row in sorted(sightings, key=lambda row: (not row.uuid, not row.serial, not row.pci, row.first_seen)):
        node = machines[row.node.cluster_id, row.node.stem]
        new = GpuPlacement(node.pk, node.name, row.uuid, row.serial, row.pci, row.index, row.first_seen, row.last_seen)
        if placement := next(
            (known for known in placements[node.pk] if known.is_same_gpu(new) and known.is_same_slot(new) is not False),
            None,
        ):
            placement.serial, placement.pci = placement.serial or new.serial, placement.pci or new.pci
            placement.index = new.index if placement.index is None else placement.index
            placement.first_seen, placement.last_seen = (
                min(placement.first_seen, new.first_seen),
                max(placement.last_seen, new.last_seen),
            )
        else:
            placements[node.pk].append(new)
    return list(flatten(placements.values()))


def _numbers_by_pci_order(
    placements: Sequence[GpuPlacement], gpus: Mapping[int, int | None]
) -> dict[tuple[int, str], int]:
    """nvidia-smi and DCGM number a node's GPUs in this order. It tells nothing unless all of them are known."""
    slots = map_reduce((one for one in placements if one.pci), attrgetter("node_id"), attrgetter("pci"), set)
    return {
        (node, pci): number
        for node, addresses in slots.items()
        if len(addresses) == gpus.get(node) or (not gpus.get(node) and len(addresses) in USUAL_GPU_COUNTS)
        for number, pci in enumerate(sorted(addresses))
    }


def _tenure(
    placement: GpuPlacement, placements: Sequence[GpuPlacement], numbers: Mapping[tuple[int, str], int]
) -> Tenure:
    """It lasts until another GPU is seen in its slot, or its GPU elsewhere. A time in doubt is nobody's."""
    rivals = [
        other
        for other in placements
        if other is not placement and (placement.is_same_gpu(other) or placement.is_replaced_by(other))
    ]
    first, last = placement.first_seen, placement.last_seen
    placement.gone = any(other.last_seen > last for other in rivals)
    # A rival that was there both before and after came back at an unknown time.
    successors = [max(other.first_seen - FIRST_SEEN_SLACK, last + MOMENT) for other in rivals if other.last_seen > last]
    earlier = [other.last_seen + MOMENT for other in rivals if other.last_seen < first]
    gaps = [
        (max(other.first_seen - FIRST_SEEN_SLACK, first + MOMENT), min(other.last_seen, last - MOMENT))
        for other in rivals
        if first < other.first_seen < last
    ]
    number = numbers.get((placement.node_id, placement.pci)) if placement.index is None else placement.index
    return Tenure(placement, number, max([first - FIRST_SEEN_SLACK, *earlier]), min(successors, default=None), gaps)
