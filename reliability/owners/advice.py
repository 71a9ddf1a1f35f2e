"""A verdict in words for the job's owner: whose problem it is, the line that shows it, and what to do."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from django.db.models import QuerySet
from django.utils.text import Truncator
from more_itertools import map_reduce
from msgspec import Struct

from attribution.diagnosis import DiagnosisResult
from attribution.enums import INFRASTRUCTURE, Confidence, EvidenceRole, Outcome
from attribution.hostlist import fold_hosts
from attribution.masking import sanitize
from attribution.rule_schema import Trait
from attribution.titles import role_name
from ingest.models import Attempt
from ingest.rules import stored_rules
from reliability.causes import verdict_title
from reliability.incidents.advice import current_advice
from reliability.models import TrainingAttempt
from reliability.owners.troubles import HANG, Assessment, Trouble, assess_all, attempts_of_job, whole_job
from reliability.restarts import why_not_restarted
from reliability.verdicts import NOT_A_FAULT, nodes_at_fault

MAX_NAME_LENGTH, MAX_TEXT_LENGTH = 60, 1000
MAX_CAUSES, MAX_TASKS = 5, 6

# Rules, a site's included, speak to operators. These turn their words to the owner, in this order.
_OWNER = r"the (?:job|process)['\u2019]s owner"
_TO_THE_OWNER = [
    (re.compile(rf"\b(?:tell|ask) {_OWNER} to ", re.IGNORECASE), "You need to "),
    (re.compile(rf"\bSuggest to {_OWNER}\b"), "We suggest"),
    (re.compile(rf"\b(?:Tell {_OWNER}[:;.]|Have {_OWNER}) *(\w?)"), lambda found: found[1].upper()),
    (re.compile(rf"[^.]*{_OWNER}[^.]*\.?", re.IGNORECASE), ""),
]
_TITLES = {
    Trouble.NAN_LOSS: "is running with a NaN loss",
    Trouble.SLOWED: "has slowed down",
    Trouble.INTERRUPTED: "was interrupted",
}


class RootLine(Struct, frozen=True):
    label: str  # "Root cause", or "Best lead" if the line settles nothing
    text: str
    source: str  # its file and line


class OwnerAdvice(Struct, frozen=True, kw_only=True):
    """What a job's owner is told. Secrets in it are masked. For an array, it describes one typical task."""

    attempt: int  # the id of the attempt that it describes
    job: str
    user: str
    trouble: Trouble | None
    sub_domain: str
    title: str  # what happened: "Job 4242 (pretrain) failed"
    whose: str  # "the problem is in the job"
    summary: str
    root: RootLine | None = None
    steps: tuple[str, ...] = ()  # what to do
    other_attempts: tuple[str, ...] = ()  # how the array's tasks, or the job's other attempts, went
    correction: str = ""  # in a correction, what was said before
    note: str = ""  # about the mail itself

    @property
    def subject(self) -> str:
        return f"{'Correction: ' if self.correction else ''}{self.title}: {self.whose}"


def advice_on_attempt(attempt: Attempt, visible: QuerySet[Attempt]) -> OwnerAdvice:
    """The rest of its job is looked for among the `visible` attempts."""
    same_cluster = visible.filter(cluster=attempt.cluster_id)
    attempts = attempts_of_job(same_cluster, whole_job(attempt.job), attempt.user, attempt.when)
    return advise_owner(attempt, assess_all(attempts))


def advise_owner(attempt: Attempt, assessed: Mapping[Attempt, Assessment]) -> OwnerAdvice:
    """`assessed` has all the attempts of the whole job, this one included."""
    assert attempt.diagnosis
    found, answer = assessed[attempt], current_advice(attempt.verdict, attempt.diagnosis.answer)
    is_overruled = found.overridden and (found.sub_domain, found.cause) != (answer.sub_domain, answer.cause)
    is_own = found.blames_job or (not is_overruled and _is_a_limit_of_the_owner(answer))
    slowdown = attempt.verdict.slowdown if found.trouble is Trouble.SLOWED else None
    summary = (slowdown or answer).summary
    if found.overridden:
        summary = f"An operator has set the verdict to “{verdict_title(found.sub_domain, found.cause)}”."
    is_part = whole_job(attempt.job) != attempt.job
    is_unsure = answer.confidence is not Confidence.HIGH and not found.overridden
    steps = [
        *_what_to_fix(found, "" if is_overruled else answer.action, is_own),
        *_how_to_go_on(attempt, assessed, answer, is_own),
    ]
    return OwnerAdvice(
        attempt=attempt.pk,
        job=_one_line(attempt.job),
        user=_one_line(attempt.user),
        trouble=found.trouble,
        sub_domain=found.sub_domain,
        title=_title(attempt, assessed),
        whose=whose_problem(found, is_own=is_own, is_unsure=is_unsure),
        summary=_one_line(f"{attempt.job}: {summary}" if is_part else summary),
        root=None if is_overruled or not found.trouble else _root_line(answer),
        steps=tuple(_one_line(step) for step in steps if step) if found.trouble else (),
        other_attempts=tuple(map(_one_line, _tasks(assessed) if is_part else _other_attempts(attempt, assessed))),
    )


def whose_problem(found: Assessment, *, is_own: bool = False, is_unsure: bool = False) -> str:
    probably = "probably " if is_unsure else ""
    if found.trouble is None:
        return "nothing is wrong" if found.running else "no fault was found"
    if found.blames_job:
        return f"the problem is {probably}in the job"
    if is_own:
        return "it has reached one of your limits"
    if found.sub_domain in INFRASTRUCTURE:
        return f"the problem is {probably}in the cluster"
    return "the scheduler ended it" if found.sub_domain in NOT_A_FAULT else "the cause is not known"


def for_the_owner(action: str) -> str:
    for pattern, words in _TO_THE_OWNER:
        action = pattern.sub(words, action)  # type: ignore[call-overload]
    return action.strip()


def _one_line(text: str, max_length: int = MAX_TEXT_LENGTH) -> str:
    return Truncator(" ".join(sanitize(text).split())).chars(max_length)


def _title(attempt: Attempt, assessed: Mapping[Attempt, Assessment]) -> str:
    found, job = assessed[attempt], whole_job(attempt.job)
    name = f" ({_one_line(attempt.name, MAX_NAME_LENGTH)})" if attempt.name else ""
    if attempt.job.startswith(f"{job}_"):
        tasks = {one.job for one, other in assessed.items() if other.trouble is found.trouble}
        if found.trouble is Trouble.FAILED:
            return f"Array {job}{name} has {len(tasks):,} failed task{'s' * (len(tasks) > 1)}"
        job = attempt.job
    return f"Job {_one_line(job, MAX_NAME_LENGTH)}{name} {_what_happened(attempt, found)}"


def _what_happened(attempt: Attempt, found: Assessment) -> str:
    if found.trouble is None:
        return "is making progress" if found.running else "has ended"
    if found.trouble is Trouble.STALLED:
        return "has stalled" if found.cause == HANG else "is still running after an error"
    if found.trouble is Trouble.FAILED:
        return "finished with a problem" if attempt.outcome == Outcome.COMPLETED else "failed"
    return "was interrupted and requeued" if found.requeued else _TITLES[found.trouble]


def _root_line(answer: DiagnosisResult) -> RootLine | None:
    if not (root := next((item for item in answer.evidence if item.role is EvidenceRole.ROOT), None)):
        return None
    source = f"{root.file}, line {root.line:,}" if root.line else root.file
    return RootLine(role_name(root.role, answer.sub_domain), _one_line(root.text), _one_line(source))


def _is_a_limit_of_the_owner(answer: DiagnosisResult) -> bool:
    """A full quota is a fault of the storage, and still the owner's to mend."""
    roots = {item.symptom for item in answer.evidence if item.role is EvidenceRole.ROOT}
    return answer.sub_domain in INFRASTRUCTURE and not roots.isdisjoint(stored_rules().ids_by_trait[Trait.OWNERS_OWN])


def _what_to_fix(found: Assessment, action: str, is_own: bool) -> Iterator[str]:
    if is_own:
        yield for_the_owner(action) or "Look for the error in the job's code, settings or data."
    elif found.sub_domain in INFRASTRUCTURE:
        yield "Nothing in your job needs to change. The repair is up to the cluster's operators."
    elif found.trouble is Trouble.SLOWED:
        yield "Check whether the job now does more work, or gives some ranks more. If not, ask the operators."
    else:
        yield "Read the end of the job's output. If it shows no error of yours, send this to the cluster's operators."


def _how_to_go_on(
    attempt: Attempt, assessed: Mapping[Attempt, Assessment], answer: DiagnosisResult, is_own: bool
) -> Iterator[str]:
    found = assessed[attempt]
    if found.requeued:
        last = [one for one in assessed if one.job == attempt.job][-1]
        state = {Outcome.RUNNING.value: ", and is running again", Outcome.COMPLETED.value: ", and has since completed"}
        yield f"The job was requeued{state.get(last.outcome, '') if last != attempt else ''}. Do not submit it again."
        return
    faulty = nodes_at_fault(attempt.verdict, attempt.diagnosis.body) if found.overridden and attempt.diagnosis else None
    exclude = answer.recovery.exclude if faulty is None else faulty
    without = f" with --exclude={fold_hosts(exclude)}" if exclude else ""
    if found.trouble is Trouble.SLOWED:
        yield f"If the delay matters, restart it from a checkpoint{without}." if exclude else ""
        return
    if not found.blames_job and (reason := why_not_restarted(attempt)):
        yield f"It was not restarted. {reason}"
    if found.running:
        yield "The job still holds its nodes. Unless it restarts by itself, cancel it."
    if found.trouble is Trouble.INTERRUPTED:
        yield f"Slurm may requeue it. If the job has left the queue, submit it again{without}."
    elif is_own:
        yield f"Leave out {fold_hosts(exclude)} when you submit it again." if exclude else ""
    elif successor := _later_job_of_run(attempt):
        yield f"Your job {successor} seems to carry on this training. If it does not, submit this one again{without}."
    else:
        is_lasting = answer.recovery.retry is False and found.sub_domain == answer.sub_domain in INFRASTRUCTURE
        what = "the failed tasks" if attempt.job.startswith(f"{whole_job(attempt.job)}_") else "it"
        yield f"Submit {what} again{without}{', once that is repaired' if is_lasting else ''}."
    if point := answer.recovery.resume_from:
        step = "" if point.step is None else f" of step {point.step:,}"
        path = f" at {point.path}" if point.path else ""
        yield f"Resume from the checkpoint{step}{path}. It is the last one saved before the trouble began."


def _later_job_of_run(attempt: Attempt) -> str | None:
    """A script may have resubmitted the job already, and two copies would write over each other's checkpoints."""
    run = TrainingAttempt.objects.filter(pk=attempt.pk).values("run_id")
    later = TrainingAttempt.objects.filter(run_id__in=run, start__gte=attempt.when.timestamp()).values("pk")
    own = Attempt.objects.filter(pk__in=later, user=attempt.user, account=attempt.account).exclude(job=attempt.job)
    return own.order_by("start").values_list("job", flat=True).first()


def _tasks(assessed: Mapping[Attempt, Assessment]) -> Iterator[str]:
    latest = {attempt.job: found for attempt, found in assessed.items()}
    troubled = (job for job, found in latest.items() if found.trouble)
    by_verdict = map_reduce(troubled, lambda job: (latest[job].sub_domain, latest[job].cause))
    groups = sorted(by_verdict.items(), key=lambda group: -len(group[1]))
    for verdict, jobs in groups[:MAX_CAUSES]:
        more = f" and {len(jobs) - MAX_TASKS:,} more" if len(jobs) > MAX_TASKS else ""
        yield f"{verdict_title(*verdict)}, in {', '.join(jobs[:MAX_TASKS])}{more}."
    if rest := sum(len(jobs) for _, jobs in groups[MAX_CAUSES:]):
        yield f"Other causes, in {rest:,} more."
    healthy = Counter(found.running for found in latest.values() if not found.trouble)
    if healthy[False]:
        yield f"{healthy[False]:,} more ended with no fault."
    if healthy[True]:
        yield f"{healthy[True]:,} more {'is' if healthy[True] == 1 else 'are'} running with no fault so far."


def _other_attempts(attempt: Attempt, assessed: Mapping[Attempt, Assessment]) -> Iterator[str]:
    others = [(one, found) for one, found in assessed.items() if found.trouble and one != attempt]
    for one, found in others[-MAX_CAUSES:]:
        yield f"Attempt {one.number} {_what_happened(one, found)}. {verdict_title(found.sub_domain, found.cause)}."
