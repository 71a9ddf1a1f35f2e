"""Telling the sender what became of each file."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from attribution.hostlist import fold_hosts, short_host
from attribution.masking import mask_secrets
from ingest.bulk import insert_rows
from ingest.filing.streams import Arrival, Placed
from ingest.models import Upload, UploadFile
from ingest.readers.jobs.attempts import job_order
from ingest.storable import storable

JOBS_NAMED = 3
LONGEST_HOST_LIST = 100


class Filed(NamedTuple):
    upload: Upload
    arrival: Arrival
    placed: Placed
    attached_to: str


def report_filed(files: Iterable[Filed]) -> None:
    """An earlier try's word stands, since this one finds its files unchanged."""
    rows: dict[tuple[int, int, str], tuple[object, ...]] = {}
    for upload, arrival, (stream, result), attached_to in files:
        if result == UploadFile.Result.NEW or not upload.files.filter(stream=stream, path=arrival.path).exists():
            warnings = [storable(mask_secrets(warning)) for warning in arrival.warnings]
            told = result, stream.kind, stream.format, storable(attached_to), warnings, arrival.content.lines
            rows.setdefault((upload.pk, stream.pk, arrival.path), told)
    columns = ("upload", "stream", "path", "result", "kind", "format", "attached_to", "warnings", "lines")
    insert_rows(UploadFile, columns, ((*file, *told) for file, told in rows.items()))


def report_skipped(upload: Upload, path: str, reason: str) -> None:
    upload.files.create(path=path, result=UploadFile.Result.SKIPPED, reason=storable(mask_secrets(reason)))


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
