"""Changes to a site's reason patterns, after which every outage of the cluster is classed again."""

from django.core.exceptions import ValidationError

from attribution.enums import INFRASTRUCTURE
from ingest.locks import lock_keys
from ingest.models import NodeState
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from reliability.audit import Actor, record
from reliability.models import Outage, ReasonPattern
from reliability.outages.classifier import compile_pattern

MAX_PATTERNS = 200
FIELDS = ["pattern", "kind", "sub_domain", "cause"]


def save_pattern(actor: Actor, pattern: ReasonPattern) -> None:
    """Raises ValidationError."""
    _check(pattern)
    with atomic():
        lock_keys(pattern.cluster_id, "reason patterns")
        known = ReasonPattern.objects.filter(cluster_id=pattern.cluster_id)
        before = known.filter(pk=pattern.pk).first()
        if not before and known.count() >= MAX_PATTERNS:
            raise ValidationError(f"A cluster has at most {MAX_PATTERNS} patterns. Join some with |, or delete some.")
        pattern.save()
        changes = {name: [before and getattr(before, name), getattr(pattern, name)] for name in FIELDS}
        verb = "changed" if before else "added"
        summary = f"{verb.capitalize()} the reason pattern {pattern.pattern}"
        record(actor, f"pattern.{verb}", summary, changes=changes, cluster_id=pattern.cluster_id)
        _queue_reclassification(pattern.cluster_id)


def delete_pattern(actor: Actor, pattern: ReasonPattern) -> None:
    with atomic():
        changes = {name: [getattr(pattern, name), None] for name in FIELDS}
        summary = f"Deleted the reason pattern {pattern.pattern}"
        record(actor, "pattern.deleted", summary, changes=changes, cluster_id=pattern.cluster_id)
        pattern.delete()
        _queue_reclassification(pattern.cluster_id)


def _check(pattern: ReasonPattern) -> None:
    try:
        compile_pattern(pattern.pattern)
    except ValueError as error:
        raise ValidationError(
            f"The pattern is not valid: {error}. Put \\ before a sign that is meant as it is."
        ) from None
    if pattern.kind not in ("", *Outage.Kind.values):
        raise ValidationError("A kind is fault, planned or neither.")
    if not (pattern.kind or pattern.sub_domain):
        raise ValidationError("Say what a match means: a kind, a sub-domain, or both.")
    if pattern.sub_domain and (pattern.sub_domain not in INFRASTRUCTURE or pattern.kind not in ("", Outage.Kind.FAULT)):
        raise ValidationError("Only a fault has a sub-domain: hardware, network, storage or system_software.")
    if pattern.cause and not pattern.sub_domain:
        raise ValidationError("A cause needs its sub-domain.")


def _queue_reclassification(cluster_id: int) -> None:
    nodes = NodeState.objects.filter(node__cluster_id=cluster_id).values_list("node_id", flat=True).distinct()
    edited = Outage.objects.filter(cluster_id=cluster_id, edited=True).values_list("node_id", flat=True)
    enqueue("reliability.tasks.derive_outages", cluster_id, {*nodes, *edited})
