"""News piles up, and is followed up together."""

import pytest
from django.db import connection
from django.db.models import Q
from django.test.utils import CaptureQueriesContext

from ingest.models import Attempt
from ingest.signals import News, announce
from ingest.work.queueing import writing
from ingest.work.running import drain
from reliability import pending
from reliability.grouping.requests import REGROUP
from reliability.models import Incident, LedgerEntry, Override, Pending, Verdict
from reliability.pending import Task, add_pending, pending_batches
from reliability.tally import work
from reliability.tally.requests import TALLY, request_rebuild
from reliability.verdicts import renew_verdicts
from tests.ingest.sending import queue
from tests.reliability.figures.training import buckets, figures, first_attempt, record, together, worked_example
from tests.reliability.scenes import job

FOLLOWING_UP = Q(kind__in=(REGROUP, TALLY))


def diagnose(cluster, files):
    queue(cluster, files)
    drain(~FOLLOWING_UP)


def queries_of(action):
    """Without those that SQLite runs once for each of many rows."""
    with CaptureQueriesContext(connection) as queries:
        action()
    return [query["sql"] for query in queries if " times: " not in query["sql"]]


def test_each_id_is_given_once_and_stays_until_it_is_struck_off(cluster, monkeypatch):
    monkeypatch.setattr(pending, "IDS_A_ROW", 2)
    for ids in ([1, 2, 3], [2, 3, 4], [1]):
        add_pending(cluster.pk, Task.GROUP_NODES, ids)

    first, second = pending_batches(cluster.pk, Task.GROUP_NODES, 3)
    first.strike_off()

    assert (first.ids, second.ids) == ([1, 2, 3], [4])
    assert [batch.ids for batch in pending_batches(cluster.pk, Task.GROUP_NODES, 9)] == [[2, 3, 4, 1]]


def test_a_pile_is_read_to_its_end_but_news_that_keeps_coming_is_left(cluster, monkeypatch):
    monkeypatch.setattr(pending, "ROWS_AT_ONCE", 3)
    for node in range(4):
        add_pending(cluster.pk, Task.GROUP_NODES, [node])

    taken = []
    for batch in pending_batches(cluster.pk, Task.GROUP_NODES, 9):
        taken += batch.ids
        batch.strike_off()
        add_pending(cluster.pk, Task.GROUP_NODES, [max(batch.ids) + 10])

    assert (taken, Pending.objects.get().ids) == ([0, 1, 2, 3, 12], [22])


def test_a_rebuild_that_begins_during_a_tally_counts_nothing_twice(send, cluster, monkeypatch):
    send(cluster, first_attempt())
    diagnose(cluster, worked_example())
    posting_of = work.posting_of

    def interrupted(*arguments):
        monkeypatch.undo()
        posting = posting_of(*arguments)
        request_rebuild(cluster.pk)
        return posting

    monkeypatch.setattr(work, "posting_of", interrupted)
    drain()

    assert buckets(cluster) == {"productive": 300, "checkpoint": 5, "lost_work": 60, "recovery": 35, "startup": 10}


def test_an_incident_keeps_its_title_when_the_tally_is_first_to_see_that_nothing_went_wrong(send, cluster):
    send(cluster, first_attempt())
    incident, attempt = Incident.objects.get(), Attempt.objects.get()
    Override.objects.create(cluster=cluster, attempt=attempt, sub_domain="none", cause="none")
    renew_verdicts(cluster.pk, [attempt.pk])

    drain(Q(kind=TALLY))
    drain()

    assert Incident.objects.values_list("title", "retracted").get() == (incident.title, True)


def test_a_clean_attempt_is_judged_with_one_read_and_never_grouped(cluster):
    diagnose(cluster, record(1, 0, 60))
    attempt = Attempt.objects.get()
    Verdict.objects.all().delete()

    with writing(cluster.pk):
        queries = queries_of(lambda: announce(News(cluster.pk, attempt_ids=[attempt.pk])))

    assert len([sql for sql in queries if "reliability_" in sql and sql.startswith(("SELECT", "DELETE"))]) == 1
    assert (Verdict.objects.get().sub_domain, cluster.work.filter(kind=REGROUP).exists()) == ("none", False)


@pytest.mark.parametrize(
    "files", [lambda n: job(n, 100, user=f"u{n}"), lambda n: first_attempt(n, "FAILED", user=f"u{n}")]
)
def test_following_up_many_failures_takes_no_more_queries_than_a_few(cluster, files):
    counts = []
    for numbers in (range(1, 3), range(3, 15)):
        diagnose(cluster, together(*map(files, numbers)))
        counts.append(len(queries_of(lambda: drain(FOLLOWING_UP))))

    assert counts[0] == counts[1]
    assert (Incident.objects.live().count(), LedgerEntry.objects.count()) == (14, 14)
    assert figures(cluster).interruptions.unexplained == 14
