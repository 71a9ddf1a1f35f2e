"""The current rules: the built-in rules, and the site's rules as the database holds them.

A site's rules come from a folder, or are saved one by one through a page or the API. Neither kind replaces the other.
"""

from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

import msgspec
from django.conf import settings
from django.db.models import Max

from attribution.enums import EvidenceSource
from attribution.extract.scanner import matcher_for
from attribution.ruleset import RuleError, RuleFile, RuleSet, build_ruleset, read_site_files
from ingest.database_text import storable
from ingest.locks import lock_keys
from ingest.models import Attempt, Diagnosis, SiteRules
from ingest.outbox.claims import atomic
from ingest.outbox.task import PermanentError


class _RuleFolder(NamedTuple):
    name: str
    changed_ns: int
    files: list[RuleFile]
    packed: bytes
    digest: str


def current_rules() -> RuleSet:
    """A process that was given a rule folder first loads any change to it. Raises RuleError."""
    if settings.RULES_DIR and _has_changed(folder := _read(settings.RULES_DIR)):
        _store(folder)
    return stored_rules()


def stored_rules() -> RuleSet:
    return _assembled(*SiteRules.objects.order_by("-pk").values_list("digest", "saved_digest").first() or ("", ""))


def newest_site_rules() -> SiteRules:
    """An unsaved row without files, if the site has never had rules."""
    return SiteRules.objects.order_by("pk").last() or SiteRules(changed_ns=0)


def rules_of(site: SiteRules) -> RuleSet:
    return _assembled(site.digest, site.saved_digest)


def with_saved_files(site: SiteRules, files: Sequence[RuleFile]) -> SiteRules:
    """An unsaved row with the same folder's files and these saved files."""
    packed = msgspec.msgpack.encode(files)
    return SiteRules(
        folder=site.folder,
        changed_ns=site.changed_ns,
        digest=site.digest,
        packed=site.packed,
        saved_digest=sha256(packed).hexdigest(),
        saved_packed=packed,
    )


def compile_rules(rules: RuleSet) -> None:
    """Rules that do not compile would stop every process, so they are never stored. Raises RuleError."""
    for source in (EvidenceSource.JOB, EvidenceSource.SYSLOG):
        matcher_for(rules, source)


def replace_site_rules(old: SiteRules, new: SiteRules) -> bool:
    """Call it in a transaction. False, and nothing is stored, if the site's rules are no longer `old`."""
    lock_keys(0, "site rules")
    if SiteRules.objects.order_by("-pk").values_list("pk", flat=True).first() != old.pk:
        return False
    new.save()
    return True


def load_folder(path: Path) -> RuleSet:
    """Replace the files of the folder that was loaded before. Saved rules stay. Raises RuleError."""
    folder = _read(path)
    if SiteRules.objects.order_by("-pk").values_list("digest", flat=True).first() != folder.digest:
        _store(folder)
    return stored_rules()


def rules_for_tasks() -> RuleSet:
    try:
        return current_rules()
    except RuleError as error:
        raise PermanentError(f"The site's rules are broken. Mend them, then retry. {error}") from error


def rules_for_pages() -> RuleSet:
    """A page that only needs the symptoms' titles opens even while the rule folder is broken."""
    try:
        return current_rules()
    except RuleError:
        return stored_rules()


def unloaded_rule() -> str | None:
    """A rule that stored diagnoses rest on, if the site's rules have never been loaded into this database."""
    if SiteRules.objects.exists():
        return None
    rules, one_a_cause = stored_rules(), Attempt.objects.values("cause").annotate(newest=Max("diagnosis"))
    for diagnosis in Diagnosis.objects.filter(pk__in=one_a_cause.values("newest")).order_by("pk"):
        for item in diagnosis.answer.evidence if diagnosis.answer.ruleset != rules.hash else ():
            if item.rule.startswith("site") or rules.symptom(item.symptom) is None:
                return item.rule
    return None


def _has_changed(folder: _RuleFolder) -> bool:
    """Whether it changed since it was last loaded. An unmounted folder or another machine's older copy has not."""
    if not folder.files:
        return False
    last = SiteRules.objects.filter(folder=folder.name).order_by("-pk").values_list("digest", "changed_ns").first()
    return last is None or (last[0] != folder.digest and last[1] <= folder.changed_ns)


def _store(folder: _RuleFolder) -> None:
    while True:
        old = newest_site_rules()
        new = SiteRules(
            folder=folder.name,
            changed_ns=folder.changed_ns,
            digest=folder.digest,
            packed=folder.packed,
            saved_digest=old.saved_digest,
            saved_packed=old.saved_packed,
        )
        compile_rules(build_ruleset(new.files))
        with atomic():
            if replace_site_rules(old, new):
                return


def _read(path: Path) -> _RuleFolder:
    path = path.absolute()
    files = [file for file in path.rglob("*.toml") if file.exists()]
    # A folder's own change time shows that a file was deleted from it.
    stats = {one: one.stat() for one in (path, *files, *(file.parent for file in files)) if one.exists()}
    changed_ns = max((stat.st_ctime_ns for stat in stats.values()), default=0)
    return _read_once(path, changed_ns, frozenset((one, stat.st_ino, stat.st_size) for one, stat in stats.items()))


@lru_cache(maxsize=1)
def _read_once(path: Path, changed_ns: int, version: object) -> _RuleFolder:
    files = read_site_files(path)
    packed = msgspec.msgpack.encode(files)
    return _RuleFolder(storable(str(path)), changed_ns, files, packed, sha256(packed).hexdigest())


@lru_cache(maxsize=4)
def _assembled(digest: str, saved_digest: str) -> RuleSet:
    alike = SiteRules.objects.filter(digest=digest, saved_digest=saved_digest)
    site = alike.first() if digest or saved_digest else None
    return build_ruleset(site.files if site else [])
