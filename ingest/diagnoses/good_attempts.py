"""The last good attempt before another, and keeping up to date the diagnoses that were weighed against it."""

import hashlib
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import NamedTuple

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.db.models.functions import Coalesce

from attribution.choose.routine import GoodAttempt
from attribution.diagnosis import DiagnosisResult
from attribution.enums import Confidence, Outcome, SubDomain
from attribution.evidence import ProgressKind
from attribution.masking import sanitize
from ingest.attempt_inputs import AttemptInput
from ingest.database_text import indexable
from ingest.diagnoses.inputs import ScanCache
from ingest.diagnoses.stale_jobs import diagnose_again
from ingest.models import Attempt, GoodAttemptUse, OutputRange

# Too much has changed since an older attempt, and looking for one would cost more with every month of history.
MAX_AGE = timedelta(days=90)
MAX_EXAMINED = 50

_STOPPED = (Outcome.TIMEOUT, Outcome.PREEMPTED)
_LOOKS_GOOD = Q(outcome=Outcome.COMPLETED, sub_domain=SubDomain.NONE) | Q(
    outcome__in=_STOPPED, sub_domain=SubDomain.SCHEDULER, confidence=Confidence.HIGH
)


class AttemptOrigin(NamedTuple):
    """Whose work an attempt is and when it began, which is all that its last good attempt depends on."""

    cluster_id: int
    job_id: int
    user: str
    account: str
    name: str
    run_name: str
    began: datetime


class GoodAttemptChoice(NamedTuple):
    """What a diagnosis found when it asked for its last good attempt."""

    origin: AttemptOrigin
    attempt: Attempt | None
    outputs: list[OutputRange]

    @property
    def digest(self) -> str:
        """It changes whenever the engine would be told something else."""
        ranges = sorted((one.stream.digest, one.first_line, one.last_line) for one in self.outputs)
        facts = self.attempt and (self.attempt.job, self.attempt.number, self.attempt.outcome, ranges)
        return hashlib.blake2b(repr(facts).encode(), digest_size=16).hexdigest()


def is_good(answer: DiagnosisResult) -> bool:
    """It completed, or it was still training when its time limit or a preemption stopped it.

    A cancelled attempt is never good, since people cancel what looks wrong.
    """
    if answer.outcome is Outcome.COMPLETED:
        return answer.sub_domain is SubDomain.NONE
    healthy = answer.sub_domain is SubDomain.SCHEDULER and answer.confidence is Confidence.HIGH
    return answer.outcome in _STOPPED and healthy and any(mark.kind == ProgressKind.STEP for mark in answer.milestones)


def origin_of(attempt: Attempt) -> AttemptOrigin | None:
    """None for an attempt without times, since nothing is known to be before it."""
    run_name = max(attempt.outputs.values_list("run_name", flat=True), default="")
    owner, began = (attempt.user, attempt.account), attempt.start or attempt.end
    if began is None:
        return None
    return AttemptOrigin(attempt.cluster_id, attempt.parent_job_id, *owner, attempt.name, run_name, began)


def origin_of_input(cluster_id: int, attempt_input: AttemptInput) -> AttemptOrigin | None:
    """What `origin_of` will give once the attempt is saved."""
    record, began = attempt_input.record, attempt_input.record.start or attempt_input.record.end
    user, account, name, run_name = map(indexable, (record.user, record.account, record.name, attempt_input.run_name))
    return AttemptOrigin(cluster_id, attempt_input.job_id, user, account, name, run_name, began) if began else None


def last_good_attempt(
    origin: AttemptOrigin, among: QuerySet[Attempt], same_run: Collection[int] = ()
) -> Attempt | None:
    """The owner's latest good attempt of the same job, name or run that had ended when this one began."""
    same_work = Q(parent_job=origin.job_id) | Q(pk__in=same_run)
    if origin.name:
        same_work |= Q(name=origin.name)
    if origin.run_name:
        same_work |= Q(Exists(OutputRange.objects.filter(attempt=OuterRef("pk"), run_name=origin.run_name)))
    earlier = among.alias(began=Coalesce("start", "end")).filter(
        when__range=(_earliest(origin), origin.began), end__isnull=False, began__lt=origin.began
    )
    own = earlier.filter(same_work, _LOOKS_GOOD, cluster=origin.cluster_id, user=origin.user, account=origin.account)
    latest = own.order_by("-when", "-job", "-number")[:MAX_EXAMINED]
    return next((one for one in latest if one.diagnosis and is_good(one.diagnosis.answer)), None)


def with_output(attempts: QuerySet[Attempt]) -> QuerySet[Attempt]:
    return attempts.filter(Exists(OutputRange.objects.filter(attempt=OuterRef("pk"))))


def choose_good_attempt(origin: AttemptOrigin) -> GoodAttemptChoice:
    good = last_good_attempt(origin, with_output(Attempt.objects.all()))
    return GoodAttemptChoice(origin, good, list(good.outputs.select_related("stream")) if good else [])


def as_evidence(choice: GoodAttemptChoice, scan_cache: ScanCache) -> GoodAttempt | None:
    if (good := choice.attempt) is None:
        return None
    is_requeued = good.number > 1 or good.parent_job_id == choice.origin.job_id
    title = f"attempt {good.number} of " * is_requeued + f"job {sanitize(good.job)}"
    scans = [scan_cache.job_scan(one.stream).within(range(one.first_line, one.last_line + 1)) for one in choice.outputs]
    return GoodAttempt(title, good.outcome == Outcome.COMPLETED, scans)


def save_uses(choices: Mapping[int, GoodAttemptChoice], stored_attempts: Collection[int]) -> None:
    """`choices` is by attempt. Call it in the transaction that saves the diagnoses."""
    if stored_attempts:
        GoodAttemptUse.objects.filter(attempt__among=stored_attempts).delete()
    GoodAttemptUse.objects.bulk_create(
        GoodAttemptUse(
            attempt_id=pk,
            **choice.origin._asdict(),
            since=choice.attempt.when if choice.attempt else _earliest(choice.origin),
            good_job_id=choice.attempt.parent_job_id if choice.attempt else None,
            digest=choice.digest,
        )
        for pk, choice in choices.items()
    )


def diagnose_outdated_uses(cluster_id: int, saved: Mapping[AttemptInput, DiagnosisResult]) -> None:
    """Diagnose again the attempts whose last good attempt is no longer what they were weighed against.

    Call it after the commit. If two workers save an attempt and its good attempt at once, one then sees both.
    """
    if not (logged := {one: answer for one, answer in saved.items() if one.outputs}):
        return
    job_ids = {one.job_id for one in logged}
    affected = Q(job_id__among=job_ids) | Q(good_job_id__among=job_ids)
    good = [one for one, answer in logged.items() if is_good(answer)]
    if ends := [one.record.end for one in good if one.record.end]:
        names, runs = {indexable(one.record.name) for one in good}, {indexable(one.run_name) for one in good}
        alike = Q(name__in=names - {""}) | Q(run_name__in=runs - {""})
        users = {indexable(one.record.user) for one in good}
        affected |= Q(alike, user__in=users, began__gte=min(ends), since__lte=max(ends))
    # A stale job is checked by the worker that diagnoses it.
    uses = GoodAttemptUse.objects.filter(affected, cluster_id=cluster_id, attempt__parent_job__stale=False)
    rows = [(AttemptOrigin(*origin), digest) for digest, *origin in uses.values_list("digest", *AttemptOrigin._fields)]
    diagnose_again(cluster_id, {origin.job_id for origin, was in rows if choose_good_attempt(origin).digest != was})


def _earliest(origin: AttemptOrigin) -> datetime:
    return origin.began - MAX_AGE if origin.began.year > 1 else origin.began
