"""Which alerts and messages are too old to tell anybody anything. The hourly tidying deletes them."""

from datetime import timedelta

from django.db.models import Exists, OuterRef, QuerySet
from django.utils import timezone

from ingest.models import Cluster
from reliability.models import Alert, Message

# Far longer than an incident is watched, so that none is told of twice.
KEPT = timedelta(days=90)


def spent_alerts(cluster: Cluster) -> QuerySet[Alert]:
    """That of a feed which is still quiet stays, or it would be raised again."""
    old = Alert.objects.filter(cluster=cluster, created_at__lt=timezone.now() - KEPT, due_at=None)
    return old.exclude(kind=Alert.Kind.FEED, standing=True).exclude(message__status=Message.Status.WAITING)


def spent_messages(cluster: Cluster) -> QuerySet[Message]:
    """A report's page lists its deliveries for good."""
    old = Message.objects.filter(cluster=cluster, created_at__lt=timezone.now() - KEPT, report=None)
    return old.exclude(status=Message.Status.WAITING).filter(~Exists(Alert.objects.filter(message=OuterRef("pk"))))
