"""Which node, rank or shared part is to blame."""

import pytest

from attribution.extract.log_lines import JobLogLine, parse_job_line
from tests.attribution.job import cited

RETRY = "WARN NET/IB: Got completion from peer {}<58347> with status=12 opcode=129 len=0 vendor err 129 (Recv)"


def test_xid_on_a_node_outside_the_allocation_is_not_blamed(job):
    job.on("gpu-[1-4]").trains(until=58).prints(rank=5, error="KeyError: 'position_ids'")
    job.syslog("gpu-7", xid=79, at=58.5)

    diagnosis = job.diagnose()

    assert (diagnosis.sub_domain, diagnosis.nodes, diagnosis.suspect_nodes) == ("application", ("gpu-3",), ())
    assert "gpu-7" in diagnosis.notes[0]


def test_a_pci_address_in_the_kernel_log_names_the_rank(job):
    job.on("gpu-[1-4]").trains(until=48).times_out(at=59).syslog("gpu-3", xid=48, gpu=0, at=48.5)

    assert job.diagnose().ranks == (4,)


def test_a_nodes_other_names_are_the_node(job):
    job.on("gpu-[1-4]").trains(until=48).times_out(at=59).syslog("GPU-3.hpc.example.org", xid=79, at=48.5)

    assert job.diagnose().nodes == ("gpu-3",)


def test_a_rank_that_nothing_places_gets_no_node(job):
    job.on("gpu-[1-4]", announced=False).prints(rank=5, error="KeyError: 'x'")

    assert (job.diagnose().ranks, job.diagnose().nodes) == ((5,), ())


@pytest.mark.parametrize(
    ("line", "speaker"),
    [
        (" 3: [rank27]: KeyError: 'x'", JobLogLine(None, 27, 3, None, None)),
        ("[default3]:[rank27]: KeyError: 'x'", JobLogLine(None, 27, None, 3, None)),
        ("[rank3]:KeyError: 'x'", JobLogLine(None, None, None, 3, None)),
        ("gpu-2:410:413 [5] NCCL WARN Cuda failure", JobLogLine("gpu-2", None, None, None, 410)),
        ("[1,12]<stderr>:KeyError: 'x'", JobLogLine(None, 12, None, None, None)),
        ("[PG ID 4 PG GUID 9 Rank 1] [Rank 1] timeout", JobLogLine(None, None, None, None, None)),
        ("(RayTrainWorker pid=77, ip=10.0.0.3) KeyError: 'x'", JobLogLine("10.0.0.3", None, None, None, 77)),
    ],
)
def test_global_rank_local_rank_task_and_device_are_told_apart(line, speaker):
    assert parse_job_line(line) == speaker


def test_the_node_at_one_end_of_every_failed_transfer_is_the_suspect(job):
    job.on("gpu-[1-5]").trains(until=58)
    for rank in (0, 2, 8):
        job.nccl(rank, RETRY.format(job.address(6)))

    diagnosis = job.diagnose()

    assert (diagnosis.sub_domain, diagnosis.nodes) == ("network", ("gpu-4",))


def test_one_failed_transfer_makes_neither_end_a_suspect(job):
    job.on("gpu-[1-5]").trains(until=58).nccl(0, RETRY.format(job.address(6)))

    assert (job.diagnose().sub_domain, job.diagnose().suspect_nodes) == ("network", ())


def test_the_same_error_on_every_rank_has_no_place(job):
    job.on("gpu-[1-4]")
    for rank in job.ranks:
        job.prints(rank=rank, error="ModuleNotFoundError: No module named 'flash_attn'")

    diagnosis = job.diagnose()

    assert (diagnosis.sub_domain, diagnosis.nodes, diagnosis.ranks) == ("application", (), ())


def test_a_fault_on_every_tray_of_a_block_is_the_blocks(job):
    job.on("gpu-[1-8]").trains(until=48).times_out(at=59)
    job.writes("BlockName=a Nodes=gpu-[1-4]", "BlockName=b Nodes=gpu-[5-8]", file="topology.conf")
    for node in job.nodes[4:]:
        job.syslog(node, xid=149, at=48.5)

    diagnosis = job.diagnose()

    assert (diagnosis.component, diagnosis.nodes, diagnosis.suspect_nodes) == ("b", (), ())


def test_a_server_that_many_clients_lose_is_to_blame(job):
    job.on("gpu-[1-4]").trains(until=48).times_out(at=59)
    for node in job.nodes[:3]:
        job.syslog(node, "nfs: server filer2 not responding, still trying", at=49)

    diagnosis = job.diagnose()

    assert (diagnosis.sub_domain, diagnosis.component, diagnosis.suspect_nodes) == ("storage", "filer2", ())


def test_a_job_spread_over_more_blocks_than_it_needs_gets_a_note(job):
    job.on("gpu-[4-5]").trains(until=58).ends("COMPLETED", at=60, code="0:0")
    job.writes("BlockName=a Nodes=gpu-[1-4]", "BlockName=b Nodes=gpu-[5-8]", file="topology.conf")

    assert "2 NVLink blocks where 1 would hold it" in job.diagnose().notes[0]


def test_a_memory_fault_that_the_jobs_own_kernel_caused_makes_no_suspect(job):
    job.on("gpu-[1-2]").trains(until=58).syslog("gpu-2", xid=31, at=58.5)
    job.prints(rank=3, error="RuntimeError: CUDA error: an illegal memory access was encountered")

    diagnosis = job.diagnose()

    assert (diagnosis.sub_domain, diagnosis.suspect_nodes) == ("application", ())


def test_a_cuda_error_is_explained_by_a_fault_of_its_own_gpu(job):
    job.on("gpu-[1-2]").trains(until=58).syslog("gpu-2", xid=48, at=58.5)
    job.prints(rank=3, error="RuntimeError: CUDA error: an illegal memory access was encountered")

    diagnosis = job.diagnose()

    assert (diagnosis.sub_domain, diagnosis.suspect_nodes) == ("hardware", ("gpu-2",))
    assert cited(diagnosis, "xid.48").role == "root"
