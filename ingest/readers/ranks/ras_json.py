"""What `ncclras -f json` prints: snapshots of every communicator, or in monitor mode a run of events."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from attribution.extract.lines.stamps import find_stamp
from attribution.ranks.traces import MOST_RANKS, Group, Life, Trace
from ingest.readers.json_text import TOO_DEEP
from ingest.readers.limits import MAX_JSON_BYTES
from ingest.readers.ranks.dump_reading import as_name, dump_reading, read_whole
from ingest.readers.reading import Reading, UnreadableError
from ingest.readers.streams import Stream
from ingest.readers.text import decode

SOURCE = "NCCL RAS"
# Two that are alike show that nothing moves.
KEPT_SAMPLES = 2

_Count = Annotated[int, Meta(ge=0, le=2**60)]
_Rank = Annotated[int, Meta(ge=0, le=MOST_RANKS)]
_DOCUMENT = re.compile(r"^[ \t]*\{", re.M)


class _Status(Struct):
    unresponsive: bool = False
    considered_dead: bool = False


class _Member(Struct):
    rank: _Rank
    host: str = ""
    pid: Annotated[int, Meta(ge=-1, le=2**60)] = 0
    status: _Status = msgspec.field(default_factory=_Status)
    collective_counts: Annotated[dict[str, _Count], Meta(max_length=8)] = {}


class _Communicator(Struct):
    hash: str
    size: _Rank
    secondary_hash: str = ""
    ranks: list[_Member] = []
    missing_ranks: list[_Member] = []


class _Peer(Struct):
    host: str
    pid: _Count


class _Report(Struct):
    timestamp: str = ""
    communicators: list[_Communicator] | None = None
    event: str = ""
    peer: _Peer | None = None


def read_ras_json(content: Stream) -> Reading:
    text = decode(read_whole(content, MAX_JSON_BYTES, "Keep the last two of its snapshots."))
    snapshots: list[_Report] = []
    deaths, warnings = [], []
    try:
        for report in _reports(text):
            if report.communicators is not None:
                snapshots = [*snapshots, report][-KEPT_SAMPLES:]
            elif report.event == "PEER_DEAD" and (peer := report.peer):
                when = find_stamp(report.timestamp[:100])
                deaths.append(Trace(SOURCE, node=as_name(peer.host), pid=peer.pid, life=Life.DEAD, time=when))
    except UnreadableError as error:
        if not (snapshots or deaths):
            raise
        warnings.append(f"{error} What comes before that was read.")
    traces = [trace for sample, report in enumerate(snapshots) for trace in _traces(report, sample)]
    return dump_reading(SOURCE, [*traces, *deaths], warnings=warnings)


def _reports(text: str) -> Iterator[_Report]:
    """A loop that appends to one file leaves several documents, perhaps with dates between them."""
    decoder, place = json.JSONDecoder(), 0
    while opening := _DOCUMENT.search(text, place):
        try:
            document: Any
            document, place = decoder.raw_decode(text, opening.end() - 1)
            yield msgspec.convert(document, _Report)
        except RecursionError as error:
            raise UnreadableError(TOO_DEEP) from error
        except msgspec.ValidationError as error:
            raise UnreadableError(f"it is not laid out as ncclras's JSON is: {str(error)[:200]}.") from error
        except ValueError as error:
            raise UnreadableError(f"ncclras's JSON is cut off or damaged: {str(error)[:200]}.") from error


def _traces(report: _Report, sample: int) -> Iterator[Trace]:
    groups: dict[tuple[str, int], list[Group]] = defaultdict(list)
    lives: dict[tuple[str, int], Life] = {}
    for communicator in report.communicators or ():
        name = as_name(f"{communicator.hash[:20]} {communicator.secondary_hash[:40]}".strip())
        for member in (*communicator.ranks, *communicator.missing_ranks):
            process, status = (as_name(member.host), member.pid), member.status
            counts = {as_name(kind): count for kind, count in member.collective_counts.items()}
            issued = sum(counts.values()) if counts else None
            groups[process].append(
                Group(name, "communicator", size=communicator.size, position=member.rank, issued=issued, counts=counts)
            )
            if status.considered_dead or status.unresponsive:
                lives[process] = Life.DEAD if status.considered_dead else Life.UNRESPONSIVE
    when = find_stamp(report.timestamp[:100])
    for (host, pid), joined in sorted(groups.items()):
        life = lives.get((host, pid), Life.ALIVE)
        yield Trace(
            SOURCE,
            node=host or None,
            pid=pid,
            sample=sample,
            life=life,
            groups=joined,
            hides_transfers=len(joined) > 1,
            time=when,
        )
