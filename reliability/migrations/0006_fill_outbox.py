"""The work that release 0.1.0 had queued becomes outbox entries. Beat starts the periodic kinds by itself."""

from typing import Any

from django.db import migrations
from django.db.backends.base.schema import BaseDatabaseSchemaEditor
from django.db.migrations.state import StateApps
from django.db.models import Q
from django.utils import timezone

# For these kinds of work, the key begins with the id.
BY_KEY = {
    "read-upload": "ingest.tasks.read_uploads",
    "file-deliveries": "ingest.tasks.read_deliveries",
    "diagnose-job": "ingest.tasks.diagnose_jobs",
    "wake-source": "ingest.tasks.query_source",
    "query-source": "ingest.tasks.query_source",
    "review-source": "ingest.tasks.apply_source_settings",
    "discard-segment": "ingest.tasks.discard_segments",
    "simulate": "ingest.tasks.load_demo",
    "simulate-reviews": "reliability.tasks.review_demo",
    "simulate-reports": "reliability.tasks.report_on_demo",
    "find-unexplained": "reliability.tasks.find_unexplained_errors",
    "watch-probes": "reliability.tasks.watch_probes",
    "expire-action": "reliability.tasks.expire_actions",
    "send-message": "webapp.tasks.send_message",
}
KEYED_BY_TEXT = ("review-source", "discard-segment")
# For each list of pending ids: the kind of work that took it up, and the task that does now.
PENDING = {
    "tally-attempts": ("tally", "reliability.tasks.update_runs"),
    "group-attempts": ("regroup", "reliability.tasks.group_attempts"),
    "group-nodes": ("regroup", "reliability.tasks.group_nodes"),
    "derive-outages": ("derive-outages", "reliability.tasks.derive_outages"),
}


def fill_outbox(apps: StateApps, _: BaseDatabaseSchemaEditor) -> None:
    works, outbox = (apps.get_model("ingest", name).objects for name in ("Work", "OutboxEntry"))

    def add(work: Any, task: str, ids: list[Any]) -> None:
        entry = outbox.create(
            cluster_id=work.cluster_id,
            task=task,
            ids=ids,
            queue=work.queue,
            due_at=work.due_at,
            batchable=work.fence == 0,
            tries=work.tries,
            error=work.error,
            error_is_temporary=work.error.startswith(("StoreError", "OSError", "OperationalError")),
        )
        entry.uploads.set(set(work.waits.values_list("upload", flat=True)) if work.pk else ())

    for work in works.order_by("pk"):
        if work.kind in BY_KEY:
            key = work.key if work.kind in KEYED_BY_TEXT else int(work.key.replace("-", " ").split()[0])
            add(work, BY_KEY[work.kind], [key])
        elif work.kind == "diagnose-history":
            add(work, "ingest.tasks.diagnose_jobs", sorted(set(map(int, work.ids.split()))))
    for kind, task in PENDING.values():
        for work in works.filter(kind=kind):
            add(work, task, [])  # so that its uploads are marked as done even if nothing is pending
    for pending in apps.get_model("reliability", "Pending").objects.order_by("pk").iterator():
        kind, task = PENDING[pending.task]
        work = works.filter(cluster=pending.cluster_id, kind=kind).first()
        add(work or works.model(cluster_id=pending.cluster_id, due_at=timezone.now()), task, pending.ids)


def mark_faults(apps: StateApps, _: BaseDatabaseSchemaEditor) -> None:
    with_faults = apps.get_model("reliability", "NodeFault").objects.exclude(attempt=None).values("attempt")
    shown = ~Q(sub_domain__in=("none", "scheduler")) | Q(incident__isnull=False) | Q(pk__in=with_faults)
    apps.get_model("reliability", "Verdict").objects.filter(shown).update(needs_grouping=True)


class Migration(migrations.Migration):
    dependencies = [("ingest", "0007_outbox"), ("reliability", "0005_verdict_versions")]

    operations = [migrations.RunPython(fill_outbox), migrations.RunPython(mark_faults)]
