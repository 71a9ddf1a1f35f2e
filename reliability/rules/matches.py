"""Where the rules have found a symptom: in the evidence of attempts, and in nodes' own logs."""

from collections.abc import Iterable
from datetime import date, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from django.db.models import Q, QuerySet
from more_itertools import map_reduce

from attribution.masking import sanitize
from attribution.ruleset import RuleSet
from ingest.days import DayRange
from ingest.diagnoses.cited_symptoms import MAX_TEXT_LENGTH
from ingest.models import CitedSymptom, NodeEvent
from reliability.incidents.faults import event_times

MAX_COUNTED_EVENTS = 10_000
HALF_A_YEAR = timedelta(days=183)


class NodeTally(NamedTuple):
    last_day: date
    last_event: int
    matches: int


class NodeMatches(NamedTuple):
    tallies: list[NodeTally]  # one for each node, the latest first
    complete: bool  # if False, the events that were read earliest are not counted


class NodeLine(NamedTuple):
    """The last of a node's lines that show a symptom. Its texts are masked."""

    cluster: str
    zone: ZoneInfo
    node_id: int
    node: str
    matches: int
    last_seen: datetime | None
    rule: str
    file: str
    log: int
    line: int | None
    text: str


def attempts_matching(
    cited: QuerySet[CitedSymptom], rules: RuleSet, symptom: str, cluster: str
) -> QuerySet[CitedSymptom]:
    found = cited.filter(_of_symptom(rules, symptom), Q(attempt__cluster__name=cluster) if cluster else Q())
    return found.select_related("attempt__cluster").defer("attempt__record_json", "attempt__node_list")


def nodes_matching(rules: RuleSet, symptom: str, cluster: str) -> NodeMatches:
    """Counts only the events that were read last, so that the cost does not grow with history."""
    events = NodeEvent.objects.filter(_of_symptom(rules, symptom), node__isnull=False)
    events = events.filter(stream__cluster__name=cluster) if cluster else events
    rows = list(events.order_by("-pk").values_list("node", "day", "stream__dated_near", "pk")[: MAX_COUNTED_EVENTS + 1])
    by_node = map_reduce(rows[:MAX_COUNTED_EVENTS], lambda row: row[0], lambda row: (_dated(*row[1:3]), row[3]))
    tallies = (NodeTally(*max(own), len(own)) for own in by_node.values())
    return NodeMatches(sorted(tallies, reverse=True), complete=len(rows) <= MAX_COUNTED_EVENTS)


def latest_lines(tallies: Iterable[NodeTally]) -> list[NodeLine]:
    counts = {tally.last_event: tally.matches for tally in tallies}
    events = NodeEvent.objects.select_related("node", "stream__cluster").in_bulk(counts)
    lines = []
    # A file that is scanned again meanwhile gets new events.
    for event in filter(None, map(events.get, counts)):
        assert event.node
        stream, cluster = event.stream, event.stream.cluster
        times = event_times(event, stream, cluster, None)
        lines.append(
            NodeLine(
                cluster=cluster.name,
                zone=cluster.zone,
                node_id=event.node.pk,
                node=sanitize(event.node.name),
                matches=counts[event.pk],
                last_seen=times[1] if times else None,
                rule=event.match.rule,
                file=sanitize(stream.path),
                log=stream.pk,
                line=event.line,
                text=sanitize(event.match.text).strip()[:MAX_TEXT_LENGTH],
            )
        )
    return lines


def _of_symptom(rules: RuleSet, symptom: str) -> Q:
    """A symptom such as `xid.other` stands for every code of its family that has no entry of its own."""
    if not symptom.endswith(".other"):
        return Q(symptom=symptom)
    family = symptom.removesuffix("other")
    defined = [name for name in rules.symptoms if name.startswith(family) and name != symptom]
    return Q(symptom__startswith=family) & ~Q(symptom__in=defined)


def _dated(day: date | None, near: datetime | None) -> date:
    """A day that was written with no year lies in the year that is nearest to its log's."""
    if day is None or near is None or not (days := DayRange(day, day)).is_yearless:
        return day or date.min
    earliest = near.date() - HALF_A_YEAR
    first = days.in_year(earliest.year).first
    return first if first >= earliest else days.in_year(earliest.year + 1).first
