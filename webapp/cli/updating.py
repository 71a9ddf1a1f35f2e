"""Doing in this process the work that brings a cluster's figures up to date."""

import click
from django.db.models import Q

from ingest.models import Cluster
from ingest.outbox.entries import retry_failed
from ingest.outbox.inline import run_until
from reliability.backlog import HISTORY_TASKS


def update_figures(cluster: Cluster) -> None:
    diagnosing = Q(task__in=["ingest.tasks.diagnose_jobs", "ingest.tasks.apply_node_logs"])
    own = (HISTORY_TASKS | diagnosing) & Q(cluster=cluster)
    retry_failed(cluster.outbox.filter(HISTORY_TASKS))
    run_until(lambda: not cluster.outbox.filter(own).exclude(due_at=None).exists(), own)
    if failed := cluster.outbox.filter(HISTORY_TASKS, due_at=None).first():
        raise click.ClickException(f"{cluster}: its history could not be worked out again: {failed.error}")
