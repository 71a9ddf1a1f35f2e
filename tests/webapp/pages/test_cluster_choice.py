import pytest

from ingest.models import Cluster, Node

PAGES = ["/", "/reliability/", "/runs/", "/nodes/map/", "/outages/"]


@pytest.fixture
def clusters(db):
    Cluster.objects.create(name="a-new")
    for name in ("demo", "east", "west"):
        Node.objects.create(cluster=Cluster.objects.create(name=name, simulated=name == "demo"), name="gpu-01")


def shown(client, *addresses):
    return {client.get(address).context["cluster"].name for address in addresses}


def test_an_empty_cluster_is_shown_only_when_the_address_names_it(clusters, viewer):
    assert shown(viewer, "/") == {"east"}
    assert shown(viewer, "/?cluster=a-new") == {"a-new"}
    assert shown(viewer, "/") == {"east"}
    Node.objects.exclude(cluster__name="demo").delete()
    assert shown(viewer, "/") == {"demo"}


def test_the_chosen_cluster_is_remembered_until_it_is_gone_or_all_are_chosen(clusters, viewer):
    viewer.get("/jobs/?cluster=WEST")
    viewer.get("/?cluster=nowhere")
    viewer.get("/jobs/?cluster=east", headers={"HX-Request": "true"})
    viewer.get("/api/v1/attempts/?cluster=east")

    assert shown(viewer, *PAGES) == {"west"}
    assert 'href="/incidents/?cluster=west"' in viewer.get("/rules/").text
    Cluster.objects.filter(name="west").update(name="pacific")
    assert (shown(viewer, "/"), 'href="/incidents/"' in viewer.get("/rules/").text) == ({"east"}, True)
    viewer.get("/?cluster=demo")
    viewer.get("/jobs/?cluster=")
    assert 'href="/incidents/"' in viewer.get("/rules/").text
