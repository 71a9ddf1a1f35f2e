"""The job record that every format is converted to, and the attempts that a file of records makes."""

import posixpath
import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta, tzinfo
from typing import NamedTuple

import msgspec
from msgspec import Struct, structs

from attribution.attempt import AttemptRecord, JobStep
from attribution.enums import Outcome
from attribution.hostlist import HostListError
from ingest.readers.hosts import HostLists
from ingest.readers.jobs import values
from ingest.readers.jobs.attempts import are_parts_of_one_attempt
from ingest.readers.limits import HOSTS_PER_LIST
from ingest.readers.results import FileKind, ParsedFile, ReadWarnings, quoted
from ingest.readers.tables.cells import DateParser, parse_count

# The column names for each field of RawJobRecord, the preferred name first.
FIELD_KEYS = {
    "job": ("jobid", "job", "jobidraw"),
    "state": ("state", "jobstate", "outcome", "status"),
    "raw_id": ("jobidraw", "rawid"),
    "name": ("jobname", "name"),
    "user": ("user", "username"),
    "account": ("account",),
    "partition": ("partition",),
    "exit_code": ("exitcode",),
    "derived_exit_code": ("derivedexitcode",),
    "cancelled_by": ("cancelledby",),
    "submit": ("submit", "submittime"),
    "start": ("start", "starttime"),
    "end": ("end", "endtime"),
    "elapsed": ("elapsed",),
    "time_limit": ("timelimit", "timelimitraw"),
    "nodes": ("nodelist", "nodes"),
    "gpus": ("gpus",),
    "resources": ("alloctres", "allocgres"),
    "failed_node": ("failednode",),
    "stdout": ("stdout",),
    "stderr": ("stderr",),
    "work_dir": ("workdir",),
    "reason": ("reason",),
    "restarts": ("restarts",),
    "sluid": ("sluid",),
}
SACCT_KEYS = frozenset({"jobid", "jobidraw", "jobname", "nodelist", "alloctres", "alloccpus", "maxrss", "nnodes"})
JOB_KEYS = SACCT_KEYS.union(*FIELD_KEYS.values())
# A log or a table of metrics may name its job and a status too.
OTHER_KEYS = frozenset({"message", "msg", "log", "level", "loss", "step", "epoch", "event", "metric", "value"})

BATCH_SIZE = 200

_decoder = msgspec.msgpack.Decoder(list[AttemptRecord])

MAX_JOB_ID_LENGTH = 128
JOB_ID = re.compile(rf"\w[\w.:/@-]{{0,{MAX_JOB_ID_LENGTH - 1}}}(?:\+\d{{1,3}})?")
ROUNDED = re.compile(r"\d[.,]\d+[eE]\+\d+")
ARRAY_RANGE = re.compile(r"(\d{1,10})_\[(.*)\]")
SEPARATORS = re.compile(r"[\s;,]+")
FILENAME_FIELD = re.compile(r"%(\d?)([%AajJrSxu])")
# An attempt takes about as much memory as this many names in a node list.
NAMES_PER_TASK = 40


class _PackedBatch(NamedTuple):
    data: bytes
    nodes: list[tuple[str, ...]]  # kept unpacked: jobs share these lists, and one can outweigh the batch


class PackedAttempts(Sequence[AttemptRecord]):
    """A file's attempts in a tenth of the memory that objects take, since a year's accounting has millions."""

    def __init__(self) -> None:
        self._batches: list[_PackedBatch] = []
        self._newest: list[AttemptRecord] = []
        self._unpacked: tuple[int, list[AttemptRecord]] = (-1, [])
        self._steps: dict[int, list[JobStep]] = defaultdict(list)

    def append(self, attempt: AttemptRecord) -> None:
        if len(self._newest) == BATCH_SIZE:
            self._batches.append(_pack(self._newest))
            self._newest = []
        self._newest.append(attempt)

    def add_step(self, index: int, step: JobStep) -> None:
        self._steps[index].append(step)

    def __len__(self) -> int:
        return len(self._batches) * BATCH_SIZE + len(self._newest)

    def __getitem__(self, index: int) -> AttemptRecord:  # type: ignore[override]  # no slices
        index = range(len(self))[index]
        return self._with_steps(index, self.without_steps(index))

    def without_steps(self, index: int) -> AttemptRecord:
        return self._batch(index // BATCH_SIZE)[index % BATCH_SIZE]

    def __iter__(self) -> Iterator[AttemptRecord]:
        for number in range(len(self._batches) + 1):
            batch, first = self._batch(number), number * BATCH_SIZE
            yield from map(self._with_steps, range(first, first + BATCH_SIZE), batch) if self._steps else batch

    def _batch(self, number: int) -> list[AttemptRecord]:
        if number == len(self._batches):
            return self._newest
        if self._unpacked[0] != number:
            self._unpacked = number, _unpack(self._batches[number])
        return self._unpacked[1]

    def _with_steps(self, index: int, attempt: AttemptRecord) -> AttemptRecord:
        steps = self._steps.get(index)
        return structs.replace(attempt, steps=tuple(dict.fromkeys(steps))) if steps else attempt


class RawJobRecord(Struct, gc=False):
    job: str = ""
    state: str = ""
    raw_id: str = ""
    name: str = ""
    user: str = ""
    account: str = ""
    partition: str = ""
    exit_code: str = ""
    derived_exit_code: str = ""
    cancelled_by: str = ""
    submit: str = ""
    start: str = ""
    end: str = ""
    elapsed: str = ""
    time_limit: str = ""
    nodes: str = ""
    gpus: str = ""
    resources: str = ""
    failed_node: str = ""
    stdout: str = ""
    stderr: str = ""
    work_dir: str = ""
    reason: str = ""
    restarts: str = ""
    sluid: str = ""


class JobFileBuilder:
    """Collects one file's job records. A record that cannot be read is left out with a warning."""

    def __init__(self, file: str, zone: tzinfo, warnings: ReadWarnings) -> None:
        self.dates = DateParser(zone)
        self._file = file
        self._warnings = warnings
        self._host_lists = HostLists()
        self._attempts = PackedAttempts()
        self._latest: dict[str, int] = {}
        self._early_steps: dict[str, list[JobStep]] = {}
        self._hidden_failures: list[int] = []

    def add(self, record: RawJobRecord, line: int | None, *, from_accounting: bool = False) -> None:
        """Only accounting's records can have been cut to a window of time."""
        try:
            attempt = self._attempt(record, line)
            if from_accounting and attempt.outcome is Outcome.RUNNING and attempt.start:
                attempt = structs.replace(attempt, cut_at=self.dates.parse(record.end, after=attempt.start))
            if record.job.isdecimal() and len(record.job) <= MAX_JOB_ID_LENGTH:
                self._append(attempt, from_accounting)
            elif span := ARRAY_RANGE.fullmatch(record.job):
                tasks = values.array_tasks(span[2])
                self._host_lists.count_names(len(tasks) * NAMES_PER_TASK - HOSTS_PER_LIST)
                for task in tasks:
                    self._append(structs.replace(attempt, job=f"{span[1]}_{task}", raw_id=""), from_accounting)
            elif JOB_ID.fullmatch(record.job) and not ROUNDED.fullmatch(record.job):
                self._append(attempt, from_accounting)
            else:
                raise ValueError(_job_id_problem(record.job))
        except ValueError as error:
            self._warnings.add(f"{error}. The record was left out.", line)
            self._latest[record.job] = -1  # the record's steps are left out too

    def add_step(self, job: str, step: JobStep) -> None:
        """Requeues share step ids, so a step belongs to the record above it."""
        if job not in self._latest:
            self._early_steps.setdefault(job, []).append(step)
        elif self._latest[job] >= 0:
            self._attempts.add_step(self._latest[job], step)

    def build(self, format: str) -> ParsedFile:
        for job in self._early_steps:
            self._warnings.add(f"job {quoted(job)} has steps but no row of its own. Run sacct on the whole job.")
        if not self._attempts:
            raise self._warnings.as_error(
                "it lists no jobs. If this is from sacct, widen --starttime or add --allusers."
            )
        for attempt in map(self._attempts.__getitem__, self._hidden_failures):
            if not attempt.steps:
                problem = f"job {attempt.job} is COMPLETED, but its DerivedExitCode says that a step failed."
                self._warnings.add(f"{problem} Run sacct without -X to list the steps.", attempt.line)
        attempts = self._attempts if len(self._attempts) > BATCH_SIZE else tuple(self._attempts)
        return ParsedFile(
            kind=FileKind.JOB_RECORDS, format=format, attempts=attempts, warnings=self._warnings.as_tuple()
        )

    def _append(self, attempt: AttemptRecord, from_accounting: bool) -> None:
        index = len(self._attempts)
        earlier = self._latest.get(attempt.job, -1)
        if earlier >= 0 and _restarts_under_one_submission(
            self._attempts.without_steps(earlier), attempt, from_accounting
        ):
            attempt = structs.replace(attempt, submit=None)
        if earlier < 0 and attempt.restarts:
            problem = f"job {attempt.job} was requeued, and its earlier attempts are not in this file."
            self._warnings.add(f"{problem} sacct -D lists them.", attempt.line)
        elif earlier < 0 and attempt.derived_exit_code:
            self._hidden_failures.append(index)
        self._attempts.append(attempt)
        self._latest[attempt.job] = index
        for step in self._early_steps.pop(attempt.job, ()):
            self._attempts.add_step(index, step)

    def _attempt(self, record: RawJobRecord, line: int | None) -> AttemptRecord:
        state, cancelled_by = values.parse_state(record.state)
        submit, start, end = self._times(record, state)
        waited_only = state == "PENDING" or (state == "CANCELLED" and start == end and values.is_missing(record.nodes))
        gpus = values.count_gpus(record.resources) if values.is_missing(record.gpus) else parse_count(record.gpus)
        derived = values.parse_exit_code(record.derived_exit_code) if state == "COMPLETED" else ""
        derived = "" if derived == "0:0" else derived
        return AttemptRecord(
            job=record.job,
            outcome=values.OUTCOMES[state],
            state=state,
            raw_id=record.raw_id if record.raw_id != record.job and record.raw_id.isdigit() else "",
            name=record.name,
            user=record.user,
            account=_without_null(record.account),
            partition=_without_null(record.partition),
            exit_code=values.parse_exit_code(record.exit_code) if state not in ("RUNNING", "PENDING") else "",
            cancelled_by=cancelled_by or (record.cancelled_by if state == "CANCELLED" else ""),
            submit=submit,
            start=None if waited_only else start,
            end=end,
            time_limit_seconds=values.parse_duration(record.time_limit),
            nodes=() if waited_only else self._nodes(record, line),
            gpus=None if waited_only and (start or submit or end) and not record.gpus else gpus,
            failed_node="" if record.failed_node.endswith("+") else _without_null(record.failed_node),
            output_paths=_output_paths(record) if record.stdout or record.stderr else (),
            file=self._file,
            line=line,
            restarts=_restarts(record, derived),
            derived_exit_code=derived,
        )

    def _times(self, record: RawJobRecord, state: str) -> tuple[datetime | None, datetime | None, datetime | None]:
        submit = self.dates.parse(record.submit)
        start = self.dates.parse(record.start, after=submit)
        if state == "PENDING" or values.OUTCOMES[state] is Outcome.RUNNING:
            return submit, start, None  # scontrol gives the time at which the limit will run out
        end = self.dates.parse(record.end, after=start)
        if start and not record.end and ":" in record.elapsed and (seconds := values.parse_duration(record.elapsed)):
            end = start + timedelta(seconds=min(seconds, 10**9))
        if start and end and ":" in record.elapsed and (seconds := _elapsed(record)):
            # Slurm counts the seconds that passed, which tells the two readings of the repeated hour apart.
            if seconds - (end - start).total_seconds() == 3600:
                end = self.dates.parse(record.end, after=end + timedelta(seconds=1))
            elif (end - start).total_seconds() - seconds == 3600:
                start = self.dates.parse(record.start, after=start + timedelta(seconds=1))
        if start and end and end < start:
            raise ValueError(f"job {quoted(record.job)} ends before it starts")
        return submit, start, end

    def _nodes(self, record: RawJobRecord, line: int | None) -> tuple[str, ...]:
        if values.is_missing(record.nodes) or record.nodes.startswith("None a"):
            return ()
        if record.nodes.endswith(("+", "...")):
            problem = "is cut off. Run sacct with -P"
        elif record.nodes.isdigit():
            problem = "is a count, not names"
        else:
            try:
                return self._host_lists.expand(SEPARATORS.sub(",", record.nodes))
            except HostListError as error:
                problem = f"cannot be read: {str(error).rstrip('.')}"
        self._warnings.add(f"the node list {quoted(record.nodes)} {problem}. The job was kept without nodes.", line)
        return ()


def has_job_columns(keys: Sequence[str]) -> bool:
    """Whether these columns, or an object's keys, are a job record's, even if a required column is missing."""
    known = JOB_KEYS.intersection(keys)
    if not OTHER_KEYS.isdisjoint(keys):
        return False
    if not known.isdisjoint(FIELD_KEYS["job"]):
        return len(known) >= 2
    return len(known) >= 3 and not known.isdisjoint(("jobname", "exitcode", "submit", "alloctres"))


def _pack(attempts: list[AttemptRecord]) -> _PackedBatch:
    data = msgspec.msgpack.encode([structs.replace(attempt, nodes=()) for attempt in attempts])
    return _PackedBatch(zlib.compress(data, 1), [attempt.nodes for attempt in attempts])


def _unpack(batch: _PackedBatch) -> list[AttemptRecord]:
    attempts = _decoder.decode(zlib.decompress(batch.data))
    return [structs.replace(attempt, nodes=nodes) for attempt, nodes in zip(attempts, batch.nodes, strict=True)]


def _job_id_problem(job: str) -> str:
    if ROUNDED.fullmatch(job):
        return f"a spreadsheet has rounded the job id to {quoted(job)}. Format the column as text"
    if job.endswith("+"):
        return f"the job id {quoted(job)} is cut off. Run sacct with -P"
    return f"{quoted(job)} is not a job id" if job else "the job id is missing"


def _elapsed(record: RawJobRecord) -> int | None:
    """With a start and an end the elapsed time is optional, so a malformed value does not reject the record."""
    try:
        return values.parse_duration(record.elapsed)
    except ValueError:
        return None


def _restarts(record: RawJobRecord, derived_exit_code: str) -> int | None:
    if record.restarts.isdecimal() and len(record.restarts) < 10:
        return int(record.restarts)
    # A requeued job is held back for a moment, and inherits the derived exit code of the attempt before.
    return 1 if derived_exit_code and record.reason == "BeginTime" else None


def _restarts_under_one_submission(earlier: AttemptRecord, later: AttemptRecord, from_accounting: bool) -> bool:
    """Attempts are told apart by submit time. Where a scheduler does not reset it, the start has to serve."""
    if not (earlier.start and later.start and later.submit) or earlier.start == later.start:
        return False
    if from_accounting and earlier.submit == later.submit and are_parts_of_one_attempt(earlier, later):
        return False  # exports of several days, joined into one file
    return earlier.submit == later.submit if earlier.submit else later.submit < earlier.start < later.start


def _without_null(text: str) -> str:
    return "" if text == "(null)" else text


def _output_paths(record: RawJobRecord) -> tuple[str, ...]:
    """Accounting keeps the pattern that was given to sbatch, such as `%x-%j.out`."""
    array, _, task = record.job.partition("_")
    job = record.raw_id or record.job
    fields = {"%": "%", "A": array, "a": task, "j": job, "J": job, "x": record.name, "u": record.user}
    fields |= {"r": record.restarts or "%r", "S": record.sluid or "%S"}
    patterns = [path for path in (record.stdout, record.stderr) if not values.is_missing(path) and path[-1] != "+"]
    paths = [
        FILENAME_FIELD.sub(lambda field: fields[field[2]][:255].zfill(int(field[1] or 0)), path[:4096])
        for path in patterns
    ]
    return tuple(dict.fromkeys(posixpath.join(record.work_dir, path) for path in paths if path != "/dev/null"))
