import pytest

from ingest.models import Node
from reliability.fleet.hangs import MIN_UNEXPLAINED
from reliability.models import Outage, ReasonPattern
from tests.ingest.node_files import gpu_report
from tests.reliability.outages.given import at, outages, table
from tests.webapp.charts.checks import check
from tests.webapp.pages.evidence import lost_gpu, record, sacct
from tests.webapp.people import signed_in

LISTS = ["/nodes/map/", "/nodes/", "/outages/", "/outages/patterns/"]


def node_address(name="gpu-01"):
    return f"/nodes/{Node.objects.get(name=name).pk}/"


@pytest.mark.parametrize(
    ("address", "words"), list(zip(LISTS, ["No nodes yet"] * 2 + ["No outages yet", "None yet"], strict=True))
)
def test_an_empty_page_says_how_to_fill_it(admin, address, words):
    assert words in admin.get(address).text


@pytest.mark.parametrize(("rows", "of_node"), [(1, 51), (MIN_UNEXPLAINED, 70), (9, 70)])
def test_the_queries_do_not_grow_with_the_rows(admin, cluster, send, django_assert_max_num_queries, rows, of_node):
    """A node's page ranks the likely causes of hangs only once the node has been in enough unexplained jobs."""
    hosts = f"gpu-[01-0{rows}]"
    files = {
        "nodes.csv": f"node,gpus,rack\n{hosts},8,r1\n",
        "outages.csv": table(*((2 * n, 2 * n + 1, "Fan") for n in range(rows)), (20, None, "Fan"), node=hosts),
        "sacct.txt": sacct(*(record(job, day="2025-03-01") for job in range(1, rows + 1))),
        **{f"{n}/gpu-01/nvidia-smi.txt": gpu_report(at(n), f"GPU-a{n}") for n in range(rows)},
    }
    send(cluster, files)
    ReasonPattern.objects.bulk_create(ReasonPattern(cluster=cluster, pattern="a", kind="fault") for _ in range(rows))

    counted = []
    for address in (*LISTS, node_address(), f"/outages/{Outage.objects.first().pk}/"):
        with django_assert_max_num_queries(of_node) as queries:
            assert admin.get(address).status_code == 200
        counted.append(len(queries))

    assert counted == [12, 19, 6, 6, of_node, 7]


def test_a_nodes_page_opens_on_the_last_that_is_known_and_draws_it(viewer, cluster, send):
    send(cluster, lost_gpu() | {"outages.csv": "node,start,end,reason\ngpu-02,2026-03-02T12:00,2026-03-02T15:00,Xid\n"})

    page = viewer.get("/nodes/?cluster=alpha&name=GPU-02", follow=True)

    check(page.context["chart"])
    assert {trace["y"][0] for trace in page.context["chart"].traces} == {"At fault", "Outages", "Log events", "Jobs"}
    legend = [trace["name"] for trace in page.context["chart"].traces if trace["showlegend"]]
    assert legend == ["Hardware", "Outage for a fault", "Job hit by this node's fault"]
    assert (len(page.context["at_fault"]), len(viewer.get(node_address()).context["not_at_fault"])) == (1, 1)


@pytest.mark.parametrize(
    "query", ["days=x&to=%00", "to=1970-01-01&days=365", "to=8999-12-31", "from=8999-01-01", "days=76000"]
)
def test_any_period_opens(viewer, cluster, send, query):
    send(cluster, {"outages.csv": table((1, None, "Fan"))})

    assert {viewer.get(f"{page}?{query}").status_code for page in (node_address(), *LISTS[:2])} == {200}


def test_a_large_fleet_is_drawn_by_block_and_only_its_broken_blocks_by_node(viewer, cluster, send, monkeypatch):
    monkeypatch.setattr("webapp.pages.fleet_map.MAX_DRAWN_NODES", 5)
    blocks = "".join(f"BlockName=b{n} Nodes=gpu-{n}[1-4]\n" for n in range(3))
    send(cluster, {"topology.conf": blocks, "outages.csv": table((1, None, "Fan"), node="gpu-12")})

    page = viewer.get("/nodes/map/")

    assert ([group.name for group in page.context["drawn"]], page.text.count('<a class="cell')) == (["b1"], 3 + 4)
    assert [group.name for group in viewer.get("/nodes/map/?days=7").context["drawn"]] == ["b1"]


def test_outages_are_reclassified_in_bulk_and_a_refusal_keeps_what_was_typed(admin, cluster, send):
    send(cluster, {"outages.csv": table((1, 2, "Fan"), (4, 5, "Fan"))})
    picked = {"outage": list(Outage.objects.values_list("pk", flat=True)), "next": "/outages/"}
    change = {**picked, "kind": "planned", "reason": "The fan swap."}

    asked = admin.post("/outages/change/reclassify/", {**picked, "ask": ""})
    refused = admin.post("/outages/change/reclassify/", {**change, "sub_domain": "network"})
    done = admin.post("/outages/change/reclassify/", change)

    assert ("2 outages selected" in asked.text, refused.status_code, "The fan swap." in refused.text) == (
        True,
        400,
        True,
    )
    assert (done.url, outages()) == ("/outages/", [(1, 2, "planned"), (4, 5, "planned")])


def test_two_people_who_correct_one_outage_at_once_lose_nothing(admin, cluster, send):
    send(cluster, {"outages.csv": table((1, 5, "Fan"))})
    (form,) = (f for f in admin.get(f"/outages/{Outage.objects.get().pk}/").context["dialogs"] if f.verb == "correct")
    shown = {field.name: field.value() for field in form if field.value()} | {"reason": "The ticket says so."}

    admin.post(form.address, shown | {"start": "2025-03-01T00:00"})
    admin.post(form.address, shown | {"end": "2025-03-01T09:00"})

    assert outages() == [(0, 9, "fault")]


def test_hostile_reasons_and_racks_stay_text(admin, cluster, send):
    hostile = "=1+1<script>alert(1)</script> \x1b[31m token=hf_" + "a" * 34
    send(cluster, {"outages.csv": table((1, None, hostile)), "nodes.csv": "node,rack\ngpu-01,<img src=x onerror=a>\n"})
    pages = [*LISTS, node_address(), f"/outages/{Outage.objects.get().pk}/"]

    for text in (admin.get(address).text for address in pages):
        assert not any(bad in text for bad in ("<script>alert", "<img src=x", "\x1b", "a" * 34))
    for address in ("/nodes/?format=csv", "/outages/?format=csv"):
        text = b"".join(admin.get(address).streaming_content).decode()
        assert ("'=1+1" in text, "a" * 34 in text) == (True, False)


def test_a_limited_viewer_opens_no_page_about_nodes(cluster, send):
    send(cluster, {"outages.csv": table((1, 2, "Fan"))})
    limited = signed_in("viewer", slurm_accounts=["speech"])

    assert {limited.get(page).status_code for page in (*LISTS, node_address(), "/outages/1/")} == {403}
