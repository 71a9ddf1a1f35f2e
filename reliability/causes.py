"""The title of any cause: a built-in one, one from a site's rules, or one that a reviewer typed."""

from more_itertools import map_reduce

from attribution.enums import SubDomain
from attribution.rule_schema import SymptomKind
from attribution.titles import CAUSE_TITLES, UNNAMED_CAUSE, is_id, sub_domain_name, title_from_words
from ingest.rules import stored_rules

_NO_CAUSE = ("", "none", "unknown", UNNAMED_CAUSE)


def cause_title(cause: str) -> str:
    """Only an id that is not built in costs a query. The caller masks the result, which may be a person's text."""
    if title := CAUSE_TITLES.get(cause or UNNAMED_CAUSE):
        return title
    return (is_id(cause) and _site_titles().get(cause)) or title_from_words(cause)


def known_titles() -> dict[str, str]:
    """The title of each cause that a person can pick, by the cause."""
    return {cause: title for cause, title in (_site_titles() | CAUSE_TITLES).items() if cause not in _NO_CAUSE}


def cause_named(text: str) -> str:
    """The cause that has this title, in any letter case. Any other text is a cause of its own."""
    causes = {title.casefold(): cause for cause, title in known_titles().items()}
    return causes.get(" ".join(text.split()).casefold(), text)


def verdict_title(sub_domain: str, cause: str) -> str:
    """As in "Hardware: GPU fell off the bus". A cause that adds nothing to the sub-domain is left out."""
    name = sub_domain_name(sub_domain)
    if cause == sub_domain or (cause in _NO_CAUSE and sub_domain in (SubDomain.NONE, SubDomain.UNATTRIBUTED)):
        return name
    return f"{name} (cause not specified)" if cause in _NO_CAUSE else f"{name}: {cause_title(cause)}"


def _site_titles() -> dict[str, str]:
    """A cause that only one symptom gives has that symptom's title."""
    rules = stored_rules()
    own = [
        symptom
        for symptom in rules.symptoms.values()
        if not rules.origins[symptom.id].built_in and symptom.kind in (SymptomKind.FAULT, SymptomKind.ENDING)
    ]
    titles = map_reduce(own, lambda symptom: symptom.cause_name, lambda symptom: symptom.title, set)
    return {cause: min(found) if len(found) == 1 else title_from_words(cause) for cause, found in titles.items()}
