"""Events, which are rule matches with a place and a time in one attempt, and their order in time."""

from enum import IntEnum
from math import inf

from msgspec import Struct

from attribution.enums import EvidenceSource
from attribution.evidence import RuleMatch
from attribution.log_templates import with_wildcards
from attribution.rule_schema import Symptom, SymptomKind, Trait

# How far the clocks of two machines may disagree.
MAX_CLOCK_SKEW = 120.0
# Events this close together cannot be ordered by their clocks.
SAME_TIME_SECONDS = 10.0
# How long Slurm can take to notice that a node has gone.
REPORTING_DELAY = 600.0


class Severity(IntEnum):
    """What an error did to the process that printed it, as far as the error itself shows."""

    IGNORED = 0  # the interpreter printed it and carried on, or it was in a logging or telemetry thread
    FAINT = 1  # it was printed as a warning, or was in a background thread
    MINOR = 2  # jobs often survive it
    GRAVE = 3  # jobs seldom survive it, but nothing shows that this process died
    FATAL = 4


class Event(Struct, frozen=True, eq=False, kw_only=True):
    """Times are epoch seconds. `members` holds the matches that were folded into it, and `match` is the first."""

    symptom: Symptom
    match: RuleMatch
    members: tuple[RuleMatch, ...]
    file: str
    source: EvidenceSource
    details: dict[str, str]
    node: str | None = None
    rank: int | None = None
    nodes: frozenset[str] = frozenset()
    ranks: frozenset[int] = frozenset()
    time: float | None = None  # as written on the line
    earliest: float = -inf
    latest: float = inf
    severity: Severity = Severity.FATAL
    topics: tuple[str, ...] = ()  # for an error that no rule knows: globs of the symptoms whose component it names

    def has(self, trait: Trait) -> bool:
        return trait in self.symptom.traits

    @property
    def line(self) -> int:
        return self.match.line or 0

    @property
    def last_line(self) -> int:
        return self.members[-1].last_line or self.members[-1].line or 0

    @property
    def in_job(self) -> bool:
        return self.source is EvidenceSource.JOB

    @property
    def on_node(self) -> bool:
        return self.source not in (EvidenceSource.JOB, EvidenceSource.RECORD, EvidenceSource.DUMP)

    @property
    def is_fault(self) -> bool:
        return self.symptom.kind is SymptomKind.FAULT

    @property
    def onset(self) -> float:
        """The earliest time at which it can have begun. Some faults are logged only after a timeout."""
        return self.earliest - self.symptom.lag_seconds

    @property
    def undated(self) -> bool:
        return self.on_node and self.time is None

    @property
    def fingerprint(self) -> str:
        """A key that is equal for the same error from another rank, node or job."""
        words = (self.details.get(name, "") for name in ("name", "message"))
        return " ".join([self.symptom.id, *(with_wildcards(word[:160], "#") for word in words if word)])


def chronological(event: Event) -> tuple[float, str, int, str]:
    """A sort key that does not depend on the order in which the files were given."""
    return event.latest, event.file, event.line, event.symptom.id


def share_a_log(a: Event, b: Event) -> bool:
    """Whether line numbers order the two events: both are in one job output, or in one node's part of a log."""
    return a.file == b.file and bool(a.line and b.line) and (a.in_job or a.node == b.node)


def min_gap(a: Event, b: Event) -> float:
    """The smallest possible number of seconds from `a` to `b`. It is negative if `b` may have come first."""
    if (exact := _uptime_gap(a, b)) is not None:
        return exact
    return b.earliest - a.latest


def precedes(a: Event, b: Event) -> bool:
    """Whether `a` certainly happened before `b`."""
    if b.symptom.reported_late and not b.in_job:
        return min_gap(a, b) > REPORTING_DELAY
    if min_gap(a, b) > SAME_TIME_SECONDS:
        return True
    return share_a_log(a, b) and a.line < b.line and min_gap(b, a) <= SAME_TIME_SECONDS


def _uptime_gap(a: Event, b: Event) -> float | None:
    """Times written as seconds since boot have no date, but they can be subtracted."""
    first, second = a.match.stamp, b.match.stamp
    if a.undated and first and second and first.basis is second.basis and share_a_log(a, b):
        return second.seconds - first.seconds
    return None
