from datetime import UTC, datetime, timedelta

import pytest

from ingest.models import Attempt, Feed
from reliability.models import Incident
from reliability.review.overrides import confirm
from tests.reliability.figures.test_query import fleet
from tests.reliability.figures.training import record, worked_example
from tests.reliability.scenes import DAY, HOUR, at, xid
from tests.webapp.charts.checks import check
from tests.webapp.people import person, signed_in

WEEK = "from=2026-03-02&to=2026-03-09"


@pytest.fixture
def history(cluster, send):
    bobs = record(2, DAY, DAY + 60, "NODE_FAIL", name="unreleased", user="bob", gpus=8, on="gpu-20")
    outages = fleet(4, (0, 3 * DAY, 4 * DAY + HOUR), (1, 5 * DAY, None))
    send(cluster, worked_example() | xid("gpu-05", 195.2) | bobs | xid("gpu-20", DAY + 59) | outages)
    confirm(person("reviewer"), Attempt.objects.get(job="2"))


def tiles(page):
    return {tile.headline.key: tile.headline.shown for tile in page.context["tiles"]}


def test_every_chart_is_drawn_with_a_legend_and_a_definition(history, viewer):
    page = viewer.get(f"/reliability/?{WEEK}")
    causes = viewer.get(page.context["causes_link"])

    for panel in (panels := [*page.context["panels"], *causes.context["panels"]]):
        assert check(panel.chart)["layout"].get("showlegend", True)
        assert panel.formula[:30] in (page.text + causes.text).replace("&#x27;", "'")
    assert len(panels) == 12
    assert tiles(page)["goodput"] == "75.0%"


def test_a_repair_opens_the_outage_that_began_the_day_before(history, viewer):
    [mttr] = [panel for panel in viewer.get(f"/reliability/?{WEEK}").context["panels"] if "MTTR" in panel.title]
    mean = mttr.chart.traces[0]

    [repair] = viewer.get(mean["links"][mean["y"].index(25)]).context["page"].items

    assert (repair.start, repair.hours) == (at(3 * DAY), 25)


def test_an_imported_history_opens_on_its_last_days_but_a_dead_feed_on_today(history, cluster, viewer):
    assert tiles(viewer.get("/"))["goodput"] == "75.0%"

    Feed.objects.create(cluster=cluster, name="login-1", kind="slurm", last_contact=at(DAY), quiet_at=at(DAY))
    page = viewer.get("/")

    assert tiles(page)["goodput"] == "n/a"
    assert "Feeds that have gone quiet" in page.text
    assert "Incomplete data" in page.text


def test_the_overview_lists_what_waits(history, viewer):
    Incident.objects.update(status="open")  # history that is imported late arrives resolved
    page = viewer.get("/")

    assert page.context["incidents"] == list(Incident.objects.live().order_by("-gpu_hours_lost"))
    assert {one.fault.node.name for one in page.context["nodes"].nodes} == {"gpu-05", "gpu-20"}
    assert [[cell.text for cell in row] for row in page.context["table"].rows] == [
        ["ann-lab", "395", "75.0%", "95", "1"],
        ["bob-lab", "8", "n/a", "4", "1"],
    ]
    assert [row.cells[:3] for row in page.context["causes"].table.rows] == [["GPU fell off the bus", "Hardware", "99"]]


def test_a_price_shows_money(history, admin, cluster):
    admin.post(f"/settings/clusters/{cluster.pk}/price/", {"gpu_hour_price": "2", "currency": "EUR"})
    refused = admin.post(f"/settings/clusters/{cluster.pk}/price/", {"gpu_hour_price": "-1"}, follow=True)

    assert "greater than or equal to 0" in refused.text
    assert "198\u00a0EUR" in admin.get(f"/reliability/?{WEEK}").text


def test_a_limited_viewer_sees_only_their_own_figures(history):
    bob = signed_in("viewer", slurm_users=["bob"])
    run = Attempt.objects.get(job="1", number=1).pk

    for page in (bob.get("/"), bob.get(f"/reliability/?{WEEK}")):
        assert tiles(page) == {"goodput": "n/a", "mtbf": "8", "gpu_hours_lost": "4", "time_to_resume": "n/a"}
        assert "ann-lab" not in page.text
        assert "gpu-05" not in page.text
    assert tiles(bob.get(f"/reliability/?{WEEK}&user=ann"))["gpu_hours_lost"] == "n/a"
    assert (bob.get(f"/runs/{run}/").status_code, bob.get(f"/runs/?{WEEK}").context["page"].items) == (404, [])


@pytest.mark.parametrize("address", ["/", "/reliability/", "/runs/"])
def test_empty_pages_say_how_to_fill_them(admin, address, request):
    assert "Import evidence" in admin.get(address).text
    request.getfixturevalue("cluster")
    assert admin.get(address).status_code == 200


@pytest.mark.parametrize(
    ("query", "words"),
    [
        ("from=yesterday", "`from` is not a time"),
        ("from=2026-03-02&to=2026-03-02", "is not before"),
        ("size=big", "`size`"),
        ("from=1980-01-01&to=2026-01-01", "at most 800"),
    ],
)
def test_a_bad_filter_is_named(cluster, viewer, query, words):
    page = viewer.get(f"/reliability/?{query}")

    assert (page.status_code, words in page.text) == (400, True)


def test_advice_on_a_node_shows_on_its_page_and_among_the_figures(cluster, send, viewer):
    now = (datetime.now(UTC) - at(0)) // timedelta(minutes=1)
    send(cluster, fleet(4, (1, now - 9 * HOUR, now - 8 * HOUR), (1, now - 3 * HOUR, now - HOUR)))
    part = viewer.get("/reliability/").context["advice_link"]

    node, figures = viewer.get(f"/nodes/{cluster.nodes.get(name='n1').pk}/").text, viewer.get(part).text

    assert all(words in node for words in ("watch it until", "on its first day", "failed again 5 h later"))
    assert all(words in figures for words in ("First day", "1 of 2 repairs in 90 days"))
    assert signed_in("viewer", slurm_users=["bob"]).get(part).status_code == 404
