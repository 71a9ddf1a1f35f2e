"""Which attempt and node a stored line comes from, and when it was written."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import NamedTuple
from zoneinfo import ZoneInfo

from more_itertools import map_reduce

from attribution.extract.log_lines import parse_job_line, parse_node_line
from attribution.hostlist import HostListError, expand_hosts
from attribution.times import Clock, Timestamp, find_stamp
from ingest.clusters import node_name, stem_of
from ingest.imports.node_evidence import middle_of
from ingest.log_search import placements_in
from ingest.models import Attempt, OutputRange, Stream
from ingest.readers.results import FileKind

PREFIX_LENGTH = 300
# A job may write its times in another zone. A time further from its run is something that it talks about.
CLOCK_SLACK = timedelta(days=1)
_ATTEMPT_FIELDS = ("job", "number", "name", "user", "start", "end", "when", "node_list")


class Origin(NamedTuple):
    node: str | None
    earliest: datetime
    latest: datetime
    time_is_exact: bool  # the line gives it; if not, the two are its attempt's start and end, or its file's arrival


class LogPart:
    """The lines of a stream that one attempt owns, or all of a stream that none does."""

    def __init__(self, stream: Stream, lines: range, attempt: Attempt | None, zone: ZoneInfo) -> None:
        self.stream, self.lines, self.attempt, self._zone = stream, lines, attempt, zone

    @cached_property
    def job(self) -> str | None:
        if self.attempt:
            return self.attempt.job
        return self.stream.job.scheduler_id if self.stream.job else None

    def origin_of(self, line: str) -> Origin:
        prefix = line[:PREFIX_LENGTH]
        if self.stream.kind == FileKind.JOB_OUTPUT:
            return self._origin(self._node_of(prefix), find_stamp(prefix))
        parsed = parse_node_line(prefix)
        host = parsed.node or self.stream.host
        return self._origin(node_name(host) if host else None, parsed.stamp)

    def _origin(self, node: str | None, stamp: Timestamp | None) -> Origin:
        attempt, arrived = self.attempt, self.stream.updated_at
        if (seconds := self._clock.resolve(stamp)) is not None:
            time = datetime.fromtimestamp(seconds, UTC)
            too_early = attempt and attempt.start and time < attempt.start - CLOCK_SLACK
            if not (too_early or (attempt and attempt.end and time > attempt.end + CLOCK_SLACK)):
                return Origin(node, time, time, time_is_exact=True)
        if not attempt:
            return Origin(node, arrived, arrived, time_is_exact=False)
        return Origin(node, attempt.start or attempt.when, attempt.end or max(attempt.when, arrived), False)

    def _node_of(self, prefix: str) -> str | None:
        if len(self._nodes) == 1:
            return next(iter(self._nodes))
        speaker = parse_job_line(prefix)
        for host in (speaker.node, self.stream.host):
            if node := self._own_node(host):
                return node
        if speaker.rank is None and speaker.task is None:
            return None
        return self._placed.get(("rank", speaker.rank)) or self._placed.get(("task", speaker.task))

    def _own_node(self, host: str | None) -> str | None:
        """A prefix may also be a pod's name or an address."""
        if not host:
            return None
        if (name := node_name(host)) in self._nodes or not self._nodes:
            return name
        return stem_of(name) if stem_of(name) in self._nodes else None

    @cached_property
    def _clock(self) -> Clock:
        return Clock(self._zone, (self.attempt.when if self.attempt else middle_of(self.stream)).timestamp())

    @cached_property
    def _nodes(self) -> set[str]:
        try:
            return set(map(node_name, expand_hosts(self.attempt.node_list))) if self.attempt else set()
        except HostListError:
            return set()

    @cached_property
    def _placed(self) -> dict[tuple[str, int | None], str | None]:
        """The node of each rank and srun task that the log places on exactly one."""
        places = [place for place in placements_in(self.stream) if place.line in self.lines and place.node]
        world = max((place.world or 0 for place in places), default=0)
        pairs = [(("task", place.task), place.node) for place in places if place.task is not None]
        pairs += [
            (("rank", one.rank), one.node) for one in places if one.rank is not None and one.world in (None, world)
        ]
        nodes = map_reduce(pairs, lambda pair: pair[0], lambda pair: self._own_node(pair[1]), set)
        return {key: found.pop() for key, found in nodes.items() if len(found) == 1}


def parts_of(streams: Collection[Stream], whole: Collection[int], zone: ZoneInfo) -> dict[int, list[LogPart]]:
    """The parts of each stream, by its id.

    In the streams that the reader may see `whole`, each attempt also gets the lines up to the next one's, such as
    those that came after its last diagnosis. In the others it gets only the lines that are certainly its own.
    """
    ranges = OutputRange.objects.filter(stream__among=[stream.pk for stream in streams]).select_related("attempt")
    ranges = ranges.only("stream", "first_line", "last_line", *(f"attempt__{field}" for field in _ATTEMPT_FIELDS))
    by_stream = map_reduce(ranges.order_by("first_line", "pk"), lambda owned: owned.stream_id)
    parts = {}
    for stream in streams:
        owned, end = by_stream.get(stream.pk, []), stream.lines + 1
        starts = [1, *(one.first_line for one in owned[1:])]
        stops = [*starts[1:], end]
        if stream.pk not in whole:
            starts = [max([one.first_line, *(o.last_line + 1 for o in owned[:at])]) for at, one in enumerate(owned)]
            stops = [min(one.last_line + 1, stop) for one, stop in zip(owned, stops, strict=False)]
        attempts = [one.attempt for one in owned] or [None]
        spans = zip(starts, stops, attempts, strict=False)
        parts[stream.pk] = [LogPart(stream, range(start, stop), attempt, zone) for start, stop, attempt in spans]
    return parts
