"""Stage 4, refine: choosing the root among the events that nothing explains, by time, place and what they explain."""

from collections.abc import Mapping, Sequence
from math import inf

from msgspec import Struct

from attribution.durations import in_words
from attribution.events import INSTANT, SKEW, Event, least_gap, precedes
from attribution.filter.standing import Standing, is_vague, standing
from attribution.filter.stop import LONGEST_WAIT, TIMEOUT, Stop
from attribution.refine.dumps import Dumped
from attribution.refine.explaining import NEARBY_LINES, heralds, lineage
from attribution.refine.hangs import odd_one_out, odd_rank_out
from attribution.scope.inferring import inferred, still_running
from attribution.scope.scoping import Scope
from attribution.symptoms import EXCEPTION
from attribution.words import Confidence, Source, SubDomain

_MOST_COMPARED = 200
# Nodes notice the loss of something that they share within this time of each other.
TOGETHER_SECONDS = 60


class Choice(Struct, frozen=True):
    roots: Sequence[Event] = ()  # the most telling first
    reason: str = ""
    doubtful: bool = False  # it rests on nothing else being there


def choose(
    live: Sequence[Event],
    causes: Mapping[Event, Event],
    recovered: Mapping[Event, Event],
    stop: Stop,
    scope: Scope,
    dumped: Dumped,
) -> Choice:
    candidates = [event for event in live if event.is_fault and event not in causes and not dumped.explains(event)]
    felt = {lineage(event, causes)[-1] for event in causes if event.in_job and event.symptom.id != EXCEPTION}
    felt |= {cause for event, cause in causes.items() if event.in_job and standing(event) is Standing.FATAL}
    fatal = [fault for fault in candidates if standing(fault) is Standing.FATAL or fault in felt]
    if stop.ending:
        fatal = [fault for fault in fatal if not _follows(fault, stop.ending)]
    if stop.healthy and stop.ending and not fatal and not dumped.hang:
        return Choice([stop.ending], "The job showed no sign of trouble before it.")
    lesser = [fault for fault in candidates if fault not in felt and standing(fault) is Standing.PLAUSIBLE]
    lesser += [f for f in candidates[-_MOST_COMPARED:] if standing(f) is Standing.FAINT and heralds(f, stop.complaints)]
    lesser = list(filter(dumped.fits, lesser))
    on_nodes = [
        fault
        for fault in lesser
        if not fault.in_job and (fault not in recovered or _at_the_stop(fault, stop) or heralds(fault, live))
    ]
    if fatal:
        felt |= {fault for fault in fatal if dumped.named and fault.node in dumped.named.nodes}
        return _among_fatal(fatal, on_nodes, felt, live, stop, scope)
    odd = odd_one_out(live, scope, dumped)
    if odd and odd.symptom.sub_domain is SubDomain.APPLICATION:
        return Choice([odd], "It differs from what the other ranks report.")
    if own := [fault for fault in lesser if fault.in_job and _at_the_end(fault, stop, scope)]:
        return Choice(_alike(_firsts(own), own), "It is the first error near the job's end.", doubtful=True)
    if on_nodes:
        pointed_at = [fault for fault in on_nodes if odd and fault.node in odd.nodes]
        close = pointed_at or [fault for fault in on_nodes if _at_the_stop(fault, stop)]
        if close:
            return Choice(_alike(_firsts(close), close), "It came when the job stopped, and nothing else did.")
        return Choice(_alike(_firsts(on_nodes), on_nodes), "Nothing else in the evidence can end a job.", doubtful=True)
    if odd:
        return Choice([odd], f"It follows from comparing the ranks' {'dumps' if odd is dumped.hang else 'complaints'}.")
    return _stalled(stop, scope)


def _follows(fault: Event, ending: Event) -> bool:
    return precedes(ending, fault) and not fault.symptom.reported_late


def _among_fatal(
    fatal: Sequence[Event], lesser: Sequence[Event], felt: set[Event], live: Sequence[Event], stop: Stop, scope: Scope
) -> Choice:
    # A dmesg with no dates can be months old.
    dated = [fault for fault in fatal if not fault.undated or fault in felt]
    # An exit or a lost connection counts only where nothing says more.
    firsts = _firsts(dated or fatal, stop)
    if not any(fault.in_job or fault in felt for fault in firsts):
        first = firsts[0]
        earlier = [fault for fault in lesser if _at_the_stop(fault, stop) and least_gap(fault, first) > SKEW]
        if earlier:
            return Choice(_alike(_firsts(earlier), earlier), "It came when the job stopped, before any other fault.")
        firsts += [fault for fault in lesser if fault.node != first.node and _together(fault, first)]
    if len({fault.symptom.sub_domain for fault in firsts}) > 1:
        firsts = _break_tie(firsts, felt, live, scope)
    doubtful = not dated and bool(scope.outputs)
    return Choice(_alike(firsts, [*fatal, *lesser]), "Nothing earlier explains it.", doubtful)


def _firsts(faults: Sequence[Event], stop: Stop | None = None) -> list[Event]:
    """Those that no other certainly precedes."""
    # A timeout says when its wait began, and so the error that it waited for was no later.
    deadline = stop.dead_by + SKEW if stop and any(fault.in_job and fault.time is None for fault in faults) else inf
    timely = [
        fault for fault in faults if not fault.on_node or fault.earliest <= deadline or fault.symptom.reported_late
    ]
    head = timely[:_MOST_COMPARED]
    return [fault for fault in head if not any(precedes(other, fault) for other in head)] or head[:1]


def _alike(firsts: Sequence[Event], faults: Sequence[Event]) -> list[Event]:
    """The first faults, with the same fault wherever else it struck then, and the rest of what their nodes said."""
    leaders = {fault.fingerprint: fault for fault in reversed(firsts)}
    by_node = {(fault.node, fault.symptom.sub_domain): fault for fault in reversed(firsts) if fault.on_node}
    roots = dict.fromkeys(firsts)
    for fault in faults:
        leader = leaders.get(fault.fingerprint) or by_node.get((fault.node, fault.symptom.sub_domain))
        if not leader or (leader.fingerprint != fault.fingerprint and not fault.on_node):
            continue
        window = (SKEW if fault.in_job or fault.node == leader.node else TOGETHER_SECONDS) + fault.symptom.lag_seconds
        if max(least_gap(leader, fault), least_gap(fault, leader)) <= window:
            roots[fault] = None
    return sorted(roots, key=_tellingness)


def _tellingness(fault: Event) -> tuple[bool, bool, bool]:
    """A line outranks a counter or the record, and of a node's lines the surest comes first."""
    return (
        fault.source is Source.RECORD,
        not fault.line,
        fault.on_node and fault.symptom.confidence is not Confidence.HIGH,
    )


def _break_tie(firsts: Sequence[Event], felt: set[Event], live: Sequence[Event], scope: Scope) -> list[Event]:
    definite = [fault for fault in firsts if not is_vague(fault)] or list(firsts)
    if all(fault.on_node for fault in definite):
        odd = odd_rank_out(live, scope)
        return [f for f in definite if f in felt] or [f for f in definite if odd and f.node in odd.nodes] or definite
    return definite


def _together(a: Event, b: Event) -> bool:
    return not (a.undated or b.undated) and max(least_gap(a, b), least_gap(b, a)) <= INSTANT


def _at_the_stop(fault: Event, stop: Stop) -> bool:
    known = stop.dead_by - stop.alive_at <= LONGEST_WAIT or (stop.complaints and stop.dead_by < inf)
    since = stop.alive_at if stop.alive_at > -inf else stop.dead_by - SKEW
    return bool(known) and not fault.undated and since - SKEW <= fault.latest and fault.onset <= stop.dead_by + SKEW


def _at_the_end(fault: Event, stop: Stop, scope: Scope) -> bool:
    """Whether a line that jobs often outlive is among this one's last words."""
    if fault.symptom.survivable and any(complaint.symptom.id == TIMEOUT for complaint in stop.complaints):
        return fault.time is not None and _at_the_stop(fault, stop)
    if LONGEST_WAIT < stop.likely_at - fault.latest < inf:
        return False
    lines = [event.line for event in (*stop.complaints, stop.ending) if event and event.file == fault.file]
    last = next(one.scan.lines for one in scope.outputs if one.file == fault.file) if fault.in_job else 0
    return min(lines, default=last) - fault.last_line <= NEARBY_LINES


def _stalled(stop: Stop, scope: Scope) -> Choice:
    if not stop.stall:
        return Choice()
    last = scope.progress.last_step
    step = str(last.mark.step) if last and last.mark.step is not None else ""
    symptom, basis = ("hang.stalled", stop.ending) if stop.ending else ("hang.standstill", still_running(scope))
    stalled = inferred(symptom, basis, scope, stall=in_words(stop.stall), step=step)
    return Choice([stalled], "No progress was logged for far longer than this job ever paused.")
