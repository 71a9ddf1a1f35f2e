"""The node state changes in slurmctld's log, collected while the log is streamed to the scanner."""

import re
from datetime import UTC, datetime, timedelta, tzinfo

from msgspec import structs

from attribution.encoding import decode
from attribution.extract.log_lines import parse_node_line
from attribution.masking import printable
from attribution.times import EPOCH, TimeBasis, Timestamp
from ingest.readers.nodes.builder import NodeFileBuilder
from ingest.readers.nodes.records import OutageOrigin, OutageRecord, is_drained, is_out_of_service, parse_node_state
from ingest.readers.results import FileKind, ParsedFile, ReadWarnings, UnreadableError
from ingest.readers.streams import ByteStream

MAX_LINE = 1 << 16  # one line lists all the nodes that stopped answering together
DOWN, RETURNED = "DOWN", "RETURNED"
# Words that the lines in CHANGES hold. Searching for them is much faster than matching every line.
TRIGGERS = (b" set to", b" state to ", b"setting DOWN", b"to service", b"rebooted", b"ResumeTimeout", b"draining the")
# Each message, with the state and reason that it implies. A message with no state gives the next change its reason.
CHANGES = [
    (re.compile(rf"(?:\w+: ){{0,3}}{pattern}"), state, reason)
    for pattern, state, reason in (
        (r"node (?P<node>\S+) state set to (?P<state>\S+)", "", ""),
        (r"node (?P<node>\S+) reason set to: (?P<reason>.*)", "", ""),
        (r"Setting node (?P<node>\S+) state to (?P<state>\w+)(?: with reason:(?P<reason>.*))?", "", ""),
        (r"Nodes (?P<node>\S+) not responding, setting DOWN", "DOWN+NOT_RESPONDING", "Not responding"),
        (r"Node (?P<node>\S+) unexpectedly rebooted", DOWN, "Node unexpectedly rebooted"),
        (r"node (?P<node>\S+) not resumed by ResumeTimeout", "DOWN+POWERED_DOWN", "ResumeTimeout reached"),
        (r"node (?P<node>\S+) returned to service", RETURNED, ""),
        (r"JobId=\S+ epilog error on (?P<node>\S+), draining the node", "", "Epilog error"),
        (r"Prolog (?:or job env setup )?failure on node (?P<node>\S+), draining the node", "", "Prolog error"),
    )
]
JITTER = timedelta(minutes=1)  # threads log a little out of order, which is not the clocks going back


class ControllerLog:
    """Pairs each change that takes a node out of service with the next. `in_syslog`: other programs write there too."""

    def __init__(self, zone: tzinfo, *, in_syslog: bool) -> None:
        self._in_syslog = in_syslog
        self._builder = NodeFileBuilder(zone, ReadWarnings())
        self._latest: dict[str, OutageRecord] = {}
        self._reasons: dict[str, str] = {}
        self._time: datetime | None = None
        self._lines = 0
        self._without_year = 0
        self._refusal: str | None = None

    def watch(self, stream: ByteStream) -> ByteStream:
        unfinished = b""

        def fetch(size: int) -> bytes:
            nonlocal unfinished
            data = stream.read(size)
            lines, end, rest = (unfinished + (data or b"\n")).rpartition(b"\n")
            unfinished = rest[:MAX_LINE]
            self._read(lines + end)
            return data

        return ByteStream(fetch)

    def add_outages_to(self, parsed: ParsedFile) -> ParsedFile:
        """Add the outages to the log's parsed file. Call this once the stream has been read."""
        if self._without_year:
            problem = f"{self._without_year:,} changes of node state have no year, and were left out."
            self._builder.warnings.add(f"{problem} Give slurmctld.log itself, or journalctl -o short-iso.")
        try:
            for outage in self._latest.values():
                if not outage.end:
                    self._builder.add_outage(outage)
            found = self._builder.build(FileKind.NODE_STATES, "")
        except UnreadableError as error:
            self._refusal = self._refusal or str(error)
        if self._refusal:
            return structs.replace(parsed, warnings=(f"its node states were left out: {self._refusal}",))
        outages = sorted(found.outages, key=lambda outage: (outage.line or 0, outage.node))
        return structs.replace(parsed, outages=tuple(outages), warnings=found.warnings)

    def _read(self, block: bytes) -> None:
        counted = 0
        if not self._refusal and (not self._in_syslog or b"slurmctld" in block):
            for start in _lines_with_triggers(block):
                self._lines += block.count(b"\n", counted, start)
                counted = start
                line = block[start : min(block.index(b"\n", start), start + MAX_LINE)]
                try:
                    with self._builder.row(self._lines + 1):
                        self._line(printable(decode(line)), self._lines + 1)
                except UnreadableError as error:
                    self._refusal = str(error)  # the log is still evidence
                    break
        self._lines += block.count(b"\n", counted)

    def _line(self, text: str, number: int) -> None:
        line = parse_node_line(text)
        if self._in_syslog and "slurmctld" not in text.removesuffix(line.message):
            return
        for pattern, state, reason in CHANGES:
            if (found := pattern.match(line.message)) and (time := self._instant(line.stamp)):
                said = found.groupdict()
                state, reason = parse_node_state(said.get("state") or state), (said.get("reason") or reason).strip()
                for node in self._builder.names(said["node"]):
                    if state:
                        self._change(node, time, state, reason, number)
                    else:
                        self._reasons[node] = reason

    def _instant(self, stamp: Timestamp | None) -> datetime | None:
        if stamp is None or stamp.basis not in (TimeBasis.UTC, TimeBasis.LOCAL):
            self._without_year += 1
            return None
        written = (EPOCH + timedelta(seconds=stamp.seconds)).replace(
            tzinfo=UTC if stamp.basis is TimeBasis.UTC else None
        )
        self._time = self._builder.dates.parse(written.isoformat(), after=self._time and self._time - JITTER)
        return self._time

    def _change(self, node: str, time: datetime, state: str, reason: str, line: int) -> None:
        announced, before = self._reasons.pop(node, ""), self._latest.get(node)
        now = OutageRecord(
            node=node,
            origin=OutageOrigin.CONTROLLER_LOG,
            start=time,
            state=state,
            reason=reason or announced,
            line=line,
        )
        if before and not before.end:
            now = _following(before, now, by_itself=not announced and (state == RETURNED or state.startswith(DOWN)))
            if (now.state, now.reason) == (before.state, before.reason):
                return  # health checks set the same state again and again
            self._close(before, time)
        elif not before and not is_out_of_service(state):
            # The outage began before this log did.
            self._close(structs.replace(now, start=None, state="", reason=""), time)
        if is_out_of_service(now.state):
            self._latest[node] = now

    def _close(self, outage: OutageRecord, time: datetime) -> None:
        self._latest[outage.node] = closed = structs.replace(outage, end=max(time, outage.start or time))
        self._builder.add_outage(closed)


def _following(before: OutageRecord, now: OutageRecord, *, by_itself: bool) -> OutageRecord:
    """A node that goes down and comes back by itself keeps its drain, and the reason for it."""
    if by_itself and is_drained(before.state):
        state = "DRAIN" if now.state == RETURNED else f"{now.state}+DRAIN"
        return structs.replace(now, state=state, reason=before.reason)
    return structs.replace(now, reason=now.reason or before.reason)


def _lines_with_triggers(block: bytes) -> list[int]:
    starts = set()
    for trigger in TRIGGERS:
        at = block.find(trigger)
        while at >= 0:
            starts.add(block.rfind(b"\n", 0, at) + 1)
            at = block.find(trigger, block.index(b"\n", at))
    return sorted(starts)
