"""Filing job output under its job, and moving it when a later record shows whose it is."""

from collections.abc import Iterable, Sequence

from attribution.attempt import AttemptRecord
from attribution.evidence import Scan
from attribution.story.outcome import MAX_COLLECTIVE_WAIT
from ingest.bulk import insert_rows, new_ids, update_rows
from ingest.diagnosing.requests import mark_stale
from ingest.filing.owners import Candidates, id_hints, job_of
from ingest.filing.records import aliases_of, ensure_job, file_alias
from ingest.filing.scans import stored_outline
from ingest.locks import lock_jobs
from ingest.models import Job, Stream, StreamHint
from ingest.readers.ownership import provisional_job
from ingest.readers.results import FileKind
from ingest.storable import indexable


def file_new_outputs(cluster_id: int, outputs: Sequence[tuple[Stream, Scan]]) -> None:
    """`file_output` for many new streams. One whose job cannot be told is left with no job."""
    named = [(stream.path, scan) for stream, scan in outputs]
    candidates = Candidates(cluster_id, named, (stream.came_with for stream, _ in outputs))
    owned = [(stream, scan, indexable(job)) for stream, scan in outputs if (job := job_of(stream, scan, candidates))]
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


def file_output(stream: Stream, scan: Scan, sibling: Stream | None = None) -> set[int]:
    """Put the stream under its job, in the caller's transaction. Returns the jobs concerned."""
    hints, had = _hints(stream, scan), set(stream.hints.values_list("hint", flat=True))
    if had - hints:
        stream.hints.filter(hint__in=had - hints).delete()
    insert_rows(StreamHint, ["stream", "hint"], ((stream.pk, hint) for hint in hints - had))
    if job := job_of(stream, scan, Candidates(stream.cluster_id, [(stream.path, scan)], [stream.came_with])):
        return file_under(stream, indexable(job))
    return _move(stream, _unnamed_job(stream, scan, sibling))


def await_record(stream: Stream) -> None:
    """For new output that is filed under no job, so that a record which names the file finds it."""
    StreamHint.objects.create(stream=stream, hint=file_alias(stream.path))


def file_under(stream: Stream, job: str) -> set[int]:
    """Called directly for output whose job is certain. That has no hints, so no later record moves it."""
    return _move(stream, ensure_job(stream.cluster_id, job))


def refile_outputs(cluster_id: int, records: Iterable[AttemptRecord]) -> set[int]:
    """Let records that have just been filed adopt the output that came before them."""
    names = {name for record in records for name in (indexable(record.job), *aliases_of(record))}
    hinted = set(StreamHint.objects.filter(hint__among=names).values_list("stream", flat=True))
    concerned: set[int] = set()
    # One at a time, since a move can delete the job that the next stream was read with.
    for pk in sorted(hinted):
        if stream := Stream.objects.select_for_update(no_key=True).filter(cluster_id=cluster_id, pk=pk).first():
            concerned |= file_output(stream, stored_outline(stream))
    return concerned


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
    """Dumps that name no job, and come one by one, belong together if they are of one time."""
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
    concerned = {job.pk}
    if old:
        concerned.add(old.pk)
        job.uploads.add(*old.uploads.filter(files__stream=stream))
        if not old.records and not old.streams.exists():
            old.attempts.update(parent_job=job)
            old.delete()
    mark_stale(concerned)
    return concerned
