"""An open outage costs more with every hour, so its incident is summed up again now and then."""

from datetime import UTC, datetime, timedelta

from django.db.models import QuerySet
from django.utils import timezone

from ingest.work.leases import Lease
from ingest.work.queueing import enqueue
from reliability.grouping.summing import sum_up
from reliability.models import Outage

AGE_OUTAGES = "age-outages"
AGEING_INTERVAL = timedelta(minutes=15)


def age_outages(lease: Lease) -> None:
    with lease.commit():
        sum_up(lease.cluster_id, set(_open_outages(lease.cluster_id).values_list("incident", flat=True)))
        age_later(lease.cluster_id)


def _open_outages(cluster_id: int) -> QuerySet[Outage]:
    return Outage.objects.filter(cluster_id=cluster_id, end=None).exclude(incident=None)


def age_later(cluster_id: int) -> None:
    if _open_outages(cluster_id).exists():
        step = int(AGEING_INTERVAL.total_seconds())
        # Work that is asked for while it runs is repeated at once, so each turn has a key of its own.
        turn = int(timezone.now().timestamp()) // step + 1
        enqueue(cluster_id, AGE_OUTAGES, str(turn), not_before=datetime.fromtimestamp(turn * step, UTC))
