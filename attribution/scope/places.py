"""Where a job's processes ran: from a rank, a task, a pid, an address or a PCI id to a node and a global rank."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TypeVar

from msgspec import structs

from attribution.attempt import AttemptRecord
from attribution.enums import EvidenceSource
from attribution.evidence import Evidence, Placement, RuleMatch
from attribution.hostlist import HostListError, expand_hosts, host_spellings, short_host

Place = tuple[str | None, int | None]
_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


def bus_key(device: str) -> tuple[int, int] | None:
    """Domain and bus, from the kernel's `0000:4c:00`, nvidia-smi's `00000000:4C:00.0` or NCCL's `4c000`."""
    with suppress(ValueError):
        parts = device.split(":")
        if len(parts) == 3:
            return int(parts[0], 16), int(parts[1], 16)
        if len(parts) == 1 and len(device) >= 4:
            return divmod(int(device, 16) >> 12, 256)
    return None


class Places:
    def __init__(self, attempt: AttemptRecord, evidence: Sequence[Evidence]) -> None:
        self._attempt = attempt
        self._outputs = [item.scan for item in evidence if item.scan.source is EvidenceSource.JOB]
        self._spellings: dict[str, str] = {}
        self._placements = [placement for scan in self._outputs for placement in scan.placements]
        self.world = max((placement.world or 0 for placement in self._placements), default=0)
        self._addresses: dict[str, str] = {}
        self._addresses = _unique((p.address, self.host(p.node)) for p in self._placements if p.address and p.node)
        self._spellings.clear()
        # A rank counted within a smaller communicator is not a global rank.
        self._ranked = [p for p in self._placements if p.rank is not None and p.world in (None, self.world)]
        self._rank_nodes = self._nodes_of_ranks()

    def host(self, written: str) -> str:
        """A node's name as the record spells it."""
        if written not in self._spellings:
            self._spellings[written] = self._resolve(written)
        return self._spellings[written]

    def _matches(self) -> list[RuleMatch]:
        return [match for scan in self._outputs for match in scan.matches]

    def _resolve(self, written: str) -> str:
        for spelling in host_spellings(written):
            if known := self._allocated.get(spelling) or self._addresses.get(spelling):
                return known
        return host_spellings(written)[0]

    @cached_property
    def _allocated(self) -> dict[str, str]:
        return {short_host(node): node for node in self._attempt.nodes}

    def hosts(self, written: str) -> list[str]:
        """The nodes that a name stands for. It may be a Slurm host list."""
        if "[" in written or "," in written:
            with suppress(HostListError):
                return [self.host(name) for name in expand_hosts(written)]
        return [self.host(written)]

    @cached_property
    def nodes(self) -> frozenset[str]:
        """Every node that the job is known to have run on."""
        named = {match.node for match in self._matches()} | {p.node for p in self._placements}
        return frozenset([*self._attempt.nodes, *(host for name in named if name for host in self.hosts(name))])

    @cached_property
    def allocation(self) -> frozenset[str]:
        """The job's nodes. Empty unless the evidence names them all."""
        if self._attempt.nodes:
            return frozenset(self._attempt.nodes)
        return frozenset(self._rank_nodes.values() if 0 < self.world <= len(self._rank_nodes) else ())

    def of(self, match: RuleMatch, path_host: str | None = None) -> Place:
        """The node and the rank that printed a line of job output."""
        rank = match.rank
        if rank is not None and match.node is None and rank in self._rank_nodes:
            return self._rank_nodes[rank], rank
        node = self.host(match.node) if match.node else None
        if node is None and match.task is not None:
            node = self._task_nodes.get(match.task)
        node = node or (self.host(path_host) if path_host else None)
        if rank is None:
            rank = self._rank_of(match, node)
        if node is None and rank is not None:
            node = self._rank_nodes.get(rank)
        if node is None and len(self._attempt.nodes) == 1:
            node = self._attempt.nodes[0]
        return node, rank

    def nodes_of(self, storm: Sequence[RuleMatch], path_host: str | None) -> set[str]:
        """The nodes of the further ranks whose errors are folded into these matches."""
        nodes = {self._rank_nodes.get(rank) for first in storm for _, rank, _ in first.others}
        if None in nodes:
            lines = (structs.replace(first, rank=rank, task=task) for first in storm for _, rank, task in first.others)
            nodes = {self.of(line, path_host)[0] for line in lines}
        return {node for node in nodes if node}

    def _rank_of(self, match: RuleMatch, node: str | None) -> int | None:
        processes = self._processes.get(match.pid, []) if match.pid else []
        ranks = {
            p.rank
            for p in processes
            if (node is None or p.node is None or self.host(p.node) == node)
            and (None in (p.local_rank, match.local_rank) or p.local_rank == match.local_rank or match.node)
        }
        if len(ranks) == 1:
            return ranks.pop()
        if match.task is not None and self._tasks_are_ranks:
            return match.task
        if node and len(ranks_here := self.ranks_on(node)) == 1 and self.allocation:
            return ranks_here[0]
        return self._local_ranks.get((node, match.local_rank)) if node else None

    def rank_using(self, node: str, pid: int | None, device: str | None) -> int | None:
        """The rank that a node's own log names by its pid or its GPU."""
        for process in self._processes.get(pid, []) if pid else []:
            if process.node and self.host(process.node) == node:
                return process.rank
        return self._gpus.get((node, bus_key(device))) if device else None

    def node_of(self, rank: int) -> str | None:
        return self._rank_nodes.get(rank) or (self._attempt.nodes[0] if len(self._attempt.nodes) == 1 else None)

    def ranks_on(self, node: str) -> list[int]:
        return self._node_ranks.get(node, [])

    def _nodes_of_ranks(self) -> dict[int, str]:
        hosts = {written: self.host(written) for written in {p.node for p in self._ranked} if written}
        nodes = {p.rank: hosts[p.node] for p in self._ranked if p.node and p.rank is not None}
        if len(nodes) < self.world or not self.world:
            for p in self._ranked:
                # torchrun numbers a node's workers in a row.
                if p.node and p.rank is not None and p.world is None:
                    for rank in range(max(0, p.rank - min(p.local_rank or 0, 64)), p.rank):
                        nodes.setdefault(rank, self.host(p.node))
        return nodes

    @cached_property
    def _node_ranks(self) -> dict[str, list[int]]:
        ranks = defaultdict(list)
        for rank, node in sorted(self._rank_nodes.items()):
            ranks[node].append(rank)
        return ranks

    @cached_property
    def _processes(self) -> dict[int | None, list[Placement]]:
        processes = defaultdict(list)
        for placement in self._ranked:
            processes[placement.pid].append(placement)
        return processes

    @cached_property
    def _local_ranks(self) -> dict[tuple[str | None, int | None], int]:
        return _unique(
            ((self.host(p.node), p.local_rank), p.rank)
            for p in self._ranked
            if p.node and p.rank is not None and p.local_rank is not None
        )

    @cached_property
    def _gpus(self) -> dict[tuple[str, tuple[int, int] | None], int]:
        return _unique(
            ((self.host(p.node), key), p.rank)
            for p in self._ranked
            if p.node and p.rank is not None and p.device and (key := bus_key(p.device))
        )

    @cached_property
    def _lines_with_tasks(self) -> list[Placement | RuleMatch]:
        matches = self._matches()
        lines: list[Placement | RuleMatch] = [
            *self._ranked,
            *(p for p in self._placements if p.rank is None),
            *matches,
            *(Placement(line, rank=rank, task=task) for match in matches for line, rank, task in match.others),
        ]
        return [line for line in lines if line.task is not None]

    @cached_property
    def _tasks_are_ranks(self) -> bool:
        """srun starts either the ranks themselves, or one launcher on each node."""
        pairs = {(line.task, line.rank) for line in self._lines_with_tasks if line.rank is not None}
        return any(task for task, _ in pairs) and all(task == rank for task, rank in pairs)

    @cached_property
    def _task_nodes(self) -> dict[int, str]:
        known: dict[int, str] = {}
        for line in self._lines_with_tasks:
            node = self.host(line.node) if line.node else self._rank_nodes.get(-1 if line.rank is None else line.rank)
            if node and line.task is not None:
                known.setdefault(line.task, node)
        for match in (match for match in self._matches() if match.node and "tasks" in match.details):
            with suppress(HostListError):
                tasks = expand_hosts(f"[{match.details['tasks']}]")
                known |= dict.fromkeys(map(int, tasks), self.host(match.node or ""))
        return self._default_task_nodes(known) | known

    def _default_task_nodes(self, known: dict[int, str]) -> dict[int, str]:
        """Slurm fills the nodes in order. Assume so only if the task count is clear and no line disagrees."""
        nodes, gpus = self._attempt.nodes, self._attempt.gpus or 0
        highest = max((line.task or 0 for line in self._lines_with_tasks), default=0)
        launchers = any(line.rank is not None and line.rank > (line.task or 0) for line in self._lines_with_tasks)
        if launchers and highest < len(nodes):
            tasks = len(nodes)
        elif self._tasks_are_ranks and self.world:
            tasks = self.world
        else:
            tasks = gpus if highest + 1 == gpus else 0
        if not nodes or not tasks or tasks % len(nodes):
            return {}
        guess = {task: nodes[task * len(nodes) // tasks] for task in range(min(tasks, highest + 1))}
        return guess if all(guess.get(task) == node for task, node in known.items()) else {}


def _unique(pairs: Iterable[tuple[_Key, _Value]]) -> dict[_Key, _Value]:
    """A dictionary of the keys that have exactly one value."""
    values = defaultdict(set)
    for key, value in pairs:
        values[key].add(value)
    return {key: found.pop() for key, found in values.items() if len(found) == 1}
