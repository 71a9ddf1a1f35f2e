"""Filing the scheduler's records. Every distinct one is kept, and they are merged only when attempts are derived."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct, structs

from attribution.attempt import Attempt as AttemptRecord
from ingest.bulk import insert_rows, new_ids, update_rows
from ingest.models import Dossier, DossierAlias
from ingest.readers.paths import without_extensions
from ingest.storable import indexable


class FiledRecord(Struct, frozen=True, array_like=True):
    record: AttemptRecord
    stream_id: int


_decoder = msgspec.json.Decoder(list[FiledRecord])


def filed_records(dossier: Dossier) -> list[FiledRecord]:
    return _decoder.decode(dossier.records) if dossier.records else []


def file_alias(path: str) -> str:
    """The alias by which a record's StdOut and a file of that name find each other."""
    return indexable("/" + without_extensions(path.rpartition("/")[2]))


def aliases_of(record: AttemptRecord) -> set[str]:
    ids = {
        indexable(alias) for alias in (record.raw_id, record.job.removesuffix("+0")) if alias and alias != record.job
    }
    return ids | {file_alias(path) for path in record.output_paths}


def file_records(cluster_id: int, records: Iterable[FiledRecord]) -> dict[str, int]:
    """Add these to their dossiers, in the caller's transaction. Returns the id of each job's dossier."""
    by_job: dict[str, list[FiledRecord]] = defaultdict(list)
    for one in records:
        by_job[indexable(one.record.job)].append(one)
    filed = Dossier.objects.filter(cluster_id=cluster_id, unnamed=False, job__among=by_job.keys())
    known = {dossier.job: dossier for dossier in filed}
    new = [job for job in by_job if job not in known]
    ids = dict(zip(new, new_ids(Dossier, len(new)), strict=True))
    rows = ((ids[job], cluster_id, job, _pack(by_job[job])) for job in new)
    insert_rows(Dossier, ["id", "cluster", "job", "records"], rows)
    changed = []
    for job, dossier in known.items():
        if (packed := _pack([*filed_records(dossier), *by_job[job]])) != bytes(dossier.records):
            changed.append((dossier.pk, packed, dossier.version + 1, True))
            ids[job] = dossier.pk
    update_rows(Dossier, ["records", "version", "stale"], changed)
    aliases = {(pk, alias) for job, pk in ids.items() for one in by_job[job] for alias in aliases_of(one.record)}
    had = DossierAlias.objects.filter(dossier__among=[pk for pk, *_ in changed]).values_list("dossier", "alias")
    insert_rows(DossierAlias, ["dossier", "alias"], aliases - set(had) if changed else aliases)
    return ids | {job: dossier.pk for job, dossier in known.items()}


def _pack(records: Sequence[FiledRecord]) -> bytes:
    """Of records that differ only in where they were read, the first by file and line stands for all."""
    if len(records) == 1:
        return msgspec.json.encode(records)
    distinct: dict[bytes, FiledRecord] = {}
    for filed in sorted(records, key=lambda filed: (filed.record.file, filed.record.line or 0)):
        record = filed.record
        # Rows with no time at all are told apart only by their place.
        if record.submit or record.start or record.end:
            record = structs.replace(record, file="", line=None, number=1)
        distinct.setdefault(msgspec.json.encode(record), filed)
    return msgspec.json.encode([distinct[key] for key in sorted(distinct)])
