"""Merging and splitting incidents. Both stick: regrouping never undoes them."""

from collections.abc import Collection, Sequence

from django.core.exceptions import ValidationError
from django.db.models import Q

from ingest.locks import retry_on_deadlock
from reliability import audit
from reliability.audit import Actor
from reliability.grouping.neighbours import lock_incidents
from reliability.grouping.placing import MODELS
from reliability.grouping.regroup import lock_members, regroup_incidents
from reliability.grouping.succession import reopen, succeed
from reliability.models import Incident
from reliability.review.editing import locked
from reliability.review.refusals import ConflictError, checked_text


@retry_on_deadlock
def merge(actor: Actor, into: Incident, others: Sequence[Incident], reason: str = "") -> Incident:
    """Their members, notes and history move, and their addresses redirect."""
    reason = checked_text(reason, "reason")
    if any(other.cluster_id != into.cluster_id for other in others):
        raise ValidationError("These incidents are in different clusters. Merge only those of one cluster.")
    lock_members(every := [into.pk, *(other.pk for other in others)])
    lock_incidents(every)
    with locked(into, with_members=True) as into:
        named = Incident.objects.filter(pk__in=[other.pk for other in others])
        ids = {other.merged_into_id or other.pk for other in named} - {into.pk}
        lock_members(ids)
        lock_incidents(ids)
        sources = list(Incident.objects.filter(pk__in=ids).order_by("pk"))
        if not sources:
            raise ValidationError(f"There is nothing to merge into incident {into.pk}. Choose another incident too.")
        for model in MODELS.values():
            model.objects.filter(incident__in=[into, *sources]).update(incident=into, pinned=True)
        for source in sources:
            succeed(source, into, actor, reason)
        unfinished = any(source.status != Incident.Status.RESOLVED for source in sources)
        if (unfinished and into.status == Incident.Status.RESOLVED) or (
            into.dismissed and not all(source.dismissed for source in sources)
        ):
            reopen(into, "An incident that was not finished with has been merged into it.")
        regroup_incidents(into.cluster_id, [into.pk], emptied=ids)
        into.refresh_from_db()
        return into


@retry_on_deadlock
def split(
    actor: Actor,
    incident: Incident,
    *,
    attempt_ids: Collection[int] = (),
    outage_ids: Collection[int] = (),
    fault_ids: Collection[int] = (),
    reason: str = "",
) -> Incident:
    """Move these members to a new incident, which is returned. The faults that an attempt found go with it."""
    reason = checked_text(reason, "reason")
    if not (attempt_ids or outage_ids or fault_ids):
        raise ValidationError("Nothing is chosen. Choose the attempts, outages or node faults that do not belong.")
    with locked(incident, with_members=True) as incident:
        chosen = {"attempt": attempt_ids, "node fault": fault_ids, "outage": outage_ids}
        for model, (name, ids) in zip(MODELS.values(), chosen.items(), strict=True):
            held = model.objects.filter(incident=incident, pk__in=ids).values_list("pk", flat=True)
            if absent := set(ids) - set(held):
                raise ConflictError(f"The {name} {min(absent)} is not in incident {incident.pk}. Look at it again.")
        new = Incident.objects.create(cluster_id=incident.cluster_id, start=incident.start)
        leaving = (Q(pk__in=attempt_ids), Q(pk__in=fault_ids) | Q(attempt__in=attempt_ids), Q(pk__in=outage_ids))
        staying = 0
        for model, these in zip(MODELS.values(), leaving, strict=True):
            model.objects.filter(these, incident=incident).update(incident=new, pinned=True)
            staying += model.objects.filter(incident=incident).update(pinned=True)
        if not staying:
            raise ValidationError(f"That is all of incident {incident.pk}. Leave something in it.")
        what = ", ".join(f"{len(set(ids))} {name}{'s' * (len(set(ids)) > 1)}" for name, ids in chosen.items() if ids)
        for side in (incident, new):
            summary = f"Split {what} from incident {incident.pk} into incident {new.pk}."
            audit.record(actor, "incident.split", summary, reason=reason, incident=side)
        regroup_incidents(incident.cluster_id, [incident.pk, new.pk])
        new.refresh_from_db()
        return new
