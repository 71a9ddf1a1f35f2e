"""Kubernetes's nodes as an inventory, versions, outages and NVLink domains, and the call that cordons a node."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta

from msgspec import Struct, structs

from ingest.collectors.kubernetes.api import KubernetesClient, KubernetesError
from ingest.collectors.kubernetes.objects import KubernetesNode, gpus_in
from ingest.collectors.poll_cycle import PollCycle
from ingest.readers.nodes.versions import VersionKind, kubernetes_versions, version_records

CLIQUE_LABEL, GPU_COUNT_LABEL = "nvidia.com/gpu.clique", "nvidia.com/gpu.count"
REASON_ANNOTATION = "firstfault/reason"
CORDON_TAINT = "node.kubernetes.io/unschedulable"
LEAVING_TAINTS = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")
# The conditions under which Kubernetes keeps new pods off a node.
BLOCKING_CONDITIONS = {
    "NetworkUnavailable": "Network unavailable",
    "DiskPressure": "Disk pressure",
    "MemoryPressure": "Memory pressure",
    "PIDPressure": "PID pressure",
}
JOINING = timedelta(minutes=2)  # a new node is not ready at first, which is no fault
NODE_NAME = re.compile(r"[a-z0-9](?:[a-z0-9.-]{0,251}[a-z0-9])?")
_NODE = "kubernetes-node:"


class OpenNodeOutage(Struct, frozen=True):
    start: datetime
    state: str
    reason: str


class KnownNode(Struct, frozen=True):
    since: datetime | None
    gpus: int  # the highest count seen, because the capacity falls when a GPU or the device plugin fails
    outages: dict[str, OpenNodeOutage] = {}  # the open outages, by condition
    versions: dict[str, str] = {}  # as last sent, by kind


def report_nodes(cycle: PollCycle, nodes: Mapping[str, KubernetesNode]) -> None:
    """Nodes with no GPU are left out, unless the cluster has none at all."""
    known = {name.removeprefix(_NODE): one for name, one in cycle.state.items(_NODE, KnownNode)}
    gpus = {name: max(_gpus(node), known[name].gpus if name in known else 0) for name, node in nodes.items()}
    counted = {name for name, count in gpus.items() if count} or set(nodes)
    now = cycle.now.replace(microsecond=0)
    inventory, outages, versions = (list[Sequence[object]]() for _ in range(3))
    for name in sorted(counted | known.keys()):
        old, node = known.get(name), nodes.get(name)
        before = old.outages if old else {}
        new = structs.replace(old or KnownNode(nodes[name].metadata.creation_timestamp, 0), outages={})
        if node:
            open_outages = {key: before.get(key, one) for key, one in _outages(node, now)}
            new = KnownNode(new.since, gpus[name], open_outages, new.versions | _versions(node))
        if new.versions != (old.versions if old else {}):
            versions.append((name, now, *(new.versions.get(kind, "") for kind in VersionKind)))
        if not node or not old or old.gpus != new.gpus:
            inventory.append((name, new.gpus, new.since, None if node else now))
        if before != new.outages:
            ends = {one.type: one.last_transition_time for one in node.status.conditions} if node else {}
            for key, outage in (before | new.outages).items():
                end = None if key in new.outages else max(outage.start, ends.get(key) or now)
                outages.append((name, outage.start, end, outage.state, outage.reason))
        if not node:
            cycle.state.delete(_NODE + name)
        elif new != old:
            cycle.state.put(_NODE + name, new)
    _report_table(cycle, "inventory", ("node", "gpus", "in_service_from", "in_service_to"), inventory)
    _report_table(cycle, "outages", ("node", "start", "end", "state", "reason"), outages)
    _report_table(cycle, f"versions-{now:%Y%m%dT%H%M%S}", ("node", "as_of", *VersionKind), versions)
    if domains := _domains(nodes.values()):
        cycle.report_if_changed("cliques", "kubernetes/topology.conf", domains)


def _gpus(node: KubernetesNode) -> int:
    labelled = node.metadata.labels.get(GPU_COUNT_LABEL, "")
    return int(labelled) if labelled.isdecimal() else gpus_in(node.status.capacity)


def _versions(node: KubernetesNode) -> dict[str, str]:
    given = kubernetes_versions(node.metadata.labels, node.status.node_info.kernel_version)
    return {one.kind: one.value for one in version_records(node.metadata.name, given)}


def _outages(node: KubernetesNode, now: datetime) -> Iterator[tuple[str, OpenNodeOutage]]:
    taints = {taint.key: taint for taint in node.spec.taints}
    if not taints.keys().isdisjoint(LEAVING_TAINTS):
        return
    for one in node.status.conditions:
        since = one.last_transition_time or now
        if one.status != "Unknown" and since < (node.metadata.creation_timestamp or since) + JOINING:
            continue
        if one.type == "Ready" and one.status == "Unknown":
            yield one.type, OpenNodeOutage(since, "DOWN+NOT_RESPONDING", "Not responding")
        elif one.type == "Ready" and one.status == "False":
            yield one.type, OpenNodeOutage(since, "DOWN", f"Not ready: {one.message or one.reason}")
        elif one.type in BLOCKING_CONDITIONS and one.status == "True":
            yield one.type, OpenNodeOutage(since, "DRAIN", BLOCKING_CONDITIONS[one.type])
    if node.spec.unschedulable:
        since = (taints[CORDON_TAINT].time_added if CORDON_TAINT in taints else None) or now
        yield "cordon", OpenNodeOutage(since, "DRAIN", node.metadata.annotations.cordon_reason or "Cordoned")


def _report_table(cycle: PollCycle, name: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """A later table of the same path corrects the earlier ones."""
    if rows:
        cells = ([cell.isoformat() if isinstance(cell, datetime) else cell for cell in row] for row in rows)
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows([header, *cells])
        cycle.report(f"kubernetes/{name}.csv", text.getvalue().encode())


def _domains(nodes: Iterable[KubernetesNode]) -> bytes:
    members = defaultdict(list)
    for node in nodes:
        if (clique := node.metadata.labels.get(CLIQUE_LABEL, "")).partition(".")[0].strip("0-"):
            members[clique].append(node.metadata.name)
    return "".join(f"BlockName={name} Nodes={','.join(sorted(members[name]))}\n" for name in sorted(members)).encode()


def set_cordon(api: KubernetesClient, node: str, cordoned: bool, reason: str = "") -> None:
    """Pods that run there go on. Raises KubernetesError."""
    if not NODE_NAME.fullmatch(node):
        raise KubernetesError(f"{node!r} is not the name of a Kubernetes node.")
    change = {
        "metadata": {"annotations": {REASON_ANNOTATION: reason if cordoned else None}},
        "spec": {"unschedulable": cordoned},
    }
    api.patch(f"/api/v1/nodes/{node}", change)
