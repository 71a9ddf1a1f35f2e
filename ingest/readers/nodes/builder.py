"""The nodes and outages that one file lists, whatever its format."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime, tzinfo

from msgspec import Struct, structs

from ingest.readers.hosts import HostLists
from ingest.readers.jobs.values import count_gpus, is_missing
from ingest.readers.limits import MAX_NODE_RECORDS
from ingest.readers.nodes.records import NodeRecord, OutageOrigin, OutageRecord, is_out_of_service, parse_node_state
from ingest.readers.nodes.versions import VersionKind, VersionRecord, version_records
from ingest.readers.results import FileKind, ParsedFile, ReadWarnings, UnreadableError, quoted
from ingest.readers.tables.cells import DateParser

NODE_LIST = re.compile(r"\w[\w.:,\[\]-]*", re.ASCII)
USER_ID = re.compile(r"\(\d*[)+]$")  # fixed width cuts slurm(64030) to slurm(640+
GPU_TYPE = re.compile(r"\bgpu:([A-Za-z][\w.-]*):\d")


class RawNodeStatus(Struct, kw_only=True):
    """Some nodes in a snapshot, as text."""

    nodes: str
    state: str = ""
    reason: str = ""
    reason_cut: bool = False
    who: str = ""
    since: str = ""
    resources: str = ""
    aliases: tuple[str, ...] = ()
    system: str = ""  # as uname gives it: Linux 6.8.0-51-generic #52-Ubuntu SMP
    booted: str = ""


class NodeFileBuilder:
    """Collects records, whose `node` may be a host list. Adding raises ValueError, which `row` makes a warning."""

    def __init__(self, zone: tzinfo, warnings: ReadWarnings) -> None:
        self.dates = DateParser(zone)
        self.warnings = warnings
        self._host_lists = HostLists()
        self._count = 0
        # Keyed by the record without its line: sinfo lists a node once for each of its partitions.
        self._outages: dict[OutageRecord, OutageRecord] = {}
        self._nodes: dict[NodeRecord, NodeRecord] = {}
        self._versions: dict[VersionRecord, None] = {}
        self._failed = False

    @contextmanager
    def row(self, line: int | None) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            self.warnings.add(f"{error}. The record was left out.", line)
            self._failed = True

    def add_outage(self, outage: OutageRecord) -> None:
        if outage.start and outage.end and outage.end < outage.start:
            raise ValueError(f"the outage of {quoted(outage.node)} ends before it starts")
        for name in self.names(outage.node):
            record = structs.replace(outage, node=name)
            self._outages.setdefault(structs.replace(record, line=None), record)

    def add_node(self, node: NodeRecord) -> None:
        if node.in_service_from and node.in_service_to and node.in_service_to < node.in_service_from:
            raise ValueError(f"{quoted(node.node)} leaves service before it enters it")
        names = self.names(node.node)
        for name in names:
            record = structs.replace(node, node=name, aliases=node.aliases if len(names) == 1 else ())
            self._nodes.setdefault(structs.replace(record, line=None), record)

    def add_versions(
        self, nodes: str, given: Mapping[str, str], time: datetime | None, *, is_vague: bool = False
    ) -> None:
        if records := list(version_records(nodes, given, time, is_vague=is_vague)):
            names = self.names(nodes)
            self._versions |= {structs.replace(record, node=name): None for name in names for record in records}

    def add_status(self, status: RawNodeStatus, line: int | None) -> None:
        state, since = parse_node_state(status.state), self.dates.parse(status.since)
        reason = "" if is_missing(status.reason) else status.reason
        gpus = count_gpus(re.sub(r"\([^)]*\)", "", status.resources))  # gpu:h100:8(S:0-1)
        aliases = tuple(dict.fromkeys(name for name in status.aliases if _is_alias(name, status.nodes)))
        self.add_node(NodeRecord(node=status.nodes, gpus=gpus, state=state, aliases=aliases, line=line))
        self._add_versions_of(status)
        # sinfo -R shows no state, and lists only nodes that are out of service.
        if is_out_of_service(state) or (reason and not state):
            outage = OutageRecord(
                node=status.nodes,
                origin=OutageOrigin.SNAPSHOT,
                start=since,
                state=state,
                reason=reason,
                reason_cut=status.reason_cut,
                who=user_name(status.who),
                line=line,
            )
            self.add_outage(outage)

    def _add_versions_of(self, status: RawNodeStatus) -> None:
        """The boot dates them, so that an old listing which is sent late cannot undo an upgrade."""
        if not status.system.startswith("Linux "):
            return
        booted = None
        with suppress(ValueError):
            booted = self.dates.parse(status.booted)
        self.add_versions(status.nodes, {VersionKind.KERNEL: status.system.split(" ")[1]}, booted)
        if model := GPU_TYPE.search(status.resources):
            self.add_versions(status.nodes, {VersionKind.GPU_MODEL: model[1]}, booted, is_vague=True)

    def names(self, nodes: str) -> tuple[str, ...]:
        if is_missing(nodes):
            raise ValueError("the node's name is missing")
        if nodes.endswith(("+", "...")):
            raise ValueError(f"the node's name {quoted(nodes)} is cut off. Widen its column, or run sacctmgr with -P")
        if not NODE_LIST.fullmatch(listed := re.sub(r"\s*[;,\n]\s*", ",", nodes)):
            raise ValueError(f"{quoted(nodes)} is not a node's name or a list of them")
        names = self._host_lists.expand(listed)
        self._count += len(names)
        if self._count > MAX_NODE_RECORDS:
            raise UnreadableError(f"its rows name nodes more than {MAX_NODE_RECORDS:,} times. Split the file.")
        return names

    def build(self, kind: FileKind, format: str, taken_at: datetime | None = None) -> ParsedFile:
        """An empty list is an answer too: no node was out of service."""
        if self._failed and not (self._outages or self._nodes or self._versions):
            raise self.warnings.as_error("no record could be read.")
        outages, nodes = tuple(self._outages.values()), tuple(self._nodes.values())
        return ParsedFile(
            kind=kind,
            format=format,
            outages=outages,
            nodes=nodes,
            versions=tuple(self._versions),
            taken_at=taken_at,
            warnings=self.warnings.as_tuple(),
        )

    def build_snapshot(
        self, format: str, taken_at: datetime | None = None, *, lists_all_down: bool = False
    ) -> ParsedFile:
        """If any row was unreadable, a node that is missing from the list may still be down."""
        parsed = self.build(FileKind.NODE_STATES, format, taken_at)
        return structs.replace(parsed, is_snapshot=True, lists_all_down=lists_all_down and not self._failed)


def user_name(text: str) -> str:
    name = USER_ID.sub("", text)
    return "" if is_missing(name) else name


def _is_alias(name: str, node: str) -> bool:
    return name not in (node, "localhost") and not is_missing(name) and not name.startswith("127.")
