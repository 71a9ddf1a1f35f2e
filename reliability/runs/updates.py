"""The stage between verdicts and grouping: it links changed attempts into runs, and updates the rollups."""

from collections.abc import Collection

from ingest.locks import lock_for_use, lock_jobs, lock_keys
from ingest.models import Attempt, Cluster, Queue
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from reliability.metrics.ledger import AttemptUsage
from reliability.metrics.slowdowns import slowdown_entries, slowdown_key
from reliability.models import LedgerEntry, LossEntry, Rollup, Run, RunResumption, TrainingAttempt
from reliability.runs.attempts import is_current, read_attempts
from reliability.runs.chains import entries_of, relink, run_row, save_runs, timeline_for
from reliability.runs.rollups import ledger_changes, save_ledger_changes
from reliability.runs.swaps import save_swap_costs


def update_runs(cluster_id: int, attempt_ids: Collection[int]) -> None:
    cluster = Cluster.objects.get(pk=cluster_id)
    batch = read_attempts(cluster, attempt_ids)
    with atomic():
        lock_for_use(cluster_id, "rollups")
        lock_jobs(batch.job_ids)
        lock_keys(cluster_id, "deleted attempt", map(str, batch.deleted))
        if not is_current(cluster, batch):
            cluster.refresh_from_db()
            batch = read_attempts(cluster, attempt_ids)
        changes = relink(cluster_id, batch)
        entries: dict[int, AttemptUsage | None] = dict.fromkeys(batch.ids) | batch.record_only
        runs = []
        for linked in filter(None, changes.runs.values()):
            members = [one.member for one in linked]
            timeline = timeline_for(members)
            own = entries_of(members, timeline)
            entries |= own
            if run := run_row(cluster_id, members, timeline, own):
                runs.append(run)
        # Only an attempt that has been grouped, or is gone, can have had a slowdown.
        may_have_been_slow = [
            *batch.needing_grouping,
            *batch.deleted,
            *(pk for pk, one in entries.items() if one and one.slowed),
        ]
        entries |= dict.fromkeys(map(slowdown_key, may_have_been_slow)) | slowdown_entries(entries)
        ledger = ledger_changes(cluster, entries)
        save_swap_costs(cluster_id, batch.swaps.values(), entries)
        save_runs(cluster_id, changes, runs)
        # What an attempt has lost changes with the later attempts of its run.
        enqueue("reliability.tasks.group_attempts", cluster_id, {*batch.needing_grouping, *ledger.with_other_losses})
        save_ledger_changes(cluster_id, ledger)  # last, since other workers add to the same rollups


def rebuild_runs(cluster_id: int) -> None:
    """Delete the runs, the ledger and the rollups, and have them worked out again."""
    with atomic():
        lock_for_use(cluster_id, "rollups", exclusive=True)
        for model in (Rollup, LedgerEntry, LossEntry, RunResumption, TrainingAttempt, Run):
            model.objects.filter(cluster_id=cluster_id).delete()
        attempt_ids = list(Attempt.objects.filter(cluster_id=cluster_id).values_list("pk", flat=True).iterator())
        enqueue("reliability.tasks.update_runs", cluster_id, attempt_ids, queue=Queue.LARGE)
