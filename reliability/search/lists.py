"""The search of each list.

Ids, nodes and owners are found at any age. No index finds a part of a text, so only the newest texts are read.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from datetime import datetime
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

from django.db.models import Case, Exists, OuterRef, Q, QuerySet, When

from ingest.models import Allocation, Attempt
from reliability.models import Incident, IncidentAttempt, Override, TrainingAttempt, Verdict
from reliability.nodes.status import NodeSummary
from reliability.search.mentions import Mentions, by_parent, find_mentions, joined
from reliability.search.names import (
    Owners,
    nodes_named,
    nodes_partly_named,
    nodes_with_gpu,
    of_job,
    of_owner,
    owner_names,
)
from reliability.search.terms import Term, read_terms

MAX_LISTED_IDS = 10_000
MAX_OVERRIDES = 3000

Rows = QuerySet[Any]


class Found(NamedTuple):
    rows: Rows
    texts_from: datetime | None  # the texts of older rows were not read


class ListSearch(ABC):
    """Give it only rows that the reader may see. For a `limited` reader it also skips their hidden parts."""

    time_field: ClassVar[str] = ""  # without one, all texts are read
    max_texts: ClassVar[int] = 10_000

    def __init__(self, *, limited: bool) -> None:
        self.limited = limited

    @abstractmethod
    def naming(self, term: Term) -> Q:
        """The filter for the rows that the term names outright."""

    @abstractmethod
    def mentions(self, rows: Rows, newest: Q, terms: Sequence[Term], *, whole: bool) -> Mentions:
        """The ids that hold each term, as a `whole` word or anywhere: those of the `newest` rows, and maybe others."""

    def find(self, rows: Rows, text: str, *, thorough: bool = False) -> Found:
        names: Mentions = {}
        words: Mentions = {}
        for term in read_terms(text):
            named = rows.filter(self.naming(term))
            if len(ids := set(named.values_list("pk", flat=True)[: MAX_LISTED_IDS + 1])) > MAX_LISTED_IDS:
                rows = named
            else:
                (names if ids or not term.texts else words)[term] = ids
        # Names come first, so that a word beside a user is looked for in the newest of that user's texts.
        found, since = rows, None
        fitting: list[set[int]] = []
        for known in filter(None, (names, words)):
            mentioned: Mentions = {}
            if terms := [term for term in known if term.texts]:
                since = None if thorough else self._read_from(found)
                mentioned = self.mentions(found, self._since(since), terms, whole=known is names)
            fitting += joined(known, known, mentioned).values()
            # Asked for the newest of a few matches, the database would walk all rows in the order of time.
            found = rows.filter(pk__among=set.intersection(*fitting))
        return Found(found, since)

    @cached_property
    def _owners(self) -> Owners:
        return owner_names()

    def _of_owner(self, term: Term) -> Q:
        return of_owner(term, self._owners if term.texts else ())

    def _nodes(self, term: Term) -> set[int]:
        """Which GPU sits where is on the nodes' pages, which a limited viewer cannot open."""
        return nodes_named(term) | (set() if self.limited else nodes_with_gpu(term))

    def _read_from(self, rows: Rows) -> datetime | None:
        """The time from which there are `max_texts` rows. None if there are no older rows."""
        if not (field := self.time_field):
            return None
        times = list(rows.order_by(f"-{field}").values_list(field, flat=True)[self.max_texts - 1 : self.max_texts + 1])
        return times[0] if len(times) == 2 else None

    def _since(self, time: datetime | None) -> Q:
        return Q(**{f"{self.time_field}__gte": time}) if time else Q()


class JobSearch(ListSearch):
    time_field = "when"

    def naming(self, term: Term) -> Q:
        return self.of_job_or_node(term) | self._of_owner(term)

    def of_job_or_node(self, term: Term) -> Q:
        nodes = self._nodes(term)
        ran = Allocation.objects.filter(node__in=nodes).values_list("attempt", flat=True)
        # A subquery among other choices would keep the database from using their indexes.
        if len(ids := list(ran[: MAX_LISTED_IDS + 1])) > MAX_LISTED_IDS:
            return Q(pk__in=ran)
        ids += Verdict.at_fault.through.objects.filter(node__in=nodes).values_list("verdict", flat=True)
        ids += IncidentAttempt.objects.filter(incident__in=_only_incidents(term)).values_list("pk", flat=True)
        return of_job(term) | Q(pk__in=ids)

    def mentions(self, rows: Rows, newest: Q, terms: Sequence[Term], *, whole: bool) -> Mentions:
        recent = rows.filter(newest)
        reviewed = self.in_overrides(terms, whole=whole, every=not newest)
        parts = [self.in_attempts(recent, terms, whole=whole), reviewed]
        for term in () if whole else terms:
            on_nodes = Allocation.objects.filter(attempt=OuterRef("pk"), node__in=nodes_partly_named(term))
            parts.append({term: _ids(recent.filter(Exists(on_nodes)))})
        return joined(terms, *parts)

    def in_attempts(self, attempts: Rows, terms: Sequence[Term], *, whole: bool) -> Mentions:
        """A number that is no job's whole id may be its beginning."""
        texts = ("job", "name", "user", "account", "partition", "summary")
        # The last two columns spare a join with the verdicts, but count only where no override has replaced them.
        found = find_mentions(attempts, terms, texts, ["outcome", "sub_domain", "cause"], whole=whole)
        hits = set[int]().union(*found.values())
        overridden = hits and hits & _ids(Verdict.objects.filter(overridden=True))
        still = find_mentions(Attempt.objects.filter(pk__among=overridden), terms, texts, ["outcome"], whole=whole)
        for term in terms:
            found[term] = (found[term] - overridden) | still[term]
            if begun := [Q(job__startswith=text) for text in term.texts if text.isdecimal() and not whole]:
                found[term] |= _ids(attempts.filter(Q(*begun, _connector=Q.OR)))
        return found

    def in_overrides(self, terms: Sequence[Term], *, whole: bool, every: bool) -> Mentions:
        """Few attempts are reviewed, so the newest overrides reach much further back than the newest attempts."""
        standing = Verdict.objects.filter(override__isnull=False).values_list("override", flat=True)
        standing = standing.order_by("-override")
        overrides = Override.objects.filter(pk__among=list(standing if every else standing[:MAX_OVERRIDES]))
        reason = Case(When(reason_restricted=False, then="reason")) if self.limited else "reason"
        texts, titled = (reason, "author", "component"), ("sub_domain", "cause")
        return find_mentions(overrides, terms, texts, titled, whole=whole, key="attempt")


class IncidentSearch(ListSearch):
    """`members` limits it to some attempts, so that it cannot reveal a job that its reader may not see."""

    time_field, max_texts = "start", 3000

    def __init__(self, members: QuerySet[IncidentAttempt], *, limited: bool) -> None:
        super().__init__(limited=limited)
        self._members = members

    def naming(self, term: Term) -> Q:
        numbered = Incident.objects.filter(pk__in=term.incidents).values("pk")
        members, jobs = self._members.values("incident"), Attempt.objects.filter(of_job(term)).values("pk")
        others = _blaming(self._nodes(term)), members.filter(pk__in=jobs), members.filter(self._of_owner(term))
        return Q(pk__in=numbered.union(*others))

    def mentions(self, rows: Rows, newest: Q, terms: Sequence[Term], *, whole: bool) -> Mentions:
        jobs, ids = JobSearch(limited=self.limited), _ids(rows.filter(newest))
        members = self._members.values_list("pk", "incident")
        parents = dict(members.filter(incident__among=ids))
        in_attempts = jobs.in_attempts(Attempt.objects.filter(pk__among=parents), terms, whole=whole)
        in_overrides = jobs.in_overrides(terms, whole=whole, every=not newest)
        parents.update(members.filter(pk__among=set[int]().union(*in_overrides.values())))
        parts = [by_parent(joined(terms, in_attempts, in_overrides), parents)]
        if not self.limited:
            texts = ("title", "summary", "component", "ticket", "follow_up")
            titled = ("sub_domain", "cause")
            parts.append(find_mentions(Incident.objects.filter(pk__among=ids), terms, texts, titled, whole=whole))
        parts += [{term: ids.intersection(_blaming(nodes_partly_named(term)))} for term in terms if not whole]
        return joined(terms, *parts)


class RunSearch(ListSearch):
    """A run is found by its own name, and by all that finds one of its attempts."""

    time_field, max_texts = "end", 3000

    def naming(self, term: Term) -> Q:
        attempts = Attempt.objects.filter(JobSearch(limited=self.limited).of_job_or_node(term)).values("pk")
        return Q(pk__in=TrainingAttempt.objects.filter(pk__in=attempts).values("run_id")) | self._of_owner(term)

    def mentions(self, rows: Rows, newest: Q, terms: Sequence[Term], *, whole: bool) -> Mentions:
        runs = rows.filter(newest)
        parents = dict(TrainingAttempt.objects.filter(run_id__in=runs.values("pk")).values_list("pk", "run_id"))
        attempts = Attempt.objects.filter(pk__among=parents)
        in_attempts = JobSearch(limited=self.limited).mentions(attempts, Q(), terms, whole=whole)
        return joined(terms, find_mentions(runs, terms, ["name"], whole=whole), by_parent(in_attempts, parents))


class OutageSearch(ListSearch):
    """A job or an incident names the outages in its incident."""

    def naming(self, term: Term) -> Q:
        members = IncidentAttempt.objects.filter(pk__in=Attempt.objects.filter(of_job(term)).values("pk"))
        incidents = {*term.incidents, *filter(None, members.values_list("incident", flat=True))}
        return Q(node__in=self._nodes(term)) | Q(grouping__incident__in=incidents)

    def mentions(self, rows: Rows, newest: Q, terms: Sequence[Term], *, whole: bool) -> Mentions:
        texts = ("reason", "node__name", "node__rack", "override__reason", "override__author")
        return find_mentions(rows, terms, texts, ["override__cause"], whole=whole)


class AuditSearch(ListSearch):
    time_field = "at"

    def naming(self, term: Term) -> Q:
        jobs = list(Attempt.objects.filter(of_job(term)).values_list("pk", flat=True)[:MAX_LISTED_IDS])
        return Q(attempt__in=jobs) | Q(incident__in=term.incidents) | Q(node__in=self._nodes(term))

    def mentions(self, rows: Rows, newest: Q, terms: Sequence[Term], *, whole: bool) -> Mentions:
        return find_mentions(rows.filter(newest), terms, ("actor", "summary", "reason", "node__name"), whole=whole)


class UnexplainedLineSearch(ListSearch):
    def naming(self, term: Term) -> Q:
        return Q(attempt__in=Attempt.objects.filter(of_job(term)).values("pk"))

    def mentions(self, rows: Rows, newest: Q, terms: Sequence[Term], *, whole: bool) -> Mentions:
        return find_mentions(rows, terms, ("text", "attempt__user", "attempt__account"), whole=whole)


def matching_nodes(nodes: Sequence[NodeSummary], text: str) -> list[NodeSummary]:
    """A word that fits no node's name, rack, block, reason or GPU may be a job, and then finds the job's nodes."""
    found = list(nodes)
    for term in read_terms(text):
        hosts, holders, holds = set(term.hosts), nodes_with_gpu(term), term.finder()
        places = set(filter(term.finder(whole=True), {place for node in nodes for place in (node.rack, node.block)}))
        fitting = {
            node.id
            for node in found
            if node.name in hosts
            or node.id in holders
            or node.rack in places
            or node.block in places
            or holds(node.name)
            or (node.reason and holds(node.reason))
        }
        fitting = fitting or _nodes_of(term)
        found = [node for node in found if node.id in fitting]
    return found


def _ids(rows: Rows) -> set[int]:
    return set(rows.values_list("pk", flat=True))


def _nodes_of(term: Term) -> set[int]:
    ran = Allocation.objects.filter(attempt__in=Attempt.objects.filter(of_job(term)).values("pk"))
    blamed = Incident.nodes.through.objects.filter(incident__in=_only_incidents(term))
    return {*ran.values_list("node", flat=True), *blamed.values_list("node", flat=True)}


def _only_incidents(term: Term) -> tuple[int, ...]:
    """Where jobs are what a number names, an incident must be called one, as in `incident 12`."""
    return () if term.jobs else term.incidents


def _blaming(nodes: Sequence[int] | set[int]) -> Rows:
    return Incident.nodes.through.objects.filter(node__in=nodes).values_list("incident", flat=True)
