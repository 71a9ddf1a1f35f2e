"""Where stored bytes live. Everything else goes through Django's storage API."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from django.core.exceptions import ImproperlyConfigured
from django.core.files.base import File
from django.core.files.storage import FileSystemStorage


class StoreError(Exception):
    """The store failed. This is not an OSError, because the readers would blame the file for one and skip it."""


@contextmanager
def as_store_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StoreError(f"The evidence store failed: {error.strerror or error}.") from error


def make_folders(folder: Path) -> None:
    """`mkdir` gives its mode only to the last folder, and would leave those above it open to all users."""
    if not folder.is_dir():
        make_folders(folder.parent)
        folder.mkdir(mode=0o770, exist_ok=True)


class DurableFolder(FileSystemStorage):
    """A folder in which a file appears whole, under the name asked for, and is on disk when `save` returns."""

    def get_available_name(self, name: str, max_length: int | None = None) -> str:
        return name

    def _save(self, name: str, content: "File[bytes]") -> str:
        target = Path(self.path(name))
        make_folders(target.parent)
        descriptor, partial = tempfile.mkstemp(dir=target.parent, prefix=".partial-")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.writelines(content.chunks(2**20))
                file.flush()
                os.fchmod(descriptor, self.file_permissions_mode or 0o640)
                os.fsync(descriptor)
            Path(partial).replace(target)
        finally:
            Path(partial).unlink(missing_ok=True)
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
        return name


def storage_options(url: str) -> dict[str, Any]:
    """The entry of Django's STORAGES for a path, a file:// address or an s3:// one."""
    parts = urlsplit(url)
    if parts.scheme == "s3":
        return {"BACKEND": "ingest.store.s3.S3Store", "OPTIONS": _bucket_options(parts)}
    if parts.scheme not in ("", "file"):
        raise ImproperlyConfigured(f"FIRSTFAULT_STORAGE_URL takes a folder, file:// or s3://, not {parts.scheme}://")
    location = unquote(parts.path) if parts.scheme else url
    return {"BACKEND": f"{__name__}.DurableFolder", "OPTIONS": {"location": location}}


def _bucket_options(url: SplitResult) -> dict[str, str]:
    if not find_spec("storages"):
        raise ImproperlyConfigured("FIRSTFAULT_STORAGE_URL names a bucket. Install firstfault[s3].")
    if not url.netloc or url.query or "@" in url.netloc:
        raise ImproperlyConfigured(
            "FIRSTFAULT_STORAGE_URL must be s3://BUCKET/PREFIX. Give the keys and the server in AWS_ACCESS_KEY_ID, "
            "AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
        )
    return {"bucket_name": url.netloc, "location": unquote(url.path).strip("/")}


def cluster_folder(cluster_id: int) -> str:
    return f"clusters/{cluster_id}"


def segment_name(cluster_id: int, sha256: str) -> str:
    return f"{cluster_folder(cluster_id)}/segments/{sha256[:2]}/{sha256}.zst"
