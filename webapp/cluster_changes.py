"""An admin's changes to a cluster, from the pages and the API alike. Each goes into the audit trail."""

from typing import TypedDict, Unpack

from django.core.exceptions import ValidationError

from ingest.clusters import delete_cluster, ensure_cluster, rename_cluster, set_timezone
from ingest.demo.loader import remove_demo
from ingest.models import Cluster
from ingest.outbox.claims import atomic
from reliability import audit
from reliability.audit import Actor

PRICE_FIELDS = ("gpu_hour_price", "currency")


class ClusterSettings(TypedDict, total=False):
    name: str
    timezone: str
    gpu_hour_price: float | None
    currency: str


def change_cluster(actor: Actor | None, cluster: Cluster, **wanted: Unpack[ClusterSettings]) -> bool:
    """Returns whether anything changed. Raises ValidationError, and then changes nothing. The caller checks a price."""
    before = {name: getattr(cluster, name) for name in wanted}
    with atomic():
        if "timezone" in wanted:
            set_timezone(cluster, wanted["timezone"])
        if "name" in wanted:
            rename_cluster(cluster, wanted["name"])
        if price := {name: value for name, value in wanted.items() if name in PRICE_FIELDS}:
            Cluster.objects.filter(pk=cluster.pk).update(**price)
            cluster.refresh_from_db(fields=list(price))
        if changes := audit.differences(before, {name: getattr(cluster, name) for name in wanted}):
            audit.record(
                actor, "cluster.changed", f"Changed the cluster {cluster}.", changes=changes, cluster_id=cluster.pk
            )
    return bool(changes)


def cluster_for_import(actor: Actor | None, name: str, timezone: str | None) -> Cluster:
    """An import that names another time zone changes the cluster's. The actor is None for a command on the server."""
    cluster = ensure_cluster(name, timezone)
    if timezone and timezone != cluster.timezone:
        change_cluster(actor, cluster, timezone=timezone)
    return cluster


def remove_cluster(actor: Actor, cluster: Cluster, confirmation: str) -> None:
    """The simulated cluster can be loaded again, so it needs no confirmation. Raises ValidationError."""
    if cluster.simulated:
        remove_demo()
        return
    if not cluster.is_named(confirmation.strip()):
        raise ValidationError(
            f"Deleting {cluster} removes all its jobs, logs and notes for good. Confirm it by giving its name."
        )
    delete_cluster(cluster)
    audit.record(actor, "cluster.deleted", f"Deleted the cluster {cluster}.")
