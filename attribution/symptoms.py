"""What rules are made of. docs/rules.md describes every field for those who write them."""

import re
from collections.abc import Mapping
from enum import StrEnum
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal

from msgspec import Struct, structs

from attribution.words import Confidence, Outcome, Source, Speaker, SubDomain

PLACEMENT = "placement"
PROGRESS = "progress."
TRACEBACK = "traceback."

_PLACEHOLDER = re.compile(r"\{(\w+)(?:\|([^{}]*))?\}")
_OPTIONAL = re.compile(r"\[\[(.*?)\]\]")
_STAND_INS = {"node": "the node", "device": "the device", "server": "the file server"}


class Kind(StrEnum):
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
    OWNERS_OWN = "owners_own"  # it is in the infrastructure, but strikes one owner alone
    EXIT = "exit"  # a report that a process died
    STOPS_WORKER = "stops_worker"  # a launcher's order to the process with this pid
    COLLECTIVE = "collective"  # a rank's complaint about the other ranks
    TIMEOUT = "timeout"  # a collective timed out
    WORK_STATUS = "work_status"  # it counts the collectives that a rank began and finished
    PEER_LOST = "peer_lost"
    LINK_ERROR = "link_error"  # a transfer to a named peer failed
    STUCK = "stuck"  # a job that repeats it and does nothing else is not working
    HANG = "hang"  # it says that the job stood still, and not why
    CORRUPTS = "corrupts"  # results from then on cannot be trusted
    XID = "xid"
    BOOT = "boot"
    OUTLASTS_BOOT = "outlasts_boot"  # it is no less a fault when a node logs it while starting up
    UNLISTED = "unlisted"  # it is bookkeeping, and is left out of a node's history


class Retry(StrEnum):
    """Whether running the job again unchanged should help."""

    YES = "yes"
    NO = "no"
    UNKNOWN = "unknown"


class Possibility(Struct, frozen=True, forbid_unknown_fields=True):
    """One reading of an ambiguous symptom."""

    sub_domain: SubDomain
    title: str
    check: str


class Symptom(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    id: str
    title: str
    action: str
    explanation: str = ""
    sub_domain: SubDomain = SubDomain.UNATTRIBUTED
    kind: Kind = Kind.FAULT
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
    alternatives: tuple[Possibility, ...] = ()
    codes: tuple[int, ...] = ()
    retry: Retry | None = None  # the default follows from the sub-domain
    traits: tuple[Trait, ...] = ()
    finding: str = ""  # the name under which a reader or an analysis reports it, where no rule does
    decoder: str = ""  # what reads the rest of its line

    @property
    def cause_name(self) -> str:
        return self.cause or self.id.replace(".", "_")

    def can_explain(self, other: "Symptom") -> bool:
        return other.id != self.id and among(other.id, self.explains)


class Variant(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """The fields of a symptom that change when a decoder finds the meaning `id` in its line."""

    id: str
    kind: Kind | None = None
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
    programs: tuple[str, ...] = ()  # globs of the tags under which syslog may hold it; any, when there are none
    logs_saves: bool = False  # the program that prints this progress line also logs every checkpoint

    def reads(self, source: Source) -> bool:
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


@lru_cache(maxsize=65536)
def among(symptom_id: str, globs: tuple[str, ...]) -> bool:
    return any(fnmatchcase(symptom_id, glob) for glob in globs)


def fill(template: str, values: Mapping[str, str]) -> str:
    """Fill `{name}` and `{name|stand-in}`. A `[[ part ]]` is dropped unless all its names have values."""

    def optional(part: re.Match[str]) -> str:
        return part[1] if all(values.get(name) for name, _ in _PLACEHOLDER.findall(part[1])) else ""

    def value(placeholder: re.Match[str]) -> str:
        name, stand_in = placeholder.groups()
        return values.get(name) or stand_in or _STAND_INS.get(name, "unknown")

    if not values.get("device"):
        template = template.replace("GPU {device}", "the GPU")
    return _PLACEHOLDER.sub(value, _OPTIONAL.sub(optional, template))
