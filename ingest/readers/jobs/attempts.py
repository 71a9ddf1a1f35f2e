"""The attempts that several job records describe: duplicates merged, requeues inferred, and reused ids told apart."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, time, timedelta
from typing import Any

from msgspec import structs

from attribution.attempt import REQUEUED, RESIZING, AttemptRecord, JobStep
from attribution.enums import Outcome

# A requeue resets the submit time. Records that lie further apart than this are of two jobs with one id.
MAX_REQUEUE_GAP = timedelta(days=1)
MAX_RUN_WITHOUT_LIMIT = timedelta(days=30)

NEVER = datetime.max.replace(tzinfo=UTC)
IDENTITY = ("job", "outcome", "state", "number", "file", "line", "cut_at", "unrecorded")
DETAILS = tuple(name for name in AttemptRecord.__struct_fields__ if name not in IDENTITY)
CUT_BY_SACCT = ("name", "user", "account", "partition")
MISSING = (None, "", ())

# An interrupted job may be held for a long time before it runs again, unlike a job that completed.
MAX_HOLD_TIME = timedelta(days=30)
_NAMES = ("user", "account", "name")
_NO_STATE, _PENDING, _RUNNING, _ENDED = range(4)


def merge_attempts(attempts: Iterable[AttemptRecord]) -> list[AttemptRecord]:
    """One numbered record for each attempt, sorted by job and start. The order of the input does not matter."""
    by_job: dict[str, list[AttemptRecord]] = defaultdict(list)
    for attempt in attempts:
        by_job[attempt.job].append(attempt)
    merged = []
    for job in sorted(by_job, key=job_order):
        records = by_job[job]
        if len(records) > 1:
            groups = _group(_dated_from_last_resize(records))
            records = _with_resizes_joined(sorted(map(_join, groups), key=_time_order))
        if len(records) > 1 or records[0].restarts or records[0].derived_exit_code:
            records = list(_with_requeues(records))
        for number, record in enumerate(records, 1):
            merged.append(record if record.number == number else structs.replace(record, number=number))
    return merged


def are_parts_of_one_attempt(one: AttemptRecord, other: AttemptRecord) -> bool:
    """`sacct --truncate` cuts an attempt's times to the window asked for, so its parts touch or overlap."""
    if not (one.start and other.start) or (one.submit and other.submit and one.submit != other.submit):
        return False
    first, second = (one, other) if one.start <= other.start else (other, one)
    until = first.end or first.cut_at
    same_nodes = first.nodes == second.nodes or not (first.nodes and second.nodes)
    same_state = first.state == second.state or first.outcome is Outcome.RUNNING
    return until is not None and max(one.start, other.start) <= until and same_nodes and same_state


def job_order(job: str) -> tuple[list[tuple[bool, int, str]], str]:
    """Sorts 9 before 10, and 15_2 before 15_10."""
    parts = job.replace("+", "_").split("_")
    return [(False, len(part), part) if part.isdigit() else (True, 0, part) for part in parts], job


def is_same_job(earlier: AttemptRecord, later: AttemptRecord) -> bool:
    for ours, theirs in ((earlier.user, later.user), (earlier.account, later.account)):
        # sacct cuts a long name, and marks that with a plus.
        is_cut = ours.endswith("+") or theirs.endswith("+")
        length = min(len(ours), len(theirs)) - 1 if is_cut else None
        if ours and theirs and ours[:length] != theirs[:length]:
            return False
    until, since = earlier.end or earlier.start or earlier.submit, later.submit or later.start or later.end
    if not (until and since):
        return True
    return since - until <= (MAX_REQUEUE_GAP if later.submit and earlier.state == "COMPLETED" else MAX_HOLD_TIME)


def split_into_jobs(attempts: Sequence[AttemptRecord]) -> list[range]:
    """Split attempts that share a job id, given in order of time, into the index range of each job that had the id."""
    jobs: list[range] = []
    for at, attempt in enumerate(attempts):
        if jobs and is_same_job(attempts[at - 1], attempt) and _has_same_owner(attempts, jobs[-1], attempt):
            jobs[-1] = range(jobs[-1].start, at + 1)
        else:
            jobs.append(range(at, at + 1))
    return jobs


def fill_missing_names(attempts: Sequence[AttemptRecord]) -> list[AttemptRecord]:
    """A requeue keeps its user, account and name, so copy them to the job's attempts that lack them."""
    shared = []
    for job in split_into_jobs(attempts):
        own = [attempts[at] for at in job]
        known = {name: value for one in own for name in _NAMES if (value := getattr(one, name))}
        shared += [structs.replace(one, **{k: v for k, v in known.items() if not getattr(one, k)}) for one in own]
    return shared


def _dated_from_last_resize(records: list[AttemptRecord]) -> list[AttemptRecord]:
    """`scontrol` keeps a job's first times through a resize, but the end that it shows is that of the last record."""
    resizes = {(one.start, one.end) for one in records if one.state == RESIZING and one.start and one.end}
    last: dict[datetime | None, datetime] = {}
    for start, end in sorted(resizes, reverse=True):
        last[start] = last.get(end, end)
    return [
        structs.replace(one, submit=one.submit and since, start=since)
        if (since := last.get(one.start)) and one.state != RESIZING and one.end and one.end >= since
        else one
        for one in records
    ]


def _with_resizes_joined(records: Sequence[AttemptRecord]) -> list[AttemptRecord]:
    """Slurm begins a new record when a running job loses a node, as under --no-kill. The job's processes go on."""
    joined: list[AttemptRecord] = []
    for record in records:
        if joined and joined[-1].state == RESIZING and record.start and joined[-1].end == record.start:
            before = joined.pop()
            kept = {*(record.nodes or before.nodes), *(node for node, _ in before.released)}
            steps = {step.id: step for step in (*before.steps, *record.steps) if step.state != RESIZING}
            record = structs.replace(
                record,
                submit=before.submit,
                start=before.start,
                nodes=tuple(dict.fromkeys([*before.nodes, *record.nodes])),  # a rank keeps its place among them
                gpus=max(before.gpus or 0, record.gpus or 0) or None,
                output_paths=record.output_paths or before.output_paths,
                steps=tuple(steps.values()),
                released=(*before.released, *((node, record.start) for node in before.nodes if node not in kept)),
            )
        joined.append(record)
    return joined


def _with_requeues(records: Sequence[AttemptRecord]) -> Iterator[AttemptRecord]:
    """One job's merged records, in order, with a placeholder wherever they show that attempts are missing."""
    earlier: AttemptRecord | None = None
    for record, following in zip(records, [*records[1:], None], strict=True):
        if following and record.outcome is Outcome.RUNNING and _follows(record, following):
            end = following.submit or following.start
            record = structs.replace(record, state=REQUEUED, outcome=Outcome.UNKNOWN, end=end, cut_at=None)
        previous = earlier if earlier and _follows(earlier, record) else None
        if _lacks_attempts(previous, record):
            yield (previous := _placeholder_before(record))
        if previous and record.derived_exit_code:
            record = structs.replace(record, derived_exit_code="")  # it is inherited from the attempt before
        yield (earlier := record)


def _follows(earlier: AttemptRecord, later: AttemptRecord) -> bool:
    if earlier.user and later.user and earlier.user[:7] != later.user[:7]:  # sacct may cut a name there
        return False
    requeued_at = later.submit or later.start
    if earlier.end or not (earlier.start and requeued_at):
        return not (earlier.end and later.submit) or later.submit - earlier.end <= MAX_REQUEUE_GAP
    limit = timedelta(seconds=earlier.time_limit_seconds) if earlier.time_limit_seconds else MAX_RUN_WITHOUT_LIMIT
    return timedelta() < requeued_at - earlier.start <= limit + MAX_REQUEUE_GAP


def _lacks_attempts(previous: AttemptRecord | None, record: AttemptRecord) -> bool:
    if previous is None:
        return bool(record.restarts) or _inherited_a_failure(record)
    return previous.restarts is not None and (record.restarts or 0) > previous.restarts + 1


def _inherited_a_failure(record: AttemptRecord) -> bool:
    """Whether a step of the job failed although this attempt's steps are all listed and all completed."""
    numbers = {int(step.id) for step in record.steps if step.id.isdecimal()}
    all_listed = bool(numbers) and max(numbers) == len(numbers) - 1
    return bool(record.derived_exit_code) and all_listed and all(step.state == "COMPLETED" for step in record.steps)


def _placeholder_before(record: AttemptRecord) -> AttemptRecord:
    return AttemptRecord(
        job=record.job,
        state=REQUEUED,
        name=record.name,
        user=record.user,
        account=record.account,
        partition=record.partition,
        end=record.submit or record.start,
        unrecorded=True,
        file=record.file,
        line=record.line,
    )


def _group(records: list[AttemptRecord]) -> list[list[AttemptRecord]]:
    """Group the records of each attempt: by submit time, else by start, else by end, else by state."""
    groups: list[list[AttemptRecord]] = []
    known: dict[tuple[str, datetime], list[AttemptRecord]] = {}
    timeless = []
    for record in sorted(records, key=lambda record: (not record.submit, not record.start, _time_order(record))):
        times = (("submit", record.submit), ("start", record.start), ("end", record.end))
        keys = [(name, moment) for name, moment in times if moment]
        if not keys:
            timeless.append(record)
            continue
        if keys[0] not in known:
            groups.append([])
            known[keys[0]] = groups[-1]
        group = known[keys[0]]
        group.append(record)
        for key in keys[1:]:
            known.setdefault(key, group)
    groups = _with_parts_joined(groups)
    for record in timeless:
        _place_timeless(record, groups)
    return groups


def _with_parts_joined(groups: list[list[AttemptRecord]]) -> list[list[AttemptRecord]]:
    """Join the parts of one attempt that have no submit time to link them. The order of the groups is kept."""
    latest: list[AttemptRecord] = []
    for group in sorted(groups, key=lambda group: min(map(_time_order, group))):
        both_submitted = any(one.submit for one in latest) and any(one.submit for one in group)
        if not both_submitted and any(_is_next_part(one, other) for one in latest for other in group):
            latest += group
            group.clear()
        else:
            latest = group
    return list(filter(None, groups))


def _is_next_part(one: AttemptRecord, other: AttemptRecord) -> bool:
    """Two finished rows of one file that only touch are two attempts, unless they touch where exports are cut."""
    listed_together = one.file == other.file and one.line != other.line and one.end == other.start
    is_midnight = other.start is not None and other.start.time() == time.min
    return are_parts_of_one_attempt(one, other) and (is_midnight or not listed_together)


def _place_timeless(record: AttemptRecord, groups: list[list[AttemptRecord]]) -> None:
    """Add a record with no times to the latest group that fits, since sacct shows the latest attempt by default.

    Two rows of one file are always two attempts.
    """
    free = [
        group
        for group in groups[-20:]
        if all(other.file != record.file or other.line == record.line for other in group)
    ]
    alike = [group for group in free if any(other.state == record.state for other in group)]
    unfinished = [
        group for group in free if not _lifecycle_stage(record) == max(map(_lifecycle_stage, group)) == _ENDED
    ]
    if candidates := alike or unfinished:
        candidates[-1].append(record)
    else:
        groups.append([record])


def _time_order(record: AttemptRecord) -> tuple[datetime, datetime, str, int, str]:
    begun = record.start or record.submit or record.end or NEVER
    return begun, record.submit or NEVER, record.file, record.line or 0, record.state


def _lifecycle_stage(record: AttemptRecord) -> int:
    if record.outcome is Outcome.RUNNING:
        return _RUNNING
    if record.state == "PENDING":
        return _PENDING
    return _ENDED if record.state or record.outcome is not Outcome.UNKNOWN else _NO_STATE


def _precedence(record: AttemptRecord) -> tuple[int, bool, int, int, str]:
    filled = sum(getattr(record, name) not in MISSING for name in DETAILS)
    return _lifecycle_stage(record), record.outcome is not Outcome.UNKNOWN, filled, len(record.steps), repr(record)


def _join(group: list[AttemptRecord]) -> AttemptRecord:
    if len(group) == 1:
        return group[0]
    best, *others = sorted(group, key=_precedence, reverse=True)
    for other in others:
        changes: dict[str, Any] = {name: getattr(other, name) for name in DETAILS if _improves(name, best, other)}
        best = structs.replace(best, **changes)
    # Each export that was cut to a window has a part of the attempt's time, and only the steps of that part.
    latest = [record for record in (best, *others) if _lifecycle_stage(record) == _lifecycle_stage(best)]
    steps: dict[str, JobStep] = {}
    for record in latest:
        steps |= {step.id: step for step in record.steps if step.id not in steps}
    return structs.replace(
        best,
        start=min((record.start for record in group if record.start), default=None),
        end=max((record.end for record in latest if record.end), default=best.end),
        steps=tuple(steps.values()),
    )


def _improves(name: str, best: AttemptRecord, other: AttemptRecord) -> bool:
    held, offered = getattr(best, name), getattr(other, name)
    if name in ("exit_code", "steps") and _lifecycle_stage(other) < _lifecycle_stage(best):
        return False  # in the earlier record these values were not final
    if name in CUT_BY_SACCT and held.endswith("+"):
        return len(offered) > len(held) and bool(offered.startswith(held[:-1]))
    if name == "exit_code" and (status := held.removesuffix(":0")).isdecimal() and held != "0:0":
        return bool(offered == f"{int(status) + 128}:0")  # sacct drops the top bit: 143 shows as 15
    return held in MISSING


def _has_same_owner(attempts: Sequence[AttemptRecord], job: range, attempt: AttemptRecord) -> bool:
    """Compare with the job's latest attempt that names an owner, since the previous attempt may name none."""
    named = next((attempts[at] for at in reversed(job) if attempts[at].user or attempts[at].account), None)
    return named is None or is_same_job(structs.replace(named, end=None, start=None, submit=None), attempt)
