"""Evidence that was looked for and could not be had, and how a diagnosis shows that."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import structs

from attribution.diagnosis import MISSING, PARTIAL, DiagnosisResult, EvidenceCoverage
from attribution.enums import EvidenceSource
from attribution.masking import mask_secrets, printable
from ingest.diagnosing.requests import mark_stale
from ingest.locks import lock_jobs
from ingest.models import CoverageGap
from ingest.storable import indexable

GAPS_NAMED = 3


def set_gap(job_id: int, start: datetime | None, source: EvidenceSource, subject: str, reason: str) -> None:
    """An empty reason closes the gap. Call it in a transaction, and then request the job's diagnosis."""
    subject, reason = (indexable(mask_secrets(printable(text))) for text in (subject, reason))
    lock_jobs([job_id])
    gaps = CoverageGap.objects.filter(job_id=job_id, start=start, source=source, subject=subject)
    if list(gaps.values_list("reason", flat=True)) == ([reason] if reason else []):
        return
    gaps.delete()
    if reason:
        CoverageGap.objects.create(job_id=job_id, start=start, source=source, subject=subject, reason=reason)
    mark_stale([job_id])


def with_gaps(answer: DiagnosisResult, gaps: Sequence[CoverageGap], start: datetime | None) -> DiagnosisResult:
    own = sorted((gap for gap in gaps if gap.start in (None, start)), key=str)
    if not own:
        return answer
    coverage = (_told(one, [gap for gap in own if gap.source == one.source]) for one in answer.coverage)
    return structs.replace(answer, coverage=tuple(coverage))


def _told(coverage: EvidenceCoverage, gaps: Sequence[CoverageGap]) -> EvidenceCoverage:
    if not gaps:
        return coverage
    details = [coverage.detail] if coverage.status == PARTIAL else []
    details += map(str, gaps[:GAPS_NAMED])
    if len(gaps) > GAPS_NAMED:
        details.append(f"And {len(gaps) - GAPS_NAMED:,} more.")
    return EvidenceCoverage(coverage.source, MISSING if coverage.status == MISSING else PARTIAL, " ".join(details))
