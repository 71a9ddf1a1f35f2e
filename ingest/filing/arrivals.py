"""Unpacking, storing and reading an upload's files. One that cannot be read is reported, and the others go on."""

import io
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from django.core.files.storage import default_storage
from django.db import Error as DatabaseError

from attribution.ruleset import RuleSet
from ingest.filing.fates import report_skipped
from ingest.filing.streams import Arrival
from ingest.models import Upload, UploadFile, UploadPart
from ingest.outbox.claims import ClaimLostError, atomic, task_is_repeat, task_tries
from ingest.outbox.task import MAX_RETRIES
from ingest.readers.detection import read_file
from ingest.readers.files import InputFile, SkippedFile, walk_stream
from ingest.readers.results import UnreadableError
from ingest.readers.streams import ByteStream
from ingest.readers.tables.cells import TrackedTimezone
from ingest.store.backends import StoreError, blaming_the_store
from ingest.store.discarding import discard_later
from ingest.store.writing import Recorder
from ingest.uploads import relative_path

logger = logging.getLogger(__name__)

CRASHED = "Firstfault's reader failed on this file"
DIED = f"{CRASHED} (the worker died, and may have run out of memory)."


@dataclass
class Unpacking:
    upload: Upload
    rules: RuleSet
    crashes: list[str] = field(default_factory=list)
    fatal: set[str] = field(default_factory=set)  # the file that the worker died reading, on the last try but one


def arrivals_of(unpacking: Unpacking, parts: Iterable[UploadPart]) -> Iterator[Arrival]:
    files = unpacking.upload.files
    if task_tries() > MAX_RETRIES:
        unpacking.fatal.update(files.filter(reason=DIED).values_list("path", flat=True))
    if task_is_repeat():
        with atomic():
            files.filter(result=UploadFile.Result.SKIPPED).delete()
    for part in parts:
        with default_storage.open(part.stored_as) as content:
            stored = ByteStream(blaming_the_store()(content.read)).as_binary()
            members = walk_stream(stored, part.path, reopen=partial(default_storage.open, part.stored_as))
            for arrival in _read(unpacking, part.path, members):
                yield replace(arrival, job=part.job)


def _read(unpacking: Unpacking, part: str, files: Iterable[InputFile | SkippedFile]) -> Iterator[Arrival]:
    try:
        for file in files:
            if isinstance(file, SkippedFile):
                skip(unpacking, relative_path(file.name), file.reason)
            elif arrival := _read_warily(unpacking, file):
                yield arrival
    except UnreadableError as error:
        skip(unpacking, part, str(error))


def _read_warily(unpacking: Unpacking, file: InputFile) -> Arrival | None:
    """A file that kills the worker must not keep the upload's others from being read."""
    path = relative_path(file.name)
    if path in unpacking.fatal:
        skip(unpacking, path, DIED)
        unpacking.crashes.append(path)
        return None
    if task_tries() != MAX_RETRIES:
        return _read_one(unpacking, file)
    skip(unpacking, path, DIED)
    try:
        return _read_one(unpacking, file)
    finally:
        with atomic():
            unpacking.upload.files.filter(reason=DIED).delete()


def _read_one(unpacking: Unpacking, file: InputFile) -> Arrival | None:
    path, cluster = relative_path(file.name), unpacking.upload.cluster
    recorder, zone = Recorder(file.stream, cluster.pk), TrackedTimezone(cluster.zone)
    try:
        reading = read_file(path, (reader := io.BufferedReader(recorder)), unpacking.rules, zone)
        content = recorder.finish()
        reader.close()
    except (OSError, StoreError, DatabaseError, ClaimLostError):
        raise  # not the file's fault
    except UnreadableError as error:
        skip(unpacking, path, str(error) if error.line is None else f"line {error.line}: {error}")
    except Exception as error:
        logger.exception("The reader failed on %r.", path)
        skip(unpacking, path, f"{CRASHED} ({type(error).__name__}: {error}).")
        unpacking.crashes.append(path)
    else:
        read_in = cluster.timezone if zone.was_needed else ""
        return Arrival(path, content, reading, [*file.warnings, *reading.warnings], timezone=read_in)
    discard_later(cluster.pk, recorder.segments)
    return None


def skip(unpacking: Unpacking, path: str, reason: str) -> None:
    with atomic():
        report_skipped(unpacking.upload, path, reason)
