"""Filing the scheduler's records. Every distinct one is kept, and they are merged only when attempts are derived."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import chain

import msgspec
from msgspec import Struct, structs

from attribution.attempt import Attempt as AttemptRecord
from ingest.bulk import insert_rows, new_ids, update_rows
from ingest.locks import lock_keys
from ingest.models import Dossier, DossierAlias, Stream
from ingest.readers.hosts import without_extensions
from ingest.readers.jobs.attempts import is_same_job
from ingest.storable import indexable

# A record may come every hour for months. The first and the last few times tell all that is needed.
UPLOADS_KEPT = 10


class FiledRecord(Struct, frozen=True, array_like=True):
    record: AttemptRecord
    stream_id: int
    timezone: str | None = None  # as in Stream; null in what release 0.1.0 stored, where the stream's stands for it
    first_upload: int = 0
    uploads: tuple[int, ...] = ()  # those in which it came with other files


_decoder = msgspec.json.Decoder(list[FiledRecord])


def filed_records(dossier: Dossier) -> list[FiledRecord]:
    return _decoder.decode(dossier.records) if dossier.records else []


def are_of_different_jobs(output: Stream, upload_id: int) -> bool:
    """Whether this output came with the records of one job, and the upload has only those of another with its id."""
    if not (upload_id and output.dossier and len(filed := filed_records(output.dossier)) > 1):
        return False
    earlier = set(output.arrivals.values_list("upload", flat=True))
    ours = [one.record for one in filed if upload_id in one.uploads]
    theirs = [one.record for one in filed if not earlier.isdisjoint(one.uploads)]
    return bool(ours and theirs) and not any(is_same_job(a, b) and is_same_job(b, a) for a in ours for b in theirs)


def file_alias(path: str) -> str:
    """The alias by which a record's StdOut and a file of that name find each other."""
    return indexable("/" + without_extensions(path.rpartition("/")[2]))


def aliases_of(record: AttemptRecord) -> set[str]:
    ids = {
        indexable(alias) for alias in (record.raw_id, record.job.removesuffix("+0")) if alias and alias != record.job
    }
    return ids | {file_alias(path) for path in record.output_paths}


def lock_job_names(cluster_id: int, names: Iterable[str]) -> None:
    """A record and an output find each other by a job id or an alias, so both lock it and one sees the other."""
    lock_keys(cluster_id, "job name", names)


def ensure_job(cluster_id: int, job: str) -> Dossier:
    """Call it in a transaction."""
    lock_job_names(cluster_id, [job])
    return Dossier.objects.get_or_create(cluster_id=cluster_id, job=job, unnamed=False)[0]


def file_records(
    cluster_id: int, records: Iterable[FiledRecord], *, read_again: Collection[str] = ()
) -> dict[str, int]:
    """Add these to their dossiers, in the caller's transaction. Returns the id of each job's dossier.

    For the jobs in `read_again`, they take the place of those that were read from the same file before.
    """
    by_job: dict[str, list[FiledRecord]] = defaultdict(list)
    for one in records:
        by_job[indexable(one.record.job)].append(one)
    aliases_by_job = {job: {alias for one in its for alias in aliases_of(one.record)} for job, its in by_job.items()}
    lock_job_names(cluster_id, chain(by_job, *aliases_by_job.values()))
    filed = Dossier.objects.filter(cluster_id=cluster_id, unnamed=False, job__among=by_job.keys())
    filed = filed.select_for_update(no_key=True).order_by("pk")
    known = {dossier.job: dossier for dossier in filed}
    new = [job for job in by_job if job not in known]
    ids = dict(zip(new, new_ids(Dossier, len(new)), strict=True))
    rows = ((ids[job], cluster_id, job, pack_records(by_job[job])) for job in new)
    insert_rows(Dossier, ["id", "cluster", "job", "records"], rows)
    changed = []
    for job, dossier in known.items():
        held = kept = filed_records(dossier)
        if job in read_again:
            same, stream_id = set(map(_content, by_job[job])), by_job[job][0].stream_id
            kept = [one for one in held if one.stream_id != stream_id or _content(one) in same]
        if (packed := pack_records([*by_job[job], *kept] if job in read_again else [*kept, *by_job[job]])) != bytes(
            dossier.records
        ):
            is_news = [one.record for one in _decoder.decode(packed)] != [one.record for one in held]
            changed.append((dossier.pk, packed, dossier.version + is_news, dossier.stale or is_news))
            ids[job] = dossier.pk
    update_rows(Dossier, ["records", "version", "stale"], changed)
    aliases = {(pk, alias) for job, pk in ids.items() for alias in aliases_by_job[job]}
    had = DossierAlias.objects.filter(dossier__among=[pk for pk, *_ in changed]).values_list("dossier", "alias")
    insert_rows(DossierAlias, ["dossier", "alias"], aliases - set(had) if changed else aliases)
    return ids | {job: dossier.pk for job, dossier in known.items()}


def pack_records(records: Sequence[FiledRecord]) -> bytes:
    """Of records that differ only in where they were read, the first by file and line stands for all."""
    if len(records) == 1:
        return msgspec.json.encode(records)
    alike: dict[bytes, list[FiledRecord]] = defaultdict(list)
    for filed in sorted(records, key=lambda filed: (filed.record.file, filed.record.line or 0)):
        alike[_content(filed)].append(filed)
    return msgspec.json.encode([_as_one(alike[key]) for key in sorted(alike)])


def _content(filed: FiledRecord) -> bytes:
    record = filed.record
    # Rows with no time at all are told apart only by their place.
    if record.submit or record.start or record.end:
        record = structs.replace(record, file="", line=None, number=1)
    return msgspec.json.encode(record)


def _as_one(copies: Sequence[FiledRecord]) -> FiledRecord:
    uploads = sorted({upload for one in copies for upload in one.uploads})
    return structs.replace(
        copies[0],
        first_upload=min(filter(None, (one.first_upload for one in copies)), default=0),
        uploads=(*uploads[:UPLOADS_KEPT], *uploads[UPLOADS_KEPT:][-UPLOADS_KEPT:]),
    )
