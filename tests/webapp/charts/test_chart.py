import gzip
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from tests.webapp.charts.checks import check
from tests.webapp.people import signed_in
from webapp.charts.chart import Chart, bar_marker, hover, label, plotly_address, point_marker, wall_time
from webapp.pages.labels import SUB_DOMAIN_SCOPES


def test_a_label_holds_no_markup_template_escape_or_secret():
    text = label('<a href="x">\x1b[31m%{x}</a> &lt;\npassword=hunter2hunter2')

    assert text == '&lt;a href="x"&gt;%&#123;x}&lt;/a&gt; &amp;lt; password=[masked]'


def test_a_long_hover_is_wrapped_and_cut():
    lines = hover("Title", None, "word " * 500).split("<br>")

    assert (lines[0], len(lines), lines[-1][-1]) == ("<b>Title</b>", 5, "…")


def test_the_json_cannot_end_its_script_element():
    assert "<" not in Chart("", [{"type": "bar", "name": "</script><!--"}]).json()


def test_every_sub_domain_has_a_shape_of_its_own_that_plotly_knows():
    bars = [{"type": "bar", "marker": bar_marker(each)} for each in SUB_DOMAIN_SCOPES]
    points = [{"type": "scatter", "marker": point_marker(each)} for each in SUB_DOMAIN_SCOPES]

    check(Chart("", bars + points, layout={"showlegend": False}))

    assert len({trace["marker"]["symbol"] for trace in points}) == len(SUB_DOMAIN_SCOPES)


def test_the_check_refuses_a_misspelt_key():
    with pytest.raises(ValueError, match="colour"):
        check(Chart("", [{"type": "bar", "marker": {"colour": "red"}}]))


def test_times_are_the_clusters_wall_clock():
    assert wall_time(datetime(2026, 7, 1, 12, tzinfo=UTC), ZoneInfo("Europe/Berlin")) == "2026-07-01 14:00:00"


def test_plotly_is_served_compressed_and_kept_by_the_browser(db):
    response = signed_in("viewer").get(plotly_address(), headers={"Accept-Encoding": "gzip"})

    assert b"plotly.js v" in gzip.decompress(response.content)[:100]
    assert "immutable" in response["Cache-Control"]
