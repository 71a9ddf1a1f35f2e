"""The goodput, MTBF and MTTR that a site aims for on each cluster."""

from msgspec import structs

from ingest.locks import lock_keys
from ingest.models import Cluster
from ingest.outbox.claims import atomic
from reliability import audit
from reliability.audit import Actor
from reliability.figures.scope import WHOLE_CLUSTER, FiguresScope
from reliability.figures.types import Targets
from reliability.models import ReliabilityTargets


def targets_of(cluster: Cluster, scope: FiguresScope = WHOLE_CLUSTER) -> Targets:
    """Only the targets that mean the same for this scope as for the whole cluster."""
    stored = ReliabilityTargets.objects.filter(cluster=cluster).first()
    if stored is None or scope.sub_domain:
        return Targets()
    if not scope.covers_nodes:
        return Targets(goodput=stored.goodput)
    return Targets(None if scope.has_place else stored.goodput, stored.mtbf_gpu_hours, stored.mttr_hours)


def set_targets(actor: Actor, cluster: Cluster, targets: Targets) -> bool:
    """Returns whether anything changed. Raises ValidationError."""
    wanted = structs.asdict(targets)
    ReliabilityTargets(**wanted).clean_fields(exclude=["cluster"])
    with atomic():
        lock_keys(cluster.pk, "reliability targets")
        if changes := audit.differences(structs.asdict(targets_of(cluster)), wanted):
            ReliabilityTargets.objects.update_or_create(wanted, cluster=cluster)
            summary = f"Changed the reliability targets of {cluster}."
            audit.record(actor, "cluster.targets_changed", summary, changes=changes, cluster_id=cluster.pk)
    return bool(changes)
