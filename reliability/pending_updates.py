"""Whether a cluster's figures have still to follow what has changed."""

from django.db.models import Q

from ingest.models import Cluster, Queue

# The tasks through which a change to the whole history reaches the figures.
HISTORY_TASKS = Q(task="ingest.tasks.diagnose_jobs", queue=Queue.LARGE) | Q(
    task__in=[
        "ingest.tasks.apply_rule_changes",
        "ingest.tasks.reread_history",
        "ingest.tasks.update_log_years",
        "reliability.tasks.compare_checks",
        "reliability.tasks.compare_nodes",
        "reliability.tasks.derive_outages",
        "reliability.tasks.group_attempts",
        "reliability.tasks.group_nodes",
        "reliability.tasks.update_runs",
    ]
)


def is_updating(cluster: Cluster) -> bool:
    return cluster.outbox.filter(HISTORY_TASKS).exists()
