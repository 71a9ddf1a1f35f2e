import pytest
from django.utils import timezone
from playwright.sync_api import expect

from ingest.collectors.loop import Collector
from ingest.models import Cluster, Feed, OutboxEntry
from ingest.outbox.inline import run_due_tasks
from tests.ingest.sending import send
from tests.reliability.drains.test_simulated import small_demo
from tests.webapp.pages import test_node_periods
from tests.webapp.pages.evidence import lost_gpu

pytestmark = pytest.mark.browser

FLEET = {
    "nodes.csv": "node,gpus,rack\ngpu-[01-04],4,r1\ngpu-[05-08],4,r2\n",
    "outages.csv": "node,start,end,reason\ngpu-02,2026-03-02T12:00,,Xid 79\ngpu-[05-06],2026-03-01T08:00,,CHG-7\n",
}


def test_from_the_map_to_a_node_and_to_reclassified_outages(page):
    send(Cluster.objects.create(name="alpha"), lost_gpu() | FLEET)

    page.get_by_role("link", name="Nodes", exact=True).click()
    expect(page.locator(".tile").first).to_contain_text("0 of 2")
    page.get_by_title("gpu-02: Down").click()
    expect(page.locator("#incidents")).to_contain_text("At fault")
    page.locator("plotly-chart .ytick").first.wait_for()

    page.goto("/outages/?q=CHG")
    page.get_by_label("Select all on this page").check()
    page.get_by_role("button", name="Reclassify").click()
    page.get_by_label("Why").fill("The change window.")
    page.get_by_role("button", name="Reclassify").click()
    expect(page.locator("tbody .status")).to_have_text(["Planned", "Planned"])

    page.get_by_role("link", name="CHG-7").first.click()
    page.get_by_role("button", name="Correct…").click()
    page.locator("#correct").get_by_label("End", exact=True).fill("2026-03-01T10:00")
    page.locator("#correct").get_by_label("Why").fill("It was over by ten.")
    page.get_by_role("button", name="Correct", exact=True).click()
    expect(page.get_by_role("region", name="Outage")).to_contain_text("2 h")


def test_the_months_worst_node_is_found_on_the_map_and_its_count_opens_its_incidents(page, cluster):
    send(cluster, test_node_periods.FLEET)
    page.goto("/nodes/map/")

    page.get_by_role("link", name="4 weeks").click()
    expect(page.locator("a.cell.heat-4")).to_have_attribute("title", "gpu-01: 3 failures")
    page.get_by_title("Choose other dates").click()
    page.get_by_label("From", exact=True).fill("2025-02-01")
    page.get_by_label("Up to, but not including").fill("2025-03-01")
    page.get_by_role("button", name="Show these days").click()
    page.get_by_role("link", name="4 failures, the most").click()
    expect(page.locator("tbody .open")).to_have_text(["gpu-02"])
    page.get_by_role("link", name="4", exact=True).first.click()
    expect(page.locator("tbody .open")).to_have_count(4)

    page.go_back()
    page.get_by_role("link", name="gpu-02").click()
    page.locator("plotly-chart[data-drawn]").wait_for()
    expect(page.locator("plotly-chart .legendtext")).to_have_text(["Hardware", "Outage for a fault"])


def test_a_visitor_drains_and_returns_a_simulated_node_and_its_whole_page_follows(page, cluster):
    def carry_out():
        expect(page.locator("#acting")).to_contain_text("Waiting for a collector")
        page.get_by_label("Your note").fill("Half written")
        OutboxEntry.objects.filter(task__endswith="simulate_collectors").update(due_at=timezone.now())
        run_due_tasks()

    small_demo(cluster, send)
    page.add_init_script("window.confirm = () => true")
    page.goto("/nodes/?name=gpu-249")
    status, history = page.locator("h1 + .status"), page.locator("#outages")

    page.get_by_role("textbox", name="Reason").fill("The fan is loud")
    page.get_by_label("Is it a fault, or planned?").select_option("fault")
    page.get_by_role("button", name="Drain", exact=True).click()
    carry_out()
    expect(status).to_have_text("Down")
    expect(history).to_contain_text("The fan is loud")
    page.locator("plotly-chart[data-drawn]").wait_for()
    expect(page.locator("plotly-chart .legend")).to_contain_text("Outage for a fault")
    expect(page.get_by_label("Your note")).to_have_value("Half written")

    page.get_by_role("button", name="Return to service").click()
    carry_out()
    expect(status).to_have_text("Up")
    expect(history).not_to_contain_text("so far")


def test_a_drain_whose_collector_died_is_found_among_the_pending_and_cancelled(page, cluster, wire):
    send(cluster, FLEET)
    page.add_init_script("window.confirm = () => true")
    page.goto("/nodes/?name=gpu-01")
    page.get_by_role("textbox", name="Reason").fill("For a test")
    page.get_by_label("Is it a fault, or planned?").select_option("planned")
    page.get_by_role("button", name="Drain", exact=True).click()
    expect(page.locator("#acting")).to_contain_text("Waiting for a collector")
    wire.run(Collector("slurm", lambda _: None, handle_action=lambda _: None))
    Feed.objects.update(host="login-7", quiet_at=timezone.now())

    page.goto("/feeds/")
    expect(page.get_by_role("row", name="Quiet")).to_contain_text("On login-7, check")
    page.goto("/nodes/map/")
    page.get_by_role("link", name="is pending").click()
    page.get_by_role("button", name="Cancel the drain").click()

    expect(page.get_by_role("status")).to_contain_text("Cancelled the drain of gpu-01")
    expect(page.get_by_text("No request has this status")).to_be_visible()
