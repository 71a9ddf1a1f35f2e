"""What the web server tells PostgreSQL's planner, whose defaults suit long queries on spinning disks."""

from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper

# Left alone, it reads all incidents sooner than a few thousand through an index, and compiles a query for longer
# than it then runs.
SETTINGS = "SET random_page_cost = 1.1; SET jit = off; SET work_mem = '16MB'"


def plan_for_pages(connection: BaseDatabaseWrapper, **_: Any) -> None:
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute(SETTINGS)
