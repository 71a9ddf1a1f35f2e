"""Keeps each attempt's `AttemptError` in line with its diagnosis and overrides, and reads them back."""

from collections.abc import Collection, Mapping
from typing import Any

from django.db.models import Exists, OuterRef, Q

from attribution.enums import SubDomain
from ingest.bulk import insert_rows
from ingest.clusters import ensure_nodes
from ingest.database_text import storable
from ingest.models import Attempt
from ingest.outbox.entries import enqueue
from reliability.fleet.errors import GpuError, is_gpu_error, origin_of, owner_of, signature_of
from reliability.models import AttemptError, DismissedFinding, Override

_COLUMNS = (
    *("attempt", "time", "node", "gpu", "at_rank_0", "owner", "signature", "cause"),
    *("nodes_in_job", "gpus_per_node", "excused"),
)


def save_errors(cluster_id: int, attempt_ids: Collection[int], overrides: Mapping[int | None, Override]) -> None:
    """Call it with the jobs locked. The nodes whose errors have changed are compared again."""
    if not attempt_ids:
        return
    attempts = Attempt.objects.filter(pk__among=attempt_ids).select_related("diagnosis").defer("record_json")
    rows = list(filter(None, (_row(attempt, overrides.get(attempt.pk)) for attempt in attempts)))
    nodes = ensure_nodes(cluster_id, (row[2] for row in rows if row[2]))
    new = {(pk, time, nodes.get(node), *rest) for pk, time, node, *rest in rows}
    old = set(AttemptError.objects.filter(pk__among=attempt_ids).values_list(*_COLUMNS))
    changed = {row[2] for row in old ^ new}
    if outdated := old - new:
        AttemptError.objects.filter(pk__among=[row[0] for row in outdated]).delete()
        # The same error on other nodes may have seemed to follow its job only because of these.
        alike = AttemptError.objects.filter(cluster_id=cluster_id, signature__among={row[6] for row in outdated})
        changed.update(alike.values_list("node", flat=True))
    insert_rows(AttemptError, (*_COLUMNS, "cluster"), ((*row, cluster_id) for row in new - old))
    enqueue("reliability.tasks.compare_nodes", cluster_id, set(filter(None, changed)))


def read_errors(cluster_id: int, which: Q) -> list[GpuError]:
    """Those that began in one process. An error whose finding a person has dismissed counts as excused."""
    rows = AttemptError.objects.filter(which, cluster_id=cluster_id, node__isnull=False)
    dismissed = Exists(DismissedFinding.objects.filter(attempt=OuterRef("pk"), incident__dismissed=True))
    columns = ["node__name" if name == "node" else name for name in _COLUMNS]
    return [
        GpuError(pk, time.timestamp(), *rest)._replace(excused=excused or is_dismissed)
        for pk, time, *rest, excused, is_dismissed in rows.values_list(*columns, dismissed)
    ]


def _row(attempt: Attempt, override: Override | None) -> tuple[Any, ...] | None:
    if attempt.diagnosis is None or not is_gpu_error(body := attempt.diagnosis.body):
        return None
    per_node = attempt.gpus // attempt.node_count if attempt.gpus and attempt.node_count else None
    origin = origin_of(body, attempt.node_list if attempt.node_count == 1 else None, per_node)
    node, gpu, at_rank_0 = origin or ("", "", False)
    excused = override is not None and not (override.sub_domain == SubDomain.HARDWARE and node in override.nodes)
    owner = owner_of(attempt.user, attempt.account)
    identity = owner, signature_of(owner, attempt.name, body["cause"]), body["cause"]
    size = max(attempt.node_count, 1), per_node or 1
    return attempt.pk, attempt.when, node, storable(gpu), at_rank_0, *identity, *size, excused
