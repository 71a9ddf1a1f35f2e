"""Finding incidents. The queue and the API take the same filters."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet

from ingest.clusters import node_name
from ingest.models import Attempt
from reliability.models import Incident, Verdict
from reliability.searching import of_job, time_of_the_newest, words_of

Status = Incident.Status
STATUSES = {
    "unresolved": Q(status__in=[Status.OPEN, Status.ACKNOWLEDGED]),
    "open": Q(status=Status.OPEN),
    "acknowledged": Q(status=Status.ACKNOWLEDGED),
    "resolved": Q(status=Status.RESOLVED),
    "dismissed": Q(dismissed=True),
    "follow_up": Q(follow_up_done=False) & ~Q(follow_up=""),
    "all": Q(),
}
NOBODY = "(nobody)"  # no username has brackets
MOST_READ = 3000
LONGEST_ID = 18


class Found(NamedTuple):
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

    def among(self, incidents: QuerySet[Incident], own: QuerySet[Verdict] | None) -> Found:
        """With `own`, only those are searched, so that a search cannot spell out a job that its reader may not see."""
        verdicts = (Verdict.objects.all() if own is None else own).filter(incident__isnull=False)
        incidents = incidents.filter(
            STATUSES[self.status or "all"],
            _given(cluster__name=self.cluster, start__lt=self.end),
            Q(end=None) | Q(end__gte=self.start) if self.overlapping and self.start else _given(start__gte=self.start),
            _given(sub_domain=self.sub_domain, cause=self.cause, component=self.component),
            self._assigned(),
            Q(is_failure=True) if self.failures else Q(),
            Q(pk__in=_blaming(self.node)) if self.node else Q(),
        )
        owners = _given(partition=self.partition, account=self.account, user=self.user)
        if of_a_job := owners & _given(gpus__gte=self.min_gpus, gpus__lte=self.max_gpus):
            incidents = incidents.filter(pk__in=verdicts.filter(of_a_job).values("incident"))
        if self.reviewed_as:
            reviewed = verdicts.filter(override__isnull=False, override__diagnosis__body__sub_domain=self.reviewed_as)
            incidents = incidents.filter(pk__in=reviewed.values("incident"))
        if not (words := words_of(self.q)):
            return Found(incidents, None)
        since = None if self.thorough else time_of_the_newest(incidents, "start", MOST_READ)
        read = incidents.filter(_given(start__gte=since))
        ids = (_naming(word, verdicts) | _mentioning(word, read, verdicts, sees_all=own is None) for word in words)
        return Found(incidents.filter(pk__among=set.intersection(*ids)), since)

    def _assigned(self) -> Q:
        if self.assignee in ("", NOBODY):
            return Q(assignee=None) if self.assignee else Q()
        return Q(assignee__isnull=False, assignee__username=self.assignee)


def _given(**lookups: object) -> Q:
    return Q(**{lookup: value for lookup, value in lookups.items() if value not in ("", None)})


def _blaming(node: str) -> QuerySet[Any]:
    return Incident.nodes.through.objects.filter(node__name=node_name(node)).values_list("incident", flat=True)


def _naming(word: str, verdicts: QuerySet[Verdict]) -> set[int]:
    """The incidents, of any age, of which it is the number, a node, a job, a user or an account."""
    number, theirs = word.removeprefix("#"), verdicts.values_list("incident", flat=True)
    return {
        *([int(number)] if number.isdecimal() and len(number) <= LONGEST_ID else []),
        *_blaming(word),
        *theirs.filter(attempt__in=Attempt.objects.filter(of_job(word))),
        *theirs.filter(Q(user=word) | Q(account=word)),
    }


def _mentioning(word: str, incidents: QuerySet[Incident], verdicts: QuerySet[Verdict], *, sees_all: bool) -> set[int]:
    said = Q(attempt__job__startswith=word) | Q(attempt__name__icontains=word) | Q(attempt__summary__icontains=word)
    ids = list(incidents.values_list("pk", flat=True))
    found = set(
        verdicts.filter(said | Q(cause__icontains=word), incident__among=ids).values_list("incident", flat=True)
    )
    if sees_all:
        titled = Q(title__icontains=word) | Q(cause__icontains=word) | Q(ticket__icontains=word)
        found.update(incidents.filter(titled).values_list("pk", flat=True))
    return found
