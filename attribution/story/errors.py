"""Error chains, and what each error did to the process that printed it: did the process die, or go on?"""

import re
from bisect import bisect_right
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from math import inf

from msgspec import structs

from attribution.enums import Confidence, Speaker, SubDomain
from attribution.events import Event, Severity
from attribution.evidence import ProgressKind, RuleMatch, TracebackKind
from attribution.extract.tracebacks import UNFINISHED_TRACEBACK
from attribution.rule_schema import SymptomKind, Trait, matches_any_glob
from attribution.scope.attempt_scope import AttemptScope
from attribution.scope.progress import MIN_STEPS_TO_PROVE_PROGRESS, TrainingProgress

BACKGROUND_SPEAKERS = (Speaker.THREAD, Speaker.EXIT_HOOK)

# A job goes on for a while after the scheduler's notice, until the kill that follows it.
GRACE_SECONDS = 600

_WARNING = re.compile(
    r"(?<!NCCL )\bWARN(?:ING)?\b|[a-z]Warning: |\b[Ww]arning[:\]]|\[W[\d ]|(?:^|\s)W\d{4} |: W \w+/"
    r"|(?i:\b(?:retrying|will retry|retry \d|skipping|ignoring|ignored|falling back|continuing|non-?fatal)\b)"
)
_OBSERVERS = (Speaker.LAUNCHER, Speaker.SCHEDULER, Speaker.ACCOUNTING)


def find_chains(events: Sequence[Event]) -> list[list[Event]]:
    """The errors that are printed in several parts, each in the order of its lines.

    An exception raised while another was handled makes such a chain, and so does a long message.
    """
    errors = [event for event in events if event.in_job and event.symptom.kind is not SymptomKind.NOTICE]
    faulty = {event.match.rank for event in errors if event.is_fault}
    lines = sorted(
        (
            (event.file, line.line or 0, index, line)
            for index, event in enumerate(errors)
            for line in _lines_of_ranks(event, faulty)
        ),
        key=lambda entry: entry[:3],
    )
    chains: list[list[Event]] = []
    # For each process, its last error of any thread, and its last one in the main thread.
    latest: dict[tuple[object, ...], tuple[list[Event], int]] = {}
    latest_in_main: dict[tuple[object, ...], tuple[list[Event], int]] = {}
    for file, line, index, match in (entry for entry in lines if entry[3].speaker is not Speaker.SHELL):
        process, event = (file, match.rank, match.task, match.local_rank), errors[index]
        bare = match.traceback is TracebackKind.NONE
        in_main = match.speaker not in BACKGROUND_SPEAKERS and not match.caught
        chain, above = (latest_in_main if in_main else latest).get(process, ([], 0))
        linked = line == above or match.traceback is TracebackKind.CHAINED
        if chain and (linked or (bare and _continues(chain[-1], event))):
            chain.append(event)
        elif not bare or event.has(Trait.EXCEPTION):
            chains.append(chain := [event])
        elif event.has(Trait.CATCH_ALL):
            continue
        else:
            chain = []
        latest[process] = chain, line
        if not chain or chain[0].match.speaker not in BACKGROUND_SPEAKERS:
            latest_in_main[process] = chain, line
    return [chain for chain in chains if len(chain) > 1]


def join_chains(events: Sequence[Event]) -> dict[Event, Event]:
    """Map each lesser part of an error chain to the chain's most informative part."""
    heads: dict[Event, Event] = {}
    for chain in find_chains(events):
        head = _most_informative(chain)
        parts = [part for part in chain if part is not head and part.is_fault and part not in heads]
        if head not in heads:
            heads |= dict.fromkeys(parts, head)
    return heads


def with_severity(events: Sequence[Event], scope: AttemptScope) -> list[Event]:
    severities = {event: _severity(event, scope) for event in events}
    for chain in find_chains(events):
        # A chain of exceptions is one error. It was in the background, or ended its process, if any link shows so.
        links = [event for event in chain if event.match.traceback is not TracebackKind.NONE]
        in_background = [severities[link] for link in links if link.match.speaker in BACKGROUND_SPEAKERS]
        if links:
            severities |= dict.fromkeys(links, min(in_background or [max(map(severities.__getitem__, links))]))
    return [structs.replace(event, severity=severities[event]) for event in events]


def names_same_component(cause: Event, error: Event) -> bool:
    """Whether an error that no rule knows names the component that a known fault concerns."""
    return matches_any_glob(cause.symptom.id, error.topics)


def outlived_errors(events: Sequence[Event], scope: AttemptScope) -> Iterator[tuple[Event, str]]:
    """The errors in the job's output that the job survived, each with the reason to think so."""

    @cache
    def program_lines(file: str) -> list[int]:
        scan = next(found.scan for found in scope.outputs if found.file == file)
        logged = (found.last_line or found.line or 0 for found in scan.matches if _shows_a_program(found, scope))
        return sorted([*logged, *(found.line for found in scan.placements if found.rank is not None)])

    routine: set[tuple[str, str, str]] = set()
    for event in sorted((event for event in events if event.in_job), key=lambda event: (event.file, event.line)):
        origin = event.symptom.id, event.details.get("name", ""), event.match.frame or event.fingerprint[:40]
        if event.severity is Severity.IGNORED:
            yield event, "Python printed this error and kept running."
        elif reason := _sign_of_life(event, scope):
            routine.add(origin)
            yield event, reason
        elif (
            event.severity < Severity.FATAL and origin in routine and (event.match.caught or event.has(Trait.CATCH_ALL))
        ):
            yield event, "The program had hit the same error before, and kept running."
        elif event.match.speaker is Speaker.SHELL and event.is_fault and not event.symptom.reported_late:
            lines = program_lines(event.file)
            if (index := bisect_right(lines, event.last_line)) < len(lines):
                yield event, f"The script continued: line {lines[index]} shows a program running afterwards."
    yield from _followed_by_another_death(events)


def _lines_of_ranks(event: Event, ranks: Collection[int | None]) -> Iterator[RuleMatch]:
    """Of a storm's lines, only those of ranks that had a fault can share a chain with an event that matters."""
    for member in event.members:
        if member.rank in ranks:
            yield member
        for line, rank, task in [other for other in member.others if other[1] in ranks]:
            yield structs.replace(member, line=line, rank=rank, task=task)


def _continues(exception: Event, line: Event) -> bool:
    """NCCL and CUDA give the reason below the exception's line, which then ends in a colon or names their component."""
    if exception.has(Trait.MISTAKE) or line.has(Trait.CATCH_ALL):
        return False
    if line.match.speaker is not Speaker.PROGRAM or line.match.stamp not in (None, exception.match.stamp):
        return False
    if not exception.has(Trait.EXCEPTION):
        return (
            exception.is_fault
            and line.symptom.can_explain(exception.symptom)
            and line.symptom.sub_domain is exception.symptom.sub_domain
        )
    unfinished = exception.match.text.rstrip().endswith(":")
    return not line.has(Trait.EXIT) and (unfinished or matches_any_glob(line.symptom.id, exception.topics))


def _most_informative(chain: Sequence[Event]) -> Event:
    """A known fault outranks an unknown exception. So does a known victim error that the exception only rewords."""
    known = [event for event in chain if event.is_fault and not event.has(Trait.EXCEPTION)]
    # A web client's error starts with its socket's, which says nothing about the cluster's own network.
    if any(event.has(Trait.OUTSIDE) for event in known):
        known = [event for event in known if event.symptom.sub_domain not in (SubDomain.NETWORK, SubDomain.AMBIGUOUS)]
    for event in known:
        if not any(other.symptom.can_explain(event.symptom) for other in known):
            return event
    first = chain[0]
    consequence = next((event for event in chain if not event.is_fault), None)
    if consequence and (
        consequence is first or (first.has(Trait.VAGUE) and matches_any_glob(consequence.symptom.id, first.topics))
    ):
        return consequence
    if consequence and consequence.match.traceback is TracebackKind.NONE:
        return consequence
    unknown = [event for event in chain if event.is_fault]
    # A worker's exception is raised again under the heading "Caught KeyError in DataLoader worker".
    return next((error for error in unknown if not error.details.get("message", "").startswith("Caught ")), first)


def _severity(event: Event, scope: AttemptScope) -> Severity:
    symptom, line = event.symptom, event.match
    if not event.in_job or line.speaker is Speaker.KERNEL:
        return Severity.MINOR if symptom.survivable else Severity.FATAL
    if line.speaker is Speaker.EXIT_HOOK or line.traceback is TracebackKind.IGNORED:
        return Severity.IGNORED
    if symptom.finding == UNFINISHED_TRACEBACK:
        return Severity.MINOR  # any error that has a name is more informative
    if line.speaker is Speaker.THREAD:
        return Severity.FAINT
    if line.traceback is not TracebackKind.NONE and not line.caught:
        return Severity.FATAL
    rule = scope.rules.by_id.get(line.rule)
    if (rule and rule.fatal) or (not symptom.survivable and (symptom.reported_late or line.speaker in _OBSERVERS)):
        return Severity.FATAL
    if _WARNING.search(line.text):
        return Severity.FAINT
    if line.traceback is not TracebackKind.NONE:
        return Severity.GRAVE
    is_minor = symptom.survivable or event.has(Trait.OFTEN_CAUGHT) or symptom.confidence is Confidence.LOW
    return Severity.MINOR if is_minor or line.speaker is Speaker.SHELL else Severity.GRAVE


def _shows_a_program(line: RuleMatch, scope: AttemptScope) -> bool:
    """Anyone can print a line that only looks like an error, and an exit hook runs whatever happened before."""
    known = line.traceback is not TracebackKind.NONE or line.symptom not in scope.rules.ids_by_trait[Trait.CATCH_ALL]
    return known and line.speaker is Speaker.PROGRAM


def _sign_of_life(event: Event, scope: AttemptScope) -> str | None:
    """The more severe the error, the more it takes to show that the job survived it."""
    progress, file, line, speaker = scope.progress, event.file, event.last_line, event.match.speaker
    if speaker is Speaker.ACCOUNTING:
        return None
    if _trained_after(event, progress):
        last = progress.last_step.point.step if progress.last_step else None
        return f"Training continued afterwards, to step {last}." if last else "Training continued afterwards."
    if event.severity is Severity.FATAL and speaker is not Speaker.SHELL:
        return None
    # A script can echo a program's closing words too.
    believed = (Speaker.LAUNCHER,) if event.severity is Severity.FATAL else (Speaker.LAUNCHER, Speaker.PROGRAM)
    ended_well = any(point.point.speaker in believed for point in progress.points_after(file, line, ProgressKind.ENDED))
    if ended_well or progress.finished_after(file, line):
        return "The program continued, and finished normally."
    # The other ranks go on for a moment after one has failed, and may even finish the step in hand.
    grave = event.severity is Severity.GRAVE or not event.is_fault
    kinds = (
        ProgressKind.BUSY,
        ProgressKind.STARTED,
        ProgressKind.LOADED,
        ProgressKind.SAVED,
        *[ProgressKind.STEP] * (not grave),
    )
    work = [
        point.point.line
        for kind in kinds
        for point in progress.points_after(file, line, kind)[:MIN_STEPS_TO_PROVE_PROGRESS]
    ]
    return (
        f"Line {max(work)} shows that the job was still working afterwards."
        if len(work) >= (MIN_STEPS_TO_PROVE_PROGRESS if grave else 1)
        else None
    )


def _trained_after(event: Event, progress: TrainingProgress) -> bool:
    file, line = event.file, event.last_line
    steps = progress.points_after(file, line, ProgressKind.STEP)
    if not steps or _flushed_after(event, steps[-1].time):
        return False
    if event.symptom.outcome and event.match.speaker is Speaker.SCHEDULER:
        began_again = any(
            progress.points_after(file, line, kind) for kind in (ProgressKind.STARTED, ProgressKind.LOADED)
        )
        went_back = progress.restarted_after(file, line)
        if not (began_again or went_back or (steps[-1].time or -inf) > event.latest + GRACE_SECONDS):
            return False
    # One rank can finish after another has crashed, so a finish shows a later run only where no rank is named.
    return progress.continued_after(file, line) or (event.rank is None and progress.finished_after(file, line))


def _flushed_after(event: Event, last_step: float | None) -> bool:
    """Standard output is flushed at exit, so steps can be printed below an error that they came before."""
    return event.time is not None and last_step is not None and last_step <= event.time + 1


def _followed_by_another_death(events: Sequence[Event]) -> Iterator[tuple[Event, str]]:
    """Errors that a process printed before it died of something else, with no sign that they did harm."""
    errors = (
        other
        for other in events
        if other.in_job and other.symptom.kind is not SymptomKind.NOTICE and other.severity > Severity.IGNORED
    )
    waiting: list[Event] = []
    for event in sorted(errors, key=lambda event: (event.file, event.line)):
        if waiting and waiting[0].file != event.file:
            waiting = []
        if event.is_fault and event.severity < Severity.FATAL:
            # A broken GPU is never noise.
            waiting += [event] * (event.symptom.sub_domain is not SubDomain.HARDWARE or event.severity < Severity.GRAVE)
            continue
        if event.is_fault and event.match.traceback is not TracebackKind.NONE:
            reason = f"The program kept running, and failed with another error on line {event.line}."
            yield from ((error, reason) for error in waiting if _is_unrelated(error, event))
        waiting = []


def _is_unrelated(error: Event, death: Event) -> bool:
    same_process = all(
        None in pair or pair[0] == pair[1] for pair in ((error.rank, death.rank), (error.node, death.node))
    )
    if not same_process or error.fingerprint == death.fingerprint:
        return False
    if not death.has(Trait.EXCEPTION):
        return not (
            error.symptom.can_explain(death.symptom) or matches_any_glob(error.symptom.id, death.symptom.explained_by)
        ) or (death.has(Trait.MISTAKE))
    if names_same_component(error, death):
        return False
    # A worker prints its traceback, and its parent then raises an error that says only that the worker is gone.
    return death.has(Trait.MISTAKE) or error.match.traceback is TracebackKind.NONE
