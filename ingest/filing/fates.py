"""Telling the sender what became of each file."""

from collections.abc import Collection

from attribution.hostlist import fold_hosts, short_host
from attribution.masking import mask_secrets
from ingest.bulk import insert_rows
from ingest.filing.streams import Arrival
from ingest.models import Stream, Upload, UploadFile
from ingest.readers.merging import job_order
from ingest.storable import storable

JOBS_NAMED = 3
LONGEST_HOST_LIST = 100


def report_filed(upload: Upload, arrival: Arrival, stream: Stream, fate: UploadFile.Fate, attached_to: str) -> None:
    """An earlier try's word stands, since this one finds its files unchanged."""
    told = {
        "upload": upload.pk,
        "stream": stream.pk,
        "path": arrival.path,
        "fate": fate,
        "kind": stream.kind,
        "format": stream.format,
        "attached_to": storable(attached_to),
        "warnings": [storable(mask_secrets(warning)) for warning in arrival.warnings],
    }
    if fate == UploadFile.Fate.NEW or not upload.files.filter(stream=stream, path=arrival.path).exists():
        insert_rows(UploadFile, list(told), [list(told.values())])


def report_skipped(upload: Upload, path: str, reason: str) -> None:
    upload.files.create(path=path, fate=UploadFile.Fate.SKIPPED, reason=storable(mask_secrets(reason)))


def jobs_in_words(jobs: Collection[str]) -> str:
    if len(jobs) > JOBS_NAMED:
        return f"{len(jobs):,} jobs"
    return f"{'job' if len(jobs) == 1 else 'jobs'} {', '.join(sorted(jobs, key=job_order))}" if jobs else ""


def nodes_in_words(hosts: Collection[str]) -> str:
    hosts = set(map(short_host, hosts))
    folded = fold_hosts(hosts)
    if len(folded) > LONGEST_HOST_LIST:
        return f"{len(hosts):,} nodes"
    return f"{'node' if len(hosts) == 1 else 'nodes'} {folded}" if hosts else ""
