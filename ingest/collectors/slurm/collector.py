"""The Slurm collector: what it asks in each poll cycle, and how it keeps up with job records and fills in history."""

import hashlib
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime

from msgspec import Struct

from ingest.collectors.commands import CommandError, RunCommand
from ingest.collectors.poll_cycle import PollCycle
from ingest.collectors.slurm import nodes
from ingest.collectors.slurm.accounting import SacctRow, SlurmAccounting, SqueueDetails, as_table
from ingest.collectors.slurm.associations import send_associations
from ingest.collectors.slurm.outputs import JOB_PREFIX, FollowedJob, OutputFollower

# The controller queues records while slurmdbd is away, so they can turn up late.
OVERLAP_SECONDS = 600
MAX_SLICE_SECONDS, MIN_SLICE_SECONDS = 6 * 3600, 300
MAX_ROWS_PER_SLICE = 20_000
ROWS_PER_FILE = 20_000
MAX_PAUSE_SECONDS = 5
# A step can end after its job, and one on a dead node may never be closed.
STEP_WAIT_SECONDS = 120
_POSITION, _SENT = "accounting", "sent:"

# While there is a backlog, cycles follow each other at once. Slurm is asked for current jobs at most this often.
MIN_POLL_SECONDS = 5
EVENT_SECONDS, ASSOCIATION_SECONDS, LAYOUT_SECONDS = 60, 240, 600


class AccountingPosition(Struct):
    """In epoch seconds.

    Every job that ended between `since` and `until` has been sent, except in the `unread` spans.
    """

    since: int
    until: int
    unread: list[tuple[int, int]]
    slice: int = MAX_SLICE_SECONDS


class SlurmCollector:
    def __init__(
        self,
        run: RunCommand,
        since: datetime | None = None,
        log_globs: Sequence[str] = (),
        dump_globs: Sequence[str] = (),
    ) -> None:
        self._run, self._since = run, int(since.timestamp()) if since else None
        self._outputs = OutputFollower(log_globs, dump_globs)
        self._jobs = JobPoller(SlurmAccounting(run), self._outputs, self._since)
        self._last_run: dict[str, datetime] = {}
        self._failures: dict[str, str] = {}  # each is reported until its query runs again
        self._catching_up = False

    def __call__(self, cycle: PollCycle) -> None:
        changed = False
        if self._is_due(cycle, "present", MIN_POLL_SECONDS if self._catching_up else 0):
            with self._catching_failure("jobs"):
                self._jobs.poll(cycle)
            with self._catching_failure("states"):
                changed = nodes.send_states(cycle, self._run)
        if self._is_due(cycle, "events", 0 if changed else EVENT_SECONDS):
            with self._catching_failure("events"):
                nodes.send_events(cycle, self._run, self._since)
        if self._is_due(cycle, "layout", LAYOUT_SECONDS):
            with self._catching_failure("layout"):
                nodes.send_layout(cycle, self._run)
        if self._is_due(cycle, "associations", ASSOCIATION_SECONDS):
            with self._catching_failure("associations"):
                send_associations(cycle, self._run)
        jobs_are_fresh = "jobs" not in self._failures
        if self._outputs.follow(cycle, states_are_fresh=jobs_are_fresh) and jobs_are_fresh:
            with self._catching_failure("history"):
                self._jobs.backfill(cycle)
        self._catching_up = cycle.unfinished or cycle.bytes_left <= 0
        cycle.errors += dict.fromkeys(self._failures.values())

    def _is_due(self, cycle: PollCycle, query: str, seconds: float) -> bool:
        last_run = self._last_run.get(query)
        if due := last_run is None or query in self._failures or abs((cycle.now - last_run).total_seconds()) >= seconds:
            self._last_run[query] = cycle.now
        return due

    @contextmanager
    def _catching_failure(self, query: str) -> Iterator[None]:
        """One command that fails does not stop the others."""
        self._failures.pop(query, None)
        try:
            yield
        except CommandError as error:
            advice = " Run the collector where Slurm's commands work." if error.missing else ""
            self._failures[query] = f"{error}{advice}"


class JobPoller:
    def __init__(self, accounting: SlurmAccounting, outputs: OutputFollower, since: int | None) -> None:
        self._accounting, self._outputs, self._since = accounting, outputs, since

    def poll(self, cycle: PollCycle) -> None:
        """Send the job records that have changed.

        Steps are asked for only once a job has ended. Raises CommandError.
        """
        now, position = int(cycle.now.timestamp()), self._position(cycle)
        if now - position.until > 3600:
            position.unread.append((position.until - OVERLAP_SECONDS, now - OVERLAP_SECONDS))
            position.until = now
        rows = [
            row
            for row in self._accounting.between(position.until - OVERLAP_SECONDS, None, steps=False)
            if _has_started(row)
        ]
        sent = dict(cycle.state.items(_SENT, str))
        changed = [row for row in rows if sent.get(_sent_key(row)) != _digest(row)]
        # A job whose end was recorded too late for the window still looks running, so it is asked for by id.
        listed = {(row.job, row.start) for row in rows}
        followed = (job for _, job in cycle.state.items(JOB_PREFIX, FollowedJob))
        lost = {
            (job.job, job.start): job.raw_id for job in followed if not job.end and (job.job, job.start) not in listed
        }
        ended = {(row.job, row.start): row.raw_id for row in changed if row.end} | lost
        detailed = [
            one
            for one in _group_by_attempt(self._accounting.of_jobs({*ended.values()}))
            if _attempt_key(one[0]) in ended
        ]
        attempts = [*([row] for row in changed if not row.end), *detailed]
        self._send(cycle, attempts, self._launches(cycle, attempts))
        settled = {_attempt_key(rows[0]) for rows in detailed if _is_settled(rows, now)}
        for row in changed:
            if not row.end or _attempt_key(row) in settled:
                cycle.state.put(_sent_key(row), _digest(row))
        for name in sent.keys() - set(map(_sent_key, rows)):
            cycle.state.delete(name)
        for job, _ in lost.keys() - {_attempt_key(rows[0]) for rows in detailed}:
            cycle.state.delete(JOB_PREFIX + job)
            cycle.forget_job(job)
        position.until = now
        cycle.state.put(_POSITION, position)

    def backfill(self, cycle: PollCycle) -> None:
        """Send one slice of history, the newest first. Raises CommandError."""
        position = self._position(cycle)
        if not position.unread:
            return
        first, last = position.unread[-1]
        start, began = max(first, last - position.slice), time.monotonic()
        try:
            rows = self._accounting.between(start, last, steps=True)
        except CommandError:
            position.slice = max(MIN_SLICE_SECONDS, position.slice // 2)
            cycle.state.put(_POSITION, position)
            raise
        took = time.monotonic() - began
        self._send(cycle, [one for one in _group_by_attempt(rows) if start <= (one[0].end or 0) <= last], {})
        position.unread[-1:] = [(first, start)] if start > first else []
        wanted = position.slice // 2 if len(rows) > MAX_ROWS_PER_SLICE else position.slice * 2
        position.slice = min(MAX_SLICE_SECONDS, max(MIN_SLICE_SECONDS, wanted))
        cycle.state.put(_POSITION, position)
        cycle.unfinished = True
        # Let slurmdbd rest for as long as the query took.
        time.sleep(min(took, MAX_PAUSE_SECONDS))

    def _position(self, cycle: PollCycle) -> AccountingPosition:
        now = int(cycle.now.timestamp())
        position = cycle.state.get(_POSITION, AccountingPosition) or AccountingPosition(now - OVERLAP_SECONDS, now, [])
        if self._since is not None and self._since < position.since:
            position.unread.insert(0, (self._since, position.since))
            position.since = self._since
        return position

    def _launches(
        self, cycle: PollCycle, attempts: Sequence[Sequence[SacctRow]]
    ) -> dict[tuple[str, int | None], SqueueDetails]:
        def is_new(row: SacctRow) -> bool:
            known = cycle.state.get(JOB_PREFIX + row.job, FollowedJob)
            return row.ran and not row.cells.get("StdOut") and (known is None or known.start < (row.start or 0))

        return self._accounting.launches() if any(is_new(rows[0]) for rows in attempts) else {}

    def _send(
        self,
        cycle: PollCycle,
        attempts: Sequence[Sequence[SacctRow]],
        launches: dict[tuple[str, int | None], SqueueDetails],
    ) -> None:
        batch: list[SacctRow] = []
        for index, rows in enumerate(attempts, 1):
            batch += rows
            if len(batch) >= ROWS_PER_FILE or index == len(attempts):
                table = as_table(batch)
                cycle.report(f"slurm/sacct-{hashlib.sha256(table).hexdigest()[:12]}.txt", table)
                batch = []
        for row in sorted((rows[0] for rows in attempts), key=lambda row: row.start or 0):
            self._outputs.track(cycle, row, launches.get((row.raw_id, row.uid)))


def _group_by_attempt(rows: Sequence[SacctRow]) -> Iterator[list[SacctRow]]:
    """Each attempt's row, followed by the rows of its steps."""
    starts = [index for index, row in enumerate(rows) if not row.is_step]
    spans = zip(starts, [*starts[1:], len(rows)], strict=False)
    return (list(rows[start:end]) for start, end in spans if _has_started(rows[start]))


def _has_started(row: SacctRow) -> bool:
    """A pending job has nothing to diagnose yet."""
    return row.state != "PENDING"


def _is_settled(rows: Sequence[SacctRow], now: int) -> bool:
    return all(row.end for row in rows) or now - (rows[0].end or now) > STEP_WAIT_SECONDS


def _attempt_key(row: SacctRow) -> tuple[str, int | None]:
    return row.job, row.start


def _sent_key(row: SacctRow) -> str:
    return f"{_SENT}{row.job}\n{row.submit}"


def _digest(row: SacctRow) -> str:
    return hashlib.sha256(as_table([row])).hexdigest()[:16]
