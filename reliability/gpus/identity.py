"""A GPU as people name it: by its serial number, or by its UUID while no source has given one.

The GPUs of one board share a serial number. The board is what is moved and returned, so they count as one.
"""

from django.db.models import Q
from msgspec import Struct

from ingest.database_text import storable
from ingest.models import GpuLocation, Node
from reliability.models import Incident
from reliability.models.incidents import NAMES_A_DEVICE
from reliability.nodes.gpus import Tenure, faults_during, tenures_around


class Gpu(Struct):
    id: str
    serial: str
    uuids: list[str]
    tenures: list[Tenure]  # by when it was last seen in each
    neighbours: list[Tenure]  # those of the other GPUs of its nodes
    nodes: dict[int, Node]

    @property
    def names(self) -> list[str]:
        return [*filter(None, [self.serial]), *self.uuids]

    @property
    def last_node(self) -> Node:
        return self.nodes[self.tenures[-1].placement.node_id]


def find_gpu(name: str) -> Gpu | None:
    """`name` is a serial number or a UUID, in any letter case."""
    name = storable(name).strip().lower()
    named = GpuLocation.objects.filter(Q(serial=name) | Q(uuid=f"GPU-{name.removeprefix('gpu-')}"))
    if not name or not (known := list(named.order_by("-last_seen").values_list("serial", "uuid"))):
        return None
    serial = next((serial for serial, _ in known if serial), "")
    around = tenures_around(GpuLocation.objects.filter(serial=serial) if serial else named)
    identifier = serial or known[0][1]
    own = sorted((one for one in around if one.placement.gpu == identifier), key=lambda one: one.placement.last_seen)
    if not own:
        return None  # a source gave its UUID another serial number
    uuids = sorted({one.placement.uuid for one in own} - {""})
    nodes = Node.objects.select_related("cluster").in_bulk({one.placement.node_id for one in own})
    return Gpu(identifier, serial, uuids, own, [one for one in around if one.placement.gpu != identifier], nodes)


def gpus_at_fault(incident: Incident) -> list[str]:
    """The ids of the GPUs that were in the slots of the incident's faults."""
    nodes = incident.faults.filter(NAMES_A_DEVICE, is_shared=False).values("node")
    if incident.kind != Incident.Kind.NODE or not (here := GpuLocation.objects.filter(node__in=nodes)).exists():
        return []
    found = faults_during(tenures_around(here))
    return sorted({tenure.placement.gpu for tenure, fault, _ in found if fault.incident_id == incident.pk})
