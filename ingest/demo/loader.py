"""Loading and removing the simulated cluster, which is imported in the same way as a real one."""

from io import BytesIO

from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.db import transaction

from ingest.clusters import delete_cluster
from ingest.demo.files import BATCHES, batch_files
from ingest.demo.plan import CLUSTER_NAME
from ingest.demo.simulator import simulate
from ingest.models import Cluster
from ingest.outbox.entries import enqueue
from ingest.uploads import IncomingFile, accept_upload

# This file outlives the cluster, so that a demo that was removed stays removed.
REMOVED_MARKER = "demo-was-removed"


class DemoError(Exception):
    """The demo cannot be loaded. The message says why."""


def load_demo(*, again: bool = False) -> bool:
    """Queue the demo, unless it exists, or was removed and `again` is not set. Returns True if it was queued."""
    if default_storage.exists(REMOVED_MARKER) and not again:
        return False
    with transaction.atomic():
        if Cluster.objects.filter(simulated=True).exists():  # perhaps under another name
            return False
        cluster, made = Cluster.objects.get_or_create(name=CLUSTER_NAME, defaults={"simulated": True})
        if made:
            enqueue("ingest.tasks.load_demo", cluster.pk, [0])
    if again and not cluster.simulated:
        raise DemoError(f"A real cluster is named {CLUSTER_NAME}, and the simulated one needs that name.")
    return made


def remove_demo() -> bool:
    """Returns False if there was no demo."""
    cluster = Cluster.objects.filter(simulated=True).first()
    if cluster is None:
        return False
    if not default_storage.exists(REMOVED_MARKER):
        default_storage.save(REMOVED_MARKER, ContentFile(b"While this file is here, `serve --demo` loads no demo.\n"))
    delete_cluster(cluster)
    return True


def send_batch(cluster_id: int, batch: int) -> None:
    """One batch at a time, so that the newest week is diagnosed before the older ones are read."""
    cluster = Cluster.objects.get(pk=cluster_id)
    files = batch_files(simulate(cluster.created_at), batch)
    accept_upload(cluster, (IncomingFile(path, BytesIO(text.encode())) for path, text in files), sender="simulator")
    if batch + 1 < BATCHES:
        enqueue("ingest.tasks.load_demo", cluster.pk, [batch + 1])
    else:
        enqueue("reliability.tasks.review_demo", cluster.pk)
