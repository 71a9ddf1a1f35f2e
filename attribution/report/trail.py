"""The evidence trail, in which every event has a role and a reason, and the candidates for the root."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from functools import lru_cache
from math import isfinite

from attribution.choose.judgement import Judgement
from attribution.choose.scoring import Feature, ScoredEvent, points_for
from attribution.diagnosis import Candidate, Citation
from attribution.enums import EvidenceRole
from attribution.events import Event, precedes
from attribution.hostlist import fold_hosts, fold_numbers
from attribution.masking import sanitize
from attribution.rule_schema import SymptomKind
from attribution.scope.attempt_scope import AttemptScope
from attribution.titles import title_at

MAX_CANDIDATES = 6
ERROR_KINDS = (SymptomKind.FAULT, SymptomKind.VICTIM)

_EARLIEST = "This is the earliest error that the job did not recover from"
_REASONS_FOR = {
    Feature.DIFFERS: "These ranks behaved differently from all the others.",
    Feature.WORK_WENT_ON: "This is the job's last exception. The steps printed after it may be delayed output.",
    Feature.FATAL: _EARLIEST,
    Feature.GRAVE: _EARLIEST,
    Feature.CORRUPTION: "The probe found this by comparing the results of the ranks.",
    Feature.ORDER_TO_STOP: "The job showed no sign of trouble before it was stopped.",
    Feature.SECOND_SOURCE: "The node logged this fault, and the job's own errors point to the same node.",
    Feature.AT_THE_STOP: "This is the only fault logged at the time when the job stopped.",
    Feature.ERROR: "The job did no more work after this error, and no other error explains the failure better.",
    Feature.NODE_FAULT: "This is the only fault in the evidence that could have ended the job.",
    Feature.INFERRED: "No log line states the cause. This is inferred from what the ranks did, or stopped doing.",
    Feature.LEAD: "This error may be unrelated, but the evidence has no better explanation.",
}
_OFTEN_SURVIVED = "Jobs often keep running after this kind of error."
_REASONS_AGAINST = {
    Feature.RULED_OUT: "Nothing shows that the job failed at that point.",
    Feature.WORK_WENT_ON: "The job kept working after this error.",
    Feature.UNCONNECTED: "Nothing links this error to the time when the job stopped.",
    Feature.PRECEDED: "Another fault happened earlier.",
    Feature.UNDATED: "This line has no date, so it may be months old.",
    Feature.ERROR: _OFTEN_SURVIVED,
    Feature.NODE_FAULT: _OFTEN_SURVIVED,
    Feature.LEAD: "This error did not stop the process that printed it.",
    Feature.VAGUE: "This error is often only a side effect of another fault.",
    Feature.INFERRED: "This shows where the job hung, but not why.",
    Feature.ORDER_TO_STOP: "The job was already in trouble when it was told to stop.",
    Feature.GRAVE: "Nothing shows that this error stopped the process that printed it.",
}
_SAME_FAULT = "This is counted as part of the same fault."

# Beyond these numbers, similar events are cited once, with their count, nodes and ranks.
MAX_NODES_APART = 8
MAX_WORDINGS = 12

_WITHOUT_CAUSE = {
    SymptomKind.VICTIM: "This error only reports that something else had failed.",
    SymptomKind.TEARDOWN: "This was printed while the job was shutting down.",
    SymptomKind.ENDING: "The job had already stopped working when this ended it.",
}
_Key = tuple[EvidenceRole, str | None, str, str, str | None]
# In a storm the same thousands of ranks say one thing after another.
_folded_hosts, _folded_numbers = lru_cache(maxsize=4)(fold_hosts), lru_cache(maxsize=4)(fold_numbers)


def to_datetime(seconds: float | None, scope: AttemptScope) -> datetime | None:
    known = seconds is not None and isfinite(seconds) and scope.clock.knows_year and 0 <= seconds < 2**35
    return datetime.fromtimestamp(round(seconds or 0, 3), UTC) if known else None


def build_trail(judgement: Judgement, scope: AttemptScope) -> tuple[tuple[Citation, ...], tuple[Candidate, ...]]:
    """Return the trail, with repeats folded, and the candidates for its root."""
    if not judgement.events:
        return (), ()
    groups = _fold(judgement)
    index = {event: number for number, (_, group) in enumerate(groups) for event in group}
    trail = tuple(_citation(role, group, index, judgement, scope) for role, group in groups)
    return trail, _candidates(judgement, index)


def _why_root_won(root: Event, judgement: Judgement) -> str:
    if any(one.event is root and Feature.ROUTINE in one.features for one in judgement.choice.ranking[:MAX_CANDIDATES]):
        return f"Jobs seldom survive this error, and no other explains the failure better. {judgement.routine_reason}"
    roots, best = judgement.choice.roots, judgement.choice.ranking[0]
    if len({one.symptom.sub_domain for one in roots}) > 1:
        return "This could have ended the job, but another fault fits the evidence equally well."
    if root is not roots[0]:
        return _SAME_FAULT
    if (reason := _first_reason(_REASONS_FOR, best)) != _EARLIEST:
        return reason
    not_symptoms = {*roots, *judgement.error_parts, *judgement.demotions}
    errors = [event for event in judgement.events if event.symptom.kind in ERROR_KINDS and event not in not_symptoms]
    if root.symptom.reported_late or Feature.PRECEDED in best.features or any(precedes(one, root) for one in errors):
        reason = "No other error accounts for this fault"  # it may have been logged after its effects
    count = sum(member.count for error in errors for member in error.members)
    explained = "the other error" if count == 1 else f"the other {count:,} errors"
    return f"{reason}, and it explains {explained}." if count else f"{reason}."


def _candidates(judgement: Judgement, index: Mapping[Event, int]) -> tuple[Candidate, ...]:
    """At most one candidate for each item of the trail, and only the first root of each sub-domain.

    `index` gives each event's position in the trail.
    """
    choice, roots = judgement.choice, set(judgement.choice.roots)
    items: dict[int, ScoredEvent] = {}
    for scored in (other for other in choice.ranking if other.event in index):
        similar = scored.event in roots and any(
            other.event in roots and other.event.symptom.sub_domain is scored.event.symptom.sub_domain
            for other in items.values()
        )
        if not similar and Feature.RULED_OUT not in scored.features:
            items.setdefault(index[scored.event], scored)
        if len(items) == MAX_CANDIDATES:
            break
    return tuple(
        Candidate(
            symptom=scored.event.symptom.id,
            title=scored.event.symptom.title,
            sub_domain=scored.event.symptom.sub_domain,
            score=scored.score,
            features={feature.value: points_for(feature) for feature in Feature if feature in scored.features},
            reason=_why_root_won(judgement.choice.roots[0], judgement)
            if scored.event in roots
            else _why_it_lost(scored, judgement),
            evidence=place,
        )
        for place, scored in items.items()
    )


def _why_it_lost(scored: ScoredEvent, judgement: Judgement) -> str:
    return judgement.routine_reason if Feature.ROUTINE in scored.features else _first_reason(_REASONS_AGAINST, scored)


def _first_reason(reasons: Mapping[Feature, str], scored: ScoredEvent) -> str:
    found = (text for feature, text in reasons.items() if feature in scored.features)
    return next(found, "The evidence for another cause is stronger.")


def _fold(judgement: Judgement) -> list[tuple[EvidenceRole, list[Event]]]:
    roots = dict.fromkeys(
        [*judgement.choice.roots[:1], *judgement.error_parts, *judgement.choice.roots, *judgement.signs]
    )
    others = [event for event in judgement.events if event not in roots]
    ordered = [(EvidenceRole.ROOT, event) for event in roots]
    ordered += [(EvidenceRole.SYMPTOM, event) for event in others if event not in judgement.demotions]
    context = [event for event in others if event in judgement.demotions]
    ordered += [(EvidenceRole.CONTEXT, event) for event in sorted(context, key=lambda event: not event.is_fault)]
    similar: dict[_Key, list[Event]] = defaultdict(list)
    wordings: Counter[tuple[EvidenceRole, str]] = Counter()
    for role, event in ordered:
        demotion = judgement.demotions.get(event) if role is EvidenceRole.CONTEXT else None
        key: _Key = (role, demotion and demotion.filter, event.symptom.title, event.source, event.fingerprint)
        if role is EvidenceRole.ROOT or event.symptom.kind is SymptomKind.VICTIM:
            key = (*key[:3], event.match.rule, key[4])
        if key not in similar:
            wordings[role, event.symptom.id] += 1
            key = key if wordings[role, event.symptom.id] <= MAX_WORDINGS else (*key[:4], None)
        similar[key].append(event)
    groups = []
    for (role, *_), events in similar.items():
        by_node = defaultdict(list)
        for event in events:
            by_node[event.node if event.on_node and event.is_fault else None].append(event)
        groups += [(role, group) for group in (by_node.values() if len(by_node) <= MAX_NODES_APART else [events])]
    return groups


def _citation(
    role: EvidenceRole, group: Sequence[Event], index: dict[Event, int], judgement: Judgement, scope: AttemptScope
) -> Citation:
    first = group[0]
    cause = judgement.causes.get(first) if role is not EvidenceRole.ROOT else None
    demotion = judgement.demotions.get(first) if role is EvidenceRole.CONTEXT else None
    return Citation(
        role=role,
        symptom=first.symptom.id,
        title=first.symptom.title,
        kind=first.symptom.kind.value,
        rule=first.match.rule,
        reason=demotion.reason if demotion else _reason(role, first, judgement),
        file=first.file,
        line=first.match.line,
        text=sanitize(first.match.text).strip(),
        time=to_datetime(first.time, scope),
        earliest=to_datetime(first.earliest, scope),
        latest=to_datetime(first.latest, scope),
        node=first.node,
        rank=first.rank,
        device=first.details.get("device"),
        count=sum(member.count for event in group for member in event.members),
        nodes=_folded_hosts(frozenset[str]().union(*(event.nodes for event in group))),
        ranks=_folded_numbers(frozenset[int]().union(*(event.ranks for event in group))),
        # Folding can put a cause in a later item than its effect, or in the same one.
        explained_by=_earlier_item(cause, index[first], index, judgement),
        demoted_by=demotion.filter.value if demotion else None,
    )


def _earlier_item(cause: Event | None, own: int, index: dict[Event, int], judgement: Judgement) -> int | None:
    while cause is not None and index[cause] >= own:
        cause = judgement.causes.get(cause)
    return None if cause is None else index[cause]


def _reason(role: EvidenceRole, event: Event, judgement: Judgement) -> str:
    cause = judgement.causes.get(event)
    if event in judgement.signs:
        return "No log line shows a cause. This line looks the most like an error."
    if role is EvidenceRole.ROOT:
        return "This is part of the same error." if event in judgement.error_parts else _why_root_won(event, judgement)
    if cause is None or event.symptom.kind in (SymptomKind.TEARDOWN, SymptomKind.ENDING):
        was_ordered = cause is not None and cause.symptom.kind is SymptomKind.ENDING
        return "This is a result of the job being told to stop." if was_ordered else _WITHOUT_CAUSE[event.symptom.kind]
    where = cause.node if cause.node and cause.symptom.kind is not SymptomKind.ENDING else ""
    if cause.symptom.title == event.symptom.title and cause.node == event.node:
        return "This is another report of the same fault."
    return f"This is a result of “{title_at(cause.symptom.title, where)}”."
