"""Draining and returning nodes with scontrol."""

from collections.abc import Callable
from concurrent.futures import Future

from attribution.hostlist import short_host
from ingest.collectors.acting import ActionError
from ingest.collectors.commands import CommandError, Run, in_background
from ingest.collectors.messages import Order
from ingest.collectors.rounds import Round
from ingest.readers.health.check import dated_path
from ingest.readers.nodes.records import is_drained, needs_reason, parse_node_state, runs_a_job


class Scontrol:
    """`check` takes a node, gives a health check's report, and raises CommandError if the node must stay out."""

    def __init__(self, run: Run, check: Callable[[str], str] | None = None) -> None:
        self._run, self._check = run, check
        self._checks: dict[int, Future[str]] = {}
        self._reports: list[tuple[str, str]] = []

    def __call__(self, order: Order) -> str | None:
        if order.id in self._checks and not self._checks[order.id].done():
            return None
        try:
            node, state = self._find(order.node)
            return self._drain(node, state, order.reason) if order.kind == "drain" else self._return(node, state, order)
        except CommandError as error:
            raise ActionError(str(error)) from error

    def send_reports(self, round: Round) -> None:
        while self._reports:
            node, report = self._reports.pop()
            if report.strip():
                round.report(dated_path(node, "health", round.now), report.encode(errors="replace"))

    def _find(self, name: str) -> tuple[str, str]:
        """Only a name that Slurm itself lists reaches scontrol, to which `ALL` or a range would mean many nodes."""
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

    def _return(self, node: str, state: str, order: Order) -> str | None:
        if not needs_reason(state):
            return f"{node} was in service already."
        if self._check and not self._has_passed(node, state, order.id, self._check):
            return None
        self._run(["scontrol", "update", f"NodeName={node}", "State=RESUME"], {})
        return f"{node} {'has passed its check, and ' if self._check else ''}is back in service."

    def _has_passed(self, node: str, state: str, order: int, check: Callable[[str], str]) -> bool:
        """A check takes minutes, and collecting goes on meanwhile."""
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
