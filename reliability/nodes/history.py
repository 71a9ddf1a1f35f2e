"""One node's incidents, outages, events and jobs in a period, and whether the node was at fault in each."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from enum import StrEnum

from django.db.models import Exists, F, Max, OuterRef, Q, QuerySet
from django.utils import timezone
from msgspec import Struct, field

from attribution.enums import Outcome, SubDomain
from attribution.extract.log_lines import parse_node_line
from attribution.masking import sanitize
from attribution.rule_schema import Trait
from attribution.ruleset import RuleSet
from ingest.days import DayRange
from ingest.models import Allocation, Attempt, CitedFile, Node, NodeEvent
from ingest.models.nodes import overlapping
from ingest.readers.health.check import PASSED
from ingest.readers.results import FileKind
from reliability.fleet.check_faults import ComparedCheck, listed_checks, slow_sub_domain, slow_title
from reliability.fleet.slow_checks import Standing
from reliability.fleet.stragglers import SlowedJob, slowed_jobs
from reliability.incidents.faults import event_times
from reliability.models import CheckResult, Incident, NodeFault, Outage, Verdict
from reliability.models.incidents import SLOW_CHECK, SLOW_RANK

MAX_EVENTS = 2000
REPEAT_WINDOW = timedelta(hours=1)
ZONE_MARGIN = timedelta(days=1)  # an event's day is stored as the log wrote it, in any time zone
MAX_TEXT_LENGTH = 500

DEFAULT_PERIOD = timedelta(weeks=5)
MAX_LISTED = 1000
EARLIEST, LATEST = datetime(1990, 1, 1, tzinfo=UTC), datetime(2200, 1, 1, tzinfo=UTC)  # the bounds of any period
HOUR = timedelta(hours=1)


class EventOnNode(Struct):
    """An event in a node's evidence. Repeats of a symptom within an hour of each other are one event."""

    time: datetime
    last_time: datetime
    count: int
    symptom: str
    title: str
    sub_domain: str  # `none` for a check that passed, and for what is no sign of a fault
    text: str
    health_check: bool
    log: int
    line: int | None
    passed: bool = False  # a health check that found nothing
    idle: bool = False  # no job is known to have held the node


class NodeInvolvement(StrEnum):
    AT_FAULT = "at_fault"
    SHARED = "shared"  # a fault of a block, a switch or a server hit this node among others
    CLEARED = "cleared"  # a reviewer dismissed its fault as a false alarm
    SLOW = "slow"  # one of its ranks held a job up, but may only have had more work
    SWAPPED = "swapped"  # a spare replaced one of its ranks, perhaps by the job's own fault
    IN_JOB = "in_job"


class IncidentOnNode(Struct):
    id: int
    part: NodeInvolvement
    start: datetime
    title: str
    sub_domain: str
    status: str
    dismissed: bool
    fix: str
    gpu_hours_lost: float


class JobOnNode(Struct):
    id: int  # the attempt's id
    part: NodeInvolvement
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
    hours_down: float = 0  # the part of a fault outage that lies in the period


class NodeHistory(Struct):
    """Each list is newest first."""

    start: datetime = field(name="from")
    end: datetime = field(name="to")
    incidents: list[IncidentOnNode]
    outages: list[OutageOnNode]
    events: list[EventOnNode]
    jobs: list[JobOnNode]
    slowdowns: list[SlowedJob]  # the jobs that it held up
    checks: list[ComparedCheck]
    hours_down: float  # in fault outages
    complete: bool  # if False, a list's oldest items were left out: ask for a shorter period


def events_of(node: Node, start: datetime, end: datetime, rules: RuleSet) -> tuple[list[EventOnNode], bool]:
    """The node's events, newest first, and whether older events were left out."""
    days = DayRange((start - ZONE_MARGIN).date(), (end + ZONE_MARGIN).date())
    when = overlapping([days, *days.without_year()], "day", "day") | Q(day=None, stream__kind=FileKind.HEALTH_CHECK)
    rows = NodeEvent.objects.filter(when, node__in=_aliases(node)).select_related("stream")
    rows = rows.exclude(symptom__in=rules.ids_by_trait[Trait.UNLISTED])
    events = list(rows.order_by(F("day").desc(nulls_first=True), "-pk")[: MAX_EVENTS + 1])
    undated = {event.stream_id for event in events if not event.day or DayRange(event.day, event.day).is_yearless}
    citing = CitedFile.objects.filter(stream__in=undated).values_list("stream")
    cited: dict[int, datetime] = dict(citing.annotate(Max("diagnosis__attempt__when")))
    slow = CheckResult.objects.filter(node__in=_aliases(node), standing__in=[Standing.SLOW, Standing.SLOW_TOGETHER])
    slow = slow.filter(stream__in={event.stream_id for event in events if event.stream.kind == FileKind.HEALTH_CHECK})
    slow_tests = {(log, test): standing for log, test, standing in slow.values_list("stream", "test", "standing")}
    slow_logs = {log for log, _ in slow_tests}
    seen = []
    for event in events[:MAX_EVENTS]:
        # A check with no time of its own is shown beside the job that it came with.
        near = cited.get(event.stream_id)
        times = event_times(event, event.stream, node.cluster, near) or (near and (near, near))
        if times and times[1] >= start and times[0] < end:
            shown, test = _event_on_node(event, times, rules), event.match.details.get("test", "")
            if slow_tests.get((event.stream_id, test)) == Standing.SLOW:
                shown.symptom, shown.title, shown.sub_domain = (
                    SLOW_CHECK,
                    slow_title(test),
                    slow_sub_domain(int(event.match.details.get("nodes", 1))),
                )
            # The tool passes a check however slow it was.
            if not (shown.passed and event.stream_id in slow_logs):
                seen.append(shown)
    return _merge_repeats(seen), len(events) > MAX_EVENTS


def default_end(node: Node) -> datetime:
    """Now, or just after the node's last known activity if that was long ago."""
    now = timezone.now()
    outages = node.outages.filter(start__lte=now).aggregate(start=Max("start"), end=Max("end"))
    fault, job = node.faults.aggregate(at=Max("end"))["at"], node.attempts.aggregate(at=Max("when"))["at"]
    check = node.check_results.aggregate(at=Max("time"))["at"]
    last: datetime | None = max(filter(None, [*outages.values(), fault, job, check]), default=None)
    return last + timedelta(days=1) if last and last < now - DEFAULT_PERIOD / 2 else now


def history_of(node: Node, start: datetime, end: datetime, rules: RuleSet) -> NodeHistory:
    node_ids = list(_aliases(node).values_list("pk", flat=True))
    jobs = _jobs(node_ids, start, end)
    in_period = Outage.objects.filter(Q(end=None) | Q(end__gte=start), node__in=node_ids, start__lt=end)
    rows = in_period.order_by("-start").values_list("pk", "start", "end", "kind", "reason", "grouping__incident")
    outages = [OutageOnNode(*row) for row in rows[:MAX_LISTED]]
    events, truncated = events_of(node, start, end, rules)
    for event in events:
        event.idle = not any(job.start <= event.time <= (job.end or end) for job in jobs)
    held_up = NodeFault.objects.filter(node__in=node_ids, symptom=SLOW_RANK, end__gte=start, start__lt=end)
    until = min(end, timezone.now())
    for outage in outages:
        if outage.kind == Outage.Kind.FAULT:
            # Times of one zone would be subtracted as its clocks show them, which is wrong when they change.
            span = min(outage.end or until, until).astimezone(UTC) - max(outage.start, start).astimezone(UTC)
            outage.hours_down = max(span / HOUR, 0)
    return NodeHistory(
        start=start,
        end=end,
        incidents=_incidents(node_ids, start, end, jobs, outages),
        outages=outages,
        events=events,
        jobs=jobs,
        slowdowns=slowed_jobs(Verdict.objects.filter(pk__in=held_up.values("attempt"))),
        checks=listed_checks(CheckResult.objects.filter(node__in=node_ids, time__gte=start, time__lt=end)),
        hours_down=sum(outage.hours_down for outage in outages),
        complete=not truncated and max(len(jobs), len(outages)) < MAX_LISTED,
    )


def _event_on_node(event: NodeEvent, times: tuple[datetime, datetime], rules: RuleSet) -> EventOnNode:
    symptom = rules.symptom(event.symptom)
    harmless = symptom and not symptom.suspects_node and symptom.kind == "notice"
    return EventOnNode(
        *times,
        count=event.match.count,
        symptom=event.symptom,
        title=symptom.title if symptom else event.symptom,
        sub_domain=SubDomain.NONE if harmless else symptom.sub_domain if symptom else SubDomain.UNATTRIBUTED,
        text=sanitize(parse_node_line(event.match.text).message).strip()[:MAX_TEXT_LENGTH],
        health_check=event.stream.kind == FileKind.HEALTH_CHECK,
        log=event.stream_id,
        line=event.line,
        passed=bool(symptom and symptom.finding == PASSED),
    )


def _merge_repeats(events: Sequence[EventOnNode]) -> list[EventOnNode]:
    merged: list[EventOnNode] = []
    latest: dict[str, EventOnNode] = {}
    lines = set()
    for event in sorted(events, key=lambda event: (event.time, event.log, event.line or 0)):
        if (event.time, event.text) in lines:
            continue  # the same line in a second file
        lines.add((event.time, event.text))
        if (previous := latest.get(event.symptom)) and event.time <= previous.last_time + REPEAT_WINDOW:
            previous.last_time, previous.count = max(previous.last_time, event.last_time), previous.count + event.count
        else:
            merged.append(event)
            latest[event.symptom] = event
    return merged[::-1]


def _aliases(node: Node) -> QuerySet[Node]:
    """The node and the rows for its other names, such as those of its interfaces."""
    return Node.objects.filter(cluster_id=node.cluster_id, stem=node.stem)


def _jobs(node_ids: Sequence[int], start: datetime, end: datetime) -> list[JobOnNode]:
    ran = Allocation.objects.filter(node__in=node_ids).values("attempt")
    blamed = Verdict.at_fault.through.objects.filter(node__in=node_ids)
    attempts = Attempt.objects.filter(pk__in=ran.union(blamed.values("verdict")))
    attempts = attempts.filter(Q(when__gte=start) | Q(outcome=Outcome.RUNNING), Q(start__lt=end) | Q(when__lt=end))
    rows = attempts.annotate(blamed=Exists(blamed.filter(verdict=OuterRef("pk")))).order_by("-when", "-pk")
    return [
        JobOnNode(
            id=row.pk,
            part=NodeInvolvement.AT_FAULT if row.blamed else NodeInvolvement.IN_JOB,
            job=sanitize(row.job),
            name=sanitize(row.name),
            start=row.start or row.when,
            end=None if row.outcome == Outcome.RUNNING else row.when,
            outcome=row.outcome,
            sub_domain=row.verdict__sub_domain or "none",
            overridden=bool(row.verdict__overridden),
            incident=row.verdict__grouping__incident,
        )
        for row in rows.values_list(
            *("pk", "blamed", "job", "name", "start", "when", "outcome"),
            *("verdict__sub_domain", "verdict__overridden", "verdict__grouping__incident"),
            named=True,
        )[:MAX_LISTED]
    ]


def _incidents(
    node_ids: Sequence[int], start: datetime, end: datetime, jobs: Sequence[JobOnNode], outages: Sequence[OutageOnNode]
) -> list[IncidentOnNode]:
    faults = NodeFault.objects.filter(node__in=node_ids, end__gte=start, start__lt=end)
    own = list(faults.values_list("incident", "is_unproven", "swap")[:MAX_LISTED])
    affected = {*(incident for incident, *_ in own), *(outage.incident for outage in outages)}
    unproven = {
        incident: NodeInvolvement.SWAPPED if swap else NodeInvolvement.SLOW
        for incident, is_unproven, swap in own
        if is_unproven
    }
    ids = list(filter(None, {*affected, *(job.incident for job in jobs)}))
    blamed = set(
        Incident.nodes.through.objects.filter(incident__in=ids, node__in=node_ids).values_list("incident", flat=True)
    )

    def part(incident: Incident) -> NodeInvolvement:
        if incident.pk in blamed:
            return NodeInvolvement.CLEARED if incident.dismissed else NodeInvolvement.AT_FAULT
        if incident.pk in unproven:
            return NodeInvolvement.CLEARED if incident.dismissed else unproven[incident.pk]
        return NodeInvolvement.SHARED if incident.pk in affected else NodeInvolvement.IN_JOB

    return [
        IncidentOnNode(
            id=row.pk,
            part=part(row),
            start=row.start,
            title=row.title,
            sub_domain=row.sub_domain,
            status=row.status,
            dismissed=row.dismissed,
            fix=row.fix,
            gpu_hours_lost=row.gpu_hours_lost,
        )
        for row in Incident.objects.live().filter(pk__in=ids).order_by("-start", "-pk")
    ]
