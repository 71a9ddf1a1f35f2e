"""Containers' logs: following them, and saving the tail of a log that is about to be deleted."""

import re
import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from more_itertools import chunked

from ingest.collectors.kubernetes.api import KubernetesClient, KubernetesError
from ingest.collectors.kubernetes.attempts import KubernetesJob
from ingest.collectors.kubernetes.containers import ContainerRun, runs_of
from ingest.collectors.kubernetes.objects import Pod
from ingest.collectors.messages import EvidenceGap, FollowedLog
from ingest.collectors.poll_cycle import PollCycle
from ingest.readers.relayed_output import RelayHeader, relay_header_line

PAGE_BYTES = 2 * 2**20
CONCURRENCY = 8
MAX_CYCLE_SECONDS = 20
TAIL_LINES, MAX_TAIL_BYTES = 2000, 128 * 2**20
RETRY_PERIOD = timedelta(hours=1)
TOO_FAST = "It printed too much in one second, and some lines are missing."
ROTATED = "Lines after {:%Y-%m-%d %H:%M:%S} UTC may be missing: Kubernetes rotated the log before they were read."
# A log that begins later than this after its container did has probably lost its first lines.
QUIET_START = timedelta(minutes=5)
NO_TIME = datetime.min.replace(tzinfo=UTC)
_TIMESTAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:\.(\d{1,9}))?(Z|[+-]\d\d:\d\d) ")


class PodLogPage(NamedTuple):
    data: bytes = b""
    error: KubernetesError | None = None


class PodLogReader:
    def __init__(self, api: KubernetesClient) -> None:
        self._api = api
        self._tail_pool = ThreadPoolExecutor(CONCURRENCY)
        self._tails: OrderedDict[str, bytes] = OrderedDict()
        self._asked: dict[str, bool] = {}  # by run: whether the run had ended when its tail was fetched
        self._lock = threading.Lock()
        self.followed: set[str] = set()  # the uids of the pods whose logs are not yet read to their end

    def save_tail(self, pod: Pod) -> None:
        """A log is deleted with its pod, often before the next cycle, and its last lines matter most."""
        if pod.metadata.uid not in self.followed:
            return
        for run in runs_of(pod, datetime.now(UTC)):
            if run.has_log and run.interrupted_at and self._asked.get(run.key) not in (True, bool(run.end)):
                self._asked[run.key] = bool(run.end)
                self._tail_pool.submit(self._fetch_tail, pod.metadata.namespace, run)

    def read(self, cycle: PollCycle, jobs: Sequence[KubernetesJob]) -> None:
        """Send new lines: first of the containers that have ended, then of those that have waited longest."""
        unread = [(job, run) for job in jobs for run in job.runs.values() if not run.read_whole]
        unread.sort(key=lambda pair: (pair[1].end is None, pair[1].tried_at or NO_TIME))
        self.followed, deadline = {run.pod_uid for _, run in unread}, time.monotonic() + MAX_CYCLE_SECONDS
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            for batch in chunked(unread, CONCURRENCY):
                if cycle.bytes_left <= 0 or time.monotonic() > deadline:
                    cycle.unfinished |= cycle.bytes_left <= 0 or any(run.tried_at is None for _, run in unread)
                    return
                pages = pool.map(lambda pair: self._fetch(pair[0].namespace, pair[1]), batch)
                for (job, run), page in zip(batch, pages, strict=True):
                    self._send_page(cycle, job, run, page)

    def _fetch_tail(self, namespace: str, run: ContainerRun) -> None:
        with suppress(KubernetesError):
            data = self._get(namespace, run, tailLines=TAIL_LINES)
            with self._lock:
                self._tails[run.key] = max(data, self._tails.get(run.key, b""), key=_last_timestamp)
                while sum(map(len, self._tails.values())) > MAX_TAIL_BYTES:
                    self._tails.popitem(last=False)

    def _fetch(self, namespace: str, run: ContainerRun) -> PodLogPage:
        if not run.has_log:
            return PodLogPage()
        if run.is_gone:
            return PodLogPage(error=KubernetesError("It is gone.", 404))
        if run.node_loss and run.exit_code is None:
            return PodLogPage(
                error=KubernetesError("Its node does not answer.")
            )  # asking would only wait for the time-out
        try:
            after = _position(run)
            return PodLogPage(self._get(namespace, run, **({"sinceTime": f"{after[:19]}Z"} if after else {})))
        except KubernetesError as error:
            return PodLogPage(error=error)

    def _get(self, namespace: str, run: ContainerRun, **bounds: str | int) -> bytes:
        query = {"container": run.container, "previous": str(run.is_previous).lower(), "timestamps": "true"}
        address = f"/api/v1/namespaces/{namespace}/pods/{run.pod}/log"
        data = self._api.get(address, {**query, "limitBytes": PAGE_BYTES, **bounds})
        # The kubelet has already answered 200 when it finds that the container is gone.
        if data and not _TIMESTAMP.match(data):
            raise KubernetesError(f"The kubelet says: {data[:200].decode(errors='replace').strip()}", 404)
        return data

    def _send_page(self, cycle: PollCycle, job: KubernetesJob, run: ContainerRun, page: PodLogPage) -> None:
        log, is_first = log_of(job, run), not run.read_to
        with self._lock:
            tail = self._tails.get(run.key, b"")
        if run.has_log and (tail or not page.error):
            _note_rotation(run, page.data, tail)
        lines, more = _advance_position(run, page.data, tail)
        is_gone = page.error is not None and page.error.status in (400, 404)
        may_recover = page.error and not is_gone and cycle.now - (run.end or cycle.now) < RETRY_PERIOD
        run.read_whole = run.end is not None and not more and not may_recover
        run.tried_at, run.read_at = cycle.now, run.read_at if more or page.error else cycle.now
        header = RelayHeader(job.id, run.begun_in, run.node, run.aliases)
        heading = relay_header_line(header) if is_first and run.read_to else b""
        cycle.append(log, heading + b"".join(lines), last=run.read_whole, written_at=written_at(run))
        problem = str(page.error or (TOO_FAST if run.lost_lines else ""))
        if is_gone:
            problem = "Kubernetes deleted it before it was read to its end." if run.end and not tail else ""
        if run.missing_after and not problem:
            problem = ROTATED.format(_as_datetime(run.missing_after))
        cycle.gap(EvidenceGap(job.id, log.path, problem, run.begun_in))
        cycle.unfinished |= more
        if run.read_whole:
            cycle.forget_log(log)
            self._asked.pop(run.key, None)
            with self._lock:
                self._tails.pop(run.key, None)


def _note_rotation(run: ContainerRun, *answers: bytes) -> None:
    """A kubelet serves only a log's newest file. An answer from the same file begins with lines that have been read."""
    first = min(filter(None, map(_timestamp, answers)), default="")
    if first and first <= run.missing_after:
        run.missing_after = ""  # the previous answer was from the container's next run
    if run.missing_after or run.lost_lines:
        return
    if after := _position(run):
        run.missing_after = "" if _reaches_back(answers, after) else after
    elif first and run.log_from and _as_datetime(first) > run.log_from + QUIET_START:
        run.missing_after = f"{run.log_from.astimezone(UTC):%Y-%m-%dT%H:%M:%S}.000000000"


def _reaches_back(answers: Sequence[bytes], stamp: str) -> bool:
    return any("" < _timestamp(line) <= stamp for data in answers for line in data.split(b"\n"))


def _advance_position(run: ContainerRun, data: bytes, tail: bytes) -> tuple[list[bytes], bool]:
    """Returns the new lines, and whether more are waiting."""
    after = _position(run)
    more = len(data) >= PAGE_BYTES and not _is_past_end(_last_timestamp(data), run)
    complete = run.end is not None and not more
    lines = _new_lines(data, after, run, whole=complete)
    if complete:
        lines += _new_lines(tail, _timestamp(lines[-1]) if lines else after, run, whole=True)
    if lines:
        run.read_to = (*run.read_to[-1:], _timestamp(lines[-1]))
    elif more:
        following = _as_datetime(max(after, _timestamp(data))) + timedelta(seconds=1)
        run.read_to, run.lost_lines = (f"{following:%Y-%m-%dT%H:%M:%S}.000000000",), True
    return lines, more


def log_of(job: KubernetesJob, run: ContainerRun, name: str = "") -> FollowedLog:
    path = f"{job.namespace}/{run.pod}/{run.container}.{run.number}{name}.log"
    return FollowedLog(path, job.id, run.node, run.begun_in)


def written_at(run: ContainerRun) -> datetime | None:
    """The log's time of writing.

    A peer that stops after the next attempt has begun still belongs to its own attempt.
    """
    if run.attempt_end and run.interrupted_at:
        return run.attempt_end
    return _as_datetime(run.read_to[-1]) if run.read_to else None


def _position(run: ContainerRun) -> str:
    """The timestamp to read on from.

    A container may be restarted before its status says so. The last read was then from its next run, and is ignored.
    """
    return next((stamp for stamp in reversed(run.read_to) if not _is_past_end(stamp, run)), "")


def _is_past_end(stamp: str, run: ContainerRun) -> bool:
    # The runtime may write the last lines a moment after the end, which is cut to whole seconds.
    return bool(
        stamp and run.end and run.exit_code is not None and _as_datetime(stamp) > run.end + timedelta(seconds=2)
    )


def _new_lines(data: bytes, after: str, run: ContainerRun, *, whole: bool) -> list[bytes]:
    """`sinceTime` takes whole seconds, so an answer begins with lines that have been read."""
    *complete, rest = data.split(b"\n")
    lines = [(_timestamp(line), line + b"\n") for line in (*complete, *([rest] if whole and rest else []))]
    # Standard output and error are stamped apart, so times can step back a little.
    known = max((index for index, (stamp, _) in enumerate(lines) if stamp == after), default=None) if after else None
    new = [pair for pair in lines if pair[0] > after] if known is None else lines[known + 1 :]
    if new and _is_past_end(new[-1][0], run):
        new = [pair for pair in new if not _is_past_end(pair[0], run)]
    return [line for stamp, line in new if stamp]


def _timestamp(line: bytes) -> str:
    """The line's timestamp, in UTC and of a fixed length, so that timestamps sort as text."""
    if not (found := _TIMESTAMP.match(line)):
        return ""
    second = found[1].decode()
    if found[3] != b"Z":
        second = f"{datetime.fromisoformat(second + found[3].decode()).astimezone(UTC):%Y-%m-%dT%H:%M:%S}"
    return f"{second}.{(found[2] or b'').decode():0<9}"


def _last_timestamp(data: bytes) -> str:
    return _timestamp(data.rstrip(b"\n").rpartition(b"\n")[2])


def _as_datetime(stamp: str) -> datetime:
    return datetime.fromisoformat(f"{stamp}Z")
