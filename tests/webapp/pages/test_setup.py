import hashlib
import shlex
import subprocess
from datetime import timedelta

import pytest
from django.utils import timezone

from ingest.collectors.messages import FeedStatus
from ingest.feeds.health import record_contact
from ingest.models import Cluster, Feed
from reliability.models import AlertTarget
from tests.reliability.scenes import job, kernel
from tests.webapp.people import bearing, signed_in, with_token
from webapp.accounts.models import Token
from webapp.accounts.tokens import create_token
from webapp.setup.commands import address_warnings, commands_for

SETUP = "/api/v1/clusters/alpha/setup/"
NODES = {"nodes.csv": "node,gpus\ngpu-01,8\ngpu-02,8\ngpu-03,8\ncpu-01,0\n"}


def test_an_empty_instance_leads_an_admin_to_the_page_until_evidence_arrives(db, send):
    admin = signed_in("admin")
    assert all("/settings/setup/" in admin.get(page).text for page in ("/", "/jobs/", "/feeds/"))
    assert "/settings/setup/" not in signed_in("viewer").get("/").text

    assert admin.post("/settings/setup/", {"name": "alpha"})["Location"] == "/settings/setup/?cluster=alpha"
    assert "Finish setting it up" in admin.get("/").text
    send(Cluster.objects.get(), job(1, 120))
    assert "Finish setting it up" not in admin.get("/").text


@pytest.mark.parametrize(("name", "error"), [("a; reboot", "letters, digits"), ("ALPHA", "already has that name")])
def test_a_bad_name_is_refused(cluster, name, error):
    assert error in signed_in("admin").post("/settings/setup/", {"name": name}).text
    assert Cluster.objects.count() == 1


def test_a_token_is_made_only_on_request_shown_once_and_can_only_send(cluster):
    admin = with_token("admin")
    assert (admin.get(SETUP).json()["token"], Token.objects.filter(role="ingest").count()) == (None, 0)

    create_token("collectors-alpha", "viewer")
    first, second = admin.post(SETUP).json(), admin.post(SETUP).json()

    assert all(first["token"] in first["commands"][name] for name in ("settings", "kubernetes", "opentelemetry"))
    assert "ff_" not in admin.get(SETUP).text + signed_in("admin").get("/settings/setup/").text
    message = {"status": {"kind": "slurm"}, "load": {}}
    for collector in (bearing(made["token"]) for made in (first, second)):
        assert collector.post("/api/v1/clusters/alpha/feeds/slurm/", message, "application/json").status_code == 202
        assert collector.get("/api/v1/attempts/").status_code == 403


def test_evidence_is_ticked_off_and_nodes_without_logs_are_named(cluster, send):
    admin = with_token("admin")

    def now():
        setup = admin.get(SETUP).json()
        return setup["live"], {one["name"]: one["state"] for one in setup["evidence"] if one["needed"]}

    assert now() == (False, dict.fromkeys(["nodes", "jobs", "output", "node_logs"], "missing"))
    send(cluster, NODES | job(1, 120, error="KeyError: 'ids'") | kernel("gpu-01", 10, "eth0: link up"))
    assert now() == (False, {"nodes": "arrived", "jobs": "arrived", "output": "arrived", "node_logs": "partial"})
    assert "Start the collector on gpu-[02-03] too." in admin.get(SETUP).text

    record_contact(cluster.pk, "slurm", FeedStatus("slurm", next_contact_seconds=60))
    record_contact(cluster.pk, "gpu-02", FeedStatus("node"))
    record_contact(cluster.pk, "gpu-03", FeedStatus("node", errors=["/dev/kmsg: Permission denied"]))
    assert now()[0]
    assert "Start the collector on gpu-03 too." in admin.get(SETUP).text
    assert "/dev/kmsg: Permission denied" in signed_in("admin").get("/settings/setup/").text

    Feed.objects.filter(name="slurm").update(quiet_at=timezone.now() - timedelta(seconds=1))
    assert not now()[0]


def test_it_says_why_the_collector_has_sent_no_output(cluster):
    record_contact(cluster.pk, "slurm", FeedStatus("slurm"))
    cluster.jobs.create(scheduler_id="7").gaps.create(source="job", subject="/home/a.out", reason="Permission denied.")

    assert "could not read /home/a.out: Permission denied." in signed_in("admin").get("/settings/setup/").text


def test_only_what_serves_this_cluster_counts_as_set_up(cluster):
    AlertTarget.objects.create(name="owners", mails_owners=True)
    AlertTarget.objects.create(name="other", events=["feed"], cluster=Cluster.objects.create(name="beta"))

    assert [one["name"] for one in with_token("admin").get(SETUP).json()["integrations"] if one["on"]] == ["owners"]


def test_the_shell_stores_the_settings_as_they_are_and_for_root_alone(settings, tmp_path):
    settings.SELF_SIGNED_CERTIFICATE = "-----BEGIN CERTIFICATE-----\nAAAA\n"
    server = "https://ff.example.org/a b$(echo c)'"
    command = commands_for(Cluster(name="alpha"), server, "ff_x").settings.replace("/etc/firstfault", str(tmp_path))

    script = f'{command}\n. {tmp_path}/collect.env; echo "$FIRSTFAULT_SERVER"; cat "$SSL_CERT_FILE"'
    shown = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=True).stdout

    assert shown == f"{server}\n{settings.SELF_SIGNED_CERTIFICATE}"
    assert (tmp_path / "collect.env").stat().st_mode & 0o777 == 0o600


def test_the_agent_comes_from_this_server_with_its_hash_or_else_from_the_checkout(settings, tmp_path):
    settings.ASSETS, cluster = tmp_path / "my checkout", Cluster(name="alpha")
    assert shlex.split(commands_for(cluster, "https://ff").install)[-1] == f"{tmp_path}/my checkout/agent"

    (packages := settings.ASSETS / "static/packages").mkdir(parents=True)
    for name in ("agent", "probe"):
        (packages / f"firstfault_{name}-1-py3-none-any.whl").write_text(name)

    assert shlex.split(commands_for(cluster, "https://ff").install)[-2:] == [
        "install",
        f"https://ff/static/packages/firstfault_agent-1-py3-none-any.whl#sha256={hashlib.sha256(b'agent').hexdigest()}",
    ]


@pytest.mark.parametrize(
    ("server", "warning"),
    [("http://[::1]:8000", "cannot reach"), ("http://ff.example.org", "plain HTTP"), ("https://ff", "no link")],
)
def test_an_address_that_will_not_do_is_pointed_out(settings, server, warning):
    settings.BASE_URL = ""

    assert warning in address_warnings(server)[0]
