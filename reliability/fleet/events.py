"""What a node's own evidence shows in a period: its events, and the results of its health checks."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from django.db.models import F, Max, Q
from msgspec import Struct

from attribution.extract.lines.node_line import parse_node_line
from attribution.masking import sanitize
from attribution.ruleset import RuleSet
from attribution.symptoms import Trait
from attribution.words import SubDomain
from ingest.days import Days, overlapping
from ingest.models import CitedFile, Node, NodeEvent
from ingest.readers.health.check import PASSED
from ingest.readers.results import FileKind
from reliability.grouping.logged_faults import event_times

MOST_READ = 2000
ALIKE_WITHIN = timedelta(hours=1)
A_DAY = timedelta(days=1)  # days are kept as written, in any zone
LONGEST_TEXT = 500


class SeenOnNode(Struct):
    """Alike lines within an hour of one another are one of these."""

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
    passed: bool = False  # it is a health check that found nothing
    idle: bool = False  # no job is known to have held the node


def events_of(node: Node, start: datetime, end: datetime, rules: RuleSet) -> tuple[list[SeenOnNode], bool]:
    """Newest first, and whether older ones were left out."""
    days = Days((start - A_DAY).date(), (end + A_DAY).date())
    when = overlapping([days, *days.without_year()], "day", "day") | Q(day=None, stream__kind=FileKind.HEALTH_CHECK)
    names = Node.objects.filter(cluster_id=node.cluster_id, stem=node.stem)
    rows = NodeEvent.objects.filter(when, node__in=names).select_related("stream")
    rows = rows.exclude(symptom__in=rules.ids_by_trait[Trait.UNLISTED])
    events = list(rows.order_by(F("day").desc(nulls_first=True), "-pk")[: MOST_READ + 1])
    undated = {event.stream_id for event in events if not event.day or Days(event.day, event.day).is_yearless}
    citing = CitedFile.objects.filter(stream__in=undated).values_list("stream")
    cited: dict[int, datetime] = dict(citing.annotate(Max("diagnosis__attempt__when")))
    seen = []
    for event in events[:MOST_READ]:
        is_check = event.stream.kind == FileKind.HEALTH_CHECK
        # A check with no time of its own is shown beside the job that it came with.
        near = cited.get(event.stream_id)
        times = event_times(event, event.stream, node.cluster, near) or (near and (near, near))
        if times and times[1] >= start and times[0] < end:
            seen.append(_seen(event, times, rules, is_check=is_check))
    return _folded(seen), len(events) > MOST_READ


def _seen(event: NodeEvent, times: tuple[datetime, datetime], rules: RuleSet, *, is_check: bool) -> SeenOnNode:
    symptom = rules.symptom(event.symptom)
    harmless = symptom and not symptom.suspects_node and symptom.kind == "notice"
    return SeenOnNode(
        *times,
        count=event.sighting.count,
        symptom=event.symptom,
        title=symptom.title if symptom else event.symptom,
        sub_domain=SubDomain.NONE if harmless else symptom.sub_domain if symptom else SubDomain.UNATTRIBUTED,
        text=sanitize(parse_node_line(event.sighting.text).message).strip()[:LONGEST_TEXT],
        health_check=is_check,
        log=event.stream_id,
        line=event.line,
        passed=bool(symptom and symptom.finding == PASSED),
    )


def _folded(seen: Sequence[SeenOnNode]) -> list[SeenOnNode]:
    runs: list[SeenOnNode] = []
    latest: dict[str, SeenOnNode] = {}
    lines = set()
    for one in sorted(seen, key=lambda one: (one.time, one.log, one.line or 0)):
        if (one.time, one.text) in lines:
            continue  # the same line in a second file
        lines.add((one.time, one.text))
        if (run := latest.get(one.symptom)) and one.time <= run.last_time + ALIKE_WITHIN:
            run.last_time, run.count = max(run.last_time, one.last_time), run.count + one.count
        else:
            runs.append(one)
            latest[one.symptom] = one
    return runs[::-1]
