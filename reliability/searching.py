"""A search finds ids and owners at any age. No index finds a part of a text, so it reads only the newest texts."""

from datetime import datetime
from typing import Any

from django.db.models import Q, QuerySet

MOST_WORDS = 10


def words_of(text: str) -> list[str]:
    return text.split()[:MOST_WORDS]


def of_job(job: str) -> Q:
    """The attempts of this job, or of its array tasks."""
    return Q(job=job) | Q(job__startswith=f"{job}_")


def time_of_the_newest(rows: QuerySet[Any], field: str, most: int) -> datetime | None:
    """The time from which there are `most` rows. None if there are no more than those."""
    times: list[datetime] = list(rows.order_by(f"-{field}").values_list(field, flat=True)[most - 1 : most + 1])
    return times[0] if len(times) == 2 else None
