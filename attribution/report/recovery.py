"""How to get the job going again: whether to retry, without which nodes, and from which checkpoint."""

from collections.abc import Sequence

from attribution.choose.judgement import Judgement
from attribution.diagnosis import Recovery, ResumePoint
from attribution.enums import INFRASTRUCTURE, Outcome, SubDomain
from attribution.events import Event
from attribution.evidence import ProgressKind
from attribution.masking import mask_secrets, printable
from attribution.report.blame import Blame
from attribution.rule_schema import Retry, Symptom, Trait
from attribution.scope.attempt_scope import AttemptScope
from attribution.story.training import JUMPED, NOT_FINITE, LoggedCheckpoint, TrainingProblem

# A storm repeats itself, so its first lines show the framework as well as all would.
_MAX_LINES_READ = 300


def recovery_of(
    judgement: Judgement, blame: Blame, checkpoints: Sequence[LoggedCheckpoint], scope: AttemptScope
) -> Recovery:
    resume_from = _resume_point(judgement, checkpoints, scope)
    return Recovery(retry=_retry(judgement, resume_from, scope), exclude=blame.suspects, resume_from=resume_from)


def retry_after(symptom: Symptom) -> Retry:
    if symptom.retry:
        return symptom.retry
    if symptom.sub_domain in INFRASTRUCTURE or symptom.sub_domain is SubDomain.SCHEDULER:
        return Retry.YES
    return Retry.NO if symptom.sub_domain is SubDomain.APPLICATION else Retry.UNKNOWN


def _retry(judgement: Judgement, resume_from: ResumePoint | None, scope: AttemptScope) -> bool | None:
    roots, outcome = judgement.choice.roots, judgement.outcome
    if any(problem.finding == NOT_FINITE for problem, _ in judgement.training_problems):
        return False  # the newest checkpoints are spoiled, and an unchanged job would load them
    if not roots:
        return False if outcome is Outcome.COMPLETED else None
    answers = {retry_after(root.symptom) for root in roots}
    if len(answers) > 1 or Retry.UNKNOWN in answers:
        return None
    if roots[0].symptom.outcome is Outcome.TIMEOUT and not resume_from:
        return None  # it may start afresh and run out of time again
    return Retry.YES in answers


def _resume_point(
    judgement: Judgement, checkpoints: Sequence[LoggedCheckpoint], scope: AttemptScope
) -> ResumePoint | None:
    roots = judgement.choice.roots
    # A jump in the loss may be intended, as when the data changes, so it counts only if the job has no other reason to
    # restart.
    problems = [
        problem
        for problem, _ in judgement.training_problems
        if problem.finding == NOT_FINITE or (problem.finding == JUMPED and not roots)
    ]
    if judgement.outcome is Outcome.COMPLETED and not problems:
        return None
    sound = [
        save
        for save in checkpoints
        if all(_is_before(save, problem) for problem in problems)
        and all(_is_uncorrupted(save, root) for root in roots[:1])
    ]
    loaded = [point.point for _, point in scope.progress.of_kind(ProgressKind.LOADED) if point.point.step is not None]
    last = sound[-1] if sound else loaded[-1] if loaded else None
    if last is None or (last.step is None and last.path is None):
        return None
    return ResumePoint(last.step, last.path and mask_secrets(printable(last.path)))


def _is_before(save: LoggedCheckpoint, problem: TrainingProblem) -> bool:
    if save.step is not None and problem.good_step is not None:
        return save.step <= problem.good_step
    return save.file == problem.file and save.line < problem.first.point.line


def _is_uncorrupted(save: LoggedCheckpoint, root: Event) -> bool:
    """Whether the checkpoint was written before the root began to corrupt results."""
    if not root.has(Trait.CORRUPTS) or root.symptom.finding == NOT_FINITE:
        return True
    iteration = root.details.get("iteration", "")
    if iteration.isdigit() and save.step is not None:
        return save.step < int(iteration)
    return save.time is not None and root.time is not None and save.time < root.earliest and not root.in_job


def framework_advice(scope: AttemptScope) -> dict[str, str]:
    """Advice for the job's framework, keyed by its placeholder in symptoms' actions. The first framework found wins."""
    lines = [line for item in scope.outputs for line in item.scan.matches[:_MAX_LINES_READ]]
    text = " ".join(
        [
            *(f"{line.text} {line.frame}" for line in lines),
            *(trace.source for item in scope.evidence for trace in item.scan.traces[:1]),
        ]
    )
    return next(
        (item.advice for item in scope.rules.lexicon.frameworks if any(sign in text for sign in item.signs)), {}
    )
