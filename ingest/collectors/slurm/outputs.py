"""The output files of Slurm jobs: where they are, and how they are followed while a job runs and just after it ends."""

import glob
import os
import posixpath
import re
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, datetime

from msgspec import Struct, structs

from attribution.hostlist import HostListError, expand_hosts, short_host
from ingest.collectors.messages import EvidenceGap, FollowedLog
from ingest.collectors.poll_cycle import MAX_FILE_BYTES, FileReplacedError, PollCycle
from ingest.collectors.slurm.accounting import SacctRow, SqueueDetails
from ingest.collectors.slurm.owner_files import FileState, FilesUnavailableError, JobOwner, OwnerFiles, OwnerProcesses
from ingest.database_text import storable

NO_TASK = "4294967294"
MAX_FIELD_WIDTH = 10
_FIELD = re.compile(r"%(\d*)(.)", re.S)
_OPTION = r"(?:^| )(?:-{0} ?|--{1}[= ])(\S+)"
_NO_FILE = ("", "/dev/null", "N/A", "(null)", "none")

JOB_PREFIX = "job:"
# After its recorded end a job is still being killed, and a file server may show its last lines late.
LINGER_SECONDS = 90
# A file's time comes from another clock than Slurm's.
SKEW_SECONDS = 60
# A dump is read once it has been left alone this long.
SETTLE_SECONDS = 2
# After this long, the remaining jobs wait for the next cycle.
MAX_CYCLE_SECONDS = 30
# A job from history counts as at least this many bytes, which limits how many the server gets in one batch.
HISTORY_JOB_BYTES = 128 * 2**10
DEFAULT_OUTPUT_MISSING = "It is not there, and Slurm has kept no other name for the output. Set --log-glob."


class OutputPath(Struct, frozen=True):
    path: str
    guessed: bool = False  # Slurm no longer says where the output went, and this is the default


class FollowedJob(Struct, frozen=True):
    """A job's latest attempt. Paths are bytes, since they need not be text."""

    job: str
    raw_id: str
    owner: JobOwner
    submit: int
    start: int
    end: int | None
    suspended: bool
    requeued: bool  # since the job was first followed
    outputs: dict[bytes, bool]  # the value says whether the path is a guess
    log_globs: list[bytes]
    dump_globs: list[bytes]
    folder: bytes
    # If each attempt has its own file: the files of earlier attempts, each with the start under which it is sent.
    earlier: dict[bytes, int | None] = {}

    def is_named_in(self, path: str) -> bool:
        """The working folder was named before the job had an id, so a number in the folder's name does not count."""
        return contains_job_id(path.removeprefix(os.fsdecode(self.folder).rstrip("/") + "/"), self.job, self.raw_id)


class OutputFollower:
    def __init__(self, log_globs: Sequence[str], dump_globs: Sequence[str]) -> None:
        self._log_globs, self._dump_globs = log_globs, dump_globs
        self._owners = OwnerProcesses()
        # By job and path: the file's state when it was last read to its end.
        self._read: dict[str, dict[str, FileState]] = defaultdict(dict)
        self._last_read_at: dict[JobOwner, float] = {}

    def track(self, cycle: PollCycle, row: SacctRow, launch: SqueueDetails | None) -> None:
        """Start to follow an attempt, or record how it has changed."""
        if row.start is None or row.uid is None or row.gid is None or not row.ran or row.is_placeholder:
            return
        known = cycle.state.get(JOB_PREFIX + row.job, FollowedJob)
        if known and known.start > row.start:
            if known.owner.uid == row.uid and _is_named_by_attempt(row):
                paths = {os.fsencode(output.path) for output in output_paths(row, None)} - known.outputs.keys()
                earlier = dict.fromkeys(paths, row.start) | known.earlier
                cycle.state.put(JOB_PREFIX + row.job, structs.replace(known, earlier=earlier))
            return
        if not (known and known.start == row.start):
            outputs = {os.fsencode(output.path): output.guessed for output in output_paths(row, launch)}
            earlier_files: dict[bytes, int | None] = {}
            if known and known.owner.uid == row.uid and _is_named_by_attempt(row):
                start = known.start if known.requeued else None
                earlier_files = known.earlier | dict.fromkeys(known.outputs.keys() - outputs.keys(), start)
            elif known and known.owner.uid == row.uid and not launch:
                outputs = known.outputs
            known = FollowedJob(
                job=row.job,
                raw_id=row.raw_id,
                owner=JobOwner(row.uid, row.gid),
                submit=row.submit or row.start,
                start=row.start,
                end=None,
                suspended=False,
                requeued=known is not None,
                outputs=outputs,
                log_globs=[os.fsencode(pattern) for pattern in job_globs(row, self._log_globs)],
                dump_globs=[os.fsencode(pattern) for pattern in job_globs(row, self._dump_globs)],
                folder=os.fsencode(row.cells.get("WorkDir", "")),
                earlier=earlier_files,
            )
        cycle.state.put(JOB_PREFIX + row.job, structs.replace(known, end=row.end, suspended=row.state != "RUNNING"))

    def follow(self, cycle: PollCycle, *, states_are_fresh: bool) -> bool:
        """Send the jobs' new output, current jobs before history.

        Returns False if a file was left for the next cycle.
        """
        now, began = cycle.now.timestamp(), time.monotonic()
        groups: dict[tuple[bool, JobOwner], list[FollowedJob]] = defaultdict(list)
        for _, job in cycle.state.items(JOB_PREFIX, FollowedJob):
            is_history = job.end is not None and job.end < now - 10 * LINGER_SECONDS
            # A busy server catches up faster on fewer, larger chunks. Only a job that has just ended cannot wait.
            if not cycle.server_is_busy or (job.end is not None and not is_history):
                groups[is_history, job.owner].append(job)
        whole = not cycle.server_is_busy
        for is_history, owner in sorted(groups, key=lambda group: (group[0], self._last_read_at.get(group[1], 0))):
            jobs = groups[is_history, owner]
            if cycle.bytes_left <= 0 or time.monotonic() - began > MAX_CYCLE_SECONDS:
                cycle.unfinished = True
                return False
            self._last_read_at[owner] = time.monotonic()
            try:
                with self._owners.open_as(owner) as files:
                    for job in sorted(jobs, key=lambda job: -job.start):
                        whole &= self._follow_job(cycle, job, files, states_are_fresh)
                        cycle.bytes_left -= HISTORY_JOB_BYTES if is_history else 0
            except FilesUnavailableError as error:
                cycle.errors.append(f"The output of user {owner.uid}'s jobs cannot be read. {error}")
                for job in jobs:
                    start = datetime.fromtimestamp(job.start, UTC)
                    for path in job.outputs:
                        cycle.gap(EvidenceGap(job.job, storable(os.fsdecode(path)), str(error), start))
        return whole and cycle.bytes_left > 0

    def _follow_job(self, cycle: PollCycle, job: FollowedJob, files: OwnerFiles, states_are_fresh: bool) -> bool:
        reader = _JobFileReader(cycle, job, files, self._read[job.job])
        if not reader.read_all():
            return False
        if reader.last:
            cycle.state.delete(JOB_PREFIX + job.job)
            cycle.forget_job(job.job)
            del self._read[job.job]
        elif job.end is None and job.suspended:
            cycle.suspended.append(job.job)
        elif job.end is None and states_are_fresh and reader.has_output and not reader.failed:
            cycle.watching.append(job.job)
        return True


class _JobFileReader:
    """Reads one job's files in one poll cycle."""

    def __init__(self, cycle: PollCycle, job: FollowedJob, files: OwnerFiles, read: dict[str, FileState]) -> None:
        self._round, self._job, self._files, self._read = cycle, job, files, read
        self._now = cycle.now.timestamp()
        self._start = datetime.fromtimestamp(job.start, UTC)
        self._stdout = os.fsdecode(next(iter(job.outputs), b""))
        self.last = job.end is not None and self._now > job.end + LINGER_SECONDS
        self.has_output = self.failed = False

    def read_all(self) -> bool:
        """Returns False if the cycle had no room for all that the files hold."""
        named = {os.fsdecode(path): guessed for path, guessed in self._job.outputs.items()}
        logs = {path: False for path in self._matches(self._job.log_globs) if path not in named} | named
        dumps = [path for path in self._matches(self._job.dump_globs) if path not in logs]
        # A guess comes last, since it matters only if nothing else was found.
        paths = sorted(logs, key=lambda path: (logs[path], path not in named))
        return (
            all(self._read_file(path, guessed=logs[path]) for path in paths)
            and all(self._read_file(path, is_dump=True) for path in dumps)
            and all(self._read_file(os.fsdecode(path)) for path in self._job.earlier)
        )

    def _matches(self, patterns: Sequence[bytes]) -> list[str]:
        matches = []
        for pattern in map(os.fsdecode, patterns):
            try:
                matches += self._files.glob(pattern)
            except OSError as error:
                self._gap(pattern, str(error.strerror))
        return matches

    def _read_file(self, path: str, *, guessed: bool = False, is_dump: bool = False) -> bool:
        job = self._job
        if self._round.bytes_left <= 0:
            return False
        try:
            state = self._files.open(path)
            if reason := self._why_not_this_jobs(path, state):
                self._gap(path, reason if job.end and path not in self._read and not is_dump else "")
                return True
            whole = self._dump(path, state) if is_dump else self._log(path, state)
        except FileNotFoundError:
            awaited = job.end is None and self._now < job.start + SKEW_SECONDS
            if not (awaited or path in self._read):
                self._gap(
                    path, ("" if self.has_output else DEFAULT_OUTPUT_MISSING) if guessed else "It does not exist."
                )
        except OSError as error:
            self._gap(path, f"{str(error.strerror).rstrip('.')}.")
        except FileReplacedError:
            self._gap(path, "" if job.end else "It was overwritten, perhaps by another job. Put %j in its name.")
        else:
            self._gap(path, "It is empty." if self.last and not state.size and path == self._stdout else "")
            return whole
        return True

    def _why_not_this_jobs(self, path: str, state: FileState) -> str:
        job = self._job
        if state.written_at < job.start - SKEW_SECONDS and os.fsencode(path) not in job.earlier:
            return "It was last written before this attempt began."
        if job.end and state.written_at > job.end + LINGER_SECONDS and not job.is_named_in(path):
            return "It was written after the job ended, probably by another. Put %j in its name."
        return ""

    def _log(self, path: str, state: FileState) -> bool:
        job = self._job
        self.has_output |= os.fsencode(path) not in job.earlier
        start = job.earlier.get(os.fsencode(path), job.start if job.requeued else None)
        log = FollowedLog(storable(path), job.job, start=None if start is None else datetime.fromtimestamp(start, UTC))
        if self._read.get(path) == state and not self.last and self._round.offset_in(log) == state.size:
            return True
        whole = self._round.follow(
            log,
            self._files.read,
            written_at=datetime.fromtimestamp(min(max(state.written_at, 0), self._now + 86400), UTC),
            last=self.last,
            writer=f"{job.submit}",
            may_restart=job.is_named_in(path),
        )
        if whole:
            self._read[path] = state
        return whole

    def _dump(self, path: str, state: FileState) -> bool:
        settled = self.last or abs(self._now - state.written_at) >= SETTLE_SECONDS
        if state.size > MAX_FILE_BYTES:
            raise OSError(0, f"It is larger than {MAX_FILE_BYTES // 2**20} MiB.")
        cycle, job, name = self._round, self._job.job, storable(path)
        if settled and state.size:
            if not cycle.has_reported(job, name, state):
                cycle.report_of_job(job, name, self._files.read(state.size, 0), state)
            self._read[path] = state
        return True

    def _gap(self, path: str, reason: str) -> None:
        self.failed |= bool(reason)
        self._round.gap(EvidenceGap(self._job.job, storable(path), reason, self._start))


def output_paths(row: SacctRow, launch: SqueueDetails | None) -> list[OutputPath]:
    command = row.cells.get("SubmitLine", "")
    is_batch = launch.is_batch if launch else posixpath.basename(command.partition(" ")[0]) not in ("srun", "salloc")
    if not is_batch or re.search(r"\+[1-9]", row.job):
        return []  # it writes to a terminal, or to the first component's file
    folder = row.cells.get("WorkDir", "")
    default = "slurm-%A_%a.out" if "_" in row.job else "slurm-%j.out"
    if launch:
        # squeue joins the folder on, and gives an array's task the default name of a plain job.
        given = [path.removeprefix(f"{folder}/") for path in (launch.stdout, launch.stderr)]
        given = [default if path == f"slurm-{row.raw_id}.out" else path for path in given]
    elif "StdOut" in row.cells:
        given = [row.cells["StdOut"], row.cells.get("StdErr", "")]
    else:
        given = [_last_option(command, "o", "output"), _last_option(command, "e", "error")]
    values = _pattern_values(row, launch.batch_host if launch else "")
    patterns = [(given[0] or default, not given[0]), (given[1], False)]
    found = {posixpath.join(folder, _expand(p, values)): guess for p, guess in patterns if p not in _NO_FILE}
    return [OutputPath(path, guessed) for path, guessed in found.items()]


def job_globs(row: SacctRow, patterns: Sequence[str]) -> list[str]:
    """A site's patterns as globs for one job. Fields that differ between its processes match anything."""
    values = {**_pattern_values(row, ""), **dict.fromkeys("Nnst", "*")}
    folder = glob.escape(row.cells.get("WorkDir", ""))

    def escaped(letter: str, text: str) -> str:
        return "*" if letter in "Nnst" else glob.escape(text)

    return [posixpath.join(folder, _fill(pattern, values, escaped)) for pattern in patterns]


def contains_job_id(path: str, row_job: str, raw_id: str) -> bool:
    """Whether the path holds the job's id. If it does not, other jobs may write to the file too."""
    numbers = {number.lstrip("0") or "0" for number in re.findall(r"\d+", path)}
    return raw_id in numbers or ("_" in row_job and numbers.issuperset(row_job.split("_")))


def _is_named_by_attempt(row: SacctRow) -> bool:
    return any(re.search(r"%\d*[rS]", row.cells.get(field, "")) for field in ("StdOut", "StdErr"))


def _last_option(command: str, short: str, long: str) -> str:
    found = re.findall(_OPTION.format(short, long), command.partition(" --wrap")[0])
    return str(found[-1]) if found else ""


def _pattern_values(row: SacctRow, batch_host: str) -> dict[str, str]:
    array, _, task = row.job.partition("_")
    return {
        "%": "%",
        "A": array if task else row.raw_id,
        "a": task or NO_TASK,
        **({"b": task[-1]} if task else {}),
        "j": row.raw_id,
        "J": row.raw_id,
        "N": short_host(batch_host or _first_node(row.cells.get("NodeList", ""))),
        "n": "0",
        "r": row.cells.get("Restarts") or "0",
        **({"S": sluid} if (sluid := row.cells.get("SLUID")) else {}),
        "s": "batch",
        "t": "0",
        "u": row.cells.get("User", ""),
        "x": row.cells.get("JobName", ""),
    }


def _first_node(nodes: str) -> str:
    try:
        return next(iter(expand_hosts(nodes)), "")
    except HostListError:
        return ""


def _expand(pattern: str, values: Mapping[str, str]) -> str:
    if "\\" in pattern:
        return re.sub(r"\\(.?)", r"\1", pattern)  # one backslash turns all replacing off
    return _fill(pattern, values, lambda _, text: text)


def _fill(pattern: str, values: Mapping[str, str], finish: Callable[[str, str], str]) -> str:
    def value(field: re.Match[str]) -> str:
        width, letter = field.groups()
        if letter not in values:
            return field[0]
        padded = letter in "AabJjnrt" and width
        return finish(letter, values[letter].zfill(min(int(width[:3]), MAX_FIELD_WIDTH)) if padded else values[letter])

    return _FIELD.sub(value, pattern)
