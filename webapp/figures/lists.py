"""The lists of rows behind the figures, as their pages and calls offer them: names, filters, totals and columns."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime, tzinfo
from functools import cache
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.http import QueryDict
from django.urls import reverse
from msgspec import Struct

from attribution.titles import sub_domain_name
from reliability.causes import verdict_title
from reliability.figures import lists, rows
from reliability.figures.query import FiguresQuery
from reliability.figures.scope import FiguresScope
from reliability.metrics.timeline import GOODPUT_BUCKETS
from webapp.figures.headlines import BUCKET_NAMES, ESTIMATED_LOSS, LOSS_PARTS
from webapp.figures.numbers import availability, format_hours, number, percent, time_name
from webapp.figures.parameters import FigureLinks
from webapp.figures.tables import Cell, FigureTable

ESTIMATED = "Estimated loss"


class ListTotal(NamedTuple):
    field: str
    label: str
    write: Callable[[Any], str]
    kinds: Sequence[str] | None = None  # it is shown only for these


class RowWriter:
    """Writes the cells of each kind of row, by their columns' titles."""

    def __init__(self, links: FigureLinks, zone: tzinfo) -> None:
        self._links, self._zone, self._verdict = links, zone, cache(verdict_title)

    def loss(self, row: rows.LossRow) -> dict[str, Cell]:
        parts = {"Lost work": row.lost_work, "Recovery": row.recovery, ESTIMATED: row.estimated}
        amounts = {name: Cell(number(hours) if hours else "") for name, hours in parts.items()}
        return self._attempt(row, row.stopped_at) | amounts | {"GPU-hours lost": Cell(number(row.gpu_hours))}

    def restart(self, row: rows.RestartRow) -> dict[str, Cell]:
        times = {"Training resumed": self._time(row.resumed_at), "Time to resume": Cell(format_hours(row.hours))}
        return self._attempt(row, row.stopped_at, "Last training step") | times

    def repair(self, row: rows.RepairRow) -> dict[str, Cell]:
        return self._outage(row) | {"Time out of service": Cell(format_hours(row.hours))}

    def downtime(self, row: rows.DowntimeRow) -> dict[str, Cell]:
        amounts = {"Time down in this period": format_hours(row.hours), "GPU-hours": number(row.gpu_hours)}
        return self._outage(row) | {name: Cell(text) for name, text in amounts.items()}

    def incident(self, row: rows.CountedIncident) -> dict[str, Cell]:
        return {
            "Incident": Cell(f"#{row.incident} {row.title}", reverse("incident", args=[row.incident])),
            "Cause": Cell(self._verdict(row.sub_domain, row.cause)),
            "Began": self._time(row.start),
            "Counts as a failure": Cell("Yes" if row.is_failure else "No"),
            "GPU-hours lost": Cell(number(row.gpu_hours_lost)),
        }

    def training(self, row: rows.GoodputRow) -> dict[str, Cell]:
        runs = self._links.only(account=row.account, user=row.user).page("runs")
        return {
            "User": Cell(row.user or "No user"),
            "Account": Cell(row.account or "No account"),
            "Runs": Cell("See the runs", runs),
            **{BUCKET_NAMES[bucket]: Cell(number(getattr(row, bucket))) for bucket in GOODPUT_BUCKETS},
            "Goodput": Cell(percent(row.goodput)),
        }

    def review(self, row: rows.ReviewRow) -> dict[str, Cell]:
        return {
            "Job": Cell(row.job, reverse("job", args=[row.attempt])),
            "Incident": _incident(row.incident),
            "Firstfault's diagnosis": Cell(sub_domain_name(row.diagnosed)),
            "The reviewer's verdict": Cell(self._verdict(row.sub_domain, row.cause)),
            "Job ended": self._time(row.ended),
            "Result": Cell("Confirmed" if row.confirmed else "Overridden"),
        }

    def _attempt(self, row: rows.StoppedAttempt, stopped_at: datetime, when: str = "Interrupted") -> dict[str, Cell]:
        return {
            "Job": Cell(f"{row.job} {row.name}".strip() or "Deleted job", reverse("job", args=[row.attempt])),
            "User and account": Cell(" · ".join(filter(None, [row.user, row.account]))),
            "Cause": Cell(self._verdict(row.sub_domain, row.cause)),
            "Incident": _incident(row.incident),
            when: self._time(stopped_at),
            "GPUs": Cell(number(row.gpus)),
        }

    def _outage(self, row: rows.NodeOutage) -> dict[str, Cell]:
        return {
            "Node": Cell(row.node, reverse("node", args=[row.node_id])),
            "Outage": Cell(row.reason or "No reason given", reverse("outage", args=[row.outage])),
            "Incident": _incident(row.incident),
            "Went out of service": self._time(row.start),
            "Back in service": self._time(row.end) if row.end else Cell("Not yet"),
        }

    def _time(self, time: datetime) -> Cell:
        return Cell(time_name(time, self._zone))


def _incident(pk: int | None) -> Cell:
    return Cell(f"#{pk}", reverse("incident", args=[pk])) if pk else Cell("")


class FigureList(NamedTuple):
    name: str  # in addresses
    title: str
    meaning: str
    empty: str
    read: Callable[..., lists.RowList]
    row: type[Struct]
    total: type[Struct]
    totals: Sequence[ListTotal]
    write: Callable[[RowWriter, Any], dict[str, Cell]]
    words: int  # this many leading columns hold words
    kinds: Mapping[str, str] = {}  # the label of each value of `kind`; the first is the default
    has_causes: bool = False
    about: str = ""  # "nodes" or "jobs", if it has no rows for a scope of the other sort

    def fits(self, scope: FiguresScope) -> bool:
        return {"nodes": scope.covers_nodes, "jobs": not scope.has_place}.get(self.about, True)

    def filters_in(self, query: QueryDict) -> dict[str, str]:
        """The list's own filters. Raises ValidationError."""
        filters = {"cause": query.get("cause", "")} if self.has_causes else {}
        if "\0" in filters.get("cause", ""):
            raise ValidationError("`cause`: Null characters are not allowed.")
        if self.kinds:
            filters["kind"] = query.get("kind") or next(iter(self.kinds))
            if filters["kind"] not in self.kinds:
                raise ValidationError(f"`kind`: It is one of {', '.join(filter(None, self.kinds))}.")
        return filters

    def rows_of(self, query: FiguresQuery, filters: Mapping[str, str]) -> lists.RowList:
        """Raises ValidationError."""
        if not self.fits(query.scope):
            other = "account, user, partition or job size" if self.about == "nodes" else "rack or block"
            raise ValidationError(f"This list is about {self.about}, so it cannot be narrowed to one {other}.")
        return self.read(query, **filters)

    def table(self, shown: Sequence[Struct], writer: RowWriter) -> FigureTable:
        cells = [self.write(writer, row) for row in shown]
        return FigureTable(list(cells[0]) if cells else [], [list(row.values()) for row in cells], words=self.words)


def _count(label: str) -> ListTotal:
    return ListTotal("count", label, "{:,}".format)


def _durations(of: str) -> list[ListTotal]:
    return [
        _count(of),
        ListTotal("mean_hours", "Mean", format_hours),
        ListTotal("median_hours", "Median", format_hours),
        ListTotal("p90_hours", "90% took at most", format_hours),
        ListTotal("longest_hours", "Longest", format_hours),
    ]


LISTS = [
    FigureList(
        name="losses",
        title="Losses",
        meaning="What each interrupted or slowed job lost in this period, in GPU-hours, the costliest first. "
        f"Time limits and preemptions count too. {LOSS_PARTS} {ESTIMATED_LOSS}",
        empty="No job is known to have lost work here. Losses appear once the records of failed or preempted jobs, or "
        "jobs' output with their training steps, are imported.",
        read=lists.losses,
        row=rows.LossRow,
        total=rows.LossTotal,
        totals=[
            ListTotal("gpu_hours", "GPU-hours lost", number),
            ListTotal("lost_work", "Of that, lost work", number, [""]),
            ListTotal("recovery", "Of that, recovery", number, [""]),
            ListTotal("estimated", "Of that, estimated", number, [""]),
            _count("Job attempts"),
        ],
        write=RowWriter.loss,
        words=4,
        kinds={"": "All losses", "lost_work": "Lost work", "recovery": "Recovery", "estimated": ESTIMATED},
        has_causes=True,
    ),
    FigureList(
        name="goodput",
        title="Training time",
        meaning="Where each user's training time went in this period, in GPU-hours. Goodput is productive training "
        f"divided by the sum of all four parts. Only jobs that log their training steps can be measured. {LOSS_PARTS}",
        empty="No job logged its training steps here. Import jobs' output together with their records.",
        read=lists.goodput_by_owner,
        row=rows.GoodputRow,
        total=rows.GoodputTotal,
        totals=[
            ListTotal("goodput", "Goodput", percent),
            *(ListTotal(bucket, f"{BUCKET_NAMES[bucket]}, GPU-hours", number) for bucket in GOODPUT_BUCKETS),
        ],
        write=RowWriter.training,
        words=3,
        about="jobs",
    ),
    FigureList(
        name="incidents",
        title="Failures and incidents",
        meaning="The incidents that began in this period and were not dismissed, the costliest first. An incident's "
        "cost is all that its jobs lost and all its nodes' downtime, also after the period; when only some jobs are "
        "chosen, it is what those jobs lost. A failure is an incident that hardware, the network, storage or system "
        "software caused, or that took a node out of service. MTBF divides the GPU-hours in service by the failures.",
        empty="No such incident began in this period. Incidents appear as failed jobs, system logs and outages are "
        "imported.",
        read=lists.incidents,
        row=rows.CountedIncident,
        total=rows.IncidentTotal,
        totals=[
            _count("Incidents"),
            ListTotal("gpu_hours_lost", "GPU-hours lost", number),
            ListTotal("exposure_gpu_hours", "GPU-hours in service", number, ["failures"]),
            ListTotal("mtbf_gpu_hours", "MTBF in GPU-hours", number, ["failures"]),
        ],
        write=RowWriter.incident,
        words=2,
        kinds={"": "All incidents", "failures": "Failures", "unexplained": "Not counted as failures: cause unclear"},
        has_causes=True,
    ),
    FigureList(
        name="interruptions",
        title="Interruptions",
        meaning="The job attempts that a fault stopped in this period, the latest first. Infrastructure is hardware, "
        "the network, storage and system software. The mean time to failure is the run time of all jobs that pass the "
        "filters, interrupted or not, divided by the interruptions.",
        empty="No such fault stopped a job in this period, as far as the imported job records and logs show.",
        read=lists.interruptions,
        row=rows.LossRow,
        total=rows.InterruptionTotal,
        totals=[
            _count("Interruptions"),
            ListTotal("runtime_hours", "Run time of all jobs", format_hours),
            ListTotal("hours_to_failure", "A job's mean time to failure", format_hours),
        ],
        write=RowWriter.loss,
        words=4,
        kinds={"infrastructure": "By infrastructure", "unexplained": "Cause unclear"},
        about="jobs",
    ),
    FigureList(
        name="restarts",
        title="Restarts",
        meaning="Each time that an interrupted run resumed training in this period, the slowest first. The time to "
        "resume runs from its last step before the interruption to its first step after it.",
        empty="No interrupted run was seen to restart here. Import the output of jobs that log their training steps.",
        read=lists.restarts,
        row=rows.RestartRow,
        total=rows.DurationTotal,
        totals=_durations("Restarts"),
        write=RowWriter.restart,
        words=4,
    ),
    FigureList(
        name="repairs",
        title="Repairs",
        meaning="A repair lasts from when a fault takes a node out of service until the node is back. It counts, "
        "whole, in the period in which it ends, and MTTR is the mean. A repair that was still under way shows how long "
        "it had lasted at the end of the period. The longest come first.",
        empty="There is no such repair in this period. Repairs come from node states or a table of outages, once "
        "imported.",
        read=lists.repairs,
        row=rows.RepairRow,
        total=rows.DurationTotal,
        totals=_durations("Repairs"),
        write=RowWriter.repair,
        words=3,
        kinds={"finished": "Finished in this period", "open": "Still under way at its end"},
        about="nodes",
    ),
    FigureList(
        name="downtime",
        title="Downtime",
        meaning="The part of each outage that falls in this period, times its node's GPUs. Outages that are not over "
        "come first, and then the costliest. Availability is the GPU-hours up, divided by those and the GPU-hours down "
        "with a fault. Planned downtime counts neither for it nor against it.",
        empty="No node had such an outage in this period. Downtime needs a node inventory, and node states or a table "
        "of outages.",
        read=lists.downtime,
        row=rows.DowntimeRow,
        total=rows.DowntimeTotal,
        totals=[
            ListTotal("gpu_hours", "GPU-hours down", number),
            ListTotal("up_gpu_hours", "GPU-hours up", number, ["fault"]),
            ListTotal("availability", "Availability", availability, ["fault"]),
            _count("Outages"),
        ],
        write=RowWriter.downtime,
        words=3,
        kinds={"fault": "Down with a fault", "planned": "Planned downtime"},
        about="nodes",
    ),
    FigureList(
        name="reviews",
        title="Reviews",
        meaning="The diagnoses that a reviewer confirmed or overrode, for jobs that ended in this period, the latest "
        "first. An incident counts once, and as overridden if the diagnosis of any of its jobs was. Filters go by "
        "Firstfault's diagnosis, not by the reviewer's verdict.",
        empty="Nobody has reviewed such a diagnosis. A reviewer does so on the page of a job or an incident.",
        read=lists.reviews,
        row=rows.ReviewRow,
        total=rows.ReviewTotal,
        totals=[
            _count("Reviews"),
            ListTotal("confirmed", "Confirmed", "{:,}".format, [""]),
            ListTotal("corrected", "Overridden", "{:,}".format, [""]),
        ],
        write=RowWriter.review,
        words=6,
        kinds={"": "All reviews", "confirmed": "Confirmed", "corrected": "Overridden"},
    ),
]
