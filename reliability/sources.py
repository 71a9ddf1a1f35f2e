"""Changes to a cluster's Prometheus or Loki, with their entries in the audit trail."""

from django.db import transaction

from ingest.models import DataSource
from ingest.sources.configuration import SETTINGS, remove_source, save_source
from reliability import audit


def save_and_audit(actor: audit.Actor, source: DataSource) -> bool:
    """Returns whether a setting changed. Either way, whatever could not be fetched is requested again."""
    with transaction.atomic():
        stored = DataSource.objects.filter(pk=source.pk).values(*SETTINGS).first()
        save_source(source)
        if changed := stored != {name: getattr(source, name) for name in SETTINGS}:
            audit.record(actor, "source.saved", f"Set {source} to {source.url}.", cluster_id=source.cluster_id)
    return bool(changed)


def remove_and_audit(actor: audit.Actor, source: DataSource) -> None:
    with transaction.atomic():
        remove_source(source)
        audit.record(actor, "source.removed", f"Disconnected {source}.", cluster_id=source.cluster_id)
