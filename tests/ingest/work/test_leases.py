from datetime import timedelta

import pytest
from django.db.models import Q
from django.utils import timezone

from ingest.models import Node, Work
from ingest.work.leases import MOST_TRIES, LeaseLostError, claim
from ingest.work.queueing import enqueue
from ingest.work.running import HopelessError, drain, handlers


@pytest.fixture
def handle(monkeypatch, cluster):
    """handle(function) queues one item of work that the function does."""

    def queue(handler):
        monkeypatch.setitem(handlers(), "test", handler)
        enqueue(cluster.pk, "test")

    return queue


def let_time_pass():
    Work.objects.exclude(due_at=None).update(due_at=timezone.now() - timedelta(seconds=1))


def raising(error):
    def handler(lease):
        raise error

    return handler


def test_work_that_is_asked_for_twice_is_done_once(handle, cluster):
    runs = []
    handle(runs.append)
    enqueue(cluster.pk, "test")

    drain()

    assert (len(runs), Work.objects.count()) == (1, 0)


def test_work_that_is_asked_for_while_it_runs_runs_once_more(handle, cluster):
    versions = []

    def handler(lease):
        versions.append(lease.work.version)
        if len(versions) == 1:
            enqueue(cluster.pk, "test")

    handle(handler)
    drain()

    assert versions == [1, 2]


def test_each_id_that_is_asked_for_reaches_one_run(monkeypatch, cluster):
    runs = []

    def handler(lease):
        if not runs:
            enqueue(cluster.pk, "test", ids=[30])
        runs.append(lease.ids)

    monkeypatch.setitem(handlers(), "test", handler)
    enqueue(cluster.pk, "test", ids=[2, 100])
    enqueue(cluster.pk, "test", ids=[1, 2])
    drain()

    assert runs == [[1, 2, 100], [30]]


def test_work_that_is_taken_along_ends_with_the_lease_and_only_its_own_kind_is(monkeypatch, cluster):
    runs = []
    monkeypatch.setitem(handlers(), "test", lambda lease: runs.append([one.key for one in lease.take_along(2)]))
    for kind, key in [("test", "a"), ("other", "x"), ("test", "b"), ("test", "c")]:
        enqueue(cluster.pk, kind, key)

    drain()

    assert (runs, Work.objects.get().kind) == ([["a", "b"], ["c"]], "other")


def test_work_that_fails_in_company_is_tried_again_alone(monkeypatch, cluster):
    def handler(lease):
        assert "bad" not in [one.key for one in lease.take_along(10)]

    monkeypatch.setitem(handlers(), "test", handler)
    for key in ("a", "bad", "c"):
        enqueue(cluster.pk, "test", key)

    for _ in range(MOST_TRIES):
        drain()
        let_time_pass()

    assert list(Work.objects.values_list("key", "due_at")) == [("bad", None)]


def test_a_worker_can_write_nothing_once_any_row_that_it_took_along_was_taken_over(cluster):
    for key in "ab":
        enqueue(cluster.pk, "test", key)
    slow = claim(Q())
    slow.take_along(2)
    let_time_pass()
    claim(Q(key="b"))

    with pytest.raises(LeaseLostError), slow.commit():
        pass


def test_work_for_later_waits(cluster):
    enqueue(cluster.pk, "test", not_before=timezone.now() + timedelta(hours=1))

    assert claim(Q()) is None


def test_held_work_goes_to_another_worker_only_once_the_lease_has_run_out(cluster):
    enqueue(cluster.pk, "test")
    claim(Q())

    assert claim(Q()) is None
    let_time_pass()
    assert claim(Q()) is not None


def test_a_renewed_lease_holds(cluster):
    enqueue(cluster.pk, "test")
    lease = claim(Q())
    let_time_pass()

    assert lease.renew()
    assert claim(Q()) is None


def test_a_worker_whose_lease_was_taken_over_can_write_nothing(cluster):
    enqueue(cluster.pk, "test")
    slow = claim(Q())
    let_time_pass()
    claim(Q())

    with pytest.raises(LeaseLostError), slow.commit():
        Node.objects.create(cluster=cluster, name="gpu-01")

    assert not Node.objects.exists()


def test_work_that_keeps_failing_is_kept_with_its_cause_and_no_secret(handle):
    handle(raising(ValueError("cannot open https://me:hunter2secret@store/")))

    for _ in range(MOST_TRIES + 2):
        drain()
        let_time_pass()

    work = Work.objects.get()
    assert (work.tries, work.due_at) == (MOST_TRIES, None)
    assert work.error == "ValueError: cannot open https://me:[masked]@store/"


def test_hopeless_work_is_not_tried_again(handle):
    handle(raising(HopelessError("Mend the rules.")))

    drain()

    assert list(Work.objects.values_list("tries", "due_at", "error")) == [(1, None, "Mend the rules.")]


def test_work_that_kills_every_worker_is_given_up(handle):
    runs = []
    handle(runs.append)
    for _ in range(MOST_TRIES):
        claim(Q())
        let_time_pass()

    drain()

    assert runs == []
    assert "out of memory" in Work.objects.get(due_at=None).error


def test_ctrl_c_hands_the_work_back_without_using_up_a_try(handle):
    handle(raising(KeyboardInterrupt()))

    with pytest.raises(KeyboardInterrupt):
        drain()

    assert claim(Q()).work.tries == 1


def test_work_of_a_kind_that_this_release_does_not_know_is_left_alone(cluster):
    enqueue(cluster.pk, "from-a-later-release")

    drain()

    assert Work.objects.get().tries == 0
