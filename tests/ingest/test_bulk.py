from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import pytest
from django.db import IntegrityError

from ingest.bulk import add_to_rows, insert_rows, new_ids, update_rows
from ingest.models import Attempt, Cluster, Job, Node

pytestmark = pytest.mark.django_db

AWKWARD = "tab\t line\n back\\slash \\N 'quote' \"twice\" 100%s {é}"
MOMENT = datetime(2026, 7, 1, 12, 0, 0, 250, ZoneInfo("Europe/Berlin"))


@pytest.fixture(autouse=True, params=[1, 10**6], ids=["copied", "inserted"])
def _either_way(request, monkeypatch):
    monkeypatch.setattr("ingest.bulk.MIN_ROWS_TO_COPY", request.param)


@pytest.fixture
def job():
    return Job.objects.create(cluster=Cluster.objects.create(name="bulk"), scheduler_id=AWKWARD)


def test_inserted_rows_read_back_as_given_with_the_other_fields_at_their_defaults(job):
    columns = ["cluster", "parent_job_id", "job", "when", "first_day", "record_json", "gpus"]
    row = (job.cluster_id, job.pk, AWKWARD, MOMENT, date(2026, 7, 1), {"name": AWKWARD}, None)

    insert_rows(Attempt, columns, [row])

    assert Attempt.objects.values_list(*columns).get() == row
    assert Attempt.objects.values_list("number", "outcome", "user").get(when=MOMENT) == (1, "unknown", "")


def test_an_update_changes_only_the_rows_and_columns_named(job):
    one, other = (Attempt.objects.create(cluster=job.cluster, parent_job=job, when=MOMENT, gpus=8) for _ in "ab")
    columns = ["name", "end", "last_day", "record_json", "gpus", "provisional", "outcome"]
    values = (AWKWARD, MOMENT, date(2026, 7, 1), {"name": [AWKWARD]}, None, True, "failed")

    update_rows(Attempt, columns, [(one.pk, *values)])
    update_rows(Job, ["records"], [(job.pk, b"\x00\xff\\" * 40)])

    assert Attempt.objects.values_list(*columns).get(end=MOMENT) == values
    assert Attempt.objects.get(pk=other.pk).gpus == 8
    assert bytes(Job.objects.get().records) == b"\x00\xff\\" * 40


def test_amounts_are_added_to_the_row_that_is_there(job):
    node = Node.objects.create(cluster=job.cluster, name=AWKWARD, stem="old", gpus=8)
    others = ["stem", "listed", "rack", "state", "evidence_version"]
    rows = [(job.cluster_id, name, "new", True, "", "", 0, -3) for name in (AWKWARD, "other")]

    add_to_rows(Node, ["cluster", "name"], others, ["gpus"], rows)

    assert list(Node.objects.order_by("pk").values_list("name", "stem", "gpus")) == [
        (node.name, "old", 5),
        ("other", "new", -3),
    ]


def test_times_come_back_in_utc_to_the_microsecond(job):
    times = [MOMENT, datetime(9000, 1, 1, tzinfo=UTC), datetime(1, 1, 2, 0, 0, 0, 100_000, UTC)]
    insert_rows(Attempt, ["cluster", "parent_job", "when"], [(job.cluster_id, job.pk, time) for time in times])

    read = list(Attempt.objects.order_by("pk").values_list("when", flat=True))

    assert (read, {time.tzinfo for time in read}) == (times, {UTC})


def test_reserved_ids_are_given_to_no_other_row(job):
    first, second = new_ids(Job, 2), new_ids(Job, 3)
    later = Job.objects.create(cluster=job.cluster, scheduler_id="2")

    assert len({job.pk, *first, *second, later.pk}) == 7


def test_a_refused_row_raises_djangos_own_error(job):
    with pytest.raises(IntegrityError):
        insert_rows(Job, ["cluster", "scheduler_id"], [(job.cluster_id, AWKWARD)])


def test_among_takes_more_values_than_a_statement_takes_parameters(job):
    assert Job.objects.get(pk__among=range(job.pk, job.pk + 300_000)) == job
    assert Job.objects.get(cluster__among={job.cluster_id}, scheduler_id__among=["1", AWKWARD]) == job
    assert not Job.objects.filter(scheduler_id__among=[]).exists()
    assert Job.objects.exclude(scheduler_id__among=[]).exists()
