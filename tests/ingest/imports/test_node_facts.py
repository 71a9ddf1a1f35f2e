from datetime import UTC, datetime
from itertools import permutations

import pytest

from ingest.models import GpuLocation, Node, NodeState, ServicePeriod
from tests.ingest.node_files import gpu_report, sinfo


def day(number, hour=0):
    return datetime(2026, 3, number, hour, tzinfo=UTC)


def service_periods():
    return list(ServicePeriod.objects.order_by("node__name", "start").values_list("node__name", "start", "end", "gpus"))


@pytest.mark.parametrize("order", [1, -1])
def test_inventories_add_up_in_any_order(cluster, send, order):
    files = [
        {"nodes.csv": "node,gpus,in_service_from\ngpu-01,8,2026-03-01\n"},
        {"retired.csv": "node,rack,in_service_to\ngpu-01,r1,2026-03-09\n"},
    ]
    for file in files[::order] * 2:
        send(cluster, file)

    assert service_periods() == [("gpu-01", day(1), day(9), 8)]
    assert list(Node.objects.values_list("listed", "gpus", "rack", "retired_at")) == [(True, 8, "r1", day(9))]


def test_a_node_can_leave_service_and_return_with_more_gpus(cluster, send):
    rows = "gpu-01,4,2026-03-01,2026-03-05\ngpu-01,8,2026-03-09,\n"
    send(cluster, {"nodes.csv": "node,gpus,in_service_from,in_service_to\n" + rows})

    assert service_periods() == [("gpu-01", day(1), day(5), 4), ("gpu-01", day(9), None, 8)]


def test_an_inventory_sent_again_under_its_name_corrects_the_nodes_that_it_lists(cluster, send):
    send(cluster, {"nodes.csv": "node,gpus,in_service_from\ngpu-[01-02],8,2026-03-01\n"})
    send(cluster, {"nodes.csv": "node,gpus,in_service_from\ngpu-02,4,2026-03-02\n"})

    assert service_periods() == [("gpu-01", day(1), None, 8), ("gpu-02", day(2), None, 4)]


def test_a_list_of_the_nodes_that_are_down_is_no_inventory(cluster, send):
    send(
        cluster,
        {"down.txt": "REASON   USER  TIMESTAMP           NODELIST\nXid 79   root  2026-03-01T10:00:00 gpu-01\n"},
    )

    assert (service_periods(), NodeState.objects.get().reason) == ([], "Xid 79")


def test_snapshots_that_show_the_same_outage_share_a_row(cluster, send):
    for hour in (1, 2, 3):
        send(cluster, {"sinfo.txt": sinfo(day(1, hour), "down")})
    send(cluster, {"sinfo.txt": sinfo(day(1, 4), "idle")})

    assert list(NodeState.objects.values_list("first_reported_at", "end")) == [(day(1, 1), day(1, 4))]
    assert Node.objects.get().state == "IDLE"


@pytest.mark.parametrize("order", list(permutations(range(4)))[::3])
def test_snapshots_cover_the_same_hours_in_any_order(cluster, send, order):
    states = ["down", "idle", "down", "idle"]
    for hour in order:
        send(cluster, {"sinfo.txt": sinfo(day(1, hour), states[hour])})

    spans = list(NodeState.objects.order_by("first_reported_at").values_list("first_reported_at", "end"))
    assert spans == [(day(1, 0), day(1, 1)), (day(1, 2), day(1, 3))]


def test_a_table_sent_again_corrects_an_end_and_adds_nothing_twice(cluster, send):
    for end in ("2026-03-09", "2026-03-02", "2026-03-02"):
        send(cluster, {"outages.csv": f"node,start,end,reason\ngpu-01,2026-03-01,{end},Fan\n"})

    assert list(NodeState.objects.values_list("start", "end")) == [(day(1), day(2))]


def test_a_gpu_is_seen_from_its_first_report_to_its_last(cluster, send):
    for number in (5, 1, 3):
        send(cluster, {f"{number}/gpu-01/nvidia-smi.txt": gpu_report(day(number), "GPU-aa11")})

    seen = GpuLocation.objects.values_list("node__name", "uuid", "pci", "first_seen", "last_seen")
    assert list(seen) == [("gpu-01", "GPU-aa11", "0000:18:00", day(1), day(5))]


def test_a_node_whose_gpu_count_is_spoilt_stays_in_the_inventory_with_a_warning(cluster, send):
    upload = send(cluster, {"nodes.csv": "node,gpus\ngpu-01,\uff18\ngpu-02,#REF!\n"})

    assert [gpus for *_, gpus in service_periods()] == [8, None]
    assert "kept with no GPU count" in upload.files.get().warnings[0]
