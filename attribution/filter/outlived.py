"""Complaints of libraries and shell commands that a program ran past, before it failed of a mistake in its own code."""

import re
from collections.abc import Iterator, Sequence

from attribution.events import Event
from attribution.evidence import Traceback
from attribution.filter.standing import is_own_mistake
from attribution.symptoms import Kind
from attribution.words import SubDomain

# A broken GPU is never noise, and the job's own faults blame nobody else.
_NOISY = (SubDomain.NETWORK, SubDomain.STORAGE, SubDomain.SYSTEM_SOFTWARE, SubDomain.AMBIGUOUS)
_RAISED = re.compile(r"[a-z](?:Error|Exception): |what\(\): ")


def ran_past(events: Sequence[Event]) -> Iterator[tuple[Event, str]]:
    """Any other error between the two shows that the complaint did harm, so the mistake must come next."""
    if not any(map(is_own_mistake, events)):
        return
    errors = (event for event in events if event.in_job and event.symptom.kind is not Kind.NOTICE)
    waiting: list[Event] = []
    for event in sorted(errors, key=lambda event: (event.file, event.line)):
        if waiting and waiting[0].file != event.file:
            waiting = []
        if _is_bare(event):
            waiting.append(event)
            continue
        if is_own_mistake(event):
            reason = f"The program ran on, and failed of a mistake of its own on line {event.line}."
            yield from ((complaint, reason) for complaint in waiting if _may_share_a_process(complaint, event))
        waiting = []


def _is_bare(event: Event) -> bool:
    """A fault that was only printed: it raised nothing, and no launcher reports it."""
    symptom, sighting = event.symptom, event.sighting
    printed = sighting.traceback is Traceback.NONE and not _RAISED.search(sighting.text)
    return printed and event.is_fault and symptom.sub_domain in _NOISY and not symptom.reported_late


def _may_share_a_process(a: Event, b: Event) -> bool:
    return all(None in pair or pair[0] == pair[1] for pair in ((a.rank, b.rank), (a.node, b.node)))
