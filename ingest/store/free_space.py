"""Refusing new evidence while there is still room for the database, and for the work that has been accepted."""

import errno
import shutil
from collections.abc import Iterator
from pathlib import Path

from django.conf import settings
from django.core.files.storage import FileSystemStorage, default_storage
from django.db import connection
from django.template.defaultfilters import filesizeformat

MAX_RESERVED_BYTES, RESERVED_SHARE = 2**30, 0.2


class LowDiskError(OSError):
    pass


def require_room(size: int) -> None:
    """Raises LowDiskError if writing this much would leave a disk with less than is kept free."""
    for folder in _folders():
        free, kept = _free_and_reserved(folder)
        if free - size < kept:
            needed = f", and this needs {filesizeformat(size)} more" if free >= kept else ""
            raise LowDiskError(
                errno.ENOSPC,
                f"The server's disk is nearly full: it has {filesizeformat(free)} free, must keep "
                f"{filesizeformat(kept)} free{needed}. Send it again after `firstfault prune` or a larger disk "
                "has made room".replace("\N{NO-BREAK SPACE}", " "),
            )


def takes_uploads() -> bool:
    try:
        require_room(0)
    except OSError:
        return False
    return True


def store_is_short_of_room() -> bool:
    """From a little before uploads are refused."""
    if not isinstance(default_storage, FileSystemStorage):
        return False
    free, kept = _free_and_reserved(Path(default_storage.location))
    return free < 2 * kept


def _folders() -> Iterator[Path]:
    yield settings.DATA_DIR
    if isinstance(default_storage, FileSystemStorage):
        yield Path(default_storage.location)
    if connection.vendor == "sqlite":
        yield Path(connection.settings_dict["NAME"]).parent


def _free_and_reserved(folder: Path) -> tuple[int, int]:
    usage = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists()))
    return usage.free, int(min(MAX_RESERVED_BYTES, usage.total * RESERVED_SHARE))
