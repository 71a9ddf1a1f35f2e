import pytest
from django.http import HttpResponse
from django.template import RequestContext, Template
from django.urls import include, path

from webapp.charts.chart import Chart, ChartRow, ChartTable, Zoom, bar_marker, hover, label

pytestmark = [pytest.mark.browser, pytest.mark.urls(__name__)]

HOSTILE = '<a href="/rules/">%{x}</a><br>&lt;</script>'
PAGE = '{% extends "base.html" %}{% block content %}{% include "components/chart.html" %}{% endblock %}'


def sample(request):
    bars = {"type": "bar", "x": [1, 2], "y": [3, 3], "marker": bar_marker("hardware"), "links": ["/rules/", None]}
    chart = Chart(
        "Two bars",
        [{**bars, "hovertext": [hover(HOSTILE), ""]}],
        ChartTable(["Name"], [ChartRow([HOSTILE], "/rules/")]),
        {"xaxis": {"title": {"text": label(HOSTILE)}}},
        zooms=[Zoom("Both", 0, 3), Zoom("First", 0.5, 1.5)],
    )
    return HttpResponse(Template(PAGE).render(RequestContext(request, {"chart": chart})))


urlpatterns = [path("sample/", sample), path("", include("webapp.urls"))]


def test_a_chart_keeps_text_follows_theme_and_width_zooms_and_opens_its_marks(page):
    assert page.evaluate("window.Plotly") is None
    page.goto("/sample/")
    page.wait_for_selector("plotly-chart[data-drawn]")
    assert page.locator(".xtitle").text_content() == HOSTILE
    assert page.locator(".modebar-btn").count() == 0

    fill = "getComputedStyle(document.querySelector('.bars path')).fill"
    assert page.evaluate(fill) == "rgb(192, 52, 29)"
    page.get_by_label("Switch between light and dark").click()
    page.locator('.bars path[style*="rgb(255, 141, 115)"]').first.wait_for()

    page.set_viewport_size({"width": 390, "height": 800})
    page.locator('.main-svg[width="366"]').first.wait_for()
    page.get_by_role("button", name="First").click()
    page.locator(".nsewdrag").hover()
    assert page.locator(".hovertext").text_content() == HOSTILE
    page.locator(".nsewdrag").click()
    page.wait_for_url("**/rules/")
