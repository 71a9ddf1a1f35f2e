"""The filters of the lists, which the pages and the API share."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet
from django.db.models.functions import Coalesce

from attribution.hostlist import HostListError, expand_hosts, short_host
from ingest.clusters import node_name
from ingest.models import Allocation, Attempt, GpuLocation, NodeState
from reliability.models import Incident, IncidentAttempt, Outage
from reliability.nodes.status import NodeSummary

MAX_WORDS = 10

MAX_JOB_TEXTS = 10_000
MAX_IDS = 10_000

Status = Incident.Status
INCIDENT_STATUSES = {
    "unresolved": Q(status__in=[Status.OPEN, Status.ACKNOWLEDGED]),
    "open": Q(status=Status.OPEN),
    "acknowledged": Q(status=Status.ACKNOWLEDGED),
    "resolved": Q(status=Status.RESOLVED),
    "dismissed": Q(dismissed=True),
    "follow_up": Q(follow_up_done=False) & ~Q(follow_up=""),
    "all": Q(),
}
UNASSIGNED = "(nobody)"  # no username has brackets
MAX_INCIDENT_TEXTS = 3000
MAX_ID_DIGITS = 18

MAX_HOSTS = 2000
MAX_NODE_STATES = 50


def words_of(text: str) -> list[str]:
    return text.split()[:MAX_WORDS]


def of_job(job: str) -> Q:
    """The attempts of this job, or of its array tasks."""
    return Q(job=job) | Q(job__startswith=f"{job}_")


def time_of_the_newest(rows: QuerySet[Any], field: str, most: int) -> datetime | None:
    """The time from which there are `most` rows. None if there are no more than those."""
    times: list[datetime] = list(rows.order_by(f"-{field}").values_list(field, flat=True)[most - 1 : most + 1])
    return times[0] if len(times) == 2 else None


class FoundAttempts(NamedTuple):
    attempts: QuerySet[Attempt]
    texts_from: datetime | None  # the names and summaries of older attempts were not read


def search_jobs(attempts: QuerySet[Attempt], text: str, *, thorough: bool) -> FoundAttempts:
    words = words_of(text)
    since = time_of_the_newest(attempts, "when", MAX_JOB_TEXTS) if words and not thorough else None
    for word in words:
        said = Q(job__startswith=word) | Q(name__icontains=word) | Q(summary__icontains=word)
        # A subquery among these choices would keep the database from using their indexes.
        ids = list(ran_on(word)[: MAX_IDS + 1])
        named = of_job(word) | Q(user=word) | Q(account=word) | Q(pk__in=ids if len(ids) <= MAX_IDS else ran_on(word))
        attempts = attempts.filter(named | (said & Q(when__gte=since) if since else said))
    # Asked for the newest of a few matches, the database would walk all attempts in the order of time.
    if words and len(found := list(attempts.values_list("pk", flat=True)[: MAX_IDS + 1])) <= MAX_IDS:
        attempts = Attempt.objects.filter(pk__among=found)
    return FoundAttempts(attempts, since)


def ran_on(node: str) -> QuerySet[Any]:
    """The ids of the attempts that did."""
    return Allocation.objects.filter(node__name=short_host(node)).values_list("attempt", flat=True)


class FoundIncidents(NamedTuple):
    incidents: QuerySet[Incident]
    texts_from: datetime | None  # the texts of incidents that began before this were not read


@dataclass(frozen=True, kw_only=True)
class IncidentSearch:
    """What is left empty does not narrow."""

    q: str = ""
    cluster: str = ""
    start: datetime | None = None  # with `end`, the half-open window in which it began
    end: datetime | None = None
    overlapping: bool = False  # or else the window in which it went on at all
    status: str = ""
    sub_domain: str = ""
    cause: str = ""
    node: str = ""  # at fault, not merely in a job
    component: str = ""
    assignee: str = ""
    failures: bool = False
    reviewed_as: str = ""  # the sub-domain that the engine had given where a person's verdict stands
    # One of its attempts must fit all of these.
    partition: str = ""
    account: str = ""
    user: str = ""
    min_gpus: int | None = None
    max_gpus: int | None = None
    thorough: bool = False  # look for `q` in the texts of all, and not only of the newest

    def among(self, incidents: QuerySet[Incident], own: QuerySet[IncidentAttempt] | None) -> FoundIncidents:
        """With `own`, only those are searched, so that a search cannot spell out a job that its reader may not see."""
        members = (IncidentAttempt.objects.all() if own is None else own).filter(incident__isnull=False)
        incidents = incidents.filter(
            INCIDENT_STATUSES[self.status or "all"],
            _given(cluster__name=self.cluster, start__lt=self.end),
            Q(end=None) | Q(end__gte=self.start) if self.overlapping and self.start else _given(start__gte=self.start),
            _given(sub_domain=self.sub_domain, cause=self.cause, component=self.component),
            self._assigned(),
            Q(is_failure=True) if self.failures else Q(),
            Q(pk__in=_blaming(self.node)) if self.node else Q(),
        )
        owners = _given(partition=self.partition, account=self.account, user=self.user)
        if of_a_job := owners & _given(gpus__gte=self.min_gpus, gpus__lte=self.max_gpus):
            incidents = incidents.filter(pk__in=members.filter(of_a_job).values("incident"))
        if self.reviewed_as:
            reviewed = members.filter(
                verdict__override__isnull=False, verdict__override__diagnosis__body__sub_domain=self.reviewed_as
            )
            incidents = incidents.filter(pk__in=reviewed.values("incident"))
        if not (words := words_of(self.q)):
            return FoundIncidents(incidents, None)
        since = None if self.thorough else time_of_the_newest(incidents, "start", MAX_INCIDENT_TEXTS)
        read = incidents.filter(_given(start__gte=since))
        ids = (_naming(word, members) | _mentioning(word, read, members, sees_all=own is None) for word in words)
        return FoundIncidents(incidents.filter(pk__among=set.intersection(*ids)), since)

    def _assigned(self) -> Q:
        if self.assignee in ("", UNASSIGNED):
            return Q(assignee=None) if self.assignee else Q()
        return Q(assignee__isnull=False, assignee__username=self.assignee)


def _given(**lookups: object) -> Q:
    return Q(**{lookup: value for lookup, value in lookups.items() if value not in ("", None)})


def _blaming(node: str) -> QuerySet[Any]:
    return Incident.nodes.through.objects.filter(node__name=node_name(node)).values_list("incident", flat=True)


def _naming(word: str, members: QuerySet[IncidentAttempt]) -> set[int]:
    """The incidents, of any age, of which it is the number, a node, a job, a user or an account."""
    number, theirs = word.removeprefix("#"), members.values_list("incident", flat=True)
    return {
        *([int(number)] if number.isdecimal() and len(number) <= MAX_ID_DIGITS else []),
        *_blaming(word),
        *theirs.filter(verdict__attempt__in=Attempt.objects.filter(of_job(word))),
        *theirs.filter(Q(user=word) | Q(account=word)),
    }


def _mentioning(
    word: str, incidents: QuerySet[Incident], members: QuerySet[IncidentAttempt], *, sees_all: bool
) -> set[int]:
    said = (
        Q(verdict__attempt__job__startswith=word)
        | Q(verdict__attempt__name__icontains=word)
        | Q(verdict__attempt__summary__icontains=word)
    )
    ids = list(incidents.values_list("pk", flat=True))
    found = set(
        members.filter(said | Q(verdict__cause__icontains=word), incident__among=ids).values_list("incident", flat=True)
    )
    if sees_all:
        titled = Q(title__icontains=word) | Q(cause__icontains=word) | Q(ticket__icontains=word)
        found.update(incidents.filter(titled).values_list("pk", flat=True))
    return found


def hosts_in(text: str) -> set[str]:
    """The nodes that `text` names, if it is a host list."""
    with suppress(HostListError):
        return set(map(node_name, expand_hosts(text)))
    return set()


def matching_nodes(nodes: Sequence[NodeSummary], text: str) -> list[NodeSummary]:
    """By a host list, a part of a name or of the reason, a rack, a block, or a GPU's UUID or serial number."""
    hosts, words = hosts_in(text), text.lower()
    gpus = GpuLocation.objects.filter(Q(uuid__in=[text, f"GPU-{words.removeprefix('gpu-')}"]) | Q(serial=text))
    holders = set(gpus.values_list("node_id", flat=True))
    return [
        node
        for node in nodes
        if node.name in hosts
        or node.id in holders
        or words in node.name
        or words in node.reason.lower()
        or text in (node.rack, node.block)
    ]


def searched(outages: QuerySet[Outage], text: str) -> QuerySet[Outage]:
    """By a host list, or by words of the reason."""
    return outages.filter(Q(node__name__in=sorted(hosts_in(text))[:MAX_HOSTS]) | Q(reason__icontains=text))


def not_over_by(outages: QuerySet[Outage], time: datetime) -> QuerySet[Outage]:
    return outages.filter(Q(end=None) | Q(end__gt=time) | Q(start=time))


def reviewed(outages: QuerySet[Outage], wanted: bool = True) -> QuerySet[Outage]:
    touched = Q(edited=True) | Q(override__isnull=False)
    return outages.filter(touched if wanted else ~touched)


def node_states_during(outage: Outage) -> list[NodeState]:
    """What files said of the node while it was out."""
    records = NodeState.objects.filter(node_id=outage.node_id).annotate(begun=Coalesce("start", "first_reported_at"))
    corrected = list(
        outage.edits.filter(withdrawn_at=None).exclude(original_start=None).values_list("original_start", flat=True)
    )
    during = (Q(end=None) | Q(end__gt=outage.start)) & (Q(begun__lt=outage.end) if outage.end else Q())
    found = list(
        records.filter(during | Q(begun__in=[outage.start, *corrected])).order_by("begun", "-pk")[:MAX_NODE_STATES]
    )
    closed = {
        (record.origin, record.start) for record in records.filter(start__in=[r.start for r in found]) if record.end
    }
    return [record for record in found if record.end or not record.start or (record.origin, record.start) not in closed]
