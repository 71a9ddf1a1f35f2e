"""Unpacking, storing and reading an upload's files. One that cannot be read is reported, and the others go on."""

import io
import logging
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from django.core.files.storage import default_storage
from django.db import Error as DatabaseError

from attribution.attempt import AttemptRecord
from attribution.evidence import Scan
from attribution.hostlist import fold_hosts, short_host
from attribution.masking import mask_secrets
from attribution.ruleset import RuleSet
from attribution.times import TimeBasis
from ingest.bulk import insert_rows
from ingest.clusters import node_name, stem_of
from ingest.imports.streams import ReceivedFile, StoredFile
from ingest.models import NodeLogCoverage, Upload, UploadFile, UploadPart
from ingest.outbox.claims import ClaimLostError, atomic, task_is_repeat, task_tries
from ingest.outbox.task import MAX_RETRIES
from ingest.readers.detection import read_file
from ingest.readers.files import InputFile, SkippedFile, walk_stream
from ingest.readers.jobs.attempts import job_order
from ingest.readers.results import UnreadableError
from ingest.readers.streams import ByteStream
from ingest.readers.tables.cells import TrackedTimezone
from ingest.storable import storable
from ingest.store.backends import StoreError, as_store_error
from ingest.store.deletion import discard_later
from ingest.store.segments import SegmentWriter
from ingest.uploads import relative_path

MAX_JOBS_NAMED = 3
MAX_HOST_LIST_LENGTH = 100

logger = logging.getLogger(__name__)

CRASHED = "Firstfault's reader failed on this file"
DIED = f"{CRASHED} (the worker died, and may have run out of memory)."

MAX_EPOCH_SECONDS = 2**33


class FileResult(NamedTuple):
    upload: Upload
    arrival: ReceivedFile
    placed: StoredFile
    attached_to: str


def save_file_results(files: Iterable[FileResult]) -> None:
    """An earlier try's word stands, since this one finds its files unchanged."""
    rows: dict[tuple[int, int, str], tuple[object, ...]] = {}
    for upload, arrival, (stream, result), attached_to in files:
        if result == UploadFile.Result.NEW or not upload.files.filter(stream=stream, path=arrival.path).exists():
            warnings = [storable(mask_secrets(warning)) for warning in arrival.warnings]
            told = result, stream.kind, stream.format, storable(attached_to), warnings, arrival.content.lines
            rows.setdefault((upload.pk, stream.pk, arrival.path), told)
    columns = ("upload", "stream", "path", "result", "kind", "format", "attached_to", "warnings", "lines")
    insert_rows(UploadFile, columns, ((*file, *told) for file, told in rows.items()))


def save_skipped_file(upload: Upload, path: str, reason: str) -> None:
    upload.files.create(path=path, result=UploadFile.Result.SKIPPED, reason=storable(mask_secrets(reason)))


def describe_jobs(jobs: Collection[str]) -> str:
    if len(jobs) > MAX_JOBS_NAMED:
        return f"{len(jobs):,} jobs"
    return f"{'job' if len(jobs) == 1 else 'jobs'} {', '.join(sorted(jobs, key=job_order))}" if jobs else ""


def describe_nodes(hosts: Collection[str]) -> str:
    hosts = set(map(short_host, hosts))
    folded = fold_hosts(hosts)
    if len(folded) > MAX_HOST_LIST_LENGTH:
        return f"{len(hosts):,} nodes"
    return f"{'node' if len(hosts) == 1 else 'nodes'} {folded}" if hosts else ""


@dataclass
class UploadRead:
    upload: Upload
    rules: RuleSet
    crashes: list[str] = field(default_factory=list)
    fatal: set[str] = field(default_factory=set)  # the file that the worker died reading, on the last try but one


def read_upload_files(unpacking: UploadRead, parts: Iterable[UploadPart]) -> Iterator[ReceivedFile]:
    files = unpacking.upload.files
    if task_tries() > MAX_RETRIES:
        unpacking.fatal.update(files.filter(reason=DIED).values_list("path", flat=True))
    if task_is_repeat():
        with atomic():
            files.filter(result=UploadFile.Result.SKIPPED).delete()
    for part in parts:
        with default_storage.open(part.stored_as) as content:
            stored = ByteStream(as_store_error()(content.read)).as_binary()
            members = walk_stream(stored, part.path, reopen=partial(default_storage.open, part.stored_as))
            for arrival in _read_members(unpacking, part.path, members):
                yield replace(arrival, job=part.job)


def _read_members(unpacking: UploadRead, part: str, files: Iterable[InputFile | SkippedFile]) -> Iterator[ReceivedFile]:
    try:
        for file in files:
            if isinstance(file, SkippedFile):
                skip_file(unpacking, relative_path(file.name), file.reason)
            elif arrival := _read_unless_fatal(unpacking, file):
                yield arrival
    except UnreadableError as error:
        skip_file(unpacking, part, str(error))


def _read_unless_fatal(unpacking: UploadRead, file: InputFile) -> ReceivedFile | None:
    """A file that kills the worker must not keep the upload's others from being read."""
    path = relative_path(file.name)
    if path in unpacking.fatal:
        skip_file(unpacking, path, DIED)
        unpacking.crashes.append(path)
        return None
    if task_tries() != MAX_RETRIES:
        return _read_one(unpacking, file)
    skip_file(unpacking, path, DIED)
    try:
        return _read_one(unpacking, file)
    finally:
        with atomic():
            unpacking.upload.files.filter(reason=DIED).delete()


def _read_one(unpacking: UploadRead, file: InputFile) -> ReceivedFile | None:
    path, cluster = relative_path(file.name), unpacking.upload.cluster
    recorder, zone = SegmentWriter(file.stream, cluster.pk), TrackedTimezone(cluster.zone)
    try:
        reading = read_file(path, (reader := io.BufferedReader(recorder)), unpacking.rules, zone)
        content = recorder.finish()
        reader.close()
    except (OSError, StoreError, DatabaseError, ClaimLostError):
        raise  # not the file's fault
    except UnreadableError as error:
        skip_file(unpacking, path, str(error) if error.line is None else f"line {error.line}: {error}")
    except Exception as error:
        logger.exception("The reader failed on %r.", path)
        skip_file(unpacking, path, f"{CRASHED} ({type(error).__name__}: {error}).")
        unpacking.crashes.append(path)
    else:
        read_in = cluster.timezone if zone.was_needed else ""
        return ReceivedFile(path, content, reading, [*file.warnings, *reading.warnings], timezone=read_in)
    discard_later(cluster.pk, recorder.segments)
    return None


def skip_file(unpacking: UploadRead, path: str, reason: str) -> None:
    with atomic():
        save_skipped_file(unpacking.upload, path, reason)


@dataclass
class UploadedJobs:
    first: datetime | None = None
    last: datetime | None = None
    hosts: set[str] = field(default_factory=set)

    def add_record(self, record: AttemptRecord) -> None:
        self.hosts.update(record.nodes)
        self._add_times((record.start or record.end, record.end or record.start))

    def add_output(self, scan: Scan) -> None:
        stamps = (
            one for one in (scan.first_stamp, scan.last_stamp) if one and one.basis in (TimeBasis.UTC, TimeBasis.LOCAL)
        )
        self._add_times(
            datetime.fromtimestamp(one.seconds, UTC) for one in stamps if 0 < one.seconds < MAX_EPOCH_SECONDS
        )

    def _add_times(self, times: Iterable[datetime | None]) -> None:
        for time in filter(None, times):
            if self.first is None or time < self.first:
                self.first = time
            if self.last is None or time > self.last:
                self.last = time

    def save(self, upload: Upload) -> None:
        stems = {stem_of(node_name(host)) for host in self.hosts}
        heard = (
            NodeLogCoverage.objects.filter(stream__upload_files__upload=upload)
            .values_list("node", "node__stem")
            .distinct()
        )
        upload.other_nodes = sorted(node for node, stem in heard if stem not in stems)
        upload.jobs_from, upload.jobs_until = self.first, self.last
        upload.save(update_fields=["other_nodes", "jobs_from", "jobs_until"])
