"""Making the rows of node faults, and keeping their ids."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from attribution.enums import INFRASTRUCTURE, SubDomain
from attribution.masking import sanitize
from attribution.rule_schema import Symptom, fill_template
from ingest.storable import storable
from reliability.models import NodeFault
from reliability.outages.requests import reconsider_cordons

LONGEST_TEXT = 2000
FOUND = ["node_id", "start", "end", "symptom", "sub_domain", "cause", "confidence", "title", "action", "device"]
FOUND += ["source", "stream_id", "line", "text"]


def fault_of(symptom: Symptom, node: str, details: Mapping[str, str]) -> NodeFault:
    return NodeFault(
        symptom=symptom.id,
        sub_domain=symptom.sub_domain if symptom.sub_domain in INFRASTRUCTURE else SubDomain.HARDWARE,
        cause=symptom.cause or symptom.id.replace(".", "_"),
        confidence=symptom.confidence,
        title=symptom.title,
        action=storable(sanitize(fill_template(symptom.action, {**details, "node": node, "where": node}))),
        device=storable(sanitize(details.get("device", ""))),
    )


def keep_faults(found: Sequence[NodeFault], known: Sequence[NodeFault]) -> tuple[list[int], list[int]]:
    """Make the rows `known` say what is `found`, keeping their ids. Returns those written and those deleted."""
    spare = defaultdict(list)
    for row in known:
        spare[_identity(row)].append(row)
    new, written = [], []
    for fault in found:
        alike = spare[_identity(fault)]
        same = next((row for row in alike if _is_same(row, fault)), None)
        if same is None:
            new.append(fault)
            continue
        alike.remove(same)
        if values := {name: getattr(fault, name) for name in FOUND if getattr(fault, name) != getattr(same, name)}:
            NodeFault.objects.filter(pk=same.pk).update(**values)
            written.append(same.pk)
    gone = [row.pk for rows in spare.values() for row in rows]
    if gone:
        NodeFault.objects.filter(pk__among=gone).delete()
    if new or written or gone:
        faults = [*found, *known]
        reconsider_cordons(faults[0].cluster_id, {fault.node_id for fault in faults})
    return [*written, *(fault.pk for fault in NodeFault.objects.bulk_create(new, 500))], gone


def _identity(fault: NodeFault) -> tuple[int, int | str]:
    return fault.node_id, fault.attempt_id or fault.symptom


def _is_same(row: NodeFault, fault: NodeFault) -> bool:
    same_line = (row.stream_id, row.line) == (fault.stream_id, fault.line)
    return bool(fault.attempt_id) or same_line or (row.start <= fault.end and fault.start <= row.end)
