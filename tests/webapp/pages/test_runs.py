import re

import pytest

from ingest.models import Attempt
from tests.reliability.figures.training import first_attempt, log, record, together, worked_example
from tests.reliability.scenes import DAY, xid
from tests.webapp.charts.checks import check
from tests.webapp.people import signed_in

WEEK = "from=2026-03-02&to=2026-03-09"


@pytest.fixture
def three_runs(cluster, send):
    unmeasured = together(*(record(3, at, at + 9, "FAILED", name="eval", gpus=8) for at in (0, 20, 40)))
    clean = record(2, DAY, DAY + 70, name="Tune", user="bob", gpus=512, on="dgx-1")
    files = clean | {"slurm-2.out": log(DAY + 10, 60, done=True)}
    send(cluster, worked_example() | xid("gpu-05", 195.2) | files | unmeasured)


def names(client, query):
    """What the page lists, if the call lists the same, one run at a time."""
    shown = [run.name for run in client.get(f"/runs/?{query}").context["page"].items]
    address, called = f"/api/v1/runs/?limit=1&{query.replace('order', 'ordering')}", []
    while address:
        answer = client.get(address).json()
        address, called = answer["next"], called + [run["name"] for run in answer["results"]]
    assert called == shown
    return shown


def test_runs_are_sorted_and_searched(three_runs, viewer):
    orders = {
        "-gpu_hours_lost": ["pretrain", "eval", "Tune"],
        "goodput": ["pretrain", "Tune", "eval"],
        "-goodput": ["Tune", "pretrain", "eval"],
        "-attempt_count": ["eval", "pretrain", "Tune"],
        "-gpus": ["Tune", "pretrain", "eval"],
    }
    searches = {text: ["Tune"] for text in ("tUNe", "BOB", "%232", "slurm-2.out", "DGX-1.example.com")}
    searches |= {"ann+Xid+79": ["pretrain"], "bob+Xid+79": [], "tune&from=2026-04-01&to=2026-05-01": []}

    assert {order: names(viewer, f"{WEEK}&order={order}") for order in orders} == orders
    assert names(viewer, f"{WEEK}&order=-start")[0] == "Tune"
    assert {text: names(viewer, f"q={text}") for text in searches} == searches
    assert names(signed_in("viewer", slurm_users=["ann"]), "q=%232") == []
    assert viewer.get("/api/v1/runs/?ordering=name").status_code == 400
    assert 'role="alert"' in viewer.get("/runs/?order=name").text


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

    with django_assert_num_queries(10):
        assert len(viewer.get(f"/runs/?{WEEK}").context["page"].items) == runs
