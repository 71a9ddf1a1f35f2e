"""Polling a list for what has changed."""

import threading
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.utils import timezone

from ingest.clusters import delete_cluster
from ingest.models import Attempt, Cluster, Node
from ingest.outbox.inline import run_due_tasks
from ingest.signals import ImportedChanges, changes_imported
from reliability.models import ListChange, PolledList
from reliability.polling.log import tend_log
from reliability.review.incident_edits import edit, merge, split
from reliability.review.overrides import OverrideInput, override
from tests.reliability.scenes import IMPORT_ERROR, at, attempt, incident_of, job, killed, outage, xid
from tests.webapp.pages.evidence import traceback
from tests.webapp.people import person, signed_in, with_token


class Mirror:
    """A program that keeps a copy of a list."""

    def __init__(self, client, kind, **query):
        self.client, self.address, self.query = client, f"/api/v1/{kind}/", query
        self.cursor = client.get(f"{self.address}updates/").json()["cursor"]
        self.rows = self.listed()

    def listed(self):
        return {row["id"]: row for row in self.client.get(self.address, self.query).json()["results"]}

    def ask(self):
        return self.client.get(f"{self.address}updates/", self.query | {"cursor": self.cursor})

    def poll(self):
        changed, removed, more = set(), {}, True
        while more:
            page = self.ask().json()
            self.cursor, more = page["cursor"], page["more"]
            self.rows |= {row["id"]: row for row in page["results"]}
            changed |= {row["id"] for row in page["results"]}
            for row in page["removed"]:
                self.rows.pop(row["id"], None)
                removed[row["id"]] = row["reason"], row["merged_into"]
        return changed, removed


@pytest.fixture
def viewer(db):
    return with_token("viewer")


def test_copies_kept_by_polling_stay_equal_to_the_lists(cluster, send, viewer, time_machine):
    time_machine.move_to(at(300), tick=False)
    rita, limited = person("reviewer"), signed_in("viewer", slurm_users=["bob"])
    mirrors = [Mirror(viewer, kind) for kind in PolledList.values]
    mirrors += [Mirror(limited, kind) for kind in ("attempts", "incidents")]
    steps = [
        lambda: send(cluster, job(1, 120) | killed(2, 100, "gpu-02", user="bob") | job(3, 90, state="COMPLETED")),
        lambda: send(cluster, xid("gpu-01", 119)),
        lambda: outage(cluster, "gpu-01", 121, 200),
        lambda: merge(rita, incident_of(1), [incident_of(2)], "One power feed"),
        lambda: split(rita, incident_of(1), attempt_ids=[attempt(2).pk], reason="It was not"),
        lambda: edit(rita, incident_of(2), {"status": "resolved"}),
        lambda: override(rita, attempt(1), OverrideInput("application"), "Its own bug"),
        lambda: delete_cluster(cluster),
    ]

    for number, step in enumerate(steps):
        step()
        run_due_tasks()
        assert sum(any(mirror.poll()) for mirror in mirrors), number
        for mirror in mirrors:
            assert mirror.rows == mirror.listed(), (number, mirror.address)


def test_a_limited_viewer_hears_only_of_its_own_rows(cluster, send):
    send(cluster, killed(1, 120) | killed(2, 100, "gpu-02", user="bob") | killed(3, 80, "gpu-03", user="eve"))
    bob = with_token("viewer", slurm_users=["bob"])
    attempts, incidents = Mirror(bob, "attempts"), Mirror(bob, "incidents")
    own, kept, merged = attempt(2).pk, incident_of(1), incident_of(2)

    merge(person("reviewer"), kept, [merged, incident_of(3)], "One power feed")
    assert incidents.poll() == ({kept.pk}, {merged.pk: ("merged", kept.pk)})

    Attempt.objects.filter(job="1").delete()
    Attempt.objects.update(user="zoe")
    assert attempts.poll() == (set(), {own: ("gone", None)})


def test_a_merged_attempt_names_the_one_that_remains(cluster, send, viewer):
    send(cluster, {"slurm-1.out": traceback(IMPORT_ERROR)} | job(2, 120))
    mirror, (merged, target) = Mirror(viewer, "attempts"), (attempt(1).pk, attempt(2).pk)

    changes_imported.send(None, changes=ImportedChanges(cluster_id=cluster.pk, merged={merged: target}))
    Attempt.objects.filter(pk=merged).delete()

    assert mirror.poll()[1] == {merged: ("merged", target)}


def test_small_pages_miss_nothing_and_keep_to_the_cluster(cluster, viewer):
    mirror, beta = Mirror(viewer, "nodes", limit=7, cluster="alpha"), Cluster.objects.create(name="beta")
    Node.objects.bulk_create(
        Node(cluster=one, name=f"n{n}", stem=f"n{n}") for n in range(10) for one in (cluster, beta)
    )
    beta.nodes.all().delete()

    assert mirror.poll() == (set(cluster.nodes.values_list("pk", flat=True)), {})
    Node.objects.update(state_at=timezone.now())  # which the list does not show
    assert mirror.poll() == (set(), {})


def test_a_node_changes_when_its_planned_outage_begins(cluster, viewer, time_machine):
    time_machine.move_to(at(0), tick=False)
    planned = outage(cluster, "gpu-01", 60, 120, kind="planned")
    tend_log(cluster.pk)
    mirror = Mirror(viewer, "nodes")

    time_machine.move_to(at(61), tick=False)
    tend_log(cluster.pk)

    assert (mirror.poll()[0], mirror.rows[planned.node_id]["status"]) == ({planned.node_id}, "planned")


def test_a_cursor_that_would_miss_changes_is_refused(cluster, viewer, time_machine):
    mirrors = []
    for name in ("a", "b", "c"):
        mirrors.append(Mirror(viewer, "nodes"))
        cluster.nodes.create(name=name, stem=name)
    current = Mirror(viewer, "nodes")

    time_machine.move_to(timezone.now() + timedelta(days=8))
    tend_log(cluster.pk)
    assert [mirror.ask().status_code for mirror in (*mirrors, current)] == [410, 410, 410, 200]

    ListChange.objects.update(at=timezone.now())  # as if a restored backup had given the position to another change
    assert current.ask().status_code == 410
    for current.cursor in ("yesterday", "attempts-0-0-0"):
        assert list(current.ask().json()) == ["cursor"]


@pytest.mark.django_db(transaction=True)
def test_a_change_that_commits_after_a_later_one_is_not_missed(cluster, viewer):
    """SQLite has one writer at a time, so there the second can only come afterwards."""
    mirror, written, may_commit = Mirror(viewer, "nodes"), threading.Event(), threading.Event()
    overlaps = connection.vendor == "postgresql"

    def write_slowly():
        with transaction.atomic():
            cluster.nodes.create(name="slow", stem="slow")
            written.set()
            may_commit.wait(60)
        connection.close()

    def names():
        mirror.poll()
        return {row["name"] for row in mirror.rows.values()}

    (writer := threading.Thread(target=write_slowly)).start()
    assert written.wait(60)
    if overlaps:
        cluster.nodes.create(name="quick", stem="quick")
    before = names()
    may_commit.set()
    writer.join()

    assert (before, names() - before) == ({"quick"} if overlaps else set(), {"slow"})
