"""Finding a string in all of a cluster's logs, a page at a time: the last log to arrive first, each from its start."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

import msgspec
from django.core import signing
from django.core.exceptions import ValidationError
from django.db.models import Q, Sum

from attribution.masking import printable
from ingest.line_origins import LogPart, Origin
from ingest.log_index.lookup import Batch, Candidate, find_candidates
from ingest.log_index.shards import LOST_FILE_ERRORS
from ingest.log_search import excerpt, lines_holding
from ingest.models import Attempt, Stream
from ingest.store.lines import MAX_LINE_LENGTH, fold_case, read_blocks
from reliability.filters import MAX_ID
from reliability.search.log_scope import LogQuery, LogScope, Reader

logger = logging.getLogger(__name__)

SECONDS_PER_PAGE = 0.8
# A page that has plenty to show ends sooner. A rare string gets all of the time, so that one page holds all its lines.
PLENTY_OF_HITS, SECONDS_WITH_PLENTY = 25, 0.15
_SALT = "firstfault.search"


class FirstSeen(msgspec.Struct, frozen=True, array_like=True):
    time: datetime
    time_is_exact: bool
    log: int
    line: int
    attempt: int | None
    can_open: bool


class Position(NamedTuple):
    """All lines before it have been searched."""

    stream: int
    line: int = 1


class Cursor(msgspec.Struct, array_like=True):
    """Where a search goes on, and what it has found so far."""

    position: Position = Position(MAX_ID - 1)
    count: int = 0
    first_seen: FirstSeen | None = None
    incomplete: bool = False  # a stored file was missing or damaged

    def encode(self) -> str:
        return signing.dumps(msgspec.to_builtins(self), salt=_SALT)

    @classmethod
    def decode(cls, text: str) -> "Cursor":
        with suppress(signing.BadSignature, msgspec.ValidationError):
            return msgspec.convert(signing.loads(text, salt=_SALT), cls) if text else cls()
        raise ValidationError("The cursor is not one that this search gave. Leave it out to start again.")


class Hit(NamedTuple):
    stream: Stream
    line: int
    text: str
    cut: bool
    job: str | None
    attempt: Attempt | None
    origin: Origin
    can_open: bool  # a limited viewer cannot open a log that another team's attempt shares


@dataclass
class Occurrences:
    """Of one attempt or one node."""

    first_seen: datetime
    count: int = 0


@dataclass
class SearchPage:
    cursor: Cursor
    hits: list[Hit] = field(default_factory=list)
    attempts: dict[Attempt, Occurrences] = field(default_factory=dict)
    nodes: dict[str, Occurrences] = field(default_factory=dict)
    is_last: bool = False
    progress: float = 1.0  # the share of the reader's logs, by size, that has been searched

    def count(self, hit: Hit) -> None:
        node, time, _, is_exact = hit.origin
        tallies = [self.attempts.setdefault(hit.attempt, Occurrences(time))] if hit.attempt else []
        tallies += [self.nodes.setdefault(node, Occurrences(time))] if node else []
        for tally in tallies:
            tally.first_seen, tally.count = min(tally.first_seen, time), tally.count + 1
        self.cursor.count += 1
        if not self.cursor.first_seen or time < self.cursor.first_seen.time:
            attempt = hit.attempt.pk if hit.attempt else None
            self.cursor.first_seen = FirstSeen(time, is_exact, hit.stream.pk, hit.line, attempt, hit.can_open)


def search_logs(
    query: LogQuery, reader: Reader, cursor: Cursor, limit: int, seconds: float | None = None
) -> SearchPage:
    """It stops after `limit` hits or so many seconds. With a limit of 0 it lists no hits, and only counts them."""
    scope, page = LogScope(query, reader), SearchPage(cursor)
    seconds = SECONDS_PER_PAGE if seconds is None else seconds
    deadline, soon = time.monotonic() + seconds, time.monotonic() + SECONDS_WITH_PLENTY
    for number, step in enumerate(_Search(query, scope, cursor).steps(limited=reader.limited)):
        if not number:
            # However long the first queries took, some time is left for reading.
            deadline = max(deadline, time.monotonic() + seconds / 2)
        if isinstance(step, Hit):
            if limit and len(page.hits) == limit:
                return _pause(page, scope, Position(step.stream.pk, step.line))
            page.count(step)
            page.hits += [step] if limit else []
        elif step.stream:
            has_plenty = len(page.hits) >= PLENTY_OF_HITS and step.line == 1  # a log that was begun is read on
            if time.monotonic() > (min(soon, deadline) if has_plenty else deadline):
                return _pause(page, scope, step)
    page.is_last = True
    return page


def searchable(text: str) -> str:
    """The text as a log would show it. Raises ValidationError."""
    if "\n" in text.rstrip("\n"):
        raise ValidationError("A search looks within lines. Give it one line, or a part of one.")
    if not (text := printable(text.rstrip("\n"))).strip():
        raise ValidationError("Give the text to search for.")
    return text


class _Search:
    """Yields the hits, and between them positions at which the search may pause."""

    def __init__(self, query: LogQuery, scope: LogScope, cursor: Cursor) -> None:
        self._query, self._scope, self._cursor, self._start = query, scope, cursor, cursor.position
        self._wanted = fold_case(query.text.encode())

    def steps(self, *, limited: bool) -> Iterator[Hit | Position]:
        cluster, streams = self._query.cluster.pk, self._scope.streams()
        for batch in find_candidates(cluster, streams, self._wanted, self._start.stream, limited=limited):
            yield from self._in_batch(batch)
            yield Position(batch.next_stream)

    def _in_batch(self, batch: Batch) -> Iterator[Hit | Position]:
        parts, whole = self._scope.parts({one.segment.stream for one in batch.candidates})
        for candidate in batch.candidates:
            stream = candidate.segment.stream_id
            first = max(candidate.lines.start, self._start.line if stream == self._start.stream else 1)
            for part in parts[stream]:
                lines = range(max(first, part.lines.start), min(candidate.lines.stop, part.lines.stop))
                try:
                    yield from self._in_lines(candidate, part, lines, can_open=stream in whole)
                except LOST_FILE_ERRORS as error:
                    logger.warning("Could not search a part of log %d: %s", stream, error)
                    self._cursor.incomplete = True

    def _in_lines(self, candidate: Candidate, part: LogPart, lines: range, can_open: bool) -> Iterator[Hit | Position]:
        stream, done = part.stream, 0
        for block in read_blocks(stream, lines, candidate.segment, mask=candidate.may_hold_secrets):
            for number, line in lines_holding(block, self._wanted):
                if number > done and self._scope.holds(part, origin := part.origin_of(line)):
                    text, cut = excerpt(line, self._query.text, MAX_LINE_LENGTH), len(line) > MAX_LINE_LENGTH
                    yield Hit(stream, number, text, cut, part.job, part.attempt, origin, can_open)
                done = number
                yield Position(stream.pk, number + 1)
            if block.next_line > block.first_line:
                yield Position(stream.pk, block.next_line)


def _pause(page: SearchPage, scope: LogScope, position: Position) -> SearchPage:
    page.cursor.position, streams = position, scope.streams()
    sizes = streams.aggregate(all=Sum("size", default=0), done=Sum("size", filter=Q(pk__gt=position.stream), default=0))
    size, lines = streams.filter(pk=position.stream).values_list("size", "lines").first() or (0, 0)
    done = sizes["done"] + size * (position.line - 1) / max(lines, 1)
    page.progress = min(0.99, round(done / max(sizes["all"], 1), 2))
    return page
