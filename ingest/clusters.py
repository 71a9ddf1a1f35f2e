"""Creating, changing and deleting clusters, and finding their nodes by host name."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import lru_cache

from django.core.exceptions import ValidationError
from django.core.files.storage import default_storage
from django.db import IntegrityError
from django.db.models import F, Q, QuerySet

from attribution.attempt import AttemptRecord
from attribution.hostlist import short_host
from attribution.scope.places import Places
from attribution.topology import ComponentKind
from ingest.bulk import insert_rows, new_ids
from ingest.database_text import indexable
from ingest.locks import lock_keys, lock_nodes
from ingest.models import Cluster, Component, Node
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from ingest.signals import zone_changed
from ingest.store.backends import cluster_folder

DELETE_BATCH_SIZE = 500
MANY_HOSTS = 1000  # for more, it is quicker to read all the nodes of the cluster than to look each up


def ensure_cluster(name: str, timezone: str | None = None) -> Cluster:
    """The cluster to import real files into. The time zone is for a new one. Raises ValidationError."""
    wanted = Cluster(name=name, timezone=timezone or "UTC")
    wanted.clean_fields()
    cluster, _ = Cluster.objects.get_or_create(name=name, defaults={"timezone": wanted.timezone})
    if cluster.simulated:
        raise ValidationError(f"{name} is the simulated cluster. Give your own cluster another name.")
    return cluster


def set_timezone(cluster: Cluster, timezone: str) -> None:
    """Times without a zone are read in this zone from now on, stored history included. Raises ValidationError."""
    Cluster(name=cluster.name, timezone=timezone).clean_fields()
    with atomic():
        changed = Cluster.objects.filter(pk=cluster.pk).exclude(timezone=timezone).update(timezone=timezone)
        cluster.timezone = timezone
        if changed and has_history(cluster):
            enqueue("ingest.tasks.reread_history", cluster.pk, ["timezone"])
            zone_changed.send(Cluster, cluster_id=cluster.pk)


def has_history(cluster: Cluster) -> bool:
    return cluster.uploads.exists() or cluster.streams.exists() or cluster.attempts.exists()


def rename_cluster(cluster: Cluster, name: str) -> None:
    """Raises ValidationError."""
    Cluster(name=name).clean_fields()
    try:
        with atomic():
            Cluster.objects.filter(pk=cluster.pk).update(name=name)
    except IntegrityError as error:
        raise ValidationError(f"Another cluster is named {name}, in this case or another.") from error
    cluster.name = name


@lru_cache(maxsize=65536)
def node_name(host: str) -> str:
    return indexable(short_host(host))


def known_nodes(cluster_id: int, hosts: Iterable[str]) -> dict[str, int]:
    """The node id of each host that has a node, keyed by the host name as given."""
    if not (names := {host: node_name(host) for host in hosts}):
        return {}
    named = Q() if len(names) > MANY_HOSTS else Q(name__among=set(names.values()))
    ids = dict(Node.objects.filter(named, cluster_id=cluster_id).values_list("name", "pk"))
    return {host: ids[name] for host, name in names.items() if name in ids}


def ensure_nodes(cluster_id: int, hosts: Iterable[str]) -> dict[str, int]:
    """The id of each host's node, by the name as given. Nodes that are not known yet are added."""
    hosts = set(hosts)
    known = known_nodes(cluster_id, hosts)
    if not (unknown := hosts - known.keys()):
        return known
    with atomic():
        lock_keys(cluster_id, "node name", map(node_name, unknown))
        known |= known_nodes(cluster_id, unknown)
        new = sorted({node_name(host) for host in hosts - known.keys()})
        ids = dict(zip(new, new_ids(Node, len(new)), strict=True))
        insert_rows(Node, ["id", "cluster", "name", "stem"], ((ids[n], cluster_id, n, stem_of(n)) for n in new))
    return {host: known.get(host) or ids[node_name(host)] for host in hosts}


@lru_cache(maxsize=65536)
def stem_of(name: str) -> str:
    """The name that all of one machine's names share: `gpu-01-ib0` gives `gpu-01`. The engine matches the prefixes."""
    possible = (*(name[:end] for end in range(1, len(name))), f"ip-{name.replace('.', '-')}")
    return Places(AttemptRecord(job="", nodes=possible), []).host(name)


def related_nodes(cluster_id: int, nodes: QuerySet[Node]) -> set[int]:
    """The nodes whose evidence is read with these nodes': their other names, and the rest of their NVLink blocks."""
    return _with_their_blocks(Node.objects.filter(cluster_id=cluster_id, stem__in=nodes.values("stem")))


def nodes_related_to(cluster_id: int, hosts: Iterable[str]) -> set[int]:
    """Like `related_nodes`, for host names that may have no node yet."""
    if not (stems := {stem_of(node_name(host)) for host in hosts}):
        return set()
    return _with_their_blocks(Node.objects.filter(cluster_id=cluster_id, stem__among=stems))


def evidence_versions(cluster_id: int, hosts: Collection[str]) -> set[tuple[int, int]]:
    """The id and evidence version of each node that has evidence which is read for these hosts, and perhaps more."""
    related = Q(cluster_id=cluster_id) if len(hosts) > MANY_HOSTS else Q(pk__among=nodes_related_to(cluster_id, hosts))
    return set(Node.objects.filter(related, evidence_version__gt=0).values_list("pk", "evidence_version"))


def raise_evidence_versions(node_ids: Iterable[int]) -> None:
    Node.objects.filter(pk__among=lock_nodes(node_ids)).update(evidence_version=F("evidence_version") + 1)


def delete_cluster(cluster: Cluster) -> None:
    """Delete the cluster with all its records and evidence. Its running tasks lose their claims."""
    cluster_id = cluster.pk
    while cluster.outbox.all().delete()[0]:
        pass  # a task that was ending may have added another
    for rows in (cluster.jobs, cluster.streams):
        while batch := list(rows.values_list("pk", flat=True)[:DELETE_BATCH_SIZE]):
            with atomic():
                rows.filter(pk__in=batch).delete()
    with atomic():
        # This lock keeps other transactions from adding a row that refers to the cluster.
        if Cluster.objects.select_for_update().filter(pk=cluster_id).exists():
            cluster.delete()
    _delete_folder(cluster_folder(cluster_id))


def _with_their_blocks(nodes: QuerySet[Node]) -> set[int]:
    """It asks in steps. As one join, the query planner starts from every block of the cluster."""
    ids, links = set(nodes.values_list("pk", flat=True)), Component.nodes.through.objects
    if not ids or not (components := set(links.filter(node__among=ids).values_list("component", flat=True))):
        return ids
    blocks = Component.objects.filter(pk__among=components, kind=ComponentKind.BLOCK)
    return ids.union(links.filter(component__in=blocks).values_list("node", flat=True))


def _delete_folder(folder: str) -> None:
    # A worker that has not yet noticed may still be adding files.
    with suppress(OSError):
        folders, files = default_storage.listdir(folder)
        for name in folders:
            _delete_folder(f"{folder}/{name}")
        for name in files:
            default_storage.delete(f"{folder}/{name}")
        default_storage.delete(folder)
