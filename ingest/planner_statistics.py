"""Keeping PostgreSQL's statistics abreast of an import.

Autovacuum comes by once a minute at best, and may be off. Until then the planner takes any ten ids to match a twentieth
of a table, and reads all of it for each batch.
"""

import logging
import time

from django.db import Error as DatabaseError
from django.db import connection

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_LOOKS = 10
# A table is analysed each time that it has doubled, so a few times in its life. A small one is quick to read anyway.
GROWTH, SMALL_PAGES = 2, 100

_next_look = 0.0


def renew_statistics_if_due() -> None:
    global _next_look
    if connection.vendor != "postgresql" or connection.in_atomic_block or time.monotonic() < _next_look:
        return
    _next_look = time.monotonic() + SECONDS_BETWEEN_LOOKS
    try:
        analyse_grown_tables()
    except DatabaseError as error:
        logger.warning("Could not renew the database's statistics: %s", error)


def analyse_grown_tables() -> list[str]:
    """Returns their names. One that another process is at is left to it."""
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
