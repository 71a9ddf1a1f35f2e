"""The NVLink blocks and switches that a cluster's nodes share."""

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
    """A cluster's components. Build it once and reuse it, since a fleet has too many nodes to index for each job."""

    def __init__(self, components: Iterable[TopologyComponent] = ()) -> None:
        self._members: dict[ComponentKey, set[str]] = defaultdict(set)
        for component in components:
            self._members[component.kind, component.name] |= component.nodes

    def __bool__(self) -> bool:
        return bool(self._members)

    def around(self, hosts: Iterable[str]) -> dict[ComponentKey, set[str]]:
        """The components that may contain one of the hosts, with their nodes as the topology spells them."""
        return {key: self._members[key] for host in hosts for key in self._keys_by_machine.get(machine_key(host), ())}

    @cached_property
    def _keys_by_machine(self) -> dict[str, list[ComponentKey]]:
        keys = defaultdict(list)
        for key, nodes in self._members.items():
            for machine in set(map(machine_key, nodes)):
                keys[machine].append(key)
        return keys


def is_named_by_fabric(name: str) -> bool:
    """Whether a block's name is the fabric's ClusterUUID.CliqueId, and not the name that operators gave it."""
    return re.fullmatch(r"[0-9a-f-]{36}\.\d+", name) is not None
