import pytest

from tests.reliability.figures.training import worked_example
from tests.reliability.scenes import xid

pytestmark = pytest.mark.browser


def test_from_a_headline_to_its_formula_and_from_a_bar_to_its_rows(page, cluster, send):
    send(cluster, worked_example() | xid("gpu-05", 195.2))
    page.goto("/")

    page.get_by_label("How it is worked out: Goodput").click()
    assert page.get_by_text("Productive training divided by").is_visible()
    assert page.locator("#goodput .value").inner_text() == "75.0%"

    page.keyboard.press("Escape")
    page.wait_for_selector("plotly-chart[data-drawn]")
    bar = max(
        (one.bounding_box() for one in page.locator("plotly-chart").first.locator(".bars .point path").all()),
        key=lambda box: box["height"],
    )
    page.mouse.click(bar["x"] + bar["width"] / 2, bar["y"] + bar["height"] / 2)
    page.wait_for_url("**/reliability/losses/?*")
    assert page.locator(".tile:target .value").inner_text() == "95"
    assert page.evaluate("scrollY") == 0
    page.locator("tbody").get_by_role("link", name="#").click()
    assert "gpu-05" in page.locator("h1").inner_text()


def test_a_target_is_set_and_every_chart_keeps_its_legend_on_a_phone(page, cluster, send):
    send(cluster, worked_example() | xid("gpu-05", 195.2))
    page.goto("/settings/reliability/")
    page.get_by_label("Goodput, at least").fill("90")
    page.get_by_role("button", name="Save the targets").click()
    page.get_by_text("Saved the reliability targets").wait_for()

    page.set_viewport_size({"width": 390, "height": 800})
    page.goto("/reliability/?by=user")
    page.locator("#groups").get_by_role("link", name="ann").wait_for()
    page.get_by_role("heading", name="Number of incidents, by cause").wait_for()
    page.locator("plotly-chart:not([data-drawn])").first.wait_for(state="detached")

    assert page.locator(".legendtext", has_text="Target: at least 90.0%").is_visible()
    assert page.locator("plotly-chart:has(.legend)").count() == page.locator("plotly-chart").count() > 5
    assert page.evaluate("document.documentElement.scrollWidth") == 390
