"""Evidence in, diagnosis out. The same evidence and rules give the same answer, in whatever order they come."""

from collections.abc import Sequence
from datetime import tzinfo

from attribution.attempt import Attempt
from attribution.diagnosis import Diagnosis
from attribution.evidence import Evidence
from attribution.filter.corruption import place_corruption
from attribution.filter.decoders.stacks import decode_stacks
from attribution.filter.decoders.xid import decode_xids
from attribution.refine.judging import judge
from attribution.report.reporting import report
from attribution.ruleset import RuleSet
from attribution.running import Observation
from attribution.scope.scoping import scope_attempt
from attribution.topology import Component


def diagnose(
    attempt: Attempt,
    evidence: Sequence[Evidence],
    rules: RuleSet,
    *,
    zone: tzinfo,
    components: Sequence[Component] = (),
    observation: Observation | None = None,
) -> Diagnosis:
    """`evidence` is the attempt's own output and any node evidence. `zone` is that of times which name none."""
    scope, events = scope_attempt(attempt, evidence, rules, zone, components, observation)
    return report(judge(place_corruption(decode_stacks(decode_xids(events, rules), rules), scope), scope), scope)
