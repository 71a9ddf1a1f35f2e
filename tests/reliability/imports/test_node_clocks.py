"""A fault is not moved to a job by a guess at its node's clock, when something shows that the clock is right."""

import json
from datetime import UTC, datetime, timedelta
from itertools import permutations

import pytest
from django.utils import timezone

from ingest.feeds.intake import receive_lines
from ingest.outbox.inline import run_due_tasks
from tests.attribution.job import Job, diagnose_files
from tests.reliability.imports.given import HEADER, XID, row, verdicts

END = datetime(2026, 3, 2, 12, tzinfo=UTC)
MESSAGE = XID.removeprefix("kernel: ")


def at(seconds):
    return END + timedelta(seconds=seconds)


def record(job, start, end, state="FAILED", nodes="g-[01-02]"):
    return row(f"{at(start):%FT%T}", f"{at(end):%FT%T}", state, job=job, nodes=nodes)


def xids(*seconds):
    return "".join(f"{at(one).isoformat()} g-01 {XID}" for one in seconds)


FIRST = record(7, -7200, 0, "NODE_FAIL")


def blamed(records, log):
    return [one.job for one in diagnose_files({"sacct.txt": HEADER + records, "messages": log}) if one.nodes]


@pytest.fixture
def ship(cluster, monkeypatch):
    def ship(written, arrived, message=MESSAGE):
        monkeypatch.setattr(timezone, "now", lambda: at(arrived))
        line = {"host": "g-01", "timestamp": at(written).isoformat(), "_TRANSPORT": "kernel", "message": message}
        receive_lines(cluster, "vector", json.dumps(line).encode())
        monkeypatch.undo()
        run_due_tasks()

    return ship


def nodes_of_first(cluster):
    return cluster.attempts.get(job="7").diagnosis.answer.nodes


@pytest.mark.parametrize("seconds", [100, 200], ids=["within the usual skew", "by a guess"])
def test_a_fault_that_ended_the_next_attempt_is_that_attempts_alone(seconds):
    assert blamed(FIRST, xids(seconds)) == ["7"]
    assert blamed(FIRST + record(8, 15, seconds + 5), xids(seconds)) == ["8"]


def test_nor_are_its_repeats_after_that_attempt_moved():
    assert blamed(FIRST + record(8, 15, 205), xids(200) + xids(290).replace("79", "48")) == ["8"]


@pytest.mark.parametrize(
    "other",
    [record(8, 15, 205, "COMPLETED"), record(8, 15, 205, nodes="g-02"), record(8, 15, 7200), record(8, -900, 600)],
    ids=["completed", "on another node", "ran on for hours", "shared the node and ran on"],
)
def test_an_attempt_that_the_fault_did_not_end_says_nothing_of_the_clock(other):
    assert "7" in blamed(FIRST + other, xids(200))


def test_jobs_that_shared_the_node_and_ended_together_are_both_blamed_on_it():
    assert blamed(FIRST + record(8, -900, 0, "NODE_FAIL"), xids(200)) == ["7", "8"]


def test_a_hang_is_not_blamed_on_the_xid_that_ended_its_requeue():
    hung = Job().on("gpu-[1-2]").trains(until=20).times_out(at=21).ends("REQUEUED", at=21)
    later = Job(hung.time(21.2)).on("gpu-[1-2]").ends("FAILED", at=1.6)
    files = hung.syslog("gpu-2", xid=79, at=22.7).files()
    files["sacct.txt"] += later.record + "\n"

    assert [one.suspect_nodes for one in diagnose_files(files)] == [(), ("gpu-2",)]


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_the_service_agrees_in_any_order_of_arrival(send, cluster, order):
    uploads = [{"a.txt": HEADER + FIRST}, {"b.txt": HEADER + record(8, 15, 205)}, {"messages": xids(200)}]

    for place in order:
        send(cluster, uploads[place])

    assert (nodes_of_first(cluster), verdicts(cluster)[1]) == ((), "hardware")


@pytest.mark.parametrize(
    ("written", "arrived", "nodes"),
    [
        (100, 103, ()),
        (200, 212, ()),
        (10, 13, ("g-01",)),  # it is logged as the job ends
        (200, -2, ("g-01",)),  # it arrived before its own time, so the clock is ahead
        (300, 270, ()),  # the clock is ahead, but not by enough
        (200, 4000, ("g-01",)),  # it was held up, and proves nothing
    ],
)
def test_a_lines_arrival_bounds_its_nodes_clock(send, cluster, ship, written, arrived, nodes):
    send(cluster, {"a.txt": HEADER + FIRST})

    ship(written, arrived)

    assert nodes_of_first(cluster) == nodes


def test_a_later_line_that_proves_the_clock_takes_the_blame_back(send, cluster, ship):
    send(cluster, {"a.txt": HEADER + FIRST})
    ship(200, 4000)

    ship(4100, 4101, "eth0: renamed from veth1")

    assert nodes_of_first(cluster) == ()
