"""Querying a data source: a few requests, one at a time, and then a pause that keeps to its rate limit."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from datetime import UTC, datetime, timedelta
from io import BytesIO
from typing import NamedTuple
from urllib.parse import urlsplit

from django.db.models import Min
from django.utils import timezone

from attribution.enums import EvidenceSource
from attribution.hostlist import fold_hosts
from ingest.collectors.messages import FeedStatus
from ingest.diagnoses.stale_jobs import request_diagnoses, set_gap
from ingest.feeds.health import record_contact
from ingest.locks import lock_jobs, lock_rows
from ingest.models import BackfilledPeriod, BackfillRequest, DataSource
from ingest.outbox.claims import atomic
from ingest.sources import loki, prometheus
from ingest.sources.backfills import GRID, LAG, BackfillPlan, check_times, horizon, schedule_query
from ingest.sources.client import BadQueryError, QueryResult, QueryTooLargeError, RangeQuery, SourceClient, SourceError
from ingest.uploads import IncomingFile, accept_upload

REQUESTS_PER_TASK, SECONDS_PER_TASK = 10, 10
# A source that has nothing from a node is asked again after each of these, since the node's data may arrive late.
DELAYS_AFTER_EMPTY = [timedelta(minutes=minutes) for minutes in (1, 10, 60, 360)]
# After a failure the whole source rests, for a time that doubles from the first of these to the second.
FIRST_BACKOFF, MAX_BACKOFF = timedelta(seconds=15), timedelta(minutes=15)
# One attempt's request is repeated at doubling intervals up to this long, until it has failed this often.
MAX_DELAY, MAX_FAILURES = timedelta(hours=6), 40
KEEP_PERIODS_FOR = timedelta(days=45)
MAX_HOST_LIST_LENGTH = 300


class SourceType(NamedTuple):
    gives: EvidenceSource
    ask: Callable[[SourceClient, RangeQuery], QueryResult]
    query: str
    host_labels: str
    label_values: str  # the address that lists a label's values


SOURCE_TYPES: dict[str, SourceType] = {
    DataSource.Kind.PROMETHEUS: SourceType(
        EvidenceSource.METRICS, prometheus.run_query, prometheus.QUERY, prometheus.HOST_LABELS, prometheus.LABEL_VALUES
    ),
    DataSource.Kind.LOKI: SourceType(
        EvidenceSource.SYSLOG, loki.run_query, loki.QUERY, loki.HOST_LABELS, loki.LABEL_VALUES
    ),
}


class _SettingsChangedError(Exception):
    pass


def query_source(source_id: int) -> None:
    if (source := DataSource.objects.select_related("cluster").filter(pk=source_id).first()) is None:
        return
    if source.resting_until <= timezone.now():
        try:
            request_diagnoses(source.cluster_id, _run_due_queries(source))
        except _SettingsChangedError:
            return  # saving the settings has queued another task
    with atomic():
        if due := source.backfill_requests.aggregate(first=Min("due_at"))["first"]:
            schedule_query(source, due)


def _run_due_queries(source: DataSource) -> set[int]:
    """Returns the jobs whose coverage may have changed."""
    plan, deadline = BackfillPlan(source, timezone.now()), time.monotonic() + SECONDS_PER_TASK
    queries, warnings, failure = plan.queries(), list[str](), None
    with closing(SourceClient(source)) as client:
        while queries and client.requests < REQUESTS_PER_TASK and time.monotonic() < deadline:
            range_query = queries.pop(0)
            try:
                result = _query_in_halves(client, range_query, queries)
            except SourceError as error:
                failure = range_query, error
                break
            warnings += result.warnings
            plan.add(_save_result(source, plan, result))
    with atomic():
        _check_unchanged(source)
        lock_jobs({request.attempt.parent_job_id for request in plan.requests})
        now, settled = timezone.now(), list[BackfillRequest]()
        for request in plan.requests:
            if plan.is_answered(request):
                _record_answer(source, request, plan.silent_hosts(request), now)
            elif failure and (_is_down(failure[1]) or plan.is_part_of(request, failure[0])):
                _record_failure(source, request, failure[1], now)
            else:
                continue
            settled.append(request)
        BackfillRequest.objects.bulk_update(settled, ["due_at", "empty_answers", "failures"])
        if client.requests:
            _set_backoff(source, client.requests, failure[1] if failure else None, now)
            errors = [str(failure[1])] if failure else list(dict.fromkeys(warnings))
            host = urlsplit(source.url).hostname or ""
            record_contact(source.cluster_id, source.kind, FeedStatus(source.kind, host, errors=errors))
        source.backfilled_periods.filter(asked_at__lt=now - KEEP_PERIODS_FOR).delete()
    return {request.attempt.parent_job_id for request in settled}


def _query_in_halves(client: SourceClient, range_query: RangeQuery, later: list[RangeQuery]) -> QueryResult:
    """Halves the query until the source accepts it. The other halves go to the front of `later`."""
    while True:
        try:
            return SOURCE_TYPES[client.source.kind].ask(client, range_query)
        except QueryTooLargeError:
            hosts, start, end = range_query
            middle = (start + end) // 2 // GRID * GRID
            if len(hosts) > 1:
                range_query, rest = (RangeQuery(half, start, end) for half in (hosts[::2], hosts[1::2]))
            elif start < middle:
                range_query, rest = RangeQuery(hosts, middle, end), RangeQuery(hosts, start, middle)
            else:
                raise
            later.insert(0, rest)


def _save_result(source: DataSource, plan: BackfillPlan, result: QueryResult) -> Sequence[BackfilledPeriod]:
    (hosts, start, end), now = result.query, timezone.now()
    nodes = {plan.node_ids[host]: host not in result.heard for host in hosts}
    # If the worker dies after this, the same files come again, which changes nothing.
    if files := [IncomingFile(path, BytesIO(content)) for path, content in result.files.items()]:
        accept_upload(source.cluster, files, sender=str(source))
    with atomic():
        _check_unchanged(source)
        source.backfilled_periods.filter(node__in=nodes, empty=True, start__gte=start, end__lte=end).delete()
        return BackfilledPeriod.objects.bulk_create(
            BackfilledPeriod(source=source, node_id=node, start=start, end=end, empty=empty, asked_at=now)
            for node, empty in nodes.items()
        )


def _check_unchanged(source: DataSource) -> None:
    if not lock_rows(DataSource.objects.filter(pk=source.pk, revision=source.revision)):
        raise _SettingsChangedError


def _is_down(error: SourceError) -> bool:
    return not isinstance(error, BadQueryError | QueryTooLargeError)


def _record_answer(source: DataSource, request: BackfillRequest, silent: Sequence[str], now: datetime) -> None:
    ends = [*check_times(request.ended_at), datetime.fromtimestamp(max(end for _, end in request.periods), UTC)]
    # What a source does not hold a day later will hardly come, so history is asked for only once more.
    delays = DELAYS_AFTER_EMPTY if now - request.ended_at < timedelta(days=1) else DELAYS_AFTER_EMPTY[-1:]
    next_times = [end + LAG for end in ends if horizon(request) < end.timestamp()]
    if silent and request.empty_answers < len(delays):
        next_times.append(now + delays[request.empty_answers])
        request.empty_answers += 1
    request.due_at, request.failures = min(next_times, default=None), 0
    nothing = f"It has nothing from {fold_hosts(silent)[:MAX_HOST_LIST_LENGTH]} for that time."
    _set_request_gap(source, request, nothing if silent else "")


def _record_failure(source: DataSource, request: BackfillRequest, error: SourceError, now: datetime) -> None:
    delay = min(FIRST_BACKOFF * 2**request.failures, MAX_DELAY)
    request.failures += 1
    request.due_at = now + delay if request.failures < MAX_FAILURES else None
    _set_request_gap(source, request, str(error))


def _set_request_gap(source: DataSource, request: BackfillRequest, problem: str) -> None:
    attempt = request.attempt
    if BackfillRequest.objects.filter(pk=request.pk).exists():  # its attempt may have joined another meanwhile
        reason = problem + (" It will be asked again." if problem and request.due_at else "")
        set_gap(attempt.parent_job_id, attempt.start, SOURCE_TYPES[source.kind].gives, str(source), reason)


def _set_backoff(source: DataSource, requests: int, error: SourceError | None, now: datetime) -> None:
    rest = timedelta(minutes=requests / source.requests_per_minute)
    if error and _is_down(error):
        backing_off = min(FIRST_BACKOFF * 2 ** min(source.failures, 10), MAX_BACKOFF)
        rest = max(rest, backing_off, min(timedelta(seconds=error.wait_seconds), MAX_DELAY))
    source.resting_until, source.failures = now + rest, source.failures + 1 if error else 0
    source.save(update_fields=["resting_until", "failures"])
