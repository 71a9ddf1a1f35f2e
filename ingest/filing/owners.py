"""Telling whose output a file is, from its name, its text and the records that have been filed."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from django.db.models import Q

from attribution.attempt import AttemptRecord
from attribution.evidence import Scan
from ingest.bulk import values_present
from ingest.filing.records import file_alias, filed_records
from ingest.models import Job, JobAlias, Stream
from ingest.readers import ownership
from ingest.readers.ownership import JobIndex, job_hints, owner_of, provisional_job
from ingest.storable import indexable

MOST_HINTS = 20
# A file name that more jobs than this have written to says nothing.
MOST_WRITERS = 200
_PER_PROCESS = re.compile(
    r"(?<![a-z])(?:rank|node|gpu|host|worker|task|proc|attempt)[-_.]?\d+|(?<![^/])\d+(?=/)|std(?:out|err)", re.I
)


def names_a_job(path: str, scan: Scan) -> bool:
    """A bare number in a path is only a hint, and yields to the job that the file came with."""
    base = path.rpartition("/")[2]
    by_name = ownership.SLURM_NAME.search(base) or ownership.SUBMITIT_NAME.match(base)
    return bool(scan.job_ids or by_name or any(ownership.LABELLED.search(part) for part in path.split("/")))


def sibling_key(path: str, scan: Scan) -> str:
    """Equal for the files that the processes of one job write: rank0.log and rank1.log, or 0/stdout and 1/stderr."""
    return _PER_PROCESS.sub("", provisional_job(path, scan))


def id_hints(path: str, scan: Scan) -> list[str]:
    return [indexable(hint) for hint in job_hints(path, scan)[:MOST_HINTS]]


def is_named_by_a_record(cluster_id: int, path: str) -> bool:
    """Some job's StdOut or StdErr has this file's name."""
    return JobAlias.objects.filter(job__cluster=cluster_id, alias=file_alias(path)).exists()


class Candidates:
    """The records that some outputs may belong to, looked up together."""

    def __init__(self, cluster_id: int, outputs: Sequence[tuple[str, Scan]], came_with: Iterable[str] = ()) -> None:
        self._cluster_id = cluster_id
        self._files = values_present(JobAlias.objects.all(), "alias", (file_alias(path) for path, _ in outputs))
        names = {*filter(None, came_with), *(hint for output in outputs for hint in id_hints(*output))}
        aliases = defaultdict(list)
        for job_id, alias in JobAlias.objects.filter(alias__among=names).values_list("job", "alias"):
            aliases[job_id].append(alias)
        named = Q(cluster_id=cluster_id, unnamed=False, scheduler_id__among=names) | Q(pk__among=aliases.keys())
        self._named: dict[str, list[Job]] = defaultdict(list)
        for job in Job.objects.filter(named):
            for name in (job.scheduler_id, *aliases[job.pk]) if job.cluster_id == cluster_id else ():
                self._named[name].append(job)

    def named(self, names: Iterable[str]) -> list[AttemptRecord]:
        jobs = {job.pk: job for name in names for job in self._named[name]}
        return [filed.record for pk in sorted(jobs) for filed in filed_records(jobs[pk])]

    def of(self, path: str, scan: Scan, among: Collection[str] = ()) -> list[AttemptRecord]:
        return [*self.named(id_hints(path, scan)), *self._writers(path, among)]

    def _writers(self, path: str, among: Collection[str]) -> list[AttemptRecord]:
        if file_alias(path) not in self._files:
            return []
        writers = Job.objects.filter(cluster_id=self._cluster_id, aliases__alias=file_alias(path))
        if 0 < len(among) <= MOST_WRITERS:
            writers = writers.filter(scheduler_id__in=among)
        found = list(writers[: MOST_WRITERS + 1])
        return [] if len(found) > MOST_WRITERS else [filed.record for d in found for filed in filed_records(d)]


def jobs_came_with(outputs: Sequence[tuple[str, Scan]], recorded: Collection[str], cluster_id: int) -> list[str]:
    """For each output of an upload, the job in that upload that it belongs to if it names none itself."""
    if all(names_a_job(*output) for output in outputs):
        return [""] * len(outputs)
    candidates = Candidates(cluster_id, outputs)
    owners = [
        owner_of(path, scan, JobIndex(r for r in candidates.of(path, scan, among=recorded) if r.job in recorded))
        for path, scan in outputs
    ]
    jobs = set(recorded)
    jobs.update(
        indexable(provisional_job(path, scan))
        for (path, scan), owner in zip(outputs, owners, strict=True)
        if not owner and names_a_job(path, scan)
    )
    jobs = jobs or {hints[0] for path, scan in outputs if (hints := job_hints(path, scan))}
    only = jobs.pop() if len(jobs) == 1 else ""
    return ["" if names_a_job(*output) else owner or only for output, owner in zip(outputs, owners, strict=True)]


def job_of(stream: Stream, scan: Scan, candidates: Candidates) -> str | None:
    path = stream.path
    if stream.came_with and not names_a_job(path, scan):
        # It may have come with an array task's output, which knows the task only by its raw id.
        jobs = {record.job for record in candidates.named([stream.came_with])}
        hinted = owner_of(path, scan, JobIndex(candidates.named(id_hints(path, scan))))
        return hinted or (stream.came_with if stream.came_with in jobs or not jobs else min(jobs))
    owner = owner_of(path, scan, JobIndex(candidates.of(path, scan)))
    return owner or (provisional_job(path, scan) if job_hints(path, scan) else None)
