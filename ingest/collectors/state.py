"""What a collector keeps across restarts: its read positions, and a spool of batches that are not yet delivered.

Both are in one SQLite file, so a position advances only in the transaction that spools what was read up to it. The file
outlives an upgrade: its tables, its keys and the field names of the structs in it are a stored format.
"""

import os
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
import pyzstd

from ingest.collectors.messages import FeedBatch

Value = TypeVar("Value")

_MAX_CHARACTER = "\U0010ffff"
_TABLES = """
PRAGMA auto_vacuum = FULL;
PRAGMA locking_mode = EXCLUSIVE;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS places (name TEXT PRIMARY KEY, value BLOB NOT NULL) WITHOUT ROWID;
CREATE TABLE IF NOT EXISTS spool (id INTEGER PRIMARY KEY, size INTEGER NOT NULL, load BLOB NOT NULL);
COMMIT;
"""


class StateError(Exception):
    pass


class SpooledBatch(NamedTuple):
    id: int
    size: int
    batch: FeedBatch


class CollectorState:
    """A store of JSON values by key, and the spool. Changes are kept only once `commit` is called."""

    def __init__(self, path: Path) -> None:
        try:
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            # The spool holds other people's logs.
            os.close(os.open(path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600))
            self._db = sqlite3.connect(path, timeout=0)
            self._db.executescript(_TABLES)
        except (OSError, sqlite3.Error) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise StateError(f"Another collector is using {path}. Stop it, or choose another --name.") from error
            raise StateError(f"Cannot keep state in {path}: {error}. Choose another --state-dir.") from error

    def get(self, name: str, kind: type[Value]) -> Value | None:
        row = self._db.execute("SELECT value FROM places WHERE name = ?", [name]).fetchone()
        return None if row is None else msgspec.json.decode(row[0], type=kind)

    def items(self, prefix: str, kind: type[Value]) -> Iterator[tuple[str, Value]]:
        query = "SELECT name, value FROM places WHERE name BETWEEN ? AND ? ORDER BY name"
        rows = self._db.execute(query, [prefix, prefix + _MAX_CHARACTER]).fetchall()
        return ((name, msgspec.json.decode(value, type=kind)) for name, value in rows)

    def put(self, name: str, value: object) -> None:
        encoded = msgspec.json.encode(value)
        # Most cycles change nothing, and then nothing is written to disk.
        if not self._db.execute("SELECT 1 FROM places WHERE name = ? AND value = ?", [name, encoded]).fetchone():
            self._db.execute("INSERT OR REPLACE INTO places VALUES (?, ?)", [name, encoded])

    def delete(self, name: str) -> None:
        self._db.execute("DELETE FROM places WHERE name = ?", [name])

    def delete_all(self, prefix: str) -> None:
        self._db.execute("DELETE FROM places WHERE name BETWEEN ? AND ?", [prefix, prefix + _MAX_CHARACTER])

    def spool(self, batch: FeedBatch) -> None:
        packed = pyzstd.compress(msgspec.msgpack.encode(batch), 1)
        self._db.execute("INSERT INTO spool (size, load) VALUES (?, ?)", [len(packed), packed])

    def oldest(self) -> SpooledBatch | None:
        row = self._db.execute("SELECT id, size, load FROM spool ORDER BY id LIMIT 1").fetchone()
        return row and SpooledBatch(row[0], row[1], msgspec.msgpack.decode(pyzstd.decompress(row[2]), type=FeedBatch))

    def delivered(self, spooled: SpooledBatch) -> None:
        self._db.execute("DELETE FROM spool WHERE id = ?", [spooled.id])

    def backlog(self) -> int:
        return int(self._db.execute("SELECT total(size) FROM spool").fetchone()[0])

    def commit(self) -> None:
        self._db.commit()

    def rollback(self) -> None:
        self._db.rollback()

    def close(self) -> None:
        self._db.close()
