import re

import pytest

from ingest.models import Attempt
from tests.reliability.figures.training import first_attempt, together, worked_example
from tests.reliability.scenes import xid
from tests.webapp.charts.checks import check

WEEK = "from=2026-03-02&to=2026-03-09"


def test_a_runs_page_is_reached_from_any_of_its_attempts(cluster, send, viewer):
    send(cluster, worked_example() | xid("gpu-05", 195.2))
    first, second = Attempt.objects.filter(job="1").order_by("number")

    page = viewer.get(f"/runs/{second.pk}/", follow=True)

    assert page.request["PATH_INFO"] == f"/runs/{first.pk}/"
    assert f'href="/runs/{first.pk}/"' in viewer.get(f"/jobs/{second.pk}/").text
    assert sum(page.context["run"].hours.values()) == pytest.approx(410 / 60)
    assert re.search(r"Save every <strong>5\d(\.\d)? min</strong> instead of every 2 h", page.text)
    assert len(check(page.context["timeline"])["traces"]) == 5


@pytest.mark.parametrize("runs", [1, 4])
def test_the_list_of_runs_makes_a_fixed_number_of_queries(cluster, send, viewer, django_assert_num_queries, runs):
    send(cluster, together(*(first_attempt(job, name=f"run-{job}") for job in range(1, runs + 1))))

    with django_assert_num_queries(7):
        assert len(viewer.get(f"/runs/?{WEEK}").context["page"].items) == runs
