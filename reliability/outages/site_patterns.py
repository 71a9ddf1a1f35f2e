"""A site's own reason patterns: changing them, and seeing beforehand which outages a change would affect."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from django.core.exceptions import ValidationError
from django.db.models import Max

from attribution.enums import INFRASTRUCTURE
from ingest.locks import lock_keys, retry_on_deadlock
from ingest.models import NodeState
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from reliability.audit import Actor, record
from reliability.models import Outage, OutageEdit, ReasonPattern
from reliability.models.outages import PATTERN_FIELDS
from reliability.outages.classifier import compile_pattern
from reliability.outages.derivation import as_if
from reliability.outages.review import update_pinned_outages
from reliability.review.changes import undoable

MAX_PATTERNS = 200
MAX_PREVIEWED_NODES = 200


class OutageChange(NamedTuple):
    before: Outage
    after: Outage  # not saved


class Preview(NamedTuple):
    changes: list[OutageChange]  # newest first
    matching_nodes: int  # those that have a reason which the old or the new pattern matches
    checked_nodes: int  # those of them that `changes` covers, which are the ones that were out last

    @property
    def is_partial(self) -> bool:
        return self.checked_nodes < self.matching_nodes


@retry_on_deadlock
def save_pattern(actor: Actor, pattern: ReasonPattern) -> None:
    """Raises ValidationError."""
    check_pattern(pattern)
    known = ReasonPattern.objects.filter(cluster_id=pattern.cluster_id)
    with atomic():
        lock_patterns(pattern.cluster_id)
        before = known.filter(pk=pattern.pk).first()
        if not before and known.count() >= MAX_PATTERNS:
            raise ValidationError(f"A cluster has at most {MAX_PATTERNS} patterns. Join some with |, or delete some.")
        changes = {name: [before and getattr(before, name), getattr(pattern, name)] for name in PATTERN_FIELDS}
        if all(old == new for old, new in changes.values()):
            return
        with undoable(actor, known):
            pattern.save()
            verb = "changed" if before else "added"
            summary = f"{verb.capitalize()} the reason pattern {pattern.pattern}"
            record(actor, f"pattern.{verb}", summary, changes=changes, cluster_id=pattern.cluster_id)
            update_pinned_outages(actor, pattern.cluster_id)
        queue_reclassification(pattern.cluster_id)


@retry_on_deadlock
def delete_pattern(actor: Actor, pattern: ReasonPattern) -> None:
    stored = ReasonPattern.objects.filter(pk=pattern.pk)
    with atomic():
        lock_patterns(pattern.cluster_id)
        with undoable(actor, stored):
            if stored.delete()[0]:
                changes = {name: [getattr(pattern, name), None] for name in PATTERN_FIELDS}
                summary = f"Deleted the reason pattern {pattern.pattern}"
                record(actor, "pattern.deleted", summary, changes=changes, cluster_id=pattern.cluster_id)
                update_pinned_outages(actor, pattern.cluster_id)
                queue_reclassification(pattern.cluster_id)


def preview(pattern: ReasonPattern, *, deleted: bool = False) -> Preview:
    """What saving the pattern, or deleting it, would do to the outages. Raises ValidationError."""
    check_pattern(pattern)
    stored = list(ReasonPattern.objects.filter(cluster_id=pattern.cluster_id).order_by("-pk"))
    wanted = [pattern if one == pattern else one for one in stored if not (deleted and one == pattern)]
    if pattern.pk is None:
        wanted.insert(0, pattern)
    node_ids = _matching_nodes(pattern.cluster_id, [pattern, *(one for one in stored if one == pattern)])
    checked = node_ids[:MAX_PREVIEWED_NODES]
    changes = sorted(_changes(pattern.cluster_id, checked, wanted), key=lambda one: one.before.start, reverse=True)
    return Preview(changes, len(node_ids), len(checked))


def check_pattern(pattern: ReasonPattern) -> None:
    try:
        compile_pattern(pattern.pattern)
    except ValueError as error:
        raise ValidationError(
            f"The pattern is not valid: {error}. To match a character such as ( or * itself, put \\ before it."
        ) from None
    if pattern.kind not in ("", *Outage.Kind.values):
        raise ValidationError("A kind is fault, planned or neither.")
    if not (pattern.kind or pattern.sub_domain):
        raise ValidationError("Say what a match means: a kind of outage, a sub-domain of fault, or both.")
    if pattern.sub_domain and (pattern.sub_domain not in INFRASTRUCTURE or pattern.kind not in ("", Outage.Kind.FAULT)):
        raise ValidationError("Only a fault has a sub-domain, which is hardware, network, storage or system software.")
    if pattern.cause and not pattern.sub_domain:
        raise ValidationError("A cause needs a sub-domain. Choose one, or leave the cause out.")


def lock_patterns(cluster_id: int) -> None:
    lock_keys(cluster_id, "reason patterns")


def queue_reclassification(cluster_id: int) -> None:
    nodes = NodeState.objects.filter(node__cluster_id=cluster_id).values_list("node_id", flat=True).distinct()
    edited = Outage.objects.filter(cluster_id=cluster_id, edited=True).values_list("node_id", flat=True)
    enqueue("reliability.tasks.derive_outages", cluster_id, {*nodes, *edited})


def _matching_nodes(cluster_id: int, patterns: Sequence[ReasonPattern]) -> list[int]:
    """The nodes with a reason that one of the patterns matches. Those that were out last come first."""
    searches = [compile_pattern(one.pattern) for one in patterns]
    records = NodeState.objects.filter(node__cluster_id=cluster_id)
    reasons = records.values_list("reason", flat=True).distinct()
    matching = records.filter(reason__among=[text for text in reasons if text and any(s(text) for s in searches)])
    latest = matching.values("node").annotate(last=Max("start", default=Max("first_reported_at")))
    edits = OutageEdit.objects.filter(node__cluster_id=cluster_id, withdrawn_at=None).exclude(text="")
    edited = [node for node, text in edits.values_list("node", "text") if any(search(text) for search in searches)]
    return list(dict.fromkeys([*latest.order_by("-last", "node").values_list("node", flat=True), *edited]))


def _changes(cluster_id: int, node_ids: Sequence[int], patterns: Sequence[ReasonPattern]) -> Iterator[OutageChange]:
    for before, after in as_if(cluster_id, node_ids, patterns):
        if _classification(before) != _classification(after):
            yield OutageChange(before, after)


def _classification(outage: Outage) -> tuple[object, ...]:
    """A pattern can change an outage's times too, where only some of its records match."""
    return outage.kind, outage.effective_sub_domain, outage.effective_cause, outage.start, outage.end
