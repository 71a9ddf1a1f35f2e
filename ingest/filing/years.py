"""The year of a node's log that gives none. Each such log has one, so that its faults happen once."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from django.db.models import Max, Min

from attribution.enums import Outcome
from attribution.evidence import RuleMatch, Scan
from attribution.rule_schema import SymptomKind
from attribution.scope.years import (
    FAULT_AFTER_END_SECONDS,
    FAULT_BEFORE_END_SECONDS,
    is_yearless,
    long_log_middle,
    with_long_log_year,
)
from attribution.times import EPOCH, Clock, Timestamp
from ingest.clusters import node_name, stem_of
from ingest.days import Days, overlapping
from ingest.models import Allocation, Attempt, Stream, Upload
from ingest.rules import rules_for_work

HALF_A_YEAR, MONTH, DAY = timedelta(days=183), timedelta(days=31), timedelta(days=1)
LEAP_YEAR = 366 * 86400
OLDEST = 25  # years before its arrival


class Span(NamedTuple):
    first: datetime
    last: datetime

    @property
    def middle(self) -> datetime:
        return self.first + (self.last - self.first) / 2

    def meets(self, first: datetime, last: datetime, slack: timedelta) -> bool:
        return self.first - slack <= last and first <= self.last + slack


def middle_of(stream: Stream) -> datetime:
    """The time nearest to which its lines are read. Until that is settled, they are of the year before it arrived."""
    return stream.dated_near or stream.updated_at - HALF_A_YEAR + 2 * DAY


def settle_year(stream: Stream, scan: Scan) -> bool:
    """`scan` has the stream's matches. True if the log has moved to another year."""
    stamps = (scan.first_stamp, *(one.stamp for one in scan.matches), scan.last_stamp)
    if not (yearless := [stamp for stamp in stamps if stamp and is_yearless(stamp)]):
        return False
    before, stream.dated_near = stream.dated_near, _choose(stream, _spans(yearless, stream), scan.matches).middle
    if stream.dated_near != before:
        Stream.objects.filter(pk=stream.pk).update(dated_near=stream.dated_near)
    return before is None or abs(stream.dated_near - before) > HALF_A_YEAR


def _spans(stamps: Sequence[Timestamp], stream: Stream) -> list[Span]:
    """The log in each year that it may be of, the latest first."""
    first, years = stamps[0], range(stream.updated_at.year + 5, stream.updated_at.year - OLDEST, -1)
    if reach := timedelta(days=-first.from_middle):
        middles = dict.fromkeys(long_log_middle(first, datetime(year, 7, 2)) for year in years)
        return [Span(middle - reach, middle + reach) for middle in middles]
    length = (stamps[-1].seconds - first.seconds) % LEAP_YEAR
    in_between = any(length / 4 < (one.seconds - first.seconds) % LEAP_YEAR < length * 3 / 4 for one in stamps)
    if LEAP_YEAR - length < MONTH.total_seconds() and not in_between:  # logs that were joined, the newer one first
        first, length = stamps[-1], LEAP_YEAR - length
    spans = []
    for year in years:
        begins = EPOCH.replace(tzinfo=UTC) + timedelta(seconds=first.in_year_near(datetime(year, 7, 2)).seconds)
        spans.append(Span(begins, begins + timedelta(seconds=length)))
    return list(dict.fromkeys(spans))


def _choose(stream: Stream, spans: Sequence[Span], matches: Sequence[RuleMatch]) -> Span:
    """The jobs that it came with decide. Failing that, the cluster's do, and failing that its arrival."""
    past = [span for span in spans if span.last <= stream.updated_at + 2 * DAY]
    uploads = Upload.objects.filter(files__stream=stream).exclude(jobs_until=None).order_by("jobs_until")
    beside: list[Span] = []
    for first, last in uploads.values_list("jobs_from", "jobs_until"):
        for slack in (DAY, MONTH) if first and last else ():
            beside = beside or [span for span in spans if first and last and span.meets(first, last, slack)]
    choices = [span for span in beside if span in past] or beside or past
    attempts = Attempt.objects.filter(cluster_id=stream.cluster_id)
    if len(choices) == 1 or not (known := attempts.aggregate(first=Min("when"), last=Max("when")))["first"]:
        return choices[0]
    with_jobs = [span for span in choices if span.meets(known["first"], known["last"], MONTH)]
    explained = {span: _failures_explained(stream, span, matches) for span in with_jobs}
    if any(explained.values()):
        return max(explained, key=explained.__getitem__)
    # A log is no newer than the cluster's history, if it fits into that at all.
    days = {span: Days(span.first.date(), span.last.date()) for span in with_jobs[:1]}
    covered = (span for span in days if attempts.filter(overlapping([days[span]])).exists())
    return choices[0] if beside else next(covered, choices[0])


def _failures_explained(stream: Stream, span: Span, matches: Sequence[RuleMatch]) -> int:
    """How many attempts ended badly on a node just as it logged a fault, if the log is of this year."""
    rules, clock = rules_for_work(), Clock(stream.cluster.zone, span.middle.timestamp())
    faults: dict[str, list[float]] = defaultdict(list)
    for one in matches:
        symptom, stamp = rules.symptom(one.symptom), with_long_log_year(one.stamp, span.middle)
        if symptom and symptom.kind is SymptomKind.FAULT and is_yearless(one.stamp) and (time := clock.resolve(stamp)):
            faults[stem_of(node_name(one.node or stream.host))].append(time)
    for times in faults.values():
        times.sort()
    failed = Allocation.objects.filter(
        node__stem__among=faults.keys(),
        attempt__cluster=stream.cluster_id,
        attempt__when__range=(span.first - DAY, span.last + DAY),
    ).exclude(attempt__outcome=Outcome.COMPLETED)
    explained = set()
    for attempt, stem, end in failed.values_list("attempt", "node__stem", "attempt__when"):
        times, ended = faults[stem], end.timestamp()
        if bisect_left(times, ended - FAULT_BEFORE_END_SECONDS) < bisect_left(times, ended + FAULT_AFTER_END_SECONDS):
            explained.add(attempt)
    return len(explained)
