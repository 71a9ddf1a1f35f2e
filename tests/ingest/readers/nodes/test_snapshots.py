"""sinfo, and scontrol's nodes and reservations."""

import json

import pytest

from ingest.readers.nodes.records import OutageOrigin
from ingest.readers.results import FileKind
from tests.ingest.readers.examples import JOB_OUTPUT, RESERVATIONS, SCONTROL_NODE, SINFO_REASONS, SLURM_NODE
from tests.ingest.readers.given import read, refusal, utc

BROKE, DRAINED = utc("2026-02-27T14:45:21"), utc("2026-03-02T08:00")


def test_sinfo_gives_an_open_outage_for_each_node_with_a_reason():
    reading = read(SINFO_REASONS)

    assert [(one.node, one.start, one.state, one.reason, one.reason_cut, one.who) for one in reading.outages] == [
        ("gpu-01", BROKE, "DOWN+NOT_RESPONDING", "Not responding", False, "slurm"),
        ("gpu-03", BROKE, "DOWN+NOT_RESPONDING", "Not responding", False, "slurm"),
        ("gpu-02", DRAINED, "DRAINING", "NHC: the mount is go", True, "root"),
    ]
    assert {(one.origin, one.end) for one in reading.outages} == {(OutageOrigin.SNAPSHOT, None)}
    assert reading.taken_at == utc("2026-03-02T09:00")


@pytest.mark.parametrize(
    "text",
    [
        "REASON               USER      TIMESTAMP           NODELIST\n"
        "a b|c is twenty long root      2026-03-02T08:00:00 gpu-02\n",
        "REASON              USER                TIMESTAMP           NODELIST\n"
        "a b|c is twenty longroot                2026-03-02T08:00:00 gpu-02\n",
        "NODELIST|TIMESTAMP|REASON|USER\ngpu-02|2026-03-02T08:00:00|a b|c is twenty long|root|\n",
        "NODELIST USER TIMESTAMP REASON\r\n" + "gpu-02 root 2026-03-02T08:00:00 a b|c is twenty long\r\n" * 2,
    ],
    ids=["-R", "--Format", "delimited", "once for each partition"],
)
def test_the_columns_of_sinfo_may_come_in_any_order_and_layout(text):
    (outage,) = read(text).outages

    assert (outage.node, outage.start, outage.reason, outage.who) == ("gpu-02", DRAINED, "a b|c is twenty long", "root")


def test_only_nodes_that_cannot_take_work_have_an_outage():
    states = ["idle", "mix-", "alloc*", "plnd", "idle~", "drained", "maint", "inval"]
    rows = "".join(f"n{number}  1  train* {state:>11} gpu:8 none\n" for number, state in enumerate(states))

    reading = read("NODELIST NODES PARTITION STATE GRES REASON\n" + rows)

    assert [(one.state, one.start, one.reason) for one in reading.outages] == [
        (state, None, "") for state in ("IDLE+POWERED_DOWN", "DRAIN", "MAINTENANCE", "INVALID_REG")
    ]
    assert [node.gpus for node in reading.nodes] == [8] * len(states)


def test_a_list_pasted_from_a_web_page_reads_the_same():
    assert read(SINFO_REASONS.replace(" ", "\xa0")) == read(SINFO_REASONS)


def test_a_header_alone_says_that_no_node_is_out():
    reading = read("REASON               USER      TIMESTAMP           NODELIST\n")

    assert (reading.kind, reading.outages) == (FileKind.NODE_STATES, ())


@pytest.mark.parametrize(
    "text",
    [
        SCONTROL_NODE,
        SCONTROL_NODE.replace("\n", "\r\n"),
        " ".join(SCONTROL_NODE.split()) + "\n",
        SCONTROL_NODE.replace(" [ticket 7]", "") + "          [ticket 7]\n",
        json.dumps({"nodes": [SLURM_NODE]}),
        json.dumps({"nodes": [SLURM_NODE | {"state": "idle", "state_flags": ["DRAIN"]}]}),
    ],
    ids=["lines", "CRLF", "-o", "a reason of two lines", "JSON", "older JSON"],
)
def test_scontrol_gives_the_node_and_its_whole_reason(text):
    reading = read(text)

    assert [(node.node, node.gpus, node.aliases) for node in reading.nodes] == [("gpu-02", 8, ("10.0.0.2",))]
    assert [(one.start, one.state, one.reason, one.who) for one in reading.outages] == [
        (DRAINED, "IDLE+DRAIN", "saw State=bad [ticket 7]", "root")
    ]


def test_a_reason_left_on_a_working_node_is_no_outage():
    assert read(SCONTROL_NODE.replace("IDLE+DRAIN", "MIXED")).outages == ()


def test_half_a_state_is_not_believed():
    assert "node 'gpu-02' is cut off" in refusal(SCONTROL_NODE.partition("+DRAIN")[0])


def test_only_a_reservation_for_maintenance_is_a_planned_outage():
    reading = read(RESERVATIONS)

    assert [(one.node, one.start, one.end, one.reason, one.planned, one.origin) for one in reading.outages] == [
        (node, DRAINED, utc("2026-03-02T18:00"), "March upgrade", True, OutageOrigin.RESERVATION)
        for node in ("gpu-01", "gpu-02")
    ]
    assert reading.warnings == ("line 5: reservation 'course' is not for the maintenance of nodes.",)


@pytest.mark.parametrize("listing", [SINFO_REASONS, SCONTROL_NODE, RESERVATIONS], ids=["sinfo", "node", "reservation"])
@pytest.mark.parametrize("output", [JOB_OUTPUT, "step 1 of 9 took 3 s\n" * 5], ids=["failing", "healthy"])
def test_a_job_that_prints_such_a_list_first_is_still_job_output(listing, output):
    assert read(listing + output).kind is FileKind.JOB_OUTPUT
