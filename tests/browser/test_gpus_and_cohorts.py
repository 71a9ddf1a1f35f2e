from datetime import UTC, datetime

import pytest
from playwright.sync_api import expect

from tests.ingest.node_files import gpu_report
from tests.ingest.sending import send
from tests.reliability.fleet.scenes import bad_upgrade

pytestmark = pytest.mark.browser


def test_a_gpu_is_opened_from_the_list_and_its_rma_is_recorded(page, cluster):
    send(cluster, {"gpu-01/smi.txt": gpu_report(datetime(2026, 3, 1, tzinfo=UTC), "GPU-aa11", "1650001")})

    page.goto("/gpus/")
    page.get_by_role("link", name="1650001").click()
    expect(page.get_by_role("region", name="Nodes")).to_contain_text("gpu-01")
    page.get_by_role("button", name="Set the RMA status").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_role("combobox").select_option("requested")
    dialog.get_by_label("Reference").fill("RMA-7")
    dialog.get_by_label("Note").fill("Ship it <b>today</b>.")
    dialog.get_by_role("button", name="Save").click()

    for words in ("RMA requested", "Reference RMA-7", "Ship it <b>today</b>."):
        expect(page.get_by_role("region", name="RMA")).to_contain_text(words)


def test_the_cohorts_load_and_a_count_opens_its_incidents(page, cluster):
    send(cluster, bad_upgrade())

    page.goto("/cohorts/")
    upgrade = page.get_by_role("listitem").filter(has_text="Fails more since an upgrade")
    upgrade.get_by_role("link", name="12 failures").click()

    expect(page.get_by_role("heading", level=1)).to_contain_text("580.2")
    expect(page.get_by_role("row")).to_have_count(12)
