"""All the nodes that a cluster's history points to."""

from datetime import datetime

from msgspec import Struct

from ingest.models import Cluster
from reliability.drains.exclusions import unrepaired_faults
from reliability.fleet.findings import WEAK_GPU
from reliability.fleet.likely_nodes import LikelyNode, likely_nodes
from reliability.models import Verdict


class SuspectGpu(Struct, frozen=True):
    """A weak GPU that has not been repaired, resolved or dismissed."""

    node: str
    node_id: int
    gpu: str  # empty if the errors point only to the node
    failures: int
    owners: int
    jobs: int  # that ended on the node from the first failure to the last
    last_failure: datetime
    incident: int


class ExcludedOffender(Struct, frozen=True):
    """A repeat offender that nobody has cleared. Its episodes are those of the 90 days up to `found_at`."""

    node: str
    node_id: int
    episodes: int
    expected: float
    found_at: datetime


class Suspects(Struct, frozen=True):
    weak_gpus: list[SuspectGpu]  # the latest failure first
    likely_nodes: list[LikelyNode]  # the likeliest first
    repeat_offenders: list[ExcludedOffender]  # the most faults first


def suspects_of(cluster: Cluster) -> Suspects:
    offenders = cluster.repeat_offenders.filter(cleared_at=None).order_by("-episodes", "node__name")
    rows = offenders.values_list("node__name", "node", "episodes", "expected", "found_at")
    return Suspects(_weak_gpus(cluster), likely_nodes(cluster.pk), [ExcludedOffender(*row) for row in rows])


def _weak_gpus(cluster: Cluster) -> list[SuspectGpu]:
    faults = list(unrepaired_faults().filter(cluster=cluster, cause=WEAK_GPU).order_by("-start"))
    verdicts = Verdict.objects.filter(pk__among=[fault.attempt_id for fault in faults])
    findings = {verdict.pk: verdict.finding for verdict in verdicts}
    found: dict[tuple[int, str], SuspectGpu] = {}
    for fault in faults:
        if (one := findings.get(fault.attempt_id or 0)) and fault.node_id and fault.incident_id:
            counts = one.failures, one.owners, one.jobs
            suspect = SuspectGpu(one.node, fault.node_id, one.gpu, *counts, fault.start, fault.incident_id)
            found.setdefault((fault.node_id, one.gpu), suspect)
    return list(found.values())
