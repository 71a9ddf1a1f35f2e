"""Records what a reviewer's change does to rows, so that `reliability.review.undo` can put them back."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from django.db.models import Model, QuerySet
from more_itertools import map_reduce

from ingest.outbox.claims import atomic
from reliability.audit import Actor, current_change
from reliability.incidents.assignment import MEMBER_MODELS
from reliability.models import AuditEntry, Change, Incident, Note, Outage, OutageEdit, Override, ReasonPattern
from reliability.models.changes import OverrideOrigin
from reliability.models.outages import PATTERN_FIELDS

Values = dict[str, Any]  # by column, as JSON holds them
Columns = tuple[str, ...]

# The columns of a group make sense only together, so they are compared and put back as one.
HANDLING: tuple[Columns, ...] = (
    *(("status", "dismissed", "resolved_at", "auto_resolution"), ("follow_up", "follow_up_done")),
    *(("assignee_id",), ("ticket",), ("fix",)),
)
TRACKED: Mapping[type[Model], tuple[Columns, ...]] = {
    Incident: (*HANDLING, ("merged_into_id",)),
    **dict.fromkeys(MEMBER_MODELS.values(), (("incident_id", "pinned"),)),
    Note: (("incident_id",),),
    OverrideOrigin: (("incident_id",),),
    AuditEntry: (("incident_id", "revision"), ("outage_id",)),
    Outage: (("start",), ("end",)),
    Override: (("outage_id",), ("withdrawn_at", "withdrawn_by", "withdrawal_reason")),
    OutageEdit: (("outage_id",), ("withdrawn_at",)),
    ReasonPattern: (PATTERN_FIELDS,),
}
# The rows that reviewers add, with the columns that show whether one still stands as it was added.
ADDED: Mapping[type[Model], Columns] = {
    Override: ("withdrawn_at",),
    OutageEdit: ("withdrawn_at",),
    ReasonPattern: PATTERN_FIELDS,
}
_MODELS = {model.__name__: model for model in TRACKED}


class Row(NamedTuple):
    model: type[Model]
    pk: int


class Step(NamedTuple):
    """What became of one group of columns. An added row has no `before`, and a deleted one no `after`."""

    row: Row
    before: Values | None
    after: Values | None


@contextmanager
def undoable(actor: Actor, *watched: QuerySet[Any]) -> Iterator[Change]:
    """Record what the block does to these rows, which the caller has locked. Inside another block, it joins that one.

    A change that turns out to have no steps is not kept.
    """
    outer = current_change.get()
    with atomic():
        change = outer or Change.objects.create(actor=str(actor))
        before, token = _read(watched), current_change.set(change)
        try:
            yield change
        finally:
            current_change.reset(token)
        after = values_of(before) | _read(rows for rows in watched if rows.model in ADDED)
        change.steps += [[row.model.__name__, row.pk, *values] for row, *values in _differences(before, after)]
        if not outer and change.steps:
            change.save()
        elif not outer:
            change.delete()


def steps_of(change: Change) -> list[Step]:
    return [Step(Row(_MODELS[name], pk), before, after) for name, pk, before, after in change.steps]


def values_of(rows: Iterable[Row]) -> dict[Row, Values]:
    """The present values of those rows that still exist."""
    return _read(select(rows))


def select(rows: Iterable[Row]) -> list[QuerySet[Any]]:
    ids = map_reduce(rows, attrgetter("model"), attrgetter("pk"))
    return [model._default_manager.filter(pk__among=own) for model, own in ids.items()]


def update(rows: Iterable[Row], **values: Any) -> None:
    for own in select(rows):
        own.update(**values)


def only(values: Values, columns: Iterable[str]) -> Values:
    return {name: values[name] for name in columns}


def _read(querysets: Iterable[QuerySet[Any]]) -> dict[Row, Values]:
    return {
        Row(rows.model, values[rows.model._meta.pk.attname]): msgspec.to_builtins(values)
        for rows in querysets
        for values in rows.values()
    }


def _differences(before: Mapping[Row, Values], after: Mapping[Row, Values]) -> Iterator[Step]:
    for row in {**before, **after}:
        if row not in after:
            yield Step(row, before[row], None)
        elif row not in before:
            yield Step(row, None, only(after[row], ADDED[row.model]))
        else:
            steps = (Step(row, only(before[row], group), only(after[row], group)) for group in TRACKED[row.model])
            yield from (step for step in steps if step.before != step.after)
