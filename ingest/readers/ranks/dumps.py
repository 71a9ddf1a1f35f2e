"""The parsed file that the readers of all dumps of collectives return."""

from collections.abc import Sequence
from functools import lru_cache

from attribution.enums import EvidenceSource
from attribution.evidence import Scan
from attribution.masking import mask_secrets, printable
from attribution.ranks.traces import Trace
from ingest.readers.results import FileKind, ParsedFile

MAX_NAME_LENGTH = 120


def parsed_dump(
    format: str, traces: Sequence[Trace], *, host: str | None = None, warnings: Sequence[str] = ()
) -> ParsedFile:
    times = sorted((trace.time for trace in traces if trace.time), key=lambda stamp: stamp.seconds)
    scan = Scan(
        source=EvidenceSource.DUMP,
        traces=list(traces),
        first_stamp=times[0] if times else None,
        last_stamp=times[-1] if times else None,
    )
    return ParsedFile(kind=FileKind.DUMP, format=format, scan=scan, host=host, warnings=tuple(warnings))


def safe_name(text: str) -> str:
    """Shorten, mask and clean a name for storage: a pickle's text may hold half of a surrogate pair."""
    return _cleaned(text[:MAX_NAME_LENGTH])


@lru_cache(maxsize=4096)
def _cleaned(text: str) -> str:
    return mask_secrets(printable(text.encode(errors="replace").decode()))
