"""Which job a piece of output belongs to. `diagnose` and the service both ask `jobs_came_with`, and then `job_of`."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import takewhile

from attribution.attempt import AttemptRecord
from attribution.enums import EvidenceSource
from attribution.evidence import Scan
from ingest.readers.hosts import without_extensions

JOB_ID = r"([1-9]\d{0,9}(?:_\d{1,7}|\+\d{1,3})?)"
SLURM_NAME = re.compile(rf"(?:^|[-_.])slurm[-_.]?{JOB_ID}(?![\da-z])", re.I)
SUBMITIT_NAME = re.compile(rf"{JOB_ID}_\d+_log\.(?:out|err)")
LABELLED = re.compile(rf"(?:^|[-_.])(?:job|jobid|slurm)[-_.=]?{JOB_ID}(?![\da-z])", re.I)
NUMBER = re.compile(rf"(?:^|[-_.]|\.[oe]){JOB_ID}(?![\da-z])", re.I)
STREAM_SUFFIX = re.compile(r"\.(?:out|err|[oe]\d+)(?:\.|$)")
# Numbers in a path that count something else.
NOT_JOBS = re.compile(
    r"(?<![a-z])(?:rank|node|gpu|host|worker|task|proc|pid|attempt|step|iter|epoch|seed|part|version|checkpoint)s?"
    r"[-_.]?\d+"
    r"|(?<!\d)20\d\d([-_.]?)[01]\d\1[0-3]\d(?:[-_T][0-2]\d[-_:.]?[0-5]\d(?:[-_:.]?[0-5]\d)?)?(?!\d)"
    r"|\.log\.\d{1,3}(?!\d)",
    re.I,
)
# A short number in a path is more often a counter than a job.
MIN_UNLABELLED_DIGITS = 4


def job_hints(name: str, scan: Scan) -> list[str]:
    """The job ids that this output may belong to, likeliest first."""
    *folders, base = name.split("/")
    if scan.source is EvidenceSource.DUMP:
        # The numbers in a dump's own name are a rank or a pid, unless they are labelled.
        base = " ".join(f".job-{job}." for job in LABELLED.findall(NOT_JOBS.sub("", base)))
    if named := SLURM_NAME.search(base) or SUBMITIT_NAME.match(base):
        # Slurm named the file, so other jobs in the text are only mentioned. An array task's lines use its raw id.
        job = named[1]
        return [job] if job.isdigit() else list(dict.fromkeys([job, *scan.job_ids[:1]]))
    parts = [base, *reversed(folders)]
    labelled = [job for part in parts for job in LABELLED.findall(NOT_JOBS.sub("", part))]
    numbers = [job for part in parts for job in _numbers(part)]
    mentioned = [job for job in numbers if job in scan.job_ids or ("_" in job and STREAM_SUFFIX.search(base))]
    return list(dict.fromkeys([*labelled, *mentioned, *scan.job_ids, *numbers]))


def names_a_job(name: str, scan: Scan) -> bool:
    """A bare number in a path is only a hint, and yields to the job that the file came with."""
    base = name.rpartition("/")[2]
    by_name = SLURM_NAME.search(base) or SUBMITIT_NAME.match(base)
    return bool(scan.job_ids or by_name or any(LABELLED.search(part) for part in name.split("/")))


def provisional_job(name: str, scan: Scan) -> str:
    """The job id to store output under until a job record arrives. `train.out` and `train.err` get the same id."""
    hints = job_hints(name, scan)
    if scan.source is EvidenceSource.DUMP and not hints:
        return "unknown"
    return hints[0] if hints else without_extensions(name) or name


class JobIndex:
    """Job records, by the ids and the output files that they are known by."""

    def __init__(self, attempts: Iterable[AttemptRecord]) -> None:
        self.by_id: dict[str, set[str]] = defaultdict(set)
        self.by_file_name: dict[str, list[tuple[str, str]]] = defaultdict(list)  # each path, and its job
        for attempt in attempts:
            for alias in (attempt.job, attempt.raw_id, attempt.job.removesuffix("+0")):
                self.by_id[alias].add(attempt.job)
            for path in attempt.output_paths:
                self.by_file_name[path.rpartition("/")[2]].append((path, attempt.job))


def owner_of(name: str, scan: Scan, owners: JobIndex) -> str | None:
    """The job in the index that wrote this output, or None if neither the path nor the text identifies it."""
    by_hint = {hint: owners.by_id.get(hint, set()) for hint in job_hints(name, scan)}
    by_path: dict[int, set[str]] = {}
    for path, job in owners.by_file_name.get(_unpacked(name).rpartition("/")[2], ()):
        by_path.setdefault(_shared_tail(name, path), set()).add(job)
    writers = by_path[max(by_path)] if by_path else set()
    for hint, jobs in by_hint.items():
        if jobs:
            return hint if hint in jobs else min(jobs & writers or jobs)
    # Many jobs write to the same path in turn, so a path does not outweigh a text that names another job.
    return writers.pop() if len(writers) == 1 and not scan.job_ids else None


def jobs_came_with(
    outputs: Sequence[tuple[str, Scan]], owners: Sequence[str | None], recorded: Collection[str]
) -> list[str]:
    """For each of the files that were given together, the job among them that it belongs to if it names none itself.

    `recorded` are the jobs whose records were given too, and `owners` has each file's `owner_of` among those.
    """
    files = [(output, owner, names_a_job(*output)) for output, owner in zip(outputs, owners, strict=True)]
    jobs = {*recorded, *(provisional_job(*output) for output, owner, is_named in files if is_named and not owner)}
    jobs = jobs or {hints[0] for output in outputs if (hints := job_hints(*output))}
    only = jobs.pop() if len(jobs) == 1 else ""
    return ["" if is_named else owner or only for _, owner, is_named in files]


def job_of(name: str, scan: Scan, index: JobIndex, came_with: str) -> str | None:
    """The job that wrote this output, whether or not the index has its record. None if nothing points to a job."""
    if owner := owner_of(name, scan, index):
        return owner
    if came_with and not names_a_job(name, scan):
        # It may have come with an array task's output, which knows the task only by its raw id.
        jobs = index.by_id.get(came_with)
        return min(jobs) if jobs and came_with not in jobs else came_with
    return next(iter(job_hints(name, scan)), None)


def _numbers(part: str) -> list[str]:
    shortest = 1 if STREAM_SUFFIX.search(part) else MIN_UNLABELLED_DIGITS
    found = [job for job in NUMBER.findall(NOT_JOBS.sub("", part)) if len(job) >= shortest]
    return sorted(found, key=len)[::-1]


def _unpacked(name: str) -> str:
    return re.sub(r"\.(?:gz|zst|bz2|xz)$", "", name)


def _shared_tail(name: str, path: str) -> int:
    """How many of their last parts two paths have in common."""
    ours = _unpacked(name).split("/")
    pairs = zip(reversed(ours), reversed(path.split("/")), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
