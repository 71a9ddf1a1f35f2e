"""The stage between diagnoses and verdicts: it compares the GPU errors on each node with the cluster's other work."""

from collections.abc import Collection, Mapping, Sequence
from operator import attrgetter

import msgspec
from django.db.models import Max, Min, Q
from django.utils import timezone
from more_itertools import chunked, map_reduce

from ingest.bulk import insert_rows
from ingest.locks import lock_keys
from ingest.models import Attempt, Node
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from reliability.fleet.dismissals import return_to_incidents
from reliability.fleet.errors import GPU_ERROR_CAUSES, GpuError
from reliability.fleet.exposure import StoredExposure, repair_times
from reliability.fleet.findings import Finding, FindingKind, following_finding, weak_gpu_findings
from reliability.fleet.following import following_errors, on_shared_gpus
from reliability.fleet.stored_errors import read_errors
from reliability.fleet.weak_gpus import candidate_series, compared_period, find_weak_gpus
from reliability.metrics.intervals import utc_datetime
from reliability.models import AttemptError, AttemptFinding, CandidateNode, Verdict
from reliability.verdicts import BATCH_SIZE, lock_jobs_of, update_verdicts

NODE_BATCH_SIZE = 200
LITTLE_HISTORY = 2000  # jobs; among more, a few new ones hardly move a rate, and can wait for `review_findings`
MANY_JOBS = 100


def compare_nodes(cluster_id: int, node_ids: Collection[int]) -> None:
    """Work out the findings on these nodes' errors again, and update the verdicts that they change."""
    for batch in chunked(sorted(node_ids), NODE_BATCH_SIZE):
        # Candidates are committed first, so that a job which arrives during the comparison has it repeated.
        with atomic():
            lock_keys(cluster_id, "compared node", map(str, batch))
            _save_candidates(cluster_id, batch)
        with atomic():
            lock_keys(cluster_id, "compared node", map(str, batch))
            _compare(cluster_id, batch)


def compare_after_jobs(cluster_id: int, attempt_ids: Collection[int]) -> None:
    """Any job changes the nodes' shares of the work. On a large cluster, a few jobs cost just one query here."""
    candidates = CandidateNode.objects.filter(cluster_id=cluster_id)
    candidates = candidates if len(attempt_ids) >= MANY_JOBS else candidates.filter(has_little_history=True)
    if periods := list(candidates.values_list("pk", "start", "end")):
        first, last = Attempt.objects.filter(pk__among=attempt_ids).aggregate(Min("when"), Max("when")).values()
        nodes = [pk for pk, start, end in periods if first is None or (start <= last and first < end)]
        enqueue("reliability.tasks.compare_nodes", cluster_id, nodes)


def compare_after_repairs(cluster_id: int, node_ids: Collection[int]) -> None:
    nodes = AttemptError.objects.filter(node__among=node_ids).values_list("node", flat=True)
    enqueue("reliability.tasks.compare_nodes", cluster_id, set(nodes))


def review_findings(cluster_id: int) -> None:
    """Follow the rates as they drift, and take in the errors that were diagnosed by an earlier release."""
    missed = Verdict.objects.filter(cluster_id=cluster_id, cause__in=GPU_ERROR_CAUSES, attempt__gpu_error=None)
    for batch in chunked(missed.filter(override=None).exclude(cause="none").values_list("pk", flat=True), BATCH_SIZE):
        with atomic():
            lock_jobs_of(batch)
            update_verdicts(cluster_id, batch)
    recent = CandidateNode.objects.filter(cluster_id=cluster_id, end__gt=timezone.now())
    enqueue("reliability.tasks.compare_nodes", cluster_id, list(recent.values_list("pk", flat=True)))


def _errors_by_node(errors: Sequence[GpuError], cluster_id: int) -> dict[int, list[GpuError]]:
    by_name = map_reduce(errors, attrgetter("node"))
    nodes = Node.objects.filter(cluster_id=cluster_id, name__among=by_name.keys())
    return {pk: by_name[name] for pk, name in nodes.values_list("pk", "name")}


def _save_candidates(cluster_id: int, node_ids: Sequence[int]) -> None:
    known = CandidateNode.objects.filter(pk__among=node_ids)
    settled = set(known.filter(has_little_history=False).values_list("pk", "start", "end"))
    known.delete()
    rows = []
    for node, errors in _errors_by_node(read_errors(cluster_id, Q(node__among=node_ids)), cluster_id).items():
        if series := candidate_series(errors, ()):
            row = node, utc_datetime(compared_period(series[0]).start), utc_datetime(compared_period(series[-1]).end)
            rows.append((*row, cluster_id, row not in settled))
    insert_rows(CandidateNode, ("node", "start", "end", "cluster", "has_little_history"), rows)


def _compare(cluster_id: int, node_ids: Sequence[int]) -> None:
    here = _errors_by_node(read_errors(cluster_id, Q(node__among=node_ids)), cluster_id)
    signatures = {error.signature for errors in here.values() for error in errors}
    alike = read_errors(cluster_id, Q(signature__among=signatures))
    near = _errors_by_node(alike, cluster_id)
    following = following_errors(alike, on_shared_gpus(read_errors(cluster_id, Q(node__among=near.keys()))))
    found = {one.attempt: following_finding(one, following[one.attempt]) for one in alike if one.attempt in following}

    stored = _stored_findings(Q(attempt__among=[error.attempt for error in alike]))
    stored = {pk: finding for pk, finding in stored.items() if finding.kind is FindingKind.FOLLOWS_JOB}
    outdated = {node for node, own in near.items() if any(found.get(e.attempt) != stored.get(e.attempt) for e in own)}
    enqueue("reliability.tasks.compare_nodes", cluster_id, outdated.difference(node_ids))

    exposure, repairs, settled = StoredExposure(cluster_id), repair_times(here.keys()), []
    for node, errors in here.items():
        marked = [error._replace(follows_job=error.attempt in following) for error in errors]
        for series in candidate_series(marked, repairs.get(node, ())):
            for weak in find_weak_gpus(series, exposure):
                found |= weak_gpu_findings(weak)
        periods = map(compared_period, candidate_series(errors, ()))
        if all(exposure.work(period).jobs >= LITTLE_HISTORY for period in periods):
            settled.append(node)
    CandidateNode.objects.filter(pk__among=settled).update(has_little_history=False)
    node_of = {error.attempt: node for node, errors in here.items() for error in errors}
    _save_findings(cluster_id, node_ids, {pk: found[pk] for pk in node_of if pk in found}, node_of)


def _stored_findings(which: Q) -> dict[int, Finding]:
    """They are read only to see what has to be written, and are never evidence."""
    rows = AttemptFinding.objects.filter(which).values_list("pk", "body")
    return {pk: msgspec.convert(body, Finding) for pk, body in rows}


def _save_findings(
    cluster_id: int, node_ids: Sequence[int], found: Mapping[int, Finding], node_of: Mapping[int, int]
) -> None:
    stored = _stored_findings(Q(node__among=node_ids))
    if not (changed := {pk for pk in found.keys() | stored.keys() if found.get(pk) != stored.get(pk)}):
        return
    lock_jobs_of(changed)
    changed = set(Attempt.objects.filter(pk__among=changed).values_list("pk", flat=True))  # some may have been merged
    new = changed.intersection(found)
    AttemptFinding.objects.filter(Q(pk__among=new) | Q(node__among=node_ids), pk__among=changed).delete()
    insert_rows(AttemptFinding, ("attempt", "node", "body"), ((pk, node_of[pk], found[pk]) for pk in new))
    update_verdicts(cluster_id, changed)
    return_to_incidents(cluster_id, [pk for pk in new if found[pk].blames_gpu])
    enqueue("reliability.tasks.update_runs", cluster_id, changed)
