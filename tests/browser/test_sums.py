"""The whole demo takes a minute to load and walk, so it is among the browser's tests."""

import pytest
import time_machine
from click.testing import CliRunner
from django.utils import timezone

from ingest.models import Cluster
from reliability.models import Report
from tests.webapp.people import signed_in
from tests.webapp.sums import check_sums
from webapp.cli.main import main
from webapp.figures.lists import LISTS

pytestmark = pytest.mark.browser


def test_every_figure_of_the_demo_is_the_sum_of_its_rows(db):
    CliRunner().invoke(main, ["demo", "load"])
    reports = [f"/reports/{pk}/" for pk in Report.objects.values_list("pk", flat=True)]
    account = Cluster.objects.get().attempts.order_by("-gpus")[0].account
    splits = [f"/reliability/split/?by={by}" for by in ("user", "partition", "size", "rack", "block")]

    # Open outages grow with every second.
    with time_machine.travel(timezone.now(), tick=False):
        reached = check_sums(signed_in("viewer"), "/", "/reliability/", *splits, *reports)
        check_sums(signed_in("viewer", slurm_accounts=[account]), "/reliability/?every=week")

    assert (len(reports), {name for name, _ in reached}) == (4, {one.name for one in LISTS})
