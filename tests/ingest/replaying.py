"""Many tests of a module begin with the same imports. The first runs them, and the others get a copy of the result.

A copy is given only when the files, every row of ingest and reliability, and the store are all the same as before,
and nothing is patched or watched. On PostgreSQL every import runs.
"""

from functools import cache
from pathlib import Path
from typing import NamedTuple

from django.apps import apps
from django.core.files.storage import default_storage
from django.db import connection

from ingest.models import Cluster, Upload
from reliability.models import ListChange
from tests.ingest.sending import send

APPS = ("ingest", "reliability")
# With one of these fixtures, the same import may end otherwise, or the test may look at how it runs.
INTERFERING_FIXTURES = {"settings", "time_machine", "caplog", "capsys", "capfd"}


class State(NamedTuple):
    rows: dict[str, tuple]  # by table
    last_ids: tuple
    files: dict[Path, bytes]  # by their paths in the store


class Replays:
    def __init__(self):
        self._results = {}

    def send(self, cluster, files):
        if not _is_undisturbed():
            return send(cluster, files)
        before = _read_state()
        key = (cluster.pk, tuple(files.items()), _identity(before))
        if key not in self._results:
            upload = send(cluster, files)
            self._results[key] = upload.pk, _changes(before, _read_state())
            return upload
        upload_id, changes = self._results[key]
        _apply(changes)
        return Upload.objects.get(pk=upload_id)


def _is_undisturbed():
    is_watched = connection.execute_wrappers or connection.queries_logged
    return connection.vendor == "sqlite" and connection.in_atomic_block and not is_watched


@cache
def _columns():
    models = (model for app in APPS for model in apps.get_app_config(app).get_models(include_auto_created=True))
    copied = (model for model in models if model is not ListChange)  # triggers fill it as the others are copied
    return {model._meta.db_table: [f'"{field.column}"' for field in model._meta.concrete_fields] for model in copied}


@cache
def _selects():
    """A plus sign keeps the driver from converting the column's values."""
    return {table: f"SELECT +{', +'.join(columns)} FROM {table}" for table, columns in _columns().items()}


def _read_state():
    run, store = connection.connection.execute, Path(default_storage.location)
    return State(
        {table: tuple(run(select)) for table, select in _selects().items()},
        tuple(sorted(row for row in run("SELECT name, seq FROM sqlite_sequence") if row[0] in _columns())),
        {path.relative_to(store): path.read_bytes() for path in store.rglob("*") if path.is_file()},
    )


def _identity(state):
    """All of it but when the clusters were made, since each test makes its own."""
    table = Cluster._meta.db_table
    made = _columns()[table].index('"created_at"')
    rows = state.rows | {table: tuple(row[:made] + row[made + 1 :] for row in state.rows[table])}
    return tuple(rows.values()), state.last_ids, frozenset(state.files.items())


def _changes(before, after):
    """A file that was deleted has None for its content."""
    rows = {table: rows for table, rows in after.rows.items() if rows != before.rows[table]}
    return State(rows, after.last_ids, dict.fromkeys(before.files) | after.files)


def _apply(changes):
    database, store = connection.connection, Path(default_storage.location)
    for table, rows in changes.rows.items():
        columns = _columns()[table]
        database.execute(f"DELETE FROM {table}")
        insert = f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"
        database.executemany(insert, rows)
    database.executemany("DELETE FROM sqlite_sequence WHERE name = ?", [[table] for table, _ in changes.last_ids])
    database.executemany("INSERT INTO sqlite_sequence VALUES (?, ?)", changes.last_ids)
    for path, content in changes.files.items():
        if content is None:
            (store / path).unlink()
        else:
            (store / path).parent.mkdir(parents=True, exist_ok=True)
            (store / path).write_bytes(content)
