"""Where each person's access comes from, in words for the People page and the API."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from attribution.masking import sanitize
from webapp.accounts.groups import makes_everyone_a_reviewer
from webapp.accounts.models import AccountsByCluster, GroupMapping, Role, User, associations_of

ALL_JOBS = "All jobs"


class AccessSource(NamedTuple):
    access: str
    origin: str


def access_sources(people: Iterable[User]) -> dict[User, list[AccessSource]]:
    people, mappings = list(people), list(GroupMapping.objects.all())
    associations = associations_of([person.slurm_user for person in people if person.follows_sign_on])
    return {
        person: [
            AccessSource(*map(sanitize, source))
            for source in _sources(person, mappings, associations.get(person.slurm_user, {}))
        ]
        for person in people
    }


def _sources(person: User, mappings: Sequence[GroupMapping], associations: AccountsByCluster) -> Iterator[AccessSource]:
    if not person.follows_sign_on:
        limits = ", ".join([*person.slurm_accounts, *person.slurm_users])
        yield AccessSource(f"Only the jobs of {limits}" if limits else ALL_JOBS, "set by an admin")
        return
    own = [mapping for mapping in mappings if mapping.group in person.groups]
    if not person.is_limited:
        granting = [one for one in own if one.role == person.role and not one.slurm_accounts]
        yield from (AccessSource(ALL_JOBS, f"from the group {mapping}") for mapping in granting)
        if person.role == Role.REVIEWER and not granting:
            now = "" if makes_everyone_a_reviewer(person) else ", until their next visit"
            yield AccessSource(ALL_JOBS, f"from FIRSTFAULT_SSO_ROLE{now}")
        return
    if person.slurm_user:
        yield AccessSource("Their own jobs", f"as the Slurm user {person.slurm_user}")
    else:
        yield AccessSource("No jobs of their own", "since single sign-on gave no usable name in Slurm")
    for mapping in own:
        yield AccessSource(f"The jobs of {', '.join(mapping.slurm_accounts)}", f"from the group {mapping}")
    for cluster, accounts in associations.items():
        yield AccessSource(f"The jobs of {', '.join(accounts)} on {cluster}", "from Slurm's associations")
