import json
import threading

import pytest

from ingest.collectors.kubernetes.api import KubernetesError
from ingest.collectors.kubernetes.cluster import ResourceCache
from ingest.collectors.kubernetes.objects import Pod


def pod(uid, **spec):
    return {"metadata": {"uid": uid, "resourceVersion": "1"}, "spec": spec}


class Watched:
    def __init__(self, *events):
        self.events, self.lists = events, 0
        self.sent, self.over = threading.Event(), threading.Event()

    def get(self, path, query):
        self.lists += 1
        if self.over.is_set():
            raise KubernetesError("Cannot reach it.")
        more = {} if "continue" in query else {"continue": "next"}
        return json.dumps({"metadata": more, "items": [pod("first" if more else "second")]})

    def watch(self, path, query, seconds):
        self.thread = threading.current_thread()
        yield from (json.dumps({"type": type, "object": changed}) for type, changed in self.events)
        self.sent.set()
        self.over.wait(10)
        yield json.dumps({"type": "ERROR", "object": {"code": 410}})


def uids(pods):
    return [one.metadata.uid for one in pods]


def test_a_watch_keeps_what_was_deleted_until_it_is_dealt_with_and_a_broken_one_is_not_trusted():
    api = Watched(("BOOKMARK", pod("", containers=None)), ("ADDED", pod("brief")), ("DELETED", pod("brief")))
    cache = ResourceCache(api, "/api/v1/pods", Pod, watch=True)
    cache.read()
    assert api.sent.wait(10)

    seen = cache.read()
    assert (uids(seen.present), uids(seen.deleted), api.lists) == (["first", "second"], ["brief"], 2)
    cache.forget(seen)
    assert cache.read().deleted == []

    api.over.set()
    api.thread.join(10)
    with pytest.raises(KubernetesError):
        cache.read()
