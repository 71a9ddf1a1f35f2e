from zoneinfo import ZoneInfo

import pytest

from ingest.readers.nodes import builder
from ingest.readers.results import FileKind
from tests.ingest.readers.examples import CONTROLLER_LOG
from tests.ingest.readers.given import read, symptoms, utc

DRAIN = ("update_node: node n1 reason set to: fan", "update_node: node n1 state set to DRAINED")
SILENT = "error: Nodes n1 not responding, setting DOWN"
RESUME = "update_node: node n1 state set to IDLE*"


def outages(*messages):
    """Logs one message an hour from midnight, and gives each outage's hours, state and reason."""
    log = "".join(f"[2026-03-02T{hour:02}:00:00.000] {message}\n" for hour, message in enumerate(messages))
    found = read(log, "slurmctld.log").outages
    return [(one.start and one.start.hour, one.end and one.end.hour, one.state, one.reason) for one in found]


def test_the_log_gives_outages_and_is_still_scanned():
    reading = read(CONTROLLER_LOG)

    assert [(one.node, one.start, one.end, one.reason, one.line) for one in reading.outages] == [
        ("gpu-01", utc("2026-02-27T14:45:21"), utc("2026-02-27T15:00"), "Not responding", 1),
        ("gpu-03", utc("2026-02-27T14:45:21"), None, "Not responding", 1),
        ("gpu-02", utc("2026-03-02T08:00"), None, "fan", 5),
    ]
    assert reading.kind is FileKind.SYSLOG
    assert "node.failed" in symptoms(reading)


@pytest.mark.parametrize(
    ("message", "state", "reason"),
    [
        ("drain_nodes: node n1 state set to DRAIN", "DRAIN", ""),
        ("error: Setting node n1 state to INVAL with reason:Low RealMemory", "INVALID_REG", "Low RealMemory"),
        ("validate_node_specs: Node n1 unexpectedly rebooted boot_time=2", "DOWN", "Node unexpectedly rebooted"),
        ("node n1 not resumed by ResumeTimeout(60) - marking down", "DOWN+POWERED_DOWN", "ResumeTimeout reached"),
    ],
)
def test_each_way_out_of_service_opens_an_outage(message, state, reason):
    assert outages(message, RESUME) == [(0, 1, state, reason)]


def test_a_failed_epilog_is_the_reason_for_the_drain_that_follows():
    epilog = "error: job_epilog_complete: JobId=4 epilog error on n1, draining the node"

    assert outages(epilog, "drain_nodes: node n1 state set to DRAIN") == [(1, None, "DRAIN", "Epilog error")]


def test_the_same_drain_again_is_the_same_outage():
    assert outages(*DRAIN, *DRAIN, RESUME) == [(1, 4, "DRAIN", "fan")]


def test_a_new_reason_begins_a_new_record():
    assert outages(SILENT, *DRAIN) == [(0, 2, "DOWN+NOT_RESPONDING", "Not responding"), (2, None, "DRAIN", "fan")]


def test_a_node_that_returns_by_itself_is_back_unless_it_was_drained():
    returned = "node_did_resp: node n1 returned to service"

    assert outages(SILENT, returned) == [(0, 1, "DOWN+NOT_RESPONDING", "Not responding")]
    assert outages(*DRAIN, SILENT, returned)[-1] == (3, None, "DRAIN", "fan")


def test_a_return_whose_start_is_in_an_earlier_log_has_only_an_end():
    assert outages(RESUME, RESUME) == [(None, 0, "", "")]


def test_words_inside_another_message_change_nothing():
    assert outages("JobId=4 Name=node n1 state set to DOWN") == []


def test_lines_are_found_and_counted_across_reads_and_without_a_last_newline():
    filler = "[2026-02-27T14:00:00.000] sched: Allocate JobId=4 NodeList=gpu-01\n" * 40_000

    assert [one.line for one in read(filler + CONTROLLER_LOG.rstrip()).outages] == [40_001, 40_001, 40_005]


def test_an_outage_through_the_repeated_hour_ends_after_it_starts():
    log = f"[2026-10-25T02:50:00.000] {SILENT}\n[2026-10-25T02:10:00.000] {RESUME}\n"

    (outage,) = read(log, zone=ZoneInfo("Europe/Berlin")).outages

    assert (outage.start, outage.end) == (utc("2026-10-25T00:50"), utc("2026-10-25T01:10"))


def test_in_the_journal_only_the_controller_is_believed():
    log = f"2026-03-02T09:00:00+0100 ctl slurmctld[7]: slurmctld: {SILENT}\n"
    log += f"2026-03-02T10:00:00+0100 ctl bob[9]: {RESUME}\n"

    assert [(one.start, one.end) for one in read(log).outages] == [(utc("2026-03-02T08:00"), None)]


def test_a_year_is_never_guessed():
    reading = read(f"Mar  2 09:00:00 ctl slurmctld[7]: {SILENT}\n")

    assert reading.outages == ()
    assert "have no year" in reading.warnings[0]


def test_a_log_with_too_many_changes_is_still_evidence(monkeypatch):
    monkeypatch.setattr(builder, "MAX_NODE_RECORDS", 1)

    reading = read(CONTROLLER_LOG)

    assert "node.failed" in symptoms(reading)
    assert reading.warnings[0].startswith("its node states were left out")
