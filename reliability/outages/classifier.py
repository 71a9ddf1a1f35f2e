"""Classes an outage as a fault, planned or neither, by built-in patterns and by the patterns that a site adds."""

import tomllib
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import cache, lru_cache
from importlib import resources
from typing import NamedTuple

import msgspec
import re2
from msgspec import Struct

from ingest.models import NodeState
from ingest.readers.nodes.records import OutageOrigin, needs_reason
from reliability.models import NodeAction, Outage
from reliability.models.outages import BY_SITE_PATTERN, CORDONED

Kind = Outage.Kind
POWER_SAVING = frozenset({"POWERED_DOWN", "POWERING_DOWN", "POWERING_UP", "POWER_DOWN", "FUTURE"})
REBOOTING = frozenset({"REBOOT_ISSUED", "REBOOT_REQUESTED"})
ANNOUNCED = "It was announced before it began."
WITHOUT_REASON = "It was cordoned with no reason."
# No mistake in a time zone puts the past this far ahead.
MAX_ZONE_ERROR = timedelta(hours=26)


class OutagePattern(Struct, frozen=True, forbid_unknown_fields=True):
    pattern: str
    kind: str = ""
    sub_domain: str = ""
    cause: str = ""
    tables: bool = False  # it also gives its kind to a table's rows
    own: bool = False  # the site added it
    matches: tuple[str, ...] = ()
    ignores: tuple[str, ...] = ()

    def found_in(self, reason: str) -> bool:
        return bool(compile_pattern(self.pattern)(reason))


class OutageClass(NamedTuple):
    kind: str
    basis: str  # why, in words; empty when nothing spoke against a fault
    sub_domain: str = ""
    cause: str = ""


class OutageClassifier:
    def __init__(self, own: Sequence[OutagePattern] = ()) -> None:
        patterns = [*own, *built_in_patterns()]
        self.matching = cache(lambda reason: [each for each in patterns if reason and each.found_in(reason)])

    def class_of(self, record: NodeState, drain: NodeAction | None = None) -> OutageClass:
        """`drain` is the request, made in Firstfault, that this record shows the result of."""
        kind, basis = self._kind(record)
        if drain and drain.planned is not None:
            kind, basis = (
                Kind.PLANNED if drain.planned else Kind.FAULT,
                "The person who drained the node chose this kind.",
            )
        if kind == Kind.FAULT and not basis and drain and not self._is_for_a_fault(drain):
            kind, basis = Kind.PLANNED, "It was drained from Firstfault, and nothing showed a fault."
        if kind == Kind.FAULT and record.start and record.start > record.last_reported_at + MAX_ZONE_ERROR:
            kind, basis = Kind.PLANNED, ANNOUNCED
        return OutageClass(kind, basis, *self.blame(record.reason))

    def _is_for_a_fault(self, drain: NodeAction) -> bool:
        if drain.incident_id or drain.automatic:
            return True
        kind = next((found.kind for found in self.matching(drain.reason) if found.kind), None)
        return kind == Kind.FAULT if kind else any(self.blame(drain.reason))

    def blame(self, reason: str) -> tuple[str, str]:
        """The sub-domain and cause that a reason points to, if any."""
        return next(((found.sub_domain, found.cause) for found in self.matching(reason) if found.sub_domain), ("", ""))

    def _kind(self, record: NodeState) -> tuple[str, str]:
        if record.origin == OutageOrigin.RESERVATION:
            return Kind.PLANNED, "The node was in a maintenance reservation."
        if record.planned is not None:
            return Kind.PLANNED if record.planned else Kind.FAULT, "The imported table of outages gives this kind."
        deciding = [
            found
            for found in self.matching(record.reason)
            if found.kind and (found.tables or record.origin != OutageOrigin.TABLE)
        ]
        states = set(record.state.split("+"))
        if deciding and deciding[0].own:
            return deciding[0].kind, f"{BY_SITE_PATTERN} {deciding[0].pattern}"
        if record.reason == CORDONED:
            return Kind.PLANNED, WITHOUT_REASON
        if "MAINTENANCE" in states:
            return Kind.PLANNED, "Slurm had the node in maintenance."
        if states & POWER_SAVING and not needs_reason(record.state):
            return Kind.NEITHER, "Slurm had powered the node down."
        if deciding:
            return deciding[0].kind, "Its reason matches a built-in pattern."
        if states & REBOOTING:
            return Kind.PLANNED, "Slurm was asked to reboot the node."
        return Kind.FAULT, ""


@lru_cache(maxsize=4096)
def compile_pattern(pattern: str) -> Callable[[str], object]:
    """Uses RE2, so that no pattern can hang a worker. Raises ValueError."""
    options = re2.Options()
    options.log_errors, options.case_sensitive = False, False
    try:
        search: Callable[[str], object] = re2.compile(pattern, options).search
    except re2.error as error:
        raise ValueError(error.args[0].decode(errors="replace")) from None
    return search


@cache
def built_in_patterns() -> tuple[OutagePattern, ...]:
    text = (resources.files(__package__) / "patterns.toml").read_text()
    return msgspec.convert(tomllib.loads(text)["pattern"], tuple[OutagePattern, ...])
