import numpy as np
import pytest

from benchmarks.cohorts import BAD_RACK, NEW_DRIVER, UPGRADE, WINDOW, Scenario, share_flagged, spans
from reliability.fleet.cohorts import CohortKey, CohortKind, Family, compare_cohorts
from reliability.fleet.rate_ratios import NodeFailures
from reliability.metrics.intervals import DAY
from tests.reliability.fleet.scenes import bad_upgrade
from tests.webapp.people import signed_in, with_token

NODES = np.arange(400)
BACKGROUND = [(node, node % 90) for node in range(40, 400, 12)]


def first_rack(in_it):
    """Of ten racks of 40 nodes. A failure is a node and a day."""
    node, day = np.array(sorted([*in_it, *BACKGROUND]), float).T
    keys = [CohortKey(CohortKind.RACK, str(rack)) for rack in range(10)]
    family = Family(keys, spans(NODES // 40, NODES), spans(0, NODES))
    results = compare_cohorts([family], NodeFailures(node, day * DAY, np.arange(len(node))), WINDOW).results
    return next(one for one in results if one.key == BAD_RACK)


def test_independent_failures_get_the_exact_ratio_and_interval():
    from scipy.stats import binomtest  # slow to import, and only one of pytest's processes needs it

    rack = first_rack([(node, 4 * node) for node in range(20)])

    exact = binomtest(20, 50, 0.1, alternative="greater")
    bounds = binomtest(20, 50).proportion_ci()
    assert rack.stands_out
    assert (rack.ratio, *rack.interval) == pytest.approx([6, *(9 * share / (1 - share) for share in bounds)])
    assert rack.q == pytest.approx(2 * exact.pvalue * 10)


@pytest.mark.parametrize(
    "failures",
    [
        pytest.param([(3, 4 * n) for n in range(20)] + [(4, 1), (5, 2)], id="one bad node"),
        pytest.param([(node, 7.5) for node in range(30)] + [(4, 1), (5, 2)], id="one burst"),
    ],
)
def test_one_cause_does_not_make_a_cohort(failures):
    rack = first_rack(failures)

    assert not rack.stands_out
    assert rack.independent_failures < 3


def test_a_bad_rack_does_not_make_its_switch_stand_out():
    node, day = np.array(sorted([*((node, 2 * node) for node in range(40)), *BACKGROUND]), float).T
    families = [
        Family([CohortKey(kind, str(n)) for n in range(400 // size)], spans(NODES // size, NODES), spans(0, NODES))
        for kind, size in ((CohortKind.RACK, 40), (CohortKind.SWITCH, 200))
    ]

    results = compare_cohorts(families, NodeFailures(node, day * DAY, np.arange(len(node))), WINDOW).results

    assert [one.key for one in results if one.stands_out] == [BAD_RACK]
    assert [(str(one.key), one.explained_by) for one in results if one.explained_by] == [("Switch 0", BAD_RACK)]


def test_simulated_fleets_raise_few_false_alarms_and_show_true_causes():
    assert share_flagged(Scenario("no cause"), range(40)) <= 0.05
    assert min(share_flagged(Scenario("a cause", key, 3), range(5)) for key in (NEW_DRIVER, UPGRADE)) == 1


def test_a_bad_upgrade_stands_out_and_each_count_opens_its_incidents(cluster, send):
    send(cluster, bad_upgrade())
    api, browser = with_token("viewer"), signed_in("viewer")

    results = api.get("/api/v1/cohorts/").json()["results"]

    found = {tuple(one["key"].values()): one for one in results if one["stands_out"]}
    assert found.keys() == {("driver", "580.2", ""), ("driver", "580.2", "570.1"), ("rack", "r1", "")}
    driver, upgrade = found["driver", "580.2", ""], found["driver", "580.2", "570.1"]
    assert (driver["failures"], driver["rest_failures"], upgrade["rest_failures"]) == (12, 3, 1)
    # The records run from the first failure to the last, and nodes with no GPU do not count.
    assert (driver["node_days"], upgrade["rest_node_days"]) == pytest.approx([12 * 12.04, 12 * 14.96], abs=0.1)
    assert driver["node_days"] + driver["rest_node_days"] == pytest.approx(99 * 27, abs=0.1)
    assert {"kind": "rack", "value": "r1", "previous": ""} in driver["same_as"]
    for one in found.values():
        for rest, count in ((False, one["failures"]), (True, one["rest_failures"])):
            asked = {**one["key"], "rest": rest}
            assert len(api.get("/api/v1/cohorts/incidents/", asked).json()["results"]) == count
            assert browser.get("/cohorts/incidents/", asked).context["total"] == count
    assert "Fails more since an upgrade" in browser.get("/cohorts/results/").text
    node = cluster.nodes.get(name="n01").pk
    assert [one["value"] for one in api.get(f"/api/v1/nodes/{node}/versions/").json()["results"]] == ["580.2", "570.1"]
    assert "580.2" in browser.get(f"/nodes/{node}/").text
