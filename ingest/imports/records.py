"""Saving the scheduler's records. Every distinct record is kept, and they are merged when attempts are derived."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import chain

import msgspec
from msgspec import structs

from attribution.attempt import AttemptRecord
from ingest.attempt_inputs import StoredRecord
from ingest.bulk import insert_rows, new_ids, update_rows
from ingest.database_text import indexable
from ingest.locks import lock_keys
from ingest.models import Job, JobAlias, Stream
from ingest.readers.hosts import without_extensions
from ingest.readers.jobs.attempts import is_same_job

# A record may be uploaded every hour for months. Only its first and last few uploads are needed.
UPLOADS_KEPT = 10


_decoder = msgspec.json.Decoder(list[StoredRecord])


def stored_records(job: Job) -> list[StoredRecord]:
    return _decoder.decode(job.records) if job.records else []


def are_of_different_jobs(output: Stream, upload_id: int) -> bool:
    """Whether the output came with one job's records, and this upload has only those of another job with that id."""
    if not (upload_id and output.job and len(stored := stored_records(output.job)) > 1):
        return False
    earlier = set(output.upload_files.values_list("upload", flat=True))
    ours = [one.record for one in stored if upload_id in one.uploads]
    theirs = [one.record for one in stored if not earlier.isdisjoint(one.uploads)]
    return bool(ours and theirs) and not any(is_same_job(a, b) and is_same_job(b, a) for a in ours for b in theirs)


def file_alias(path: str) -> str:
    """The alias by which a record's StdOut and a file of that name find each other."""
    return indexable("/" + without_extensions(path.rpartition("/")[2]))


def aliases_of(record: AttemptRecord) -> set[str]:
    ids = {
        indexable(alias) for alias in (record.raw_id, record.job.removesuffix("+0")) if alias and alias != record.job
    }
    return ids | {file_alias(path) for path in record.output_paths}


def lock_job_ids_and_aliases(cluster_id: int, names: Iterable[str]) -> None:
    """Records and output find each other by job id or alias. Both lock that name, so the later one sees the earlier."""
    lock_keys(cluster_id, "job name", names)


def ensure_job(cluster_id: int, job: str) -> Job:
    """Call it in a transaction."""
    lock_job_ids_and_aliases(cluster_id, [job])
    return Job.objects.get_or_create(cluster_id=cluster_id, scheduler_id=job, unnamed=False)[0]


def job_known_as(cluster_id: int, name: str) -> str:
    """The id of the array task or component whose raw id this is, or else the name. Call it in a transaction."""
    lock_job_ids_and_aliases(cluster_id, [name])
    jobs = Job.objects.filter(cluster_id=cluster_id, aliases__alias=name).order_by("pk")
    return jobs.values_list("scheduler_id", flat=True).last() or name


def save_records(
    cluster_id: int, records: Iterable[StoredRecord], *, read_again: Collection[str] = ()
) -> dict[str, int]:
    """Add the records to their jobs, in the caller's transaction. Returns each job's primary key by scheduler id.

    For the jobs in `read_again`, they replace the records that were read from the same file before.
    """
    by_job: dict[str, list[StoredRecord]] = defaultdict(list)
    for one in records:
        by_job[indexable(one.record.job)].append(one)
    aliases_by_job = {
        scheduler_id: {alias for one in its for alias in aliases_of(one.record)} for scheduler_id, its in by_job.items()
    }
    lock_job_ids_and_aliases(cluster_id, chain(by_job, *aliases_by_job.values()))
    stored = Job.objects.filter(cluster_id=cluster_id, unnamed=False, scheduler_id__among=by_job.keys())
    stored = stored.select_for_update(no_key=True).order_by("pk")
    known = {job.scheduler_id: job for job in stored}
    new = [scheduler_id for scheduler_id in by_job if scheduler_id not in known]
    ids = dict(zip(new, new_ids(Job, len(new)), strict=True))
    rows = ((ids[scheduler_id], cluster_id, scheduler_id, pack_records(by_job[scheduler_id])) for scheduler_id in new)
    insert_rows(Job, ["id", "cluster", "scheduler_id", "records"], rows)
    changed = []
    for scheduler_id, job in known.items():
        arrived = by_job[scheduler_id]
        held = kept = stored_records(job)
        if scheduler_id in read_again:
            same, stream_id = set(map(_content, arrived)), arrived[0].stream_id
            kept = [one for one in held if one.stream_id != stream_id or _content(one) in same]
        packed = pack_records([*arrived, *kept] if scheduler_id in read_again else [*kept, *arrived])
        if packed != bytes(job.records):
            differs = [one.record for one in _decoder.decode(packed)] != [one.record for one in held]
            changed.append((job.pk, packed, job.version + differs, job.stale or differs))
            ids[scheduler_id] = job.pk
    update_rows(Job, ["records", "version", "stale"], changed)
    aliases = {(pk, alias) for scheduler_id, pk in ids.items() for alias in aliases_by_job[scheduler_id]}
    had = JobAlias.objects.filter(job__among=[pk for pk, *_ in changed]).values_list("job", "alias")
    insert_rows(JobAlias, ["job", "alias"], aliases - set(had) if changed else aliases)
    return ids | {scheduler_id: job.pk for scheduler_id, job in known.items()}


def pack_records(records: Sequence[StoredRecord]) -> bytes:
    """Records that differ only in where they were read are stored once, as the first by file and line."""
    if len(records) == 1:
        return msgspec.json.encode(records)
    alike: dict[bytes, list[StoredRecord]] = defaultdict(list)
    for stored in sorted(records, key=lambda stored: (stored.record.file, stored.record.line or 0)):
        alike[_content(stored)].append(stored)
    return msgspec.json.encode([_merge_copies(alike[key]) for key in sorted(alike)])


def _content(stored: StoredRecord) -> bytes:
    record = stored.record
    # Rows with no time at all are told apart only by their place.
    if record.submit or record.start or record.end:
        record = structs.replace(record, file="", line=None, number=1)
    return msgspec.json.encode(record)


def _merge_copies(copies: Sequence[StoredRecord]) -> StoredRecord:
    uploads = sorted({upload for one in copies for upload in one.uploads})
    return structs.replace(
        copies[0],
        first_upload=min(filter(None, (one.first_upload for one in copies)), default=0),
        uploads=(*uploads[:UPLOADS_KEPT], *uploads[UPLOADS_KEPT:][-UPLOADS_KEPT:]),
    )
