"""One round of collecting: what a collector adds to it is spooled together with the places that it has reached."""

import hashlib
import uuid
from collections.abc import Callable
from datetime import datetime

import msgspec
from more_itertools import constrained_batches
from msgspec import Struct, structs

from ingest.collectors.messages import EvidenceGap, FeedBatch, FollowedLog, LogChunk, ReportedFile, WatchedJobs
from ingest.collectors.state import CollectorState

CYCLE_BYTES = 8 * 2**20
MAX_FILE_BYTES = 32 * 2**20
# This much of a log's start, and of what was read last, shows whether the file has been written anew.
FINGERPRINT_BYTES = 512
_LOG, _GAP, _DUMP = "log:", "gap:", "dump:"

ReadAt = Callable[[int, int], bytes]  # takes a size and an offset, as `os.pread` does


class FileReplacedError(Exception):
    """The file no longer begins with what was sent of it."""


class FollowPosition(Struct, frozen=True):
    key: str
    log: FollowedLog
    offset: int = 0
    witness: str = ""  # empty once the server has asked for an earlier offset
    seekable: bool = True
    closed: bool = False


class PollCycle:
    def __init__(self, state: CollectorState, now: datetime) -> None:
        self.state, self.now = state, now
        self.load = FeedBatch()
        self.bytes_left = CYCLE_BYTES  # a collector stops adding when none is left, and the next round follows at once
        self.unfinished = False  # set it to get the next round at once for another reason
        self.server_is_busy = False  # what can wait is then left for a later round
        self.errors: list[str] = []  # shown on the feeds page until the next round
        self.watching: list[str] = []  # the running jobs whose output has been read to its end
        self.suspended: list[str] = []

    def loads(self) -> list[FeedBatch]:
        """What was added, in parts that the server accepts however many reports there are."""
        batches = constrained_batches(
            self.load.reports, MAX_FILE_BYTES, get_len=lambda one: len(one.data), strict=False
        )
        *earlier, reports = [list(batch) for batch in batches] or [[]]
        loads = [*map(FeedBatch, earlier), FeedBatch(reports, self.load.pieces, self.load.gaps)]
        return [load for load in loads if load != FeedBatch()]

    def watched(self) -> WatchedJobs | None:
        return WatchedJobs(self.now, self.watching, self.suspended) if self.watching or self.suspended else None

    def report(self, path: str, data: bytes) -> None:
        """Send a whole file. The server tells its kind from its content."""
        if len(data) > MAX_FILE_BYTES:
            self.errors.append(f"{path} was not sent: it is larger than {MAX_FILE_BYTES // 2**20} MiB.")
            return
        self.load.reports.append(ReportedFile(path, data))
        self.bytes_left -= len(data)

    def report_if_changed(self, name: str, path: str, data: bytes, essence: bytes | None = None) -> None:
        """`essence` is the part of it whose change matters."""
        digest = hashlib.sha256(data if essence is None else essence).hexdigest()
        if self.state.get(f"report:{name}", str) != digest:
            self.state.put(f"report:{name}", digest)
            self.report(path, data)

    def report_of_job(self, job: str, path: str, data: bytes, state: object) -> None:
        """Send a file that a job's owner could have written. The server lets it speak of that job alone."""
        name, digest = f"{_DUMP}{job}\n{path}", hashlib.sha256(data).hexdigest()
        self.state.put(f"{name}\nstate", repr(state))
        if self.state.get(name, str) != digest:
            self.state.put(name, digest)
            self.load.reports.append(ReportedFile(path, data, job))
            self.bytes_left -= len(data)

    def has_reported(self, job: str, path: str, state: object) -> bool:
        """Whether the file is in the `state` in which it was last sent, and so need not be read again."""
        return self.state.get(f"{_DUMP}{job}\n{path}\nstate", str) == repr(state)

    def is_due(self, name: str, seconds: float) -> bool:
        """True once in so many seconds, also across restarts."""
        last = self.state.get(f"due:{name}", datetime)
        if due := last is None or abs((self.now - last).total_seconds()) >= seconds:
            self.state.put(f"due:{name}", self.now)
        return due

    def place_in(self, log: FollowedLog) -> int:
        cursor = self.state.get(_log_key(log), FollowPosition)
        return cursor.offset if cursor else 0

    def follow(
        self,
        log: FollowedLog,
        read: ReadAt,
        *,
        written_at: datetime | None = None,
        last: bool = False,
        writer: str = "",
        anew: bool = True,
    ) -> bool:
        """Send what the file has gained. False if the round had no room for all of it.

        `writer` tells apart jobs that have had the same id. Unless `anew`, only a new attempt may overwrite the file.
        """
        cursor = self.state.get(_log_key(log), FollowPosition)
        if cursor is None or (cursor.witness and cursor.witness != _fingerprint(read, cursor.offset)):
            if cursor and cursor.log == log and not anew:
                raise FileReplacedError
            if not (head := read(FINGERPRINT_BYTES, 0)):
                return True
            # It does not depend on the state, so a collector that has lost that does not store a log twice.
            seed = [log, writer, head.partition(b"\n")[0], cursor.key if cursor and cursor.log == log else ""]
            cursor = FollowPosition(hashlib.sha256(msgspec.json.encode(seed)).hexdigest()[:32], log)
        if self.bytes_left <= 0:
            return False
        data = read(self.bytes_left, cursor.offset)
        whole = len(data) < self.bytes_left
        witness = _fingerprint(read, cursor.offset + len(data)) if data else cursor.witness
        # The file may have been emptied and written again between these reads.
        if data and cursor.witness and cursor.witness != _fingerprint(read, cursor.offset):
            return False
        self._add(structs.replace(cursor, witness=witness), data, written_at, last and whole)
        return whole

    def append(self, log: FollowedLog, data: bytes, *, written_at: datetime | None = None, last: bool = False) -> None:
        """Add to a log that cannot be read again by offset, such as the kernel's or a container's."""
        cursor = self.state.get(_log_key(log), FollowPosition) or FollowPosition(uuid.uuid4().hex, log, seekable=False)
        if data or cursor.offset:
            self._add(cursor, data, written_at, last)

    def gap(self, gap: EvidenceGap) -> None:
        """Say why a file could not be collected, or with no reason that it now could. Only a change is sent."""
        name = f"{_GAP}{gap.job}\n{gap.start}\n{gap.path}"
        if (self.state.get(name, str) or "") != gap.reason:
            self.state.put(name, gap.reason)
            self.load.gaps.append(gap)

    def forget_job(self, job: str) -> None:
        """Drop the places in its logs, once no more is expected of it."""
        for kind in (_LOG, _GAP, _DUMP):
            self.state.delete_all(f"{kind}{job}\n")

    def forget_log(self, log: FollowedLog) -> None:
        self.state.delete(_log_key(log))

    def _add(self, cursor: FollowPosition, data: bytes, written_at: datetime | None, last: bool) -> None:
        if data or (last and not cursor.closed):
            self.load.pieces.append(LogChunk(cursor.key, cursor.log, cursor.offset, data, self.now, written_at, last))
            self.bytes_left -= len(data)
            moved = structs.replace(cursor, offset=cursor.offset + len(data), closed=last)
            self.state.put(_log_key(cursor.log), moved)


def rewind_log(state: CollectorState, piece: LogChunk, offset: int) -> None:
    """The server holds less of a log than was sent, as after a restore from a backup."""
    cursor = state.get(_log_key(piece.log), FollowPosition)
    if cursor is None or cursor.key != piece.key:
        return
    if cursor.seekable:
        state.put(_log_key(piece.log), FollowPosition(cursor.key, cursor.log, min(offset, cursor.offset)))
    else:
        state.delete(_log_key(piece.log))


def _log_key(log: FollowedLog) -> str:
    return f"{_LOG}{log.job}\n{log.node}\n{log.path}"


def _fingerprint(read: ReadAt, offset: int) -> str:
    size = min(offset, FINGERPRINT_BYTES)
    return hashlib.sha256(read(size, 0) + read(size, offset - size)).hexdigest()[:32]
