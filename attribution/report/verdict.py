"""The last stage: the diagnosis, with one root or as ambiguous or unattributed, and its summary and action."""

from collections.abc import Iterator, Sequence
from math import inf, isfinite
from typing import NamedTuple

from attribution.choose.dumps import notes_on_corruption
from attribution.choose.judgement import Judgement
from attribution.diagnosis import (
    PRESENT,
    Alternative,
    Citation,
    DiagnosisResult,
    EvidenceCoverage,
    Milestone,
    TrainingFinding,
)
from attribution.enums import Confidence, EvidenceRole, EvidenceSource, Outcome, SubDomain
from attribution.events import Event
from attribution.evidence import ProgressKind
from attribution.hostlist import fold_hosts, fold_numbers
from attribution.masking import sanitize
from attribution.report.blame import Blame, assign_blame
from attribution.report.coverage import coverage_of, notes_on
from attribution.report.recovery import framework_advice, recovery_of
from attribution.report.slowdown import slowdown_of
from attribution.report.trail import ERROR_KINDS, build_trail, to_datetime
from attribution.rule_schema import SymptomKind, Trait, fill_template
from attribution.scope.attempt_scope import AttemptScope
from attribution.story.outcome import completion_is_stated, ended_unexplained
from attribution.story.training import LoggedCheckpoint, complete_checkpoints
from attribution.times import format_duration

MAX_VALUE_LENGTH = 240
NOTHING_WRONG, NEEDS_NOTHING = "The evidence shows nothing wrong.", "No action is needed for this job."
_ENDED = {
    Outcome.TIMEOUT: "it reached its time limit",
    Outcome.CANCELLED: "it was cancelled",
    Outcome.PREEMPTED: "it was preempted",
}
_SOURCES = {
    EvidenceSource.JOB.value: "the job's output",
    EvidenceSource.SYSLOG.value: "the nodes' kernel logs",
    EvidenceSource.METRICS.value: "GPU metrics",
}

MAX_MILESTONES = 200
_LOWER = {Confidence.HIGH: Confidence.MEDIUM, Confidence.MEDIUM: Confidence.LOW, Confidence.LOW: Confidence.LOW}


class Wording(NamedTuple):
    summary: str
    action: str


class _Conclusion(NamedTuple):
    sub_domain: SubDomain
    cause: str
    confidence: Confidence
    words: Wording
    alternatives: Sequence[Alternative] = ()


def report(judgement: Judgement, scope: AttemptScope) -> DiagnosisResult:
    blame, coverage = assign_blame(judgement, scope), coverage_of(scope)
    trail, candidates = build_trail(judgement, scope)
    checkpoints = complete_checkpoints(scope.progress, completed=judgement.outcome is Outcome.COMPLETED)
    dumps = judgement.dumps
    conclusion = _conclude(judgement, blame, trail, coverage, scope)
    words = _with_training_problems(_with_slowdown(conclusion.words, judgement), judgement)
    roots = judgement.choice.roots
    return DiagnosisResult(
        job=scope.attempt.job,
        attempt=scope.attempt.number,
        outcome=judgement.outcome,
        sub_domain=conclusion.sub_domain,
        cause=conclusion.cause,
        confidence=conclusion.confidence,
        summary=sanitize(words.summary),
        action=sanitize(words.action),
        nodes=blame.nodes,
        ranks=blame.ranks,
        component=blame.component,
        suspect_nodes=blame.suspects,
        slow_ranks=dumps.slow_ranks,
        alternatives=tuple(conclusion.alternatives),
        evidence=trail,
        coverage=(*coverage, *dumps.coverage),
        notes=(*notes_on(scope), *dumps.notes, *map(sanitize, notes_on_corruption(dumps.alarms, roots))),
        milestones=_milestones(checkpoints, scope),
        fault_time=to_datetime(_fault_time(judgement), scope) if conclusion.sub_domain is not SubDomain.NONE else None,
        fingerprint=sanitize(roots[0].fingerprint) if roots else "",
        rank_picture=dumps.picture,
        candidates=candidates,
        findings=tuple(_findings(judgement, scope)),
        slowdown=slowdown_of(judgement, scope),
        recovery=recovery_of(judgement, blame, checkpoints, scope),
        ruleset=scope.rules.hash,
    )


def _template_values(root: Event, blame: Blame, scope: AttemptScope) -> dict[str, str]:
    """The values that a symptom's summary and action templates may name."""
    nodes = _list_or_count(fold_hosts(blame.affected_nodes), len(blame.affected_nodes), "nodes")
    ranks = _list_or_count(fold_numbers(blame.ranks), len(blame.ranks), "ranks")
    ranks = ranks if not ranks or ranks.endswith("ranks") else f"rank{'s' * (len(blame.ranks) > 1)} {ranks}"
    if blame.everywhere:
        who, where = "Every rank", "every node"
    elif ranks:
        who, where = (
            " on ".join(filter(None, [ranks[0].upper() + ranks[1:], nodes])),
            f"{nodes} ({ranks})" if nodes else ranks,
        )
    else:
        who, where = f"A process on {nodes}" if nodes else "The program", nodes
    details = {name: _truncate(sanitize(value).strip()) for name, value in root.details.items()}
    if len(blame.affected_nodes) > 1:
        details.pop("device", None)
    if "peer" in details:
        details["peer"] = scope.places.host(details["peer"])
    attempt = scope.attempt
    never_ran = (
        "before it started"
        if attempt.state and not attempt.nodes and not scope.outputs and attempt.start in (None, attempt.end)
        else ""
    )
    by = f"user {attempt.cancelled_by}" if attempt.cancelled_by.isdigit() else attempt.cancelled_by
    return details | framework_advice(scope) | {"who": who, "where": where, "node": nodes, "by": by, "when": never_ran}


def _list_or_count(folded: str, count: int, plural: str) -> str:
    return folded if len(folded) <= 60 else f"{count} {plural}"


def _truncate(text: str) -> str:
    return text if len(text) <= MAX_VALUE_LENGTH else text[: MAX_VALUE_LENGTH - 1] + "…"


def _headline(root: Event, values: dict[str, str]) -> str:
    return fill_template(root.symptom.summary or root.symptom.title + "[[ on {where}]]", values).rstrip(" .")


def _root_wording(judgement: Judgement, blame: Blame, trail: Sequence[Citation], scope: AttemptScope) -> Wording:
    root = judgement.choice.roots[0]
    values = _template_values(root, blame, scope)
    summary, action = _headline(root, values), fill_template(root.symptom.action, values)
    if blame.shared:
        count = len(blame.affected_nodes)
        part = blame.component or "something that they share, such as a switch, a server or power"
        summary = f"{count} nodes ({values['node']}) logged “{root.symptom.title}” at once, which points to {part}"
        action = f"Check {blame.component or 'what these nodes share'} before draining any node. Then resubmit the job."
    sentences = [summary + _aftermath(judgement, trail) + "."]
    if judgement.outcome is Outcome.FAILED and scope.attempt.outcome is Outcome.COMPLETED:
        sentences.append("Slurm says COMPLETED because the script went on after the failure.")
    if _may_have_hung(judgement, scope):
        sentences.append("The job's output has no timestamped steps, so the job may have hung before that.")
    return Wording(" ".join(sentences), action + _other_suspects(blame, blame.affected_nodes))


def _may_have_hung(judgement: Judgement, scope: AttemptScope) -> bool:
    """Whether the time limit is the root only because the output could not have shown a hang."""
    at_limit = judgement.outcome is Outcome.TIMEOUT and judgement.choice.roots[0].symptom.kind is SymptomKind.ENDING
    return at_limit and bool(scope.outputs) and not (scope.progress.steps_are_timed or scope.progress.finished)


def _aftermath(judgement: Judgement, trail: Sequence[Citation]) -> str:
    root, stop = judgement.choice.roots[0], judgement.stop
    if root.symptom.kind is SymptomKind.ENDING or root.has(Trait.HANG):
        return ""
    if stop.stall and not stop.inexact and judgement.outcome in _ENDED:
        return f"; the job then hung for {format_duration(stop.stall)} until {_ENDED[judgement.outcome]}"
    errors = sum(item.count for item in trail if item.role is EvidenceRole.SYMPTOM and item.kind in ERROR_KINDS)
    return f"; {errors:,} other error{'s' * (errors > 1)} followed" if errors else ""


def _other_suspects(blame: Blame, named: Sequence[str]) -> str:
    others = set(blame.suspects) - set(named)
    return f" Separately, {fold_hosts(others)} had a fault that needs an operator." if others else ""


def _no_root_wording(
    judgement: Judgement, blame: Blame, coverage: Sequence[EvidenceCoverage], scope: AttemptScope
) -> Wording:
    waited = judgement.stop.timed_out
    if waited:
        summary = (
            "A hang of unknown cause: ranks timed out waiting for each other, and nothing shows what held them up."
        )
    elif any(error.symptom.kind is SymptomKind.VICTIM for error in judgement.stop.victim_errors):
        summary = "The job failed, and every error in the evidence only says that something else failed first."
    else:
        summary = "The job failed, and nothing in the evidence says why."
    lacking = [_SOURCES[entry.source] for entry in coverage if entry.source in _SOURCES and entry.status != PRESENT]
    action = "Resubmit the job. The evidence points to no node."
    if lacking:
        listed = " and ".join(filter(None, [", ".join(lacking[:-1]), lacking[-1]]))
        action = f"Add {listed} to the evidence, which may show the cause."
    if waited and not judgement.dumps.picture:
        action += fill_template("[[ {trace_hangs}]]", framework_advice(scope))
    return Wording(summary, action + _other_suspects(blame, ()))


def _unknown_end_wording(blame: Blame, scope: AttemptScope) -> Wording:
    if scope.attempt.unrecorded:
        summary = "The job was requeued, and no record shows where it ran before that or how that ended."
        action = "Add the job's earlier attempts to the evidence: `sacct --duplicates` lists them."
    elif scope.attempt.hides_a_failed_step:
        summary = "Slurm says COMPLETED, but one of the job's steps failed, and the record does not list them."
        action = "Add the job's output and its steps to the evidence: `sacct` lists the steps when run without -X."
    else:
        summary = "The job was interrupted and requeued, and nothing in the evidence says why."
        action = "Add the job's output and the nodes' kernel logs to the evidence."
    return Wording(summary, action + _other_suspects(blame, ()))


def _with_slowdown(words: Wording, judgement: Judgement) -> Wording:
    """Add the slowdown. Its advice becomes the action only for a job that needs nothing else."""
    if not (slow := judgement.dumps.slowdown):
        return words
    summary = f"{words.summary} The job was slowed down. {slow.match.text}".removeprefix(f"{NOTHING_WRONG} ")
    advice = fill_template(
        slow.symptom.action, {"node": _list_or_count(fold_hosts(slow.nodes), len(slow.nodes), "nodes")}
    )
    return Wording(summary, words.action.replace(NEEDS_NOTHING, advice))


def _with_training_problems(words: Wording, judgement: Judgement) -> Wording:
    """Add what went wrong with the training itself, unless that is the root."""
    for event in (event for _, event in judgement.training_problems if event not in judgement.choice.roots):
        summary = f"{words.summary} {_headline(event, event.details)}.".removeprefix(f"{NOTHING_WRONG} ")
        words = Wording(
            summary, words.action.replace(NEEDS_NOTHING, fill_template(event.symptom.action, event.details))
        )
    return words


def _no_failure_wording(outcome: Outcome, blame: Blame) -> Wording:
    summary = "The job completed." if outcome is Outcome.COMPLETED else NOTHING_WRONG
    return Wording(summary, NEEDS_NOTHING + _other_suspects(blame, ()))


def _conclude(
    judgement: Judgement,
    blame: Blame,
    trail: Sequence[Citation],
    coverage: Sequence[EvidenceCoverage],
    scope: AttemptScope,
) -> _Conclusion:
    roots = judgement.choice.roots
    if not roots and ended_unexplained(judgement.outcome, scope.attempt):
        return _Conclusion(SubDomain.UNATTRIBUTED, "unknown", Confidence.LOW, _unknown_end_wording(blame, scope))
    if not roots and judgement.outcome in (Outcome.COMPLETED, Outcome.RUNNING, Outcome.UNKNOWN):
        stated = judgement.outcome is Outcome.COMPLETED and completion_is_stated(scope)
        sure = Confidence.HIGH if stated else Confidence.MEDIUM
        return _Conclusion(SubDomain.NONE, "none", sure, _no_failure_wording(judgement.outcome, blame))
    if not roots:
        cause = "hang" if judgement.stop.timed_out else "unknown"
        return _Conclusion(
            SubDomain.UNATTRIBUTED, cause, Confidence.LOW, _no_root_wording(judgement, blame, coverage, scope)
        )
    if len({root.symptom.sub_domain for root in roots}) > 1:
        return _several_causes(roots, blame, scope)
    symptom = roots[0].symptom
    values = _template_values(roots[0], blame, scope)
    return _Conclusion(
        symptom.sub_domain,
        symptom.cause_name,
        _confidence(judgement, blame, scope),
        _root_wording(judgement, blame, trail, scope),
        [
            Alternative(
                sub_domain=alternative.sub_domain,
                title=alternative.title,
                check=fill_template(alternative.check, values),
            )
            for alternative in symptom.alternatives
        ],
    )


def _confidence(judgement: Judgement, blame: Blame, scope: AttemptScope) -> Confidence:
    symptom = judgement.choice.roots[0].symptom
    if symptom.sub_domain is SubDomain.AMBIGUOUS:
        return Confidence.LOW
    unnamed_part = blame.shared and not blame.component
    unsure = judgement.choice.doubtful or unnamed_part or _may_have_hung(judgement, scope)
    return _LOWER[symptom.confidence] if unsure else symptom.confidence


def _several_causes(roots: Sequence[Event], blame: Blame, scope: AttemptScope) -> _Conclusion:
    alternatives = list(_alternatives(roots, scope))
    summary = "More than one fault could have ended the job, and the evidence does not show which came first: "
    action = "Check each of the possible causes, to see which one stopped the job first." + _other_suspects(
        blame, blame.affected_nodes
    )
    words = Wording(summary + "; ".join(alternative.title for alternative in alternatives) + ".", action)
    return _Conclusion(SubDomain.AMBIGUOUS, "several_causes", Confidence.LOW, words, alternatives)


def _alternatives(roots: Sequence[Event], scope: AttemptScope) -> Iterator[Alternative]:
    for sub_domain in dict.fromkeys(root.symptom.sub_domain for root in roots):
        similar = [root for root in roots if root.symptom.sub_domain is sub_domain]
        nodes = tuple(sorted({node for root in similar for node in root.nodes}))
        values = _template_values(similar[0], Blame(affected_nodes=nodes, ranks=tuple(sorted(similar[0].ranks))), scope)
        test = fill_template("This is the cause if the ranks on {node|its node} were the first to stop. ", values)
        yield Alternative(
            sub_domain=sub_domain,
            title=_headline(similar[0], values),
            check=test + fill_template(similar[0].symptom.action, values),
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


def _findings(judgement: Judgement, scope: AttemptScope) -> Iterator[TrainingFinding]:
    for problem, event in judgement.training_problems:
        summary = sanitize(_headline(event, event.details)) + "."
        yield TrainingFinding(
            kind=problem.finding, summary=summary, step=problem.step, time=to_datetime(event.time, scope)
        )


def _milestones(checkpoints: Sequence[LoggedCheckpoint], scope: AttemptScope) -> tuple[Milestone, ...]:
    progress = scope.progress
    kinds = (ProgressKind.STARTED, ProgressKind.LOADED, ProgressKind.SAVING, ProgressKind.STAGED, ProgressKind.FINISHED)
    points = [
        (timed_point.time, timed_point.point.line, kind, timed_point.point.step)
        for kind in kinds
        for _, timed_point in progress.of_kind(kind)
    ]
    points = sorted(points, key=lambda point: point[1])[-MAX_MILESTONES:]
    points += [(save.time, save.line, ProgressKind.SAVED, save.step) for save in checkpoints[-MAX_MILESTONES:]]
    steps = progress.counter.steps if progress.counter else []
    points += [
        (timed_point.time, timed_point.point.line, ProgressKind.STEP, timed_point.point.step)
        for timed_point in (*steps[:1], *steps[1:][-1:])
    ]
    timed = all(time is not None for time, *_ in points)
    points.sort(key=lambda point: ((point[0] or 0) if timed else 0, point[1]))
    milestones = (Milestone(kind.value, to_datetime(time, scope), step) for time, _, kind, step in reversed(points))
    return tuple(dict.fromkeys(milestones))[::-1]
