"""The parts that nodes share."""

import re
from collections.abc import Iterable, Sequence
from enum import StrEnum
from functools import cached_property

from msgspec import Struct

from attribution.scope.places import Places, machine_key


class ComponentKind(StrEnum):
    BLOCK = "block"  # an NVLink domain
    SWITCH = "switch"


class Component(Struct, frozen=True, dict=True):
    """A block or switch with every node below it. Components of one kind and name add up."""

    kind: ComponentKind
    name: str
    nodes: frozenset[str]

    @cached_property
    def machines(self) -> frozenset[str]:
        return frozenset(map(machine_key, self.nodes))


def components_around(
    hosts: Iterable[str], components: Sequence[Component], places: Places
) -> dict[tuple[ComponentKind, str], set[str]]:
    """The members of each that may hold one of the hosts. A fleet has too many nodes to resolve for every job."""
    machines = set(map(machine_key, hosts))
    names = {one.name for one in components if not machines.isdisjoint(one.machines)}
    members: dict[tuple[ComponentKind, str], set[str]] = {}
    for one in (one for one in components if one.name in names):
        members.setdefault((one.kind, one.name), set()).update(map(places.host, one.nodes))
    return members


def is_named_by_fabric(name: str) -> bool:
    """Whether a block's name is its ClusterUUID.CliqueId. People know it by the one in the topology."""
    return re.fullmatch(r"[0-9a-f-]{36}\.\d+", name) is not None
