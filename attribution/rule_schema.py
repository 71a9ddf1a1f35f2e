"""The tables that a rule file can hold. docs/rules.md describes every field."""

import re
from collections.abc import Mapping, Sequence
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

from msgspec import Struct, structs

from attribution.enums import Confidence, EvidenceSource, Outcome, Speaker, SubDomain

# A rule emits a symptom, or a fact whose name starts with one of these.
PLACEMENT = "placement"
PROGRESS = "progress."
TRACEBACK = "traceback."

_PLACEHOLDER = re.compile(r"\{(\w+)(?:\|([^{}]*))?\}")
_OPTIONAL = re.compile(r"\[\[(.*?)\]\]")
_PCI_ADDRESS = re.compile(r"(?:0000)?([0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2})(?:\.0|(\.\d))?")
_DEFAULT_VALUES = {"node": "the node", "device": "the device", "server": "the file server"}

Words = tuple[str, ...]


class SymptomKind(StrEnum):
    FAULT = "fault"  # can be the root
    VICTIM = "victim"  # says only that something else failed
    TEARDOWN = "teardown"  # printed while a job that has already failed is taken down
    ENDING = "ending"  # the job was told to stop
    NOTICE = "notice"  # worth knowing; never ends a job


class Trait(StrEnum):
    """What the engine must know of a symptom beyond its kind. No code names a symptom by its id."""

    EXCEPTION = "exception"  # a Python exception of any name
    CATCH_ALL = "catch_all"  # its rule knows only the shape of the line, so the lexicon reads the words
    OFTEN_CAUGHT = "often_caught"  # programs print it and go on, so it proves little without a traceback
    VAGUE = "vague"  # it may be only the way in which another fault shows itself
    MISTAKE = "mistake"  # a healthy machine would have raised it as well
    OUTSIDE = "outside"  # it concerns a service outside the cluster
    OWNERS_OWN = "owners_own"  # an infrastructure fault that affects only one owner's jobs
    EXIT = "exit"  # a report that a process died
    STOPS_WORKER = "stops_worker"  # a launcher's order to the process with this pid
    COLLECTIVE = "collective"  # a rank reports that other ranks failed it
    TIMEOUT = "timeout"  # a collective timed out
    WORK_STATUS = "work_status"  # it counts the collectives that a rank began and finished
    PEER_LOST = "peer_lost"
    LINK_ERROR = "link_error"  # a transfer to a named peer failed
    STUCK = "stuck"  # a job that repeats it and does nothing else is not working
    HANG = "hang"  # it says that the job stalled, but not why
    CORRUPTS = "corrupts"  # results from then on cannot be trusted
    XID = "xid"
    BOOT = "boot"
    OUTLASTS_BOOT = "outlasts_boot"  # it is a fault even when a node logs it while booting
    UNLISTED = "unlisted"  # it is bookkeeping, and is left out of a node's history


class Retry(StrEnum):
    """Whether running the job again unchanged should help."""

    YES = "yes"
    NO = "no"
    UNKNOWN = "unknown"


class SymptomAlternative(Struct, frozen=True, forbid_unknown_fields=True):
    """One possible cause of an ambiguous symptom."""

    sub_domain: SubDomain
    title: str
    check: str


class Symptom(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: str
    title: str
    action: str
    explanation: str = ""
    sub_domain: SubDomain = SubDomain.UNATTRIBUTED
    kind: SymptomKind = SymptomKind.FAULT
    cause: str = ""
    summary: str = ""
    confidence: Confidence = Confidence.HIGH
    suspects_node: bool = False
    explains: tuple[str, ...] = ()
    explained_by: tuple[str, ...] = ()
    reaches_peers: bool = False
    survivable: bool = False
    reported_late: bool = False
    lag_seconds: int = 0
    clears: tuple[str, ...] = ()
    outcome: Outcome | None = None
    alternatives: tuple[SymptomAlternative, ...] = ()
    codes: tuple[int, ...] = ()
    retry: Retry | None = None  # the default follows from the sub-domain
    traits: tuple[Trait, ...] = ()
    finding: str = ""  # the name under which a reader or an analysis reports it, where no rule does
    decoder: str = ""  # the name of the decoder that reads the rest of its line

    @property
    def cause_name(self) -> str:
        return self.cause or self.id.replace(".", "_")

    def can_explain(self, other: "Symptom") -> bool:
        return other.id != self.id and matches_any_glob(other.id, self.explains)


class Variant(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The fields of a symptom that change when a decoder finds the meaning `id` in its line."""

    id: str
    kind: SymptomKind | None = None
    sub_domain: SubDomain | None = None
    cause: str | None = None
    confidence: Confidence | None = None
    summary: str | None = None
    action: str | None = None
    survivable: bool | None = None
    suspects_node: bool | None = None
    reaches_peers: bool | None = None
    explains: tuple[str, ...] | None = None
    explained_by: tuple[str, ...] | None = None

    def applied_to(self, symptom: Symptom) -> Symptom:
        changes = {name: value for name, value in structs.asdict(self).items() if value is not None and name != "id"}
        return structs.replace(symptom, **changes)


class Rule(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: str
    pattern: str
    emits: str
    matches: tuple[str, ...]
    ignores: tuple[str, ...]
    source: Literal["job", "syslog", "any"] = "job"
    trigger: str = ""
    unless: str = ""
    fallback: int = 0
    continues: bool = False
    speaker: Speaker = Speaker.PROGRAM
    fatal: bool = False  # a process prints the line only as it dies
    programs: tuple[str, ...] = ()  # globs of the syslog tags that may log it; empty allows any tag
    logs_saves: bool = False  # the program that prints this progress line also logs every checkpoint

    def reads(self, source: EvidenceSource) -> bool:
        return self.source in (source, "any")


class MetricRule(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: str
    names: tuple[str, ...]
    change: Literal["rises", "jumps", "changes", "becomes", "sets_bits"]
    emits: str
    matches: tuple[tuple[float, ...], ...]
    ignores: tuple[tuple[float, ...], ...]
    value: int = 0
    absent_is_zero: bool = False  # the exporter leaves the series out until it has something to say


class LexiconComponent(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The words with which programs say that a part of the cluster failed. rules/lexicon.toml holds them."""

    id: str
    emits: str = ""  # the symptom of an error which says that it failed
    covers: Words = ()  # globs of the known symptoms that concern it
    names: Words = ()  # words that can mean nothing else
    loose_names: Words = ()  # words that programs also use for things of their own
    topics: Words = ()  # words that show only that an error has to do with it
    failures: Words = ()  # failure words that apply to this component, and not to a program's own objects
    libraries: Words = ()  # parts of the path of a frame, or of an exception's name
    errnos: tuple[int, ...] = ()
    matches: Words = ()
    ignores: Words = ()


class WordList(Struct, frozen=True, forbid_unknown_fields=True):
    id: str
    words: Words


class Framework(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: str
    signs: Words  # in the text or the frames of a job's errors
    advice: dict[str, str]  # values for the placeholders in symptoms' actions


class Lexicon(Struct, frozen=True):
    components: tuple[LexiconComponent, ...]
    lists: dict[str, WordList]
    frameworks: tuple[Framework, ...]

    def mentions(self, list_id: str, text: str) -> bool:
        return bool(find_words(self.lists[list_id].words, text))


class TracebackCue(StrEnum):
    """What a rule can emit about a traceback."""

    HEADER = "traceback.header"
    # These come before the header.
    THREAD = "traceback.thread"
    IGNORED = "traceback.ignored"
    CHAINED = "traceback.chained"
    FATAL = "traceback.fatal"
    # These are frames below it.
    CAUGHT = "traceback.caught"
    THREAD_FRAME = "traceback.thread_frame"
    EXIT_FRAME = "traceback.exit_frame"
    RECORD_KEEPER = "traceback.record_keeper"


@lru_cache(maxsize=65536)
def matches_any_glob(symptom_id: str, globs: tuple[str, ...]) -> bool:
    return any(fnmatchcase(symptom_id, glob) for glob in globs)


def is_pci_address(device: str) -> bool:
    return bool(_PCI_ADDRESS.fullmatch(device.lower()))


def device_name(device: str) -> str:
    """A PCI address in the form of an Xid line: nvidia-smi's 00000000:4C:00.0 is 0000:4c:00. Other names stay."""
    address = _PCI_ADDRESS.fullmatch(device.lower())
    return address[1] + (address[2] or "") if address else device


def fill_template(template: str, values: Mapping[str, str]) -> str:
    """Fill in `{name}` and `{name|default}`. A `[[ part ]]` is dropped unless all its names have values."""

    def optional(part: re.Match[str]) -> str:
        return part[1] if all(values.get(name) for name, _ in _PLACEHOLDER.findall(part[1])) else ""

    def value(placeholder: re.Match[str]) -> str:
        name, default = placeholder.groups()
        text = values.get(name) or default or _DEFAULT_VALUES.get(name, "unknown")
        return device_name(text) if name == "device" else text

    if not values.get("device"):
        template = template.replace("GPU {device}", "the GPU")
    return _PLACEHOLDER.sub(value, _OPTIONAL.sub(optional, template))


def find_words(words: Words, text: str) -> Sequence[re.Match[str]]:
    """Find whole words and phrases, ignoring case. `*` stands for the rest of a word, and `#` for a number."""
    lowered = text.lower()
    # Compiling a whole list takes longer than the rest of a small job's diagnosis.
    present = tuple(word for word, stem in _stems(words) if stem in lowered)
    return list(_compile_words(present).finditer(lowered)) if present else ()


@lru_cache(maxsize=256)
def _stems(words: Words) -> list[tuple[str, str]]:
    return [(word, max(re.split(r"[*#]", word.lower()), key=len)) for word in sorted(words, key=len, reverse=True)]


@lru_cache(maxsize=1024)
def _compile_words(words: Words) -> re.Pattern[str]:
    return re.compile("|".join(map(_word_pattern, words)))


def _word_pattern(word: str) -> str:
    body = re.escape(word.lower()).replace(r"\*", r"\w{0,40}").replace(r"\#", r"\d{1,9}")
    return "(?<![a-z0-9])" * word[:1].isalnum() + body + "(?![a-z])" * word[-1:].isalnum()
