"""Changes to a cluster's Prometheus or Loki, with their entries in the audit trail."""

from django.db import transaction

from ingest.models import DataSource
from ingest.sources.configuration import remove_source, save_source
from reliability import audit


def save_and_audit(actor: audit.Actor, source: DataSource) -> None:
    with transaction.atomic():
        save_source(source)
        audit.record(actor, "source.saved", f"Set {source} to {source.url}.", cluster_id=source.cluster_id)


def remove_and_audit(actor: audit.Actor, source: DataSource) -> None:
    with transaction.atomic():
        remove_source(source)
        audit.record(actor, "source.removed", f"Disconnected {source}.", cluster_id=source.cluster_id)
