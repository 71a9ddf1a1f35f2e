"""The list of GPUs. Each is listed once, where it was last seen."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime

from django.db.models import Case, Exists, Max, Min, OuterRef, Q, QuerySet, When
from django.db.models.functions import Lower, StrIndex
from django.db.models.lookups import GreaterThan
from msgspec import Struct

from ingest.models import GpuLocation, Node
from reliability.gpus.rma import Rma, rma_of
from reliability.models import NodeFault, RmaUpdate
from reliability.models.incidents import NAMES_A_DEVICE, OWN_FAULT
from reliability.nodes.gpus import FIRST_SEEN_SLACK, OTHER_DEVICES, Tenure, faults_during, tenures_around
from reliability.search.names import gpus_named, nodes_named, nodes_partly_named
from reliability.search.terms import read_terms
from reliability.sifted_rows import SiftedRows

RMA_STATUSES = {status.value: status.label for status in RmaUpdate.Status if status is not RmaUpdate.Status.NONE}
GPU_FILTERS = {"faults": "With a fault", "moved": "Moved between nodes", "rma": "With an RMA", **RMA_STATUSES}


class GpuSummary(Struct):
    """`id` is its serial number, or else its UUID. `gone` is true if another GPU has since been seen in its slot."""

    id: str
    serial: str
    uuid: str
    cluster: str
    node_id: int
    node: str
    pci: str
    last_seen: datetime
    gone: bool
    nodes: int  # that it has been in
    faults: int  # incidents with a fault of its own, in any node
    rma: Rma


def last_sightings() -> QuerySet[GpuLocation]:
    """One row for each GPU."""
    seen = OuterRef("last_seen")
    later = Q(last_seen__gt=seen) | Q(last_seen=seen, pk__lt=OuterRef("pk"))
    # A row with a serial number stands for the rows that give only its UUID, even if they are later.
    fuller = Q(serial__gt=OuterRef("serial")) | Q(later, serial=OuterRef("serial"))
    return GpuLocation.objects.filter(~Exists(_same("serial").filter(later)), ~Exists(_same("uuid").filter(fuller)))


def matching_gpus(rows: QuerySet[GpuLocation], text: str) -> QuerySet[GpuLocation]:
    """Every word names the GPU, a node that it has been in, or its RMA's reference."""
    for term in read_terms(text):
        nodes = {*nodes_named(term), *nodes_partly_named(term)}
        references = Q(*(Q(reference__icontains=part) for part in term.texts), _connector=Q.OR)
        returned = RmaUpdate.objects.filter(references).values_list("gpu", flat=True)
        sightings = gpus_named(term) | GpuLocation.objects.filter(Q(node__among=nodes) | _named(list(returned)))
        names = {name for pair in sightings.values_list("serial", "uuid") for name in pair if name}
        rows = rows.filter(_named(list(names)))
    return rows


def only_gpus(rows: QuerySet[GpuLocation], wanted: str) -> QuerySet[GpuLocation] | SiftedRows[GpuLocation]:
    """`wanted` is one of GPU_FILTERS, or empty for all."""
    if wanted == "faults":
        return SiftedRows(rows.filter(_may_have_faults()), _with_faults)
    if wanted == "moved":
        return rows.filter(_named([*_moved_gpus("serial"), *_moved_gpus("uuid")]))
    return _with_rma(rows, RMA_STATUSES.keys() if wanted == "rma" else {wanted}) if wanted else rows


def _same(column: str) -> QuerySet[GpuLocation]:
    return GpuLocation.objects.exclude(**{column: ""}).filter(**{column: OuterRef(column)})


def _moved_gpus(column: str) -> list[str]:
    by_name = GpuLocation.objects.filter(**{f"{column}__gt": ""}).values(column)
    in_several = by_name.annotate(first=Min("node")).filter(first__lt=Max("node")).values(column)
    sightings = GpuLocation.objects.filter(**{f"{column}__in": in_several})
    seen = set(sightings.values_list(column, "node__cluster", "node__stem"))  # a machine may have several names
    return [name for name, machines in Counter(name for name, *_ in seen).items() if machines > 1]


def _may_have_faults() -> Q:
    """True of every GPU with a fault and of few others, such as those that had left their slot by then."""
    by_number = ~Q(device__contains=":") & ~Q(*(Q(symptom__startswith=one) for one in OTHER_DEVICES), _connector=Q.OR)
    by_address = GreaterThan(StrIndex(Lower("device"), OuterRef("pci")), 0)
    in_slot = Q(by_address) | by_number | Q(device=OuterRef("uuid")) | Q(other_devices__isnull=False)
    # As one CASE, PostgreSQL does not take the tests for rare, and so stops reading once it has a page.
    fits = Case(When(in_slot & Q(end__gte=OuterRef("first_seen") - FIRST_SEEN_SLACK), then=True), default=False)
    faults = NodeFault.objects.filter(OWN_FAULT, NAMES_A_DEVICE, fits, node__stem=OuterRef("node__stem"))
    near = GpuLocation.objects.filter(Exists(faults))
    uuids = list(near.filter(serial="").values_list("uuid", flat=True))
    linked = GpuLocation.objects.filter(uuid__among=uuids).exclude(serial="").values_list("serial", flat=True)
    return Q(serial__in=near.exclude(serial="").values("serial")) | _named([*uuids, *linked])


def _with_faults(rows: Sequence[GpuLocation]) -> list[GpuLocation]:
    faulty = {one.tenure.placement.gpu for one in faults_during(_tenures_around(rows))}
    return [row for row in rows if (row.serial or row.uuid) in faulty]


def _tenures_around(rows: Sequence[GpuLocation]) -> list[Tenure]:
    return tenures_around(GpuLocation.objects.filter(pk__among=[row.pk for row in rows]))


def _with_rma(rows: QuerySet[GpuLocation], statuses: Collection[str]) -> QuerySet[GpuLocation]:
    updates = list(RmaUpdate.objects.order_by("pk").values_list("gpu", "status"))
    linked = GpuLocation.objects.filter(uuid__among={gpu for gpu, _ in updates}).exclude(serial="")
    serials = dict(linked.values_list("uuid", "serial"))
    latest = {serials.get(gpu, gpu): status for gpu, status in updates}
    return rows.filter(_named([gpu for gpu, status in latest.items() if status in statuses]))


def gpu_summaries(rows: Sequence[GpuLocation]) -> list[GpuSummary]:
    """One for each GPU that these rows tell of, in their order."""
    if not rows:
        return []
    tenures = _tenures_around(rows)
    by_uuid = {tenure.placement.uuid: tenure.placement.gpu for tenure in tenures}
    ids = [row.serial or by_uuid[row.uuid] for row in rows]
    placements, incidents = defaultdict(list), defaultdict(set)
    for tenure in sorted(tenures, key=lambda tenure: tenure.placement.last_seen):
        placements[tenure.placement.gpu].append(tenure.placement)
    for tenure, fault, _ in faults_during(tenures):
        incidents[tenure.placement.gpu].add(fault.incident_id)
    names = {name: gpu for gpu in ids for name in (gpu, *(one.uuid for one in placements[gpu]))}
    rmas = {names[one.gpu]: rma_of(one) for one in RmaUpdate.objects.filter(gpu__among=names.keys()).order_by("pk")}
    last = {gpu: placements[gpu][-1] for gpu in ids if placements[gpu]}
    nodes = Node.objects.filter(pk__among={one.node_id for one in last.values()})
    clusters = dict(nodes.values_list("pk", "cluster__name"))
    return [
        GpuSummary(
            id=gpu,
            serial="" if gpu == one.uuid else gpu,
            uuid=one.uuid,
            cluster=clusters[one.node_id],
            node_id=one.node_id,
            node=one.node,
            pci=one.pci,
            last_seen=one.last_seen,
            gone=one.gone,
            nodes=len({each.node_id for each in placements[gpu]}),
            faults=len(incidents[gpu]),
            rma=rmas.get(gpu, Rma()),
        )
        for gpu, one in last.items()
    ]


def _named(names: Sequence[str]) -> Q:
    return Q(serial__among=names) | Q(uuid__among=names)
