"""Keeps the stored results of health checks in line with the nodes' events, and with their peers."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime, timedelta
from operator import attrgetter, itemgetter

import msgspec
from django.db.models import Min, QuerySet
from more_itertools import map_reduce

from attribution.masking import sanitize
from attribution.ruleset import RuleSet
from ingest.bulk import update_rows
from ingest.database_text import storable
from ingest.locks import lock_keys
from ingest.models import Cluster, Node, NodeEvent, Stream
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from ingest.readers.health.check import BANDWIDTH, MEASURED
from reliability.fleet.slow_checks import NEIGHBOURS, CheckRun, Standing, compare_runs
from reliability.incidents.faults import event_times, machines_of
from reliability.incidents.keys import digest_of
from reliability.metrics.intervals import HOUR, utc_datetime
from reliability.models import CheckResult

MAX_VALUE = 1e15
# A run bears on its neighbours' peers, and through them on which node their own neighbours single out.
AFFECTED_RUNS = 2 * NEIGHBOURS

_facts = attrgetter("node_id", "stream_id", "line", "time", "peer_key", "value", "device")


def save_results(cluster: Cluster, nodes: Collection[Node], rules: RuleSet) -> None:
    """Call it with the nodes locked. `nodes` holds every name of each machine."""
    found = {_facts(result): result for result in _results_in_events(cluster, nodes, rules)}
    known = {_facts(row): row for row in CheckResult.objects.filter(node__among=[node.pk for node in nodes])}
    gone, new = [known[key] for key in known.keys() - found.keys()], [found[key] for key in found.keys() - known.keys()]
    if gone:
        CheckResult.objects.filter(pk__among=[row.pk for row in gone]).delete()
    CheckResult.objects.bulk_create(new, 500)
    hours = {f"{row.peer_key} {row.time.timestamp() // HOUR:.0f}" for row in (*gone, *new)}
    enqueue("reliability.tasks.compare_checks", cluster.pk, hours)


def compare_checks(cluster_id: int, changes: Collection[str]) -> None:
    """Each change is a `peer_key` and an hour since the epoch, in which a result came or went."""
    for key, hours in map_reduce(
        (change.split() for change in changes), itemgetter(0), lambda one: int(one[1])
    ).items():
        with atomic():
            lock_keys(cluster_id, "like checks", [key])
            alike = CheckResult.objects.filter(cluster_id=cluster_id, peer_key=key)
            changed = _compare(alike, utc_datetime(min(hours) * HOUR), utc_datetime((max(hours) + 1) * HOUR))
            were_slow = {row.node_id for row, *_ in changed if row.standing == Standing.SLOW}
            update_rows(CheckResult, ["standing", "peers_json"], ((row.pk, *new) for row, *new in changed))
            slow = alike.filter(node__among={row.node_id for row, *_ in changed}, standing=Standing.SLOW)
            enqueue("reliability.tasks.group_nodes", cluster_id, were_slow.union(slow.values_list("node", flat=True)))


def _results_in_events(cluster: Cluster, nodes: Collection[Node], rules: RuleSet) -> Iterator[CheckResult]:
    machine, symptoms = machines_of(nodes), [rules.findings[name].id for name in (BANDWIDTH, MEASURED)]
    events = NodeEvent.objects.filter(node__among=machine, symptom__in=symptoms)
    if not (measured := [event for event in events if event.match.details.get("setup")]):
        return
    streams = Stream.objects.filter(pk__among={event.stream_id for event in measured})
    arrived = {stream.pk: stream for stream in streams.annotate(sent_at=Min("upload_files__upload__created_at"))}
    for event in measured:
        stream, details = arrived[event.stream_id], event.match.details
        # Results with no time of their own that came together have the same time, so that none counts as later.
        times = event_times(event, stream, cluster, None) if event.day else None
        if (value := float(details["value"])) < MAX_VALUE:
            yield CheckResult(
                cluster=cluster,
                node=machine[event.node_id or 0],
                stream=stream,
                line=event.line,
                time=times[0] if times else stream.sent_at or stream.updated_at,
                peer_key=digest_of(details["test"], details["setup"], details.get("nodes", "1")),
                value=value,
                node_count=int(details.get("nodes", 1)),
                text=storable(sanitize(event.match.text)),
                **{name: storable(sanitize(details.get(name, ""))) for name in ("test", "setup", "unit", "device")},
            )


def _compare(alike: QuerySet[CheckResult], start: datetime, end: datetime) -> list[tuple[CheckResult, str, object]]:
    """The results near this period whose comparison has changed, each with its new standing and peers."""
    if not (node_count := alike.values_list("node_count", flat=True).first()):
        return []
    reach = (2 * AFFECTED_RUNS + 1) * node_count
    times = alike.values_list("time", flat=True)
    first = min(times.filter(time__lt=start).order_by("-time")[:reach], default=start)
    last = max(times.filter(time__gte=end).order_by("time")[:reach], default=end - timedelta.resolution)
    near = alike.filter(time__range=(first, last)).select_related("node").defer("text")
    rows = {_run_of(own): own for own in map_reduce(near, attrgetter("stream_id", "line")).values()}
    # The rows of a test over many nodes are saved in several batches.
    runs = sorted(run for run in rows if len(run.nodes) == node_count)
    before, until = (sum(run.time < edge.timestamp() for run in runs) for edge in (start, end))
    changed: list[tuple[CheckResult, str, object]] = []
    for compared in compare_runs(runs)[max(0, before - AFFECTED_RUNS) : until + AFFECTED_RUNS]:
        peers = msgspec.json.decode(msgspec.json.encode(compared.peers))
        for row in rows[compared.run]:
            standing = compared.standing_of(row.node.name).value
            if (standing, peers) != (row.standing, row.peers_json):
                changed.append((row, standing, peers))
    return changed


def _run_of(rows: Sequence[CheckResult]) -> CheckRun:
    nodes, first = tuple(sorted({row.node.name for row in rows})), rows[0]
    return CheckRun(first.time.timestamp(), nodes, first.value, first.stream_id, first.line)
