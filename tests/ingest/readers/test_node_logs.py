"""Anyone can log under the kernel's name, but nobody chooses a line's transport or user id."""

import pytest

from ingest.readers.node_logs import parse_log_entry
from tests.attribution.job import Job

XID = "NVRM: Xid (PCI:0000:4c:00): 79, GPU has fallen off the bus."
ENTRY = {"host": "gpu-1", "message": XID, "timestamp": "2026-03-02T10:59:30Z"}


@pytest.mark.parametrize(
    ("fields", "suspects"),
    [
        ({"_TRANSPORT": "kernel", "SYSLOG_IDENTIFIER": "kernel"}, ("gpu-1",)),
        ({"facility": "kern", "appname": "kernel"}, ("gpu-1",)),
        ({"_TRANSPORT": "syslog", "_UID": "1000", "SYSLOG_IDENTIFIER": "kernel"}, ()),
        ({"_TRANSPORT": "syslog", "_UID": "1000", "SYSLOG_IDENTIFIER": "NVRM"}, ()),
        ({"_TRANSPORT": "stdout", "_UID": "0"}, ()),
        ({"facility": "user", "appname": "kernel"}, ()),
    ],
)
def test_a_shipped_xid_counts_only_if_the_kernel_logged_it(fields, suspects):
    line = parse_log_entry(ENTRY | fields).as_syslog().decode().rstrip()

    diagnosis = Job().on("gpu-[1-2]").trains(until=59).writes(line, file="syslog/gpu-1.log").diagnose()

    assert diagnosis.suspect_nodes == suspects


def test_a_daemon_that_runs_as_its_own_user_keeps_its_name():
    daemon = ENTRY | {"_TRANSPORT": "syslog", "_UID": "64030", "SYSLOG_IDENTIFIER": "slurmctld"}

    assert parse_log_entry(daemon | {"_SYSTEMD_UNIT": "slurmctld.service"}).tag == "slurmctld"
    assert parse_log_entry(daemon | {"_SYSTEMD_UNIT": "session-4.scope"}).tag == "user"
