from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect

from ingest.outbox.inline import run_due_tasks
from tests.webapp.pages.evidence import ROOT_LINE, XID, job_address, lost_gpu, record, sacct, traceback

pytestmark = pytest.mark.browser

DROP = """([name, text]) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([text], name));
    document.querySelector(".drop").dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
}"""


def import_into(page, cluster):
    page.get_by_label("Cluster").fill(cluster)
    page.get_by_role("button", name="Import", exact=True).click()


def tab_to(page, target):
    for _ in range(60):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"Tab never reaches {target}")


def test_two_files_of_one_name_are_both_imported(page):
    page.get_by_role("link", name="Import evidence").click()
    for job in (1, 2):
        file = {"name": "sacct.txt", "mimeType": "text/plain", "buffer": sacct(record(job=job)).encode()}
        page.locator("input[type=file]:not([webkitdirectory])").set_input_files(file)
    import_into(page, "alpha")
    expect(page.get_by_text("The files are stored")).to_be_visible()
    run_due_tasks()

    expect(page.get_by_role("row", name="sacct.txt")).to_have_count(2)


def test_a_cluster_is_deleted_by_typing_its_name(page, cluster):
    page.goto(urljoin(page.url, "/settings/clusters/"))
    page.get_by_role("button", name="Delete alpha").click()
    page.get_by_label("Type alpha to confirm").fill("alpha")
    page.get_by_role("button", name="Delete for good").click()

    expect(page.get_by_text("Deleted the cluster alpha.")).to_be_visible()


def test_an_uploaded_folder_leads_to_the_root_line(page, tmp_path):
    for name, text in lost_gpu().items():
        (tmp_path / "incident" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "incident" / name).write_text(text)

    page.get_by_role("link", name="Import evidence").click()
    page.get_by_label("Choose a folder").set_input_files(tmp_path / "incident")
    import_into(page, "alpha")
    expect(page.get_by_text("The files are stored")).to_be_visible()
    run_due_tasks()
    expect(page.get_by_role("row", name="incident/syslog/messages")).to_contain_text("nodes gpu-[01-02]")
    page.get_by_role("link", name="4242", exact=True).click()
    expect(page.get_by_role("region", name="Verdict")).to_contain_text("Hardware")
    expect(page.get_by_role("region", name="Verdict")).to_contain_text("gpu-02")
    page.get_by_role("link", name=f"incident/syslog/messages, line {ROOT_LINE}").first.click()

    line = page.locator(".log [aria-current]")
    expect(line).to_contain_text(XID)
    expect(line).to_contain_text("Root")
    expect(line).to_be_in_viewport()


def test_a_dropped_file_survives_a_refusal_and_is_then_imported(page):
    page.goto("/import/")
    page.evaluate(DROP, ["slurm-7.out", traceback("KeyError: 'position_ids'")])

    import_into(page, "two words")
    expect(page.get_by_role("alert")).to_contain_text("letters, digits, dots")
    import_into(page, "alpha")
    expect(page.get_by_text("The files are stored")).to_be_visible()
    run_due_tasks()

    expect(page.get_by_role("row", name="position_ids")).to_contain_text("Application")


def test_the_keyboard_alone_leads_from_the_list_to_the_root_line(page, cluster, send):
    send(cluster, lost_gpu())
    page.reload()

    page.keyboard.press("/")
    page.keyboard.type("gpu-02\n")
    page.wait_for_url("**/jobs/?q=gpu-02")
    for target in (page.get_by_role("link", name="4242", exact=True), page.locator("a.quote").first):
        tab_to(page, target)
        with page.expect_navigation():
            page.keyboard.press("Enter")
    for keys in ("g1\n", "n"):
        with page.expect_navigation():
            page.keyboard.type(keys)

    expect(page.locator(".log [aria-current]")).to_contain_text(XID)


def test_a_verdict_is_copied_as_markdown(page, cluster, send):
    send(cluster, lost_gpu())
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(job_address())

    page.get_by_role("button", name="Copy as Markdown").click()

    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert XID in page.evaluate("navigator.clipboard.readText()")
