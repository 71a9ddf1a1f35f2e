"""Advice for a fault that has come back. A rule words its advice for the first time that the fault happens."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime

from django.contrib.humanize.templatetags.humanize import ordinal
from django.db.models import Q

from reliability.figures.node_advice import HISTORY, HISTORY_DAYS
from reliability.models import Incident, NodeFault

_RESET_FIRST = re.compile(r", reset (?:the )?(?=GPU)([^,]+?) so that [^,]+, and replace it if (?:it|this) recurs")
_CONDITION_FIRST = re.compile(r"If (?:it|this) (?:happens again|recurs)(?: on [^,]+)?, (\w)")
_CONDITION_LAST = re.compile(r" if (?:it|this) (?:happens again|recurs)")


def advice_on_recurrence(action: str, node: str, times: int) -> str:
    """What was to be done if the fault came back is to be done now."""
    action = _RESET_FIRST.sub(lambda found: f" and replace {'the GPU' if found[1] == 'GPU' else found[1]}", action)
    action = _CONDITION_LAST.sub("", _CONDITION_FIRST.sub(lambda found: f"Then {found[1]}", action))
    return f"This is the {ordinal(times)} time in {HISTORY_DAYS} days that {node} has had this fault. {action}"


def add_history(incidents: Sequence[Incident]) -> None:
    """Reword the `action` of each incident whose fault has come back, in memory. Never save them afterwards."""
    actions = knowing_history("incident_id", ((incident.pk, incident.action) for incident in incidents))
    for incident in incidents:
        incident.action = actions.get(incident.pk, incident.action)


def knowing_history(field: str, actions: Iterable[tuple[int, str]]) -> dict[int, str]:
    """New advice for the faults that their nodes have had before. `field` of a `NodeFault` holds the ids."""
    conditional = {
        pk: action for pk, action in actions if _CONDITION_FIRST.search(action) or _CONDITION_LAST.search(action)
    }
    if not conditional:
        return {}
    own = NodeFault.objects.exclude(node=None).filter(is_shared=False, incident__dismissed=False).select_related("node")
    faults = list(own.filter(**{f"{field}__among": conditional.keys()}).order_by("start"))
    nodes, history = {fault.node_id for fault in faults}, defaultdict(list)
    for fault in own.filter(node__among=nodes, cause__in={fault.cause for fault in faults}):
        history[fault.node_id, fault.cause].append(fault)
    renewals: dict[int | None, list[datetime | None]] = defaultdict(list)
    replaced = Incident.objects.filter(~Q(resolved_at=None), fix=Incident.Fix.PART_REPLACED, nodes__in=nodes)
    for node, end in replaced.values_list("nodes", "end"):
        renewals[node].append(end)
    advice: dict[int, str] = {}
    for fault in faults:
        since = max([fault.start - HISTORY, *(end for end in renewals[fault.node_id] if end and end < fault.start)])
        earlier = {
            one.incident_id
            for one in history[fault.node_id, fault.cause]
            if since < one.start < fault.start and not (one.device and fault.device and one.device != fault.device)
        } - {fault.incident_id}
        if earlier and (pk := getattr(fault, field)) not in advice:
            advice[pk] = advice_on_recurrence(conditional[pk], fault.node_name, len(earlier) + 1)
    return advice
