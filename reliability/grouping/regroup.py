"""Regrouping: in tasks for what arrives, and at once for what a person changes."""

from collections.abc import Collection, Iterable, Sequence

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from more_itertools import chunked

from attribution.ruleset import RuleError, RuleSet
from ingest.locks import lock_nodes
from ingest.models import Cluster, Node
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from ingest.rules import current_rules, rules_for_work
from reliability.grouping.faults import keep_faults
from reliability.grouping.logged_faults import faults_in_evidence, misdated_nodes
from reliability.grouping.placing import place
from reliability.grouping.summing import sum_up
from reliability.grouping.suspects import faults_found_by
from reliability.grouping.ties import Member, MemberId, MemberKind
from reliability.grouping.tying import fault_member, outage_key, outage_member, place_of, verdict_members
from reliability.loss import save_losses
from reliability.models import NodeFault, Outage, StoredTie, Verdict
from reliability.verdicts import lock_jobs_of

VERDICTS_AT_ONCE = 500
NODES_AT_ONCE = 100


def group_attempts(cluster_id: int, attempt_ids: Collection[int]) -> None:
    """Each batch leaves the incidents whole, so it does not matter where it stops."""
    rules = rules_for_work()
    for batch in chunked(attempt_ids, VERDICTS_AT_ONCE):
        with atomic():
            lock_jobs_of(batch)
            place(cluster_id, _attempts_as_members(cluster_id, batch, rules))


def group_nodes(cluster_id: int, node_ids: Collection[int]) -> None:
    """For nodes whose events or outages have changed."""
    cluster, rules = Cluster.objects.get(pk=cluster_id), rules_for_work()
    for batch in chunked(node_ids, NODES_AT_ONCE):
        _group_nodes(cluster, batch, rules)


def age_open_outages(cluster_id: int) -> None:
    """An open outage costs more with every hour, so its incident is summed up again now and then."""
    outages = Outage.objects.filter(cluster_id=cluster_id, end=None).exclude(incident=None)
    with atomic():
        sum_up(cluster_id, set(outages.values_list("incident", flat=True)))


def _group_nodes(cluster: Cluster, node_ids: Sequence[int], rules: RuleSet) -> None:
    stems = set(Node.objects.filter(pk__among=node_ids).values_list("stem", flat=True))
    with atomic():
        machines = Node.objects.filter(cluster=cluster, stem__among=stems).only("name", "stem")
        nodes = list(machines.select_for_update(no_key=True).order_by("pk"))
        names = {node.pk: node.name for node in nodes}
        found = faults_in_evidence(cluster, nodes, rules)
        written, gone = keep_faults(found, list(NodeFault.objects.filter(node__among=names, attempt=None)))
        outages = _outages(Outage.objects.filter(node__among=names))
        members = {member.id: member for member in (*_faults(written, gone), *outages)}
        keys = {outage_key(place_of(name)) for name in names.values()}
        tied = StoredTie.objects.filter(cluster=cluster, key__among=keys, member_kind=MemberKind.OUTAGE)
        for pk in tied.values_list("member_id", flat=True):
            members.setdefault(MemberId(MemberKind.OUTAGE, pk), Member(MemberId(MemberKind.OUTAGE, pk), ()))
        place(cluster.pk, list(members.values()))


def regroup_attempts(cluster_id: int, attempt_ids: Collection[int]) -> None:
    """At once. Call it with their jobs locked."""
    try:
        rules = current_rules()
    except RuleError as error:
        raise ValidationError(f"The site's rules are broken. Mend them, then try again. {error}") from error
    batches = chunked(attempt_ids, VERDICTS_AT_ONCE)
    place(cluster_id, [member for ids in batches for member in _attempts_as_members(cluster_id, ids, rules)])


def lock_members(incident_ids: Collection[int]) -> None:
    """Lock the jobs and nodes of these incidents' members, so that no task regroups one while a person moves it."""
    faults = NodeFault.objects.filter(incident__among=incident_ids)
    attempts = Verdict.objects.filter(incident__among=incident_ids).values_list("pk", flat=True)
    lock_jobs_of({*attempts, *faults.exclude(attempt=None).values_list("attempt", flat=True)})
    outages = Outage.objects.filter(incident__among=incident_ids).values_list("node", flat=True)
    lock_nodes({*outages, *faults.filter(attempt=None).values_list("node", flat=True)})


def regroup_incidents(cluster_id: int, incident_ids: Collection[int], emptied: Collection[int] = ()) -> None:
    """After a person has pinned their members. Call it in a transaction."""
    verdicts = _loaded(Verdict.objects.filter(incident__in=incident_ids))
    faults = NodeFault.objects.filter(incident__in=incident_ids).select_related("node")
    outages = _outages(Outage.objects.filter(incident__in=incident_ids))
    place(cluster_id, [*verdict_members(cluster_id, verdicts), *map(fault_member, faults), *outages])
    sum_up(cluster_id, [*incident_ids, *emptied])


def _loaded(verdicts: QuerySet[Verdict]) -> list[Verdict]:
    return list(verdicts.select_related("attempt__diagnosis"))


def _attempts_as_members(cluster_id: int, ids: Sequence[int], rules: RuleSet) -> list[Member]:
    verdicts = _loaded(Verdict.objects.filter(pk__among=ids))
    save_losses(verdicts)
    known = list(NodeFault.objects.filter(attempt__among=ids))
    written, gone = keep_faults(faults_found_by(cluster_id, verdicts, rules), known)
    # A fault that an attempt was blamed on stays with the attempt, wherever a person has put that.
    for verdict in (verdict for verdict in verdicts if verdict.pinned and written):
        own = NodeFault.objects.filter(pk__in=written, attempt=verdict.pk, node__in=verdict.at_fault.all())
        own.update(incident=verdict.incident_id, pinned=True)
    enqueue("reliability.tasks.group_nodes", cluster_id, misdated_nodes(verdicts))
    return [*verdict_members(cluster_id, verdicts), *_faults(written, gone)]


def _faults(written: Iterable[int], gone: Iterable[int]) -> list[Member]:
    faults = NodeFault.objects.select_related("node").in_bulk(list(written)).values()
    return [*map(fault_member, faults), *(Member(MemberId(MemberKind.FAULT, pk), ()) for pk in gone)]


def _outages(outages: QuerySet[Outage]) -> list[Member]:
    rows = outages.select_related("node").only("kind", "start", "end", "incident", "pinned", "node__name")
    return [outage_member(outage) for outage in rows]
