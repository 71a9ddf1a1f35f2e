import pytest
from playwright.sync_api import expect

from ingest.models import Stream
from reliability.models import Incident
from tests.webapp.pages.evidence import job_address, lost_gpu, record, sacct, traceback

pytestmark = pytest.mark.browser

AWKWARD = "<script>alert(1)</script><img src=x onerror=alert(1)>" + "unbroken" * 30


def background(page):
    return page.evaluate("getComputedStyle(document.body).backgroundColor")


@pytest.mark.parametrize("width", [390, 800, 1440])
def test_no_page_scrolls_sideways_or_runs_a_jobs_text(page, cluster, send, width):
    awkward = {
        "more.txt": sacct(record(7, AWKWARD, AWKWARD, AWKWARD)),
        "slurm-7.out": traceback(f"KeyError: {AWKWARD}"),
    }
    upload = send(cluster, {**lost_gpu(), **awkward})
    addresses = ["/jobs/", job_address(4242), job_address(7), "/import/", f"/import/{upload.pk}/", "/password/"]
    addresses += ["/incidents/", *(f"/incidents/{one.pk}/" for one in Incident.objects.all()), "/rules/unexplained/"]
    addresses += [f"/logs/{stream.pk}/" for stream in Stream.objects.all()]
    addresses += ["/rules/", "/rules/?symptom=xid.79", "/settings/clusters/", "/settings/people/", "/settings/tokens/"]
    addresses += ["/", "/reliability/", "/runs/"]
    page.set_viewport_size({"width": width, "height": 800})

    for address in addresses:
        page.goto(address)
        assert page.evaluate("document.documentElement.scrollWidth") <= width, address


def test_the_theme_follows_the_system_until_one_is_chosen(page):
    light = background(page)
    page.emulate_media(color_scheme="dark")
    assert background(page) != light

    page.get_by_label("Switch between light and dark").click()
    page.reload()

    assert background(page) == light


CLIPPED = """() => {
  const pen = document.createElement("canvas").getContext("2d");
  const boxes = [...document.querySelectorAll("input[type=search]")].filter((box) => {
    const style = getComputedStyle(box);
    pen.font = `${style.fontSize} ${style.fontFamily}`;
    const room = box.clientWidth - parseFloat(style.paddingLeft) - parseFloat(style.paddingRight);
    return box.checkVisibility() && pen.measureText(box.placeholder).width > room;
  });
  const titles = [...document.querySelectorAll(".waiting :is(.cut, .clamp)")].filter(
    (one) => one.scrollWidth > one.clientWidth || one.scrollHeight > one.clientHeight,
  );
  return [...boxes.map((box) => box.placeholder), ...titles.map((one) => one.textContent)];
}"""


def test_a_phone_shows_all_of_each_search_boxs_hint_and_of_the_overviews_titles(page, cluster, send):
    send(cluster, lost_gpu())
    Incident.objects.update(title="A title that is much longer than the width of a phone " * 2, status="open")
    page.set_viewport_size({"width": 390, "height": 800})

    for path in ("", "jobs", "runs", "incidents", "nodes", "gpus", "outages", "audit", "search", "rules"):
        page.goto(f"/{path}/" if path else "/")
        assert page.evaluate(CLIPPED) == [], path


def test_a_title_that_is_cut_short_shows_in_full_under_the_pointer(page, cluster, send):
    send(cluster, lost_gpu())
    title = " ".join(["A title that is too long for any list."] * 60)
    Incident.objects.update(title=title, status="open")
    page.goto("/incidents/")
    link = page.locator("tbody a.open").first

    link.hover()

    expect(link).to_have_attribute("title", title)
