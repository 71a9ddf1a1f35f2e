"""Reviewers' changes to outages. Each is audited, takes effect at once and can be undone.

Bad input raises ValidationError.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import NamedTuple

from django.core.exceptions import ValidationError
from django.utils import timezone
from more_itertools import map_reduce

from attribution.enums import INFRASTRUCTURE, SubDomain
from attribution.hostlist import HostListError, expand_hosts, fold_hosts
from ingest.clusters import node_name
from ingest.locks import lock_nodes, retry_on_deadlock
from ingest.models import Cluster, Node
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from reliability.audit import Actor, clean_text, record
from reliability.incidents.grouping import lock_members, regroup_incidents
from reliability.models import AuditEntry, IncidentOutage, Outage, OutageEdit, Override
from reliability.models.outages import CLOCK_ERROR
from reliability.outages.derivation import NODE_BATCH_SIZE, derive_outages
from reliability.review.changes import undoable
from reliability.review.validation import checked_text

SUB_DOMAINS = [each.value for each in SubDomain if each in INFRASTRUCTURE or each is SubDomain.UNATTRIBUTED]
KIND_NAMES = {"fault": "a fault", "planned": "planned maintenance", "neither": "standby"}
MAX_OUTAGES_PER_CHANGE = 2000
EARLIEST = datetime(2000, 1, 1, tzinfo=UTC)
MAX_PLAN_AHEAD = timedelta(days=3650)


class Correction(NamedTuple):
    """What is left out stays as it is."""

    start: datetime | None = None
    end: datetime | None = None
    reopens: bool = False
    text: str = ""


@retry_on_deadlock
def add_outages(
    actor: Actor, cluster: Cluster, hosts: str, start: datetime, end: datetime | None, kind: str, text: str
) -> list[Outage]:
    """Add an outage for each node of the host list. Returns the outages that the additions are now part of."""
    text = _required_reason(text)
    _check_times(start, end)
    _check_past(kind, start, end)
    nodes = _nodes(cluster, hosts)
    with _changing(actor, [node.pk for node in nodes]):
        edits = [OutageEdit(node=node, start=start, end=end, kind=kind, text=text) for node in nodes]
        OutageEdit.objects.bulk_create(edits)
        derive_outages(cluster.pk, [node.pk for node in nodes])
        begun = (
            Outage.objects.filter(node__in=nodes)
            .exclude(end__lt=start)
            .filter(start__lte=end or timezone.now() + MAX_PLAN_AHEAD)
        )
        ranked = sorted(begun, key=lambda outage: (outage.recorded_kind != kind, outage.start), reverse=True)
        outages = {outage.node_id: outage for outage in ranked}
        for edit in edits:
            edit.outage = outages[edit.node_id]
            summary = f"Added an outage of {edit.node.name}, as {KIND_NAMES[kind]}."
            changes = {"start": [None, start], "end": [None, end]}
            record(actor, "outage.added", summary, reason=text, changes=changes, outage=edit.outage)
        OutageEdit.objects.bulk_update(edits, ["outage"], NODE_BATCH_SIZE)
    return sorted(outages.values(), key=lambda outage: outage.pk)


@retry_on_deadlock
def correct(actor: Actor, ids: Sequence[int], correction: Correction, reason: str) -> None:
    reason, correction = (
        _required_reason(reason),
        correction._replace(text=checked_text(correction.text, "outage's reason")),
    )
    if not any(correction):
        raise ValidationError("Nothing would change. Give a start, an end or another reason.")
    with _lock_and_update(actor, ids) as outages:
        for outage in outages:
            end = None if correction.reopens else correction.end or outage.end
            wanted = {"start": correction.start or outage.start, "end": end, "reason": correction.text or outage.reason}
            changes = {
                name: [getattr(outage, name), new] for name, new in wanted.items() if new != getattr(outage, name)
            }
            if not changes:
                continue
            _check_times(correction.start or outage.start, end, f"The outage of {outage.node.name}")
            _check_past(outage.kind, correction.start or outage.start, correction.end)
            OutageEdit.objects.create(
                node=outage.node,
                outage=outage,
                original_start=outage.start,
                start=correction.start if "start" in changes else None,
                end=end if "end" in changes else None,
                reopens="end" in changes and end is None,
                text=correction.text if "reason" in changes else "",
            )
            summary = f"Corrected the {' and '.join(changes)} of an outage of {outage.node.name}."
            record(actor, "outage.corrected", summary, reason=reason, changes=changes, outage=outage)
            _move(outage, correction.start or outage.start, end)


@retry_on_deadlock
def reclassify(actor: Actor, ids: Sequence[int], kind: str, reason: str, sub_domain: str = "", cause: str = "") -> None:
    reason, cause = _required_reason(reason), clean_text(cause)
    if kind != Outage.Kind.FAULT and (sub_domain or cause):
        raise ValidationError("Only a fault has a sub-domain and a cause. Leave them out.")
    if sub_domain not in ("", *SUB_DOMAINS):
        raise ValidationError(f"An outage's sub-domain is one of {', '.join(SUB_DOMAINS)}.")
    if cause and not sub_domain:
        raise ValidationError("A cause needs a sub-domain. Choose one, or leave the cause out.")
    with _lock_and_update(actor, ids) as outages:
        for outage in outages:
            _check_past(kind, outage.start, outage.end)
            if (said := outage.override) and (said.kind, said.sub_domain, said.cause) == (kind, sub_domain, cause):
                continue
            Override.objects.create(
                cluster_id=outage.cluster_id,
                outage=outage,
                kind=kind,
                sub_domain=sub_domain,
                cause=cause,
                reason=reason,
                author=str(actor),
            )
            changes = {"kind": [outage.kind, kind]} | (
                {"sub_domain": [outage.sub_domain, sub_domain]} if sub_domain else {}
            )
            summary = f"Reclassified an outage of {outage.node.name} as {KIND_NAMES[kind]}."
            record(actor, "outage.reclassified", summary, reason=reason, changes=changes, outage=outage)


@retry_on_deadlock
def withdraw(actor: Actor, ids: Sequence[int], reason: str) -> None:
    """Take back all reviewers' changes to these outages. An outage that a reviewer added is deleted."""
    reason, now = _required_reason(reason), timezone.now()
    with _lock_and_update(actor, ids) as outages:
        for outage in outages:
            overrides, edits = outage.overrides.filter(withdrawn_at=None), outage.edits.filter(withdrawn_at=None)
            first = edits.order_by("pk").first()
            if overrides.update(withdrawn_at=now, withdrawn_by=str(actor), withdrawal_reason=reason) or first:
                summary = f"Withdrew the reviewers' changes to an outage of {outage.node.name}."
                record(actor, "outage.withdrawn", summary, reason=reason, outage=outage)
            if first:
                edits.update(withdrawn_at=now)
                _move(outage, first.original_start or outage.start, outage.end)


def update_pinned_outages(actor: Actor, cluster_id: int) -> None:
    """Apply changed patterns now to the outages that a merge or split has placed, so that Undo can return them."""
    pinned = IncidentOutage.objects.filter(pinned=True, outage__cluster=cluster_id).order_by("-pk")
    if ids := list(pinned.values_list("pk", flat=True)[:MAX_OUTAGES_PER_CHANGE]):
        with _lock_and_update(actor, ids):
            pass


@contextmanager
def _lock_and_update(actor: Actor, ids: Sequence[int]) -> Iterator[list[Outage]]:
    """Lock and yield the outages, which may be of several clusters, then derive their nodes' outages again."""
    if not 0 < len(ids) <= MAX_OUTAGES_PER_CHANGE:
        raise ValidationError(f"Choose from 1 to {MAX_OUTAGES_PER_CHANGE:,} outages.")
    chosen = Outage.objects.filter(pk__in=ids).select_related("node", "override").order_by("pk")
    with _changing(actor, set(chosen.values_list("node", flat=True))):
        outages = list(chosen)
        if missing := sorted(set(ids) - {outage.pk for outage in outages}):
            raise ValidationError(f"There is no outage {missing[0]}. It may have merged with another: list them again.")
        yield outages
        for cluster_id, node_ids in map_reduce(outages, attrgetter("cluster_id"), attrgetter("node_id"), set).items():
            derive_outages(cluster_id, sorted(node_ids))
            # An outage that is no longer a fault leaves a merged incident now, so that Undo knows where it was.
            leaving = IncidentOutage.objects.filter(pk__in=ids, pinned=True, outage__cluster=cluster_id)
            if left := set(leaving.exclude(outage__kind=Outage.Kind.FAULT).values_list("incident", flat=True)):
                lock_members(left)
                regroup_incidents(cluster_id, left)


@contextmanager
def _changing(actor: Actor, node_ids: Collection[int]) -> Iterator[None]:
    """Lock the nodes, and record for Undo all that becomes of their outages: one may absorb its neighbours."""
    own = [model.objects.filter(node__among=node_ids) for model in (Outage, OutageEdit)]
    of_outages = [
        model.objects.filter(outage__node__among=node_ids) for model in (Override, IncidentOutage, AuditEntry)
    ]
    with atomic():
        lock_nodes(node_ids)
        with undoable(actor, *own, *of_outages):
            yield


def _move(outage: Outage, start: datetime, end: datetime | None) -> None:
    """Rows are matched to derived outages by their times, so the row is moved first, to keep its id."""
    enqueue("reliability.tasks.group_nodes", outage.cluster_id, [outage.node_id])
    Outage.objects.filter(pk=outage.pk).update(start=start, end=end and max(start, end))


def _nodes(cluster: Cluster, hosts: str) -> list[Node]:
    try:
        names = set(map(node_name, expand_hosts(hosts)))
    except HostListError as error:
        raise ValidationError(f"The nodes cannot be read: {error}.") from None
    if not 0 < len(names) <= MAX_OUTAGES_PER_CHANGE:
        raise ValidationError(f"Name from 1 to {MAX_OUTAGES_PER_CHANGE:,} nodes. For more, import a table of outages.")
    nodes = list(cluster.nodes.filter(name__in=names).order_by("name"))
    if unknown := names - {node.name for node in nodes}:
        problem = f"{cluster.name} has no node {fold_hosts(unknown)[:200]}."
        raise ValidationError(f"{problem} Check the name, or import an inventory that lists it.")
    return nodes


def _required_reason(reason: str) -> str:
    return checked_text(reason, "reason", needed=True)


def _check_past(kind: str, start: datetime, end: datetime | None) -> None:
    latest = timezone.now() + CLOCK_ERROR
    if kind == Outage.Kind.FAULT and start > latest:
        raise ValidationError("A fault cannot begin in the future. Check the time, or let the outage be planned.")
    if kind == Outage.Kind.FAULT and end and end > latest:
        raise ValidationError("A fault cannot end in the future. Give it no end until the node is back.")


def _check_times(start: datetime, end: datetime | None, what: str = "The outage") -> None:
    if end and end < start:
        raise ValidationError(f"{what} would end before it starts. Check both times.")
    if start < EARLIEST or (end or start) > timezone.now() + MAX_PLAN_AHEAD:
        raise ValidationError(f"{what} must lie between {EARLIEST.year} and ten years from now. Check the year.")
