"""Multipart uploads: the checks on a request's body, and the temporary files that hold it."""

from contextlib import suppress
from tempfile import TemporaryFile
from typing import Any
from wsgiref.types import InputStream, WSGIEnvironment

from django.conf import settings
from django.core.files.uploadedfile import UploadedFile
from django.core.files.uploadhandler import FileUploadHandler
from django.template.defaultfilters import filesizeformat

from ingest.store.free_space import require_room

DISK_CHECK_BYTES = 2**20


def too_large_message() -> str:
    return f"One upload takes at most {filesizeformat(settings.MAX_UPLOAD_BYTES)}. Send it in parts."


def guard_multipart_body(environ: WSGIEnvironment) -> None:
    """Make Django read a body that is sent in chunks, and notice one that is cut off.

    Nothing is read here, so a request that is refused costs no disk.
    """
    if not environ.get("CONTENT_TYPE", "").startswith("multipart/"):
        return
    length = environ.get("CONTENT_LENGTH", "")
    if length.isdecimal():
        environ["wsgi.input"] = _CheckedBody(environ["wsgi.input"], int(length))
    elif environ.get("wsgi.input_terminated"):
        # curl sends a pipe in chunks. Django reads up to the length or the end, whichever comes first.
        environ["CONTENT_LENGTH"] = str(settings.MAX_UPLOAD_BYTES)
        environ["wsgi.input"] = _CheckedBody(environ["wsgi.input"], None)


class _CheckedBody:
    """Raises OSError for a body that is cut off or too large. Django passes that on as UnreadablePostError."""

    def __init__(self, source: InputStream, length: int | None) -> None:
        self._source, self._length, self._read = source, length, 0

    def read(self, size: int) -> bytes:
        return self._counted(self._source.read(size))

    def readline(self, size: int) -> bytes:
        return self._counted(self._source.readline(size))

    def _counted(self, data: bytes) -> bytes:
        self._read += len(data)
        if self._length is None and self._read >= settings.MAX_UPLOAD_BYTES:
            raise OSError(too_large_message())
        if not data and self._read < (self._length or 0):
            raise OSError(f"The upload was cut off after {self._read:,} of {self._length:,} bytes.")
        return data


class UnnamedFileUploadHandler(FileUploadHandler):
    """Django's own temporary files have names, so a server that is killed leaves their gigabytes behind."""

    def new_file(self, *args: Any, **kwargs: Any) -> None:
        super().new_file(*args, **kwargs)
        self.file = TemporaryFile(dir=settings.FILE_UPLOAD_TEMP_DIR)  # noqa: SIM115 (the request closes it)

    def receive_data_chunk(self, raw_data: bytes, start: int) -> None:
        try:
            if start % DISK_CHECK_BYTES < len(raw_data):
                require_room(DISK_CHECK_BYTES)
            self.file.write(raw_data)
            self.file.flush()
        except OSError:
            self.upload_interrupted()
            raise

    def file_complete(self, file_size: int) -> "UploadedFile[Any]":
        self.file.seek(0)
        return UploadedFile(self.file, self.file_name, self.content_type, file_size, self.charset)

    def upload_interrupted(self) -> None:
        with suppress(OSError, AttributeError):  # flushing the buffer may find no room either, or no file was begun
            self.file.close()
