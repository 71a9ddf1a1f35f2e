"""Writing many rows as plain tuples. `bulk_create` and `bulk_update` take several times as long as the database."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import msgspec
from django.db import connection, models
from django.utils import timezone
from more_itertools import flatten

from ingest.database_text import json_text

RowValues = Sequence[Any]
MIN_ROWS_TO_COPY = 4  # COPY takes one more exchange with the server than INSERT
VALUES_PER_QUERY = 200


def new_ids(model: type[models.Model], count: int) -> list[int]:
    """Primary keys for rows that are about to be inserted, in the same transaction."""
    if not count:
        return []
    table = model._meta.db_table
    with connection.cursor() as cursor:
        if connection.vendor == "postgresql":
            sequence = "(SELECT pg_get_serial_sequence(%s, 'id')::regclass)"
            cursor.execute(f"SELECT nextval({sequence}) FROM generate_series(1, %s)", [table, count])
            return [pk for (pk,) in cursor.fetchall()]
        cursor.execute("SELECT seq FROM sqlite_sequence WHERE name = %s", [table])
        (last,) = cursor.fetchone() or (0,)
        cursor.execute("DELETE FROM sqlite_sequence WHERE name = %s", [table])
        cursor.execute("INSERT INTO sqlite_sequence VALUES (%s, %s)", [table, last + count])
        return list(range(last + 1, last + count + 1))


def insert_rows(model: type[models.Model], columns: Sequence[str], rows: Iterable[RowValues]) -> None:
    """A foreign key takes an id, and a JSON field whatever msgspec encodes. Fields left out get their defaults."""
    if not (rows := list(rows)):
        return
    given = _fields(model, columns)
    rest = [field for field in model._meta.concrete_fields if field not in given and not field.primary_key]
    defaults = [_default(field) for field in rest]
    fields = [*given, *rest]
    copies = connection.vendor == "postgresql" and len(rows) >= MIN_ROWS_TO_COPY
    values = _converted(fields, ((*row, *defaults) for row in rows), binary=copies)
    target = f"{model._meta.db_table} ({', '.join(map(_quoted, fields))})"
    with connection.cursor() as cursor:
        places = f"({', '.join(['%s'] * len(fields))})"
        if connection.vendor != "postgresql":
            cursor.executemany(f"INSERT INTO {target} VALUES {places}", list(values))
            return
        if not copies:
            cursor.execute(f"INSERT INTO {target} VALUES {', '.join([places] * len(rows))}", list(flatten(values)))
            return
        with connection.wrap_database_errors, cursor.copy(f"COPY {target} FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(list(map(_binary_type, fields)))
            for row in values:
                copy.write_row(row)


def update_rows(model: type[models.Model], columns: Sequence[str], rows: Iterable[RowValues]) -> None:
    """Each row is a primary key, and then the values of these columns, as for `insert_rows`."""
    if not (rows := list(rows)):
        return
    key, table = model._meta.pk, model._meta.db_table
    fields = _fields(model, columns)
    values = _converted([key, *fields], rows)
    with connection.cursor() as cursor:
        if connection.vendor != "postgresql":
            assignments = ", ".join(f"{_quoted(field)} = %s" for field in fields)
            sql = f"UPDATE {table} SET {assignments} WHERE {_quoted(key)} = %s"
            cursor.executemany(sql, [(*rest, pk) for pk, *rest in values])
            return
        assignments = ", ".join(f"{_quoted(field)} = {_cell(field, place)}" for place, field in enumerate(fields, 1))
        sql = f"UPDATE {table} SET {assignments} FROM jsonb_array_elements(%s) AS new (cells)"
        cursor.execute(f"{sql} WHERE {_quoted(key)} = {_cell(key, 0)}", [msgspec.json.encode(list(values)).decode()])


def add_to_rows(
    model: type[models.Model],
    unique: Sequence[str],
    others: Sequence[str],
    amounts: Sequence[str],
    rows: Iterable[RowValues],
) -> None:
    """Insert each row, or add its amounts to the existing row's. Django's upsert can only replace them."""
    if not (rows := list(rows)):
        return
    table, fields = model._meta.db_table, _fields(model, [*unique, *others, *amounts])
    names, values = list(map(_quoted, fields)), list(_converted(fields, rows))
    sums = ", ".join(f"{name} = {table}.{name} + excluded.{name}" for name in names[-len(amounts) :])
    insert = f"INSERT INTO {table} ({', '.join(names)})"
    otherwise = f"ON CONFLICT ({', '.join(names[: len(unique)])}) DO UPDATE SET {sums}"
    with connection.cursor() as cursor:
        if connection.vendor != "postgresql":
            cursor.executemany(f"{insert} VALUES ({', '.join(['%s'] * len(fields))}) {otherwise}", values)
            return
        cells = ", ".join(_cell(field, place) for place, field in enumerate(fields))
        sql = f"{insert} SELECT {cells} FROM jsonb_array_elements(%s) AS new (cells) {otherwise}"
        cursor.execute(sql, [msgspec.json.encode(values).decode()])


def values_present(rows: "models.QuerySet[Any]", column: str, values: Iterable[str]) -> set[str]:
    """The values that some row has. Unlike DISTINCT, this does not read every row of a common value."""
    absent, present = set(values), set[str]()
    while found := set(rows.filter(**{f"{column}__among": absent}).values_list(column, flat=True)[:VALUES_PER_QUERY]):
        present |= found
        absent -= found
    return present


def _cell(field: "models.Field[Any, Any]", place: int) -> str:
    text = f"(cells ->> {place})"
    if isinstance(field, models.BinaryField):
        return f"decode({text}, 'base64')"
    # A cast to varchar(n) would cut a text that is too long, where an assignment refuses it.
    return text if isinstance(field, models.CharField) else f"{text}::{field.cast_db_type(connection)}"


def _fields(model: type[models.Model], columns: Sequence[str]) -> list["models.Field[Any, Any]"]:
    by_name = {name: field for field in model._meta.concrete_fields for name in (field.name, field.attname)}
    return [by_name[column] for column in columns]


def _quoted(field: "models.Field[Any, Any]") -> str:
    return f'"{field.column}"'


def _default(field: "models.Field[Any, Any]") -> object:
    stamped = getattr(field, "auto_now", False) or getattr(field, "auto_now_add", False)
    return timezone.now() if stamped else field.get_default()


def _converted(
    fields: Sequence["models.Field[Any, Any]"], rows: Iterable[RowValues], *, binary: bool = False
) -> Iterator[RowValues]:
    converters = [(place, convert) for place, field in enumerate(fields) if (convert := _converter(field, binary))]
    for row in rows:
        cells = list(row)
        for place, convert in converters:
            if cells[place] is not None:
                cells[place] = convert(cells[place])
        yield cells


def _binary_type(field: "models.Field[Any, Any]") -> str:
    return "text" if isinstance(field, models.JSONField) else str(field.db_type(connection)).partition("(")[0]


def _binary_jsonb(value: object) -> str:
    """In PostgreSQL's binary format, a jsonb value is its format's version and then its text."""
    return "\x01" + json_text(value)


def _converter(field: "models.Field[Any, Any]", binary: bool) -> Callable[[Any], object] | None:
    if isinstance(field, models.JSONField):
        return _binary_jsonb if binary else json_text
    if isinstance(field, models.DateField) and connection.vendor != "postgresql":
        return partial(field.get_db_prep_value, connection=connection, prepared=True)
    return None
