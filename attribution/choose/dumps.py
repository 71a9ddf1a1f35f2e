"""What dumps of collectives and the probe's alarms add to a diagnosis."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from msgspec import Struct, structs

from attribution.diagnosis import EvidenceCoverage
from attribution.enums import EvidenceSource, SubDomain
from attribution.events import MAX_CLOCK_SKEW, Event
from attribution.evidence import Evidence, RuleMatch
from attribution.ranks.picture import RankPicture
from attribution.ranks.traces import PROBE, STALL_KINDS, Alarm, AlarmKind, ProbedSlowdown
from attribution.rule_schema import SymptomKind, Trait
from attribution.scope.attempt_scope import AttemptScope
from attribution.story.outcome import KILL_SECONDS, JobStop

NOT_ENTERED, INCONSISTENT, NO_DUMP = "not_entered", "inconsistent", "no_dump"


class TracedDelay(NamedTuple):
    """The share of the job's time that a slowdown cost while the dumps were recorded. It is 0 if they cannot tell."""

    start: float = 0
    end: float = 0
    share: float = 0
    estimated: bool = False
    throughout: bool = False


class DumpFindings(Struct, frozen=True, kw_only=True):
    stop: JobStop  # narrowed by the times in the dumps
    hang: Event | None = None
    group_only: bool = False
    slowdown: Event | None = None
    slow_ranks: tuple[int, ...] = ()
    delay: TracedDelay | None = None  # from dumps other than the probe's snapshot
    probed: tuple[ProbedSlowdown, ...] = ()
    picture: RankPicture | None = None
    coverage: tuple[EvidenceCoverage, ...] = ()
    notes: tuple[str, ...] = ()
    alarms: tuple[Event, ...] = ()  # the probe's, most severe first; a stall alarm becomes the `hang` instead

    @property
    def pinpointed_hang(self) -> Event | None:
        """The hang, if the dumps narrow it to particular ranks."""
        return None if self.group_only else self.hang

    def fits(self, fault: Event) -> bool:
        """Whether the fault is on the ranks or nodes where the hang began, as far as either place is known."""
        hang = self.pinpointed_hang
        if hang is None or (fault.symptom.sub_domain is SubDomain.NETWORK and hang.symptom.finding != NOT_ENTERED):
            return True
        if fault.in_job and fault.ranks and hang.ranks:
            return not fault.ranks.isdisjoint(hang.ranks)
        return not (fault.nodes and hang.nodes and fault.nodes.isdisjoint(hang.nodes))

    def explains(self, fault: Event) -> bool:
        """A mismatch aborts whichever rank notices it, which need not be the rank that differs."""
        hang = self.hang
        return hang is not None and hang.symptom.finding == INCONSISTENT and hang.symptom.can_explain(fault.symptom)

    def links(self, roots: Sequence[Event], faults: Sequence[Event]) -> dict[Event, Event]:
        """The cause-and-effect links between the hang and the other events."""
        if self.hang is None:
            return {}
        if self.hang in roots:
            return dict.fromkeys(filter(self.explains, faults), self.hang)
        fitting = (root for root in roots if root.symptom.kind is SymptomKind.FAULT and self.fits(root))
        return {self.hang: root} if (root := next(fitting, None)) else {}


def is_snapshot(evidence: Evidence) -> bool:
    return bool(evidence.scan.traces) and evidence.scan.traces[0].source == PROBE


def with_newest_snapshot(scope: AttemptScope, stop: JobStop) -> tuple[AttemptScope, list[Event]]:
    """Drop all the probe's snapshots but the newest, and return its alarms, most severe first.

    Each snapshot holds every alarm that is still active, so the older snapshots add nothing.
    """
    others = [evidence for evidence in scope.evidence if not is_snapshot(evidence)]
    in_time = (
        evidence
        for evidence in scope.evidence
        if is_snapshot(evidence) and scope.start <= _taken_at(evidence) <= scope.end + MAX_CLOCK_SKEW
    )
    if not (snapshots := [evidence for evidence in in_time if not _shows_only_the_kill(evidence, stop)]):
        return structs.replace(scope, evidence=others), []
    newest = max(snapshots, key=lambda evidence: (_taken_at(evidence), evidence.file))
    # The probe may have lost its connection to the server before it could clear an alarm.
    went_on = (scope.progress.last_time or -inf) > _taken_at(newest) + MAX_CLOCK_SKEW
    alarms = [
        raised
        for raised in newest.scan.alarms
        if raised.since >= scope.start and not (went_on and raised.concern in STALL_KINDS)
    ]
    alarms.sort(key=lambda alarm: (list(AlarmKind).index(alarm.concern), alarm.since))
    return structs.replace(scope, evidence=[*others, newest]), [_alarm_event(alarm, newest, scope) for alarm in alarms]


def stalled(stop: JobStop, stall: Event) -> JobStop:
    """Narrow the stop to the time of a stall alarm."""
    alive_at = max(stop.alive_at, min(stall.earliest, stop.dead_by))
    dead_by = max(alive_at, min(stop.dead_by, stall.latest))
    seconds = stop.stall or max(1.0, stall.latest - stall.earliest)
    return structs.replace(stop, alive_at=alive_at, dead_by=dead_by, stall=seconds)


def notes_on_corruption(alarms: Sequence[Event], roots: Sequence[Event]) -> list[str]:
    """Corruption is worth a note even when the job completed."""
    return [
        f"{alarm.symptom.title}. {alarm.match.text} The last checkpoint known to be good: {alarm.details['good']}."
        for alarm in alarms[:1]
        if alarm.has(Trait.CORRUPTS) and alarm not in roots
    ]


def has_dumps(scope: AttemptScope) -> bool:
    return any(evidence.scan.traces for evidence in scope.evidence)


def _shows_only_the_kill(snapshot: Evidence, stop: JobStop) -> bool:
    """An order to stop reaches some ranks first, and the others then lose a peer, which looks like a stall."""
    if not stop.healthy or not stop.ending or (ordered_at := stop.ending.time) is None:
        return False
    stalls = (alarm for alarm in snapshot.scan.alarms if alarm.concern in STALL_KINDS)
    return _taken_at(snapshot) >= ordered_at and any(alarm.since > ordered_at - KILL_SECONDS for alarm in stalls)


def _taken_at(snapshot: Evidence) -> float:
    return snapshot.scan.last_stamp.seconds if snapshot.scan.last_stamp else -inf


def _alarm_event(alarm: Alarm, snapshot: Evidence, scope: AttemptScope) -> Event:
    line = next((trace.line for trace in snapshot.scan.traces if trace.rank in alarm.ranks[:1]), 1)
    details = {"finding": alarm.finding, "device": alarm.device, "good": alarm.resume_from or "none"}
    symptom = scope.rules.findings[f"probe_{alarm.concern.name.lower()}"]
    match = RuleMatch(PROBE.lower(), symptom.id, line, f"{alarm.finding}.")
    nodes = frozenset(map(scope.places.host, alarm.nodes))
    if scope.attempt.nodes:  # a job can name any node in its heartbeats
        nodes &= scope.places.allocation
    return Event(
        symptom=symptom,
        match=match,
        members=(match,),
        file=snapshot.file,
        source=EvidenceSource.DUMP,
        details={name: value for name, value in details.items() if value},
        node=min(nodes, default=None),
        rank=min(alarm.ranks, default=None),
        nodes=nodes,
        ranks=frozenset(alarm.ranks),
        time=alarm.since,
        earliest=alarm.since,
        latest=max(alarm.since, _taken_at(snapshot)) if alarm.concern in STALL_KINDS else alarm.since,
    )
