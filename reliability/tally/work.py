"""The work of tallying: read what has changed, chain it into runs, and post the difference."""

from collections.abc import Mapping

from ingest.bulk import update_rows
from ingest.work.leases import Lease
from reliability.grouping.requests import request_regrouping
from reliability.loss import Execution, Loss, estimated_loss
from reliability.metrics.ledger import Entry
from reliability.models import Verdict
from reliability.pending import Batch, Task, pending_batches
from reliability.runs.accounting import entries_of, run_row, timeline_for
from reliability.runs.linking import relink, save_runs
from reliability.runs.members import read_attempts
from reliability.tally.ledger import post, posting_of

ATTEMPTS_AT_ONCE = 8000


def tally(lease: Lease) -> None:
    for batch in pending_batches(lease.cluster_id, Task.TALLY_ATTEMPTS, ATTEMPTS_AT_ONCE):
        if not _tally(lease, batch):
            return


def _tally(lease: Lease, batch: Batch) -> bool:
    """False if a rebuild has begun meanwhile, and thrown away what this was worked out from."""
    cluster = lease.work.cluster
    reading = read_attempts(cluster, batch.ids)
    relinking = relink(reading)
    entries: dict[int, Entry | None] = dict.fromkeys(reading.ids) | reading.loners
    runs = []
    for linked in filter(None, relinking.runs.values()):
        members = [one.member for one in linked]
        timeline = timeline_for(members)
        own = entries_of(members, timeline)
        entries |= own
        if run := run_row(cluster.pk, members, timeline, own):
            runs.append(run)
    posting = posting_of(cluster, entries)
    with lease.commit():
        if not batch.strike_off():
            return False
        save_runs(cluster.pk, relinking, runs)
        post(cluster.pk, posting)
        if posting.in_runs:
            _pass_on_losses(cluster.pk, posting.in_runs)
    return True


def _pass_on_losses(cluster_id: int, entries: Mapping[int, Entry]) -> None:
    """To the verdicts, and so to their incidents."""
    columns = ("pk", "incident", "sub_domain", "fault_time", "gpu_hours_lost", "loss_estimated")
    execution = (f"attempt__{name}" for name in Execution._fields)
    rows = Verdict.objects.filter(pk__among=entries).values_list(*columns, *execution)
    changed, grouped = [], []
    for pk, incident, sub_domain, fault_time, hours, estimated, *attempt in rows:
        entry = entries[pk]
        in_run = entry.spans is not None
        loss = (
            Loss(entry.loss, entry.estimated) if in_run else estimated_loss(Execution(*attempt), sub_domain, fault_time)
        )
        if loss != (hours, estimated):
            changed.append((pk, *loss))
            grouped += [pk] if incident else []
    update_rows(Verdict, ("gpu_hours_lost", "loss_estimated"), changed)
    request_regrouping(cluster_id, attempt_ids=grouped)
