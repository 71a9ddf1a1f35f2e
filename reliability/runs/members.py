"""Reading attempts as runs and the tally see them."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from math import inf
from typing import NamedTuple

from django.db.models import F
from msgspec import Struct, structs

from attribution.evidence import MarkKind
from attribution.scope.progress import TimedMark
from attribution.words import Outcome, SubDomain
from ingest.models import Attempt, Cluster
from reliability.loss import BLAMELESS
from reliability.metrics.chaining import Relative
from reliability.metrics.intervals import DAY
from reliability.metrics.ledger import Entry, sub_domain_of_loss
from reliability.metrics.step_lines import one_sequence, steps_in
from reliability.metrics.stints import Stint, stints_in
from reliability.runs.marks import logged_marks, reported_marks

NAMED = "+"  # begins the family of a run id
# Times and sizes beyond these are a mistake, which must not fill the rollups with days or overflow them.
EARLIEST, LATEST = 365 * DAY, 200 * 365 * DAY
LONGEST_ATTEMPT = 400 * DAY
MOST_GPUS = 10_000_000


class Course(Struct, frozen=True, array_like=True):
    """What the timeline of its run needs of an attempt."""

    entry: Entry  # as if it had no run
    name: str
    has_output: bool
    stints: list[Stint]


class Member(NamedTuple):
    family: str
    relative: Relative
    course: Course


class Reading(NamedTuple):
    ids: set[int]  # all that were looked at, also those that are gone or never started
    members: dict[int, Member]
    loners: dict[int, Entry]  # nothing but a record is known of these


class _Row(NamedTuple):
    pk: int
    dossier_id: int
    job: str
    name: str
    user: str
    account: str
    partition: str
    submit: datetime | None
    start: datetime | None
    end: datetime | None
    gpus: int | None
    outcome: str
    whose: str | None
    fault_time: datetime | None


def read_attempts(cluster: Cluster, attempt_ids: Collection[int]) -> Reading:
    """With the other attempts of their jobs, which share a run id and a log."""
    jobs = Attempt.objects.filter(pk__in=attempt_ids).values("dossier")
    attempts = Attempt.objects.filter(dossier__in=jobs).order_by("dossier", "start", "number")
    judged = attempts.annotate(whose=F("verdict__sub_domain"), fault_time=F("verdict__fault_time"))
    rows = [_Row(*row) for row in judged.values_list(*_Row._fields)]
    reading = Reading({*attempt_ids, *(row.pk for row in rows)}, {}, {})
    by_job = defaultdict(list)
    for row in rows:
        if row.start and row.whose and EARLIEST < row.start.timestamp() <= (row.end or row.start).timestamp() < LATEST:
            by_job[row.dossier_id].append(row)
    logged = logged_marks(cluster, [row.pk for row in rows])
    reported = reported_marks(cluster, {own[0].job for own in by_job.values()})
    for own in by_job.values():
        if len(own) == 1 and own[0].pk not in logged and own[0].job not in reported:
            reading.loners[own[0].pk] = _entry(own[0], [])
        else:
            reading.members.update(_members(cluster, own, logged, reported.get(own[0].job, [])))
    return reading


def _members(
    cluster: Cluster, rows: Sequence[_Row], logged: dict[int, list[list[TimedMark]]], reported: Sequence[TimedMark]
) -> dict[int, Member]:
    told = _shared_out(reported, rows)
    run_ids = {
        (row.user, row.name): one.mark.run
        for row in rows
        for marks in (*logged.get(row.pk, ()), told[row.pk])
        for one in marks
        if one.mark.kind is MarkKind.RUN
    }
    members = {}
    for row in rows:
        # What a job reports itself is exact, and its log is then not needed.
        files = [told[row.pk]] if steps_in(told[row.pk]) else [*logged.get(row.pk, ()), told[row.pk]]
        stopped = row.end if row.whose in BLAMELESS else row.fault_time
        stints = stints_in(one_sequence(files), stopped.timestamp() if stopped else None)
        run_id = run_ids.get((row.user, row.name))
        entry = _entry(row, stints)
        family = NAMED + _digest(cluster.pk, run_id) if run_id else _family(cluster, row)
        course = Course(entry, run_id or row.name, row.pk in logged, stints)
        members[row.pk] = Member(family, _relative(row, entry, stints), course)
    return members


def _shared_out(reported: Sequence[TimedMark], rows: Sequence[_Row]) -> dict[int, list[TimedMark]]:
    """A mark is the attempt's that had last started, unless that had long ended: job ids are used again."""
    told: dict[int, list[TimedMark]] = defaultdict(list)
    spans = [(row.start.timestamp(), row.end.timestamp() if row.end else inf, row.pk) for row in rows if row.start]
    for one in reported:
        time = one.time or 0
        _, end, pk = next((span for span in reversed(spans) if span[0] <= time), spans[0])
        if one.mark.kind is MarkKind.RUN or spans[0][0] - 60 <= time <= end + 60:
            told[pk].append(one)
    return told


def _family(cluster: Cluster, row: _Row) -> str:
    return _digest(cluster.pk, row.user, row.account, row.name, "" if row.name else row.job)


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).hexdigest()


def _entry(row: _Row, stints: Sequence[Stint]) -> Entry:
    assert row.start
    assert row.whose
    assert row.fault_time
    start, faulty, fault_time = row.start.timestamp(), row.whose not in BLAMELESS, row.fault_time.timestamp()
    known = [start, *(stint.end for stint in stints), *([fault_time] if faulty else ())]
    end = row.end.timestamp() if row.end else min(max(known), start + LONGEST_ATTEMPT)
    start = max(start, end - LONGEST_ATTEMPT)
    running = row.end is None and row.outcome == Outcome.RUNNING
    entry = Entry(
        row.partition,
        row.account,
        row.user,
        min(row.gpus or 0, MOST_GPUS),
        start,
        end,
        running,
        sub_domain_of_loss(row.whose),
        min(max(start, fault_time), end) if faulty and not running else None,
    )
    return structs.replace(entry, estimated=True) if faulty or row.outcome == Outcome.PREEMPTED else entry


def _relative(row: _Row, entry: Entry, stints: Sequence[Stint]) -> Relative:
    meant = row.whose == SubDomain.NONE or (row.whose == SubDomain.SCHEDULER and row.outcome == Outcome.CANCELLED)
    return Relative(
        attempt=row.pk,
        job=row.job,
        start=entry.start,
        end=entry.end,
        submit=row.submit.timestamp() if row.submit else None,
        gpus=entry.gpus,
        interrupted=not meant,
        running=entry.running,
        finished=bool(stints) and stints[-1].finished,
        resumed=stints[0].resumed if stints else None,
        reached=stints[-1].reached if stints else None,
        saved=any(save.durable for stint in stints for save in stint.saves),
    )
