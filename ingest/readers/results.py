"""What a reader returns for one file: its contents and warnings, or the error that makes it unreadable."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from attribution.attempt import AttemptRecord
from attribution.evidence import Scan, TimeSeries
from attribution.topology import TopologyComponent
from ingest.readers.limits import MAX_WARNINGS
from ingest.readers.nodes.records import GpuRecord, NodeRecord, OutageRecord
from ingest.readers.nodes.versions import VersionRecord


class UnreadableError(Exception):
    """A file cannot be used. The message gives the cause and the way out; the caller adds the file's name."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line

    def describe(self, file: str) -> str:
        return f"{file}: {self}" if self.line is None else f"{file}, line {self.line}: {self}"


class FileKind(StrEnum):
    JOB_RECORDS = "job records"
    JOB_OUTPUT = "job output"
    DUMP = "collective dump"
    SYSLOG = "syslog"
    METRICS = "metrics"
    HEALTH_CHECK = "health check"
    TOPOLOGY = "topology"
    NODE_STATES = "node states"
    INVENTORY = "node inventory"
    ASSOCIATIONS = "associations"


class AssociationRecord(NamedTuple):
    cluster: str  # as Slurm names it
    account: str
    user: str  # empty in the account's own row


class ParsedFile(Struct, frozen=True, kw_only=True):
    kind: FileKind
    format: str  # for people: "sacct", "dmesg", "dcgmi diag"
    attempts: Sequence[AttemptRecord] = ()  # packed if there are many: iterate, and do not hold them all
    scan: Scan | None = None
    host: str | None = None  # taken from the path, for node evidence
    series: tuple[TimeSeries, ...] = ()
    components: tuple[TopologyComponent, ...] = ()
    outages: tuple[OutageRecord, ...] = ()  # of NODE_STATES, and of a SYSLOG that slurmctld wrote to
    nodes: tuple[NodeRecord, ...] = ()  # of an INVENTORY, and of a snapshot of NODE_STATES
    is_snapshot: bool = False  # of NODE_STATES: a node that it lists with no outage is up
    lists_only_down: bool = False  # of a snapshot, such as that of `sinfo -R`, which is therefore no inventory
    lists_all_down: bool = False  # of a snapshot: a node that it leaves out is neither down nor drained
    taken_at: datetime | None = None  # of a snapshot, or a listing of GPUs, that says so
    gpus: tuple[GpuRecord, ...] = ()  # of node evidence, and of a listing of GPUs
    versions: tuple[VersionRecord, ...] = ()  # those that are neither in the scan's matches nor in the series' labels
    associations: tuple[AssociationRecord, ...] = ()
    warnings: tuple[str, ...] = ()  # what was left out or looks wrong, each with its line

    def listed_nodes(self) -> set[str]:
        """The nodes in the file's components, outages, inventory and versions."""
        members = (node for component in self.components for node in component.nodes)
        return {*members, *(one.node for rows in (self.outages, self.nodes, self.versions) for one in rows)}


class ReadWarnings:
    """Keeps a file's first warnings and counts the rest, so that a million bad rows make a short report."""

    def __init__(self) -> None:
        self._kept: list[tuple[str, int | None]] = []
        self._more = 0

    def add(self, message: str, line: int | None = None) -> None:
        if len(self._kept) < MAX_WARNINGS:
            self._kept.append((message, line))
        else:
            self._more += 1

    def as_tuple(self) -> tuple[str, ...]:
        listed = tuple(message if line is None else f"line {line}: {message}" for message, line in self._kept)
        return (*listed, f"{self._more:,} more warnings are not shown.") if self._more else listed

    def as_error(self, otherwise: str) -> UnreadableError:
        """The error for a file of which nothing could be read: its first warning, or else the message given."""
        return UnreadableError(*self._kept[0]) if self._kept else UnreadableError(otherwise)


def quoted(value: object) -> str:
    """A user's value, short and printable, for a message."""
    text = str(value)
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
