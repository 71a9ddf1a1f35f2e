"""The statements that every item of work runs. They are SQL, since the ORM takes five times as long over each."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from django.db import connection
from django.utils import timezone

from ingest.models import Work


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


def take_alike(work: Work, most: int, until: datetime) -> list[Work]:
    """Rows of the same kind that wait for their first try."""
    unlocked = "FOR UPDATE SKIP LOCKED" if connection.features.has_select_for_update_skip_locked else ""
    taken = _run(
        f"""WITH alike AS MATERIALIZED (
              SELECT id FROM ingest_work WHERE queue = %s AND due_at <= %s AND cluster_id = %s AND kind = %s
                AND tries = 0 ORDER BY due_at LIMIT %s {unlocked})
            UPDATE ingest_work SET fence = fence + 1, tries = 1, leased = TRUE, due_at = %s
            WHERE id IN (SELECT id FROM alike) RETURNING id, key, version, ids, fence""",
        [work.queue, timezone.now(), work.cluster_id, work.kind, most, until],
    )
    shared = {"cluster_id": work.cluster_id, "kind": work.kind, "queue": work.queue, "tries": 1}
    return [
        Work(pk=pk, key=key, version=version, ids=ids, fence=fence, **shared)
        for pk, key, version, ids, fence in sorted(taken)
    ]


def renew(works: Sequence[Work], until: datetime) -> bool:
    held = " OR ".join(f"id = {work.pk:d} AND fence = {work.fence:d}" for work in works)
    renewed = _run(f"UPDATE ingest_work SET due_at = %s WHERE leased AND ({held}) RETURNING id", [until])
    return len(renewed) == len(works)


def finish(works: Sequence[Work]) -> None:
    """One that has been asked for again meanwhile stays, with only the ids and the waits that came since."""
    served = " OR ".join(f"work_id = {work.pk:d} AND version <= {work.version:d}" for work in works)
    uploads = {upload for (upload,) in _run(f"DELETE FROM ingest_wait WHERE {served} RETURNING upload_id")}
    current = " OR ".join(f"id = {work.pk:d} AND version = {work.version:d}" for work in works)
    done = {pk for (pk,) in _run(f"DELETE FROM ingest_work WHERE {current} RETURNING id")}
    for work in works:
        if work.pk not in done:
            sql = """UPDATE ingest_work SET leased = FALSE, due_at = %s, tries = 0, error = '', ids = substr(ids, %s)
                     WHERE id = %s"""
            _run(sql, [timezone.now(), len(work.ids) + 1, work.pk])
    settle(sorted(uploads))


def add_wait(upload_id: int, asked: Asked) -> None:
    sql = "INSERT INTO ingest_wait (upload_id, work_id, version) VALUES (%s, %s, %s)"
    _run(sql, [upload_id, asked.work_id, asked.version])


def pass_on_waits(works: Sequence[Work], asked: Asked) -> None:
    """Also those that wait for a work's next run, since this one may already have taken up what they brought."""
    _run(
        f"""INSERT INTO ingest_wait (upload_id, work_id, version)
            SELECT DISTINCT upload_id, %s, %s FROM ingest_wait WHERE work_id IN ({_listed(w.pk for w in works)})""",
        [asked.work_id, asked.version],
    )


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
                WHERE id IN ({_listed(upload_ids)})""",
            [timezone.now()],
        )


def _listed(ids: Iterable[int]) -> str:
    return ", ".join(f"{pk:d}" for pk in ids)


def _run(sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
    adapt = connection.ops.adapt_datetimefield_value
    with connection.cursor() as cursor:
        cursor.execute(sql, [adapt(one) if isinstance(one, datetime) else one for one in parameters])
        return list(cursor.fetchall()) if "RETURNING" in sql else []
