"""Filing all that one file says about nodes. Filing it again changes nothing."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import TypeVar

from more_itertools import chunked

from ingest.clusters import ensure_nodes, node_name
from ingest.filing.nodes.gpus import file_gpus, times_seen
from ingest.filing.nodes.inventory import file_inventory
from ingest.filing.nodes.snapshots import file_snapshot, lock_snapshots
from ingest.filing.nodes.states import file_states
from ingest.locks import lock_nodes
from ingest.models import Stream
from ingest.outbox.claims import atomic
from ingest.readers.nodes.records import GpuRecord, NodeRecord, OutageRecord
from ingest.readers.results import ParsedFile
from ingest.signals import News, announce

NODES_AT_A_TIME = 1000

Record = TypeVar("Record", GpuRecord, NodeRecord, OutageRecord)


def file_node_facts(stream: Stream, reading: ParsedFile, sent_at: datetime) -> None:
    cluster_id = stream.cluster_id
    for batch in _batches(_inventory(reading)):
        with atomic():
            path, at = ("", reading.taken_at or sent_at) if reading.is_snapshot else (stream.path, sent_at)
            changed = file_inventory(cluster_id, _by_locked_node(cluster_id, batch), path, at)
            announce(News(cluster_id, inventory_node_ids=sorted(changed)))
    if reading.is_snapshot:
        with atomic():
            lock_snapshots(cluster_id)
            nodes = ensure_nodes(cluster_id, reading.listed_nodes())
            lock_nodes(nodes.values())
            announce(News(cluster_id, state_node_ids=sorted(file_snapshot(reading, nodes, stream, sent_at))))
    else:
        for records in _batches(reading.outages):
            with atomic():
                changed = file_states(_by_locked_node(cluster_id, records), stream, sent_at)
                announce(News(cluster_id, state_node_ids=sorted(changed)))
    if reading.gpus:
        times = times_seen(reading, stream.cluster.zone, sent_at)
        for gpus in _batches(reading.gpus):
            with atomic():
                file_gpus(_by_locked_node(cluster_id, gpus), times, sent_at)


def _inventory(reading: ParsedFile) -> Iterable[NodeRecord]:
    """A list of the nodes that are down is no inventory: taken for one, it would be a cluster that is always down."""
    return () if reading.lists_only_down else reading.nodes


def _batches(records: Iterable[Record]) -> Iterator[list[Record]]:
    """Each has all the records of its nodes."""
    by_name: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        by_name[node_name(record.node)].append(record)
    for batch in chunked(by_name.values(), NODES_AT_A_TIME):
        yield [record for listed in batch for record in listed]


def _by_locked_node(cluster_id: int, records: list[Record]) -> dict[int, list[Record]]:
    nodes = ensure_nodes(cluster_id, (record.node for record in records))
    lock_nodes(nodes.values())
    by_node: dict[int, list[Record]] = defaultdict(list)
    for record in records:
        by_node[nodes[record.node]].append(record)
    return by_node
