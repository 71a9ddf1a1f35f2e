"""Finding terms in the texts of rows. The database only passes over the rows that cannot hold them."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from django.db.models import Expression, Q, QuerySet, TextField, Value
from django.db.models.functions import Concat

from attribution.enums import Outcome, SubDomain
from attribution.titles import CAUSE_TITLES, outcome_name, sub_domain_name
from reliability.search.terms import Term

MAX_CLUES = 3  # with more, the database takes longer to test a row than to send it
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
    texts: Sequence[str | Expression],
    titled: Sequence[str] = (),
    *,
    whole: bool,
) -> Mentions:
    """The ids of the rows that hold each term. The `titled` columns have values that pages show by their titles."""
    finders = [term.finder(whole=whole) for term in terms]

    @cache
    def terms_in(text: str) -> list[int]:
        return [index for index, holds in enumerate(finders) if holds(text)]

    if len(clues := {clue for term in terms for clue in term.clues}) <= MAX_CLUES:
        values = [value for value, words in _IN_WORDS.items() if any(clue in words.lower() for clue in clues)]
        hopeful = [Q(searched__icontains=clue) for clue in clues] + [Q(**{f"{one}__in": values}) for one in titled]
        rows = rows.alias(searched=Concat(*texts, *titled, Value(""), output_field=TextField()))
        rows = rows.filter(Q(*hopeful, _connector=Q.OR))
    found: list[set[int]] = [set() for _ in terms]
    count = len(texts)
    for pk, *cells in rows.values_list("pk", *texts, *titled).iterator(BATCH_SIZE):
        cells[count:] = map(_IN_WORDS.get, cells[count:], cells[count:])
        for text in filter(None, cells):
            for index in terms_in(text):
                found[index].add(pk)
    return dict(zip(terms, found, strict=True))


def by_parent(mentions: Mentions, parents: Mapping[int, int]) -> Mentions:
    """The mentions in attempts, as those of their incidents or runs."""
    return {term: {parents[pk] for pk in ids} for term, ids in mentions.items()}


def joined(terms: Iterable[Term], *parts: Mentions) -> Mentions:
    return {term: set[int]().union(*(part.get(term, ()) for part in parts)) for term in terms}
