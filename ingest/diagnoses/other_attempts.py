"""The other attempts on a node, which may account for a fault that the engine would otherwise move to this one."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta

from more_itertools import flatten

from attribution.attempt import AttemptRecord
from attribution.diagnosis import DiagnosisResult
from attribution.engine import MAX_CLOCK_ERROR_SECONDS, may_yield_to_another_attempt
from attribution.enums import INFRASTRUCTURE, SubDomain
from attribution.rule_schema import SymptomKind
from attribution.scope.node_clocks import MAX_FAULT_LEAD_SECONDS, may_have_ended_by_fault
from ingest.attempt_inputs import AttemptInput
from ingest.clusters import node_name, stem_of
from ingest.diagnoses.stale_jobs import diagnose_again
from ingest.models import Attempt, Node


def attempts_on_node(
    cluster_id: int, unsaved: Sequence[AttemptInput], node: str, time: float
) -> Iterator[AttemptRecord]:
    stem, moment, reach = _stem(node), datetime.fromtimestamp(time, UTC), timedelta(seconds=MAX_FAULT_LEAD_SECONDS)
    for record in (one.record for one in unsaved):
        if record.end and abs(record.end - moment) <= reach and stem in map(_stem, record.nodes):
            yield record
    nodes = Node.objects.filter(cluster_id=cluster_id, stem=stem)
    near = Attempt.objects.filter(cluster_id=cluster_id, when__range=(moment - reach, moment + reach), nodes__in=nodes)
    yield from (row.record for row in near.only("record_json"))


def diagnose_rival_attempts(cluster_id: int, answers: Mapping[AttemptInput, DiagnosisResult]) -> None:
    """Once these answers are committed, diagnose again the attempts that may have been given their faults."""
    nodes_by_end = [
        (one.record.end, nodes)
        for one, answer in answers.items()
        if one.record.end and may_have_ended_by_fault(one.record) and (nodes := _logging_nodes(one, answer))
    ]
    if not nodes_by_end:
        return
    ends, reach = [end for end, _ in nodes_by_end], timedelta(seconds=MAX_CLOCK_ERROR_SECONDS)
    stems = set(map(_stem, flatten(nodes for _, nodes in nodes_by_end)))
    rivals = Attempt.objects.filter(
        cluster_id=cluster_id,
        when__range=(min(ends) - reach, max(ends) + reach),
        nodes__in=Node.objects.filter(cluster_id=cluster_id, stem__among=stems),
        sub_domain__in=[*INFRASTRUCTURE, SubDomain.AMBIGUOUS],
    )
    found = rivals.select_related("diagnosis").iterator()
    diagnose_again(
        cluster_id,
        {
            row.parent_job_id
            for row in found
            if row.diagnosis and may_yield_to_another_attempt(row.diagnosis.answer, row.record)
        },
    )


def _logging_nodes(attempt_input: AttemptInput, answer: DiagnosisResult) -> list[str]:
    """The nodes from whose own logs the answer cites a fault."""
    own = {attempt_input.record.file, *(file.path for file, _ in attempt_input.files)}
    return [
        item.node for item in answer.evidence if item.node and item.kind == SymptomKind.FAULT and item.file not in own
    ]


def _stem(host: str) -> str:
    return stem_of(node_name(host))
