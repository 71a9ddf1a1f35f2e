import re

import httpx
import pytest
from playwright.sync_api import expect

from ingest.models import Cluster
from tests.reliability.scenes import job, kernel

pytestmark = pytest.mark.browser


def test_an_admin_gets_from_an_empty_instance_to_a_live_cluster_without_a_reload(page, send):
    page.goto("/")
    page.get_by_role("link", name="Connect a cluster").click()
    page.get_by_label("The cluster's name").fill("alpha")
    page.get_by_role("button", name="Continue").click()
    page.get_by_role("button", name="Make a token").click()
    expect(page.locator("#evidence-output")).to_contain_text("Most failures stay unattributed")
    told = dict(re.findall(r"FIRSTFAULT_(\w+)=(\S+)", page.locator("#settings").inner_text()))

    address = f"{told['SERVER']}/api/v1/clusters/{told['CLUSTER']}/feeds/slurm/"
    message, headers = {"status": {"kind": "slurm"}, "load": {}}, {"Authorization": f"Bearer {told['TOKEN']}"}
    httpx.post(address, json=message, headers=headers, trust_env=False, timeout=60).raise_for_status()
    expect(page.locator("#evidence-jobs")).to_contain_text("has made contact", timeout=30_000)
    nodes = {"nodes.csv": "node,gpus\ngpu-01,8\n"}
    send(Cluster.objects.get(), nodes | job(1, 120, error="KeyError: 'ids'") | kernel("gpu-01", 10, "eth0: link up"))

    expect(page.get_by_text("alpha is live.")).to_be_visible(timeout=30_000)
    expect(page.locator("#evidence-node_logs")).to_contain_text("Arrived")
    expect(page.locator("#settings")).to_contain_text(told["TOKEN"])
    page.get_by_role("link", name="Set-up").click()
    expect(page.get_by_role("button", name="Make a token")).to_be_visible()
    assert told["TOKEN"] not in page.content()
