"""Whether other rules would bring the engine nearer to what people said."""

from enum import StrEnum

from attribution.diagnosis import DiagnosisResult as Answer
from reliability.models import Override


class Shift(StrEnum):
    NOW_AGREES = "would now agree"
    NO_LONGER_AGREES = "would no longer agree"
    STILL_AGREES = "would still agree"
    STILL_DIFFERS = "would still differ"


def standing_override(attempt_id: int) -> Override | None:
    return Override.objects.filter(attempt=attempt_id, withdrawn_at=None).order_by("pk").last()


def agrees(answer: Answer, override: Override) -> bool:
    """On the sub-domain, and on the nodes where the person has any. People word causes as they like."""
    return answer.sub_domain == override.sub_domain and (not override.nodes or set(answer.nodes) == set(override.nodes))


def shift(old: Answer, new: Answer, override: Override) -> Shift:
    if agrees(new, override):
        return Shift.STILL_AGREES if agrees(old, override) else Shift.NOW_AGREES
    return Shift.NO_LONGER_AGREES if agrees(old, override) else Shift.STILL_DIFFERS
