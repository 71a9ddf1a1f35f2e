"""Which attempts want evidence from a source, and for which periods."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta

from django.utils import timezone

from attribution.diagnosis import DiagnosisResult
from attribution.enums import Outcome, SubDomain
from ingest.models import Attempt, BackfillRequest, DataSource, Queue
from ingest.outbox.entries import enqueue

# Periods are widened to this grid, so that attempts which end close together share their queries.
GRID = 300
BEFORE_START, AFTER_END = 120, 120
AROUND_LAST_STEP = 900
# A sample or a line takes a while to reach the source.
LAG = timedelta(seconds=15)
STEP_SECONDS = 30
# An exporter may show a fault only a minute after it ended the job, so the source is asked again soon.
LOOKS_AFTER_END = (5, 65)

Period = tuple[int, int]


def inquire(sources: Iterable[DataSource], answers: Mapping[int, DiagnosisResult]) -> None:
    """Takes them by attempt, in a transaction. One is inquired into again only if its nodes or times have changed."""
    unhappy = [pk for pk, answer in answers.items() if answer.outcome is not Outcome.COMPLETED]
    if not (unhappy and (sources := list(sources))):
        return
    attempts = Attempt.objects.filter(pk__among=unhappy).only("start", "end", "when", "node_count").order_by("pk")
    bad = [(attempt, answers[attempt.pk]) for attempt in attempts if _ended_badly(attempt, answers[attempt.pk])]
    now = timezone.now()
    for source in sources:
        known = source.backfill_requests.filter(attempt__in=[attempt.pk for attempt, _ in bad])
        wanted = {pk: (count, periods) for pk, count, periods in known.values_list("attempt", "node_count", "periods")}
        inquiries = [
            BackfillRequest(
                source=source,
                attempt_id=attempt.pk,
                ended_at=attempt.when,
                node_count=attempt.node_count,
                periods=[list(period) for period in periods_of(attempt, answer, source.window_minutes * 60)],
                due_at=max(now, looks(attempt.when)[0] + LAG),
            )
            for attempt, answer in bad
        ]
        if new := [one for one in inquiries if wanted.get(one.attempt_id) != (one.node_count, one.periods)]:
            known.filter(attempt__in=[one.attempt_id for one in new]).delete()
            BackfillRequest.objects.bulk_create(new)
            wake_at(source, min(one.due_at or now for one in new))


def looks(end: datetime) -> list[datetime]:
    """The first samples after an attempt's end that are worth a request of their own."""
    times = (int(end.timestamp()) + seconds for seconds in LOOKS_AFTER_END)
    return [datetime.fromtimestamp(time + -time % STEP_SECONDS, UTC) for time in times]


def wake_at(source: DataSource, moment: datetime) -> None:
    # Waiting for a source that is down must not hold up the diagnosis of new jobs.
    queue, due_at = Queue.LARGE if source.failures else Queue.DEFAULT, max(moment, source.resting_until)
    enqueue("ingest.tasks.query_source", source.cluster_id, [source.pk], queue=queue, not_before=due_at)


def _ended_badly(attempt: Attempt, answer: DiagnosisResult) -> bool:
    """A cancellation or a time limit may have ended a hang, and only the nodes' evidence would show that."""
    preempted = answer.outcome is Outcome.PREEMPTED and answer.sub_domain is SubDomain.SCHEDULER
    ended = attempt.end is not None and 1971 < attempt.end.year < 2200
    return ended and attempt.node_count > 0 and not preempted


def periods_of(attempt: Attempt, answer: DiagnosisResult, window: int) -> list[Period]:
    """The attempt's last `window` seconds and, if it hung for longer than that, the minutes in which it stopped."""
    end = int(attempt.when.timestamp())
    start = int(attempt.start.timestamp()) - BEFORE_START if attempt.start else end - window
    periods = [(max(start, end - window), end + AFTER_END)]
    steps = [int(mark.time.timestamp()) for mark in answer.milestones if mark.kind == "step" and mark.time]
    if steps and start <= max(steps) < end and max(start, max(steps) - AROUND_LAST_STEP) < periods[0][0]:
        periods.append((max(start, max(steps) - AROUND_LAST_STEP), min(end, max(steps) + AROUND_LAST_STEP)))
    return merged((first - first % GRID, last + -last % GRID) for first, last in periods)


def merged(periods: Iterable[Period]) -> list[Period]:
    joined: list[Period] = []
    for start, end in sorted(periods):
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        elif start < end:
            joined.append((start, end))
    return joined
