"""The layout of the search index, which only says which frames of the stored logs need not be read.

It is in the database, so all workers share it, and it is backed up and deleted with its cluster.
"""

from functools import cache
from hashlib import sha256
from itertools import accumulate, pairwise
from pathlib import Path

from zstandard import ZstdError

from attribution import masking
from ingest.log_index.ngrams import SLOTS
from ingest.models import Segment
from ingest.readers.results import FileKind

LAYOUT_VERSION = 2  # raise it with any change to the terms, to the columns or to `read_blocks`
COLUMNS = 128  # of a shard
# A bitmap holds slot * COLUMNS + column for this many slots, which fills one of roaring's containers.
SLOTS_PER_PART = 2**16 // COLUMNS
PARTS = SLOTS // SLOTS_PER_PART
UNREAD = -1  # the column of a segment that could not be read, which every search tries again

NODE_LOG_KINDS = (FileKind.SYSLOG, FileKind.HEALTH_CHECK)
LOG_KINDS = (FileKind.JOB_OUTPUT, *NODE_LOG_KINDS)
LOST_FILE_ERRORS = (FileNotFoundError, ZstdError)


@cache
def current_version() -> str:
    """Masked text is what is indexed, so other rules for masking need another index."""
    rules = Path(masking.__file__).read_bytes() + masking.secret_prefilter().pattern
    return sha256(b"%d %b" % (LAYOUT_VERSION, rules)).hexdigest()


def lines_by_frame(segment: Segment) -> list[range]:
    """A line belongs to the frame in which it ends."""
    edges = list(accumulate(segment.newlines, initial=segment.newlines_before + 1))
    if segment.offset + segment.size == segment.stream.size:
        edges[-1] = segment.stream.lines + 1
    return [range(*ends) for ends in pairwise(edges)]
