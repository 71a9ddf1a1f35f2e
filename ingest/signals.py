"""The signals by which later stages learn what an import has changed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from django.dispatch import Signal


@dataclass(frozen=True)
class ImportedChanges:
    cluster_id: int
    attempt_ids: Sequence[int] = ()  # attempts with a new record or a new diagnosis
    node_ids: Sequence[int] = ()  # nodes with new events, components or GPUs
    state_node_ids: Sequence[int] = ()  # nodes with new records of being out of service
    inventory_node_ids: Sequence[int] = ()  # nodes whose GPU count, rack or service periods changed
    # Each duplicate attempt, and the attempt that it is merged into. Duplicates are deleted once the receivers return.
    merged: Mapping[int, int] = field(default_factory=dict)


# Sent with `changes=ImportedChanges(...)` inside the transaction that made it.
changes_imported = Signal()
# Sent with `cluster_id` inside the transaction that changes a cluster's zone.
zone_changed = Signal()
# Sent in the transaction that moves node states to that zone. `moved` maps each node's old times to the new times.
states_moved = Signal()


def send_changes(changes: ImportedChanges) -> None:
    if (
        changes.attempt_ids
        or changes.node_ids
        or changes.merged
        or changes.state_node_ids
        or changes.inventory_node_ids
    ):
        changes_imported.send(ImportedChanges, changes=changes)
