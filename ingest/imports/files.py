"""Unpacking and parsing an upload's files, and saving the result of each. A file that cannot be read is skipped."""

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
from ingest.database_text import storable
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
    received: ReceivedFile
    stored_file: StoredFile
    attached_to: str


@dataclass
class UploadRead:
    upload: Upload
    rules: RuleSet
    unread_paths: list[str] = field(default_factory=list)  # a reader failed on these
    fatal_paths: set[str] = field(default_factory=set)  # the worker died reading these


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


def save_file_results(files: Iterable[FileResult]) -> None:
    """The result that an earlier try saved is kept, since a repeated try finds its files unchanged."""
    rows: dict[tuple[int, int, str], tuple[object, ...]] = {}
    for upload, received, (stream, result), attached_to in files:
        if result == UploadFile.Result.NEW or not upload.files.filter(stream=stream, path=received.path).exists():
            warnings = [storable(mask_secrets(warning)) for warning in received.warnings]
            fields = result, stream.kind, stream.format, storable(attached_to), warnings, received.content.lines
            rows.setdefault((upload.pk, stream.pk, received.path), fields)
    columns = ("upload", "stream", "path", "result", "kind", "format", "attached_to", "warnings", "lines")
    insert_rows(UploadFile, columns, ((*file, *fields) for file, fields in rows.items()))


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


def read_upload_files(state: UploadRead, parts: Iterable[UploadPart]) -> Iterator[ReceivedFile]:
    files = state.upload.files
    if task_tries() > MAX_RETRIES:
        state.fatal_paths.update(files.filter(reason=DIED).values_list("path", flat=True))
    if task_is_repeat():
        with atomic():
            files.filter(result=UploadFile.Result.SKIPPED).delete()
    for part in parts:
        with default_storage.open(part.stored_as) as content:
            stored = ByteStream(as_store_error()(content.read)).as_binary()
            members = walk_stream(stored, part.path, reopen=partial(default_storage.open, part.stored_as))
            for received in _read_members(state, part.path, members):
                yield replace(received, job=part.job)


def skip_file(state: UploadRead, path: str, reason: str) -> None:
    with atomic():
        save_skipped_file(state.upload, path, reason)


def _read_members(state: UploadRead, part: str, files: Iterable[InputFile | SkippedFile]) -> Iterator[ReceivedFile]:
    try:
        for file in files:
            if isinstance(file, SkippedFile):
                skip_file(state, relative_path(file.name), file.reason)
            elif received := _read_unless_fatal(state, file):
                yield received
    except UnreadableError as error:
        skip_file(state, part, str(error))


def _read_unless_fatal(state: UploadRead, file: InputFile) -> ReceivedFile | None:
    """A file that kills the worker must not keep the upload's other files from being read."""
    path = relative_path(file.name)
    if path in state.fatal_paths:
        skip_file(state, path, DIED)
        state.unread_paths.append(path)
        return None
    if task_tries() != MAX_RETRIES:
        return _read_one(state, file)
    # Mark the file first. If the worker dies, the mark remains, and the last try skips the file.
    skip_file(state, path, DIED)
    try:
        return _read_one(state, file)
    finally:
        with atomic():
            state.upload.files.filter(reason=DIED).delete()


def _read_one(state: UploadRead, file: InputFile) -> ReceivedFile | None:
    path, cluster = relative_path(file.name), state.upload.cluster
    recorder, zone = SegmentWriter(file.stream, cluster.pk), TrackedTimezone(cluster.zone)
    try:
        parsed = read_file(path, (reader := io.BufferedReader(recorder)), state.rules, zone)
        content = recorder.finish()
        reader.close()
    except (OSError, StoreError, DatabaseError, ClaimLostError):
        raise  # not the file's fault
    except UnreadableError as error:
        skip_file(state, path, str(error) if error.line is None else f"line {error.line}: {error}")
    except Exception as error:
        logger.exception("The reader failed on %r.", path)
        skip_file(state, path, f"{CRASHED} ({type(error).__name__}: {error}).")
        state.unread_paths.append(path)
    else:
        read_in = cluster.timezone if zone.was_needed else ""
        return ReceivedFile(path, content, parsed, [*file.warnings, *parsed.warnings], timezone=read_in)
    discard_later(cluster.pk, recorder.segments)
    return None
