"""One node in one period: its incidents, outages, events and jobs, and whether it was at fault or merely there."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from django.db.models import Exists, Max, OuterRef, Q
from django.utils import timezone
from msgspec import Struct, field

from attribution.masking import sanitize
from attribution.ruleset import RuleSet
from attribution.words import Outcome
from ingest.models import Allocation, Attempt, Node
from reliability.fleet.events import SeenOnNode, events_of
from reliability.models import Incident, NodeFault, Outage, Verdict

USUAL_PERIOD = timedelta(weeks=5)
MOST_LISTED = 1000
EARLIEST, LATEST = datetime(1990, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)  # of a period
HOUR = timedelta(hours=1)


class NodePart(StrEnum):
    AT_FAULT = "at_fault"
    SHARED = "shared"  # it was struck, with others, by a fault of a block, a switch or a server
    CLEARED = "cleared"  # a reviewer dismissed its fault as a false alarm
    IN_JOB = "in_job"


class IncidentOnNode(Struct):
    id: int
    part: NodePart
    start: datetime
    title: str
    sub_domain: str
    status: str
    dismissed: bool
    fix: str
    gpu_hours_lost: float


class JobOnNode(Struct):
    id: int  # the attempt's
    part: NodePart
    job: str
    name: str
    start: datetime
    end: datetime | None
    outcome: str
    sub_domain: str
    overridden: bool
    incident: int | None


class OutageOnNode(Struct):
    id: int
    start: datetime
    end: datetime | None
    kind: str
    reason: str
    incident: int | None


class NodeHistory(Struct):
    """Each list is newest first."""

    start: datetime = field(name="from")
    end: datetime = field(name="to")
    incidents: list[IncidentOnNode]
    outages: list[OutageOnNode]
    events: list[SeenOnNode]
    jobs: list[JobOnNode]
    hours_down: float  # in fault outages
    complete: bool  # False: the oldest of some list were left out. Ask for a shorter period.


def usual_end(node: Node) -> datetime:
    """Now, unless all that is known of the node is older: then just after the last of it."""
    now = timezone.now()
    outages = node.outages.filter(start__lte=now).aggregate(start=Max("start"), end=Max("end"))
    fault, job = node.faults.aggregate(at=Max("end"))["at"], node.attempts.aggregate(at=Max("when"))["at"]
    last: datetime | None = max(filter(None, [*outages.values(), fault, job]), default=None)
    return last + timedelta(days=1) if last and last < now - USUAL_PERIOD / 2 else now


def history_of(node: Node, start: datetime, end: datetime, rules: RuleSet) -> NodeHistory:
    names = list(Node.objects.filter(cluster_id=node.cluster_id, stem=node.stem).values_list("pk", flat=True))
    jobs = _jobs(names, start, end)
    in_period = Outage.objects.filter(Q(end=None) | Q(end__gte=start), node__in=names, start__lt=end)
    rows = in_period.order_by("-start").values_list("pk", "start", "end", "kind", "reason", "incident")
    outages = [OutageOnNode(*row) for row in rows[:MOST_LISTED]]
    events, cut = events_of(node, start, end, rules)
    for event in events:
        event.idle = not any(job.start <= event.time <= (job.end or end) for job in jobs)
    until = min(end, timezone.now())
    down = (min(one.end or until, until) - max(one.start, start) for one in outages if one.kind == Outage.Kind.FAULT)
    return NodeHistory(
        start=start,
        end=end,
        incidents=_incidents(names, start, end, jobs, outages),
        outages=outages,
        events=events,
        jobs=jobs,
        hours_down=sum(max(span / HOUR, 0) for span in down),
        complete=not cut and max(len(jobs), len(outages)) < MOST_LISTED,
    )


def _jobs(names: Sequence[int], start: datetime, end: datetime) -> list[JobOnNode]:
    ran = Allocation.objects.filter(node__in=names).values("attempt")
    blamed = Verdict.at_fault.through.objects.filter(node__in=names)
    attempts = Attempt.objects.filter(pk__in=ran.union(blamed.values("verdict")))
    attempts = attempts.filter(Q(when__gte=start) | Q(outcome=Outcome.RUNNING), Q(start__lt=end) | Q(when__lt=end))
    rows = attempts.annotate(blamed=Exists(blamed.filter(verdict=OuterRef("pk")))).order_by("-when", "-pk")
    return [
        JobOnNode(
            id=row.pk,
            part=NodePart.AT_FAULT if row.blamed else NodePart.IN_JOB,
            job=sanitize(row.job),
            name=sanitize(row.name),
            start=row.start or row.when,
            end=None if row.outcome == Outcome.RUNNING else row.when,
            outcome=row.outcome,
            sub_domain=row.verdict__sub_domain or "none",
            overridden=bool(row.verdict__overridden),
            incident=row.verdict__incident,
        )
        for row in rows.values_list(
            *("pk", "blamed", "job", "name", "start", "when", "outcome"),
            *("verdict__sub_domain", "verdict__overridden", "verdict__incident"),
            named=True,
        )[:MOST_LISTED]
    ]


def _incidents(
    names: Sequence[int], start: datetime, end: datetime, jobs: Sequence[JobOnNode], outages: Sequence[OutageOnNode]
) -> list[IncidentOnNode]:
    faults = NodeFault.objects.filter(node__in=names, end__gte=start, start__lt=end)
    struck = {*faults.values_list("incident", flat=True)[:MOST_LISTED], *(outage.incident for outage in outages)}
    ids = list(filter(None, {*struck, *(job.incident for job in jobs)}))
    blamed = set(
        Incident.nodes.through.objects.filter(incident__in=ids, node__in=names).values_list("incident", flat=True)
    )

    def part(incident: Incident) -> NodePart:
        if incident.pk in blamed:
            return NodePart.CLEARED if incident.dismissed else NodePart.AT_FAULT
        return NodePart.SHARED if incident.pk in struck else NodePart.IN_JOB

    return [
        IncidentOnNode(
            id=each.pk,
            part=part(each),
            start=each.start,
            title=each.title,
            sub_domain=each.sub_domain,
            status=each.status,
            dismissed=each.dismissed,
            fix=each.fix,
            gpu_hours_lost=each.gpu_hours_lost,
        )
        for each in Incident.objects.live().filter(pk__in=ids).order_by("-start", "-pk")
    ]
