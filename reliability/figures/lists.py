"""The lists of rows behind the figures. Each takes its rows from the FiguresQuery that works out the figure.

A year has tens of thousands of rows, so a list holds only arrays of numbers, and loads the rows that are shown.
"""

from collections.abc import Callable, Iterator, Sequence
from math import fsum
from typing import Any, NamedTuple

import numpy as np
from django.db.models import Q
from more_itertools import chunked
from msgspec import Struct, structs

from attribution.enums import INFRASTRUCTURE
from ingest.models import Attempt
from reliability.figures.columns import Indexes, Numbers, columns_of
from reliability.figures.downtime import OutageRows
from reliability.figures.incidents import KINDS as INCIDENT_KINDS
from reliability.figures.losses import LossReader
from reliability.figures.query import FiguresQuery, summarise_durations
from reliability.figures.rows import (
    CountedIncident,
    DowntimeRow,
    DowntimeTotal,
    DurationTotal,
    GoodputRow,
    GoodputTotal,
    IncidentTotal,
    InterruptionTotal,
    LossRow,
    LossTotal,
    NodeOutage,
    RepairRow,
    RestartRow,
    ReviewRow,
    ReviewTotal,
)
from reliability.figures.scope import stored_name
from reliability.figures.usage import UNEXPLAINED
from reliability.fleet.stragglers import slowdown_incidents
from reliability.metrics.intervals import HOUR, utc_datetime
from reliability.metrics.ledger import LOST_MEASURES, MILLISECONDS_PER_HOUR, Measure, cause_of_loss
from reliability.metrics.rates import mean_time_between
from reliability.metrics.slowdowns import attempt_of, is_slowdown_key, swap_number
from reliability.metrics.timeline import GOODPUT_BUCKETS, Bucket, goodput
from reliability.models import Incident, Outage, Swap, Verdict
from reliability.redaction import redact_incidents
from reliability.runs.swaps import swap_incidents

BATCH_SIZE = 1000
STILL_GROWING = 1e15  # the rank of an outage that is not over, so that it keeps its place from page to page

# The choices of `kind` in the lists that have one.
LOSS_KINDS = tuple(map(str, LOST_MEASURES))
INTERRUPTION_KINDS = {"infrastructure": INFRASTRUCTURE, "unexplained": UNEXPLAINED}


class RowList(NamedTuple):
    """Rows are listed by rank and then by id, the largest first."""

    total: Struct
    ids: Numbers
    ranks: Numbers
    load: Callable[[Indexes], Sequence[Any]]  # the rows at these positions of the arrays

    def order(self) -> Indexes:
        return np.lexsort((self.ids, self.ranks))[::-1]

    def all_rows(self) -> Iterator[Any]:
        for batch in chunked(self.order(), BATCH_SIZE):
            yield from self.load(np.array(batch))


def losses(query: FiguresQuery, kind: str = "", cause: str = "") -> RowList:
    """The costliest first. With a `kind`, only that part of each loss counts."""
    reader = query.losses.where(Q(cause=stored_name(cause)) if cause else Q())
    ids, *parts = reader.columns("attempt_id", *LOSS_KINDS)
    amounts = np.array([part * (kind in ("", name)) for name, part in zip(LOSS_KINDS, parts, strict=True)])
    ids, amounts = ids[amounts.any(axis=0)], amounts[:, amounts.any(axis=0)]
    sums = [fsum(part.tolist()) / MILLISECONDS_PER_HOUR for part in amounts]
    total = LossTotal(len(ids), fsum(sums), *sums)
    return RowList(total, ids, amounts.sum(axis=0), lambda rows: _loss_rows(reader, ids[rows], amounts[:, rows]))


def interruptions(query: FiguresQuery, kind: str) -> RowList:
    """The attempts that a fault stopped, the latest first."""
    reader = query.losses.where(Q(sub_domain__in=INTERRUPTION_KINDS[kind]))
    columns = np.array(reader.columns("interruptions", "attempt_id", "stopped_at", *LOSS_KINDS))
    columns = columns[:, columns[0] > 0]
    ids, runtime = columns[1], query.usage_by()[()].hours(Measure.RUNTIME)
    total = InterruptionTotal(len(ids), runtime, mean_time_between(runtime, len(ids)))
    return RowList(total, ids, columns[2], lambda rows: _loss_rows(reader, ids[rows], columns[3:, rows]))


def restarts(query: FiguresQuery) -> RowList:
    """The slowest first."""
    ids, seconds = columns_of(query.resumptions, "pk", "seconds")

    def load(rows: Indexes) -> list[RestartRow]:
        found = query.resumptions.in_bulk(_integers(ids[rows]))
        attempts = _attempts([one.attempt_id for one in found.values()])
        return [
            RestartRow(
                *attempt.described,
                one.sub_domain,
                cause_of_loss(one.sub_domain, attempt.sub_domain, attempt.cause),
                *(utc_datetime(one.at - one.seconds), utc_datetime(one.at), one.seconds / HOUR),
            )
            for one in filter(None, map(found.get, _integers(ids[rows])))
            for attempt in [attempts[one.attempt_id]]
        ]

    return RowList(_durations(seconds / HOUR), ids, seconds, load)


def repairs(query: FiguresQuery, kind: str) -> RowList:
    """The repairs that `finished` in the window, or those that were `open` at its end. The longest first."""
    found = query.fleet.repair_rows(finished=kind == "finished")

    def load(rows: Indexes) -> list[RepairRow]:
        return [RepairRow(**outage, hours=float(found.hours[row])) for row, outage in _outages(found, rows)]

    return RowList(_durations(found.hours), found.outage, found.hours if kind == "finished" else -found.start, load)


def downtime(query: FiguresQuery, kind: str) -> RowList:
    """The `fault` or the `planned` outages: those that are still adding hours, and then the costliest."""
    found, capacity = query.fleet.downtime_rows(kind), query.fleet.capacity

    def load(rows: Indexes) -> list[DowntimeRow]:
        return [
            DowntimeRow(**outage, hours=float(found.hours[row]), gpu_hours=float(found.gpu_hours[row]))
            for row, outage in _outages(found, rows)
        ]

    total = DowntimeTotal(
        len(found.outage), fsum(found.gpu_hours.tolist()), capacity.gpu_hours.up, capacity.availability
    )
    growing = (found.end > query.now) & (query.window.end > query.now)
    return RowList(total, found.outage, np.where(growing, STILL_GROWING, found.gpu_hours), load)


def incidents(query: FiguresQuery, kind: str = "", cause: str = "") -> RowList:
    """The costliest first."""
    chosen = INCIDENT_KINDS.get(kind, Q()) & (Q(cause=stored_name(cause)) if cause else Q())
    ids, costs = query.incident_costs(chosen)

    def load(rows: Indexes) -> list[CountedIncident]:
        found = Incident.objects.defer("summary", "action").in_bulk(_integers(ids[rows]))
        if query.scope.owners:
            redact_incidents(list(found.values()), Attempt.objects.filter(query.scope.job_filter()))
        return [
            CountedIncident(one.pk, one.title, one.start, one.sub_domain, one.cause, one.is_failure, float(costs[row]))
            for row in rows
            if (one := found.get(int(ids[row])))
        ]

    exposure = query.exposure if kind == "failures" else None
    total = IncidentTotal(len(ids), fsum(costs.tolist()), exposure, mean_time_between(exposure or 0, len(ids)))
    return RowList(total, ids, costs, load)


def goodput_by_owner(query: FiguresQuery) -> RowList:
    """One row for each account and user, since only the rollups can sum a year of training in time. Largest first."""
    hours = {
        owner: {bucket: totals.hours(bucket) for bucket in GOODPUT_BUCKETS}
        for owner, totals in sorted(query.usage_by("account", "user").items())
    }
    found = [
        GoodputRow(**_training_time(own), account=account, user=user)
        for (account, user), own in hours.items()
        if any(own.values())
    ]
    sums = {bucket: fsum(own[bucket] for own in hours.values()) for bucket in GOODPUT_BUCKETS}
    sizes = np.array([row.productive + row.checkpoint + row.lost_work + row.recovery for row in found])
    total = GoodputTotal(**_training_time(sums), count=len(found))
    return RowList(total, np.arange(len(found), dtype=float), sizes, lambda rows: [found[row] for row in rows])


def reviews(query: FiguresQuery, kind: str = "") -> RowList:
    """The `confirmed` verdicts, the `corrected` ones, or both. The latest first."""
    found = [one for one in query.reviews if kind in ("", "confirmed" if one.confirmed else "corrected")]

    def load(rows: Indexes) -> list[ReviewRow]:
        attempts = _attempts([found[row].attempt for row in rows])
        return [
            ReviewRow(**structs.asdict(one), job=attempt.job, sub_domain=attempt.sub_domain, cause=attempt.cause)
            for one in (found[row] for row in rows)
            for attempt in [attempts[one.attempt]]
        ]

    confirmed = sum(one.confirmed for one in found)
    ids, times = np.array([one.attempt for one in found], float), np.array([one.ended.timestamp() for one in found])
    return RowList(ReviewTotal(len(found), confirmed, len(found) - confirmed), ids, times, load)


class _AttemptFacts(NamedTuple):
    pk: int
    job: str = ""
    name: str = ""
    user: str = ""
    account: str = ""
    gpus: int | None = None
    incident: int | None = None
    sub_domain: str = ""  # this and the cause are its verdict's
    cause: str = ""

    @property
    def described(self) -> tuple[int, str, str, str, str, int | None, int | None]:
        return self[:7]


def _attempts(ids: Sequence[int]) -> dict[int, _AttemptFacts]:
    """An attempt that was deleted a moment ago still counts in the figures, so it gets an empty row."""
    verdict = ("verdict__grouping__incident", "verdict__sub_domain", "verdict__cause")
    rows = Attempt.objects.filter(pk__among=ids).values_list("pk", "job", "name", "user", "account", "gpus", *verdict)
    return {pk: _AttemptFacts(pk) for pk in ids} | {row[0]: _AttemptFacts(*row) for row in rows}


def _loss_rows(reader: LossReader, ids: Numbers, amounts: Numbers) -> list[LossRow]:
    keys = _integers(ids)
    attempts, entries = _attempts(list(map(attempt_of, keys))), reader.entries.in_bulk(keys)
    # A slowdown has its own incident, which a time limit's loss is no part of.
    incidents = dict.fromkeys(Verdict.objects.filter(pk__among=keys, is_slowdown=True).values_list("pk", flat=True))
    slowed = slowdown_incidents([attempt_of(key) for key in keys if is_slowdown_key(key)])
    incidents |= {key: slowed.get(attempt_of(key)) for key in keys if is_slowdown_key(key)}
    if swapped := [key for key in keys if swap_number(key)]:
        incidents |= dict.fromkeys(swapped) | swap_incidents(
            Swap.objects.filter(attempt__among=set(map(attempt_of, swapped)))
        )
    attempts |= {key: attempts[attempt_of(key)]._replace(incident=incident) for key, incident in incidents.items()}
    return [
        LossRow(
            *attempts[pk].described, entry.sub_domain, entry.cause, utc_datetime(entry.stopped_at), sum(hours), *hours
        )
        for pk, hours in zip(keys, (amounts.T / MILLISECONDS_PER_HOUR).tolist(), strict=True)
        if (entry := entries.get(pk))
    ]


def _outages(found: OutageRows, rows: Indexes) -> list[tuple[int, dict[str, Any]]]:
    """Each position with the fields of its NodeOutage."""
    fields = ("pk", "node__name", "node", "grouping__incident", "reason", "start", "end")
    ids = _integers(found.outage[rows])
    stored = {row[0]: row for row in Outage.objects.filter(pk__among=ids).values_list(*fields)}
    return [
        (row, dict(zip(NodeOutage.__struct_fields__, stored[pk], strict=True)))
        for row, pk in zip(rows.tolist(), ids, strict=True)
        if pk in stored
    ]


def _training_time(hours: dict[Bucket, float]) -> dict[str, Any]:
    return {"goodput": goodput(hours), **{bucket.value: amount for bucket, amount in hours.items()}}


def _durations(hours: Numbers) -> DurationTotal:
    summary = summarise_durations(hours.tolist())
    longest = float(hours.max()) if len(hours) else None
    return DurationTotal(summary.count, summary.mean_hours, summary.median_hours, summary.p90_hours, longest)


def _integers(ids: Numbers) -> list[int]:
    return list(map(int, ids.tolist()))
