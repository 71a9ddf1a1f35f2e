"""Saving, rolling back, removing and exporting the rules that admins write through a page or the API.

Each change is a new version. It is checked with no lock held, and again if the site's rules have changed meanwhile.
"""

import tomllib
from collections import defaultdict
from typing import Any, NamedTuple

from django.core.exceptions import ValidationError
from django.utils import timezone

from attribution.ruleset import RuleError, RuleFile, RuleSet, build_ruleset
from ingest.diagnoses.rule_changes import start_rollouts
from ingest.models import RuleRollout, SiteRules
from ingest.outbox.claims import atomic
from ingest.rules import (
    newest_site_rules,
    replace_site_rules,
    rules_for_pages,
    rules_of,
    unloaded_rule,
    with_saved_files,
)
from reliability import audit
from reliability.audit import Actor, clean_text
from reliability.models import SavedRule, SavedRuleVersion
from reliability.models.rules import MAX_RULE_NAME_LENGTH
from reliability.review.validation import ConflictError
from reliability.rules.checks import checked_rules, ids_from, sorted_files
from reliability.rules.drafts import as_toml


class CheckedRule(NamedTuple):
    """The site's rules as they are, and as they would be with one saved rule changed."""

    old: SiteRules
    new: SiteRules
    before: RuleSet
    after: RuleSet
    ids: set[str]  # of the changed rule's entries


def rule_named(name: str) -> SavedRule:
    """The rule of this name in any letter case, or else a new rule that is not saved yet."""
    name = " ".join(clean_text(name).split())
    if not 0 < len(name) <= MAX_RULE_NAME_LENGTH:
        raise ValidationError(f"A rule needs a name of 1 to {MAX_RULE_NAME_LENGTH} characters.")
    return SavedRule.objects.filter(name=name).first() or SavedRule(name=name)


def check(name: str, toml: str) -> CheckedRule:
    """Raises ValidationError for a rule that could not be saved."""
    rules_for_pages()  # loads a rule folder that has changed
    return _checked(newest_site_rules(), rule_named(name), _as_stored(toml))


def save(actor: Actor, name: str, toml: str, seen: int | None = None) -> SavedRule:
    """`seen` is the version that the actor means to replace, and 0 for a new rule. Only its author may leave it out."""
    return _add_version(actor, name, _as_stored(toml), seen)


def roll_back(actor: Actor, rule: SavedRule, number: int, seen: int | None = None) -> SavedRule:
    if not (version := rule.versions.exclude(toml="").filter(number=number).first()):
        raise ValidationError(f"The rule “{rule}” has no version {number} to roll back to.")
    return _add_version(actor, rule.name, version.toml, seen, restores=number)


def remove(actor: Actor, rule: SavedRule, seen: int | None = None) -> SavedRule:
    """Its versions are kept, so it can be rolled back."""
    return _add_version(actor, rule.name, "", seen)


def check_version(actor: Actor, rule: SavedRule, seen: int | None) -> None:
    """Raises ConflictError if a change would replace a version that the actor may not know of."""
    if seen == rule.version or (rule.removed and not seen):
        return
    if seen is None and rule.versions.filter(number=rule.version, author_key=actor.key).exists():
        return
    if not rule.pk:
        raise ConflictError(f"There is no rule named “{rule}”, so it has no version {seen}. Nothing was changed.")
    did = "removed" if rule.removed else "saved"
    raise ConflictError(
        f"{rule.author} has {did} a rule named “{rule}”, which is now at version {rule.version}. Nothing was changed. "
        + ("Choose another name, or read that version and then replace it." if not seen else "Read that version first.")
    )


def is_being_applied() -> bool:
    """Whether stored jobs have still to follow a change of the rules."""
    return RuleRollout.objects.exists()


def export_rules() -> str:
    """All the saved rules that are in force, as one file for a rule folder."""
    merged: defaultdict[str, list[Any]] = defaultdict(list)
    for toml in SavedRule.objects.exclude(toml="").order_by("name").values_list("toml", flat=True):
        for table, entries in tomllib.loads(toml).items():
            merged[table] += entries
    return "# The rules that were saved in Firstfault.\n" + as_toml(merged)


def file_of(rule: SavedRule, toml: str = "") -> RuleFile:
    return RuleFile(f"“{rule.name}”", (toml or rule.toml).encode(errors="replace"), built_in=False, saved=True)


def _as_stored(toml: str) -> str:
    if not (text := toml.replace("\r\n", "\n").removeprefix("\ufeff")).strip():
        raise ValidationError("The TOML is empty. It needs a [[symptom]] and a [[rule]].")
    return text


def _checked(old: SiteRules, rule: SavedRule, toml: str, *, restoring: bool = False) -> CheckedRule:
    """An empty `toml` removes the rule."""
    file, before = file_of(rule, toml), rules_of(old)
    others = [other for other in old.saved_files if other.name != file.name]
    new = with_saved_files(old, sorted_files([*others, file] if toml else others))
    try:
        after = checked_rules(file, [*others, *old.folder_files]) if toml else build_ruleset(new.files)
    except RuleError as error:
        raise ValidationError(str(error) if toml else f"Another rule needs this rule. {error}") from error
    ids = ids_from(file, after)
    # A folder may hold a copy of a saved rule, but a saved rule may not take over what a folder defines.
    if not restoring and (taken := sorted(ids & after.shadowed.keys() - before.shadowed.keys())):
        name = taken[0]
        raise ValidationError(f"{after.origins[name]}: the id {name!r} is already used at {after.shadowed[name]}.")
    return CheckedRule(old, new, before, after, ids)


def _add_version(actor: Actor, name: str, toml: str, seen: int | None, restores: int | None = None) -> SavedRule:
    rules_for_pages()  # loads a rule folder that has changed
    while True:
        old, rule = newest_site_rules(), rule_named(name)
        if toml == rule.toml:
            return rule
        check_version(actor, rule, seen)
        checked = _checked(old, rule, toml, restoring=bool(restores))
        if unloaded := unloaded_rule():
            raise ConflictError(
                f"Stored diagnoses use the site's rule {unloaded}, which this instance has not loaded, so diagnosing "
                "them again would undo them. Run `firstfault rules load --rules DIR` first."
            )
        with atomic():
            if replace_site_rules(old, checked.new):
                _record(actor, rule, toml, restores)
                start_rollouts(old)
                return rule


def _record(actor: Actor, rule: SavedRule, toml: str, restores: int | None) -> None:
    rule.version, rule.toml, rule.author, rule.saved_at = rule.version + 1, toml, str(actor), timezone.now()
    rule.save()
    SavedRuleVersion.objects.create(
        rule=rule,
        number=rule.version,
        toml=toml,
        restores=restores,
        author=rule.author,
        author_key=actor.key,
        saved_at=rule.saved_at,
    )
    if not toml:
        action, summary = "rule.removed", f"Removed the site rule “{rule}”."
    elif restores:
        action, summary = "rule.rolled_back", f"Rolled the site rule “{rule}” back to version {restores}."
    else:
        action, summary = "rule.saved", f"Saved version {rule.version} of the site rule “{rule}”."
    audit.record(actor, action, summary)
