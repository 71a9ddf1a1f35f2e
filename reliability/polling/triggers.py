"""The database triggers that log each change to a polled list, whichever query makes it.

They only append, so they wait for nobody. PostgreSQL's run once for a statement and SQLite's once for a row.
They are not in migrations: SQLite cannot alter a table that a trigger names, so they are dropped for an upgrade.
"""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import NamedTuple

from django.db import connection, transaction
from django.db.models import Model

from ingest.models import Attempt, Component, Node
from reliability.models import (
    Incident,
    IncidentAttempt,
    IncidentOutage,
    ListChange,
    NodeAction,
    NodeFault,
    Outage,
    PolledList,
    Verdict,
)

PREFIX = "log_change_"
MAX_IDS_PER_ENTRY = 1000
INSERT, UPDATE, DELETE = "INSERT", "UPDATE", "DELETE"
LOG = ListChange._meta.db_table


class Source(NamedTuple):
    """Rows of `model` show in the list's row whose id is in the column `key`."""

    kind: PolledList
    model: type[Model]
    key: str
    watched: Sequence[str] = ()  # an update counts if it changes the key or one of these. Empty for any update
    operations: Sequence[str] = (INSERT, UPDATE, DELETE)
    # With this, the key is an incident's id, and the list's rows are the nodes that this table gives it.
    through: type[Model] | None = None


class Departure(NamedTuple):
    """The list's row may be gone for some reader once a row of `model` is deleted, or one of `watched` changes."""

    kind: PolledList
    model: type[Model]
    key: str
    watched: Sequence[str] = ()
    owner: Sequence[str] = ()
    cluster: str = "{row}.cluster_id"


def _columns(model: type[Model]) -> list[str]:
    return [str(field.column) for field in model._meta.concrete_fields]


ATTEMPTS, INCIDENTS, OUTAGES, NODES = PolledList
_BLAMED, _OWNER = Incident.nodes.through, ("user", "account")
SOURCES = [
    Source(ATTEMPTS, Attempt, "id", operations=[INSERT, UPDATE]),
    # A verdict is added in the transaction that gives its attempt a diagnosis.
    Source(ATTEMPTS, Verdict, "attempt_id", operations=[UPDATE]),
    Source(ATTEMPTS, IncidentAttempt, "verdict_id", ["incident_id", "gpu_hours_lost", "other_loss"]),
    Source(INCIDENTS, Incident, "id", _columns(Incident), [INSERT, UPDATE]),
    Source(INCIDENTS, IncidentAttempt, "incident_id", ["verdict_id", "gpu_hours_lost", *_OWNER]),
    Source(INCIDENTS, NodeFault, "incident_id", ["recovered_at"], [UPDATE]),
    Source(INCIDENTS, _BLAMED, "incident_id", operations=[INSERT, DELETE]),
    Source(OUTAGES, Outage, "id", _columns(Outage), [INSERT, UPDATE]),
    Source(OUTAGES, IncidentOutage, "outage_id", ["incident_id"]),
    Source(NODES, Node, "id", ["name", "listed", "gpus", "rack", "retired_at"], [INSERT, UPDATE]),
    Source(NODES, Outage, "node_id", _columns(Outage)),
    Source(NODES, NodeFault, "node_id", _columns(NodeFault)),
    Source(NODES, NodeAction, "node_id", ["status"], [UPDATE]),
    Source(NODES, Component.nodes.through, "node_id", operations=[INSERT, DELETE]),
    Source(NODES, _BLAMED, "node_id", operations=[INSERT, DELETE]),
    Source(NODES, Incident, "id", ["is_failure", "dismissed", "start", "merged_into_id"], [UPDATE], _BLAMED),
    Source(NODES, Incident, "id", ["status"], [UPDATE], NodeFault),
]
_CLUSTER_OF_INCIDENT = f"(SELECT cluster_id FROM {Incident._meta.db_table} WHERE id = {{row}}.incident_id)"
DEPARTURES = [
    Departure(ATTEMPTS, Attempt, "id", _OWNER, _OWNER),
    Departure(INCIDENTS, Incident, "id", ["merged_into_id", "retracted"]),
    Departure(INCIDENTS, IncidentAttempt, "incident_id", ["incident_id", *_OWNER], _OWNER, _CLUSTER_OF_INCIDENT),
    Departure(OUTAGES, Outage, "id"),
    Departure(NODES, Node, "id", ["listed"]),
]


def install_triggers() -> None:
    """Make the database's triggers those of this release. It costs two queries if they already are."""
    if LOG not in connection.introspection.table_names():
        return
    written = _postgresql_triggers() if connection.vendor == "postgresql" else _sqlite_triggers()
    wanted = {PREFIX + sha256(sql.encode()).hexdigest()[:16]: sql for sql in written}
    if wanted.keys() != _installed():
        with transaction.atomic(), connection.cursor() as cursor:
            drop_triggers()
            for name, sql in wanted.items():
                cursor.execute(sql.replace("<name>", name))


def drop_triggers() -> None:
    drop = "DROP FUNCTION {} CASCADE" if connection.vendor == "postgresql" else "DROP TRIGGER {}"
    with connection.cursor() as cursor:
        for name in _installed():
            cursor.execute(drop.format(name))


def _installed() -> set[str]:
    query = "SELECT name FROM sqlite_master WHERE type = 'trigger'"
    if connection.vendor == "postgresql":
        query = "SELECT proname FROM pg_proc WHERE pronamespace = current_schema()::regnamespace"
    with connection.cursor() as cursor:
        cursor.execute(query)
        return {name for (name,) in cursor.fetchall() if name.startswith(PREFIX)}


def _quoted(columns: Sequence[str], row: str = "") -> str:
    return ", ".join(f'{row}"{column}"' for column in dict.fromkeys(columns))


def _operations(departure: Departure) -> list[str]:
    return [DELETE, UPDATE] if departure.watched else [DELETE]


def _postgresql_triggers() -> Iterator[str]:
    bodies: dict[tuple[str, str], list[str]] = {}
    for source in SOURCES:
        for operation in source.operations:
            bodies.setdefault((source.model._meta.db_table, operation), []).append(_log_changed(source, operation))
    for gone in DEPARTURES:
        for operation in _operations(gone):
            bodies.setdefault((gone.model._meta.db_table, operation), []).append(_log_departed(gone, operation))
    old, new = "OLD TABLE AS old_rows", "NEW TABLE AS new_rows"
    tables = {INSERT: new, UPDATE: f"{old} {new}", DELETE: old}
    for (table, operation), statements in bodies.items():
        yield f"""CREATE FUNCTION <name>() RETURNS trigger LANGUAGE plpgsql
                  AS $$ BEGIN {"; ".join(statements)}; RETURN NULL; END $$;
                  CREATE TRIGGER <name> AFTER {operation} ON {table} REFERENCING {tables[operation]}
                  FOR EACH STATEMENT EXECUTE FUNCTION <name>()"""


def _log_changed(source: Source, operation: str) -> str:
    """EXCEPT, since a join of the old and new rows would keep the plan of its first, perhaps tiny, statement."""
    columns = _quoted([source.key, *source.watched])
    old, new = (f"SELECT {columns} FROM {side}_rows" for side in ("old", "new"))
    rows = old if operation == DELETE else new
    if operation == UPDATE and source.watched:
        rows = f"{new} EXCEPT {old}" if source.key == "id" else f"({new} EXCEPT {old}) UNION ALL ({old} EXCEPT {new})"
    ids = f"SELECT {source.key} AS id FROM ({rows}) AS changed"
    if source.through:
        ids = f"SELECT node_id AS id FROM {source.through._meta.db_table} WHERE incident_id = ANY (ARRAY({ids}))"
    return _append(source.kind, ids, [])


def _log_departed(gone: Departure, operation: str) -> str:
    columns = _quoted([str(gone.model._meta.pk.column), gone.key, *gone.watched])
    columns += ", cluster_id" if "cluster_id" in _columns(gone.model) else ""
    rows = f"SELECT {columns} FROM old_rows" + (f" EXCEPT SELECT {columns} FROM new_rows" * (operation == UPDATE))
    place = [f"{gone.cluster.format(row='was')} AS cluster_id", *(f'was."{column}"' for column in gone.owner)]
    ids = f"SELECT {gone.key} AS id, {', '.join(place)} FROM ({rows}) AS was"
    return _append(gone.kind, ids, ["cluster_id", *gone.owner])


def _append(kind: PolledList, ids: str, place: Sequence[str]) -> str:
    more = f", {_quoted(place)}" if place else ""
    return f"""INSERT INTO {LOG} (kind, at, ids{more})
               SELECT '{kind}', clock_timestamp(), jsonb_agg(id){more}
               FROM (SELECT *, row_number() OVER () / {MAX_IDS_PER_ENTRY} AS part FROM ({ids}) AS found
                     WHERE id IS NOT NULL) AS parts
               GROUP BY part{more}"""


def _sqlite_triggers() -> Iterator[str]:
    for source in SOURCES:
        for operation in source.operations:
            key = f"{'OLD' if operation == DELETE else 'NEW'}.{source.key}"
            watched = [source.key, *source.watched] if source.watched else []
            ids, condition = f"json_array({key})", f"{key} IS NOT NULL"
            if source.through:
                links = f"FROM {source.through._meta.db_table} WHERE incident_id = {key} AND node_id IS NOT NULL"
                ids, condition = f"(SELECT json_group_array(node_id) {links})", f"EXISTS (SELECT 1 {links})"
            yield _row_trigger(source, operation, watched, condition, {"ids": ids})
            if operation == UPDATE and source.key != source.model._meta.pk.column:
                old = f"OLD.{source.key}"
                yield _row_trigger(source, UPDATE, [source.key], f"{old} IS NOT NULL", {"ids": f"json_array({old})"})
    for gone in DEPARTURES:
        values = {"ids": f"json_array(OLD.{gone.key})", "cluster_id": gone.cluster.format(row="OLD")}
        values |= {column: f'OLD."{column}"' for column in gone.owner}
        for operation in _operations(gone):
            yield _row_trigger(gone, operation, gone.watched, f"OLD.{gone.key} IS NOT NULL", values)


def _row_trigger(
    source: Source | Departure, operation: str, watched: Sequence[str], condition: str, values: dict[str, str]
) -> str:
    """SQLite has one writer at a time, so an entry can be numbered as it is written."""
    if operation == UPDATE and watched:
        condition += f" AND ({_quoted(watched, 'OLD.')}) IS NOT ({_quoted(watched, 'NEW.')})"
    last = f"SELECT max(position) FROM {LOG} WHERE kind = '{source.kind}' AND position IS NOT NULL"
    return f"""CREATE TRIGGER <name> AFTER {operation} ON {source.model._meta.db_table} WHEN {condition} BEGIN
               INSERT INTO {LOG} (kind, at, position, {_quoted(list(values))})
               VALUES ('{source.kind}', strftime('%Y-%m-%d %H:%M:%f'), coalesce(({last}), 0) + 1,
                       {", ".join(values.values())}); END"""
