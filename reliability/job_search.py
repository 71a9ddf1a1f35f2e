"""Finding attempts by what a person types."""

from datetime import datetime
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet

from attribution.hostlist import short_host
from ingest.models import Allocation, Attempt
from reliability.searching import of_job, time_of_the_newest, words_of

MOST_READ = 10_000
MOST_IDS = 10_000


class Found(NamedTuple):
    attempts: QuerySet[Attempt]
    texts_from: datetime | None  # the names and summaries of older attempts were not read


def search_jobs(attempts: QuerySet[Attempt], text: str, *, thorough: bool) -> Found:
    words = words_of(text)
    since = time_of_the_newest(attempts, "when", MOST_READ) if words and not thorough else None
    for word in words:
        said = Q(job__startswith=word) | Q(name__icontains=word) | Q(summary__icontains=word)
        # A subquery among these choices would keep the database from using their indexes.
        ids = list(ran_on(word)[: MOST_IDS + 1])
        named = of_job(word) | Q(user=word) | Q(account=word) | Q(pk__in=ids if len(ids) <= MOST_IDS else ran_on(word))
        attempts = attempts.filter(named | (said & Q(when__gte=since) if since else said))
    # Asked for the newest of a few matches, the database would walk all attempts in the order of time.
    if words and len(found := list(attempts.values_list("pk", flat=True)[: MOST_IDS + 1])) <= MOST_IDS:
        attempts = Attempt.objects.filter(pk__among=found)
    return Found(attempts, since)


def ran_on(node: str) -> QuerySet[Any]:
    """The ids of the attempts that did."""
    return Allocation.objects.filter(node__name=short_host(node)).values_list("attempt", flat=True)
