"""What a rule would do to the stored history, worked out for a limited time and without writing anything.

The logs that matter most are read first: the log that the rule was drafted from, those of reviewed jobs, those with an
unexplained error that it matches, and then the newest.
"""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from django.db.models import Count, Q, QuerySet
from more_itertools import chunked, interleave_longest, map_reduce, unique_everseen

from attribution.diagnosis import DiagnosisResult
from attribution.enums import Outcome
from attribution.evidence import RuleMatch, Scan
from attribution.extract.matcher import CompiledRule
from attribution.masking import sanitize
from ingest.diagnoses.inputs import EventSelection, ScanCache
from ingest.diagnoses.reruns import DiagnosisChange, compare
from ingest.diagnoses.rule_changes import RuleChange, jobs_using
from ingest.models import Attempt, Job, Stream
from ingest.readers.results import FileKind
from reliability.models import Override, UnexplainedLine, Verdict
from reliability.rules.saved import CheckedRule
from reliability.unexplained_errors import MAX_COUNTED_LINES
from reliability.verdict_changes import AgreementChange, agreement_change

QUICK_SECONDS, MAX_SECONDS = 3, 30
READING_SHARE = 0.6  # of the time; the rest is for diagnosing
# A cautious guess, by which a log that would take too long is passed over before it is begun.
BYTES_PER_SECOND = 50 * 2**20
MIN_BATCH = 5  # so many logs are read, and so many jobs compared, however busy the machine is
MAX_PREFERRED = 500
MAX_SHOWN_LINES = 20
STREAMS_PER_QUERY = 200


class MatchedLine(NamedTuple):
    log: int
    file: str
    line: int | None
    text: str
    repeats: int


class ComparedAttempt(NamedTuple):
    attempt: Attempt
    old: DiagnosisResult
    new: DiagnosisResult
    override: Override | None
    agreement: AgreementChange | None

    @property
    def agrees(self) -> bool:
        return self.agreement in (AgreementChange.NOW_AGREES, AgreementChange.STILL_AGREES)


@dataclass
class RulePreview:
    affects_all_jobs: bool  # it changes a built-in entry, a metric or a fact, so a job needs no matching line
    logs: int = 0  # of the kinds that the rule reads
    logs_read: int = 0
    logs_matched: int = 0
    lines_matched: int = 0
    lines: list[MatchedLine] = field(default_factory=list)  # the first of each log
    jobs: int = 0  # that the logs which were read may affect
    jobs_compared: int = 0
    completed_jobs: int = 0  # that printed a matching line and still ended well
    changes: list[ComparedAttempt] = field(default_factory=list)  # without a review, so their verdicts would change
    reviewed: list[ComparedAttempt] = field(default_factory=list)  # their verdicts stay

    @property
    def is_complete(self) -> bool:
        return self.logs_read >= self.logs and self.jobs_compared >= self.jobs

    @property
    def agreement(self) -> dict[str, int]:
        counts = Counter(one.agreement for one in self.reviewed)
        return {effect.name.lower(): counts[effect] for effect in AgreementChange}


class _TooLargeError(Exception):
    """A log cannot be read in the time that is left."""


class _PreviewScans(ScanCache):
    """Uses the stored scan of each log that the change cannot affect."""

    def __init__(self, change: RuleChange, deadline: float) -> None:
        super().__init__(change.after, read_only=True)
        self._change, self._deadline, self._stored = change, deadline, ScanCache(change.before, read_only=True)

    def node_scan(self, stream: Stream, selection: EventSelection | None) -> Scan:
        if self._change.is_general or stream.kind in self._change.kinds_read():
            return super().node_scan(stream, selection)
        return self._stored.node_scan(stream, selection)

    def rescan(self, stream: Stream) -> Scan:
        if not _fits(stream, self._deadline):
            raise _TooLargeError
        return super().rescan(stream)


def preview(checked: CheckedRule, seconds: float = QUICK_SECONDS, first_log: int | None = None) -> RulePreview:
    change = RuleChange(checked.before, checked.after, also=checked.ids)
    began, found = time.monotonic(), RulePreview(change.is_general)
    jobs = _read_logs(found, change, _logs_in_order(checked, change, first_log), began + seconds * READING_SHARE)
    found.jobs = Job.objects.count() if change.is_general else len(jobs)
    ordered = _jobs_in_order(jobs, general=change.is_general)
    deadline = began + seconds
    scans = _PreviewScans(change, deadline)
    for batch in chunked(ordered, MIN_BATCH):
        _compare_jobs(found, batch, scans)
        if time.monotonic() > deadline:
            break
    found.reviewed.sort(key=lambda one: one.agrees)
    return found


def _fits(stream: Stream, deadline: float) -> bool:
    return stream.size <= BYTES_PER_SECOND * max(deadline - time.monotonic(), 0.1)


def _logs(change: RuleChange) -> QuerySet[Stream]:
    return Stream.objects.filter(kind__in=change.kinds_read(), pruned_at=None)


def _reviewed_jobs() -> list[int]:
    reviewed = Verdict.objects.filter(override__isnull=False).order_by("-override_id")
    return list(reviewed.values_list("attempt__parent_job", flat=True)[:MAX_PREFERRED])


def _logs_in_order(checked: CheckedRule, change: RuleChange, first_log: int | None) -> Iterator[Stream]:
    logs = _logs(change).select_related("cluster").order_by("-pk")
    own = [CompiledRule(rule, checked.after) for rule in checked.after.rules if rule.id in checked.ids]
    unexplained = UnexplainedLine.objects.order_by("-pk").values_list("stream", "text")[:MAX_COUNTED_LINES]
    likely = [log for log, text in unexplained if any(rule.search(text) for rule in own)][:MAX_PREFERRED]
    reviewed = _reviewed_jobs()
    # The two kinds take turns, so that neither uses up the time.
    preferred = interleave_longest(logs.filter(job__among=reviewed), logs.filter(pk__among=likely))
    return unique_everseen(
        chain(logs.filter(pk=first_log or 0), preferred, _newest_first(logs)), key=lambda log: log.pk
    )


def _newest_first(logs: QuerySet[Stream]) -> Iterator[Stream]:
    left = logs
    while batch := list(left[:STREAMS_PER_QUERY]):
        yield from batch
        left = logs.filter(pk__lt=batch[-1].pk)


def _read_logs(found: RulePreview, change: RuleChange, logs: Iterator[Stream], deadline: float) -> set[int]:
    """Returns the jobs that the rule, as it is or as it would be, may affect."""
    found.logs = _logs(change).count()
    affected, printing = set[int](), set[int | None]()
    for number, log in enumerate(logs):
        if number >= MIN_BATCH and time.monotonic() > deadline:
            break
        if _fits(log, deadline):
            matches = change.matches(log, change.after)
            affected |= jobs_using(log, [*matches, *change.matches(log, change.before)])
            printing |= {log.job_id} if matches and log.kind == FileKind.JOB_OUTPUT else set()
            _count(found, log, matches)
    others = Count("attempts", filter=~Q(attempts__outcome=Outcome.COMPLETED))
    found.completed_jobs = Job.objects.filter(pk__among=printing - {None}).alias(others=others).filter(others=0).count()
    return affected


def _count(found: RulePreview, log: Stream, matches: list[RuleMatch]) -> None:
    found.logs_read += 1
    if not matches:
        return
    count = sum(match.count for match in matches)
    found.logs_matched += 1
    found.lines_matched += count
    if len(found.lines) < MAX_SHOWN_LINES:
        found.lines.append(MatchedLine(log.pk, sanitize(log.path), matches[0].line, sanitize(matches[0].text), count))


def _jobs_in_order(affected: set[int], *, general: bool) -> Iterator[int]:
    """The reviewed first, then those that did not end well, then the newest."""
    reviewed = [job for job in _reviewed_jobs() if general or job in affected]
    newest = sorted(affected, reverse=True)
    troubled = Attempt.objects.exclude(outcome=Outcome.COMPLETED).order_by("-pk").values_list("parent_job", flat=True)
    order = [reviewed, troubled.filter(parent_job__among=newest[:MAX_COUNTED_LINES]), newest]
    if general:
        order += [
            troubled[:MAX_COUNTED_LINES],
            Job.objects.order_by("-pk").values_list("pk", flat=True)[:MAX_COUNTED_LINES],
        ]
    return unique_everseen(chain.from_iterable(order))


def _compare_jobs(found: RulePreview, job_ids: list[int], scans: ScanCache) -> None:
    changes: list[DiagnosisChange] = []
    jobs = Job.objects.filter(pk__in=job_ids).select_related("cluster")
    for cluster, own in map_reduce(jobs, lambda job: job.cluster).items():
        with suppress(_TooLargeError, FileNotFoundError):
            changes += list(compare(cluster, own, scans))
            found.jobs_compared += len(own)
    verdicts = Verdict.objects.filter(pk__in=[change.attempt.pk for change in changes]).select_related("override")
    overrides = {verdict.pk: verdict.override for verdict in verdicts}
    for change in changes:
        if override := overrides.get(change.attempt.pk):
            found.reviewed.append(
                ComparedAttempt(*change, override, agreement_change(change.old, change.new, override))
            )
        elif change.differs:
            found.changes.append(ComparedAttempt(*change, None, None))
