"""One error that is printed as several: an exception raised while another was handled, or a long message."""

import re
from collections.abc import Sequence

from attribution.events import Event
from attribution.evidence import Sighting, Traceback
from attribution.symptoms import EXCEPTION, Kind

# NCCL and CUDA put the reason a few lines below the exception's name.
MESSAGE_LINES = 4
SHORTEST_TRACEBACK = 3  # a header, a frame and the exception
_PLUMBING = re.compile(r"Timeout|timeout|Empty|Connection|EOF|OSError|Rpc|gaierror|RuntimeError")
_WEB_CLIENTS = ("program.outside_service", "storage.object_store")

Speaker = tuple[str, int | None, int | None, int | None]


def join_chains(events: Sequence[Event]) -> dict[Event, Event]:
    """Each lesser part of an error, with the part that says the most."""
    lines = sorted(
        (
            (event.file, member.line or 0, index, member)
            for index, event in enumerate(events)
            if event.in_job and event.symptom.kind is not Kind.NOTICE
            # Only a storm's first lines can share a chain with something that matters.
            for member in event.members[:200]
        ),
        key=lambda entry: entry[:3],
    )
    chains: list[list[Event]] = []
    open_chains: dict[Speaker, tuple[list[Event], Sighting]] = {}
    for file, _, index, sighting in lines:
        speaker = (file, sighting.rank, sighting.task, sighting.local_rank)
        chain, above = open_chains.get(speaker, ([], sighting))
        if chain and _continues(sighting, above):
            chain.append(events[index])
            open_chains[speaker] = chain, sighting if sighting.traceback is Traceback.CHAINED else above
        elif sighting.traceback is not Traceback.NONE or sighting.symptom == EXCEPTION:
            chains.append([events[index]])
            open_chains[speaker] = chains[-1], sighting
    lesser: dict[Event, Event] = {}
    for chain in (chain for chain in chains if len(chain) > 1):
        head = _most_telling(chain)
        parts = [part for part in chain if part is not head and part.is_fault and part not in lesser]
        if head not in lesser:
            lesser |= dict.fromkeys(parts, head)
    return lesser


def _continues(sighting: Sighting, above: Sighting) -> bool:
    if sighting.traceback is Traceback.CHAINED:
        return True
    reach = MESSAGE_LINES if sighting.traceback is Traceback.NONE else SHORTEST_TRACEBACK - 1
    near = 0 <= (sighting.line or 0) - (above.line or 0) <= reach
    launcher = sighting.symptom.startswith(("exit.", "teardown.", "slurm.", "signal.", "node.", "memory.job_limit"))
    return near and not launcher and sighting.stamp in (None, above.stamp) and above.symptom == EXCEPTION


def _most_telling(chain: Sequence[Event]) -> Event:
    """A known fault outranks an unknown exception, and so does a known complaint, if it merely rewords it."""
    known = [event for event in chain if event.is_fault and event.symptom.id != EXCEPTION]
    # A web client's error starts with its socket's, which says nothing about the cluster's own network.
    if any(event.symptom.id in _WEB_CLIENTS for event in known):
        known = [event for event in known if not event.symptom.id.startswith(("network.", "rendezvous."))]
    for event in known:
        if not any(other.symptom.can_explain(event.symptom) for other in known):
            return event
    first = chain[0]
    consequences = [event for event in chain if not event.is_fault]
    if consequences and (not first.is_fault or _PLUMBING.search(first.details.get("name", ""))):
        reworded = first.details.get("name") != "RuntimeError" or consequences[0].line - first.line <= MESSAGE_LINES
        if reworded or not first.is_fault:
            return consequences[0]
    unknown = [event for event in chain if event.is_fault]
    # A worker's exception is raised again under the heading "Caught KeyError in DataLoader worker".
    return next((e for e in unknown if not e.details.get("message", "").startswith("Caught ")), first)
