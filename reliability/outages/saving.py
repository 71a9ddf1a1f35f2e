"""Writing derived outages over the rows that stand for them, so that ids, overrides and incidents last."""

from collections.abc import Sequence
from operator import attrgetter

from attribution.enums import SubDomain
from attribution.masking import sanitize
from ingest.bulk import insert_rows, new_ids, update_rows
from ingest.models import ServicePeriod
from ingest.outbox.entries import enqueue
from reliability.models import AuditEntry, Outage, OutageEdit, Override
from reliability.models.outages import CLOCK_ERROR
from reliability.outages.spans import NEVER, Span

DERIVED = ["start", "end", "reason", "gpus", "recorded_kind", "basis", "origins", "edited", "sub_domain", "cause"]
MOST_GPUS = 2**31 - 1


class Saving:
    """Gathers the changes to a batch of nodes."""

    def __init__(self, cluster_id: int) -> None:
        self._cluster_id = cluster_id
        self._new: list[Outage] = []
        self._kept: list[Outage] = []
        self._changed: dict[int, Outage] = {}
        self._gone: list[tuple[Outage, Outage | None]] = []  # each with the outage that absorbed it

    def match(self, node: int, spans: Sequence[Span], rows: Sequence[Outage], spells: Sequence[ServicePeriod]) -> None:
        """A span takes the row that starts with it, else the oldest that it overlaps, by choice of its own kind."""
        wanted = [self._outage(node, span, spells) for span in spans]
        by_start = {(row.start, row.recorded_kind): row for row in reversed(rows)}
        exact = [by_start.pop((outage.start, outage.recorded_kind), None) for outage in wanted]
        taken = {row.pk for row in exact if row}
        free, standing = [row for row in rows if row.pk not in taken], []
        for outage, row in zip(wanted, exact, strict=True):
            if row is None and (meeting := [other for other in free if _meet(other, outage)]):
                row = min(meeting, key=lambda other: (other.recorded_kind != outage.recorded_kind, other.pk))
                free.remove(row)
            standing.append(self._update(row, outage) if row else self._add(outage))
        for row in free:
            self._gone.append((row, next((heir for heir in standing if _meet(heir, row)), None)))

    def save(self) -> None:
        for outage, pk in zip(self._new, new_ids(Outage, len(self._new)), strict=True):
            outage.pk = pk
        columns = ("id", "cluster_id", "node_id", "kind", *DERIVED)
        insert_rows(Outage, columns, map(attrgetter(*columns), self._new))
        for row, heir in self._gone:
            for model in (Override, OutageEdit, AuditEntry) if heir else ():
                model.objects.filter(outage=row).update(outage=heir)
        if gone := [row for row, _ in self._gone]:
            Outage.objects.filter(pk__among=[row.pk for row in gone]).delete()
        self._apply_overrides()
        changed, fields = self._changed.values(), ("kind", "override_id", *DERIVED)
        update_rows(Outage, fields, map(attrgetter("pk", *fields), changed))
        enqueue(
            "reliability.tasks.group_nodes", self._cluster_id, {row.node_id for row in (*self._new, *changed, *gone)}
        )

    def _apply_overrides(self) -> None:
        rows = [*self._kept, *self._new]
        overrides = Override.objects.filter(outage__among=[row.pk for row in rows], withdrawn_at=None)
        standing = {override.outage_id: override for override in overrides.order_by("pk")}
        for row in rows:
            override = standing.get(row.pk)
            ruled = (override.pk, _kind_by(override, row)) if override else (None, row.recorded_kind)
            if (row.override_id, row.kind) != ruled:
                row.override_id, row.kind = ruled
                self._changed[row.pk] = row

    def _outage(self, node: int, span: Span, spells: Sequence[ServicePeriod]) -> Outage:
        begun = [spell for spell in spells if not spell.start or spell.start <= span.start]
        spell = max(begun or spells, key=lambda spell: spell.end or NEVER, default=None)
        blamed = span.judged.kind == Outage.Kind.FAULT and span.judged.sub_domain
        return Outage(
            cluster_id=self._cluster_id,
            node_id=node,
            start=span.start,
            end=None if span.end == NEVER else span.end,
            reason=sanitize("; ".join(span.reasons)),
            gpus=min(spell.gpus, MOST_GPUS) if spell and spell.gpus is not None else None,
            recorded_kind=span.judged.kind,
            kind=span.judged.kind,
            basis=span.judged.basis,
            origins=sorted(span.origins),
            edited=span.edited,
            sub_domain=blamed or SubDomain.UNATTRIBUTED,
            cause=span.judged.cause if blamed else "",
        )

    def _add(self, outage: Outage) -> Outage:
        self._new.append(outage)
        return outage

    def _update(self, row: Outage, wanted: Outage) -> Outage:
        self._kept.append(row)
        if any(getattr(row, field) != getattr(wanted, field) for field in DERIVED):
            self._changed[row.pk] = row
            for field in DERIVED:
                setattr(row, field, getattr(wanted, field))
        return row


def _kind_by(override: Override, row: Outage) -> str:
    """Nobody knows of a fault before it has begun."""
    foretold = override.kind == Outage.Kind.FAULT and row.start > override.created_at + CLOCK_ERROR
    return row.recorded_kind if foretold else override.kind or row.recorded_kind


def _meet(one: Outage, other: Outage) -> bool:
    return one.start == other.start or (one.start < (other.end or NEVER) and other.start < (one.end or NEVER))
