import json

import pytest
from playwright.sync_api import expect

from ingest.models import Attempt
from tests.webapp.pages.evidence import job_address, lost_gpu, record, sacct, traceback
from tests.webapp.pages.large_job import BAD_NODE, large_job
from tests.webapp.pages.test_rank_picture import picture, with_picture

pytestmark = pytest.mark.browser

MARKUP = "<a href='/rules/'>%{x}</a><img src=x onerror=alert(1)>"
SECRET = "hf_" + "Zq7" * 10


def open_drawn(page, address, charts):
    page.goto(address)
    expect(page.locator("plotly-chart[data-drawn]")).to_have_count(charts, timeout=60_000)


def point_at(page, mark):
    mark.scroll_into_view_if_needed()
    box = mark.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)


def click_hovered(page):
    page.locator(".hovertext").wait_for()
    page.mouse.down()
    page.mouse.up()


def test_from_a_mark_on_the_timeline_to_its_evidence_and_to_the_attempt_before(page, cluster, send):
    send(cluster, large_job(nodes=40))
    first, second = Attempt.objects.order_by("number")
    open_drawn(page, f"/jobs/{second.pk}/", charts=4)
    lanes = page.locator(".lanes")

    expect(lanes.locator(".ytick")).to_have_text(["Attempt 2", BAD_NODE, "39 other nodes"])
    expect(page.locator("#metrics")).to_contain_text(f"{BAD_NODE} GPU 1 moved outside the range of the other nodes.")
    point_at(page, lanes.locator(".textpoint", has_text="3").first)
    expect(lanes.locator(".hovertext")).to_contain_text("The first of 319 lines")
    click_hovered(page)
    expect(page.locator(".trail > li:target")).to_contain_text("Collective timed out")

    lanes.get_by_role("button", name="Whole attempt").click()
    expect(lanes.locator(".xtick").first).to_contain_text("10:")
    expect(lanes.locator(".annotation")).to_have_count(0)

    point_at(page, page.locator("#timeline .bartext", has_text="No steps logged"))
    click_hovered(page)
    page.wait_for_url(f"**/jobs/{first.pk}/")


def test_the_keyboard_reaches_a_set_aside_event_through_the_table(page, cluster, send):
    stale = "2026-03-02T08:00:00+00:00 gpu-01 kernel: NVRM: Xid (PCI:0000:4c:00): 48, pid=71, DBE\n"
    send(cluster, {**lost_gpu(), "syslog/gpu-01.log": stale})
    page.goto(job_address())

    page.locator(".lanes summary").press("Enter")
    page.locator(".lanes").get_by_role("link", name="Xid 48").press("Enter")

    expect(page.locator(".trail > li.context:target")).to_be_visible()


def test_hostile_text_stays_text_in_every_chart_also_on_a_phone(page, cluster, send):
    labels = {"__name__": f"{MARKUP} {SECRET}", "Hostname": "gpu-02", "device": f"{SECRET}{MARKUP}"}
    series = {"metric": labels, "values": [[1772452000 + 30 * n, str(n % 3)] for n in range(9)]}
    files = {
        **lost_gpu(),
        "sacct.txt": sacct(record(on="gpu-[01-02],<b>x</b>")),
        "metrics.json": json.dumps({"status": "success", "data": {"resultType": "matrix", "result": [series]}}),
    }
    files["slurm-4242.out"] += traceback(f"ValueError: {MARKUP} {SECRET}")
    send(cluster, files)
    with_picture(picture(f"{MARKUP} {SECRET}"))
    page.set_viewport_size({"width": 390, "height": 800})

    open_drawn(page, job_address(), charts=4)
    point_at(page, page.locator("#ranks .bars .point").last)

    expect(page.locator("#ranks .hovertext")).to_contain_text("<a href='/rules/'>%{x}</a>")
    expect(page.locator("#metrics .legendtext")).to_contain_text("[masked]<a href")
    expect(page.locator(".lanes .ytick", has_text="<b>x</b>")).to_have_count(1)
    assert page.locator("main img, .plot a").count() == 0
    assert "Zq7Zq7" not in page.content()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
