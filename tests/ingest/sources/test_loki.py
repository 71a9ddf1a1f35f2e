import json

import pytest

from ingest.models import Feed, Stream
from ingest.store.segments import open_stream
from tests.ingest.sources.scene import FAULT, XID, answer, connect, coverage, record

AT = FAULT * 10**9


@pytest.fixture(autouse=True)
def source(cluster, service, clock):
    return connect(cluster, "loki", service.url)


def stored_lines():
    lines = []
    for stream in Stream.objects.filter(kind="syslog"):
        with open_stream(stream) as file:
            lines += [line.split(": ", 1)[1] for line in file.read().decode().splitlines()]
    return sorted(lines)


@pytest.mark.parametrize(
    "line", [XID, f"Mar  2 04:59:15 gpu-2 kernel: [9.123456] {XID}", json.dumps({"MESSAGE": XID, "PRIORITY": "4"})]
)
def test_a_fault_in_a_nodes_log_becomes_the_root(cluster, service, clock, line):
    service.streams = [
        ({"host": "gpu-1"}, [(AT, "all is well")]),
        ({"hostname": "gpu-2.example.com"}, [(AT, line)]),
        ({"host": "gpu-3"}, [(AT, XID)]),
    ]
    record(cluster)
    clock.run(seconds=5)

    assert (answer().sub_domain, answer().nodes, coverage("syslog").status) == ("hardware", ("gpu-2",), "present")
    assert answer().evidence[0].file.startswith("loki/gpu-2/")


def test_a_fault_that_a_user_logged_blames_no_node(cluster, service, clock):
    entry = {"MESSAGE": f"kernel: {XID}", "SYSLOG_IDENTIFIER": "kernel", "_TRANSPORT": "syslog", "_UID": "1000"}
    service.streams = [({"host": "gpu-1"}, [(AT, "all is well")]), ({"host": "gpu-2"}, [(AT, json.dumps(entry))])]
    record(cluster)
    clock.run(seconds=5)

    assert (answer().sub_domain, answer().suspect_nodes, coverage("syslog").status) == ("unattributed", (), "present")


def test_pods_logs_are_left_out_and_a_stream_with_two_host_labels_comes_once(cluster, service, clock):
    service.streams = [
        ({"host": "gpu-1", "instance": "gpu-1"}, [(AT, "once")]),
        ({"host": "gpu-1", "namespace": "ml"}, [(AT, "a pod")]),
    ]
    record(cluster)
    clock.run(seconds=5)

    assert stored_lines() == ["once"]


def test_paging_under_a_lower_limit_loses_and_repeats_nothing(cluster, service, clock):
    service.max_entries = 7
    entries = [(AT - i // 3 * 400_000_000, f"line {i:03}") for i in range(200)]  # three to an instant
    service.streams = [({"host": "gpu-1"}, entries[::2]), ({"host": "gpu-2"}, entries[1::2])]
    record(cluster)
    clock.run(minutes=5)

    assert stored_lines() == [text for _, text in entries]
    assert coverage("syslog").status == "present"


def test_an_instant_with_more_lines_than_a_page_ends_and_is_reported(cluster, service, clock):
    service.max_entries = 3
    service.streams = [({"host": "gpu-1"}, [(AT - 5, "before"), *((AT, f"storm {i}") for i in range(9))])]
    record(cluster)
    clock.run(seconds=5)

    assert "before" in stored_lines()
    assert "More lines share one instant" in Feed.objects.get().last_error
