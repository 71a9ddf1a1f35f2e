"""Which periods to fetch from a data source for failed attempts, and the fewest queries that cover them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from django.utils import timezone
from more_itertools import chunked

from attribution.diagnosis import DiagnosisResult
from attribution.enums import Outcome, SubDomain
from ingest.models import Allocation, Attempt, BackfilledPeriod, BackfillRequest, DataSource, Queue
from ingest.outbox.entries import enqueue
from ingest.sources.client import RangeQuery

# Periods are widened to this grid, so that attempts which end close together share their queries.
GRID = 300
BEFORE_START, AFTER_END = 120, 120
# A job may have hung for longer than the source's window, so this much is also fetched around its last step.
AROUND_LAST_STEP = 900
# A sample or a line takes a while to reach the source.
LAG = timedelta(seconds=15)
STEP_SECONDS = 30
# An exporter may show a fault only a minute after it ended the job, so the source is asked again soon.
CHECKS_AFTER_END = (5, 65)

EpochRange = tuple[int, int]

MAX_REQUESTS, MAX_NODES = 500, 5000
HOSTS_PER_QUERY = 50
MAX_QUERY_SECONDS = 3 * 3600  # far inside Prometheus's 11,000 points a series, and Loki's 721 hours


class BackfillPlan:
    """The due requests, latest attempts first, so that old history waits. No period is fetched twice for one node."""

    def __init__(self, source: DataSource, now: datetime) -> None:
        self._source = source
        self.requests: list[BackfillRequest] = []
        room = MAX_NODES
        due = source.backfill_requests.filter(due_at__lte=now).select_related("attempt").defer("attempt__record_json")
        for request in due.order_by("-ended_at")[:MAX_REQUESTS]:
            if room > 0:
                self.requests.append(request)
                room -= request.node_count
        self.node_ids: dict[str, int] = {}
        self._hosts: dict[int, list[str]] = defaultdict(list)
        links = Allocation.objects.filter(attempt_id__in=[one.attempt_id for one in self.requests])
        for attempt, node, name in links.values_list("attempt_id", "node_id", "node__name"):
            self.node_ids[name] = node
            self._hosts[attempt].append(name)
        self._fetched: dict[int, list[BackfilledPeriod]] = defaultdict(list)
        if periods := [period for one in self.requests for period in one.periods]:
            first, last = min(start for start, _ in periods), max(end for _, end in periods)
            self.add(
                source.backfilled_periods.filter(node__among=self.node_ids.values(), end__gt=first, start__lt=last)
            )

    def add(self, answers: Iterable[BackfilledPeriod]) -> None:
        for answer in answers:
            self._fetched[answer.node_id].append(answer)

    def queries(self) -> list[RangeQuery]:
        """Newest first."""
        wanted = defaultdict(list)
        for request in self.requests:
            for host, period in self._open(request):
                wanted[host].append(period)
        hosts = defaultdict(list)
        for host, periods in sorted(wanted.items()):
            for start, end in merge_periods(periods):
                for stop in range(end, start, -MAX_QUERY_SECONDS):
                    hosts[max(start, stop - MAX_QUERY_SECONDS), stop].append(host)
        newest_first = sorted(hosts, key=lambda period: period[::-1], reverse=True)
        return [RangeQuery(few, *period) for period in newest_first for few in chunked(hosts[period], HOSTS_PER_QUERY)]

    def is_answered(self, request: BackfillRequest) -> bool:
        return next(self._open(request), None) is None

    def is_part_of(self, request: BackfillRequest, range_query: RangeQuery) -> bool:
        overlaps = any(start < range_query.end and range_query.start < end for start, end in request.periods)
        return overlaps and not set(range_query.hosts).isdisjoint(self._hosts[request.attempt_id])

    def silent_hosts(self, request: BackfillRequest) -> list[str]:
        def is_heard(answer: BackfilledPeriod) -> bool:
            return not answer.empty and any(answer.start < end and start < answer.end for start, end in request.periods)

        hosts = self._hosts[request.attempt_id]
        return [host for host in hosts if not any(map(is_heard, self._fetched[self.node_ids[host]]))]

    def _open(self, request: BackfillRequest) -> Iterator[tuple[str, EpochRange]]:
        """The periods still to fetch. An empty result counts only if it was fetched after the request fell due."""
        due, last = request.due_at or request.ended_at, horizon(request)
        for host in self._hosts[request.attempt_id]:
            answers = self._fetched[self.node_ids[host]]
            known = merge_periods((one.start, one.end) for one in answers if not one.empty or one.asked_at >= due)
            for start, end in request.periods:
                yield from ((host, period) for period in _without((start, min(end, last)), known))


def request_backfills(sources: Iterable[DataSource], answers: Mapping[int, DiagnosisResult]) -> None:
    """Call it in a transaction. An attempt is requested again only if its nodes or times have changed."""
    not_completed = [pk for pk, answer in answers.items() if answer.outcome is not Outcome.COMPLETED]
    if not (not_completed and (sources := list(sources))):
        return
    attempts = Attempt.objects.filter(pk__among=not_completed).only("start", "end", "when", "node_count").order_by("pk")
    bad = [(attempt, answers[attempt.pk]) for attempt in attempts if _ended_badly(attempt, answers[attempt.pk])]
    now = timezone.now()
    for source in sources:
        known = source.backfill_requests.filter(attempt__in=[attempt.pk for attempt, _ in bad])
        wanted = {pk: (count, periods) for pk, count, periods in known.values_list("attempt", "node_count", "periods")}
        requests = [
            BackfillRequest(
                source=source,
                attempt_id=attempt.pk,
                ended_at=attempt.when,
                node_count=attempt.node_count,
                periods=[list(period) for period in periods_of(attempt, answer, source.window_minutes * 60)],
                due_at=max(now, check_times(attempt.when)[0] + LAG),
            )
            for attempt, answer in bad
        ]
        if new := [one for one in requests if wanted.get(one.attempt_id) != (one.node_count, one.periods)]:
            known.filter(attempt__in=[one.attempt_id for one in new]).delete()
            BackfillRequest.objects.bulk_create(new)
            schedule_query(source, min(one.due_at or now for one in new))


def check_times(end: datetime) -> list[datetime]:
    """The first samples after an attempt's end that are worth a request of their own."""
    times = (int(end.timestamp()) + seconds for seconds in CHECKS_AFTER_END)
    return [datetime.fromtimestamp(time + -time % STEP_SECONDS, UTC) for time in times]


def schedule_query(source: DataSource, moment: datetime) -> None:
    # Waiting for a source that is down must not hold up the diagnosis of new jobs.
    queue, due_at = Queue.LARGE if source.failures else Queue.DEFAULT, max(moment, source.resting_until)
    enqueue("ingest.tasks.query_source", source.cluster_id, [source.pk], queue=queue, not_before=due_at)


def periods_of(attempt: Attempt, answer: DiagnosisResult, window: int) -> list[EpochRange]:
    """The attempt's last `window` seconds and, if it hung for longer than that, the minutes in which it stopped."""
    end = int(attempt.when.timestamp())
    start = int(attempt.start.timestamp()) - BEFORE_START if attempt.start else end - window
    periods = [(max(start, end - window), end + AFTER_END)]
    steps = [int(mark.time.timestamp()) for mark in answer.milestones if mark.kind == "step" and mark.time]
    if steps and start <= max(steps) < end and max(start, max(steps) - AROUND_LAST_STEP) < periods[0][0]:
        periods.append((max(start, max(steps) - AROUND_LAST_STEP), min(end, max(steps) + AROUND_LAST_STEP)))
    return merge_periods((first - first % GRID, last + -last % GRID) for first, last in periods)


def merge_periods(periods: Iterable[EpochRange]) -> list[EpochRange]:
    joined: list[EpochRange] = []
    for start, end in sorted(periods):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        elif start < end:
            joined.append((start, end))
    return joined


def horizon(request: BackfillRequest) -> int:
    """The time up to which the source held everything when the request fell due."""
    seconds = int(((request.due_at or request.ended_at) - LAG).timestamp())
    return seconds - seconds % STEP_SECONDS


def _ended_badly(attempt: Attempt, answer: DiagnosisResult) -> bool:
    """A cancellation or a time limit may have ended a hang, and only the nodes' evidence would show that."""
    preempted = answer.outcome is Outcome.PREEMPTED and answer.sub_domain is SubDomain.SCHEDULER
    ended = attempt.end is not None and 1971 < attempt.end.year < 2200
    return ended and attempt.node_count > 0 and not preempted


def _without(period: EpochRange, known: Sequence[EpochRange]) -> Iterator[EpochRange]:
    start, end = period
    for first, last in (*known, (end, end)):
        if start < min(first, end):
            yield start, min(first, end)
        start = max(start, last)
