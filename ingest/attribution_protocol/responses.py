"""The responses of the Attribution v2 protocol, built from a diagnosis.

The protocol has no outcome for the network or for storage, so both count as hardware.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from attribution.diagnosis import Citation, DiagnosisResult
from attribution.enums import INFRASTRUCTURE, EvidenceRole, Outcome, SubDomain
from attribution.masking import sanitize
from ingest.attribution_protocol.observations import METRIC_SOURCES, EntryOrigin, SessionFile
from ingest.attribution_protocol.requests import EntrySource, Workload

RECORD_ID = 0  # stands for the workload itself, which is no observation
MAX_LINE_LENGTH = 4000


class ProtocolOutcome(Struct, frozen=True):
    attribution_outcome: str
    terminal_states: tuple[str, ...] = ("Fail",)
    failure_domains: tuple[str, ...] = ()
    cancellation_actors: tuple[str, ...] = ()
    uncertainty_type: str | None = None


_ANY_DOMAIN = ("InfraHW", "InfraSW", "User")
_HARDWARE = ProtocolOutcome("Fail InfraHW", failure_domains=("InfraHW",))
_FAILURES = {
    SubDomain.HARDWARE: _HARDWARE,
    SubDomain.NETWORK: _HARDWARE,
    SubDomain.STORAGE: _HARDWARE,
    SubDomain.SYSTEM_SOFTWARE: ProtocolOutcome("Fail InfraSW", failure_domains=("InfraSW",)),
    SubDomain.APPLICATION: ProtocolOutcome("Fail User", failure_domains=("User",)),
    SubDomain.AMBIGUOUS: ProtocolOutcome("Fail MultiCategory", ("Fail",), _ANY_DOMAIN, (), "Aleatoric"),
    SubDomain.UNATTRIBUTED: ProtocolOutcome("Fail Undetermined", ("Fail",), _ANY_DOMAIN, (), "Epistemic"),
}
_PASS = ProtocolOutcome("Pass", ("Pass",))
_BY_USER = ProtocolOutcome("Cancelled by User", ("Cancelled",), cancellation_actors=("User",))
_BY_OPERATOR = ProtocolOutcome("Cancelled by cluster operators", ("Cancelled",), cancellation_actors=("Operator",))
_EXPECTED = ProtocolOutcome("Artificial", ("ExpectedFail",))
_UNKNOWN = ProtocolOutcome("Incomplete Info", ("Cancelled", "ExpectedFail", "Fail", "Pass"), (), (), "Aleatoric")
_OPERATORS = ("0", "root", "slurm")


class ObservationSource(Struct):
    observation_id: int
    source: EntrySource
    pos: int | None
    line: str
    rule: str
    time: datetime | None


class RootSymptom(Struct):
    symptom: str
    source: ObservationSource
    catalog_id: str | None


class ResourcelessSource(Struct, tag=True):
    status: Literal["bad", "interesting"]
    source: ObservationSource


class NodeSource(ResourcelessSource, tag=True):
    node: str


class GraphNode(Struct, kw_only=True):
    node_id: str
    symptom: str
    hostname: str | None = None
    rule_name: str | None = None
    node_type: str
    action: str
    reason: str
    datum: str | None = None
    timestamp: datetime | None = None
    obs_source: str | None = None
    line_num: int | None = None


class GraphEdge(Struct):
    parent_id: str
    child_id: str
    edge_type: str


class DecisionGraph(Struct):
    nodes: list[GraphNode]
    edges: list[GraphEdge]


class AttributionVerdict(ProtocolOutcome, frozen=True, kw_only=True):
    detail: str
    root_symptom: RootSymptom | None
    decision_graph: DecisionGraph | UnsetType = UNSET


class AttributionResponse(Struct, tag_field="model_type", tag="AttributionResponseV2"):
    verdict: AttributionVerdict
    symptoms: dict[str, list[ResourcelessSource]]
    observation_context: list[int]
    collectors: dict[str, object] = {}


def attribution_of(
    diagnosis: DiagnosisResult,
    workload: Workload,
    files: Sequence[SessionFile],
    observation_ids: Sequence[int],
    *,
    graph: bool,
    interesting: bool,
) -> AttributionResponse:
    origins = {file.path: file.origins for file in files}
    cited = [(item, _source(item, origins.get(item.file, ()))) for item in diagnosis.evidence]
    symptoms = defaultdict(list)
    for item, source in sorted(cited, key=lambda c: (c[1].observation_id, c[1].pos or 0, c[1].rule, c[1].line)):
        for site in _sites(item, source, diagnosis):
            if interesting or site.status == "bad":
                symptoms[item.symptom].append(site)
    outcome_class = classify(diagnosis, workload)
    roots = (RootSymptom(i.symptom, source, _catalog_id(i)) for i, source in cited if i.role is EvidenceRole.ROOT)
    verdict = AttributionVerdict(
        **{name: getattr(outcome_class, name) for name in outcome_class.__struct_fields__},
        detail=detail_of(diagnosis),
        root_symptom=next(roots, None),
        decision_graph=_graph(cited, diagnosis, outcome_class) if graph else UNSET,
    )
    return AttributionResponse(verdict, dict(sorted(symptoms.items())), sorted(observation_ids))


def classify(diagnosis: DiagnosisResult, workload: Workload) -> ProtocolOutcome:
    if failure := _FAILURES.get(diagnosis.sub_domain):
        return failure
    if diagnosis.outcome is Outcome.CANCELLED:
        by = workload.cancelled_by or workload.status.partition(" by ")[2]
        return _BY_OPERATOR if by.strip() in _OPERATORS else _BY_USER
    by_outcome = {Outcome.COMPLETED: _PASS, Outcome.PREEMPTED: _BY_OPERATOR, Outcome.TIMEOUT: _EXPECTED}
    return by_outcome.get(diagnosis.outcome, _UNKNOWN)


def detail_of(diagnosis: DiagnosisResult) -> str:
    if diagnosis.sub_domain is SubDomain.STORAGE:
        return "Known HW Cause - Storage"
    if diagnosis.sub_domain not in (SubDomain.HARDWARE, SubDomain.NETWORK):
        return "Not Applicable"
    shared = diagnosis.component or (len(diagnosis.nodes) > 1 and not diagnosis.suspect_nodes)
    on_one_node = diagnosis.sub_domain is SubDomain.HARDWARE and not shared
    return "Known HW Cause - Node" if on_one_node else "Known HW Cause - Fabric"


def _source(item: Citation, origins: Sequence[EntryOrigin | None]) -> ObservationSource:
    origin = _origin(item, origins)
    if origin is None:
        return ObservationSource(RECORD_ID, EntrySource.SLURM_INFO, None, item.text, item.rule, item.time)
    line = item.text if len(origin.entry.text) > MAX_LINE_LENGTH else sanitize(origin.entry.text)
    return ObservationSource(origin.observation_id, origin.source, origin.entry.position, line, item.rule, item.time)


def _origin(item: Citation, origins: Sequence[EntryOrigin | None]) -> EntryOrigin | None:
    known = [origin for origin in origins[:2] if origin]
    if known and known[0].source in METRIC_SOURCES:
        name, time = item.text.partition("{")[0], item.time.timestamp() if item.time else 0
        alike = [one for one in origins if one and one.entry.node == item.node and name in one.entry.text]
        return min(alike, key=lambda one: abs((one.entry.nanoseconds or 0) / 1e9 - time), default=None)
    return origins[item.line - 1] if item.line and item.line <= len(origins) else next(iter(known), None)


def _sites(item: Citation, source: ObservationSource, diagnosis: DiagnosisResult) -> Iterator[ResourcelessSource]:
    """Clients drain the nodes marked "bad", so a node that only complained, or ran a user's bug, is never marked so."""
    is_root = item.role is EvidenceRole.ROOT
    if is_root and diagnosis.sub_domain in INFRASTRUCTURE and not item.node and diagnosis.suspect_nodes:
        yield from (NodeSource("bad", source, node) for node in diagnosis.nodes if node in diagnosis.suspect_nodes)
    if item.node and item.node in diagnosis.suspect_nodes and (is_root or item.kind == "fault"):
        yield NodeSource("bad" if item.role is not EvidenceRole.CONTEXT else "interesting", source, item.node)
        return
    if item.role is not EvidenceRole.CONTEXT:
        yield ResourcelessSource("bad", source)
    if item.node:
        yield NodeSource("interesting", source, item.node)
    elif item.role is EvidenceRole.CONTEXT:
        yield ResourcelessSource("interesting", source)


def _catalog_id(item: Citation) -> str | None:
    family, _, code = item.symptom.partition(".")
    code = code.partition(".")[0]
    return f"xid-{code}" if family == "xid" and code.isdecimal() else None


def _graph(
    cited: Sequence[tuple[Citation, ObservationSource]], diagnosis: DiagnosisResult, outcome_class: ProtocolOutcome
) -> DecisionGraph:
    stages = {
        EvidenceRole.ROOT: ("EXTRACTION", "CREATED"),
        EvidenceRole.SYMPTOM: ("CASCADE_PRUNE", "PRUNED"),
        EvidenceRole.CONTEXT: ("FILTER", "REMOVED"),
    }
    outcome = GraphNode(
        node_id="outcome",
        symptom=outcome_class.attribution_outcome,
        node_type="OUTCOME",
        action="MATCHED",
        reason=diagnosis.summary,
    )
    graph = DecisionGraph([outcome], [])
    for index, (item, source) in enumerate(cited):
        graph.nodes.append(
            GraphNode(
                node_id=str(index),
                symptom=item.symptom,
                hostname=item.node,
                rule_name=item.rule,
                node_type=stages[item.role][0],
                action=stages[item.role][1],
                reason=item.reason,
                datum=source.line,
                timestamp=item.time,
                obs_source=source.source,
                line_num=source.pos,
            )
        )
        if item.role is EvidenceRole.ROOT:
            graph.edges.append(GraphEdge(str(index), outcome.node_id, "decides"))
        elif item.explained_by is not None:
            graph.edges.append(GraphEdge(str(item.explained_by), str(index), "explains"))
    return graph
