"""The JSON of an event. Within a version, fields and types of event are only ever added."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

from django.conf import settings
from msgspec import Meta, Struct
from msgspec.structs import replace

from attribution.diagnosis import Recovery
from attribution.masking import sanitize
from ingest.models import Attempt
from reliability.causes import verdict_title
from reliability.drains.exclusions import unrepaired_faults
from reliability.incidents.advice import update_actions
from reliability.models import Incident
from reliability.restarts import status_of_attempt

MAX_LISTED_ATTEMPTS = 20
Sequence = Annotated[int, Meta(description="It counts the events about this record. A retry may bring an older one.")]


class IncidentState(StrEnum):
    OPEN = "open"  # acknowledged or not
    RESOLVED = "resolved"
    DISMISSED = "dismissed"
    RETRACTED = "retracted"
    MERGED = "merged"


class EventLinks(Struct):
    """They are paths until FIRSTFAULT_BASE_URL is set."""

    page: str
    api: str


class EventOwner(Struct):
    user: str
    account: str


class EventVerdict(Struct):
    sub_domain: str
    cause: str
    nodes: Annotated[list[str], Meta(description="Where it began. Act on `recovery.exclude`, not on these.")]
    component: str | None
    confidence: str | None
    overridden: bool
    summary: str


class EventAttempt(Struct, kw_only=True):
    id: int
    cluster: str
    job: str
    attempt: int
    name: str
    owner: EventOwner
    partition: str
    outcome: str
    start: datetime | None
    end: datetime | None
    gpus: int | None
    node_list: Annotated[str, Meta(description="All that it ran on, as a host list.")]
    verdict: EventVerdict
    recovery: Recovery
    incident: int | None
    links: EventLinks


class StruckAttempt(Struct):
    id: int
    job: str
    attempt: int
    owner: EventOwner
    links: EventLinks


class EventIncident(Struct, kw_only=True):
    id: int
    cluster: str
    kind: str
    title: str
    action: str
    state: IncidentState
    merged_into: int | None
    provisional: Annotated[bool, Meta(description="It rests only on jobs that are still running.")]
    is_failure: Annotated[bool, Meta(description="It counts for MTBF, as a job's own error does not.")]
    start: datetime
    end: datetime | None
    verdict: EventVerdict
    recovery: Annotated[Recovery, Meta(description="`exclude` is its unrepaired nodes. The rest is of `attempts[0]`.")]
    attempt_count: int
    attempts: Annotated[list[StruckAttempt], Meta(description="Up to 20. The first shows the fault best.")]
    links: EventLinks


class AttemptEvent(Struct, kw_only=True):
    version: Literal[1]
    id: str
    type: Literal["attempt.failed", "attempt.changed"]
    timestamp: datetime
    sequence: Sequence
    data: EventAttempt


class IncidentEvent(Struct, kw_only=True):
    version: Literal[1]
    id: str
    type: Literal["incident.opened", "incident.changed", "incident.closed"]
    timestamp: datetime
    sequence: Sequence
    data: EventIncident


class TrialEvent(Struct, kw_only=True):
    version: Literal[1]
    id: str
    type: Literal["webhook.test"]
    timestamp: datetime
    data: dict[str, str]


def describe_attempt(attempt: Attempt) -> EventAttempt:
    """Its `recovery` is the one that `firstfault run` is given, so it follows an override."""
    verdict, advice = attempt.verdict, status_of_attempt(attempt, attempt.job).advice
    return EventAttempt(
        id=attempt.pk,
        cluster=attempt.cluster.name,
        job=attempt.job,
        attempt=attempt.number,
        name=sanitize(attempt.name),
        owner=_owner(attempt),
        partition=sanitize(attempt.partition),
        outcome=attempt.outcome,
        start=attempt.start,
        end=attempt.end,
        gpus=attempt.gpus,
        node_list=sanitize(attempt.node_list),
        verdict=EventVerdict(
            verdict.sub_domain,
            sanitize(verdict.cause),
            verdict.nodes,
            verdict.component or None,
            None if verdict.overridden else attempt.confidence,
            verdict.overridden,
            sanitize(advice.summary if advice else attempt.summary),
        ),
        recovery=advice.recovery if advice else Recovery(),
        incident=verdict.incident_id,
        links=_links("jobs", "attempts", attempt.pk),
    )


def describe_incident(incident: Incident, state: IncidentState) -> EventIncident:
    update_actions([incident])
    primary = incident.primary_attempt
    advice = status_of_attempt(primary, primary.job).advice if primary else None
    others = Attempt.objects.filter(verdict__grouping__incident=incident).exclude(pk=primary.pk if primary else 0)
    struck = [*filter(None, [primary]), *others.defer("record_json").order_by("pk")[:MAX_LISTED_ATTEMPTS]]
    faulty = unrepaired_faults().filter(incident=incident).exclude(node=None).values_list("node__name", flat=True)
    return EventIncident(
        id=incident.pk,
        cluster=incident.cluster.name,
        kind=incident.kind,
        title=sanitize(incident.title),
        action=sanitize(incident.action),
        state=state,
        merged_into=incident.merged_into_id,
        provisional=incident.provisional,
        is_failure=incident.is_failure,
        start=incident.start,
        end=incident.end,
        verdict=EventVerdict(
            incident.sub_domain,
            sanitize(incident.cause),
            sorted(incident.nodes.values_list("name", flat=True)),
            incident.component or None,
            incident.confidence or None,
            bool(primary and primary.verdict.overridden),
            sanitize(incident.summary),
        ),
        recovery=replace(advice.recovery if advice else Recovery(), exclude=tuple(sorted(set(faulty)))),
        attempt_count=incident.attempt_count,
        attempts=[
            StruckAttempt(one.pk, one.job, one.number, _owner(one), _links("jobs", "attempts", one.pk))
            for one in struck[:MAX_LISTED_ATTEMPTS]
        ],
        links=_links("incidents", "incidents", incident.pk),
    )


def title_of(data: EventAttempt | EventIncident) -> str:
    if isinstance(data, EventIncident):
        return f"Incident {data.id}: {data.title}"
    return sanitize(f"Job {data.job}. {verdict_title(data.verdict.sub_domain, data.verdict.cause)}")


def _owner(attempt: Attempt) -> EventOwner:
    return EventOwner(sanitize(attempt.user), sanitize(attempt.account))


def _links(pages: str, calls: str, pk: int) -> EventLinks:
    return EventLinks(f"{settings.BASE_URL}/{pages}/{pk}/", f"{settings.BASE_URL}/api/v1/{calls}/{pk}/")
