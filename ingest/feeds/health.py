"""Recording each feed's contacts, and reporting whether it is alive and keeping up."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from django.db.models import Case, Q, Sum, When
from django.utils import timezone

from attribution.masking import mask_secrets
from ingest.collectors.messages import FeedStatus
from ingest.database_text import storable
from ingest.feeds.advice import advice_for
from ingest.models import Delivery, Feed, OutboxEntry, Upload

MISSED_CONTACTS = 3
MAX_ERRORS, MAX_ERROR_LENGTH = 20, 1000
# A cluster has a few feeds that it depends on, and one for each of its nodes.
NODE_FEEDS_LAST = Case(When(kind="node", then=1), default=0)


@dataclass(frozen=True)
class FeedHealth:
    feed: Feed
    unfiled_bytes: int  # received, and waiting for a worker
    errors: list[str]

    @property
    def state(self) -> str:
        return "failing" if self.errors and self.feed.state == "ok" else self.feed.state

    @property
    def advice(self) -> str:
        """What to check, and on which host. Empty while the feed is well."""
        return "" if self.state == "ok" else mask_secrets(str(advice_for(self.feed)))


def record_contact(cluster_id: int, name: str, status: FeedStatus) -> Feed:
    """Returns the feed, which is created if it is new. The server's own queries of a source count as contact too."""
    now, promised = timezone.now(), status.next_contact_seconds
    errors = _masked_errors(status.errors)
    fields = {
        "kind": storable(status.kind),
        "host": storable(status.host),
        "last_contact": now,
        "quiet_at": now + timedelta(seconds=promised * MISSED_CONTACTS) if promised else None,
        "backlog_bytes": status.backlog_bytes,
        "acts": status.acts,
        "errors": errors,
        "failing": bool(errors),
        **({"last_error": errors[0], "last_error_at": now} if errors else {}),
    }
    return Feed.objects.update_or_create(cluster_id=cluster_id, name=name, defaults=fields)[0]


def quiet_or_failing() -> Q:
    return Q(quiet_at__lt=timezone.now()) | Q(failing=True)


def health_of(feeds: Sequence[Feed]) -> list[FeedHealth]:
    """Three queries, however many feeds there are."""
    deliveries = Delivery.objects.filter(feed__in=feeds)
    uploads = Upload.objects.filter(feed__in=feeds, status__in=[Upload.Status.QUEUED, Upload.Status.RUNNING])
    sizes = [dict(rows.values_list("feed").annotate(Sum("size"))) for rows in (deliveries, uploads)]
    failed = OutboxEntry.objects.filter(task="ingest.tasks.read_deliveries").exclude(error="")
    causes = {ids[0]: f"Importing what it sent failed: {error}" for ids, error in failed.values_list("ids", "error")}
    return [
        FeedHealth(
            feed, sum(size.get(feed.pk, 0) for size in sizes), [*feed.errors, *filter(None, [causes.get(feed.pk)])]
        )
        for feed in feeds
    ]


def _masked_errors(errors: Sequence[str]) -> list[str]:
    return [storable(mask_secrets(error[: 4 * MAX_ERROR_LENGTH]))[:MAX_ERROR_LENGTH] for error in errors[:MAX_ERRORS]]
