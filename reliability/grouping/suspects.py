"""Faults that need an operator, as an attempt's diagnosis or override finds them."""

from collections.abc import Iterator, Sequence

from attribution.enums import Confidence, EvidenceRole
from attribution.ruleset import RuleSet
from ingest.clusters import ensure_nodes
from reliability.grouping.faults import LONGEST_TEXT, fault_of
from reliability.grouping.headlines import cause_in_words
from reliability.models import NodeFault, Verdict
from reliability.verdicts import nodes_at_fault


def faults_found_by(cluster_id: int, verdicts: Sequence[Verdict], rules: RuleSet) -> list[NodeFault]:
    """Unsaved, one for each attempt and suspect node."""
    found = [(name, fault) for verdict in verdicts for name, fault in _suspects(verdict, rules)]
    nodes = ensure_nodes(cluster_id, (name for name, _ in found))
    for name, fault in found:
        fault.cluster_id, fault.node_id = cluster_id, nodes[name]
    return [fault for _, fault in found]


def _suspects(verdict: Verdict, rules: RuleSet) -> Iterator[tuple[str, NodeFault]]:
    if (diagnosis := verdict.attempt.diagnosis) is None:
        return
    if not (blamed := nodes_at_fault(verdict, diagnosis.body)) and not diagnosis.body["suspect_nodes"]:
        return
    answer, streams = diagnosis.answer, diagnosis.streams_by_file()
    # An override takes back what the engine found at the root, but not what it found beside it.
    beside = [node for node in answer.suspect_nodes if not (verdict.overridden and node in answer.nodes)]
    for node in dict.fromkeys([*blamed, *beside]):
        cited = [(item, rules.symptom(item.symptom)) for item in answer.evidence if item.node == node]
        item, symptom = next(((i, s) for i, s in cited if s and s.suspects_node), (None, None))
        if node in blamed and (verdict.overridden or not symptom):
            fault = _of_verdict(verdict, node, answer.confidence, answer.action)
        elif item and symptom:
            fault = fault_of(symptom, node, {"device": item.device or ""})
            fault.title = item.title
            fault.stream_id, fault.line, fault.text = streams.get(item.file), item.line, item.text[:LONGEST_TEXT]
        else:
            continue
        if node in blamed and not verdict.overridden:
            fault.cause, fault.confidence, fault.action = verdict.cause, answer.confidence, answer.action
        at_root = node in blamed or item is None or item.role is EvidenceRole.ROOT
        fault.start = fault.end = verdict.fault_time if at_root or not item else item.time or verdict.fault_time
        fault.attempt_id = verdict.pk
        yield node, fault


def _of_verdict(verdict: Verdict, node: str, confidence: str, action: str) -> NodeFault:
    return NodeFault(
        sub_domain=verdict.sub_domain,
        cause=verdict.cause,
        confidence=Confidence.HIGH if verdict.overridden else confidence,
        title=cause_in_words(verdict.sub_domain, verdict.cause),
        action=f"Drain {node} and have it checked." if verdict.overridden else action,
    )
