"""Events that no line states, but that follow from comparing many."""

from collections.abc import Collection

from msgspec import structs

from attribution.events import Event
from attribution.evidence import Sighting
from attribution.scope.record_events import RULE
from attribution.scope.scoping import Scope
from attribution.words import Source


def inferred(
    symptom: str,
    basis: Event,
    scope: Scope,
    *,
    nodes: Collection[str] = (),
    ranks: Collection[int] = (),
    line: Sighting | None = None,
    **details: str,
) -> Event:
    """It cites one of the lines that it rests on: `line`, or else the first of `basis`."""
    sighting = structs.replace(line or basis.sighting, rule=symptom.replace(".", "-").replace("_", "-"), count=1)
    hosts = {*nodes, *filter(None, map(scope.places.node_of, ranks))}
    return structs.replace(
        basis,
        symptom=scope.rules.symptoms[symptom],
        sighting=sighting,
        members=(sighting,),
        details=details,
        node=min(hosts, default=None),
        rank=min(ranks, default=None),
        nodes=frozenset(hosts),
        ranks=frozenset(ranks),
    )


def still_running(scope: Scope) -> Event:
    """The scheduler's word that the job had not ended when its output was last read."""
    attempt, as_of = scope.attempt, scope.observation.as_of if scope.observation else None
    symptom = scope.rules.symptoms["hang.standstill"]
    sighting = Sighting(RULE, symptom.id, attempt.line, f"Job {attempt.job} is {attempt.state or 'running'}")
    return Event(
        symptom=symptom,
        sighting=sighting,
        members=(sighting,),
        file=attempt.file,
        source=Source.RECORD,
        details={},
        time=as_of,
        earliest=as_of or scope.start,
        latest=as_of or scope.end,
    )
