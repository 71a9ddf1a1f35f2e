"""The messages between a collector and the server.

Their JSON is a public interface, and a FeedBatch is also stored in a collector's spool. So no field may be renamed.
"""

import re
from datetime import UTC, datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

Time = Annotated[datetime, Meta(tz=True)]
Name = Annotated[str, Meta(max_length=200)]
Count = Annotated[int, Meta(ge=0, le=2**53)]
CommentField = Literal["Comment", "AdminComment"]


class ReportedFile(Struct, frozen=True, omit_defaults=True):
    """A whole file, read as an upload is: job records, node states, a health check, a dump."""

    path: str
    data: bytes
    job: Name = ""  # set if the job's owner could have written the file, which then counts only for that job


class FollowedLog(Struct, frozen=True, omit_defaults=True):
    """A growing file: the output of `job`, or else the system log of `node`."""

    path: str
    job: Name = ""
    node: Name = ""  # for a job's output: the node that wrote it, if there is only one
    start: Time | None = None  # of the attempt that began the file


class LogChunk(Struct, frozen=True, omit_defaults=True):
    """The bytes of a log from `offset` on. Sending them twice does no harm."""

    key: Name  # identifies the log, and changes once the file has been emptied or replaced
    log: FollowedLog
    offset: Count
    data: bytes
    read_at: Time
    written_at: Time | None = None  # the file's time of modification
    last: bool = False  # no more is expected


class EvidenceGap(Struct, frozen=True, omit_defaults=True):
    """Evidence of a job that could not be collected. An empty `reason` says that it now could."""

    job: Name
    path: str
    reason: str
    start: Time | None = None  # of the attempt


class FeedBatch(Struct, omit_defaults=True):
    """What a collector found in one poll cycle."""

    reports: list[ReportedFile] = []
    pieces: list[LogChunk] = []
    gaps: list[EvidenceGap] = []


class WatchedJobs(Struct, frozen=True):
    """These jobs were running at this time, and all that they had written by then has been sent."""

    at: Time
    jobs: list[Name]
    suspended: list[Name] = []  # jobs that the scheduler has suspended, whose silence is no stall


class FeedStatus(Struct, frozen=True, omit_defaults=True):
    kind: Annotated[str, Meta(max_length=40)]  # "slurm", "node", "kubernetes"
    host: Name = ""
    timezone: Name = ""  # becomes the cluster's zone, if the cluster has no zone and no evidence yet
    # Null if the collector will not come back, as with --once.
    next_contact_seconds: Annotated[float, Meta(gt=0, le=10**7)] | None = None
    backlog_bytes: Count = 0
    errors: list[str] = []
    acts: bool = False  # the collector carries out drains and returns
    watching: WatchedJobs | None = None


class FeedMessage(Struct, frozen=True):
    status: FeedStatus
    load: FeedBatch


class FeedReceipt(Struct, frozen=True):
    # A chunk that would leave a hole in its log is refused. This gives, by the log's key, the offset to resume from.
    offsets: dict[str, int] = {}
    busy: bool = False  # earlier batches are still being imported, so history should wait


class ActionOrder(Struct, frozen=True):
    id: int
    kind: str  # "drain" or "return"
    node: str  # in lower case, with no domain
    reason: str


class ActionOrders(Struct, frozen=True):
    orders: list[ActionOrder]


class ActionResult(Struct, frozen=True):
    id: Count
    done: bool
    detail: str


class ActionResults(Struct, frozen=True):
    results: Annotated[list[ActionResult], Meta(max_length=1000)]


class CommentOrder(Struct, frozen=True):
    """A verdict to put in the scheduler's comment on an attempt."""

    attempt: Count
    version: Annotated[int, Meta(ge=0, lt=2**31)]  # of the verdict
    job: str
    start: Time
    text: str
    previous: str = ""  # the verdict that it replaces


class CommentOrders(Struct, frozen=True):
    orders: list[CommentOrder]


class CommentResult(Struct, frozen=True):
    order: CommentOrder
    # Where it was written. Null if both hold someone else's text, or if Slurm has a newer job under that id.
    field: CommentField | None = None


class CommentResults(Struct, frozen=True):
    results: Annotated[list[CommentResult], Meta(max_length=1000)]


def as_comment(text: str) -> str:
    """The text in the characters that sacctmgr stores unchanged, and that cannot split a row of `sacct -P`."""
    return " ".join(re.sub(r"[^a-z0-9.,:;()\[\]_/+-]", " ", text.lower().replace("'", "")).split())[:200].strip()


def dated_path(node: str, check: str, time: datetime) -> str:
    """A path that tells the node and the time of a report which names neither."""
    return f"hosts/{node}/{check}-{time.astimezone(UTC):%Y%m%dT%H%M%SZ}.txt"
