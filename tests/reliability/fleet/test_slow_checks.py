from itertools import combinations
from random import Random

import pytest

from reliability.drains.exclusions import excluded_nodes
from reliability.fleet.slow_checks import CheckRun, compare_runs
from reliability.models import CheckResult, Incident
from tests.ingest.readers.examples import dcgmi_diag
from tests.reliability.fleet.slowness import all_reduce, sweep
from tests.webapp.people import signed_in, with_token

FLEET = (478, 476, 61, 481, 474, 479)


def blamed(runs):
    ordered = sorted(CheckRun(time, tuple(nodes), value, 0, 1) for time, nodes, value in runs)
    return sorted({one.culprit for one in compare_runs(ordered)} - {None})


def slow_values(values):
    return [values[int(node)] for node in blamed((0, [f"{n:04}"], value) for n, value in enumerate(values))]


@pytest.mark.parametrize(
    ("values", "slow"),
    [
        ([478, 476, 481, 61], [61]),
        ([478, 476, 61], []),
        ([478, 476, 481, 360], []),
        ([478, 476, 481, 474, 479, 360], [360]),
        ([478] * 7 + [400], []),
        ([478] * 13 + [61, 62, 63], [61, 62, 63]),
        ([61, 62, 60, 63, 61, 59], []),
        ([61] * 7 + [478], []),
        ([478] * 12 + [240] * 4, []),
        ([478] * 6 + [240] * 2, []),
        ([478] * 8 + [61] * 8, []),
        ([478] * 8 + [240] * 8 + [61], [61]),
        ([478] * 300 + [240] * 12, []),
        ([300, 350, 400, 450, 500, 550, 600], []),
    ],
)
def test_only_a_result_far_below_enough_peers_of_its_own_kind_is_slow(values, slow):
    assert slow_values(values) == slow


@pytest.mark.parametrize("scatter", [0.01, 0.05])
def test_ordinary_scatter_accuses_nobody(scatter):
    random = Random(1)
    fleets = ([random.gauss(478, 478 * scatter) for _ in range(size)] for size in (6, 8, 16, 64) * 10)

    assert [value for fleet in fleets for value in slow_values(fleet)] == []


def test_a_fleet_that_became_slower_as_a_whole_accuses_nobody():
    assert (
        blamed((day * 86400 + n, [f"{n:03}"], value) for day, value in enumerate([478, 61]) for n in range(150)) == []
    )


def test_a_slow_test_over_several_nodes_blames_only_a_node_that_is_slow_with_other_partners_too():
    others = [(0, pair, 380) for pair in ("ef", "gh", "ij", "kl", "mn")]

    assert blamed([*others, (0, "ab", 40)]) == []
    assert blamed([*others, (0, "ab", 40), (1, "ac", 380)]) == []
    assert blamed([*others, (0, "ab", 40), (1, "ab", 41)]) == []
    assert blamed([*others, (0, "ab", 40), (1, "bc", 41)]) == ["b"]
    assert blamed([*others, (0, "ab", 40), (1, "bd", 380), (2, "bc", 41)]) == []
    assert blamed([*others, (0, "ab", 40), (1, "bc", 41), (9, "bd", 380)]) == ["b"]
    assert blamed((0, pair, 40 if "c" in pair else 380) for pair in combinations("abcd", 2)) == ["c"]


def test_a_slow_node_has_an_incident_by_the_time_that_its_upload_is_done(send, cluster):
    assert send(cluster, sweep(*FLEET)).status == "done"

    incident, api = Incident.objects.live().get(), with_token("viewer")
    ticket = api.get(f"/api/v1/incidents/{incident.pk}/").json()
    assert (
        ticket["summary"]
        == "gpu-03 reached 61 GB/s in nccl-tests all_reduce, compared with 478 GB/s on 5 similar nodes."
    )
    assert (ticket["sub_domain"], ticket["nodes"], excluded_nodes(cluster)) == ("hardware", ["gpu-03"], ["gpu-03"])
    assert [peer["value"] for peer in ticket["checks"][0]["peers"]["nearest"]] == [478, 476, 481, 474, 479]
    node, browser = cluster.nodes.get(name="gpu-03"), signed_in()
    assert api.get(f"/api/v1/nodes/{node.pk}/history/").json()["checks"] == ticket["checks"]
    for page in (browser.get(f"/incidents/{incident.pk}/").text, browser.get(f"/nodes/{node.pk}/").text):
        assert "The median of 5 comparable results is 478 GB/s" in page
        assert "A health check passed" not in page


def test_the_fault_is_found_when_its_peers_come_later_and_withdrawn_when_they_turn_out_to_be_two_kinds(send, cluster):
    files = sweep(478, 476, 240, 481, 474, 479, 241)
    second_slow = {"nccl/gpu-07.txt": files.pop("nccl/gpu-07.txt")}
    send(cluster, {"nccl/gpu-03.txt": files.pop("nccl/gpu-03.txt")})
    assert excluded_nodes(cluster) == []

    send(cluster, files)
    assert excluded_nodes(cluster) == ["gpu-03"]

    send(cluster, second_slow)
    assert (excluded_nodes(cluster), Incident.objects.live().count()) == ([], 0)


def test_only_the_same_test_on_the_same_gpus_is_a_peer(send, cluster):
    others = {"model": "NVIDIA L40S", "size": 1 << 22, "gpus": 2}
    unlike = {f"{name}.txt": all_reduce(f"odd-{n}", 61, **{name: others[name]}) for n, name in enumerate(others)}
    unlike |= {"pair.txt": all_reduce("odd-4,odd-5", 61), "alltoall.txt": all_reduce("odd-6", 61)}

    send(cluster, {"all.txt": "".join(sweep(*FLEET).values()), **unlike})

    assert (excluded_nodes(cluster), CheckResult.objects.count()) == (["gpu-03"], 12)


def test_the_fault_ends_when_a_later_check_is_back_among_its_peers(send, cluster):
    send(cluster, sweep(*FLEET))
    send(cluster, {"again.txt": all_reduce("gpu-03", 70)})
    assert excluded_nodes(cluster) == ["gpu-03"]

    send(cluster, {"mended.txt": all_reduce("gpu-03", 475)})

    incident = Incident.objects.live().get()
    assert (excluded_nodes(cluster), incident.status, incident.auto_resolution) == ([], "resolved", "recovered")
    assert "by a later health check" in signed_in().get(f"/incidents/{incident.pk}/").text


@pytest.mark.parametrize(("change", "excluded"), [({"dismissed": True}, []), ({"status": "resolved"}, ["gpu-03"])])
def test_another_slow_check_reopens_a_resolved_fault_but_not_a_dismissed_one(send, cluster, change, excluded):
    send(cluster, sweep(*FLEET))
    address = f"/api/v1/incidents/{Incident.objects.get().pk}/"
    with_token("reviewer").patch(address, change | {"reason": "Checked."}, content_type="application/json")
    assert excluded_nodes(cluster) == []

    send(cluster, {"again.txt": all_reduce("gpu-03", 62)})

    assert excluded_nodes(cluster) == excluded


def test_the_speeds_in_dcgmi_diag_are_compared_too(send, cluster):
    def report(speed):
        return dcgmi_diag(
            "pcie", {"entity_id": 2, "status": "Pass", "info": [f"Host to GPU bandwidth:\t\t{speed} GB/s"]}
        )

    send(cluster, {f"gpu-0{n}/diag.json": report(speed) for n, speed in enumerate([52.2, 52.4, 6.3, 51.9, 52.2], 1)})

    assert Incident.objects.live().get().summary == (
        "GPU 2 of gpu-03 reached 6.3 GB/s in dcgmi diag's test of bandwidth from host to GPU, "
        "compared with 52.2 GB/s on 4 similar nodes."
    )
