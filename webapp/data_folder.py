"""The folder that holds the embedded database, the evidence and the keys. Other users can read nothing in it."""

import fcntl
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_data_path

RESERVE = "reserve"
MAX_RESERVE_BYTES = 16 * 2**20
# SQLite cannot even be read without room for the index of its log.
MIN_FREE_BYTES = 2**17

DATABASE, STORE, SECRET_KEY, ENCRYPTION_KEY = "firstfault.sqlite3", "store", "secret-key", "encryption-key"


def data_folder() -> Path:
    """A folder that was made beforehand keeps its own mode, since it may hold other things too."""
    folder = Path(os.environ.get("FIRSTFAULT_DATA_DIR") or user_data_path("firstfault")).expanduser().resolve()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name in ("spool", STORE):
        (folder / name).mkdir(mode=0o700, exist_ok=True)
        make_private(folder / name)
    keep_reserve(folder)
    return folder


def make_private(path: Path) -> None:
    """Take away other users' access. A group that may write was let in on purpose, and keeps its access."""
    with suppress(FileNotFoundError):
        status = path.stat()
        unwanted = stat.S_IRWXO if status.st_mode & stat.S_IWGRP else stat.S_IRWXO | stat.S_IRWXG
        if status.st_mode & unwanted and os.geteuid() in (0, status.st_uid):
            path.chmod(stat.S_IMODE(status.st_mode) & ~unwanted)


def make_database_private(database: Path) -> None:
    """SQLite would make the file readable by all. It gives its other files the mode of this one."""
    with suppress(FileExistsError):
        database.touch(mode=0o600, exist_ok=False)
    for suffix in ("", "-wal", "-shm"):
        make_private(Path(f"{database}{suffix}"))


@contextmanager
def file_lock(folder: Path, purpose: str) -> Iterator[None]:
    """Keep other processes out while this one sets something up."""
    path = folder / f"{purpose}.lock"
    with path.open("w") as lock:
        make_private(path)
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def stored_key(folder: Path, name: str) -> str:
    """The key in that file, which is made on first use."""
    path = folder / name
    with file_lock(folder, "secret-key"):
        if not (path.exists() and path.read_text().strip()):
            write_private(path, secrets.token_urlsafe(50).encode())
        make_private(path)
        return path.read_text()


def write_private(path: Path, content: bytes) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def encryption_keys(folder: Path, given: list[str]) -> list[str]:
    """The keys that the site's settings give, and then the folder's, which is made only if they give none."""
    if given and not (folder / ENCRYPTION_KEY).exists():
        return given
    return [*given, *stored_key(folder, ENCRYPTION_KEY).split()]


def keep_reserve(folder: Path, *, from_a_full_disk: bool = False) -> None:
    """Keep a file that holds back some of the disk, for `prune`, which has to write before it frees anything.

    Ordinarily the file does not grow while room is scarce, because `prune` may have just released it.
    """
    with suppress(OSError), os.fdopen(os.open(folder / RESERVE, os.O_WRONLY | os.O_CREAT, 0o600), "ab") as file:
        wanted, held = _reserve_size(folder), os.fstat(file.fileno()).st_size
        spare = shutil.disk_usage(folder).free - (MIN_FREE_BYTES if from_a_full_disk else 2 * wanted)
        if (missing := min(wanted - held, spare)) > 0:
            file.write(os.urandom(missing))  # zeros would take no room on a file system that compresses


def release_reserve(folder: Path) -> None:
    """Delete the reserve file, but only if room is scarce."""
    if shutil.disk_usage(folder).free < _reserve_size(folder):
        (folder / RESERVE).unlink(missing_ok=True)


def _reserve_size(folder: Path) -> int:
    return min(MAX_RESERVE_BYTES, shutil.disk_usage(folder).total // 10)
