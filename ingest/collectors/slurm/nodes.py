"""Slurm's nodes: their states, events, topology and maintenance, and the scontrol calls that drain and resume them."""

import re
from collections.abc import Callable
from concurrent.futures import Future
from datetime import UTC

from attribution.hostlist import short_host
from ingest.collectors.commands import CommandError, RunCommand, in_background
from ingest.collectors.loop import ActionError
from ingest.collectors.messages import ActionOrder, dated_path
from ingest.collectors.poll_cycle import PollCycle
from ingest.collectors.slurm.accounting import slurm_time
from ingest.database_text import storable
from ingest.readers.nodes.records import is_drained, needs_reason, parse_node_state, runs_a_job

UTC_TIMES = {"TZ": "UTC", "SLURM_TIME_FORMAT": "%Y-%m-%dT%H:%M:%SZ"}
# Which nodes are busy changes all the time, so that alone is worth a snapshot only this often.
SNAPSHOT_SECONDS = 900
EVENT_SLICE_SECONDS = 7 * 86400
EVENT_OVERLAP_SECONDS = 600
_IN_SERVICE = re.compile(r"[^|]*\|(?:idle|allocated|mixed|completing|planned|reserved|blocked)[+-]?\|")
_EVENT_TIME = re.compile(r"(?<=\|)(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?=\|)")


def send_states(cycle: PollCycle, run: RunCommand) -> bool:
    """Send a snapshot of sinfo when one is due. Returns True if a node has left service or returned since the last."""
    header, *rows = storable(run(["sinfo", "--all", "--format=%N|%T|%H|%u|%G|%E"], UTC_TIMES)).splitlines() or [""]
    out_of_service = sorted(row for row in rows if not _IN_SERVICE.match(row))
    changed = cycle.state.get("out of service", list[str]) != out_of_service
    if rows and (cycle.is_due("snapshot", SNAPSHOT_SECONDS) or changed):
        taken_at = cycle.now.astimezone(UTC).replace(microsecond=0)
        cycle.report(f"slurm/sinfo-{taken_at:%Y%m%dT%H%M%S}.txt", _lines(taken_at.isoformat(), header, *rows))
        cycle.state.put("out of service", out_of_service)
    return changed


def send_events(cycle: PollCycle, run: RunCommand, since: int | None) -> None:
    now = int(cycle.now.timestamp())
    first, last = cycle.state.get("events", tuple[int, int]) or (now, now)
    _send_events(cycle, run, "recent", last - EVENT_OVERLAP_SECONDS, now + 60)
    while since is not None and since < first:
        start = max(since, first - EVENT_SLICE_SECONDS)
        _send_events(cycle, run, "earlier", start, first)
        first = start
    cycle.state.put("events", (first, now))


def send_layout(cycle: PollCycle, run: RunCommand) -> None:
    """Send the topology and the maintenance reservations, if the cluster has any and they have changed."""
    topology = [line for line in run(["scontrol", "show", "topology"], {}).splitlines() if "Name=" in line]
    if topology:
        cycle.report_if_changed("topology", "slurm/topology.txt", _lines(*topology))
    reservations = run(["scontrol", "--oneliner", "show", "reservation"], UTC_TIMES).splitlines()
    if maintenance := [line for line in reservations if re.search(r" Flags=\S*\bMAINT\b", line)]:
        cycle.report_if_changed("maintenance", "slurm/reservations.txt", _lines(*maintenance))


class Scontrol:
    """`check` takes a node, gives a health check's report, and raises CommandError if the node must stay out."""

    def __init__(self, run: RunCommand, check: Callable[[str], str] | None = None) -> None:
        self._run, self._check = run, check
        self._checks: dict[int, Future[str]] = {}
        self._reports: list[tuple[str, str]] = []

    def __call__(self, order: ActionOrder) -> str | None:
        if order.id in self._checks and not self._checks[order.id].done():
            return None
        try:
            node, state = self._find(order.node)
            return self._drain(node, state, order.reason) if order.kind == "drain" else self._return(node, state, order)
        except CommandError as error:
            raise ActionError(str(error)) from error

    def send_reports(self, cycle: PollCycle) -> None:
        while self._reports:
            node, report = self._reports.pop()
            if report.strip():
                cycle.report(dated_path(node, "health", cycle.now), report.encode(errors="replace"))

    def _find(self, name: str) -> tuple[str, str]:
        """The node's name and state in sinfo.

        Only a listed name reaches scontrol, where `ALL` or a range means many nodes.
        """
        # The usual state column shows only one flag, and a reboot there hides a drain.
        layout = "--Format=NodeList:256,StateComplete:256"
        rows = self._run(["sinfo", "--all", "--Node", "--noheader", layout], {}).splitlines()
        states = {node: state for node, _, state in (row.partition(" ") for row in rows) if short_host(node) == name}
        if len(states) != 1:
            raise ActionError(f"Slurm has {len(states) or 'no'} nodes named {name}.")
        node, state = states.popitem()
        return node, parse_node_state(state)

    def _drain(self, node: str, state: str, reason: str) -> str:
        if is_drained(state):
            return f"{node} was drained already, and keeps its reason."
        words = "".join(letter if letter.isprintable() and letter not in '"|' else " " for letter in reason)
        self._run(["scontrol", "update", f"NodeName={node}", "State=DRAIN", f"Reason={words}"], {})
        return f"{node} takes no new jobs."

    def _return(self, node: str, state: str, order: ActionOrder) -> str | None:
        if not needs_reason(state):
            return f"{node} was in service already."
        if self._check and not self._has_passed(node, state, order.id, self._check):
            return None
        self._run(["scontrol", "update", f"NodeName={node}", "State=RESUME"], {})
        return f"{node} {'has passed its check, and ' if self._check else ''}is back in service."

    def _has_passed(self, node: str, state: str, order: int, check: Callable[[str], str]) -> bool:
        """Start the check, or take its result. It runs in the background, because it takes minutes."""
        if order not in self._checks:
            if runs_a_job(state):
                raise ActionError(
                    f"{node} still runs a job, which the check would disturb. Ask again when it has ended."
                )
            self._checks[order] = in_background(lambda: check(node))
            return False
        try:
            self._reports.append((node, self._checks.pop(order).result()))
        except CommandError as error:
            self._reports.append((node, error.output))
            raise ActionError(f"{node} stays out of service. {error}") from error
        return True


def _send_events(cycle: PollCycle, run: RunCommand, name: str, start: int, end: int) -> None:
    window = [f"start={slurm_time(start)}", f"end={slurm_time(end)}"]
    command = ["sacctmgr", "--parsable2", "show", "event", *window, "format=NodeName,Start,End,State,User,Reason"]
    header, *rows = run(command, UTC_TIMES).splitlines() or [""]
    # sacctmgr ignores SLURM_TIME_FORMAT. Rows with no node are the cluster's own.
    if rows := [_EVENT_TIME.sub(r"\1Z", row, count=2) for row in rows if not row.startswith("|")]:
        path = f"slurm/events-{slurm_time(end).replace('-', '').replace(':', '')}.txt"
        cycle.report_if_changed(f"{name} events", path, _lines(header, *rows))


def _lines(*lines: str) -> bytes:
    return storable("".join(f"{line}\n" for line in lines)).encode()
