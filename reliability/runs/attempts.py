"""Reads attempts, with their verdicts and progress, in the form that runs and the ledger need."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from math import inf
from operator import attrgetter
from typing import NamedTuple

import msgspec
from more_itertools import chunked
from msgspec import Struct

from attribution.diagnosis import AttemptSlowdown
from attribution.enums import Outcome, SubDomain
from attribution.evidence import ProgressKind
from attribution.scope.progress import TimedPoint, TrainingProgress
from attribution.story.training import lasting_nan
from ingest.models import Attempt, Cluster
from reliability.metrics.intervals import DAY
from reliability.metrics.ledger import AttemptUsage, SlowSpan, SlowTime, SwapTime, sub_domain_of_loss
from reliability.metrics.progress import merge_progress, steps_in
from reliability.metrics.run_links import RunCandidate
from reliability.metrics.segments import TrainingSegment, segments_in, with_nan_onset
from reliability.runs.progress import attempts_with_output, logged_progress, reported_progress
from reliability.runs.swaps import reported_swaps
from reliability.verdicts import NOT_A_FAULT, was_only_slowed

RUN_ID_PREFIX = "+"  # begins the family of a run id
# Times and sizes beyond these are a mistake, which must not fill the rollups with days or overflow them.
EARLIEST, LATEST = 365 * DAY, 200 * 365 * DAY
MAX_ATTEMPT_SECONDS = 400 * DAY
MAX_GPUS = 10_000_000
LOG_BATCH_SIZE = 200  # jobs whose progress points are in memory together


class AttemptProgress(Struct, frozen=True, array_like=True):
    """What a run's timeline needs to know of one attempt. The order of the fields is a stored format."""

    entry: AttemptUsage  # as if it had no run
    name: str
    has_output: bool
    segments: list[TrainingSegment]


class RunMember(NamedTuple):
    family: str
    candidate: RunCandidate
    progress: AttemptProgress


@dataclass
class AttemptBatch:
    ids: set[int]  # includes attempts that are deleted or never started
    job_ids: set[int] = field(default_factory=set)
    versions: set[tuple[int, int | None]] = field(default_factory=set)  # of each attempt's verdict
    needing_grouping: list[int] = field(default_factory=list)
    scheduler_ids: set[str] = field(default_factory=set)
    reported: dict[str, list[TimedPoint]] = field(default_factory=dict)
    swaps: dict[str, list[SwapTime]] = field(default_factory=dict)
    members: dict[int, RunMember] = field(default_factory=dict)
    record_only: dict[int, AttemptUsage] = field(default_factory=dict)  # attempts that cannot be in a run

    @property
    def deleted(self) -> set[int]:
        return self.ids.difference(pk for pk, _ in self.versions)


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
    sub_domain: str
    submit: float | None
    start: float
    end: float | None
    fault_time: float
    slowed: SlowTime | None = None
    swaps: tuple[SwapTime, ...] = ()


def read_attempts(cluster: Cluster, attempt_ids: Collection[int]) -> AttemptBatch:
    """Read these attempts and the other attempts of their jobs, which share a run id and a log."""
    batch = AttemptBatch(set(attempt_ids))
    jobs = _rows_by_job(batch)
    batch.scheduler_ids = {rows[0].job for rows in jobs}
    reported = batch.reported = reported_progress(cluster, batch.scheduler_ids)
    batch.swaps = reported_swaps(cluster, batch.scheduler_ids)
    with_output = attempts_with_output(batch.ids)
    others = []
    for rows in jobs:
        if swaps := batch.swaps.get(rows[0].job):
            _share_out(swaps, rows)
        if len(rows) == 1 and rows[0].pk not in with_output and rows[0].job not in reported:
            batch.record_only[rows[0].pk] = _entry(rows[0], [])
        else:
            others.append(sorted(rows, key=lambda row: (row.start, row.number)))
    for chunk in chunked(others, LOG_BATCH_SIZE):
        wanted = [row.pk for rows in chunk for row in rows if row.pk in with_output]
        logged = logged_progress(cluster, wanted) if wanted else {}
        for rows in chunk:
            batch.members.update(_members(cluster, rows, logged, reported.get(rows[0].job, [])))
    return batch


def is_current(cluster: Cluster, batch: AttemptBatch) -> bool:
    """Whether reading the batch's attempts again would give the same result."""
    versions = Attempt.objects.filter(parent_job__among=batch.job_ids).values_list("pk", "verdict__version")
    return (
        set(versions) == batch.versions
        and reported_progress(cluster, batch.scheduler_ids) == batch.reported
        and reported_swaps(cluster, batch.scheduler_ids) == batch.swaps
        and Cluster.objects.filter(pk=cluster.pk, timezone=cluster.timezone).exists()
    )


def _rows_by_job(batch: AttemptBatch) -> list[list[_AttemptRow]]:
    """The usable rows of each job. Also adds all the attempts of these jobs to `batch`."""
    batch.job_ids = set(Attempt.objects.filter(pk__among=batch.ids).values_list("parent_job", flat=True))
    found = Attempt.objects.filter(parent_job__among=batch.job_ids).values_list(
        *("verdict__version", "verdict__needs_grouping", "verdict__slowdown_json"),
        *("pk", "parent_job", "number", "job", "name", "user", "account", "partition", "gpus", "outcome", "cause"),
        *("verdict__sub_domain", "submit", "start", "end", "verdict__fault_time"),
    )
    jobs = defaultdict(list)
    for version, needs_grouping, slowdown, *columns in found:
        pk, parent_job, number, job, name, user, account, partition, gpus, outcome, cause, sub_domain, *times = columns
        if needs_grouping and pk in batch.ids:
            batch.needing_grouping.append(pk)
        batch.ids.add(pk)
        batch.versions.add((pk, version))
        submit, start, end, fault_time = [time.timestamp() if time else None for time in times]
        if start and fault_time is not None and EARLIEST < start <= (start if end is None else end) < LATEST:
            owner = user, account, partition
            row = _AttemptRow(pk, number, job, name, *owner, gpus, outcome, sub_domain, submit, start, end, fault_time)
            row.slowed = _slow_time(msgspec.convert(slowdown, AttemptSlowdown)) if slowdown else None
            if was_only_slowed(outcome, cause, has_slowdown=bool(slowdown)):
                row.sub_domain = SubDomain.NONE.value
            jobs[parent_job].append(row)
    return list(jobs.values())


def _slow_time(slowdown: AttemptSlowdown) -> SlowTime:
    spans = (SlowSpan(one.start.timestamp(), one.end.timestamp(), one.share, one.estimated) for one in slowdown.periods)
    return SlowTime(slowdown.sub_domain.value, slowdown.cause, tuple(spans))


def _members(
    cluster: Cluster,
    rows: Sequence[_AttemptRow],
    logged: dict[int, list[list[TimedPoint]]],
    reported: Sequence[TimedPoint],
) -> dict[int, RunMember]:
    by_attempt = _progress_by_attempt(reported, rows)
    run_ids = {
        (row.user, row.name): one.point.run
        for row in rows
        for points in (*logged.get(row.pk, ()), by_attempt[row.pk])
        for one in points
        if one.point.kind is ProgressKind.RUN
    }
    members = {}
    for row in rows:
        # What a job reports itself is exact, and its log is then not needed.
        files = [by_attempt[row.pk]] if steps_in(by_attempt[row.pk]) else [*logged.get(row.pk, ()), by_attempt[row.pk]]
        stopped = row.end if row.sub_domain in NOT_A_FAULT else row.fault_time
        segments = segments_in(merge_progress(files), stopped)
        logs = {str(number): points for number, points in enumerate(logged.get(row.pk, ()))}
        if segments and (onset := lasting_nan(TrainingProgress(logs))):
            segments[-1] = with_nan_onset(segments[-1], onset)
        run_id = run_ids.get((row.user, row.name))
        entry = _entry(row, segments)
        family = RUN_ID_PREFIX + _digest(cluster.pk, run_id) if run_id else _family(cluster, row)
        progress = AttemptProgress(entry, run_id or row.name, row.pk in logged, segments)
        members[row.pk] = RunMember(family, _candidate(row, entry, segments), progress)
    return members


def _progress_by_attempt(reported: Sequence[TimedPoint], rows: Sequence[_AttemptRow]) -> dict[int, list[TimedPoint]]:
    """A point belongs to the attempt that started last, unless that ended long before: ids are reused."""
    by_attempt: dict[int, list[TimedPoint]] = defaultdict(list)
    spans = [(row.start, row.end or inf, row.pk) for row in rows]
    for one in reported:
        time = one.time or 0
        _, end, pk = next((span for span in reversed(spans) if span[0] <= time), spans[0])
        if one.point.kind is ProgressKind.RUN or spans[0][0] - 60 <= time <= end + 60:
            by_attempt[pk].append(one)
    return by_attempt


def _share_out(swaps: Sequence[SwapTime], rows: Sequence[_AttemptRow]) -> None:
    """As with progress, a swap belongs to the attempt that started last, unless that ended long before."""
    for swap in swaps:
        row = max((row for row in rows if row.start <= swap.end), key=attrgetter("start"), default=None)
        if row and swap.end <= (row.end or inf) + 60:
            row.swaps += (swap,)


def _family(cluster: Cluster, row: _AttemptRow) -> str:
    return _digest(cluster.pk, row.user, row.account, row.name, "" if row.name else row.job)


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()


def _entry(row: _AttemptRow, segments: Sequence[TrainingSegment]) -> AttemptUsage:
    faulty = row.sub_domain not in NOT_A_FAULT
    if (end := row.end) is None:
        known = [row.start, *(segment.end for segment in segments), *([row.fault_time] if faulty else ())]
        known += [span.end for span in row.slowed.spans] if row.slowed else []
        known += [swap.end for swap in row.swaps]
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
        sub_domain_of_loss(row.sub_domain),
        failed_at=min(max(start, row.fault_time), end) if faulty and not running else None,
        estimated=faulty or row.outcome == Outcome.PREEMPTED,
        slowed=row.slowed,
        swaps=row.swaps,
    )


def _candidate(row: _AttemptRow, entry: AttemptUsage, segments: Sequence[TrainingSegment]) -> RunCandidate:
    intended = row.sub_domain == SubDomain.NONE or (
        row.sub_domain == SubDomain.SCHEDULER and row.outcome == Outcome.CANCELLED
    )
    return RunCandidate(
        attempt=row.pk,
        job=row.job,
        start=entry.start,
        end=entry.end,
        submit=row.submit,
        gpus=entry.gpus,
        interrupted=not intended,
        running=entry.running,
        finished=bool(segments) and segments[-1].finished,
        resumed=segments[0].resumed if segments else None,
        reached=segments[-1].reached if segments else None,
        saved=any(save.durable for segment in segments for save in segment.saves),
    )
