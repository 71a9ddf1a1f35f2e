"""Filters that demote the events which cannot be the cause. Each filter gives its reason in words."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from enum import StrEnum
from math import inf
from typing import NamedTuple

from attribution.enums import EvidenceSource, Speaker
from attribution.events import MAX_CLOCK_SKEW, SAME_TIME_SECONDS, Event, Severity, min_gap, precedes
from attribution.rule_schema import SymptomKind, Trait, matches_any_glob
from attribution.scope.attempt_scope import AttemptScope
from attribution.scope.node_clocks import LIVE_SECONDS
from attribution.story.errors import GRACE_SECONDS, outlived_errors
from attribution.story.outcome import MAX_COLLECTIVE_WAIT, JobStop
from attribution.times import TimeBasis, format_duration

BOOT_SECONDS = 180
# A fault that no job survives gets more than the clocks' skew before progress or silence rules it out.
FATAL_MARGIN = 300
EXIT_REPORT_LINES = 3


class DemotionFilter(StrEnum):
    OTHER_NODE = "other-node"
    OTHER_JOB = "other-job"
    BEFORE_START = "before-start"
    AFTER_END = "after-end"
    BOOT = "boot"
    NOTICE = "notice"
    SURVIVED = "survived"
    RECOVERED = "recovered"
    AFTER_STOP = "after-stop"
    OUTRANKED = "outranked"
    ROUTINE = "routine"
    NO_FAILURE = "no-failure"


OUT_OF_SCOPE = frozenset(
    {
        DemotionFilter.OTHER_NODE,
        DemotionFilter.OTHER_JOB,
        DemotionFilter.BEFORE_START,
        DemotionFilter.AFTER_END,
        DemotionFilter.BOOT,
    }
)


class Demotion(NamedTuple):
    filter: DemotionFilter
    reason: str


Demotions = dict[Event, Demotion]
_Reasons = Iterator[tuple[Event, str]]


def demote_unrelated(events: Sequence[Event], scope: AttemptScope) -> Demotions:
    filters: dict[DemotionFilter, Callable[[Sequence[Event], AttemptScope], _Reasons]] = {
        DemotionFilter.OTHER_NODE: _on_other_nodes,
        DemotionFilter.OTHER_JOB: _of_other_jobs,
        DemotionFilter.BEFORE_START: _before_start,
        DemotionFilter.AFTER_END: _after_end,
        DemotionFilter.BOOT: _part_of_booting,
        DemotionFilter.NOTICE: _notices,
        DemotionFilter.SURVIVED: _survived,
        DemotionFilter.RECOVERED: _worked_around,
    }
    demotions: Demotions = {}
    for name, find in filters.items():
        for event, reason in find(events, scope):
            demotions.setdefault(event, Demotion(name, reason))
    return demotions


def _on_other_nodes(events: Sequence[Event], scope: AttemptScope) -> _Reasons:
    for event in events if scope.places.allocation else ():
        if event.on_node and event.node and event.node not in scope.places.nodes:
            yield event, "The job did not run on this node."


def _of_other_jobs(events: Sequence[Event], scope: AttemptScope) -> _Reasons:
    """The kernel names the job on one line of an out-of-memory report, and only the process on the next."""
    yield from _of_earlier_runs(events, scope)
    ours = {scope.attempt.job, scope.attempt.raw_id, *(job for output in scope.outputs for job in output.scan.job_ids)}
    known = scope.attempt.raw_id or (scope.attempt.state and scope.attempt.job.isdigit())
    if not (known or any(output.scan.job_ids for output in scope.outputs)):
        return
    named = [event for event in events if event.on_node and event.details.get("job", scope.attempt.job) not in ours]
    owners: dict[object, str] = {
        (event.node, event.match.pid): event.details["job"] for event in named if event.match.pid
    }
    for event in named:
        yield event, f"This is about another job, {event.details['job']}."
    for event in events if owners else ():
        if event.on_node and (job := owners.get((event.node, event.match.pid))):
            yield event, f"This is about another job, {job}."


def _of_earlier_runs(events: Sequence[Event], scope: AttemptScope) -> _Reasons:
    """Several jobs may append to one file. If no record gives the start, the attempt is the last of them."""
    notices = [
        event
        for event in events
        if event.in_job and event.match.speaker is Speaker.SCHEDULER and event.time is not None
    ]
    notices.sort(key=lambda notice: notice.line)
    begun = {notice.file: scope.start if scope.attempt.start else notice.latest for notice in notices}
    ends = {
        notice.file: notice.line
        for notice in notices
        if notice.symptom.outcome and notice.latest < begun[notice.file] - GRACE_SECONDS
    }
    for event in events if ends else ():
        if event.in_job and event.line <= ends.get(event.file, 0):
            yield event, "This is from an earlier job or attempt that wrote to the same file."


def _before_start(events: Sequence[Event], scope: AttemptScope) -> _Reasons:
    for event in events:
        # The fault that ended the node's previous job can be within the clock skew of this job's start.
        if event.on_node and event.latest < scope.start:
            yield event, f"This happened {format_duration(scope.start - event.latest)} before the job started."


def _after_end(events: Sequence[Event], scope: AttemptScope) -> _Reasons:
    node_died = scope.attempt.state == "NODE_FAIL"
    released = {scope.places.host(node): since.timestamp() for node, since in scope.attempt.released}
    for event in events:
        if event.on_node and (since := released.get(event.node or "")) and event.earliest > since + MAX_CLOCK_SKEW:
            yield event, f"This happened {format_duration(event.earliest - since)} after the node left the job."
            continue
        # A health check reports what is still wrong, and a node that died logs again after it has restarted.
        late = event.symptom.reported_late and (event.source is EvidenceSource.HEALTH or node_died)
        if late or not event.on_node:
            continue
        if event.earliest > scope.end + MAX_CLOCK_SKEW or (
            event.onset > scope.end + LIVE_SECONDS and scope.has_certain_time(event)
        ):
            yield event, f"This happened {format_duration(event.earliest - scope.end)} after the job ended."


def _part_of_booting(events: Sequence[Event], scope: AttemptScope) -> _Reasons:
    boots: dict[tuple[str, str | None], Event] = {}
    for event in (event for event in events if event.source is EvidenceSource.SYSLOG):
        stamp = event.match.stamp
        if event.has(Trait.BOOT):
            boots[event.file, event.node] = event
            if event.time is None or scope.start == -inf:
                yield event, "Every kernel log begins with a boot. Nothing shows that this boot interrupted the job."
        elif event.symptom.survivable and not event.has(Trait.OUTLASTS_BOOT):
            boot = boots.get((event.file, event.node))
            just_up = stamp and stamp.basis is TimeBasis.UPTIME and stamp.seconds < BOOT_SECONDS
            if just_up or (boot and 0 <= min_gap(boot, event) < BOOT_SECONDS):
                yield event, "This happened while the node was starting up."


def _notices(events: Sequence[Event], scope: AttemptScope) -> _Reasons:
    return (
        (event, "This kind of event does not end a job.")
        for event in events
        if event.symptom.kind is SymptomKind.NOTICE
    )


def _survived(events: Sequence[Event], scope: AttemptScope) -> _Reasons:
    progress = scope.progress
    last = progress.last_step
    reason = (
        f"Training continued afterwards, to step {last.point.step}."
        if last and last.point.step
        else "Training continued afterwards."
    )
    for event in events:
        summary = event.source is EvidenceSource.RECORD or event.match.speaker is Speaker.ACCOUNTING
        # In one file the order of the lines is surer than two clocks, which may keep different zones.
        if not (summary or progress.is_after_last_timed_line(event.file, event.line)) and (
            progress.last_time or -inf
        ) > _last_seen(event) + _margin(event):
            yield event, reason
    yield from _of_replaced_replicas(events)
    yield from outlived_errors(events, scope)


def _of_replaced_replicas(events: Sequence[Event]) -> _Reasons:
    """The launcher may report a process's exit a moment after a spare has taken over from it."""
    for swap in (event for event in events if event.symptom.finding == "replica_swapped"):
        for event in events:
            last = swap.last_line + EXIT_REPORT_LINES * event.has(Trait.EXIT)
            if event.in_job and event.file == swap.file and event.last_line <= last and event.node in (swap.node, None):
                yield event, "A spare took over from this process, and training continued."
    for end in (event for event in events if event.symptom.finding == "replicas_finished"):
        for event in events:
            if event.in_job and event.file == end.file and event.last_line < end.line:
                yield event, "Training finished on every rank without this process."


def _worked_around(events: Sequence[Event], scope: AttemptScope) -> _Reasons:
    for fault, later in find_recoveries([event for event in events if event.in_job]).items():
        if fault.last_line < later.last_line:
            yield fault, f"The program worked around this: “{later.symptom.title}”."


def _last_seen(event: Event) -> float:
    first, last = event.match.stamp, event.match.last_stamp
    if first and last and first.basis is last.basis:
        return event.latest + max(0, last.seconds - first.seconds)
    return inf if event.in_job and event.last_line != event.line and not first else event.latest


def _margin(event: Event) -> float:
    return MAX_CLOCK_SKEW if event.symptom.survivable or not event.is_fault else FATAL_MARGIN


def demote_by_stop(events: Sequence[Event], stop: JobStop, scope: AttemptScope) -> Demotions:
    """Demote what a node logged too long before or after the job stopped, and errors that a healthy job printed."""
    demotions: Demotions = {}
    counter = scope.progress.counter
    for event in events if stop.healthy and counter else ():
        # Steps in another file cannot be put in order with the error, but the job kept training.
        if (
            counter
            and event.in_job
            and event.is_fault
            and event.severity < Severity.FATAL
            and event.file != counter.file
        ):
            demotions[event] = Demotion(DemotionFilter.SURVIVED, "Training continued until the job was told to stop.")
    for event in (event for event in events if event.on_node):
        long_ago = event.symptom.survivable and stop.alive_at == -inf and stop.dead_by < inf
        if _last_seen(event) + _margin(event) < stop.alive_at:
            demotions[event] = Demotion(
                DemotionFilter.SURVIVED, "The job's collectives were still completing afterwards."
            )
        elif stop.healthy and (scope.progress.last_time or -inf) > event.latest + SAME_TIME_SECONDS:
            demotions[event] = Demotion(DemotionFilter.SURVIVED, "Training continued until the job was told to stop.")
        elif long_ago and _last_seen(event) + MAX_COLLECTIVE_WAIT + MAX_CLOCK_SKEW < stop.likely_at:
            wait = format_duration(stop.likely_at - event.latest)
            demotions[event] = Demotion(
                DemotionFilter.SURVIVED, f"Jobs can survive this fault, and this job ran for another {wait}."
            )
        elif event.onset > stop.dead_by + _margin(event) and not event.symptom.reported_late:
            delay = format_duration(event.earliest - stop.dead_by)
            demotions[event] = Demotion(
                DemotionFilter.AFTER_STOP, f"This happened {delay} after the job had stopped working."
            )
    return demotions


def find_recoveries(events: Sequence[Event]) -> dict[Event, Event]:
    """Map each fault that cleared to the event that says so."""
    clearing = defaultdict(list)
    for event in (event for event in events if event.symptom.clears):
        clearing[event.node].append(event)
    cleared = {}
    for fault in (event for event in events if event.symptom.survivable and event.node in clearing):
        for later in clearing[fault.node]:
            parts = [(fault.details.get(name), later.details.get(name)) for name in ("device", "server")]
            same_part = all(ours == theirs or not (ours and theirs) for ours, theirs in parts)
            if same_part and matches_any_glob(fault.symptom.id, later.symptom.clears) and precedes(fault, later):
                cleared[fault] = later
                break
    return cleared
