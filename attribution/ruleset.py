"""Loads the built-in rules, and a site's changes to them, into one rule set."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct, structs

from attribution.cache import cache_key, read_cache, write_cache
from attribution.encoding import detect_encoding
from attribution.evidence import ProgressKind
from attribution.rule_schema import (
    PLACEMENT,
    PROGRESS,
    Framework,
    Lexicon,
    LexiconComponent,
    MetricRule,
    Rule,
    Symptom,
    SymptomKind,
    TracebackCue,
    Trait,
    Variant,
    WordList,
)

BUILT_IN = Path(__file__).parent / "rules"
# Part of every rule set's hash. Raise it when the same rules would scan or diagnose differently.
ENGINE_VERSION = 7

_TABLES: dict[str, type[Struct]] = {
    "symptom": Symptom,
    "rule": Rule,
    "metric": MetricRule,
    "variant": Variant,
    "component": LexiconComponent,
    "words": WordList,
    "framework": Framework,
}


class RuleError(Exception):
    """A rule file is wrong. The message names the file, the line and the cause."""


class RuleLocation(Struct, frozen=True, array_like=True):
    file: str
    line: int
    built_in: bool
    saved: bool = False

    def __str__(self) -> str:
        return f"{self.file}, line {self.line}"


class RuleSet(Struct, frozen=True, dict=True):
    hash: str
    symptoms: dict[str, Symptom]
    rules: tuple[Rule, ...]
    metrics: tuple[MetricRule, ...]
    variants: dict[str, Variant]
    lexicon: Lexicon
    origins: dict[str, RuleLocation]  # by the id of any entry
    shadowed: dict[str, RuleLocation] = {}  # a folder's entries that are left out, since a saved rule has their ids

    @cached_property
    def by_id(self) -> dict[str, Rule]:
        return {rule.id: rule for rule in self.rules}

    @cached_property
    def findings(self) -> dict[str, Symptom]:
        """The symptoms that readers and analyses report, by the name of the finding."""
        return {symptom.finding: symptom for symptom in self.symptoms.values() if symptom.finding}

    @cached_property
    def ids_by_trait(self) -> dict[Trait, set[str]]:
        return {trait: {name for name, symptom in self.symptoms.items() if trait in symptom.traits} for trait in Trait}

    @cached_property
    def _family_fallbacks(self) -> dict[str, Symptom]:
        return {
            name.removesuffix("other"): symptom for name, symptom in self.symptoms.items() if name.endswith(".other")
        }

    @cached_property
    def ids_by_kind(self) -> dict[SymptomKind, set[str]]:
        return {kind: {name for name, symptom in self.symptoms.items() if symptom.kind is kind} for kind in SymptomKind}

    def symptom(self, symptom_id: str) -> Symptom | None:
        """An id such as `xid.200` that is not defined falls back on `xid.other`."""
        if symptom_id in self.symptoms:
            return self.symptoms[symptom_id]
        family, _, code = symptom_id.rpartition(".")
        fallback = self._family_fallbacks.get(f"{family}.") if code.isdigit() else None
        return fallback and structs.replace(fallback, id=symptom_id, title=f"{fallback.title} {code}")

    def rules_for(self, symptom_id: str) -> list[Rule | MetricRule]:
        """The rules that can emit a symptom."""
        family, _, code = symptom_id.rpartition(".")
        numbered = f"{family}.{{code}}" if code.isdigit() or code == "other" else None
        entries: list[Rule | MetricRule] = [*self.rules, *self.metrics]
        return [rule for rule in entries if rule.emits in (symptom_id, numbered)]


class RuleFile(Struct, frozen=True):
    name: str
    content: bytes
    built_in: bool
    saved: bool = False  # through a page or the API, and not read from a folder


def load_rules(site_folder: Path | None = None) -> RuleSet:
    return build_ruleset(read_site_files(site_folder) if site_folder else ())


def read_site_files(folder: Path) -> list[RuleFile]:
    return list(_read_folder(folder, built_in=False))


def build_ruleset(site_files: Sequence[RuleFile]) -> RuleSet:
    files = [*_read_folder(BUILT_IN, built_in=True), *sorted(site_files, key=lambda file: not file.saved)]
    content = msgspec.msgpack.encode([ENGINE_VERSION, [file.content for file in files]])
    digest = hashlib.sha256(content).hexdigest()
    # Parsing the TOML takes longer than diagnosing a typical job.
    fields = [table.__struct_fields__ for table in _TABLES.values()]
    key = cache_key("rules", digest, [file.name for file in files], fields)
    if stored := read_cache(key):
        return msgspec.msgpack.decode(stored, type=RuleSet)
    rules = _assemble(files, digest[:8])
    try:
        write_cache(key, msgspec.msgpack.encode(rules))
    except OverflowError as error:
        raise RuleError("A number in the site's rules is too large: TOML's whole numbers have 64 bits.") from error
    return rules


def _read_folder(folder: Path, *, built_in: bool) -> Iterator[RuleFile]:
    if not folder.is_dir():
        raise RuleError(f"{folder}: not a folder. Give the folder that holds the site's .toml rule files.")
    for path in sorted(folder.rglob("*.toml")):
        try:
            yield RuleFile(path.name if built_in else str(path), path.read_bytes(), built_in)
        except OSError as error:
            raise RuleError(f"{path}: {error.strerror}.") from error


def _assemble(files: Sequence[RuleFile], digest: str) -> RuleSet:
    entries: dict[str, dict[str, Any]] = {table: {} for table in _TABLES}
    origins: dict[str, RuleLocation] = {}
    disabled: dict[str, RuleLocation] = {}
    shadowed: dict[str, RuleLocation] = {}
    for file in files:
        text, document = _parse(file)
        location = RuleLocation(file.name, _line_of("disable", text), built_in=False)
        disabled |= dict.fromkeys(document.get("disable", []), location)
        for table, known in entries.items():
            _add_entries(known, table, document, text, file, origins, shadowed)
    for name, origin in disabled.items():
        if not any(entries[table].pop(name, None) for table in ("rule", "metric", "component")):
            raise RuleError(f"{origin}: cannot disable {name!r}: no rule has that id. See `firstfault rules list`.")
    listed = {table: tuple(known.values()) for table, known in entries.items()}
    lexicon = Lexicon(listed["component"], entries["words"], listed["framework"])
    result = RuleSet(
        digest, entries["symptom"], listed["rule"], listed["metric"], entries["variant"], lexicon, origins, shadowed
    )
    _check_references(result)
    return result


def _parse(file: RuleFile) -> tuple[str, dict[str, Any]]:
    import tomllib  # only needed when the cache is cold

    try:
        # Detecting an encoding takes 28 MB, which a node's collector would then hold for good.
        text = file.content.decode("utf-8" if file.built_in else detect_encoding(file.content)).removeprefix("\ufeff")
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise RuleError(f"{file.name}: not valid TOML: {error}.") from error
    for key, value in document.items():
        wanted = str if key == "disable" else dict
        if key not in (*_TABLES, "disable") or not (isinstance(value, list) and all(type(v) is wanted for v in value)):
            raise RuleError(
                f"{file.name}, line {_line_of(key, text)}: unexpected {key!r}. A rule file holds the tables "
                f'{", ".join(f"[[{table}]]" for table in _TABLES)}, and at its top `disable = ["rule-id"]`.'
            )
    return text, document


def _line_of(key: str, text: str) -> int:
    found = re.search(rf"^[ \t\[]*{re.escape(key)}\b", text, re.MULTILINE)
    return text.count("\n", 0, found.start()) + 1 if found else 1


def _add_entries(
    known: dict[str, Any],
    table: str,
    document: dict[str, Any],
    text: str,
    file: RuleFile,
    origins: dict[str, RuleLocation],
    shadowed: dict[str, RuleLocation],
) -> None:
    """A site's entry with the id of a built-in one changes only the fields that it gives.

    A folder may hold an export of the saved rules, so its entry gives way to a saved one of the same id.
    """
    headers = [number for number, line in enumerate(text.split("\n"), 1) if line.strip().startswith(f"[[{table}]]")]
    for index, written in enumerate(document.get(table, [])):
        origin = RuleLocation(file.name, headers[index] if index < len(headers) else 1, file.built_in, file.saved)
        for fields in _expand_codes(written):
            name = str(fields.get("id"))
            if name in known and origins[name].saved and not file.saved:
                shadowed[name] = origin
                continue
            if name in origins and (origins[name].built_in == file.built_in or name not in known):
                raise RuleError(f"{origin}: the id {name!r} is already used at {origins[name]}.")
            inherited = msgspec.to_builtins(known[name]) if name in known else {}
            try:
                known[name] = msgspec.convert(inherited | fields, _TABLES[table])
            except msgspec.ValidationError as error:
                raise RuleError(f"{origin}: {error}.") from error
            origins[name] = origin


def _expand_codes(fields: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """An entry with `codes` stands for one entry per code, with `{code}` filled in."""
    codes = fields.get("codes")
    if not codes or not isinstance(codes, list):
        yield fields
        return
    for code in codes:
        filled = {k: v.replace("{code}", str(code)) if isinstance(v, str) else v for k, v in fields.items()}
        yield filled | {"codes": [code]}


def _check_references(rules: RuleSet) -> None:
    facts = {PLACEMENT, *(PROGRESS + kind for kind in ProgressKind), *TracebackCue}
    entries: list[Rule | MetricRule | LexiconComponent] = [*rules.rules, *rules.metrics]
    entries += (component for component in rules.lexicon.components if component.emits)
    for rule in entries:
        emitted = rule.emits.replace("{code}", "other")
        if emitted not in rules.symptoms and not (isinstance(rule, Rule) and emitted in facts):
            raise RuleError(
                f"{rules.origins[rule.id]}: rule {rule.id!r} emits {rule.emits!r}, but no [[symptom]] has the id "
                f"{emitted!r}."
            )
