"""The Celery tasks that turn evidence into diagnoses. `enqueue` calls them by name; webapp/celery.py routes them."""

from ingest import reimport
from ingest.attribution_protocol import sessions
from ingest.demo import loader
from ingest.diagnoses import jobs, rule_changes
from ingest.feeds import deliveries
from ingest.imports import node_evidence, uploads
from ingest.log_index import building
from ingest.models import OutboxEntry
from ingest.outbox.entries import retry_failed
from ingest.outbox.task import outbox_task
from ingest.sources import configuration, queries
from ingest.store import deletion

# For a task that may read many gigabytes.
LONG = {"soft_time_limit": 12 * 3600, "time_limit": 12 * 3600 + 60}


@outbox_task(batch_size=32, **LONG)
def read_uploads(cluster_id: int, upload_ids: list[int]) -> None:
    uploads.read_uploads(cluster_id, upload_ids)


@outbox_task(one_at_a_time="ids", **LONG)
def read_deliveries(cluster_id: int, feed_ids: list[int]) -> None:
    for feed_id in feed_ids:
        deliveries.read_deliveries(cluster_id, feed_id)


@outbox_task(batch_size=64, **LONG)
def diagnose_jobs(cluster_id: int, job_ids: list[int]) -> None:
    jobs.diagnose_stale_jobs(cluster_id, job_ids)


@outbox_task(batch_size=32)
def diagnose_jobs_using_logs(cluster_id: int, stream_ids: list[int]) -> None:
    node_evidence.diagnose_jobs_using_logs(cluster_id, stream_ids)


@outbox_task()
def diagnose_jobs_on_nodes(cluster_id: int, node_ids: list[int]) -> None:
    node_evidence.diagnose_jobs_on_nodes(cluster_id, node_ids)


@outbox_task(**LONG)
def apply_rule_changes(_cluster_id: int, rollout_ids: list[int]) -> None:
    for rollout_id in rollout_ids:
        rule_changes.continue_rollout(rollout_id)


@outbox_task(batch_size=32)
def update_log_years(cluster_id: int, stream_ids: list[int]) -> None:
    for stream_id in stream_ids:
        node_evidence.update_log_year(cluster_id, stream_id)


@outbox_task(one_at_a_time="cluster", **LONG)
def reread_history(cluster_id: int, reasons: list[str]) -> None:
    reimport.reread_history(cluster_id, reasons)


@outbox_task(one_at_a_time="ids")
def query_source(_cluster_id: int, source_ids: list[int]) -> None:
    for source_id in source_ids:
        queries.query_source(source_id)


@outbox_task(one_at_a_time="ids")
def apply_source_settings(cluster_id: int, kinds: list[str]) -> None:
    for kind in kinds:
        configuration.apply_settings(cluster_id, kind)


@outbox_task(batch_size=50)
def discard_segments(cluster_id: int, digests: list[str]) -> None:
    deletion.discard_segments(cluster_id, digests)


@outbox_task(batch_size=50)
def discard_upload_parts(cluster_id: int, names: list[str]) -> None:
    deletion.discard_upload_parts(cluster_id, names)


@outbox_task(one_at_a_time="cluster")
def index_logs(cluster_id: int, _ids: list[int]) -> None:
    building.index_in_spare_time(cluster_id)


@outbox_task()
def drop_stale_shards(cluster_id: int, _ids: list[int]) -> None:
    building.drop_stale_shards(cluster_id)


@outbox_task()
def expire_attributors(cluster_id: int, _ids: list[int]) -> None:
    sessions.expire_attributors(cluster_id)


@outbox_task()
def retry_temporary_failures(cluster_id: int, _ids: list[int]) -> None:
    """Nobody should have to retry by hand each upload that came while a disk was full."""
    retry_failed(OutboxEntry.objects.filter(cluster=cluster_id, error_is_temporary=True))


@outbox_task()
def retry_tasks_without_upload(cluster_id: int, _ids: list[int]) -> None:
    """A failed task that no upload waits for has no Retry button."""
    retry_failed(OutboxEntry.objects.filter(cluster=cluster_id).exclude(uploads__isnull=False))


@outbox_task()
def load_demo(cluster_id: int, batch_numbers: list[int]) -> None:
    for number in batch_numbers:
        loader.send_batch(cluster_id, number)
