"""The Celery tasks that turn verdicts and node states into runs, outages, incidents, reports and alerts."""

from ingest.outbox.task import outbox_task
from ingest.tasks import LONG
from reliability import demo, retention, unexplained_errors
from reliability.alerts import triggers
from reliability.drains import actions, simulated
from reliability.fleet import check_results, comparison, offenders
from reliability.incidents import grouping
from reliability.outages import derivation
from reliability.owners import notices
from reliability.polling import log
from reliability.probes import monitor
from reliability.reports import schedule
from reliability.rules import proposals
from reliability.runs import updates
from reliability.tickets import sync
from reliability.webhooks import announcements, deliveries


@outbox_task(batch_size=64)
def compare_nodes(cluster_id: int, node_ids: list[int]) -> None:
    comparison.compare_nodes(cluster_id, set(node_ids))


@outbox_task(one_at_a_time="cluster")
def review_findings(cluster_id: int, _ids: list[int]) -> None:
    comparison.review_findings(cluster_id)


@outbox_task(one_at_a_time="cluster")
def find_repeat_offenders(cluster_id: int, _ids: list[int]) -> None:
    offenders.find_repeat_offenders(cluster_id)


@outbox_task(batch_size=64)
def update_runs(cluster_id: int, attempt_ids: list[int]) -> None:
    updates.update_runs(cluster_id, attempt_ids)
    comparison.compare_after_jobs(cluster_id, attempt_ids)


@outbox_task(batch_size=64)
def group_attempts(cluster_id: int, attempt_ids: list[int]) -> None:
    grouping.group_attempts(cluster_id, attempt_ids)
    offenders.check_after_attempts(cluster_id, attempt_ids)


@outbox_task(batch_size=64)
def derive_outages(cluster_id: int, node_ids: list[int]) -> None:
    derivation.derive_outages(cluster_id, node_ids)


@outbox_task(batch_size=64)
def group_nodes(cluster_id: int, node_ids: list[int]) -> None:
    grouping.group_nodes(cluster_id, node_ids)
    comparison.compare_after_repairs(cluster_id, node_ids)
    offenders.check_after_nodes(cluster_id, node_ids)


@outbox_task(batch_size=64)
def compare_checks(cluster_id: int, changes: list[str]) -> None:
    check_results.compare_checks(cluster_id, changes)


@outbox_task()
def age_open_outages(cluster_id: int, _ids: list[int]) -> None:
    grouping.age_open_outages(cluster_id)


@outbox_task(one_at_a_time="cluster")
def resolve_history(cluster_id: int, _ids: list[int]) -> None:
    grouping.resolve_history(cluster_id)


@outbox_task(batch_size=64)
def find_unexplained_errors(_cluster_id: int, attempt_ids: list[int]) -> None:
    for attempt_id in attempt_ids:
        unexplained_errors.find_unexplained(attempt_id)


@outbox_task(one_at_a_time="cluster")
def note_reviewed_errors(cluster_id: int, _ids: list[int]) -> None:
    proposals.note_reviewed_errors(cluster_id)


@outbox_task(one_at_a_time="ids")
def watch_probes(_cluster_id: int, probed_job_ids: list[int]) -> None:
    for probed_job_id in probed_job_ids:
        monitor.watch_probes(probed_job_id)


@outbox_task()
def forget_probes(cluster_id: int, _ids: list[int]) -> None:
    monitor.forget_probes(cluster_id)


@outbox_task(one_at_a_time="cluster")
def drain_faulty_nodes(cluster_id: int, _ids: list[int]) -> None:
    actions.drain_faulty_nodes(cluster_id)


@outbox_task()
def expire_actions(_cluster_id: int, action_ids: list[int]) -> None:
    actions.expire_actions(action_ids)


@outbox_task(one_at_a_time="cluster")
def raise_alerts(cluster_id: int, _ids: list[int]) -> None:
    triggers.raise_alerts(cluster_id)


@outbox_task(one_at_a_time="cluster")
def announce_events(cluster_id: int, _ids: list[int]) -> None:
    announcements.announce_events(cluster_id)


@outbox_task()
def send_events(cluster_id: int, webhook_ids: list[int]) -> None:
    for webhook_id in webhook_ids:
        deliveries.send_events(cluster_id, webhook_id)


@outbox_task(one_at_a_time="cluster")
def tend_change_log(cluster_id: int, _ids: list[int]) -> None:
    log.tend_log(cluster_id)


@outbox_task(one_at_a_time="cluster")
def tell_owners(cluster_id: int, _ids: list[int]) -> None:
    notices.tell_owners(cluster_id)


@outbox_task(one_at_a_time="cluster")
def sync_tickets(cluster_id: int, _ids: list[int]) -> None:
    sync.sync_tickets(cluster_id)


@outbox_task(one_at_a_time="cluster")
def issue_weekly_reports(cluster_id: int, _ids: list[int]) -> None:
    schedule.issue_weekly_reports(cluster_id)


@outbox_task(one_at_a_time="cluster", **LONG)
def prune(cluster_id: int, _ids: list[int]) -> None:
    retention.prune_cluster(cluster_id)


@outbox_task()
def review_demo(cluster_id: int, _ids: list[int]) -> None:
    demo.simulate_reviews(cluster_id)


@outbox_task(one_at_a_time="cluster")
def simulate_collectors(cluster_id: int, _ids: list[int]) -> None:
    simulated.simulate_collectors(cluster_id)


@outbox_task()
def report_on_demo(cluster_id: int, _ids: list[int]) -> None:
    schedule.simulate_reports(cluster_id)
