"""Reading a stored file again."""

from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from ingest.models import Stream
from ingest.readers.detection import read_file
from ingest.readers.results import ParsedFile, UnreadableError
from ingest.rules import rules_for_work
from ingest.store.reading import open_stream


def read_again(stream: Stream, zone: tzinfo) -> ParsedFile | None:
    """None if its bytes are gone, or if today's readers do not take it for what it was."""
    if stream.pruned_at:
        return None
    try:
        with open_stream(stream) as file:
            reading = read_file(stream.path, file, rules_for_work(), zone)
    except UnreadableError:
        return None
    return reading if reading.kind == stream.kind else None


def in_zone(moment: datetime, read_in: str, zone: tzinfo) -> datetime:
    """What the same written time means in another zone."""
    return moment.astimezone(ZoneInfo(read_in)).replace(tzinfo=zone).astimezone(UTC)
