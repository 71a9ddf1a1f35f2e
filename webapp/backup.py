"""Backups: a whole installation as one tar file, which can be written while the server runs."""

import io
import json
import os
import shutil
import sqlite3
import subprocess
import tarfile
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path, PurePosixPath

from django.conf import settings
from django.core.files.base import File
from django.core.files.storage import FileSystemStorage, default_storage
from django.db import connection, transaction
from psycopg.conninfo import make_conninfo
from psycopg.pq import Conninfo

from ingest.store.backends import make_folders
from webapp.data_folder import DATABASE, SECRET_KEY, STORE

FORMAT = 1
MANIFEST = "firstfault-backup.json"  # comes last, so a file that was cut off lacks it
DUMP = "firstfault.pgdump"
WAITING_FILES = "SELECT stored_as FROM ingest_uploadpart"


class BackupError(Exception):
    pass


def back_up(target: Path) -> list[str]:
    """Write a backup, without the encryption key.

    Returns the names of waiting uploads' files that the store has lost.
    """
    # This imports the models, and restoring must work before Django is set up.
    from ingest.store.deletion import backing_up

    folder = settings.DATA_DIR
    with (
        backing_up(),
        tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}-") as scratch,
        tempfile.NamedTemporaryFile(dir=scratch) as draft,
    ):
        if connection.vendor == "postgresql":
            waiting = _dump_postgresql(database := Path(scratch, DUMP), WAITING_FILES)
        else:
            waiting = _copy_sqlite(database := Path(scratch, DATABASE))
        with tarfile.open(fileobj=draft, mode="w", dereference=True) as archive:
            database.chmod(0o600)
            archive.add(database, database.name)
            database.unlink()
            if (key := folder / SECRET_KEY).exists() and key.read_text().strip() not in settings.ENCRYPTION_KEYS:
                archive.add(key, SECRET_KEY)
            lost = _add_waiting_files(archive, waiting)
            if isinstance(default_storage, FileSystemStorage):
                _add_evidence(archive, Path(default_storage.location))
            manifest = json.dumps({"format": FORMAT}).encode()
            archive.addfile(_entry(MANIFEST, len(manifest)), io.BytesIO(manifest))
        draft.flush()
        os.fsync(draft.fileno())
        _link(Path(draft.name), target)
    return lost


def restore(source: Path, folder: Path) -> None:
    """Restore an SQLite backup. Nothing appears in the folder unless all of the backup could be read."""
    if (folder / DATABASE).exists() or any((folder / STORE).glob("*")):
        raise BackupError(f"{folder} already holds data. Set FIRSTFAULT_DATA_DIR to a new folder.")
    with _unpacked(source, folder) as unpacked:
        if (unpacked / DUMP).exists():
            raise BackupError(f"{source} is from PostgreSQL. Set FIRSTFAULT_DATABASE_URL to an empty database.")
        _check_sqlite(unpacked / DATABASE, source)
        os.sync()
        for name in (STORE, SECRET_KEY, DATABASE):
            if (unpacked / name).exists():
                (unpacked / name).replace(folder / name)


def restore_to_postgresql(source: Path, folder: Path) -> None:
    """The database comes last and in one transaction, so a restore that failed can be run again."""
    if connection.introspection.table_names():
        raise BackupError("The database already holds tables. Set FIRSTFAULT_DATABASE_URL to an empty one.")
    with _unpacked(source, folder) as unpacked:
        if not (unpacked / DUMP).exists():
            raise BackupError(f"{source} holds an embedded database. Unset FIRSTFAULT_DATABASE_URL.")
        for path in filter(Path.is_file, (unpacked / STORE).rglob("*")):
            if not default_storage.exists(name := str(path.relative_to(unpacked / STORE))):
                with path.open("rb") as file:
                    default_storage.save(name, File(file))
            path.unlink()
        _load_postgresql(unpacked / DUMP)
        if (unpacked / SECRET_KEY).exists():
            (unpacked / SECRET_KEY).replace(folder / SECRET_KEY)


def _copy_sqlite(target: Path) -> list[str]:
    with (
        closing(sqlite3.connect(connection.settings_dict["NAME"], timeout=60, isolation_level=None)) as source,
        closing(sqlite3.connect(target)) as copy,
    ):
        source.execute("BEGIN")
        waiting = [name for (name,) in source.execute(WAITING_FILES).fetchall()]
        source.backup(copy)
    return waiting


def _link(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except FileExistsError:
        raise
    except OSError:  # a file system without links
        shutil.copy(source, target)


def _entry(name: str, size: int) -> tarfile.TarInfo:
    entry = tarfile.TarInfo(name)
    entry.size, entry.mode = size, 0o600
    return entry


def _add_waiting_files(archive: tarfile.TarFile, names: Iterable[str]) -> list[str]:
    """These files are copied even from a bucket, because they are deleted there once they have been read."""
    lost = []
    for name in names:
        try:
            with default_storage.open(name) as file:
                archive.addfile(_entry(f"{STORE}/{name}", file.size), file)
        except FileNotFoundError:
            lost.append(name)
    return lost


def _add_evidence(archive: tarfile.TarFile, root: Path) -> None:
    for path in root.rglob("*"):
        if path.is_file() and path.parent.name != "incoming" and not path.name.startswith(".partial-"):
            with suppress(FileNotFoundError), path.open("rb") as file:
                archive.addfile(archive.gettarinfo(arcname=str(STORE / path.relative_to(root)), fileobj=file), file)


@contextmanager
def _unpacked(source: Path, folder: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(dir=folder / "spool") as scratch:
        try:
            _unpack(source, Path(scratch))
            version = json.loads(Path(scratch, MANIFEST).read_bytes())["format"]
        except (tarfile.TarError, EOFError, FileNotFoundError, ValueError, KeyError) as error:
            raise BackupError(f"{source} is not a whole Firstfault backup.") from error
        if version != FORMAT:
            raise BackupError(f"{source} was made by a newer Firstfault. Upgrade this one.")
        yield Path(scratch)


def _unpack(source: Path, folder: Path) -> None:
    with tarfile.open(source, "r|*") as archive:
        for member in archive:
            parts = PurePosixPath(member.name).parts
            if (
                not member.isfile()
                or ".." in parts
                or parts[:1] not in ((DATABASE,), (DUMP,), (SECRET_KEY,), (STORE,), (MANIFEST,))
            ):
                raise ValueError(member.name)
            path = folder.joinpath(*parts)
            make_folders(path.parent)
            path.touch(mode=0o600)
            with path.open("wb") as file:
                shutil.copyfileobj(archive.extractfile(member) or io.BytesIO(), file)


def _check_sqlite(database: Path, source: Path) -> None:
    with suppress(sqlite3.Error), closing(sqlite3.connect(database)) as copy:
        sound = copy.execute("PRAGMA quick_check").fetchone() == ("ok",)
        if sound and copy.execute("SELECT count(*) FROM django_migrations").fetchone()[0]:
            return
    raise BackupError(f"The database in {source} is damaged.")


def _dump_postgresql(target: Path, query: str) -> list[str]:
    """Run pg_dump. Returns the query's one column, as of the same instant as the dump."""
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        cursor.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
        cursor.execute("SELECT pg_export_snapshot()")
        _run_postgresql_client("pg_dump", f"--snapshot={cursor.fetchone()[0]}", "--format=custom", f"--file={target}")
        cursor.execute(query)
        return [value for (value,) in cursor.fetchall()]


def _load_postgresql(source: Path) -> None:
    _run_postgresql_client("pg_restore", "--single-transaction", "--no-owner", "--no-privileges", str(source))


def _run_postgresql_client(program: str, *arguments: str) -> None:
    try:
        with _connection_for_client() as (conninfo, variables):
            command = [program, "--no-password", f"--dbname={conninfo}", *arguments]
            done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise BackupError(f"{program} is not in PATH. Install PostgreSQL's client, as new as the server") from None
    if done.returncode:
        raise BackupError(" ".join(done.stderr.split()).rstrip(".") or f"{program} ended with status {done.returncode}")


@contextmanager
def _connection_for_client() -> Iterator[tuple[str, dict[str, str]]]:
    """A connection string without secrets, and the environment variables that lead a client to the secrets.

    Every user of the machine can read a command's arguments. libpq has a variable for `password`, but reads its
    other secrets, such as `sslpassword`, only from the connection string or from a service file.
    """
    is_secret = {option.keyword.decode(): option.dispchar == b"*" for option in Conninfo.get_defaults()}
    options = {name: value for name, value in connection.get_connection_params().items() if name in is_secret}
    variables = {"PGPASSWORD": password} if (password := options.pop("password", "")) else {}
    secrets = {name: str(options.pop(name)) for name in list(options) if is_secret[name]}
    if not secrets:
        yield make_conninfo(**options), variables
        return
    for name, secret in secrets.items():
        if options.get("service") or os.environ.get("PGSERVICE"):  # a connection can use only one service
            raise BackupError(f"Move {name} from FIRSTFAULT_DATABASE_URL into the connection's service file")
        if "\n" in secret or secret != secret.rstrip():
            raise BackupError(f"PostgreSQL's tools cannot be given a {name} with a line break or a space at its end")
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as service_file:  # only its owner can read it
        service_file.writelines(["[firstfault]\n", *(f"{name}={secret}\n" for name, secret in secrets.items())])
        service_file.flush()
        yield make_conninfo(**options, service="firstfault"), variables | {"PGSERVICEFILE": service_file.name}
