"""Snapshots of a cluster's jobs, pods and nodes, from caches that are listed once and then kept current by watches."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from ingest.collectors.kubernetes.api import KubernetesClient, KubernetesError
from ingest.collectors.kubernetes.objects import KubernetesNode, KubernetesObject, Pod, PodOwner

logger = logging.getLogger(__name__)

PAGE_SIZE = 500
WATCH_SECONDS = 120

ObjectType = TypeVar("ObjectType", bound=KubernetesObject)

JOBS, WORKLOADS = ("batch", "jobs"), ("kueue.x-k8s.io", "workloads")
OWNERS = (JOBS, ("jobset.x-k8s.io", "jobsets"), ("kubeflow.org", "pytorchjobs"))
DISCOVERY_SECONDS = 300


class _ListMeta(Struct, rename="camel"):
    resource_version: str = ""
    more: str = msgspec.field(default="", name="continue")


class _ObjectList(Struct):
    metadata: _ListMeta
    items: list[msgspec.Raw]


class _WatchEvent(Struct):
    type: str
    object: msgspec.Raw


class _ApiVersion(Struct, rename="camel"):
    group_version: str


class _ApiGroup(Struct, rename="camel"):
    versions: list[_ApiVersion]  # the preferred one first


class _ApiResource(Struct):
    name: str


class _ApiResourceList(Struct):
    resources: list[_ApiResource]


class CachedObjects(NamedTuple, Generic[ObjectType]):
    present: list[ObjectType]
    deleted: list[ObjectType]  # since the last read, each in its last state


@dataclass
class ClusterSnapshot:
    nodes: dict[str, KubernetesNode] = field(default_factory=dict)  # by name; none that is deleted
    owners: dict[str, PodOwner] = field(default_factory=dict)  # by uid; no Job that is part of a JobSet
    pods: dict[str, list[Pod]] = field(default_factory=lambda: defaultdict(list))  # by their owner's uid
    pods_by_uid: dict[str, Pod] = field(default_factory=dict)
    workloads: dict[str, PodOwner] = field(default_factory=dict)  # by their owner's uid
    deleted: set[str] = field(default_factory=set)  # uids


class ResourceCache(Generic[ObjectType]):
    def __init__(
        self,
        api: KubernetesClient,
        path: str,
        kind: type[ObjectType],
        *,
        watch: bool,
        on_change: Callable[[ObjectType], None] | None = None,
    ) -> None:
        self._api, self._path, self._watches, self._on_change = api, path, watch, on_change
        self._decoder = msgspec.json.Decoder(kind)
        self._present: dict[str, ObjectType] = {}
        self._deleted: dict[str, ObjectType] = {}
        self._lock = threading.Lock()
        self._watcher: threading.Thread | None = None

    def read(self) -> CachedObjects[ObjectType]:
        """Raises KubernetesError rather than answer from a cache that is no longer current."""
        if not (self._watcher and self._watcher.is_alive()):
            version = self._list()
            if self._watches:
                self._watcher = threading.Thread(target=self._watch, args=[version], daemon=True)
                self._watcher.start()
        with self._lock:
            return CachedObjects(list(self._present.values()), list(self._deleted.values()))

    def forget(self, seen: CachedObjects[ObjectType]) -> None:
        """Drop the deleted objects, once they have been dealt with."""
        with self._lock:
            for gone in seen.deleted:
                self._deleted.pop(gone.metadata.uid, None)

    def _list(self) -> str:
        listed, query = dict[str, ObjectType](), dict[str, str | int](limit=PAGE_SIZE)
        while True:
            page = msgspec.json.decode(self._api.get(self._path, query), type=_ObjectList)
            listed.update((one.metadata.uid, one) for one in map(self._decoder.decode, page.items))
            if not page.metadata.more:
                break
            query["continue"] = page.metadata.more
        with self._lock:
            self._deleted |= {uid: one for uid, one in self._present.items() if uid not in listed}
            self._present = listed
        return page.metadata.resource_version

    def _watch(self, version: str) -> None:
        """The watch ends on any error, and the next read lists the objects again."""
        try:
            while True:
                began = time.monotonic()
                query = {"resourceVersion": version, "allowWatchBookmarks": "true"}
                for line in self._api.watch(self._path, query, WATCH_SECONDS):
                    event = msgspec.json.decode(line, type=_WatchEvent)
                    if event.type == "ERROR":
                        return
                    # A bookmark is an empty object, with nulls where a real one has lists.
                    version = msgspec.json.decode(event.object, type=KubernetesObject).metadata.resource_version
                    if event.type != "BOOKMARK":
                        self._apply(self._decoder.decode(event.object), deleted=event.type == "DELETED")
                if time.monotonic() - began < 1:
                    return  # a proxy is cutting watches short
        except (KubernetesError, msgspec.DecodeError) as error:
            logger.info("The watch of %s ended: %s", self._path, error)

    def _apply(self, changed: ObjectType, *, deleted: bool) -> None:
        with self._lock:
            self._present.pop(changed.metadata.uid, None)
            (self._deleted if deleted else self._present)[changed.metadata.uid] = changed
        if self._on_change and not deleted:
            self._on_change(changed)


class ClusterWatcher:
    def __init__(
        self, api: KubernetesClient, namespaces: Sequence[str], *, watch: bool, on_pod: Callable[[Pod], None]
    ) -> None:
        self._api, self._watch, self._on_pod = api, watch, on_pod
        self._scopes = [f"/namespaces/{namespace}" for namespace in namespaces] or [""]
        self._caches: dict[str, ResourceCache[Any]] = {}
        self._versions: dict[tuple[str, str], str | None] = {}
        self._discovered_at = 0.0
        self._reads: list[tuple[ResourceCache[Any], CachedObjects[Any]]] = []

    @contextmanager
    def snapshot(self) -> Iterator[ClusterSnapshot]:
        """A deleted object stays in the snapshots until one of them has been processed without an error."""
        self._reads, snapshot = [], ClusterSnapshot()
        if time.monotonic() - self._discovered_at > DISCOVERY_SECONDS:
            self._versions, self._discovered_at = {}, time.monotonic()
        # Pods come first: whatever stopped one is then already to be seen on its owner.
        pods = [
            pod for scope in self._scopes for pod in self._read(f"/api/v1{scope}/pods", Pod, snapshot, self._on_pod)
        ]
        parents = {}
        for owner in (owner for kind in OWNERS for owner in self._custom(kind, snapshot)):
            if jobset := next((one for one in owner.metadata.owner_references if one.kind == "JobSet"), None):
                parents[owner.metadata.uid] = jobset.uid
            else:
                snapshot.owners[owner.metadata.uid] = owner
        for workload in self._custom(WORKLOADS, snapshot)[::-1]:
            snapshot.workloads |= {reference.uid: workload for reference in workload.metadata.owner_references}
        for pod in pods:
            snapshot.pods_by_uid[pod.metadata.uid] = pod
            for reference in pod.metadata.owner_references:
                snapshot.pods[parents.get(reference.uid, reference.uid)].append(pod)
        nodes = self._read("/api/v1/nodes", KubernetesNode, snapshot)
        snapshot.nodes = {node.metadata.name: node for node in nodes if node.metadata.uid not in snapshot.deleted}
        yield snapshot
        for cache, seen in self._reads:
            cache.forget(seen)

    def _custom(self, kind: tuple[str, str], snapshot: ClusterSnapshot) -> list[PodOwner]:
        if kind not in self._versions:
            self._versions[kind] = "batch/v1" if kind == JOBS else self._served_version(*kind)
        if (version := self._versions[kind]) is None:
            return []
        return [
            one for scope in self._scopes for one in self._read(f"/apis/{version}{scope}/{kind[1]}", PodOwner, snapshot)
        ]

    def _served_version(self, group: str, resource: str) -> str | None:
        try:
            versions = msgspec.json.decode(self._api.get(f"/apis/{group}", {}), type=_ApiGroup).versions
        except KubernetesError as error:
            if error.status == 404:
                return None  # the API group is not installed
            raise
        for version in (one.group_version for one in versions):
            served = msgspec.json.decode(self._api.get(f"/apis/{version}", {}), type=_ApiResourceList).resources
            if any(one.name == resource for one in served):
                return version
        return None

    def _read(
        self,
        path: str,
        kind: type[ObjectType],
        snapshot: ClusterSnapshot,
        on_change: Callable[[ObjectType], None] | None = None,
    ) -> list[ObjectType]:
        if path not in self._caches:
            self._caches[path] = ResourceCache(self._api, path, kind, watch=self._watch, on_change=on_change)
        seen: CachedObjects[ObjectType] = self._caches[path].read()
        self._reads.append((self._caches[path], seen))
        snapshot.deleted.update(one.metadata.uid for one in seen.deleted)
        return [*seen.present, *seen.deleted]
