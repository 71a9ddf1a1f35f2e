"""One poll cycle of a collector: the evidence that it adds is spooled together with its new read positions."""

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
# A log's fingerprint covers this many bytes at its start and before the read position. It shows whether the file has
# been rewritten.
FINGERPRINT_BYTES = 512
_LOG, _GAP, _DUMP = "log:", "gap:", "dump:"

ReadAt = Callable[[int, int], bytes]  # takes a size and an offset, as `os.pread` does


class FileReplacedError(Exception):
    """The file no longer begins with what was sent of it."""


class FollowPosition(Struct, frozen=True):
    key: str
    log: FollowedLog
    offset: int = 0
    fingerprint: str = msgspec.field(
        default="", name="witness"
    )  # empty once the server has asked for an earlier offset
    seekable: bool = True
    closed: bool = False


class PollCycle:
    def __init__(self, state: CollectorState, now: datetime) -> None:
        self.state, self.now = state, now
        self.batch = FeedBatch()
        self.bytes_left = CYCLE_BYTES  # at zero a collector stops adding, and the next cycle follows at once
        self.unfinished = False  # set this to have the next cycle follow at once for another reason
        self.server_is_busy = False  # if so, work that can wait is left for a later cycle
        self.errors: list[str] = []  # shown on the feeds page until the next cycle
        self.watching: list[str] = []  # the running jobs whose output has been read to its end
        self.suspended: list[str] = []

    def batches(self) -> list[FeedBatch]:
        """What was added, split into batches that are small enough for the server."""
        groups = constrained_batches(
            self.batch.reports, MAX_FILE_BYTES, get_len=lambda file: len(file.data), strict=False
        )
        *earlier, reports = [list(group) for group in groups] or [[]]
        batches = [*map(FeedBatch, earlier), FeedBatch(reports, self.batch.pieces, self.batch.gaps)]
        return [batch for batch in batches if batch != FeedBatch()]

    def watched(self) -> WatchedJobs | None:
        return WatchedJobs(self.now, self.watching, self.suspended) if self.watching or self.suspended else None

    def report(self, path: str, data: bytes) -> None:
        """Send a whole file. The server tells its kind from its content."""
        if len(data) > MAX_FILE_BYTES:
            self.errors.append(f"{path} was not sent: it is larger than {MAX_FILE_BYTES // 2**20} MiB.")
            return
        self.batch.reports.append(ReportedFile(path, data))
        self.bytes_left -= len(data)

    def report_if_changed(self, name: str, path: str, data: bytes, compare_by: bytes | None = None) -> None:
        """Send a file if it differs from the last one sent under `name`.

        With `compare_by`, only those bytes are compared.
        """
        digest = hashlib.sha256(data if compare_by is None else compare_by).hexdigest()
        if self.state.get(f"report:{name}", str) != digest:
            self.state.put(f"report:{name}", digest)
            self.report(path, data)

    def report_of_job(self, job: str, path: str, data: bytes, file_state: object) -> None:
        """Send a file that a job's owner could have written. The server uses it as evidence of that job alone."""
        name, digest = f"{_DUMP}{job}\n{path}", hashlib.sha256(data).hexdigest()
        self.state.put(f"{name}\nstate", repr(file_state))
        if self.state.get(name, str) != digest:
            self.state.put(name, digest)
            self.batch.reports.append(ReportedFile(path, data, job))
            self.bytes_left -= len(data)

    def has_reported(self, job: str, path: str, file_state: object) -> bool:
        """Whether the file is unchanged since it was last sent, and so need not be read again."""
        return self.state.get(f"{_DUMP}{job}\n{path}\nstate", str) == repr(file_state)

    def is_due(self, name: str, seconds: float) -> bool:
        """True once in so many seconds, also across restarts."""
        last = self.state.get(f"due:{name}", datetime)
        if due := last is None or abs((self.now - last).total_seconds()) >= seconds:
            self.state.put(f"due:{name}", self.now)
        return due

    def offset_in(self, log: FollowedLog) -> int:
        position = self.state.get(_log_key(log), FollowPosition)
        return position.offset if position else 0

    def follow(
        self,
        log: FollowedLog,
        read: ReadAt,
        *,
        written_at: datetime | None = None,
        last: bool = False,
        writer: str = "",
        may_restart: bool = True,
    ) -> bool:
        """Send the file's new bytes. Returns False if the cycle had no room for all of them.

        `writer` tells apart jobs that have had the same id. Without `may_restart`, a file that anything but a new
        attempt has overwritten raises FileReplacedError.
        """
        position = self.state.get(_log_key(log), FollowPosition)
        if position is None or (position.fingerprint and position.fingerprint != _fingerprint(read, position.offset)):
            if position and position.log == log and not may_restart:
                raise FileReplacedError
            if not (head := read(FINGERPRINT_BYTES, 0)):
                return True
            # The key comes from the file, so a collector that has lost its state does not store a log twice.
            seed = [log, writer, head.partition(b"\n")[0], position.key if position and position.log == log else ""]
            position = FollowPosition(hashlib.sha256(msgspec.json.encode(seed)).hexdigest()[:32], log)
        if self.bytes_left <= 0:
            return False
        data = read(self.bytes_left, position.offset)
        complete = len(data) < self.bytes_left
        fingerprint = _fingerprint(read, position.offset + len(data)) if data else position.fingerprint
        # The file may have been emptied and written again between these reads.
        if data and position.fingerprint and position.fingerprint != _fingerprint(read, position.offset):
            return False
        self._add(structs.replace(position, fingerprint=fingerprint), data, written_at, last and complete)
        return complete

    def append(self, log: FollowedLog, data: bytes, *, written_at: datetime | None = None, last: bool = False) -> None:
        """Add to a log that cannot be read again by offset, such as the kernel's or a container's."""
        position = self.state.get(_log_key(log), FollowPosition) or FollowPosition(
            uuid.uuid4().hex, log, seekable=False
        )
        if data or position.offset:
            self._add(position, data, written_at, last)

    def gap(self, gap: EvidenceGap) -> None:
        """Say why a file could not be collected, or with no reason that it now could. Only a change is sent."""
        name = f"{_GAP}{gap.job}\n{gap.start}\n{gap.path}"
        if (self.state.get(name, str) or "") != gap.reason:
            self.state.put(name, gap.reason)
            self.batch.gaps.append(gap)

    def forget_job(self, job: str) -> None:
        """Drop the positions in a job's logs, once no more output is expected."""
        for kind in (_LOG, _GAP, _DUMP):
            self.state.delete_all(f"{kind}{job}\n")

    def forget_log(self, log: FollowedLog) -> None:
        self.state.delete(_log_key(log))

    def _add(self, position: FollowPosition, data: bytes, written_at: datetime | None, last: bool) -> None:
        if data or (last and not position.closed):
            self.batch.pieces.append(
                LogChunk(position.key, position.log, position.offset, data, self.now, written_at, last)
            )
            self.bytes_left -= len(data)
            moved = structs.replace(position, offset=position.offset + len(data), closed=last)
            self.state.put(_log_key(position.log), moved)


def rewind_log(state: CollectorState, chunk: LogChunk, offset: int) -> None:
    """Move a log's position back, because the server holds less than was sent, as after a restore from a backup."""
    position = state.get(_log_key(chunk.log), FollowPosition)
    if position is None or position.key != chunk.key:
        return
    if position.seekable:
        state.put(_log_key(chunk.log), FollowPosition(position.key, position.log, min(offset, position.offset)))
    else:
        state.delete(_log_key(chunk.log))


def _log_key(log: FollowedLog) -> str:
    return f"{_LOG}{log.job}\n{log.node}\n{log.path}"


def _fingerprint(read: ReadAt, offset: int) -> str:
    size = min(offset, FINGERPRINT_BYTES)
    return hashlib.sha256(read(size, 0) + read(size, offset - size)).hexdigest()[:32]
