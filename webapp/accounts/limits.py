"""Finds a limited viewer's Slurm accounts and users that no job has, which are most often typing mistakes."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple

from django.db.models import Exists
from more_itertools import chunked

from attribution.masking import sanitize
from ingest.database_text import storable
from ingest.models import Attempt, Cluster
from webapp.accounts.models import Principal, User

NAMES_PER_QUERY = 200
ATTEMPTS_FOR_SUGGESTIONS = 20_000
MAX_WARNINGS = 20


class Limit(NamedTuple):
    field: str  # "account" or "user"
    name: str

    def __str__(self) -> str:
        return f"Slurm {self.field} “{sanitize(self.name)}”"


def limits_of(principal: Principal) -> list[Limit]:
    if isinstance(principal, User) and principal.follows_sign_on:
        return []  # nobody typed them
    named = {"account": principal.slurm_accounts, "user": principal.slurm_users}
    return [Limit(field, name) for field, names in named.items() for name in dict.fromkeys(names)]


def without_jobs(limits: Iterable[Limit]) -> set[Limit]:
    """Each name is one look in an index, however many jobs it has."""
    missing: set[Limit] = set()
    for batch in chunked(set(limits), NAMES_PER_QUERY):
        looks = (Exists(Attempt.objects.filter(**{field: storable(name)})) for field, name in batch)
        found = Cluster.objects.values_list(*looks).first() or [False] * len(batch)  # any row will carry the answers
        missing.update(limit for limit, has_jobs in zip(batch, found, strict=True) if not has_jobs)
    return missing


def limit_warnings(principal: Principal) -> list[str]:
    """These are no errors, because a new team's first job may be still to come."""
    if not (missing := sorted(without_jobs(limits_of(principal)))[:MAX_WARNINGS]):
        return []
    recent = set(Attempt.objects.order_by("-when").values_list("account", "user")[:ATTEMPTS_FOR_SUGGESTIONS])
    known = {Limit(field, name) for owners in recent for field, name in zip(("account", "user"), owners, strict=True)}
    return [
        sanitize(f"No imported job has the {limit}, so {principal} sees no jobs through it. {_advice(limit, known)}")
        for limit in missing
    ]


def _advice(limit: Limit, known: set[Limit]) -> str:
    # Of an account and a user with one name, the one of the kind that was asked for comes last, and wins.
    by_name = {one.name.lower(): one for one in sorted(known, key=lambda one: (one.field == limit.field, one))}
    close = get_close_matches(limit.name.lower(), by_name, n=1, cutoff=0.7)
    return f"Did you mean the {by_name[close[0]]}?" if close else "Check the spelling, unless its first job is to come."
