"""What a search of all logs asks for, and which logs and lines that leaves for its reader."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from django.db.models import Exists, OuterRef, Q, QuerySet

from ingest.clusters import node_name, stem_of
from ingest.line_origins import CLOCK_SLACK, LogPart, Origin, parts_of
from ingest.log_index.shards import LOG_KINDS, NODE_LOG_KINDS
from ingest.models import Allocation, Attempt, Cluster, NodeLogCoverage, Stream
from reliability.causes import cause_named

MAX_TEXT_LENGTH = 1000


@dataclass(frozen=True)
class LogQuery:
    cluster: Cluster
    text: str
    start: datetime | None = None
    end: datetime | None = None  # not included
    node: str = ""
    # Any of these leaves out the nodes' logs.
    job: str = ""
    user: str = ""
    account: str = ""
    sub_domain: str = ""
    cause: str = ""


class Reader(NamedTuple):
    attempts: QuerySet[Attempt]  # it may see the lines of these
    streams: QuerySet[Stream]  # and open these whole
    limited: bool


class LogScope:
    def __init__(self, query: LogQuery, reader: Reader) -> None:
        self._query, self._reader = query, reader
        self._stem = stem_of(node_name(query.node)) if query.node else ""
        of_jobs = self._of_jobs()
        self._only_attempts = bool(of_jobs) or reader.limited
        narrowed = of_jobs & self._ran_then_and_there()
        self._attempts = reader.attempts.filter(narrowed) if narrowed or reader.limited else None

    def streams(self) -> QuerySet[Stream]:
        logs = Stream.objects.filter(cluster=self._query.cluster, kind__in=LOG_KINDS, pruned_at=None)
        if self._attempts is None:
            return logs
        of_attempts = Exists(self._attempts.filter(outputs__stream=OuterRef("pk")))
        if self._only_attempts:
            return logs.filter(of_attempts)
        of_nodes = Q(kind__in=NODE_LOG_KINDS)
        if self._stem:
            covering = NodeLogCoverage.objects.filter(node__stem=self._stem).values("stream")
            of_nodes &= Q(pk__in=covering) | Q(host__iexact=self._query.node)
        return logs.filter(of_nodes | of_attempts)

    def parts(self, streams: set[Stream]) -> tuple[dict[int, list[LogPart]], set[int]]:
        """The parts of each stream that are in scope, and the ids of the streams that the reader may open."""
        whole = {stream.pk for stream in streams}
        if self._reader.limited:
            whole = set(self._reader.streams.filter(pk__among=whole).values_list("pk", flat=True))
        parts = parts_of(streams, whole, self._query.cluster.zone)
        if self._attempts is None:
            return parts, whole
        owners = [part.attempt.pk for each in parts.values() for part in each if part.attempt]
        fitting = set(self._attempts.filter(pk__among=owners).values_list("pk", flat=True))

        def fits(part: LogPart) -> bool:
            return part.attempt.pk in fitting if part.attempt else not self._only_attempts

        return {pk: list(filter(fits, each)) for pk, each in parts.items()}, whole

    def holds(self, part: LogPart, origin: Origin) -> bool:
        """A job's line that gives no time or no node may be from any moment of its attempt, and any of its nodes."""
        start, end = self._query.start, self._query.end
        if (start and origin.latest < start) or (end and origin.earliest >= end):
            return False
        return not self._stem or (stem_of(origin.node) == self._stem if origin.node else part.attempt is not None)

    def _of_jobs(self) -> Q:
        query = self._query
        given = {"user": query.user, "account": query.account, "verdict__sub_domain": query.sub_domain}
        wanted = Q(**{field: value for field, value in given.items() if value})
        if query.cause:
            wanted &= Q(verdict__cause__in=[query.cause, cause_named(query.cause)])
        if query.job:
            wanted &= Q(job=query.job) | Q(job__startswith=f"{query.job}_")
        return wanted

    def _ran_then_and_there(self) -> Q:
        wanted = Q()
        if start := self._query.start:
            wanted &= Q(end=None) | Q(end__gte=start - CLOCK_SLACK)
        if end := self._query.end:
            wanted &= Q(start=None) | Q(start__lt=end + CLOCK_SLACK)
        if self._stem:
            here = {"attempt": OuterRef("pk"), "node__stem": self._stem}
            named = Attempt.other_hosts.through.objects.filter(**here)
            wanted &= Exists(Allocation.objects.filter(**here)) | Exists(named)
        return wanted
