"""Finding terms in the texts of rows. The database only passes over the rows that cannot hold them."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import compress
from typing import Any

from django.db import connection
from django.db.models import Expression, Func, Q, QuerySet, TextField, Value
from django.db.models.functions import Concat, Lower
from more_itertools import chunked

from attribution.enums import Outcome, SubDomain
from attribution.titles import CAUSE_TITLES, outcome_name, sub_domain_name
from reliability.search.terms import Term

MAX_CLUES = 4  # with more, the database takes longer to test a row than to send it
BATCH_SIZE = 10_000

_TITLES = (
    {outcome.value: outcome_name(outcome) for outcome in Outcome}
    | {sub_domain.value: sub_domain_name(sub_domain) for sub_domain in SubDomain}
    | CAUSE_TITLES
)
# Neither `NoneType` nor `fault` should find every job that ended well.
_IN_WORDS = {value: f"{value}\n{title}" for value, title in _TITLES.items()} | {SubDomain.NONE.value: ""}

Mentions = dict[Term, set[int]]


def find_mentions(
    rows: QuerySet[Any],
    terms: Sequence[Term],
    texts: Sequence[str | Expression] = (),
    titled: Sequence[str] = (),
    *,
    whole: bool,
    key: str = "pk",
) -> Mentions:
    """The `key` of the rows that hold each term. The `titled` columns have values that pages show by their titles."""
    clues, columns = {clue for term in terms for clue in term.clues}, [*texts, *titled]
    has_clue = re.compile("|".join(map(re.escape, clues)), re.IGNORECASE).search
    if len(clues) <= MAX_CLUES:
        values = [value for value, words in _IN_WORDS.items() if has_clue(words)]
        hopeful = [Q(searched__contains=clue) for clue in clues] + [Q(**{f"{one}__in": values}) for one in titled]
        rows = rows.alias(searched=_lowered(columns)).filter(Q(*hopeful, _connector=Q.OR))
    finders, found = {term: term.finder(whole=whole) for term in terms}, joined(terms)
    for batch in chunked(rows.values_list(key, *columns).iterator(BATCH_SIZE), BATCH_SIZE):
        keys, *cells_by_column = zip(*batch, strict=True)
        for column, cells in zip(columns, cells_by_column, strict=True):
            titles = _IN_WORDS if column in titled else {}
            # Most texts repeat, so each is tested once.
            distinct = {cell: text for cell in set(cells) if cell and has_clue(text := titles.get(cell, cell))}
            for term, holds in finders.items():
                if fitting := {cell for cell, text in distinct.items() if holds(text)}:
                    found[term].update(compress(keys, map(fitting.__contains__, cells)))
    return found


def by_parent(mentions: Mentions, parents: Mapping[int, int]) -> Mentions:
    """The mentions in attempts, as those of their incidents or runs."""
    return {term: {parents[pk] for pk in ids if pk in parents} for term, ids in mentions.items()}


def joined(terms: Iterable[Term], *parts: Mentions) -> Mentions:
    return {term: set[int]().union(*(part.get(term, ()) for part in parts)) for term in terms}


def _lowered(columns: Sequence[str | Expression]) -> Func:
    """The columns as one text. PostgreSQL lowers it several times faster when it minds only ASCII."""
    if connection.vendor == "postgresql":
        return Func(*columns, template='LOWER(CONCAT(%(expressions)s) COLLATE "C")', output_field=TextField())
    return Lower(Concat(*columns, Value(""), output_field=TextField()))
