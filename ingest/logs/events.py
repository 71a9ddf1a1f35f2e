"""Where the rules matched in a log."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from django.db.models import Max, Min, Q

from ingest.logs.scans import hits_in
from ingest.models import Stream
from ingest.readers.results import FileKind

CALM_LINES = 200  # this many without a symptom end its storm


@dataclass(frozen=True)
class Events:
    in_view: dict[int, str]  # the symptom of each line that a rule matched
    previous: int | None
    next: int | None


def events_near(stream: Stream, at: int, shown: Collection[int], cited: Collection[int] = ()) -> Events:
    """`previous` and `next` are counted from the line `at`, and also stop at the `cited` lines."""
    if stream.kind == FileKind.JOB_OUTPUT:
        hits = sorted((line, hit.symptom) for hit in hits_in(stream) for line, *_ in [(hit.line,), *hit.others] if line)
        stops, wanted = {*cited, *_storm_starts(hits)}, set(shown)
        in_view = {line: symptom for line, symptom in hits if line in wanted}
    else:
        nearest = stream.events.aggregate(
            previous=Max("line", filter=Q(line__lt=at)), next=Min("line", filter=Q(line__gt=at))
        )
        stops = {*cited, *filter(None, nearest.values())}
        rows = stream.events.filter(line__in=shown).values_list("line", "symptom")
        in_view = {line: symptom for line, symptom in rows if line}
    before, after = [line for line in stops if line < at], [line for line in stops if line > at]
    return Events(in_view, max(before, default=None), min(after, default=None))


def _storm_starts(hits: Sequence[tuple[int, str]]) -> Iterator[int]:
    """A storm is one stop for each of its symptoms, however they interleave, so that "next" gets past it."""
    last_seen: dict[str, int] = {}
    for line, symptom in hits:
        if symptom not in last_seen or line - last_seen[symptom] > CALM_LINES:
            yield line
        last_seen[symptom] = line
