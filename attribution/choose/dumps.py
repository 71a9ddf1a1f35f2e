"""What dumps of collectives add to a diagnosis. The analysis is imported only when there are some."""

from collections.abc import Sequence
from math import inf

from msgspec import Struct, structs

from attribution.diagnosis import EvidenceCoverage
from attribution.enums import EvidenceSource, SubDomain
from attribution.events import MAX_CLOCK_SKEW, Event
from attribution.evidence import Evidence, RuleMatch
from attribution.ranks.picture import RankPicture
from attribution.ranks.traces import PROBE, STALL_KINDS, Alarm, AlarmKind
from attribution.rule_schema import SymptomKind, Trait
from attribution.scope.attempt_scope import AttemptScope
from attribution.story.outcome import KILL_SECONDS, JobStop

NOT_ENTERED, INCONSISTENT, NO_DUMP = "not_entered", "inconsistent", "no_dump"


def is_snapshot(one: Evidence) -> bool:
    return bool(one.scan.traces) and one.scan.traces[0].source == PROBE


def with_newest_snapshot(scope: AttemptScope, stop: JobStop) -> tuple[AttemptScope, list[Event]]:
    """With its alarms, the gravest first."""
    others = [one for one in scope.evidence if not is_snapshot(one)]
    in_time = (
        one
        for one in scope.evidence
        if is_snapshot(one) and scope.start <= _taken_at(one) <= scope.end + MAX_CLOCK_SKEW
    )
    if not (snapshots := [one for one in in_time if not _shows_only_the_kill(one, stop)]):
        return structs.replace(scope, evidence=others), []
    newest = max(snapshots, key=lambda one: (_taken_at(one), one.file))
    # The probe may have lost touch with the server before it could take an alarm back.
    went_on = (scope.progress.last_time or -inf) > _taken_at(newest) + MAX_CLOCK_SKEW
    alarms = [a for a in newest.scan.alarms if a.since >= scope.start and not (went_on and a.concern in STALL_KINDS)]
    alarms.sort(key=lambda alarm: (list(AlarmKind).index(alarm.concern), alarm.since))
    return structs.replace(scope, evidence=[*others, newest]), [_event(alarm, newest, scope) for alarm in alarms]


def stalled(stop: JobStop, stall: Event) -> JobStop:
    alive_at = max(stop.alive_at, min(stall.earliest, stop.dead_by))
    dead_by = max(alive_at, min(stop.dead_by, stall.latest))
    seconds = stop.stall or max(1.0, stall.latest - stall.earliest)
    return structs.replace(stop, alive_at=alive_at, dead_by=dead_by, stall=seconds)


def notes_on_corruption(alarms: Sequence[Event], roots: Sequence[Event]) -> list[str]:
    """A job that completes is no less corrupt for that."""
    return [
        f"{alarm.symptom.title}. {alarm.match.text} The last checkpoint known to be good: {alarm.details['good']}."
        for alarm in alarms[:1]
        if alarm.has(Trait.CORRUPTS) and alarm not in roots
    ]


def _shows_only_the_kill(snapshot: Evidence, stop: JobStop) -> bool:
    """An order to stop reaches some ranks first, and the others then lose a peer."""
    if not stop.healthy or not stop.ending or (told := stop.ending.time) is None:
        return False
    stalls = (alarm for alarm in snapshot.scan.alarms if alarm.concern in STALL_KINDS)
    return _taken_at(snapshot) >= told and any(alarm.since > told - KILL_SECONDS for alarm in stalls)


def _taken_at(snapshot: Evidence) -> float:
    return snapshot.scan.last_stamp.seconds if snapshot.scan.last_stamp else -inf


def _event(alarm: Alarm, snapshot: Evidence, scope: AttemptScope) -> Event:
    line = next((trace.line for trace in snapshot.scan.traces if trace.rank in alarm.ranks[:1]), 1)
    details = {"finding": alarm.finding, "device": alarm.device, "good": alarm.resume_from or "none"}
    symptom = scope.rules.findings[f"probe_{alarm.concern.name.lower()}"]
    match = RuleMatch(PROBE.lower(), symptom.id, line, f"{alarm.finding}.")
    nodes = frozenset(map(scope.places.host, alarm.nodes))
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


class DumpFindings(Struct, frozen=True, kw_only=True):
    stop: JobStop  # as the dumps narrow it
    hang: Event | None = None
    group_only: bool = False
    slowdown: Event | None = None
    slow_ranks: tuple[int, ...] = ()
    picture: RankPicture | None = None
    coverage: tuple[EvidenceCoverage, ...] = ()
    notes: tuple[str, ...] = ()
    alarms: tuple[Event, ...] = ()  # a probe's, the gravest first; a stall is the `hang`

    @property
    def named(self) -> Event | None:
        return None if self.group_only else self.hang

    def fits(self, fault: Event) -> bool:
        """Whether this fault lies where the hang began, as far as either place is known."""
        hang = self.named
        if hang is None or (fault.symptom.sub_domain is SubDomain.NETWORK and hang.symptom.finding != NOT_ENTERED):
            return True
        if fault.in_job and fault.ranks and hang.ranks:
            return not fault.ranks.isdisjoint(hang.ranks)
        return not (fault.nodes and hang.nodes and fault.nodes.isdisjoint(hang.nodes))

    def explains(self, fault: Event) -> bool:
        """A mismatch aborts whichever rank notices it, which need not be the one that differs."""
        hang = self.hang
        return hang is not None and hang.symptom.finding == INCONSISTENT and hang.symptom.can_explain(fault.symptom)

    def links(self, roots: Sequence[Event], faults: Sequence[Event]) -> dict[Event, Event]:
        """The causes that tie the hang into the story."""
        if self.hang is None:
            return {}
        if self.hang in roots:
            return dict.fromkeys(filter(self.explains, faults), self.hang)
        fitting = (root for root in roots if root.symptom.kind is SymptomKind.FAULT and self.fits(root))
        return {self.hang: root} if (root := next(fitting, None)) else {}


def has_dumps(scope: AttemptScope) -> bool:
    return any(one.scan.traces for one in scope.evidence)
