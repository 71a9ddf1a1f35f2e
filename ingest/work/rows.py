"""The statements that every item of work runs. They are SQL, since the ORM takes five times as long over each."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.db import connection
from django.utils import timezone

from ingest.models import Work

_HELD = "id = %s AND fence = %s AND leased"


class Asked(NamedTuple):
    work_id: int
    version: int
    queue: str
    is_put_off: bool  # it was there already, idle, and failed or due later than this


def ask(cluster_id: int, kind: str, key: str, queue: str, due_at: datetime, ids: str) -> Asked:
    [row] = _run(
        """INSERT INTO ingest_work
             (cluster_id, kind, key, queue, due_at, ids, created_at, version, fence, tries, leased, error)
           VALUES (%s, %s, %s, %s, %s, %s, %s, 1, 0, 0, FALSE, '')
           ON CONFLICT (cluster_id, kind, key)
             DO UPDATE SET version = ingest_work.version + 1, ids = ingest_work.ids || excluded.ids
           RETURNING id, version, queue, NOT leased AND (due_at IS NULL OR due_at > %s)""",
        [cluster_id, kind, key, queue, due_at, ids, timezone.now(), due_at],
    )
    return Asked(*row)


def take(work: Work, until: datetime) -> bool:
    """Of two workers that have read the same row, one wins."""
    sql = """UPDATE ingest_work SET fence = fence + 1, tries = tries + 1, leased = TRUE, due_at = %s
             WHERE id = %s AND fence = %s AND due_at <= %s RETURNING version, ids, fence, tries"""
    taken = _run(sql, [until, work.pk, work.fence, timezone.now()])
    if taken:
        work.version, work.ids, work.fence, work.tries = taken[0]
    return bool(taken)


def renew(work: Work, until: datetime) -> bool:
    return bool(_run(f"UPDATE ingest_work SET due_at = %s WHERE {_HELD} RETURNING id", [until, work.pk, work.fence]))


def finish(work: Work) -> None:
    """If it has been asked for again meanwhile, it stays, with only the ids that came since."""
    if not _run("DELETE FROM ingest_work WHERE id = %s AND version = %s RETURNING id", [work.pk, work.version]):
        sql = """UPDATE ingest_work SET leased = FALSE, due_at = %s, tries = 0, error = '', ids = substr(ids, %s)
                 WHERE id = %s"""
        _run(sql, [timezone.now(), len(work.ids) + 1, work.pk])


def add_wait(upload_id: int, asked: Asked) -> None:
    sql = "INSERT INTO ingest_wait (upload_id, work_id, version) VALUES (%s, %s, %s)"
    _run(sql, [upload_id, asked.work_id, asked.version])


def pass_on_waits(work: Work, asked: Asked) -> None:
    """Also those that wait for the work's next run, since this one may already have taken up what they brought."""
    _run(
        """INSERT INTO ingest_wait (upload_id, work_id, version)
           SELECT DISTINCT upload_id, %s, %s FROM ingest_wait WHERE work_id = %s""",
        [asked.work_id, asked.version, work.pk],
    )


def end_waits(work: Work) -> set[int]:
    """Returns the uploads that waited for this run of the work."""
    sql = "DELETE FROM ingest_wait WHERE work_id = %s AND version <= %s RETURNING upload_id"
    return {upload for (upload,) in _run(sql, [work.pk, work.version])}


def settle(upload_ids: Sequence[int]) -> None:
    """An upload is done when it waits for nothing, and has failed when something that it waits for has."""
    waits = "FROM ingest_wait JOIN ingest_work ON ingest_work.id = work_id WHERE upload_id = ingest_upload.id"
    failed, waiting = f"{waits} AND due_at IS NULL", f"EXISTS (SELECT 1 {waits})"
    status = f"CASE WHEN EXISTS (SELECT 1 {failed}) THEN 'failed' WHEN {waiting} THEN 'running' ELSE 'done' END"
    if upload_ids:
        _run(
            f"""UPDATE ingest_upload SET status = {status},
                  error = COALESCE((SELECT ingest_work.error {failed} ORDER BY ingest_wait.id LIMIT 1), ''),
                  finished_at = CASE WHEN {status} <> 'running' THEN %s END
                WHERE id IN ({", ".join(str(int(pk)) for pk in upload_ids)})""",
            [timezone.now()],
        )


def _run(sql: str, parameters: Sequence[Any]) -> list[tuple[Any, ...]]:
    adapt = connection.ops.adapt_datetimefield_value
    with connection.cursor() as cursor:
        cursor.execute(sql, [adapt(one) if isinstance(one, datetime) else one for one in parameters])
        return list(cursor.fetchall()) if "RETURNING" in sql else []
