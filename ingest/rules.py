"""The current rules: the built-in rules, and the site's rules as the database holds them."""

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
from ingest.models import Attempt, Diagnosis, SiteRules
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
    return _assembled(SiteRules.objects.order_by("-pk").values_list("digest", flat=True).first())


def load_folder(path: Path) -> RuleSet:
    """Make the folder's files the site's rules. An empty folder leaves only the built-in rules. Raises RuleError."""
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
    """Rules that do not compile would stop every process, so they are never stored."""
    rules = build_ruleset(folder.files)
    for source in (EvidenceSource.JOB, EvidenceSource.SYSLOG):
        matcher_for(rules, source)
    SiteRules.objects.create(
        folder=folder.name, changed_ns=folder.changed_ns, digest=folder.digest, packed=folder.packed
    )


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


@lru_cache(maxsize=1)
def _assembled(digest: str | None) -> RuleSet:
    packed = digest and SiteRules.objects.filter(digest=digest).values_list("packed", flat=True).first()
    return build_ruleset(msgspec.msgpack.decode(packed, type=list[RuleFile]) if packed else [])
