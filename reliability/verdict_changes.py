"""How new diagnoses change verdicts, and whether the new diagnoses agree with reviewers."""

from enum import StrEnum

from django.db.models import Max

from attribution.diagnosis import DiagnosisResult
from ingest.models import Cluster
from reliability.models import Override, Verdict
from reliability.verdicts import NONE, VerdictFields


class VerdictChanges:
    """Counts the verdicts that change after it is created. Attempts that arrive meanwhile are not counted."""

    def __init__(self, cluster: Cluster) -> None:
        verdicts = Verdict.objects.filter(cluster=cluster)
        # Nine in ten are clean, and need not be held in memory.
        self._verdicts = verdicts.filter(pk__lte=verdicts.aggregate(last=Max("pk"))["last"] or 0).exclude(cause=NONE)
        self._before = self._read()

    def count(self) -> int:
        """How many verdicts now differ in sub-domain, cause or place. An overridden verdict never does."""
        return len({pk for pk, _ in self._before ^ self._read()})

    def _read(self) -> set[tuple[int, int]]:
        rows = self._verdicts.values_list("pk", *VerdictFields._fields).iterator()
        return {(pk, hash(repr(ruling))) for pk, *ruling in rows}


class AgreementChange(StrEnum):
    NOW_AGREES = "would now agree"
    NO_LONGER_AGREES = "would no longer agree"
    STILL_AGREES = "would still agree"
    STILL_DIFFERS = "would still differ"


def effective_override(attempt_id: int) -> Override | None:
    return Override.objects.filter(attempt=attempt_id, withdrawn_at=None).order_by("pk").last()


def agrees(answer: DiagnosisResult, override: Override) -> bool:
    """Compares the sub-domain, and the nodes if the override names any. Causes are free text, so they are left out."""
    return answer.sub_domain == override.sub_domain and (not override.nodes or set(answer.nodes) == set(override.nodes))


def agreement_change(old: DiagnosisResult, new: DiagnosisResult, override: Override) -> AgreementChange:
    if agrees(new, override):
        return AgreementChange.STILL_AGREES if agrees(old, override) else AgreementChange.NOW_AGREES
    return AgreementChange.NO_LONGER_AGREES if agrees(old, override) else AgreementChange.STILL_DIFFERS
