"""How each feed is doing, on its side and on the server's."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.db.models import Sum

from ingest.models import Delivery, Feed, OutboxEntry, Upload


@dataclass(frozen=True)
class Health:
    feed: Feed
    unfiled_bytes: int  # received, and waiting for a worker
    errors: list[str]

    @property
    def state(self) -> str:
        return "failing" if self.errors and self.feed.state == "ok" else self.feed.state


def health_of(feeds: Sequence[Feed]) -> list[Health]:
    """Three queries, however many feeds there are."""
    deliveries = Delivery.objects.filter(feed__in=feeds)
    uploads = Upload.objects.filter(feed__in=feeds, status__in=[Upload.Status.QUEUED, Upload.Status.RUNNING])
    sizes = [dict(rows.values_list("feed").annotate(Sum("size"))) for rows in (deliveries, uploads)]
    failed = OutboxEntry.objects.filter(task="ingest.tasks.read_deliveries").exclude(error="")
    causes = {ids[0]: f"Filing what it sent failed: {error}" for ids, error in failed.values_list("ids", "error")}
    return [
        Health(feed, sum(size.get(feed.pk, 0) for size in sizes), [*feed.errors, *filter(None, [causes.get(feed.pk)])])
        for feed in feeds
    ]
