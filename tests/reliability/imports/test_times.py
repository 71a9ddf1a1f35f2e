"""Missing years, the repeated hour, abbreviations and wrong clocks."""

from datetime import UTC, datetime, timedelta
from itertools import permutations

import pytest

from ingest.clusters import ensure_cluster
from reliability.models import NodeFault
from tests.attribution.job import diagnose_files
from tests.reliability.imports.given import (
    HEADER,
    XID,
    failures_and_goodput,
    figures,
    folder,
    one_by_one,
    row,
    verdicts,
)

ORDERS = pytest.mark.parametrize("order", [list, reversed])


def failures_by_year(cluster):
    return [figures(cluster, f"{year}-01-01", f"{year}-12-30")["failures"] for year in (2025, 2026)]


@ORDERS
@pytest.mark.parametrize("again", [False, True])
def test_a_syslog_without_years_does_not_fail_again_a_year_later(send, cluster, order, again):
    first, second = folder("syslog-next-year", 1), folder("syslog-next-year", 2)

    for files in order([first, second | {"messages": first["messages"]} if again else second]):
        send(cluster, files)

    assert (verdicts(cluster), failures_by_year(cluster)) == (["hardware", "none"], [1, 0])


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
def test_one_that_comes_alone_is_of_the_year_in_which_it_explains_a_failure(send, cluster, order):
    uploads = one_by_one(folder("syslog-next-year", 1), folder("syslog-next-year", 2))

    for at in order:
        send(cluster, uploads[at])

    assert (verdicts(cluster), failures_by_year(cluster)) == (["hardware", "none"], [1, 0])


def test_diagnose_gives_it_one_year_too():
    first, second = folder("syslog-next-year", 1), folder("syslog-next-year", 2)

    diagnoses = diagnose_files(first | {"next.txt": second["sacct.txt"]})

    assert [one.suspect_nodes for one in diagnoses] == [("g-01",), ()]


def chatter(first, days, host="g-01", every=timedelta(days=1), xids=()):
    times = [first + every * at for at in range(timedelta(days=days) // every)]
    lines = [*((time, "systemd[1]: Started a session.\n") for time in times), *((time, XID) for time in xids)]
    return "".join(f"{time:%b %e %H:%M:%S} {host} {text}" for time, text in sorted(lines))


def fourteen_months(every):
    """Each year has a fault, at a time of day at which the other year's job was running well."""
    records = row("2025-02-02T10:00:00", "2025-02-02T12:00:00", "NODE_FAIL")
    records += row("2025-02-20T10:00:00", "2025-02-20T12:00:30", job=8)
    records += row("2026-02-20T10:00:00", "2026-02-20T12:00:00", "NODE_FAIL", job=9)
    xids = [datetime(2025, 2, 2, 11, 58), datetime(2026, 2, 20, 11, 58)]
    return {"sacct.txt": HEADER + records, "messages": chatter(datetime(2025, 1, 10), 420, every=every, xids=xids)}


@pytest.mark.parametrize("sent", [lambda files: [files], one_by_one, lambda files: one_by_one(files)[::-1]])
def test_one_of_more_than_twelve_months_has_each_fault_in_its_own_year(send, cluster, sent):
    for files in sent(fourteen_months(timedelta(days=1))):
        send(cluster, files)

    assert verdicts(cluster) == ["hardware", "unattributed", "hardware"]
    assert {f"{fault.start:%F}" for fault in NodeFault.objects.all()} == {"2025-02-02", "2026-02-20"}


@pytest.mark.parametrize("every", [timedelta(days=60), timedelta(minutes=20)])
def test_diagnose_tells_those_years_apart_too(every):
    assert [one.suspect_nodes for one in diagnose_files(fourteen_months(every))] == [("g-01",), (), ("g-01",)]


@pytest.mark.parametrize("days", [30, 240, 350])
def test_the_logs_of_several_nodes_that_were_joined_are_of_the_same_year(send, cluster, days):
    logs = (chatter(datetime(2026, 1, 2), days, f"g-0{n}", xids=[datetime(2026, 1, 20, n)]) for n in (1, 2, 3))

    send(cluster, {"sacct.txt": HEADER + row("2026-01-20T00:00:00", "2026-01-20T01:01:00"), "messages": "".join(logs)})

    assert {f"{fault.start:%F}" for fault in NodeFault.objects.all()} == {"2026-01-20"}


def test_one_that_spans_new_year_has_both_years(send, cluster):
    records = row("2024-12-31T22:00:00", "2024-12-31T23:51:00") + row(
        "2025-01-02T01:00:00", "2025-01-02T02:01:00", job=8
    )

    send(cluster, {"sacct.txt": HEADER + records, "messages": f"Dec 31 23:50:00 g-01 {XID}Jan  2 02:00:00 g-02 {XID}"})

    assert verdicts(cluster) == ["hardware", "hardware"]
    assert sorted(fault.start.year for fault in NodeFault.objects.filter(attempt=None)) == [2024, 2025]


@pytest.mark.parametrize("sent", [lambda files: [files], one_by_one, lambda files: one_by_one(files)[::-1]])
def test_the_log_shows_that_a_job_ended_in_the_second_of_the_repeated_hours(send, db, sent):
    cluster = ensure_cluster("west", "America/Los_Angeles")

    for files in sent(folder("repeated-hour")):
        send(cluster, files)

    assert failures_and_goodput(cluster) == (1, 0.75)
    assert cluster.attempts.get(number=1).end == datetime(2026, 11, 1, 9, 25, tzinfo=UTC)
    assert {fault.start for fault in NodeFault.objects.all()} == {datetime(2026, 11, 1, 9, 15, 9, tzinfo=UTC)}


@pytest.mark.parametrize("written", ["2026-10-25T02:20:00+01:00", "2026-10-25T02:20:00+02:00", "Oct 25 02:20:00"])
def test_without_output_a_failure_in_the_repeated_hour_still_counts_once(send, db, written):
    cluster = ensure_cluster("eu", "Europe/Berlin")

    send(
        cluster,
        {
            "sacct.txt": HEADER + row("2026-10-24T22:00:00", "2026-10-25T02:25:00", "NODE_FAIL"),
            "messages": f"{written} g-01 {XID}",
        },
    )

    assert figures(cluster)["failures"] == 1


def test_a_record_with_offsets_settles_the_repeated_hour_for_one_without(send, db):
    cluster = ensure_cluster("eu", "Europe/Berlin")

    send(cluster, {"a.txt": HEADER + row("2026-10-25T02:10:00", "2026-10-25T05:00:00")})
    send(cluster, {"b.txt": HEADER + row("2026-10-25T02:10:00+01:00", "2026-10-25T05:00:00+01:00")})

    assert cluster.attempts.get().start == datetime(2026, 10, 25, 1, 10, tzinfo=UTC)


@pytest.mark.parametrize(
    "written",
    [
        "Mon 2026-03-02 20:58:00 JST",
        "Mon 2026-03-02 19:58:00 CST",
        "Mar  2 06:58:00 EST",
        "Mar  2 20:58:00",  # the node keeps another zone, and does not say so
        "Mar  2 03:58:00",
        "2026-03-02T12:03:00+00:00",  # its clock is minutes ahead
    ],
)
def test_a_node_with_another_clock_keeps_its_fault_and_that_counts_once(send, cluster, written):
    records = HEADER + row("2026-03-02T10:00:00", "2026-03-02T12:00:00", "NODE_FAIL")

    send(cluster, {"sacct.txt": records, "messages": f"{written} g-01 {XID}"})

    assert (cluster.attempts.get().diagnosis.answer.nodes, figures(cluster)["failures"]) == (("g-01",), 1)
    assert all(
        abs(fault.start - datetime(2026, 3, 2, 12, tzinfo=UTC)).seconds <= 180 for fault in NodeFault.objects.all()
    )


@pytest.mark.parametrize("time", ["15:20:00", "14:50:00"])
def test_a_fault_that_no_clock_would_bring_close_to_the_failure_is_not_blamed(send, cluster, time):
    records = HEADER + row("2026-03-02T10:00:00", "2026-03-02T12:00:00")

    send(cluster, {"sacct.txt": records, "messages": f"Mar  2 {time} g-01 {XID}"})

    assert verdicts(cluster) == ["unattributed"]


@pytest.mark.parametrize(
    ("zone", "written"),
    [
        ("UTC", "2026-03-02 11:00:00 CET"),
        ("UTC", "Mon Mar 2 02:00:00 PST 2026"),
        ("Asia/Shanghai", "2026-03-02 18:00:00 CST"),
    ],
)
def test_a_table_may_name_its_zone_by_an_abbreviation(send, db, zone, written):
    send(cluster := ensure_cluster("eu", zone), {"jobs.csv": f"job,state,end\n1,FAILED,{written}\n"})

    assert cluster.attempts.get().end == datetime(2026, 3, 2, 10, tzinfo=UTC)


def test_an_abbreviation_of_several_zones_is_not_guessed_in_a_table(send, cluster):
    upload = send(cluster, {"jobs.csv": "job,state,end\n1,FAILED,2026-03-02 18:00:00 CST\n"})

    assert "names several time zones" in upload.files.get().reason
