"""Piling up ids for a cluster's one row of work, which then takes them all together.

Unlike the ids that a row of work carries, they can be millions, and are struck off a batch at a time.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from django.db.models import QuerySet
from more_itertools import chunked

from ingest.bulk import insert_rows
from reliability.models import Pending

Task = Pending.Task
IDS_A_ROW = 250
ROWS_AT_ONCE = 2000


class Batch(NamedTuple):
    ids: list[int]
    rows: list[int]

    def strike_off(self) -> bool:
        """Call it in the transaction that does the task. False if the task has been called off."""
        deleted, _ = Pending.objects.filter(pk__among=self.rows).delete()
        return bool(deleted)


def pending(cluster_id: int, task: Task) -> QuerySet[Pending]:
    return Pending.objects.filter(cluster_id=cluster_id, task=task)


def add_pending(cluster_id: int, task: Task, ids: Iterable[int]) -> None:
    """Call it while `writing`, and enqueue the work that does the task."""
    insert_rows(Pending, ("cluster", "task", "ids"), ((cluster_id, task, some) for some in chunked(ids, IDS_A_ROW)))


def pending_batches(cluster_id: int, task: Task, size: int) -> Iterator[Batch]:
    """Oldest first. It ends once it has caught up, so that a steady stream of news holds no upload open."""
    while True:
        rows = list(pending(cluster_id, task).order_by("pk").values_list("pk", "ids")[:ROWS_AT_ONCE])
        # All these changes were made before any of them is looked at, so once is enough for each id.
        seen: set[int] = set()
        batch = Batch([], [])
        for pk, ids in rows:
            batch.rows.append(pk)
            batch.ids.extend(one for one in ids if one not in seen)
            seen.update(ids)
            if len(batch.ids) >= size:
                yield batch
                batch = Batch([], [])
        if batch.rows:
            yield batch
        if len(rows) < ROWS_AT_ONCE:
            return
