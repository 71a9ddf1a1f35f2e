"""The last stage: one root, or ambiguous, or unattributed."""

from collections.abc import Iterator, Sequence
from math import inf, isfinite
from typing import NamedTuple

from attribution.choose.judging import Judgement
from attribution.choose.probed import notes_on_corruption
from attribution.diagnosis import Alternative, Citation, Coverage, Diagnosis, Milestone, TrainingFinding
from attribution.events import Event
from attribution.evidence import MarkKind
from attribution.report import wording
from attribution.report.blame import Blame, assign_blame
from attribution.report.coverage import coverage_of, notes_on
from attribution.report.recovery import recovery_of
from attribution.report.trail import cite, moment, shown
from attribution.scope.scoping import Scope
from attribution.story.checkpoints import Checkpoint, whole_checkpoints
from attribution.story.outcome import completion_is_stated, ended_unexplained
from attribution.symptoms import Trait, fill
from attribution.words import Confidence, Outcome, SubDomain

MOST_MILESTONES = 200
_LOWER = {Confidence.HIGH: Confidence.MEDIUM, Confidence.MEDIUM: Confidence.LOW, Confidence.LOW: Confidence.LOW}


class _Verdict(NamedTuple):
    sub_domain: SubDomain
    cause: str
    confidence: Confidence
    words: wording.Wording
    alternatives: Sequence[Alternative] = ()


def report(judgement: Judgement, scope: Scope) -> Diagnosis:
    blame, coverage = assign_blame(judgement, scope), coverage_of(scope)
    trail, candidates = cite(judgement, scope)
    checkpoints = whole_checkpoints(scope.progress, completed=judgement.outcome is Outcome.COMPLETED)
    dumped = judgement.dumped
    verdict = _verdict(judgement, blame, trail, coverage, scope)
    words = wording.with_findings(wording.with_slowdown(verdict.words, judgement), judgement)
    roots = judgement.choice.roots
    return Diagnosis(
        job=scope.attempt.job,
        attempt=scope.attempt.number,
        outcome=judgement.outcome,
        sub_domain=verdict.sub_domain,
        cause=verdict.cause,
        confidence=verdict.confidence,
        summary=shown(words.summary),
        action=shown(words.action),
        nodes=blame.nodes,
        ranks=blame.ranks,
        component=blame.component,
        suspect_nodes=blame.suspects,
        slow_ranks=dumped.slow_ranks,
        alternatives=tuple(verdict.alternatives),
        evidence=trail,
        coverage=(*coverage, *dumped.coverage),
        notes=(*notes_on(scope), *dumped.notes, *map(shown, notes_on_corruption(dumped.alarms, roots))),
        milestones=_milestones(checkpoints, scope),
        fault_time=moment(_fault_time(judgement), scope) if verdict.sub_domain is not SubDomain.NONE else None,
        fingerprint=shown(roots[0].fingerprint) if roots else "",
        rank_picture=dumped.picture,
        candidates=candidates,
        findings=tuple(_findings(judgement, scope)),
        recovery=recovery_of(judgement, blame, checkpoints, scope),
        ruleset=scope.rules.hash,
    )


def _verdict(
    judgement: Judgement, blame: Blame, trail: Sequence[Citation], coverage: Sequence[Coverage], scope: Scope
) -> _Verdict:
    roots = judgement.choice.roots
    if not roots and ended_unexplained(judgement.outcome, scope.attempt):
        return _Verdict(SubDomain.UNATTRIBUTED, "unknown", Confidence.LOW, wording.of_unknown_end(blame, scope))
    if not roots and judgement.outcome in (Outcome.COMPLETED, Outcome.RUNNING, Outcome.UNKNOWN):
        stated = judgement.outcome is Outcome.COMPLETED and completion_is_stated(scope)
        sure = Confidence.HIGH if stated else Confidence.MEDIUM
        return _Verdict(SubDomain.NONE, "none", sure, wording.of_no_failure(judgement.outcome, blame))
    if not roots:
        cause = "hang" if judgement.stop.timed_out else "unknown"
        return _Verdict(
            SubDomain.UNATTRIBUTED, cause, Confidence.LOW, wording.of_no_root(judgement, blame, coverage, scope)
        )
    if len({root.symptom.sub_domain for root in roots}) > 1:
        return _several_causes(roots, blame, scope)
    symptom = roots[0].symptom
    values = wording.values_for(roots[0], blame, scope)
    return _Verdict(
        symptom.sub_domain,
        symptom.cause_name,
        _confidence(judgement, blame, scope),
        wording.of_root(judgement, blame, trail, scope),
        [
            Alternative(sub_domain=a.sub_domain, title=a.title, check=fill(a.check, values))
            for a in symptom.alternatives
        ],
    )


def _confidence(judgement: Judgement, blame: Blame, scope: Scope) -> Confidence:
    symptom = judgement.choice.roots[0].symptom
    if symptom.sub_domain is SubDomain.AMBIGUOUS:
        return Confidence.LOW
    unnamed_part = blame.shared and not blame.component
    unsure = judgement.choice.doubtful or unnamed_part or wording.may_have_hung(judgement, scope)
    return _LOWER[symptom.confidence] if unsure else symptom.confidence


def _several_causes(roots: Sequence[Event], blame: Blame, scope: Scope) -> _Verdict:
    alternatives = list(_alternatives(roots, scope))
    summary = "More than one fault could have ended the job, and the evidence does not show which came first: "
    action = "Check each: the alternatives say how." + wording.also_suspect(blame, blame.struck)
    words = wording.Wording(summary + "; ".join(one.title for one in alternatives) + ".", action)
    return _Verdict(SubDomain.AMBIGUOUS, "several_causes", Confidence.LOW, words, alternatives)


def _alternatives(roots: Sequence[Event], scope: Scope) -> Iterator[Alternative]:
    for sub_domain in dict.fromkeys(root.symptom.sub_domain for root in roots):
        alike = [root for root in roots if root.symptom.sub_domain is sub_domain]
        nodes = tuple(sorted({node for root in alike for node in root.nodes}))
        values = wording.values_for(alike[0], Blame(struck=nodes, ranks=tuple(sorted(alike[0].ranks))), scope)
        test = fill("It is the cause if the ranks on {node|its node} were the first to stop. ", values)
        yield Alternative(
            sub_domain=sub_domain,
            title=wording.headline(alike[0], values),
            check=test + fill(alike[0].symptom.action, values),
            nodes=nodes,
        )


def _fault_time(judgement: Judgement) -> float | None:
    root, stop = next(iter(judgement.choice.roots), None), judgement.stop
    if root and root.has(Trait.HANG) and stop.stall:
        return stop.alive_at
    inferred = root is not None and root.has(Trait.HANG)
    if root and root.time is not None and not root.symptom.reported_late and not inferred:
        return root.time
    return next(filter(isfinite, [min(root.latest if root else inf, stop.likely_at), stop.alive_at]), None)


def _findings(judgement: Judgement, scope: Scope) -> Iterator[TrainingFinding]:
    for onset, event in judgement.troubles:
        summary = shown(wording.headline(event, event.details)) + "."
        yield TrainingFinding(kind=onset.finding, summary=summary, step=onset.step, time=moment(event.time, scope))


def _milestones(checkpoints: Sequence[Checkpoint], scope: Scope) -> tuple[Milestone, ...]:
    progress = scope.progress
    kinds = (MarkKind.STARTED, MarkKind.LOADED, MarkKind.SAVING, MarkKind.STAGED, MarkKind.FINISHED)
    points = [(one.time, one.mark.line, kind, one.mark.step) for kind in kinds for _, one in progress.of_kind(kind)]
    points = sorted(points, key=lambda point: point[1])[-MOST_MILESTONES:]
    points += [(save.time, save.line, MarkKind.SAVED, save.step) for save in checkpoints[-MOST_MILESTONES:]]
    steps = progress.counter.steps if progress.counter else []
    points += [(one.time, one.mark.line, MarkKind.STEP, one.mark.step) for one in (*steps[:1], *steps[1:][-1:])]
    timed = all(time is not None for time, *_ in points)
    points.sort(key=lambda point: ((point[0] or 0) if timed else 0, point[1]))
    milestones = (Milestone(kind.value, moment(time, scope), step) for time, _, kind, step in reversed(points))
    return tuple(dict.fromkeys(milestones))[::-1]
