"""In February gpu-02 failed most, and in March gpu-01 did."""

import pytest

from reliability.nodes.ranking import failure_levels
from reliability.nodes.status import NodeSummary
from tests.webapp.crawling import Markup

FLEET = {
    "nodes.csv": "node,gpus,rack\ngpu-[01-02],4,r1\ngpu-[03-04],4,r2\n",
    "outages.csv": "node,start,end,reason\n"
    + "".join(f"gpu-02,2025-02-{day}T08:00,2025-02-{day}T09:00,Fan\n" for day in (10, 13, 16, 19))
    + "".join(f"gpu-01,2025-03-{day}T08:00,2025-03-{day}T10:00,Fan\n" for day in (10, 13, 16))
    + "gpu-02,2025-03-20T08:00,2025-03-20T09:00,Fan\n"
    + "gpu-03,2025-02-28T12:00,2025-03-01T12:00,Fan\n"
    + "gpu-04,2025-03-05T00:00,2025-03-07T00:00,Planned: BIOS\n",
}
FEBRUARY, MARCH = "from=2025-02-01&to=2025-03-01", "from=2025-03-01&to=2025-04-01"


def test_the_periods_worst_node_stands_out_and_each_count_opens_its_rows(viewer, cluster, send):
    send(cluster, FLEET)

    def listed(address):
        return [(node.name, node.failures, node.hours_down) for node in viewer.get(address).context["page"]]

    def links(page, start):
        return sorted({attrs["href"] for _, attrs in Markup(page.text).tags if attrs.get("href", "").startswith(start)})

    march = [("gpu-01", 3, 6), ("gpu-02", 1, 1), ("gpu-03", 0, 12), ("gpu-04", 0, 0)]
    assert listed(f"/nodes/?{MARCH}") == listed("/nodes/?days=31&to=2025-04-01") == march
    assert listed(f"/nodes/?{FEBRUARY}&order=downtime")[:2] == [("gpu-03", 1, 12), ("gpu-02", 4, 4)]
    assert listed("/nodes/?days=30")[0] == ("gpu-01", 3, 6)  # an imported history ends on its own last day

    page = viewer.get(f"/nodes/map/?{MARCH}")
    assert [node.name for node in page.context["worst"]] == ["gpu-01", "gpu-02"]
    assert [
        attrs["title"] for _, attrs in Markup(page.text).tags if "href" in attrs and "heat-4" in attrs.get("class", "")
    ] == ["gpu-01: 3 failures"]
    assert [len(viewer.get(link).context["page"].items) for link in links(page, "/incidents/?cluster=alpha&node")] == [
        3,
        1,
    ]
    rows = {link.partition(MARCH)[2]: len(listed(link)) for link in links(page, f"/nodes/?cluster=alpha&{MARCH}")}
    legend = {f"&min_failures={one.fewest}&max_failures={one.most}": one.nodes for one in page.context["levels"]}
    tiles = {"&min_failures=1": page.context["failed"], "&min_failures=2": page.context["failed_again"]}
    assert rows == legend | tiles | {"": 4, "&rack=r1": 2, "&rack=r1&min_failures=1": 2, "&rack=r2": 2}

    node = viewer.get(f"/nodes/{cluster.nodes.get(name='gpu-03').pk}/?{MARCH}")
    assert (node.context["history"].hours_down, "12 h in this period" in node.text) == (12, True)
    assert "must begin before it ends" in viewer.get("/nodes/map/?from=2025-04-01&to=2025-03-01").text


def test_the_api_counts_in_the_same_period(admin, cluster, send):
    send(cluster, FLEET)

    def found(query):
        nodes = admin.get(f"/api/v1/nodes/?{query}").json()["results"]
        return {node["name"]: (node["failures"], node["hours_down"]) for node in nodes}

    groups = admin.get(f"/api/v1/clusters/alpha/map/?{MARCH}").json()["groups"]

    assert found(f"{MARCH}&min_failures=1") == {"gpu-01": (3, 6), "gpu-02": (1, 1)}
    assert found(f"{FEBRUARY}&max_failures=0&status=usable") == {"gpu-01": (0, 0), "gpu-04": (0, 0)}
    assert found("min_failures=4") == {"gpu-02": (5, 5)}
    assert [node["failures"] for group in groups for node in group["nodes"]] == [3, 1, 0, 0]
    assert admin.get("/api/v1/nodes/?from=2025-04-01&to=2025-03-01").status_code == 400


@pytest.mark.parametrize(
    ("counts", "expected"),
    [
        ([0], [(0, 0, 0, 1)]),
        ([1, 1], [(0, 0, 0, 0), (4, 1, 1, 2)]),
        ([0, 1, 3, 4, 5], [(0, 0, 0, 1), (1, 1, 1, 1), (2, 2, 2, 0), (3, 3, 4, 2), (4, 5, 5, 1)]),
    ],
)
def test_the_highest_count_has_a_colour_of_its_own(counts, expected):
    assert failure_levels([NodeSummary(1, "alpha", "n", 4, "", failures=count) for count in counts]) == expected
