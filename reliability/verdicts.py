"""Keeps each attempt's verdict in line with its diagnosis, the fleet's finding on it, and its overrides."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
from more_itertools import chunked

from attribution.enums import INFRASTRUCTURE, Outcome, SubDomain
from ingest.bulk import insert_rows, update_rows
from ingest.clusters import ensure_nodes
from ingest.database_text import indexable
from ingest.locks import lock_jobs
from ingest.models import Attempt
from reliability.fleet.errors import is_gpu_error
from reliability.fleet.findings import WEAK_GPU, Finding
from reliability.fleet.stored_errors import save_errors
from reliability.models import Override, Verdict

NOT_A_FAULT = (SubDomain.NONE, SubDomain.SCHEDULER)
SLOWDOWNS = ("straggler", "step_time_degraded")

BATCH_SIZE = 1000
NONE = SubDomain.NONE.value
COPIED_FIELDS = ("when", "partition", "account", "user", "gpus")  # from the attempt
UPDATED_FIELDS = [
    *COPIED_FIELDS,
    *("fault_time", "sub_domain", "cause", "nodes", "component", "override_id", "overridden"),
    *("engine_changed", "version", "needs_grouping", "finding_json"),
    *("slowdown_json", "is_slowdown"),
]

DiagnosisBody = Mapping[str, Any]


class VerdictFields(NamedTuple):
    """The parts of a diagnosis that an override can replace."""

    sub_domain: str
    cause: str
    nodes: list[str]
    component: str


def add_clean_verdicts(cluster_id: int, attempt_ids: Collection[int]) -> list[int]:
    """Give verdicts to the new attempts in which nothing went wrong, and return their ids.

    Nine attempts in ten are like that, and grouping never needs to see them.
    """
    if not attempt_ids:
        return []
    # Filtering on these columns would make the query planner use a slower index.
    clean_columns = ("verdict", "sub_domain", "cause", "diagnosis__body__suspect_nodes", "diagnosis__body__slowdown")
    rows = Attempt.objects.filter(pk__among=attempt_ids).values_list("pk", *COPIED_FIELDS, *clean_columns)
    clean = sorted(
        row[: -len(clean_columns)] for row in rows if row[-len(clean_columns) :] == (None, NONE, NONE, [], None)
    )
    columns = ("attempt", *COPIED_FIELDS, "cluster", "fault_time", "sub_domain", "cause")
    insert_rows(Verdict, columns, ((*row, cluster_id, row[1], NONE, NONE) for row in clean))
    return [row[0] for row in clean]


def update_verdicts(cluster_id: int, attempt_ids: Collection[int]) -> None:
    """Call it with the jobs locked. An attempt that has no diagnosis yet gets no verdict."""
    for batch in chunked(sorted(attempt_ids), BATCH_SIZE):
        _update_batch(cluster_id, batch)


def was_only_slowed(outcome: str, diagnosed_cause: str, *, has_slowdown: bool) -> bool:
    """Whether the attempt kept going despite its fault, so that it was not interrupted."""
    is_slow = diagnosed_cause in SLOWDOWNS or (has_slowdown and diagnosed_cause == NONE)
    return is_slow and outcome in (Outcome.RUNNING, Outcome.COMPLETED, Outcome.UNKNOWN)


def fields_of_diagnosis(body: DiagnosisBody) -> VerdictFields:
    return VerdictFields(body["sub_domain"], indexable(body["cause"]), body["nodes"], body["component"] or "")


def automatic_fields(body: DiagnosisBody, finding: Finding | None) -> VerdictFields:
    """The verdict without any override."""
    if finding and finding.blames_gpu:
        return VerdictFields(SubDomain.HARDWARE.value, WEAK_GPU, [finding.node], "")
    return fields_of_diagnosis(body)


def fields_of(answer: Override | Verdict) -> VerdictFields:
    return VerdictFields(answer.sub_domain, answer.cause, answer.nodes, answer.component)


def nodes_at_fault(verdict: Verdict, body: DiagnosisBody) -> list[str]:
    """The nodes that were themselves faulty. A full quota shows on some node too, but is not its fault."""
    if verdict.sub_domain not in INFRASTRUCTURE:
        return []
    if verdict.cause == WEAK_GPU:
        return list(verdict.nodes)
    if verdict.overridden and (verdict.sub_domain == SubDomain.HARDWARE or verdict.nodes != body["nodes"]):
        return list(verdict.nodes)
    return [node for node in verdict.nodes if node in body["suspect_nodes"]]


def blamed_nodes(attempt: Attempt) -> list[str]:
    """The nodes where the verdict says the failure began, then the nodes with a fault of their own."""
    suspects = attempt.diagnosis.answer.suspect_nodes if attempt.diagnosis else ()
    return list(dict.fromkeys([*attempt.verdict.nodes, *suspects]))


def lock_jobs_of(attempt_ids: Collection[int]) -> None:
    lock_jobs(set(Attempt.objects.filter(pk__among=attempt_ids).values_list("parent_job", flat=True)))


def _update_batch(cluster_id: int, attempt_ids: Sequence[int]) -> None:
    attempts = Attempt.objects.filter(pk__among=attempt_ids, diagnosis__isnull=False).order_by("pk")
    related = ("verdict__version", "verdict__needs_grouping", "diagnosis__body", "gpu_error", "fleet_finding__body")
    rows = attempts.values_list("pk", *related, *COPIED_FIELDS)
    overrides = Override.objects.filter(attempt__among=attempt_ids, withdrawn_at=None).select_related("diagnosis")
    effective = {override.attempt_id: override for override in overrides.order_by("pk")}
    verdicts, blamed, known, with_errors = [], [], set(), []
    for pk, version, needed_grouping, body, had_error, found, when, *owner in rows:
        verdict = _build_verdict(pk, when, body, effective.get(pk), found and msgspec.convert(found, Finding))
        with_errors += [pk] if had_error or is_gpu_error(body) else []
        verdict.partition, verdict.account, verdict.user, verdict.gpus = owner
        _add_slowdown(verdict, body)
        verdict.version = (version or 0) + 1
        verdict.needs_grouping = bool(
            needed_grouping or verdict.sub_domain not in NOT_A_FAULT or body["suspect_nodes"] or body.get("slowdown")
        )
        verdicts.append(verdict)
        blamed += [(pk, node) for node in nodes_at_fault(verdict, body)]
        known.update([pk] if version else [])
    cells = attrgetter("attempt_id", *UPDATED_FIELDS)
    new = ((cluster_id, *cells(verdict)) for verdict in verdicts if verdict.pk not in known)
    insert_rows(Verdict, ("cluster", "attempt", *UPDATED_FIELDS), new)
    update_rows(Verdict, UPDATED_FIELDS, (cells(verdict) for verdict in verdicts if verdict.pk in known))
    _save_nodes_at_fault(cluster_id, blamed, known)
    save_errors(cluster_id, with_errors, effective)


def _build_verdict(
    attempt_id: int, when: datetime, body: DiagnosisBody, override: Override | None, finding: Finding | None
) -> Verdict:
    finding = finding if finding and finding.diagnosed_cause == body["cause"] else None
    current_fields = automatic_fields(body, finding)
    fields_when_reviewed = override and override.diagnosis and fields_of_diagnosis(override.diagnosis.body)
    changed = override is not None and (
        fields_when_reviewed != fields_of_diagnosis(body)
        or (override.confirms and fields_of(override) != current_fields)  # it confirmed a finding that is withdrawn
    )
    is_contradicted = override and (override.sub_domain, override.nodes) != (
        current_fields.sub_domain,
        current_fields.nodes,
    )
    return Verdict(
        attempt_id=attempt_id,
        when=when,
        fault_time=datetime.fromisoformat(body["fault_time"]) if body["fault_time"] else when,
        override_id=override.pk if override else None,
        overridden=override is not None and (changed or not override.confirms),
        engine_changed=changed,
        finding_json=None if is_contradicted else msgspec.json.decode(msgspec.json.encode(finding)),
        **(fields_of(override) if override else current_fields)._asdict(),
    )


def _add_slowdown(verdict: Verdict, body: DiagnosisBody) -> None:
    """An override speaks of the slowdown only if nothing else happened to the attempt."""
    if not (slowdown := body.get("slowdown")):
        return
    only_slowed = was_only_slowed(body["outcome"], body["cause"], has_slowdown=True)
    if only_slowed and verdict.overridden:
        if verdict.sub_domain in NOT_A_FAULT:
            return
        # Where the reviewer blames a node, the verdict itself makes that node's fault.
        nodes = slowdown["nodes"] if verdict.sub_domain == SubDomain.AMBIGUOUS else []
        slowdown = slowdown | {"sub_domain": verdict.sub_domain, "cause": verdict.cause, "nodes": nodes}
    verdict.slowdown_json, verdict.is_slowdown = slowdown, only_slowed or verdict.sub_domain in NOT_A_FAULT
    if verdict.is_slowdown and slowdown["start"]:
        verdict.fault_time = datetime.fromisoformat(slowdown["start"])


def _save_nodes_at_fault(cluster_id: int, blamed: Sequence[tuple[int, str]], known: Collection[int]) -> None:
    link = Verdict.at_fault.through
    if known:
        link.objects.filter(verdict__among=known).delete()
    nodes = ensure_nodes(cluster_id, (node for _, node in blamed))
    insert_rows(link, ("verdict", "node"), {(verdict, nodes[node]) for verdict, node in blamed})
