"""The entry points of grouping: tasks call them for new data, and reviewers' changes call them directly."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import timedelta
from operator import attrgetter

from django.core.exceptions import ValidationError
from django.db.models import QuerySet, prefetch_related_objects
from more_itertools import chunked

from attribution.ruleset import RuleError, RuleSet
from ingest.bulk import insert_rows, update_rows
from ingest.locks import lock_nodes
from ingest.models import Cluster, Node
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from ingest.rules import current_rules, rules_for_tasks
from reliability.fleet.check_faults import faults_in_checks
from reliability.fleet.check_results import save_results
from reliability.fleet.stragglers import Loss, slowdown_losses
from reliability.incidents.assignment import NO_OVERRIDE, OverriddenIncidents, assign_incidents
from reliability.incidents.faults import faults_in_evidence, faults_in_verdicts, misdated_nodes, save_faults
from reliability.incidents.history import grounds_to_resolve
from reliability.incidents.keys import (
    GroupMember,
    MemberId,
    MemberKind,
    fault_member,
    machine_of,
    outage_digest,
    outage_member,
    pin_of,
    verdict_members,
)
from reliability.incidents.summaries import update_summaries
from reliability.metrics.timeline import MAX_ESTIMATED_SECONDS
from reliability.models import (
    Incident,
    IncidentAttempt,
    IncidentOutage,
    LedgerEntry,
    NodeFault,
    Outage,
    StoredGroupingKey,
    Verdict,
)
from reliability.models.incidents import UNRESOLVED_HISTORY
from reliability.probes.swaps import faults_in_swaps
from reliability.runs.swaps import swap_losses
from reliability.verdicts import NOT_A_FAULT, lock_jobs_of, was_only_slowed

MAX_ESTIMATED_TIME = timedelta(seconds=MAX_ESTIMATED_SECONDS)

VERDICT_BATCH_SIZE = 500
NODE_BATCH_SIZE = 100
COPIED_FIELDS = ("partition", "account", "user", "gpus", "fault_time")  # from a verdict to its IncidentAttempt
SAVED_FIELDS = (*COPIED_FIELDS, "gpu_hours_lost", "loss_estimated", "other_loss")
NO_LOSS = Loss(0.0, False)


def group_attempts(cluster_id: int, attempt_ids: Collection[int]) -> None:
    """Group attempts whose verdicts or losses have changed. Incidents are consistent after every batch."""
    rules = rules_for_tasks()
    for batch in chunked(attempt_ids, VERDICT_BATCH_SIZE):
        with atomic():
            lock_jobs_of(batch)
            assign_incidents(cluster_id, _attempt_members(cluster_id, batch, rules))


def group_nodes(cluster_id: int, node_ids: Collection[int]) -> None:
    """Group the faults and outages of nodes whose events or outages have changed."""
    cluster, rules = Cluster.objects.get(pk=cluster_id), rules_for_tasks()
    for batch in chunked(node_ids, NODE_BATCH_SIZE):
        _group_nodes(cluster, batch, rules)


def age_open_outages(cluster_id: int) -> None:
    """An open outage costs more with every hour, so its incident's totals are updated regularly."""
    outages = IncidentOutage.objects.filter(outage__cluster_id=cluster_id, outage__end=None).exclude(incident=None)
    with atomic():
        update_summaries(cluster_id, set(outages.values_list("incident", flat=True)))


def resolve_history(cluster_id: int) -> None:
    """Jobs that ended well are never grouped, but they can show that an old incident is over."""
    waiting = Incident.objects.filter(UNRESOLVED_HISTORY, cluster_id=cluster_id)
    columns = ("end", "node_list", "fault_count", "outage_count")
    for batch in chunked(waiting.only(*columns), VERDICT_BATCH_SIZE):
        if resolvable := grounds_to_resolve(cluster_id, batch):
            with atomic():
                update_summaries(cluster_id, resolvable)


def regroup_attempts(
    cluster_id: int, attempt_ids: Collection[int], overridden: OverriddenIncidents = NO_OVERRIDE
) -> None:
    """Group these attempts now, in the caller's transaction. Call it with their jobs locked."""
    try:
        rules = current_rules()
    except RuleError as error:
        raise ValidationError(f"The site's rules are broken. Mend them, then try again. {error}") from error
    batches = chunked(attempt_ids, VERDICT_BATCH_SIZE)
    members = [member for ids in batches for member in _attempt_members(cluster_id, ids, rules)]
    assign_incidents(cluster_id, members, overridden)


def lock_members(incident_ids: Collection[int]) -> None:
    """Lock the jobs and nodes of these incidents' members, so that no task regroups one while a person moves it."""
    faults = NodeFault.objects.filter(incident__among=incident_ids)
    attempts = IncidentAttempt.objects.filter(incident__among=incident_ids).values_list("pk", flat=True)
    lock_jobs_of({*attempts, *faults.exclude(attempt=None).values_list("attempt", flat=True)})
    outages = Outage.objects.filter(grouping__incident__among=incident_ids).values_list("node", flat=True)
    lock_nodes({*outages, *faults.filter(attempt=None).values_list("node", flat=True)})


def regroup_incidents(cluster_id: int, incident_ids: Collection[int], emptied: Collection[int] = ()) -> None:
    """Regroup the members of these incidents after a reviewer has pinned them. Call it in a transaction."""
    verdicts = _load_verdicts(Verdict.objects.filter(grouping__incident__in=incident_ids))
    faults = NodeFault.objects.filter(incident__in=incident_ids).select_related("node")
    outages = _outage_members(Outage.objects.filter(grouping__incident__in=incident_ids))
    assign_incidents(cluster_id, [*verdict_members(cluster_id, verdicts), *map(fault_member, faults), *outages])
    update_summaries(cluster_id, [*incident_ids, *emptied])


def _group_nodes(cluster: Cluster, node_ids: Sequence[int], rules: RuleSet) -> None:
    stems = set(Node.objects.filter(pk__among=node_ids).values_list("stem", flat=True))
    with atomic():
        machines = Node.objects.filter(cluster=cluster, stem__among=stems).only("name", "stem")
        nodes = list(machines.select_for_update(no_key=True).order_by("pk"))
        names = {node.pk: node.name for node in nodes}
        save_results(cluster, nodes, rules)
        found = [*faults_in_evidence(cluster, nodes, rules), *faults_in_checks(names), *faults_in_swaps(names)]
        written, deleted = save_faults(found, list(NodeFault.objects.filter(node__among=names, attempt=None)))
        outages = _outage_members(Outage.objects.filter(node__among=names))
        members = {member.id: member for member in (*_fault_members(written, deleted), *outages)}
        digests = {outage_digest(machine_of(name)) for name in names.values()}
        stored = StoredGroupingKey.objects.filter(cluster=cluster, digest__among=digests, member_kind=MemberKind.OUTAGE)
        for pk in stored.values_list("member_id", flat=True):
            members.setdefault(MemberId(MemberKind.OUTAGE, pk), GroupMember(MemberId(MemberKind.OUTAGE, pk), ()))
        assign_incidents(cluster.pk, list(members.values()))


def _load_verdicts(verdicts: QuerySet[Verdict]) -> list[Verdict]:
    loaded = list(verdicts.select_related("attempt__diagnosis", "grouping"))
    prefetch_related_objects([verdict for verdict in loaded if verdict.override_id], "override__batch")
    return loaded


def _attempt_members(cluster_id: int, ids: Sequence[int], rules: RuleSet) -> list[GroupMember]:
    verdicts = _load_verdicts(Verdict.objects.filter(pk__among=ids))
    slowed = slowdown_losses([verdict.pk for verdict in verdicts if verdict.slowdown_json])
    _save_incident_attempts(verdicts, slowed)
    known = list(NodeFault.objects.filter(attempt__among=ids))
    written, deleted = save_faults(faults_in_verdicts(cluster_id, verdicts, slowed, rules), known)
    # A fault that an attempt was blamed on stays with the attempt, wherever a reviewer has put the attempt.
    for verdict in (verdict for verdict in verdicts if written and pin_of(verdict)):
        own = NodeFault.objects.filter(pk__in=written, attempt=verdict.pk, node__in=verdict.at_fault.all())
        own.update(incident=verdict.incident_id, pinned=True)
    enqueue("reliability.tasks.group_nodes", cluster_id, misdated_nodes(verdicts))
    return [*verdict_members(cluster_id, verdicts), *_fault_members(written, deleted)]


def _fault_members(written: Iterable[int], deleted: Iterable[int]) -> list[GroupMember]:
    faults = NodeFault.objects.select_related("node").in_bulk(list(written)).values()
    return [*map(fault_member, faults), *(GroupMember(MemberId(MemberKind.FAULT, pk), ()) for pk in deleted)]


def _outage_members(outages: QuerySet[Outage]) -> list[GroupMember]:
    columns = ("kind", "start", "end", "grouping__incident", "grouping__pinned", "node__name")
    rows = list(outages.select_related("node", "grouping").only(*columns))
    new = ((row.pk,) for row in rows if row.kind == Outage.Kind.FAULT and not hasattr(row, "grouping"))
    insert_rows(IncidentOutage, ["outage"], new)
    return [outage_member(outage) for outage in rows]


def _save_incident_attempts(verdicts: Sequence[Verdict], slowed: Mapping[int, Loss]) -> None:
    """Save each attempt's loss and owner. The ledger has the loss of an attempt in a run; any other is estimated."""
    entries = LedgerEntry.objects.filter(pk__among=[verdict.pk for verdict in verdicts], loss__isnull=False)
    in_runs = {pk: (loss, estimated) for pk, loss, estimated in entries.values_list("pk", "loss", "loss_estimated")}
    copied, saved = attrgetter(*COPIED_FIELDS), attrgetter("pk", *SAVED_FIELDS)
    swapped, new, changed = swap_losses([verdict.pk for verdict in verdicts]), [], []
    for verdict in verdicts:
        loss = in_runs.get(verdict.pk) or _estimated_loss(verdict)
        slow = slowed.get(verdict.pk, NO_LOSS)
        own, other = (slow, loss) if verdict.is_slowdown else (loss, slow)
        row = (verdict.pk, *copied(verdict), *own, (other[0] or 0) + swapped.get(verdict.pk, 0))
        if hasattr(verdict, "grouping"):
            if row != saved(verdict.grouping):
                changed.append(row)
        elif verdict.sub_domain not in NOT_A_FAULT or verdict.is_slowdown or loss != NO_LOSS or row[-1]:
            new.append(row)
    insert_rows(IncidentAttempt, ("verdict", *SAVED_FIELDS), new)
    update_rows(IncidentAttempt, SAVED_FIELDS, changed)


def _estimated_loss(verdict: Verdict) -> tuple[float, bool]:
    """The GPU-hours and whether they are an estimate: the attempt's run time, at most 30 minutes, times its GPUs."""
    attempt = verdict.attempt
    if verdict.sub_domain in NOT_A_FAULT or was_only_slowed(
        attempt.outcome, attempt.cause, has_slowdown=verdict.is_slowdown
    ):
        return NO_LOSS
    if attempt.start is None or attempt.gpus is None:
        return 0.0, True
    ran = max((attempt.end or verdict.fault_time) - attempt.start, timedelta())
    return min(ran, MAX_ESTIMATED_TIME) / timedelta(hours=1) * attempt.gpus, True
