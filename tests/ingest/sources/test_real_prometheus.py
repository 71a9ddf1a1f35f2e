"""Against a real Prometheus, with history loaded by promtool."""

import json
import socket
import subprocess
import time
from contextlib import closing, suppress

import httpx
import pytest

from ingest.models import DataSource, MetricSeries
from ingest.sources import prometheus
from ingest.sources.client import RangeQuery, SourceClient
from ingest.sources.configuration import try_source
from tests.ingest.sources.scene import END, FAULT, answer, connect, coverage, job, record

pytestmark = pytest.mark.prometheus

ODD_HOSTS = ['a"} or up{x="', "b|.*", "c\\", "d$hosts`", "é(", "e\nf"]
NODES = [f"gpu-{number}" for number in range(1, 9)]
PASSWORD = "correct horse"
# Its bcrypt hash, at the lowest cost.
USERS = {"basic_auth_users": {"me": "$2b$04$2FzzdmtECLLGs9a6ho5cBuISEdpIXAN/TONZMmakb.2OafVJ8X5Bu"}}


def history():
    ecc, link = "DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", "node_infiniband_link_downed_total"
    series = [
        (ecc, f'Hostname={json.dumps(host, ensure_ascii=False)},gpu="0"', host == "gpu-2") for host in NODES + ODD_HOSTS
    ]
    series += [(link, f'instance="{host}.example.com:9100",device="mlx5_0"', host == "gpu-7") for host in NODES]
    times = range(int(END.timestamp()) - 3900, int(END.timestamp()) + 900, 15)
    lines = [f"{name}{{{labels}}} {3 + (breaks and t >= FAULT)} {t}" for name, labels, breaks in series for t in times]
    return "\n".join([*lines, "# EOF\n"])


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    (folder / "history").write_text(history())
    (folder / "prometheus.yml").write_text("{}")
    (folder / "web.yml").write_text(json.dumps(USERS))
    load = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "history", "data"]
    subprocess.run(load, cwd=folder, check=True, capture_output=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    flags = {
        "config.file": "prometheus.yml",
        "web.config.file": "web.yml",
        "web.listen-address": address,
        "storage.tsdb.path": "data",
        "query.max-samples": 1000,  # enough for a few nodes at a time
    }
    command = ["prometheus", *(f"--{name}={value}" for name, value in flags.items())]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(300):
                with suppress(httpx.TransportError):
                    if httpx.get(f"http://{address}/-/ready", auth=("me", PASSWORD), trust_env=False).is_success:
                        break
                time.sleep(0.1)
            yield f"http://{address}"
        finally:
            server.kill()


@pytest.fixture
def source(cluster, clock, url):
    return connect(cluster, "prometheus", url, username="me", secret=PASSWORD)


def test_the_default_query_finds_both_exporters_faults(cluster, source, clock):
    record(cluster, job(1, ["gpu-1", "gpu-2"]), job(2, ["gpu-7"]), job(3, ["gpu-3"]))
    clock.run(minutes=1)

    assert (answer(1).sub_domain, answer(1).nodes) == ("hardware", ("gpu-2",))
    assert (answer(2).sub_domain, answer(2).nodes) == ("network", ("gpu-7",))
    assert (answer(3).sub_domain, coverage("metrics", 3).status) == ("unattributed", "present")


def test_a_question_past_its_sample_limit_is_asked_in_parts(cluster, source, clock):
    record(cluster, job(1, NODES))
    clock.run(minutes=1)

    assert MetricSeries.objects.count() == 2 * len(NODES)
    assert MetricSeries.objects.values("stream").distinct().count() > 1


@pytest.mark.parametrize("host", [host for host in ODD_HOSTS if "." not in host] + ["gpu-.", "gpu-1|gpu-2"])
def test_a_hosts_name_stays_text(source, host):
    with closing(SourceClient(source)) as service:
        findings = prometheus.run_query(service, RangeQuery([host], FAULT - 60, FAULT))
        selected = service.post(
            "api/v1/query", {"query": f"{{Hostname=~{prometheus.host_pattern([host])}}}", "time": FAULT}, dict
        )

    expected = {host} & set(ODD_HOSTS)
    assert findings.heard == {one["metric"]["Hostname"] for one in selected["data"]["result"]} == expected


@pytest.mark.parametrize(
    ("changes", "ok", "told"),
    [
        ({}, True, "answers for 2 of the 2 nodes tried."),
        ({"secret": "wrong"}, False, "It answered 401"),
        ({"query": "sum({$hosts"}, False, "parse error"),
        ({"host_labels": "device"}, False, 'It knows hosts such as device="mlx5_0".'),
    ],
)
def test_trying_the_settings(cluster, source, changes, ok, told):
    record(cluster, job(state="COMPLETED"))
    DataSource.objects.update(**changes)

    trial = try_source(DataSource.objects.get())

    assert trial.ok == ok
    assert told in trial.message
