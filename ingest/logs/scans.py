"""The parts of a job output's stored scan that its reader needs.

They are under whichever rules made the scan, because a page must not wait for a large file to be scanned again.
"""

from typing import TypeVar

import msgspec
import zstandard
from msgspec import Struct

from attribution.evidence import Placement
from ingest.models import StoredScan, Stream
from ingest.readers.results import FileKind


class Hit(Struct, gc=False):
    """A sighting without its text and details, which are most of the cost of reading a storm."""

    symptom: str
    line: int | None
    others: list[tuple[int, int, int | None]] = []


class _Hits(Struct):
    sightings: list[Hit] = []


class _Places(Struct):
    placements: list[Placement] = []


Part = TypeVar("Part", _Hits, _Places)


def hits_in(stream: Stream) -> list[Hit]:
    return _part(stream, _Hits).sightings


def placements_in(stream: Stream) -> list[Placement]:
    return _part(stream, _Places).placements


def _part(stream: Stream, part: type[Part]) -> Part:
    scans = StoredScan.objects.filter(stream=stream).values_list("whole", flat=True)
    whole = scans.first() if stream.kind == FileKind.JOB_OUTPUT else None
    return msgspec.msgpack.decode(zstandard.decompress(whole), type=part) if whole else part()
