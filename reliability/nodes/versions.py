"""A node's driver, firmware, kernel and GPU model over time."""

from datetime import datetime

from msgspec import Struct

from ingest.models import Node, VersionPeriod
from ingest.readers.nodes.versions import KIND_NAMES, VersionKind


class NodeVersion(Struct):
    """A null `start` reaches as far back as anything is known. `end` is when the next value was first seen."""

    kind: VersionKind
    value: str
    start: datetime | None
    last_seen: datetime
    end: datetime | None

    @property
    def kind_name(self) -> str:
        return KIND_NAMES[self.kind]


def versions_of(node: Node) -> list[NodeVersion]:
    """By kind, and then the newest first."""
    periods = VersionPeriod.objects.filter(node__cluster=node.cluster_id, node__stem=node.stem).order_by("-last_seen")
    found = [NodeVersion(VersionKind(one.kind), one.value, one.start, one.last_seen, one.end) for one in periods]
    return sorted(found, key=lambda one: list(VersionKind).index(one.kind))
