"""The queries to sacct and squeue.

Neither program quotes its output, and a job's name or path may hold a line break and text that looks like another row.
So each row begins with cells that no user controls. One of them is a time with a secret mark, which reaches Slurm
through the environment.
"""

import re
import secrets
from collections.abc import Collection, Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property

from more_itertools import chunked
from msgspec import Struct

from ingest.collectors.commands import CommandError, RunCommand

TRUSTED_FIELDS = ("JobID", "JobIDRaw", "UID", "GID", "Submit", "Start", "End", "State")
RECORD_FIELDS = (
    *("ExitCode", "DerivedExitCode", "Timelimit", "NodeList", "AllocTRES", "FailedNode"),
    *("User", "Account", "Partition", "JobName"),
)
OUTPUT_FIELDS = ("Restarts", "SLUID", "WorkDir", "StdOut", "StdErr", "SubmitLine")
# With a time window, RUNNING selects every job that ran in it. A job can reach the other states without having started.
STATES = "RUNNING,CANCELLED,DEADLINE,BOOT_FAIL,FAILED"
SEPARATOR = "\x1f"
JOBS_PER_QUERY = 500
_UNSAFE_IN_CELL = re.compile('[|"\x00-\x1f\x7f\x85\u2028\u2029\ud800-\udfff]')


class SacctRow(Struct, frozen=True):
    """An attempt or a step. Times are epoch seconds."""

    job: str
    raw_id: str
    uid: int | None
    gid: int | None
    submit: int | None
    start: int | None
    end: int | None
    state: str
    cells: dict[str, str]  # by sacct's names; a field that this Slurm lacks is not among them

    @property
    def is_step(self) -> bool:
        return "." in self.job

    @property
    def is_placeholder(self) -> bool:
        """In a job's first seconds, slurmdbd may hold only a stub of its record, which gives root as the owner."""
        return self.cells.get("WorkDir") == self.cells.get("Partition") == ""

    @property
    def ran(self) -> bool:
        return self.start is not None and not self.cells.get("NodeList", "").startswith("None")


class SqueueDetails(Struct, frozen=True):
    """What only the controller knows before Slurm 24.05, and only until it forgets the job."""

    is_batch: bool
    batch_host: str
    stdout: str
    stderr: str


class CommentedJob(Struct, frozen=True):
    job: str
    submit: int | None
    start: int | None
    end: int | None
    admin_comment: str
    comment: str


class SlurmAccounting:
    def __init__(self, run: RunCommand) -> None:
        self._run = run

    @cached_property
    def _fields(self) -> list[str]:
        known = self._run(["sacct", "--helpformat"], {}).lower().split()
        return [field for field in (*RECORD_FIELDS, *OUTPUT_FIELDS) if field.lower() in known]

    def between(self, start: int, end: int | None, *, steps: bool) -> list[SacctRow]:
        window = [f"--starttime={slurm_time(start)}", f"--endtime={'now' if end is None else slurm_time(end)}"]
        return self._sacct([*window, f"--state={STATES}", *([] if steps else ["--allocations"])])

    def of_jobs(self, raw_ids: Collection[str]) -> list[SacctRow]:
        """All the attempts of these jobs, each followed by its steps."""
        batches = chunked(sorted(raw_ids), JOBS_PER_QUERY)
        return [row for batch in batches for row in self._sacct([f"--jobs={','.join(batch)}"])]

    def launches(self) -> dict[tuple[str, int | None], SqueueDetails]:
        """The queue's jobs, by raw id and owner.

        One full listing costs the controller no more than asking for two jobs.
        """
        fields = ("JobID", "UserID", "BatchFlag", "SubmitTime", "BatchHost", "STDOUT", "STDERR")
        layout = ",".join(f"{field}:{SEPARATOR}" for field in fields)
        rows = self._marked(["squeue", "--all", "--noheader", "--states=all", f"--Format={layout}"], before_mark=3)
        whole = (cells for cells in rows if len(cells) == len(fields) + 1)
        return {(cells[0], _number(cells[1])): SqueueDetails(cells[2] != "0", *cells[4:7]) for cells in whole}

    def comments(self, jobs: Collection[str]) -> list[CommentedJob]:
        """Of every attempt under these ids."""
        layout = ["--parsable2", "--noheader", f"--delimiter={SEPARATOR}"]
        layout.append("--format=JobID,Submit,Start,End,AdminComment,Comment")
        selection = ["--allusers", "--duplicates", "--allocations", f"--jobs={','.join(sorted(jobs))}"]
        rows = self._marked(["sacct", *layout, *selection], before_mark=1) if jobs else ()
        return [
            CommentedJob(job, _number(submit), _number(start), _number(end), by_admin, SEPARATOR.join(by_user))
            for job, submit, start, end, by_admin, *by_user in rows
        ]

    def _sacct(self, selection: Sequence[str]) -> list[SacctRow]:
        layout = ["--parsable2", "--noheader", f"--delimiter={SEPARATOR}", f"--format={','.join(self._columns)}"]
        rows = self._marked(
            ["sacct", "--allusers", "--duplicates", *layout, *selection], TRUSTED_FIELDS.index("Submit")
        )
        return [self._row(cells) for cells in rows if len(cells) >= len(self._columns)]

    @property
    def _columns(self) -> list[str]:
        return [*TRUSTED_FIELDS, *self._fields]

    def _row(self, cells: Sequence[str]) -> SacctRow:
        job, raw_id, uid, gid, submit, start, end, state, *others = cells
        times = _number(submit), _number(start), _number(end)
        return SacctRow(
            job, raw_id, _number(uid), _number(gid), *times, state, dict(zip(self._fields, others, strict=False))
        )

    def _marked(self, command: Sequence[str], before_mark: int) -> Iterator[list[str]]:
        # sacct cuts a time at 19 characters, and an array's range is cut unless SLURM_BITSTR_LEN is 0.
        mark = f"~{secrets.token_urlsafe(6)}"
        text = self._run(command, {"TZ": "UTC", "SLURM_BITSTR_LEN": "0", "SLURM_TIME_FORMAT": f"%s{mark}"})
        opening = re.compile(rf"^(?=(?:[^\n{SEPARATOR}]*{SEPARATOR}){{{before_mark}}}\d+{mark}{SEPARATOR})", re.M)
        unmarked, *rows = opening.split(text)
        if unmarked.strip() and not rows:
            raise CommandError(f"{command[0]} did not answer in the layout asked for: {unmarked[:200]!r}")
        for row in rows:
            yield row.removesuffix("\n").replace(mark, "").split(SEPARATOR)


def as_table(rows: Sequence[SacctRow]) -> bytes:
    """The rows as `sacct -P` prints them. A job's command line is left out, because people put secrets on it."""
    lines = [["JobID", "JobIDRaw", "State", "Submit", "Start", "End", *RECORD_FIELDS]]
    for row in rows:
        times = ("" if time is None else f"{slurm_time(time)}Z" for time in (row.submit, row.start, row.end))
        lines.append([row.job, row.raw_id, row.state, *times, *(row.cells.get(field, "") for field in RECORD_FIELDS)])
    return "".join("|".join(_UNSAFE_IN_CELL.sub(" ", cell) for cell in line) + "\n" for line in lines).encode()


def slurm_time(seconds: int) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S}"


def _number(text: str) -> int | None:
    return int(text) if text.isascii() and text.isdigit() else None
