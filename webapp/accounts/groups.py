"""The role and the limits of a person who follows single sign-on. With no mapped group, they see their own jobs."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from reliability import audit
from reliability.audit import Actor
from webapp.accounts.access import ACCESS_ACTION_PREFIX, record_access_change
from webapp.accounts.models import PEOPLE_ROLES, GroupMapping, Role, User

ACCESS_FIELDS = ("role", "slurm_accounts", "slurm_users")
BY_SIGN_ON = "By single sign-on."
# A proxy cannot be asked about a person, so their tokens trust what it last said only this long.
PROXY_GROUPS_LIFETIME = timedelta(hours=24)
SEEN_PRECISION = timedelta(hours=1)


def follow_groups(person: User, groups: Iterable[str]) -> None:
    """Save the person's groups, and what follows from them. Nothing is written unless something has changed."""
    names = sorted({group for group in groups if group and group.isprintable()})
    wanted: dict[str, Any] = {"groups": names}
    if person.follows_sign_on:
        wanted |= _access_of(person, list(GroupMapping.objects.filter(group__among=names)))
    if not (changes := {field: value for field, value in wanted.items() if getattr(person, field) != value}):
        return
    with transaction.atomic():
        # An admin may have taken over the person's access since it was read.
        saved = User.objects.filter(pk=person.pk, follows_sign_on=person.follows_sign_on).update(**wanted)
        person.refresh_from_db()
        if saved and changes.keys() != {"groups"}:
            record_access_change(None, "changed", person, BY_SIGN_ON)


def follow_proxy(person: User, groups: Sequence[str]) -> None:
    now = timezone.now()
    if groups and (not person.groups_seen_at or now - person.groups_seen_at > SEEN_PRECISION):
        User.objects.filter(pk=person.pk).update(groups_seen_at=now)
    follow_groups(person, groups)


def expire_proxy_groups(person: User) -> None:
    is_fresh = person.groups_seen_at and timezone.now() - person.groups_seen_at < PROXY_GROUPS_LIFETIME
    follow_groups(person, person.groups if is_fresh else [])


def save_person(actor: Actor, verb: str, person: User) -> None:
    """Save an admin's edit, which has been through `with_access_source` and been validated."""
    with transaction.atomic():
        person.save()
        record_access_change(actor, verb, person)
        follow_groups(person, person.groups)


def with_access_source(person: User, edit: Mapping[str, Any]) -> dict[str, Any]:
    """An admin who changes a role or a limit takes it over, or the person's next request would undo the change."""
    if not edit.get("follows_sign_on", person.follows_sign_on):
        return _without_derived_limits(person, edit)
    if not person.follows_sign_on:
        return {**edit, "role": Role.VIEWER, "slurm_accounts": [], "slurm_users": []}  # until `follow_groups` runs
    if any(edit[field] != getattr(person, field) for field in ACCESS_FIELDS if field in edit):
        return _without_derived_limits(person, edit) | {"follows_sign_on": False}
    return dict(edit)


@transaction.atomic
def add_mapping(actor: Actor, mapping: GroupMapping) -> None:
    mapping.save()
    limits = f", limited to {', '.join(mapping.slurm_accounts)}" if mapping.slurm_accounts else ""
    audit.record(actor, f"{ACCESS_ACTION_PREFIX}group_mapped", f"Mapped the group {mapping} ({mapping.role}{limits}).")
    _update_members(mapping.group)


@transaction.atomic
def remove_mapping(actor: Actor, mapping: GroupMapping) -> None:
    mapping.delete()
    audit.record(actor, f"{ACCESS_ACTION_PREFIX}group_unmapped", f"Removed the mapping of the group {mapping}.")
    _update_members(mapping.group)


def makes_everyone_a_reviewer(person: User) -> bool:
    """FIRSTFAULT_SSO_ROLE=reviewer is a mapping for all whom the proxy lets in."""
    return settings.SSO_ROLE == Role.REVIEWER and not person.has_identity


def _access_of(person: User, mappings: Sequence[GroupMapping]) -> dict[str, Any]:
    roles = {Role.REVIEWER if makes_everyone_a_reviewer(person) else Role.VIEWER, *(Role(one.role) for one in mappings)}
    role = max(roles, key=PEOPLE_ROLES.index)
    if role != Role.VIEWER or any(not one.slurm_accounts for one in mappings):
        return {"role": role.value, "sees_all_jobs": True, "slurm_accounts": [], "slurm_users": []}
    accounts = sorted({account for one in mappings for account in one.slurm_accounts})
    users = [person.slurm_user] if person.slurm_user else []
    return {"role": role.value, "sees_all_jobs": False, "slurm_accounts": accounts, "slurm_users": users}


def _without_derived_limits(person: User, edit: Mapping[str, Any]) -> dict[str, Any]:
    """No admin typed the limits of such a person, so they must not stand in the way of a higher role."""
    if person.follows_sign_on and edit.get("role", person.role) != Role.VIEWER:
        untouched = (name for name in ACCESS_FIELDS[1:] if edit.get(name) in (None, getattr(person, name)))
        return {**edit, **{name: [] for name in untouched}}
    return dict(edit)


def _update_members(group: str) -> None:
    for person in User.objects.filter(follows_sign_on=True):
        if group in person.groups:
            follow_groups(person, person.groups)
