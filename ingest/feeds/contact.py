"""Keeping track of which feeds are alive."""

from collections.abc import Sequence
from datetime import timedelta

from django.db.models import Q, QuerySet
from django.utils import timezone

from attribution.masking import mask_secrets
from ingest.collectors.messages import FeedStatus
from ingest.models import Feed
from ingest.storable import storable

MISSED_CONTACTS = 3
MOST_ERRORS, LONGEST_ERROR = 20, 1000


def note_contact(cluster_id: int, name: str, status: FeedStatus) -> Feed:
    """The feed, made if it is new. The server's own queries of a service count as contact too."""
    now, promised = timezone.now(), status.next_contact_seconds
    errors = _shown(status.errors)
    told = {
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
    return Feed.objects.update_or_create(cluster_id=cluster_id, name=name, defaults=told)[0]


def troubled() -> Q:
    return Q(quiet_at__lt=timezone.now()) | Q(failing=True)


def quiet_feeds() -> QuerySet[Feed]:
    """Those that have missed several contacts. A cluster's figures are incomplete since their `last_contact`."""
    return Feed.objects.filter(quiet_at__lt=timezone.now())


def _shown(errors: Sequence[str]) -> list[str]:
    return [storable(mask_secrets(error[: 4 * LONGEST_ERROR]))[:LONGEST_ERROR] for error in errors[:MOST_ERRORS]]
