"""The Celery app: its queues, time limits and schedule. To watch it, run `celery -A webapp.celery events`."""

import os

import django
from celery import Celery, signals
from django.apps import apps
from django.conf import settings

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "webapp.settings")

MINUTE, HOUR = 60, 3600
# Seconds between the runs of each periodic task. Beat calls it for every cluster.
SCHEDULE = {
    "reliability.tasks.raise_alerts": 15,
    "reliability.tasks.announce_events": 15,
    "reliability.tasks.tell_owners": 15,
    "reliability.tasks.drain_faulty_nodes": 15,
    "reliability.tasks.sync_tickets": 15,
    "ingest.tasks.index_logs": 15,
    "reliability.tasks.issue_weekly_reports": MINUTE,
    "reliability.tasks.simulate_collectors": MINUTE,
    "ingest.tasks.retry_temporary_failures": MINUTE,
    "reliability.tasks.tend_change_log": MINUTE,
    "reliability.tasks.resolve_history": MINUTE,
    "reliability.tasks.age_open_outages": 15 * MINUTE,
    "reliability.tasks.review_findings": 15 * MINUTE,
    "reliability.tasks.find_repeat_offenders": 15 * MINUTE,
    "ingest.tasks.retry_tasks_without_upload": HOUR,
    "ingest.tasks.expire_attributors": HOUR,
    "ingest.tasks.drop_stale_shards": HOUR,
    "reliability.tasks.note_reviewed_errors": HOUR,  # for the overrides from before an upgrade
    "reliability.tasks.forget_probes": HOUR,
    "reliability.tasks.prune": HOUR,
}
# These always go to the large queue. Others go there when they have large files or many ids.
SLOW_TASKS = [
    "ingest.tasks.reread_history",
    "reliability.tasks.issue_weekly_reports",
    "reliability.tasks.prune",
    "ingest.tasks.index_logs",
]

# Celery's fix-up for Django would open a new database connection for every task.
app = Celery("firstfault", include=["ingest.tasks", "reliability.tasks", "webapp.tasks"], fixups=[])
app.conf.update(
    broker_url=settings.REDIS_URL or "memory://localhost/",
    broker_transport_options={"socket_connect_timeout": 2, "socket_timeout": 10},
    broker_connection_retry_on_startup=True,
    broker_connection_max_retries=None,
    task_default_queue="default",
    task_routes={task: {"queue": "large"} for task in SLOW_TASKS}
    | {"reliability.tasks.send_events": {"queue": "webhooks"}},
    task_soft_time_limit=HOUR,
    task_time_limit=HOUR + MINUTE,
    task_ignore_result=True,
    task_publish_retry=False,  # the outbox sends it again
    # Together these keep a busy process from holding messages that an idle one could take.
    task_acks_late=True,
    worker_prefetch_multiplier=1,
    worker_cancel_long_running_tasks_on_connection_loss=False,
    beat_scheduler="ingest.outbox.beat:OutboxScheduler",
    beat_schedule={task: {"task": task, "schedule": seconds} for task, seconds in SCHEDULE.items()},
)
app.set_default()


@signals.import_modules.connect
def set_up_django(**_: object) -> None:
    """For Celery's own command line."""
    if not apps.ready:
        django.setup()


@signals.setup_logging.connect
def keep_djangos_logging(**_: object) -> None:
    """Celery leaves logging alone if this signal has a receiver. Our formatter masks secrets."""
