"""Storing which job wrote an output file, and moving the file when a later record shows that it is another's.

ingest/readers/ownership.py makes the choice. This module finds the stored records for it to choose among.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from django.db.models import Q

from attribution.attempt import AttemptRecord
from attribution.evidence import Scan
from attribution.story.outcome import MAX_COLLECTIVE_WAIT
from ingest.bulk import insert_rows, new_ids, update_rows, values_present
from ingest.database_text import indexable
from ingest.diagnoses.stale_jobs import mark_stale
from ingest.imports.records import aliases_of, ensure_job, file_alias, job_known_as, stored_records
from ingest.imports.scans import stored_outline
from ingest.locks import lock_jobs
from ingest.models import Job, JobAlias, Stream, StreamHint
from ingest.models.streams import FOLLOWED
from ingest.readers.ownership import JobIndex, job_hints, job_of, jobs_came_with, names_a_job, owner_of, provisional_job
from ingest.readers.results import FileKind

MAX_HINTS = 20
# A file name that more jobs than this have written to identifies none of them.
MAX_JOBS_PER_FILE_NAME = 200
_PER_PROCESS = re.compile(
    r"(?<![a-z])(?:rank|node|gpu|host|worker|task|proc|attempt)[-_.]?\d+|(?<![^/])\d+(?=/)|std(?:out|err)", re.I
)


class CandidateRecords:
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
        return [stored.record for pk in sorted(jobs) for stored in stored_records(jobs[pk])]

    def of(self, path: str, scan: Scan, among: Collection[str] = ()) -> list[AttemptRecord]:
        return [*self.named(id_hints(path, scan)), *self._writers(path, among)]

    def job_of(self, stream: Stream, scan: Scan) -> str | None:
        """A file that came with a job is not given to another job that wrote to the same path."""
        path, came_with = stream.path, stream.came_with
        records = self.named([came_with, *id_hints(path, scan)]) if came_with else self.of(path, scan)
        return job_of(path, scan, JobIndex(records), came_with)

    def _writers(self, path: str, among: Collection[str]) -> list[AttemptRecord]:
        if file_alias(path) not in self._files:
            return []
        writers = Job.objects.filter(cluster_id=self._cluster_id, aliases__alias=file_alias(path))
        if 0 < len(among) <= MAX_JOBS_PER_FILE_NAME:
            writers = writers.filter(scheduler_id__in=among)
        found = list(writers[: MAX_JOBS_PER_FILE_NAME + 1])
        return (
            []
            if len(found) > MAX_JOBS_PER_FILE_NAME
            else [stored.record for d in found for stored in stored_records(d)]
        )


def sibling_key(path: str, scan: Scan) -> str:
    """Equal for the files that the processes of one job write: rank0.log and rank1.log, or 0/stdout and 1/stderr."""
    return _PER_PROCESS.sub("", provisional_job(path, scan))


def id_hints(path: str, scan: Scan) -> list[str]:
    return [indexable(hint) for hint in job_hints(path, scan)[:MAX_HINTS]]


def is_named_by_a_record(cluster_id: int, path: str) -> bool:
    """Some job's StdOut or StdErr has this file's name."""
    return JobAlias.objects.filter(job__cluster=cluster_id, alias=file_alias(path)).exists()


def jobs_in_upload(cluster_id: int, outputs: Sequence[tuple[str, Scan]], recorded: Collection[str]) -> list[str]:
    """`jobs_came_with` for the outputs of an upload that holds the records of the jobs in `recorded`."""
    if all(names_a_job(*output) for output in outputs):
        return [""] * len(outputs)  # which spares most uploads the queries
    candidates = CandidateRecords(cluster_id, outputs)
    owners = [
        owner_of(path, scan, JobIndex(r for r in candidates.of(path, scan, among=recorded) if r.job in recorded))
        for path, scan in outputs
    ]
    return list(map(indexable, jobs_came_with(outputs, owners, recorded)))


def assign_new_outputs(cluster_id: int, outputs: Sequence[tuple[Stream, Scan]]) -> None:
    """`assign_output` for many new streams. A stream whose job is not evident is left without one."""
    named = [(stream.path, scan) for stream, scan in outputs]
    candidates = CandidateRecords(cluster_id, named, (stream.came_with for stream, _ in outputs))
    owned = [(stream, scan, indexable(job)) for stream, scan in outputs if (job := candidates.job_of(stream, scan))]
    jobs = dict.fromkeys(job for *_, job in owned).keys()
    known = Job.objects.filter(cluster_id=cluster_id, unnamed=False, scheduler_id__among=jobs)
    ids = dict(known.values_list("scheduler_id", "pk"))
    mark_stale(ids.values())
    new = [job for job in jobs if job not in ids]
    ids.update(zip(new, new_ids(Job, len(new)), strict=True))
    insert_rows(Job, ["id", "cluster", "scheduler_id"], ((ids[job], cluster_id, job) for job in new))
    for stream, _, job in owned:
        stream.job = Job(pk=ids[job], cluster_id=cluster_id, scheduler_id=job)
    update_rows(Stream, ["job"], ((stream.pk, stream.job_id) for stream, *_ in owned))
    insert_rows(StreamHint, ["stream", "hint"], ((s.pk, hint) for s, scan, _ in owned for hint in _hints(s, scan)))


def assign_output(stream: Stream, scan: Scan, sibling: Stream | None = None) -> set[int]:
    """Assign the stream to its job, in the caller's transaction. Returns the jobs affected."""
    hints, had = _hints(stream, scan), set(stream.hints.values_list("hint", flat=True))
    if had - hints:
        stream.hints.filter(hint__in=had - hints).delete()
    insert_rows(StreamHint, ["stream", "hint"], ((stream.pk, hint) for hint in hints - had))
    if job := CandidateRecords(stream.cluster_id, [(stream.path, scan)], [stream.came_with]).job_of(stream, scan):
        return assign_to_job(stream, indexable(job))
    return _move(stream, _unnamed_job(stream, scan, sibling))


def await_record(stream: Stream) -> None:
    """For new output that has no job, so that a later record which names the file finds it."""
    StreamHint.objects.create(stream=stream, hint=file_alias(stream.path))


def assign_to_job(stream: Stream, job: str) -> set[int]:
    """Output whose job is certain comes straight here. It gets no hints, so no later record moves it."""
    return _move(stream, ensure_job(stream.cluster_id, job))


def reassign_outputs(cluster_id: int, records: Iterable[AttemptRecord]) -> set[int]:
    """Give newly saved records the output that arrived before them. Returns the jobs affected."""
    names = {name for record in records for name in (indexable(record.job), *aliases_of(record))}
    hinted = set(StreamHint.objects.filter(hint__among=names).values_list("stream", flat=True))
    affected: set[int] = set()
    # One at a time, since a move can delete the job that the next stream was read with.
    for pk in sorted(hinted):
        if stream := Stream.objects.select_for_update(no_key=True).filter(cluster_id=cluster_id, pk=pk).first():
            if stream.format == FOLLOWED:
                affected |= assign_to_job(stream, job_known_as(cluster_id, stream.came_with))
            else:
                affected |= assign_output(stream, stored_outline(stream))
    return affected


def names_of_output(path: str, scan: Scan, came_with: str) -> set[str]:
    """Every name that could decide which job this output belongs to."""
    return {*id_hints(path, scan), indexable(provisional_job(path, scan)), file_alias(path), came_with} - {""}


def _hints(stream: Stream, scan: Scan) -> set[str]:
    return {*id_hints(stream.path, scan), stream.came_with or file_alias(stream.path)}


def _unnamed_job(stream: Stream, scan: Scan, sibling: Stream | None) -> Job:
    if stream.job and stream.job.unnamed:
        return stream.job
    shared = sibling and Job.objects.filter(streams=sibling, unnamed=True).first()
    shared = shared or (_dumped_together(stream, scan) if stream.kind == FileKind.DUMP else None)
    # Another generation of the same file is another job's.
    if shared and not shared.streams.filter(path=stream.path).exists():
        return shared
    job = indexable(provisional_job(stream.path, scan))
    return Job.objects.create(cluster_id=stream.cluster_id, scheduler_id=job, unnamed=True)


def _dumped_together(stream: Stream, scan: Scan) -> Job | None:
    """Dumps that name no job and arrive one by one belong together if they were taken at about the same time."""
    jobs = Job.objects.filter(cluster_id=stream.cluster_id, unnamed=True, streams__kind=FileKind.DUMP)
    for job in jobs.filter(scheduler_id=indexable(provisional_job(stream.path, scan))).distinct().order_by("-pk")[:5]:
        others = job.streams.filter(kind=FileKind.DUMP).order_by("pk")[:5]
        times = [stamp.seconds for other in others if (stamp := stored_outline(other).last_stamp)]
        if not (times and scan.last_stamp) or abs(times[0] - scan.last_stamp.seconds) <= MAX_COLLECTIVE_WAIT:
            return job
    return None


def _move(stream: Stream, job: Job) -> set[int]:
    old = stream.job
    if old == job:
        return {job.pk}
    lock_jobs([job.pk, *([old.pk] if old else [])])
    stream.job = job
    stream.save(update_fields=["job"])
    affected = {job.pk}
    if old:
        affected.add(old.pk)
        job.uploads.add(*old.uploads.filter(files__stream=stream))
        if not old.records and not old.streams.exists():
            old.attempts.update(parent_job=job)
            old.delete()
    mark_stale(affected)
    return affected
