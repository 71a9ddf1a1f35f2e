from datetime import timedelta

import pytest
from django.utils import timezone

from attribution.hostlist import fold_hosts
from tests.ingest.node_files import sinfo
from tests.reliability.drains.test_actions import XID
from tests.reliability.fleet.scenes import good_jobs, hangs
from tests.webapp.people import signed_in, with_token

INVENTORY = {"nodes.csv": "node,gpus\ngpu-[01-12],4\nlogin1,0\n"}
BLOCKS = {"topology.conf": "".join(f"BlockName=b{n} Nodes=gpu-[{4 * n - 3:02}-{4 * n:02}]\n" for n in (1, 2, 3))}


def ago(**time):
    return (timezone.now() - timedelta(**time)).replace(microsecond=0)


def faulty(node):
    return {f"syslog/{node}.log": f"{ago(hours=1).isoformat()} {node} {XID}"}


def running(nodes, start, end=""):
    return {
        "jobs.csv": f'job_id,state,start,end,nodes\n7,{"COMPLETED" if end else "RUNNING"},{start},{end},"{nodes}"\n'
    }


@pytest.fixture
def place(cluster):
    client = with_token("viewer")
    return lambda query: client.get(f"/api/v1/clusters/alpha/placement/?nodes={query}")


def test_a_job_gets_the_healthy_nodes_of_the_block_that_fits_best(cluster, send, place):
    send(cluster, INVENTORY | BLOCKS | faulty("gpu-06"))

    small, large, too_large = place(2).json(), place(8).json(), place(12)

    assert (small["nodes"], small["spares"], small["segment"]) == (["gpu-05", "gpu-07"], ["gpu-08"], None)
    assert small["sbatch"] == ["--nodes=2", "--nodelist=gpu-[05,07]"]
    assert "That keeps 2 NVLink blocks entirely free for larger jobs." in small["reason"]
    assert large["hostlist"] == "gpu-[01-04,09-12]"
    assert large["sbatch_any"] == ["--nodes=8", "--exclude=gpu-06", "--segment=4"]
    assert place(7).json()["segment"] is None
    assert too_large.status_code == 409
    assert "only 11 of the 12" in too_large.json()["detail"]
    assert "--nodelist=gpu-[05,07]" in signed_in("viewer").get("/nodes/placement/?nodes=2").text
    assert "only 11 of the 12" in signed_in("viewer").get("/nodes/placement/?nodes=12").text


@pytest.mark.parametrize(
    ("files", "grouped_by", "hostlist"),
    [
        (INVENTORY, None, "gpu-[01-05,07]"),
        ({"nodes.csv": "node,gpus,rack\ngpu-[01-06],4,r1\ngpu-[07-12],4,r2\n"}, "rack", "gpu-[07-12]"),
        (
            {"t.conf": "SwitchName=a Nodes=gpu-[01-06]\nSwitchName=b Nodes=gpu-[07-12]\nSwitchName=top Switches=a,b\n"},
            "switch",
            "gpu-[07-12]",
        ),
        (INVENTORY | {"t.conf": "BlockName=b1 Nodes=gpu-[09-12]\n"}, "block", "gpu-[01-02,09-12]"),
    ],
)
def test_what_is_known_of_the_layout_is_used(cluster, send, place, files, grouped_by, hostlist):
    send(cluster, files | faulty("gpu-06"))

    answer = place(6).json()

    assert (answer["grouped_by"], answer["hostlist"], answer["segment"]) == (grouped_by, hostlist, None)


def test_idle_nodes_come_first_and_busy_ones_never_cause_a_refusal(cluster, send, place):
    send(cluster, INVENTORY | BLOCKS | {"sinfo.txt": sinfo(ago(minutes=2), "allocated", "gpu-[01-02,05-06,09-11]")})

    now, later, everything = place(4).json(), place("4&wait=true").json(), place(12).json()

    assert (now["hostlist"], now["busy"]) == ("gpu-[03-04,07-08]", [])
    assert "it fits in 1 NVLink block" in now["reason"]
    assert (len(later["groups"]), len(later["busy"])) == (1, 2)
    assert fold_hosts(everything["busy"]) == "gpu-[01-02,05-06,09-11]"
    limited = signed_in("viewer", slurm_users=["ann"]).get("/api/v1/clusters/alpha/placement/?nodes=12").json()
    assert (limited["busy"], "busy" in limited["reason"]) == ([], False)


@pytest.mark.parametrize(
    ("state", "seen", "job", "is_busy"),
    [
        ("allocated", 90, None, False),
        ("idle", 10, (5,), True),
        ("idle", 5, (10,), False),
        ("allocated", 10, (20, 5), False),
    ],
)
def test_the_newest_word_on_a_node_says_whether_it_is_busy(cluster, send, place, state, seen, job, is_busy):
    records = running("gpu-01", *(ago(minutes=time).isoformat() for time in job)) if job else {}
    send(cluster, INVENTORY | records | {"sinfo.txt": sinfo(ago(minutes=seen), state)})

    assert place(1).json()["nodes"] == ["gpu-02" if is_busy else "gpu-01"]


def test_a_node_that_is_out_of_service_or_not_yet_in_service_is_not_offered(cluster, send, place):
    tomorrow = ago(days=-1).isoformat()
    send(cluster, {"nodes.csv": f"node,gpus,in_service_from\ngpu-[01-04],4,\ngpu-05,4,{tomorrow}\n"})
    states = sinfo(ago(minutes=1), "drained", reason="Fan") + "gpu-02|idle*|Unknown|none\ngpu-03|idle~|Unknown|none\n"
    send(cluster, {"sinfo.txt": states})

    assert (place(2).json()["hostlist"], place(3).status_code) == ("gpu-[03-04]", 409)


def test_a_job_can_be_kept_to_some_nodes(cluster, send, place):
    send(cluster, INVENTORY | BLOCKS | faulty("gpu-06"))

    assert place("2&among=GPU-[09-12]").json()["hostlist"] == "gpu-[09-10]"
    assert "only 3 of the 4 listed" in place("4&among=gpu-[05-08]").json()["detail"]
    assert place("1&among=gpu-[1").status_code == 400
    assert "unmatched bracket" in signed_in("viewer").get("/nodes/placement/?nodes=2&among=gpu-[1").text


def test_the_command_prints_the_flags_or_says_why_it_cannot(cluster, send, command):
    send(cluster, INVENTORY | BLOCKS | faulty("gpu-06"))

    refused = command("place", 12, "--format", "nodelist", role="viewer")

    assert "Spares: gpu-08" in command("place", 2, role="viewer").stdout
    assert command("place", 2, "--format", "nodelist", role="viewer").stdout == "--nodes=2 --nodelist=gpu-[05,07]\n"
    assert (
        command("place", 8, "--format", "exclude", role="viewer").stdout == "--nodes=8 --exclude=gpu-06 --segment=4\n"
    )
    assert (refused.exit_code, refused.stdout, "only 11 of the 12" in refused.stderr) == (1, "", True)
    assert command("place", 2, "--among", "", role="viewer").exit_code == 2


@pytest.mark.parametrize("query", ["", "0", "x", "1&node=2"])
def test_a_bad_question_is_refused(place, query):
    assert place(query).status_code == 400


def test_a_node_that_may_be_causing_hangs_is_taken_last_and_with_a_warning(cluster, send, place, command):
    send(cluster, good_jobs() | hangs())

    spared, needed = (place(f"{count}&among=gpu-[05-06,09]").json() for count in (2, 3))
    page = signed_in("viewer").get("/nodes/placement/?nodes=3&among=gpu-[05-06,09]").text

    assert (spared["hostlist"], spared["spares"], spared["suspects"]) == ("gpu-[05-06]", [], [])
    assert spared["sbatch_any"] == ["--nodes=2", "--exclude=gpu-09"]
    assert "leaves out gpu-09, which may be causing hangs" in spared["reason"]
    assert (needed["hostlist"], needed["suspects"]) == ("gpu-[05-06,09]", ["gpu-09"])
    assert needed["sbatch_any"] == ["--nodes=3"]
    assert "so the job gets gpu-09, which may be causing hangs" in page
    flags = command("place", 1, "--among", "gpu-09", "--format", "nodelist", role="viewer")
    assert (flags.stdout, "gpu-09, which may be" in flags.stderr) == ("--nodes=1 --nodelist=gpu-09\n", True)
