"""Reading attempts as runs and the tally see them."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import NamedTuple

from more_itertools import chunked
from msgspec import Struct

from attribution.enums import Outcome, SubDomain
from attribution.evidence import ProgressKind
from attribution.scope.progress import TimedPoint, TrainingProgress
from attribution.story.training import lasting_nan
from ingest.models import Attempt, Cluster
from reliability.metrics.intervals import DAY
from reliability.metrics.ledger import AttemptUsage, sub_domain_of_loss
from reliability.metrics.progress import merge_progress, steps_in
from reliability.metrics.run_links import RunCandidate
from reliability.metrics.segments import TrainingSegment, segments_in, with_nan_onset
from reliability.runs.progress import attempts_with_output, logged_progress, reported_progress
from reliability.verdicts import BLAMELESS, was_only_slowed

RUN_ID_PREFIX = "+"  # begins the family of a run id
# Times and sizes beyond these are a mistake, which must not fill the rollups with days or overflow them.
EARLIEST, LATEST = 365 * DAY, 200 * 365 * DAY
MAX_ATTEMPT_SECONDS = 400 * DAY
MAX_GPUS = 10_000_000
LOG_BATCH_SIZE = 200  # jobs whose marks are in memory together


class AttemptProgress(Struct, frozen=True, array_like=True):
    """What the timeline of its run needs of an attempt."""

    entry: AttemptUsage  # as if it had no run
    name: str
    has_output: bool
    stints: list[TrainingSegment]


class RunMember(NamedTuple):
    family: str
    relative: RunCandidate
    course: AttemptProgress


@dataclass
class AttemptBatch:
    ids: set[int]  # all that were looked at, also those that are gone or never started
    job_ids: set[int] = field(default_factory=set)
    versions: set[tuple[int, int | None]] = field(default_factory=set)  # of each attempt's verdict
    needing_grouping: list[int] = field(default_factory=list)
    job_names: set[str] = field(default_factory=set)
    reported: dict[str, list[TimedPoint]] = field(default_factory=dict)
    members: dict[int, RunMember] = field(default_factory=dict)
    loners: dict[int, AttemptUsage] = field(default_factory=dict)  # nothing but a record is known of these


class _AttemptRow(Struct, gc=False):
    """An attempt that has started and has a verdict. Times are epoch seconds."""

    pk: int
    number: int
    job: str
    name: str
    user: str
    account: str
    partition: str
    gpus: int | None
    outcome: str
    whose: str
    submit: float | None
    start: float
    end: float | None
    fault_time: float


def read_attempts(cluster: Cluster, attempt_ids: Collection[int]) -> AttemptBatch:
    """With the other attempts of their jobs, which share a run id and a log."""
    reading = AttemptBatch(set(attempt_ids))
    jobs = _rows_by_job(reading)
    reading.job_names = {rows[0].job for rows in jobs}
    reported = reading.reported = reported_progress(cluster, reading.job_names)
    printing = attempts_with_output(reading.ids)
    others = []
    for rows in jobs:
        if len(rows) == 1 and rows[0].pk not in printing and rows[0].job not in reported:
            reading.loners[rows[0].pk] = _entry(rows[0], [])
        else:
            others.append(sorted(rows, key=lambda row: (row.start, row.number)))
    for batch in chunked(others, LOG_BATCH_SIZE):
        wanted = [row.pk for rows in batch for row in rows if row.pk in printing]
        logged = logged_progress(cluster, wanted) if wanted else {}
        for rows in batch:
            reading.members.update(_members(cluster, rows, logged, reported.get(rows[0].job, [])))
    return reading


def is_current(cluster: Cluster, reading: AttemptBatch) -> bool:
    """Whether reading the same attempts again would give the same."""
    versions = Attempt.objects.filter(parent_job__among=reading.job_ids).values_list("pk", "verdict__version")
    return (
        set(versions) == reading.versions
        and reported_progress(cluster, reading.job_names) == reading.reported
        and Cluster.objects.filter(pk=cluster.pk, timezone=cluster.timezone).exists()
    )


def _rows_by_job(reading: AttemptBatch) -> list[list[_AttemptRow]]:
    """The rows of the attempts that count. It notes in `reading` all the attempts of the same jobs."""
    reading.job_ids = set(Attempt.objects.filter(pk__among=reading.ids).values_list("parent_job", flat=True))
    found = Attempt.objects.filter(parent_job__among=reading.job_ids).values_list(
        *("verdict__version", "verdict__needs_grouping"),
        *("pk", "parent_job", "number", "job", "name", "user", "account", "partition", "gpus", "outcome", "cause"),
        *("verdict__sub_domain", "submit", "start", "end", "verdict__fault_time"),
    )
    jobs = defaultdict(list)
    for version, needs_grouping, *columns in found:
        pk, parent_job, number, job, name, user, account, partition, gpus, outcome, cause, whose, *times = columns
        if needs_grouping and pk in reading.ids:
            reading.needing_grouping.append(pk)
        reading.ids.add(pk)
        reading.versions.add((pk, version))
        submit, start, end, fault_time = [time.timestamp() if time else None for time in times]
        if start and fault_time is not None and EARLIEST < start <= (start if end is None else end) < LATEST:
            row = _AttemptRow(
                pk, number, job, name, user, account, partition, gpus, outcome, whose, submit, start, end, fault_time
            )
            if was_only_slowed(outcome, cause):
                row.whose = SubDomain.NONE.value
            jobs[parent_job].append(row)
    return list(jobs.values())


def _members(
    cluster: Cluster,
    rows: Sequence[_AttemptRow],
    logged: dict[int, list[list[TimedPoint]]],
    reported: Sequence[TimedPoint],
) -> dict[int, RunMember]:
    told = _progress_by_attempt(reported, rows)
    run_ids = {
        (row.user, row.name): one.point.run
        for row in rows
        for marks in (*logged.get(row.pk, ()), told[row.pk])
        for one in marks
        if one.point.kind is ProgressKind.RUN
    }
    members = {}
    for row in rows:
        # What a job reports itself is exact, and its log is then not needed.
        files = [told[row.pk]] if steps_in(told[row.pk]) else [*logged.get(row.pk, ()), told[row.pk]]
        stopped = row.end if row.whose in BLAMELESS else row.fault_time
        stints = segments_in(merge_progress(files), stopped)
        if stints and (
            onset := lasting_nan(TrainingProgress({str(n): marks for n, marks in enumerate(logged.get(row.pk, ()))}))
        ):
            stints[-1] = with_nan_onset(stints[-1], onset)
        run_id = run_ids.get((row.user, row.name))
        entry = _entry(row, stints)
        family = RUN_ID_PREFIX + _digest(cluster.pk, run_id) if run_id else _family(cluster, row)
        course = AttemptProgress(entry, run_id or row.name, row.pk in logged, stints)
        members[row.pk] = RunMember(family, _relative(row, entry, stints), course)
    return members


def _progress_by_attempt(reported: Sequence[TimedPoint], rows: Sequence[_AttemptRow]) -> dict[int, list[TimedPoint]]:
    """A mark is the attempt's that had last started, unless that had long ended: job ids are used again."""
    told: dict[int, list[TimedPoint]] = defaultdict(list)
    spans = [(row.start, row.end or inf, row.pk) for row in rows]
    for one in reported:
        time = one.time or 0
        _, end, pk = next((span for span in reversed(spans) if span[0] <= time), spans[0])
        if one.point.kind is ProgressKind.RUN or spans[0][0] - 60 <= time <= end + 60:
            told[pk].append(one)
    return told


def _family(cluster: Cluster, row: _AttemptRow) -> str:
    return _digest(cluster.pk, row.user, row.account, row.name, "" if row.name else row.job)


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()


def _entry(row: _AttemptRow, stints: Sequence[TrainingSegment]) -> AttemptUsage:
    faulty = row.whose not in BLAMELESS
    if (end := row.end) is None:
        known = [row.start, *(stint.end for stint in stints), *([row.fault_time] if faulty else ())]
        end = min(max(known), row.start + MAX_ATTEMPT_SECONDS)
    start = max(row.start, end - MAX_ATTEMPT_SECONDS)
    running = row.end is None and row.outcome == Outcome.RUNNING
    return AttemptUsage(
        row.partition,
        row.account,
        row.user,
        min(row.gpus or 0, MAX_GPUS),
        start,
        end,
        running,
        sub_domain_of_loss(row.whose),
        failed_at=min(max(start, row.fault_time), end) if faulty and not running else None,
        estimated=faulty or row.outcome == Outcome.PREEMPTED,
    )


def _relative(row: _AttemptRow, entry: AttemptUsage, stints: Sequence[TrainingSegment]) -> RunCandidate:
    meant = row.whose == SubDomain.NONE or (row.whose == SubDomain.SCHEDULER and row.outcome == Outcome.CANCELLED)
    return RunCandidate(
        attempt=row.pk,
        job=row.job,
        start=entry.start,
        end=entry.end,
        submit=row.submit,
        gpus=entry.gpus,
        interrupted=not meant,
        running=entry.running,
        finished=bool(stints) and stints[-1].finished,
        resumed=stints[0].resumed if stints else None,
        reached=stints[-1].reached if stints else None,
        saved=any(save.durable for stint in stints for save in stint.saves),
    )
