"""Accepting an upload. Once `accept_upload` returns, the bytes and the task that reads them are durable.

The task is `ingest.tasks.read_uploads`. It runs ingest/imports/uploads.py, which queues ingest/diagnoses/jobs.py.
"""

import uuid
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import IO, NamedTuple

from django.core.exceptions import ValidationError
from django.core.files.base import File
from django.core.files.storage import default_storage

from ingest.bulk import insert_rows
from ingest.database_text import indexable, storable
from ingest.models import Cluster, Feed, Queue, Upload, UploadPart
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue, enqueue_for_uploads, retry_failed
from ingest.store.backends import cluster_folder
from ingest.store.deletion import delete_files
from ingest.store.free_space import require_room

LARGE_UPLOAD_BYTES = 16 * 2**20


class IncomingFile(NamedTuple):
    path: str  # with its folders, which may tell the host
    content: IO[bytes]
    job: str = ""


def with_paths(files: Sequence["File[bytes]"], paths: Sequence[str]) -> list[IncomingFile]:
    """Django strips the folders from a file's name, so a request sends paths beside its files. Raises ValidationError.

    If only some files have one, each path goes to the next file of its base name.
    """
    names = [file.name or "" for file in files]
    if len(paths) == len(files):
        return [IncomingFile(path or name, file) for path, name, file in zip(paths, names, files, strict=True)]
    places: dict[str, deque[int]] = defaultdict(deque)
    for place, name in enumerate(names):
        places[name].append(place)
    for path in filter(None, paths):
        if not (free := places[path.rpartition("/")[2]]):
            raise ValidationError(f"No file has the name of the path {path!r}. Give one path for each file, in order.")
        names[free.popleft()] = path
    return [IncomingFile(name, file) for name, file in zip(names, files, strict=True)]


def accept_upload(
    cluster: Cluster, files: Iterable[IncomingFile], *, sender: str = "", sender_key: str = "", feed: Feed | None = None
) -> Upload:
    """Store the files and queue them. Raises OSError, and keeps nothing, if the store cannot take them."""
    folder = f"{cluster_folder(cluster.pk)}/incoming"
    parts: list[UploadPart] = []
    try:
        for file in files:
            content = File(file.content)
            require_room(2 * content.size)  # it is stored a second time as it is read
            name = default_storage.save(f"{folder}/{uuid.uuid4().hex}", content)
            path, job = relative_path(file.path), indexable(file.job)
            parts.append(UploadPart(path=path, size=default_storage.size(name), stored_as=name, job=job))
    except BaseException:
        delete_files(part.stored_as for part in parts)
        raise
    size = sum(part.size for part in parts)
    with atomic():
        upload = Upload.objects.create(
            cluster=cluster, size=size, sender=storable(sender), sender_key=sender_key, feed=feed
        )
        columns = ["upload", "path", "size", "stored_as", "job"]
        insert_rows(UploadPart, columns, ((upload.pk, p.path, p.size, p.stored_as, p.job) for p in parts))
        if size >= LARGE_UPLOAD_BYTES:
            enqueue("ingest.tasks.read_uploads", cluster.pk, [upload.pk], queue=Queue.LARGE, uploads=[upload.pk])
        else:
            enqueue_for_uploads("ingest.tasks.read_uploads", cluster.pk, {upload.pk: [upload.pk]})
    return upload


def retry_upload(upload: Upload) -> bool:
    """Queue again whatever made this upload fail. False if it has not failed."""
    had_failed = retry_failed(upload.outbox.all())
    upload.refresh_from_db()
    return had_failed


def relative_path(path: str) -> str:
    """A path is only a label here, but it is shown and exported, so it must not point upwards."""
    names = [name for name in path.replace("\\", "/").split("/") if name not in ("", ".", "..")]
    return indexable("/".join(names)) or "unnamed"
