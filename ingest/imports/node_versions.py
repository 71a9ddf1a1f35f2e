"""Saving what files say of nodes' versions, and deriving the period of each. The order of the files does not matter."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from itertools import groupby, pairwise
from operator import attrgetter
from typing import NamedTuple

from more_itertools import chunked, map_reduce

from attribution.enums import EvidenceSource
from attribution.evidence import Scan
from attribution.scope.years import with_long_log_year
from attribution.times import Clock
from ingest.bulk import insert_rows, update_rows
from ingest.clusters import ensure_nodes, known_nodes, node_name, stem_of
from ingest.locks import lock_nodes
from ingest.models import Stream, VersionPeriod, VersionSighting
from ingest.outbox.claims import atomic
from ingest.readers.nodes.versions import VersionKind, VersionRecord, version_records

NODES_PER_TRANSACTION = 1000
# A node's GPUs may differ in these, so all the values of one moment make one.
PER_GPU_KINDS = (VersionKind.FIRMWARE, VersionKind.GPU_MODEL)
MAX_MIXED_VALUES = 4
CLOCK_AHEAD_SECONDS = 2 * 86400  # a later time would outlast every true one
_KINDS = frozenset(VersionKind)


class Sighting(NamedTuple):
    time: datetime
    kind: str
    value: str
    is_dated: bool
    is_vague: bool


class _Period(NamedTuple):
    kind: str
    value: str
    start: datetime | None
    end: datetime | None
    previous: str
    previous_start: datetime | None


def versions_in_scan(stream: Stream, scan: Scan, near: datetime) -> Iterator[VersionRecord]:
    """From the matches that have captured a kind of version. A line with no year is dated nearest to `near`."""
    if not (matches := [match for match in scan.matches if not _KINDS.isdisjoint(match.details)]):
        return
    clock, undated = Clock(stream.cluster.zone, near.timestamp()), dict[tuple[str, str], VersionRecord]()
    for match in matches:
        node, seconds = match.node or stream.host, clock.resolve(with_long_log_year(match.stamp, near))
        if seconds and 0 < seconds < 2**35:
            yield from version_records(node, match.details, datetime.fromtimestamp(round(seconds), UTC))
        elif scan.source is EvidenceSource.HEALTH:
            yield from version_records(node, match.details)
        else:
            # Of several boots in a log with no dates, only the last can still be true.
            undated |= {(one.node, one.kind): one for one in version_records(node, match.details, is_vague=True)}
    yield from undated.values()


def save_versions(stream: Stream, records: Iterable[VersionRecord], sent_at: datetime) -> None:
    """`records` are all of the stream's. They replace its dated sightings, since a zone or a year may have changed."""
    latest = datetime.now(UTC).timestamp() + CLOCK_AHEAD_SECONDS
    by_host = map_reduce((one for one in records if (one.time or sent_at).timestamp() < latest), attrgetter("node"))
    if not by_host:
        return
    found: dict[int, set[Sighting]] = defaultdict(set)
    for host, node in _machines(stream.cluster_id, by_host).items():
        found[node].update(
            Sighting(one.time or sent_at, one.kind, one.value, bool(one.time), one.is_vague) for one in by_host[host]
        )
    for nodes in chunked(sorted(found), NODES_PER_TRANSACTION):
        with atomic():
            lock_nodes(nodes)
            if changed := _replace_sightings(stream, {node: found[node] for node in nodes}):
                _derive_periods(stream.cluster_id, changed)


def periods_of(sightings: Iterable[Sighting]) -> Iterator[tuple[_Period, datetime]]:
    """Each with its last sighting. A value holds from its first sighting until another value is seen.

    The first GPU model holds for all earlier time too. So does a first value from a file that gives no time.
    """
    for kind, of_kind in map_reduce(sightings, attrgetter("kind")).items():
        telling = [one for one in of_kind if not one.is_vague] or of_kind
        if kind == VersionKind.GPU_MODEL:
            telling = _with_full_names(telling)
        values = map_reduce(telling, attrgetter("time"), attrgetter("value"), lambda seen: sorted(set(seen)))
        most = MAX_MIXED_VALUES if kind in PER_GPU_KINDS else 1
        value_at = {time: ", ".join(values[time][-most:]) for time in sorted(values)}
        runs = [(value, list(times)) for value, times in groupby(value_at, value_at.__getitem__)]
        first = min(telling)
        reaches_back = kind == VersionKind.GPU_MODEL or not first.is_dated
        previous: tuple[str, datetime | None] = "", None
        for (value, times), (_, later) in pairwise([*runs, ("", [])]):
            start = None if reaches_back and times[0] == first.time else times[0]
            yield _Period(kind, value, start, later[0] if later else None, *previous), times[-1]
            previous = value, start


def _machines(cluster_id: int, hosts: Collection[str]) -> dict[str, int]:
    """What is said of an interface's name is said of its node."""
    stems = {host: stem_of(node_name(host)) for host in hosts}
    named = known_nodes(cluster_id, (stem for host, stem in stems.items() if stem != host))
    own = ensure_nodes(cluster_id, (host for host in hosts if stems[host] not in named))
    return {host: own.get(host) or named[stems[host]] for host in hosts}


def _replace_sightings(stream: Stream, found: Mapping[int, set[Sighting]]) -> set[int]:
    """Returns the nodes whose sightings have changed."""
    rows = VersionSighting.objects.filter(stream=stream, node__among=found.keys())
    held = {(node, Sighting(*fields)): pk for pk, node, *fields in rows.values_list("pk", "node", *Sighting._fields)}
    stale = {pk: node for (node, one), pk in held.items() if one.is_dated and one not in found[node]}
    new = [(node, one) for node, sightings in found.items() for one in sightings if (node, one) not in held]
    if stale:
        rows.filter(pk__among=stale.keys()).delete()
    insert_rows(VersionSighting, ["stream", "node", *Sighting._fields], ((stream.pk, node, *one) for node, one in new))
    return {*stale.values(), *(node for node, _ in new)}


def _derive_periods(cluster_id: int, nodes: Collection[int]) -> None:
    sightings: dict[int, list[Sighting]] = defaultdict(list)
    for node, *fields in VersionSighting.objects.filter(node__among=nodes).values_list("node", *Sighting._fields):
        sightings[node].append(Sighting(*fields))
    wanted = {(node, period): last for node in nodes for period, last in periods_of(sightings[node])}
    rows, stale, seen_again = VersionPeriod.objects.filter(node__among=nodes), [], []
    for pk, node, last_seen, *fields in rows.values_list("pk", "node", "last_seen", *_Period._fields):
        if (last := wanted.pop((node, _Period(*fields)), None)) is None:
            stale.append(pk)
        elif last != last_seen:
            seen_again.append((pk, last))
    if stale:
        rows.filter(pk__among=stale).delete()
    update_rows(VersionPeriod, ["last_seen"], seen_again)
    new = ((cluster_id, node, last, *period) for (node, period), last in wanted.items())
    insert_rows(VersionPeriod, ["cluster", "node", "last_seen", *_Period._fields], new)


def _with_full_names(sightings: Sequence[Sighting]) -> list[Sighting]:
    """A table's "H100" is nvidia-smi's "H100 80GB HBM3", and no change of model."""
    words = {one.value: set(one.value.split()) for one in sightings}
    full = {
        name: max((other for other in words if words[name] <= words[other]), key=lambda other: (len(other), other))
        for name in words
    }
    return [one._replace(value=full[one.value]) for one in sightings]
