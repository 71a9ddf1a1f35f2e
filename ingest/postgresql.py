"""What makes PostgreSQL quicker: current planner statistics during an import, a faster time parser, binary results."""

import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from django.db import Error as DatabaseError
from django.db import connection
from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.backends.signals import connection_created
from django.dispatch import receiver
from psycopg import ClientCursor, Cursor
from psycopg.abc import Buffer
from psycopg.adapt import Loader
from psycopg.pq import Format

logger = logging.getLogger(__name__)

CHECK_INTERVAL_SECONDS = 10
# A table is analysed each time that it has doubled, so a few times in its life. A small one is quick to read anyway.
GROWTH, SMALL_PAGES = 2, 100

_next_check = 0.0


class TimeLoader(Loader):
    """Django's loader parses times in Python, which takes longer than all the rest of a row."""

    timezone = UTC  # Django puts its own loader back unless this is the connection's zone

    def load(self, data: Buffer) -> datetime:
        return datetime.fromisoformat(str(data, "ascii"))


def in_binary(execute: Callable[..., Any], sql: str, params: Any, many: bool, context: dict[str, Any]) -> Any:
    """An execute wrapper for a query that returns many bytes. Django's cursor can only have them sent as hex text."""
    if connection.vendor != "postgresql":
        return execute(sql, params, many, context)
    wrapper = context["cursor"]
    wrapper.cursor.close()
    wrapper.cursor = Cursor(connection.connection)
    wrapper.cursor.format = Format.BINARY
    return execute(ClientCursor(connection.connection).mogrify(sql, params), None, many, context)


def renew_statistics_if_due() -> None:
    """Autovacuum comes by once a minute at best, and may be off.

    Until then the planner takes any ten ids to match a twentieth of a table, and reads all of it for each batch.
    """
    global _next_check
    if connection.vendor != "postgresql" or connection.in_atomic_block or time.monotonic() < _next_check:
        return
    _next_check = time.monotonic() + CHECK_INTERVAL_SECONDS
    try:
        analyse_grown_tables()
    except DatabaseError as error:
        logger.warning("Could not renew the database's statistics: %s", error)


def analyse_grown_tables() -> list[str]:
    """Returns the names of the tables. A table that another process is analysing is skipped."""
    with connection.cursor() as cursor:
        cursor.execute(
            """SELECT oid::regclass::text FROM pg_class
               WHERE relkind = 'r' AND relnamespace = current_schema()::regnamespace AND pg_has_role(relowner, 'USAGE')
                 AND pg_relation_size(oid) / current_setting('block_size')::int > %s * relpages::bigint + %s""",
            [GROWTH, SMALL_PAGES],
        )
        tables = [table for (table,) in cursor.fetchall()]
        for table in tables:
            cursor.execute(f"ANALYZE (SKIP_LOCKED) {table}")
    return tables


@receiver(connection_created)
def use_time_loader(connection: BaseDatabaseWrapper, **_: Any) -> None:
    if connection.vendor == "postgresql":
        connection.connection.adapters.register_loader("timestamptz", TimeLoader)
