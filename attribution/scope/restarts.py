"""An attempt under `firstfault run` ends when its command fails, whatever the scheduler goes on to record."""

from collections.abc import Sequence

from msgspec import structs

from attribution.attempt import AttemptRecord
from attribution.enums import EvidenceSource, Outcome
from attribution.evidence import Evidence, ProgressKind
from attribution.ruleset import RuleSet

# The scheduler shows the job running while it waits for its verdict, and records its requeue with no reason.
_OPEN_OUTCOMES = (Outcome.RUNNING, Outcome.UNKNOWN, Outcome.FAILED)


def until_command_failed(
    attempt: AttemptRecord, evidence: Sequence[Evidence], rules: RuleSet
) -> tuple[AttemptRecord, list[Evidence]]:
    """Leave out the command's remarks, and all that follows its failure, such as Slurm's notice of the requeue."""
    remark, failure = (rules.findings[name].id for name in ("run_remark", "command_failed"))
    kept = []
    for item in evidence:
        scan = item.scan
        own = [match for match in scan.matches if match.symptom in (remark, failure)]
        if own and scan.source is EvidenceSource.JOB:
            scan = structs.replace(scan, matches=[match for match in scan.matches if match.symptom != remark])
            last = max((match.line or 0 for match in own if match.symptom == failure), default=0)
            went_on = any(point.line > last and point.kind is ProgressKind.STEP for point in scan.progress_points)
            if last and not went_on and attempt.outcome in _OPEN_OUTCOMES:
                attempt = structs.replace(attempt, outcome=Outcome.FAILED)
                scan = structs.replace(scan.within(range(last + 1)), earlier_matches=scan.earlier_matches)
            item = structs.replace(item, scan=scan)
        kept.append(item)
    return attempt, kept
