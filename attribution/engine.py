"""Evidence in, diagnosis out. The same evidence and rules give the same answer, in whatever order they come."""

from collections.abc import Sequence
from datetime import tzinfo

from msgspec import structs

from attribution.attempt import Attempt
from attribution.choose.judgement import Judgement, judge
from attribution.classify.corruption import place_corruption
from attribution.classify.stacks import decode_stacks
from attribution.classify.unknown import classify_unknown
from attribution.classify.xid import decode_xids
from attribution.clock_errors import ClockErrors, allowing_for_clocks
from attribution.diagnosis import Diagnosis
from attribution.evidence import Evidence
from attribution.report.coverage import notes_on_spread
from attribution.ruleset import RuleSet
from attribution.running import Observation
from attribution.scope.places import Places
from attribution.scope.scoping import Scope, scope_attempt
from attribution.story.errors import with_gravity
from attribution.topology import Topology
from attribution.words import Outcome

NO_TOPOLOGY = Topology()

_of_completed: dict[tuple[str, bool], Diagnosis] = {}


def diagnose(
    attempt: Attempt,
    evidence: Sequence[Evidence],
    rules: RuleSet,
    *,
    zone: tzinfo,
    topology: Topology = NO_TOPOLOGY,
    observation: Observation | None = None,
) -> Diagnosis:
    """`evidence` is the attempt's own output and any node evidence. `zone` is that of times which name none."""
    if evidence or observation or not _completed_throughout(attempt):
        return _through_the_stages(attempt, evidence, rules, zone, topology, observation)
    # Nine attempts in ten are such a record alone, and their diagnoses differ only in these fields.
    if (key := (rules.hash, bool(topology))) not in _of_completed:
        record = Attempt("", attempt.outcome, attempt.state)
        _of_completed[key] = _through_the_stages(record, (), rules, zone, topology, None)
    notes = tuple(notes_on_spread(Places(attempt, ()), topology)) if topology and len(attempt.nodes) > 1 else ()
    return structs.replace(_of_completed[key], job=attempt.job, attempt=attempt.number, notes=notes)


def _completed_throughout(attempt: Attempt) -> bool:
    steps_completed = all(step.state == "COMPLETED" for step in attempt.steps) and not attempt.hides_a_failed_step
    return attempt.state == "COMPLETED" and attempt.outcome is Outcome.COMPLETED and steps_completed


def _through_the_stages(
    attempt: Attempt,
    evidence: Sequence[Evidence],
    rules: RuleSet,
    zone: tzinfo,
    topology: Topology,
    observation: Observation | None,
) -> Diagnosis:
    def judge_with(clock_errors: ClockErrors) -> tuple[Judgement, Scope]:
        scope, events = scope_attempt(attempt, evidence, rules, zone, topology, observation, clock_errors)
        if events:
            decoded = place_corruption(decode_stacks(decode_xids(events, rules), rules), scope)
            events = with_gravity(classify_unknown(decoded, rules), scope)
        return judge(events, scope), scope

    return allowing_for_clocks(judge_with)
