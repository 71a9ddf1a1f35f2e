"""How other apps hear of news."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from django.dispatch import Signal


@dataclass(frozen=True)
class ImportedChanges:
    cluster_id: int
    attempt_ids: Sequence[int] = ()  # these have a new record or a new diagnosis
    node_ids: Sequence[int] = ()  # these have new events or components
    state_node_ids: Sequence[int] = ()  # something new is known of when these were out of service
    inventory_node_ids: Sequence[int] = ()  # these have other GPU counts, racks or spells in service
    # Attempts that turned out to be another, with the id of that other. They are deleted once the receivers return.
    merged: Mapping[int, int] = field(default_factory=dict)


# Sent with `news=News(...)` inside the transaction that made it. A receiver should do little more than `enqueue`.
changes_imported = Signal()
# Sent with `cluster_id` inside the transaction that changes a cluster's zone.
zone_changed = Signal()
# Sent inside the transaction that brings node states into that zone. `moved` has, by node, each old time with its new.
states_moved = Signal()


def send_changes(news: ImportedChanges) -> None:
    if news.attempt_ids or news.node_ids or news.merged or news.state_node_ids or news.inventory_node_ids:
        changes_imported.send(ImportedChanges, news=news)
