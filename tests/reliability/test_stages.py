"""The stages that follow a verdict: runs, and then incidents."""

import pytest
from django.db import connection
from django.db.models import Q
from django.test.utils import CaptureQueriesContext

from ingest.models import Attempt
from ingest.outbox.claims import atomic
from ingest.outbox.entries import enqueue
from ingest.outbox.inline import run_due_tasks
from ingest.signals import ImportedChanges, send_changes
from reliability.models import Incident, LedgerEntry, Override, Rollup, Verdict
from reliability.review.overrides import OverrideInput, override
from reliability.runs import updates
from reliability.runs.updates import rebuild_runs
from reliability.verdicts import update_verdicts
from tests.ingest.sending import queue
from tests.reliability.figures.training import buckets, figures, first_attempt, record, together, worked_example
from tests.reliability.scenes import job

FOLLOWING_UP = Q(task__in=["reliability.tasks.update_runs", "reliability.tasks.group_attempts"])


def diagnose(cluster, files):
    queue(cluster, files)
    run_due_tasks(~FOLLOWING_UP)


def queries_of(action):
    """Without those that SQLite runs once for each of many rows."""
    with CaptureQueriesContext(connection) as queries:
        action()
    return [query["sql"] for query in queries if " times: " not in query["sql"]]


def test_a_rebuild_that_begins_while_runs_are_updated_counts_nothing_twice(send, cluster, monkeypatch):
    send(cluster, first_attempt())
    diagnose(cluster, worked_example())
    read_attempts = updates.read_attempts

    def interrupted(*arguments):
        monkeypatch.undo()
        reading = read_attempts(*arguments)
        rebuild_runs(cluster.pk)
        return reading

    monkeypatch.setattr(updates, "read_attempts", interrupted)
    run_due_tasks()

    assert buckets(cluster) == {"productive": 300, "checkpoint": 5, "lost_work": 60, "recovery": 35, "startup": 10}


def test_an_incident_keeps_its_title_when_it_turns_out_that_nothing_went_wrong(send, cluster):
    send(cluster, first_attempt())
    incident, attempt = Incident.objects.get(), Attempt.objects.get()
    Override.objects.create(cluster=cluster, attempt=attempt, sub_domain="none", cause="none")
    update_verdicts(cluster.pk, [attempt.pk])

    enqueue("reliability.tasks.update_runs", cluster.pk, [attempt.pk])
    run_due_tasks()

    assert Incident.objects.values_list("title", "retracted").get() == (incident.title, True)


def test_a_clean_attempt_is_judged_with_one_read_and_never_grouped(cluster):
    diagnose(cluster, record(1, 0, 60))
    attempt = Attempt.objects.get()
    Verdict.objects.all().delete()

    with atomic():
        queries = queries_of(lambda: send_changes(ImportedChanges(cluster.pk, attempt_ids=[attempt.pk])))

    assert len([sql for sql in queries if "reliability_" in sql and sql.startswith(("SELECT", "DELETE"))]) == 1
    run_due_tasks(Q(task="reliability.tasks.update_runs"))
    assert (Verdict.objects.get().sub_domain, cluster.outbox.count()) == ("none", 0)


@pytest.mark.parametrize(
    "files", [lambda n: job(n, 100, user=f"u{n}"), lambda n: first_attempt(n, "FAILED", user=f"u{n}")]
)
def test_following_up_many_failures_takes_no_more_queries_than_a_few(cluster, files):
    counts = []
    for numbers in (range(1, 3), range(3, 15)):
        diagnose(cluster, together(*map(files, numbers)))
        counts.append(len(queries_of(lambda: run_due_tasks(FOLLOWING_UP))))

    assert counts[0] == counts[1]
    assert (Incident.objects.live().count(), LedgerEntry.objects.count()) == (14, 14)
    assert figures(cluster).interruptions.unexplained == 14


def test_a_verdict_that_changes_while_its_run_is_being_read_is_the_one_that_counts(send, cluster, monkeypatch, rita):
    diagnose(cluster, first_attempt())
    read_attempts = updates.read_attempts

    def overtaken(*arguments):
        monkeypatch.undo()
        reading = read_attempts(*arguments)
        override(rita, Attempt.objects.get(), OverrideInput("storage"), "The file server was down.")
        run_due_tasks()
        return reading

    monkeypatch.setattr(updates, "read_attempts", overtaken)
    run_due_tasks()

    assert set(Rollup.objects.exclude(sub_domain="").values_list("sub_domain", flat=True)) == {"storage"}
