"""The fewest questions that answer the inquiries which are due. Nothing is asked twice for one node."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime

from more_itertools import chunked

from ingest.models import Allocation, BackfilledPeriod, BackfillRequest, DataSource
from ingest.sources.inquiries import LAG, STEP_SECONDS, Period, merged
from ingest.sources.service import Question

MOST_INQUIRIES, MOST_NODES = 500, 5000
HOSTS_A_QUESTION = 50
LONGEST_QUESTION = 3 * 3600  # far inside Prometheus's 11,000 points a series, and Loki's 721 hours


class Plan:
    """Takes the attempts that ended last, so that history being filled in waits for what has just failed."""

    def __init__(self, source: DataSource, now: datetime) -> None:
        self._source = source
        self.inquiries: list[BackfillRequest] = []
        room = MOST_NODES
        due = source.backfill_requests.filter(due_at__lte=now).select_related("attempt").defer("attempt__record_json")
        for inquiry in due.order_by("-ended_at")[:MOST_INQUIRIES]:
            if room > 0:
                self.inquiries.append(inquiry)
                room -= inquiry.node_count
        self.node_ids: dict[str, int] = {}
        self._hosts: dict[int, list[str]] = defaultdict(list)
        links = Allocation.objects.filter(attempt_id__in=[one.attempt_id for one in self.inquiries])
        for attempt, node, name in links.values_list("attempt_id", "node_id", "node__name"):
            self.node_ids[name] = node
            self._hosts[attempt].append(name)
        self._answers: dict[int, list[BackfilledPeriod]] = defaultdict(list)
        if periods := [period for one in self.inquiries for period in one.periods]:
            first, last = min(start for start, _ in periods), max(end for _, end in periods)
            for nodes in chunked(self.node_ids.values(), 2000):
                self.add(source.backfilled_periods.filter(node__in=nodes, end__gt=first, start__lt=last))

    def add(self, answers: Iterable[BackfilledPeriod]) -> None:
        for answer in answers:
            self._answers[answer.node_id].append(answer)

    def questions(self) -> list[Question]:
        """Newest first."""
        wanted = defaultdict(list)
        for inquiry in self.inquiries:
            for host, period in self._open(inquiry):
                wanted[host].append(period)
        hosts = defaultdict(list)
        for host, periods in sorted(wanted.items()):
            for start, end in merged(periods):
                for stop in range(end, start, -LONGEST_QUESTION):
                    hosts[max(start, stop - LONGEST_QUESTION), stop].append(host)
        newest_first = sorted(hosts, key=lambda period: period[::-1], reverse=True)
        return [Question(few, *period) for period in newest_first for few in chunked(hosts[period], HOSTS_A_QUESTION)]

    def is_answered(self, inquiry: BackfillRequest) -> bool:
        return next(self._open(inquiry), None) is None

    def is_part_of(self, inquiry: BackfillRequest, question: Question) -> bool:
        overlaps = any(start < question.end and question.start < end for start, end in inquiry.periods)
        return overlaps and not set(question.hosts).isdisjoint(self._hosts[inquiry.attempt_id])

    def silent_hosts(self, inquiry: BackfillRequest) -> list[str]:
        def is_heard(answer: BackfilledPeriod) -> bool:
            return not answer.empty and any(answer.start < end and start < answer.end for start, end in inquiry.periods)

        hosts = self._hosts[inquiry.attempt_id]
        return [host for host in hosts if not any(map(is_heard, self._answers[self.node_ids[host]]))]

    def _open(self, inquiry: BackfillRequest) -> Iterator[tuple[str, Period]]:
        """An empty answer counts only if it is newer than the inquiry's turn."""
        due, last = inquiry.due_at or inquiry.ended_at, horizon(inquiry)
        for host in self._hosts[inquiry.attempt_id]:
            answers = self._answers[self.node_ids[host]]
            known = merged((one.start, one.end) for one in answers if not one.empty or one.asked_at >= due)
            for start, end in inquiry.periods:
                yield from ((host, period) for period in _without((start, min(end, last)), known))


def horizon(inquiry: BackfillRequest) -> int:
    """The time up to which the source held everything when the inquiry fell due."""
    seconds = int(((inquiry.due_at or inquiry.ended_at) - LAG).timestamp())
    return seconds - seconds % STEP_SECONDS


def _without(period: Period, known: Sequence[Period]) -> Iterator[Period]:
    start, end = period
    for first, last in (*known, (end, end)):
        if start < min(first, end):
            yield start, min(first, end)
        start = max(start, last)
