import pytest
from playwright.sync_api import expect

from reliability.drains.exclusions import excluded_nodes
from reliability.models import RepeatOffender
from tests.ingest.sending import send
from tests.reliability.fleet.scenes import five_memory_errors, good_jobs, three_owners

pytestmark = pytest.mark.browser


def test_from_the_suspects_to_a_weak_gpus_jobs(page, cluster):
    send(cluster, good_jobs() | three_owners())

    page.goto("/nodes/suspects/")
    page.get_by_role("region", name="Weak GPUs").get_by_role("link", name="Incident").click()
    page.get_by_role("link", name="Timeline and all evidence").click()
    page.locator("#other-jobs").get_by_role("link", name="Job 3").click()

    expect(page.get_by_role("region", name="Verdict")).to_contain_text("Drain gpu-03 and test GPU 5")
    assert excluded_nodes(cluster) == ["gpu-03"]


def test_a_reviewer_clears_a_repeat_offender(page, cluster):
    send(cluster, five_memory_errors())

    page.goto("/nodes/suspects/")
    page.get_by_role("region", name="Repeat offenders").get_by_role("link", name="gpu-03").click()
    page.get_by_role("button", name="Clear this node").click()
    page.locator("#clear-offender").get_by_label("Reason").fill("It has a new tray.")
    page.get_by_role("button", name="Clear", exact=True).click()

    expect(page.locator("main")).to_contain_text("It no longer counts as a repeat offender")
    assert RepeatOffender.objects.get().cleared_at
