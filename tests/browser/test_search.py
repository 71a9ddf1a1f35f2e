import pytest
from playwright.sync_api import expect

from tests.reliability.figures.test_checkpoint_advice import CRASH, training
from tests.webapp.pages.evidence import ROOT_LINE, XID, lost_gpu, record, sacct

pytestmark = pytest.mark.browser


def search(page, text):
    page.get_by_role("main").get_by_role("searchbox").fill(text)
    with page.expect_navigation():
        page.keyboard.press("Enter")


def test_from_what_is_pasted_to_a_job_and_through_its_rule_to_the_line(page, cluster, send):
    send(cluster, lost_gpu() | {"more.txt": sacct(record(79, "eval", "u2", state="COMPLETED", on="gpu-09"))})
    page.goto("/jobs/")

    for text in (" /home/u1/slurm-4242.out ", "Xid 79", "U1 GPU-02.example.com"):
        search(page, text)
        expect(page.locator(".jobs .open")).to_have_text(["4242"])

    page.get_by_role("link", name="Rules", exact=True).click()
    search(page, XID)
    page.locator("#recognised").get_by_role("link", name="See the jobs and nodes that it matched").click()
    expect(page.locator("#matched-nodes")).to_contain_text("gpu-02")
    page.locator("#matched-jobs .quote").click()
    expect(page.locator(f"#L{ROOT_LINE}[aria-current]")).to_be_in_viewport()


def test_from_the_tab_of_runs_to_advice_for_one_that_never_saved(page, cluster, send):
    send(cluster, training(1, "FAILED", (), CRASH) | training(2, saves=[100], gpus=512))
    names = page.locator("tbody .lead")

    page.get_by_role("link", name="Runs", exact=True).click()
    expect(names).to_have_text(["run-1", "run-2"])
    page.get_by_role("link", name="GPUs", exact=True).click()
    expect(names).to_have_text(["run-2", "run-1"])
    search(page, "KEYERROR")
    expect(names).to_have_text(["run-1"])
    names.get_by_role("link").click()

    expect(page.locator("#checkpoint-advice")).to_contain_text(
        "shows no checkpoint in 3.7 h of training. Save every 21 min."
    )
