"""Giving work that has failed its tries again."""

from functools import partial

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from ingest.models import Wait, Work
from ingest.work.queueing import writing
from ingest.work.rows import settle
from ingest.work.waking import wake

# Causes that say nothing of the work itself: a store or a database that is full or away.
PASSING = r"^(StoreError|OSError|OperationalError): "


def retry(cluster_id: int, works: QuerySet[Work]) -> bool:
    """False if none of these has failed."""
    with writing(cluster_id):
        failed = dict(works.filter(cluster_id=cluster_id, due_at=None).values_list("pk", "queue"))
        Work.objects.filter(pk__among=failed.keys()).update(due_at=timezone.now(), tries=0, error="")
        settle(list(Wait.objects.filter(work__among=failed.keys()).values_list("upload_id", flat=True)))
        for queue in set(failed.values()):
            transaction.on_commit(partial(wake, queue))
    return bool(failed)


def retry_after_outage() -> None:
    """Nobody should have to retry by hand each upload that came while a disk was full."""
    stricken = Work.objects.filter(due_at=None, error__regex=PASSING)
    for cluster_id in set(stricken.values_list("cluster", flat=True)):
        retry(cluster_id, stricken)
