from datetime import UTC, datetime, timedelta

from django.utils import timezone

from ingest.models import Attempt, Node
from ingest.rules import current_rules
from reliability.nodes.gpus import gpus_of
from reliability.nodes.history import history_of
from reliability.nodes.status import fleet_map, machines, node_summaries
from reliability.review.overrides import OverrideInput, override
from reliability.search.lists import matching_nodes
from tests.ingest.node_files import gpu_report
from tests.reliability.outages.given import at, events, table
from tests.webapp.pages.evidence import lost_gpu, record, sacct, traceback
from tests.webapp.people import person

MARCH = datetime(2026, 3, 1, tzinfo=UTC)


def xid(hour, node="gpu-01", pci="18"):
    return f"{at(hour).isoformat()} {node} kernel: NVRM: Xid (PCI:0000:{pci}:00): 79, GPU has fallen off the bus.\n"


def history(name, start=MARCH):
    return history_of(Node.objects.get(name=name), start, start + timedelta(days=7), current_rules())


def parts(name):
    found = history(name)
    return [each.part for each in found.incidents], [job.part for job in found.jobs]


def test_the_node_whose_gpu_died_was_at_fault_and_its_peer_only_in_the_job(cluster, send):
    send(cluster, lost_gpu())

    assert (parts("gpu-02"), parts("gpu-01")) == ((["at_fault"], ["at_fault"]), (["in_job"], ["in_job"]))
    assert [(event.symptom, event.idle) for event in history("gpu-02").events] == [("xid.79", False)]


def test_an_override_moves_the_blame_at_once(cluster, send):
    send(cluster, {"sacct.txt": sacct(record()), "slurm-4242.out": traceback("KeyError: 1")})
    assert parts("gpu-01") == (["in_job"], ["in_job"])

    override(person(), Attempt.objects.get(), OverrideInput("hardware", nodes=["gpu-01"]), "It corrupts tensors.")

    assert (parts("gpu-01"), parts("gpu-02")) == ((["at_fault"], ["at_fault"]), (["in_job"], ["in_job"]))
    assert [(node.status, node.failures) for node in node_summaries(machines())] == [("suspect", 1), ("up", 0)]


def test_a_fault_while_idle_makes_a_node_suspect_until_it_has_been_out_for_repair(cluster, send):
    send(cluster, {"syslog/messages": xid(1) + xid(1.1)})
    assert [(event.count, event.idle) for event in history("gpu-01", at(0)).events] == [(2, True)]
    statuses = [node_summaries(machines())[0].status]
    for end in (None, 5):
        send(cluster, {"outages.csv": table((2, end, "Xid 79"))})
        statuses.append(node_summaries(machines())[0].status)

    assert (statuses, history("gpu-01", at(3)).hours_down) == (["suspect", "fault", "up"], 2)


def test_a_block_is_whole_with_a_node_asleep_or_retired_but_not_with_one_down(cluster, send):
    gone = f"{timezone.now() - timedelta(days=1):%Y-%m-%d}"
    files = {
        "nodes.csv": f"node,gpus,rack,in_service_to\ngpu-[1-5],4,r1,\ngpu-6,4,r1,{gone}\ngpu-10,4,r2,\n",
        "topology.conf": "BlockName=b1 Nodes=gpu-[1-2]\nBlockName=b2 Nodes=gpu-[3-4]\nBlockName=b3 Nodes=gpu-[5-6]\n",
        "down.txt": events((1, None, "DOWN", "Fan"), node="gpu-1"),
        "asleep.txt": events((1, None, "IDLE~", ""), node="gpu-3"),
    }
    send(cluster, files)

    fleet = fleet_map(node_summaries(machines()))

    assert (fleet.whole, fleet.total, fleet.gpus_in_whole, fleet.usable_gpus, fleet.gpus) == (2, 3, 12, 20, 24)
    assert [(group.name, group.whole) for group in fleet.groups] == [
        *(("b1", False), ("b2", True), ("b3", True), ("gpu-10", True))
    ]


def test_a_gpu_is_followed_into_another_node_with_its_faults(cluster, send):
    files = {
        "1/gpu-01/nvidia-smi.txt": gpu_report(at(0), "GPU-aa11", "1650001"),
        "syslog/messages": xid(5),
        "2/gpu-01/nvidia-smi.txt": gpu_report(at(30), "GPU-bb22"),
        "3/gpu-02/nvidia-smi.txt": gpu_report(at(90), "GPU-aa11", pci="3b"),
    }
    send(cluster, files)

    new, old = gpus_of(Node.objects.get(name="gpu-01"))
    (moved,) = gpus_of(Node.objects.get(name="gpu-02"))

    assert [(gpu.uuid, gpu.gone, len(gpu.incidents)) for gpu in (new, old, moved)] == [
        *(("GPU-bb22", False, 0), ("GPU-aa11", True, 1), ("GPU-aa11", False, 0))
    ]
    assert [(stay.node, stay.incidents) for stay in moved.elsewhere] == [("gpu-01", old.incidents)]
    assert [node.name for node in matching_nodes(node_summaries(machines()), "aa11")] == ["gpu-01", "gpu-02"]
