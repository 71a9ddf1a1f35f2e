"""What the outbox adds to Celery: batches, claims, and failures that are kept."""

import re
from datetime import timedelta
from pathlib import Path

import pytest
from django.db import OperationalError
from django.db.models import Q
from django.utils import timezone
from psycopg.errors import DeadlockDetected

from ingest.models import Node, OutboxEntry
from ingest.outbox import beat
from ingest.outbox.beat import enqueue_periodic
from ingest.outbox.claims import ClaimLostError, atomic
from ingest.outbox.entries import enqueue
from ingest.outbox.inline import load_tasks, run_due_tasks, run_next
from ingest.outbox.task import MAX_RETRIES, PermanentError, outbox_task
from webapp.celery import app

TRIES = MAX_RETRIES + 1
bodies = []


@outbox_task(name="test", batch_size=3)
def batched(_cluster_id, ids):
    bodies[-1](ids)


@outbox_task(name="test in turn", one_at_a_time="ids")
def in_turn(_cluster_id, ids):
    bodies[-1](ids)


@pytest.fixture
def call(cluster):
    """call(function, ids, ...) adds an entry for each list of ids, and makes the function the task's body."""

    def add(body, *calls, task="test"):
        bodies.append(body)
        for ids in calls or [[1]]:
            enqueue(task, cluster.pk, ids)

    return add


def let_time_pass():
    OutboxEntry.objects.exclude(due_at=None).update(due_at=timezone.now() - timedelta(seconds=1))


def claim(task=batched, **filters):
    return task._claim(OutboxEntry.objects.filter(**filters).earliest("pk").pk)


def raising(error):
    def body(_ids):
        raise error

    return body


def test_every_task_that_is_named_in_the_source_exists():
    load_tasks()
    files = (file for package in ("ingest", "reliability", "webapp") for file in Path(package).rglob("*.py"))
    named = {name for file in files for name in re.findall(r'"(\w+\.tasks\.\w+)"', file.read_text())}

    assert "ingest.tasks.diagnose_jobs" in named
    assert named - set(app.tasks) == set()


def test_entries_that_wait_run_together_up_to_the_batch_size_and_each_id_once(call):
    runs = []
    call(runs.append, [2, 1], [1], [7], [8])

    run_due_tasks()

    assert (runs, OutboxEntry.objects.count()) == ([[1, 2], [7, 8]], 0)


def test_a_task_that_is_asked_for_while_it_runs_runs_once_more(call, cluster):
    runs = []

    def body(ids):
        if not runs:
            enqueue("test", cluster.pk, ids)
        runs.append(ids)

    call(body)
    run_due_tasks()

    assert runs == [[1], [1]]


def test_a_message_that_comes_twice_is_done_once(call, cluster):
    runs = []
    call(runs.append)
    task_id = f"outbox-{OutboxEntry.objects.get().pk}"

    for _ in range(2):
        batched.apply((cluster.pk, [1]), task_id=task_id)

    assert runs == [[1]]


def test_a_long_list_of_ids_is_split_so_that_workers_can_share_it(call):
    call(print, range(10_500))

    assert [len(entry.ids) for entry in OutboxEntry.objects.order_by("pk")] == [5000, 5000, 500]


@pytest.mark.parametrize("error", [ValueError, PermanentError])
def test_an_entry_that_fails_in_a_batch_is_tried_again_alone(call, error):
    call(lambda ids: 2 in ids and raising(error("bad"))(ids), [1], [2], [3])

    for _ in range(TRIES):
        run_due_tasks()
        let_time_pass()

    assert list(OutboxEntry.objects.values_list("ids", "due_at")) == [([2], None)]


def test_an_entry_for_later_waits(cluster):
    enqueue("test", cluster.pk, [1], not_before=timezone.now() + timedelta(hours=1))

    assert (claim(), run_next()) == (None, False)


def test_a_claimed_entry_goes_to_another_worker_only_once_the_lease_has_run_out(call):
    call(print)
    first = claim()

    assert claim() is None
    let_time_pass()
    assert (first.renew(), claim()) == (True, None)
    let_time_pass()
    assert claim() is not None


@pytest.mark.parametrize("taken_over", [[1], [2]])
def test_a_worker_can_write_nothing_once_any_of_its_entries_was_taken_over(call, cluster, taken_over):
    call(print, [1], [2])
    slow = claim()
    let_time_pass()
    claim(ids=taken_over)

    with slow.held(), pytest.raises(ClaimLostError), atomic():
        Node.objects.create(cluster=cluster, name="gpu-01")
    assert not Node.objects.exists()


def test_runs_that_must_not_overlap_take_turns_and_one_run_serves_all_that_wait(call):
    runs = []
    call(runs.append, [1], task="test in turn")
    running = claim(in_turn)
    call(runs.append, [1], [2], [1], task="test in turn")

    run_due_tasks()
    assert runs == [[2]]
    running.finish()
    let_time_pass()
    run_due_tasks()
    assert runs == [[2], [1]]


def test_a_task_that_keeps_failing_backs_off_and_is_kept_with_its_cause_and_no_secret(call):
    call(raising(ValueError("cannot open https://me:hunter2secret@store/")))

    delays = []
    while run_next() and (due_at := OutboxEntry.objects.get().due_at):
        delays.append(round((due_at - timezone.now()) / timedelta(seconds=3)))
        let_time_pass()

    entry = OutboxEntry.objects.get()
    assert (delays, entry.tries, entry.error_is_temporary) == ([1, 2, 4], TRIES, False)
    assert entry.error == "ValueError: cannot open https://me:[masked]@store/"


def test_a_permanent_error_is_not_tried_again(call):
    call(raising(PermanentError("Mend the rules.")))

    run_due_tasks()

    assert list(OutboxEntry.objects.values_list("tries", "due_at", "error")) == [(1, None, "Mend the rules.")]


def test_a_task_that_kills_every_worker_is_given_up(call):
    runs = []
    call(runs.append)
    for _ in range(TRIES):
        claim()
        let_time_pass()

    run_due_tasks()

    assert runs == []
    assert "out of memory" in OutboxEntry.objects.get(due_at=None).error


def test_ctrl_c_hands_the_entry_back_without_using_up_a_try(call):
    call(raising(KeyboardInterrupt()))
    with pytest.raises(KeyboardInterrupt):
        run_due_tasks()

    again = claim()

    assert (again.tries, again.is_repeat) == (1, True)


def test_a_deadlock_uses_up_no_try(call):
    deadlock = OperationalError()
    deadlock.__cause__ = DeadlockDetected()
    call(raising(deadlock))

    for _ in range(TRIES + 1):
        assert run_next()

    assert list(OutboxEntry.objects.values_list("tries", "error")) == [(0, "")]


def test_a_task_that_this_release_does_not_know_is_left_alone(cluster):
    enqueue("from a later release", cluster.pk)

    run_due_tasks(Q())

    assert OutboxEntry.objects.get().tries == 0


def test_a_periodic_task_is_in_the_outbox_once_however_many_workers_run_beat_and_however_often_it_fails(cluster):
    bodies.append(raising(PermanentError("It failed.")))
    for _ in range(2):
        enqueue_periodic("test")
        enqueue_periodic("test")
        assert OutboxEntry.objects.get().due_at is not None
        run_due_tasks()
        assert OutboxEntry.objects.get().due_at is None


@pytest.mark.parametrize(("queue_length", "second_tick"), [(0, [[1], [4], [9]]), (5, [[2], [6]])])
def test_beat_sends_one_message_a_batch_and_sends_again_only_to_an_empty_queue(
    call, monkeypatch, queue_length, second_tick
):
    sent = []
    monkeypatch.setattr(beat, "_queue_length", lambda _queue: queue_length)
    monkeypatch.setattr(beat, "send", lambda entries: sent.append([entry.ids for entry in entries]) or True)
    call(print, [1], [2], [3], [4], [5], [6])
    call(print, [9], task="test in turn")

    assert (beat.send_due_entries(), beat.send_due_entries()) == (True, True)

    assert sent == [[[1], [4], [9]], second_tick]
