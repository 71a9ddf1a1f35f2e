"""A diagnosis's summary and action, in sentences."""

from collections.abc import Sequence
from typing import NamedTuple

from attribution.choose.judging import Judgement
from attribution.diagnosis import PRESENT, Citation, Coverage
from attribution.durations import in_words
from attribution.events import Event
from attribution.hostlist import fold_hosts, fold_numbers
from attribution.report.blame import Blame
from attribution.report.recovery import framework_advice
from attribution.report.trail import shown
from attribution.scope.scoping import Scope
from attribution.symptoms import Kind, Trait, fill
from attribution.words import Outcome, Role, Source

LONGEST_VALUE = 240
NOTHING_WRONG, NEEDS_NOTHING = "The evidence shows nothing wrong.", "The job needs nothing."
_ENDED = {
    Outcome.TIMEOUT: "it reached its time limit",
    Outcome.CANCELLED: "it was cancelled",
    Outcome.PREEMPTED: "it was preempted",
}
_SOURCES = {
    Source.JOB.value: "the job's output",
    Source.SYSLOG.value: "the nodes' kernel logs",
    Source.METRICS.value: "GPU metrics",
}


class Wording(NamedTuple):
    summary: str
    action: str


def values_for(root: Event, blame: Blame, scope: Scope) -> dict[str, str]:
    """What a symptom's templates may name."""
    nodes = _some(fold_hosts(blame.struck), len(blame.struck), "nodes")
    ranks = _some(fold_numbers(blame.ranks), len(blame.ranks), "ranks")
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
    details = {name: _clipped(shown(value).strip()) for name, value in root.details.items()}
    if len(blame.struck) > 1:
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


def _some(folded: str, count: int, plural: str) -> str:
    return folded if len(folded) <= 60 else f"{count} {plural}"


def _clipped(text: str) -> str:
    return text if len(text) <= LONGEST_VALUE else text[: LONGEST_VALUE - 1] + "…"


def headline(root: Event, values: dict[str, str]) -> str:
    return fill(root.symptom.summary or root.symptom.title + "[[ on {where}]]", values).rstrip(" .")


def of_root(judgement: Judgement, blame: Blame, trail: Sequence[Citation], scope: Scope) -> Wording:
    root = judgement.choice.roots[0]
    values = values_for(root, blame, scope)
    summary, action = headline(root, values), fill(root.symptom.action, values)
    if blame.shared:
        count = len(blame.struck)
        part = blame.component or "something that they share, such as a switch, a server or power"
        summary = f"{root.symptom.title} on {count} nodes at once ({values['node']}), which points at {part}"
        action = (
            f"Check {blame.component or 'what these nodes share'} before draining any of them. Then resubmit the job."
        )
    sentences = [summary + _aftermath(judgement, trail) + "."]
    if judgement.outcome is Outcome.FAILED and scope.attempt.outcome is Outcome.COMPLETED:
        sentences.append("Slurm says COMPLETED because the script went on after the failure.")
    if may_have_hung(judgement, scope):
        sentences.append("Its output has no timed steps, so it does not show whether the job was still at work then.")
    return Wording(" ".join(sentences), action + also_suspect(blame, blame.struck))


def may_have_hung(judgement: Judgement, scope: Scope) -> bool:
    """Whether the time limit is the root only because the output could not have shown a hang."""
    at_limit = judgement.outcome is Outcome.TIMEOUT and judgement.choice.roots[0].symptom.kind is Kind.ENDING
    return at_limit and bool(scope.outputs) and not (scope.progress.steps_are_timed or scope.progress.finished)


def _aftermath(judgement: Judgement, trail: Sequence[Citation]) -> str:
    root, stop = judgement.choice.roots[0], judgement.stop
    if root.symptom.kind is Kind.ENDING or root.has(Trait.HANG):
        return ""
    if stop.stall and not stop.inexact and judgement.outcome in _ENDED:
        return f"; the job then hung for {in_words(stop.stall)} until {_ENDED[judgement.outcome]}"
    errors = sum(item.count for item in trail if item.role is Role.SYMPTOM and item.kind in (Kind.FAULT, Kind.VICTIM))
    return f"; {errors:,} other error{'s' * (errors > 1)} followed" if errors else ""


def also_suspect(blame: Blame, told: Sequence[str]) -> str:
    others = set(blame.suspects) - set(told)
    return f" Apart from this, {fold_hosts(others)} had a fault that needs an operator." if others else ""


def of_no_root(judgement: Judgement, blame: Blame, coverage: Sequence[Coverage], scope: Scope) -> Wording:
    waited = judgement.stop.timed_out
    if waited:
        summary = (
            "A hang of unknown cause: ranks timed out waiting for each other, and nothing shows what held them up."
        )
    elif any(complaint.symptom.kind is Kind.VICTIM for complaint in judgement.stop.complaints):
        summary = "The job failed, and every error in the evidence only says that something else failed first."
    else:
        summary = "The job failed, and nothing in the evidence says why."
    lacking = [_SOURCES[c.source] for c in coverage if c.source in _SOURCES and c.status != PRESENT]
    action = "Resubmit the job, and blame no node for it."
    if lacking:
        action = f"Add {' and '.join(filter(None, [', '.join(lacking[:-1]), lacking[-1]]))} to the evidence."
    if waited and not judgement.dumped.picture:
        action += fill("[[ {trace_hangs}]]", framework_advice(scope))
    return Wording(summary, action + also_suspect(blame, ()))


def of_unknown_end(blame: Blame, scope: Scope) -> Wording:
    if scope.attempt.unrecorded:
        summary = "The job was requeued, and no record shows where it ran before that or how that ended."
        action = "Add the job's earlier attempts, which sacct --duplicates lists."
    elif scope.attempt.hides_a_failed_step:
        summary = "Slurm says COMPLETED, but one of the job's steps failed, and the record does not list them."
        action = "Add the job's output, and its steps, which sacct lists without -X."
    else:
        summary = "The job was broken off and requeued, and nothing in the evidence says why."
        action = "Add the job's output and the nodes' kernel logs to the evidence."
    return Wording(summary, action + also_suspect(blame, ()))


def with_slowdown(words: Wording, judgement: Judgement) -> Wording:
    """A job that did not fail needs no other action."""
    if not (slow := judgement.dumped.slowdown):
        return words
    summary = f"{words.summary} The job was slowed down. {slow.sighting.text}".removeprefix(f"{NOTHING_WRONG} ")
    advice = fill(slow.symptom.action, {"node": _some(fold_hosts(slow.nodes), len(slow.nodes), "nodes")})
    return Wording(summary, words.action.replace(NEEDS_NOTHING, advice))


def with_findings(words: Wording, judgement: Judgement) -> Wording:
    """Add what went wrong with the training itself, where that is not the root."""
    for event in (event for _, event in judgement.troubles if event not in judgement.choice.roots):
        summary = f"{words.summary} {headline(event, event.details)}.".removeprefix(f"{NOTHING_WRONG} ")
        words = Wording(summary, words.action.replace(NEEDS_NOTHING, fill(event.symptom.action, event.details)))
    return words


def of_no_failure(outcome: Outcome, blame: Blame) -> Wording:
    summary = "The job completed." if outcome is Outcome.COMPLETED else NOTHING_WRONG
    return Wording(summary, NEEDS_NOTHING + also_suspect(blame, ()))
