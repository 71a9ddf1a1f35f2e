"""Locks that last until the end of the transaction. SQLite has one writer at a time, so it needs none of them.

Each call locks in sorted order, and a transaction makes its calls in this order: file paths and job ids, jobs, nodes,
run families, grouping keys, incidents. Where that cannot be kept, PostgreSQL ends one transaction, which is repeated.
"""

from collections.abc import Callable, Iterable
from functools import wraps
from hashlib import blake2b
from typing import Any, ParamSpec, TypeVar

from django.db import OperationalError, connection, transaction
from django.db.models import QuerySet
from psycopg.errors import DeadlockDetected

from ingest.models import Job, Node

DEADLOCK_RETRIES = 5

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def lock_rows(rows: "QuerySet[Any]") -> list[int]:
    """Returns the ids of the rows. Other transactions can still add rows that refer to them."""
    return list(rows.select_for_update(no_key=True, of=["self"]).order_by("pk").values_list("pk", flat=True))


def lock_jobs(job_ids: Iterable[int]) -> list[int]:
    """A job's lock covers its attempts, and their diagnoses, overrides and verdicts."""
    return lock_rows(Job.objects.filter(pk__among=job_ids))


def lock_nodes(node_ids: Iterable[int]) -> list[int]:
    """A node's lock covers its inventory, states, outages, drains and logged faults."""
    return lock_rows(Node.objects.filter(pk__among=node_ids))


def lock_keys(cluster_id: int, kind: str, keys: Iterable[str] = ("",)) -> None:
    """Lock things that may have no row yet, such as a job id or a grouping key.

    PostgreSQL has room for only a few thousand advisory locks. So each key is inserted into a unique index and deleted
    again, and whoever inserts the same key waits for this transaction to end.
    """
    if connection.vendor == "postgresql" and (numbers := sorted({_number(cluster_id, kind, key) for key in keys})):
        with connection.cursor() as cursor:
            cursor.execute(
                """INSERT INTO ingest_keylock SELECT unnest(%(keys)s::bigint[]);
                   DELETE FROM ingest_keylock WHERE key = ANY (%(keys)s::bigint[])""",
                {"keys": f"{{{','.join(map(str, numbers))}}}"},
            )


def lock_for_use(cluster_id: int, kind: str, keys: Iterable[str] = ("",), *, exclusive: bool = False) -> None:
    """Lock a few keys, shared by the transactions that use them and exclusive for one that deletes them."""
    if connection.vendor == "postgresql" and (numbers := sorted({_number(cluster_id, kind, key) for key in keys})):
        function = "pg_advisory_xact_lock" if exclusive else "pg_advisory_xact_lock_shared"
        with connection.cursor() as cursor:
            cursor.execute(f"SELECT {function}(key) FROM unnest(%s::bigint[]) AS key", [numbers])


def is_deadlock(error: BaseException) -> bool:
    return isinstance(error, OperationalError) and isinstance(error.__cause__, DeadlockDetected)


def retry_on_deadlock(change: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Run a person's change in a transaction, and repeat it if it deadlocks. Tasks are repeated by the outbox."""

    @wraps(change)
    def repeated(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        for _ in range(DEADLOCK_RETRIES):
            try:
                with transaction.atomic():
                    return change(*args, **kwargs)
            except OperationalError as error:
                if not is_deadlock(error):
                    raise
        raise OperationalError("Other changes kept getting in the way. Nothing was saved, so try again.")

    return repeated


def _number(cluster_id: int, kind: str, key: str) -> int:
    digest = blake2b(f"{cluster_id} {kind} {key}".encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)
