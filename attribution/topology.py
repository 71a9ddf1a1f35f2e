"""The parts that nodes share."""

import re
from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum
from functools import cached_property

from msgspec import Struct

from attribution.hostlist import machine_key


class ComponentKind(StrEnum):
    BLOCK = "block"  # an NVLink domain
    SWITCH = "switch"


ComponentKey = tuple[ComponentKind, str]  # a component's kind and name


class TopologyComponent(Struct, frozen=True):
    """A block or switch with every node below it. Components of one kind and name add up."""

    kind: ComponentKind
    name: str
    nodes: frozenset[str]


class Topology:
    """A cluster's components. Make it once for many jobs: a fleet has too many nodes to go through for each."""

    def __init__(self, components: Iterable[TopologyComponent] = ()) -> None:
        self._members: dict[ComponentKey, set[str]] = defaultdict(set)
        for one in components:
            self._members[one.kind, one.name] |= one.nodes

    def __bool__(self) -> bool:
        return bool(self._members)

    def around(self, hosts: Iterable[str]) -> dict[ComponentKey, set[str]]:
        """Those that may hold one of the hosts, with their nodes as the topology spells them."""
        return {part: self._members[part] for host in hosts for part in self._parts.get(machine_key(host), ())}

    @cached_property
    def _parts(self) -> dict[str, list[ComponentKey]]:
        parts = defaultdict(list)
        for part, nodes in self._members.items():
            for machine in set(map(machine_key, nodes)):
                parts[machine].append(part)
        return parts


def is_named_by_fabric(name: str) -> bool:
    """Whether a block's name is its ClusterUUID.CliqueId. People know it by the one in the topology."""
    return re.fullmatch(r"[0-9a-f-]{36}\.\d+", name) is not None
