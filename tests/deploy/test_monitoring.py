"""The dashboard and the alert rules, on a real Prometheus that scrapes a real server."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path
from string import Template

import httpx
import pytest
import yaml

from tests.deploy.scene import troubled_morning
from tests.ingest.collectors.kubernetes.lab import free_port, until
from webapp.accounts.tokens import create_token

pytestmark = pytest.mark.prometheus

MONITORING = Path(__file__).parents[2] / "deploy" / "monitoring"
DASHBOARD = json.loads((MONITORING / "grafana-dashboard.json").read_text())
ALERTS = {
    rule["alert"]: rule
    for group in yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"]
    for rule in group["rules"]
}


def team(ratio, measured=0.9, gpu_hours=5000):
    figures = {"goodput_ratio": ratio, "goodput_measured_ratio": measured, "allocated_gpu_seconds": gpu_hours * 3600}
    return {f'firstfault_team_{name}{{window="7d",account="ml"}}': value for name, value in figures.items()}


def availability(ratio, covered=1):
    return {
        'firstfault_availability_ratio{window="7d"}': ratio,
        'firstfault_coverage_ratio{window="7d",source="nodes"}': covered,
    }


def feeds(kind, **counts):
    return {f'firstfault_feeds{{kind="{kind}",state="{state}"}}': count for state, count in counts.items()}


# The series that raise each alert, and then some that must not.
STORIES = {
    "FirstfaultDown": [{'up{job="firstfault"}': 0}, {'up{job="firstfault"}': 1}],
    "FirstfaultWorkIsLate": [{"firstfault_work_oldest_seconds{}": age} for age in (400, 200)],
    "FirstfaultWorkFailed": [{f'firstfault_work_items{{state="{state}"}}': 1} for state in ("failed", "waiting")],
    "FirstfaultDiskIsFull": [{"firstfault_takes_uploads{}": room} for room in (0, 1)],
    "FirstfaultFeedHasStopped": [feeds("slurm", quiet=1), feeds("slurm", ok=1, quiet=0), feeds("node", quiet=1)],
    "FirstfaultNodeFeedsHaveStopped": [feeds("node", ok=88, quiet=6, failing=6), feeds("node", ok=95, quiet=5)],
    "FirstfaultFaultyNodeInService": [
        {f'firstfault_node_needs_action{{node="a",state="{state}"}}': 1}
        for state in ("in_service", "out_of_service", "repaired")
    ],
    "FirstfaultAvailabilityIsLow": [availability(0.9), availability(0.99), availability(0.9, covered=0.1)],
    "FirstfaultTeamGoodputIsLow": [team(0.5), team(0.9), team(0.5, measured=0.1), team(0.5, gpu_hours=8)],
}


@contextmanager
def prometheus_scraping(server, folder):
    """With the shipped configuration, but for the address and the pace."""
    configuration = yaml.safe_load((MONITORING / "prometheus.yml").read_text())
    target = {"scheme": "http", "static_configs": [{"targets": [server.removeprefix("http://")]}]}
    configuration["scrape_configs"][0] |= target | {"scrape_interval": "5s"}
    (folder / "prometheus.yml").write_text(yaml.safe_dump(configuration | {"global": {"evaluation_interval": "1s"}}))
    (folder / "firstfault-token").write_text(create_token("prometheus", "viewer", None)[1] + "\n")
    shutil.copy(MONITORING / "alerts.yml", folder)
    address = f"127.0.0.1:{free_port()}"
    command = ["prometheus", "--config.file=prometheus.yml", f"--web.listen-address={address}"]
    with (
        subprocess.Popen([*command, "--storage.tsdb.path=data"], cwd=folder, stderr=subprocess.DEVNULL) as process,
        httpx.Client(base_url=f"http://{address}/api/v1/", trust_env=False, timeout=30) as api,
    ):
        try:
            until(lambda: api.get(f"http://{address}/-/ready").is_success)
            yield lambda path, **query: api.get(path, params=query).raise_for_status().json()["data"]
        finally:
            process.kill()


def test_every_query_finds_what_the_server_gives(live_server, cluster, send, tmp_path):
    troubled_morning(cluster, send)

    with prometheus_scraping(live_server.url, tmp_path) as ask:

        def found(query):
            return ask("query", query=query)["result"]

        until(lambda: found('ALERTS{alertname="FirstfaultFaultyNodeInService"}'), 120)
        until(lambda: not found('ALERTS{alertname="FirstfaultDown"}'))
        chosen, offered = {"window": "7d", "account": ".*"}, {}
        for variable in DASHBOARD["templating"]["list"]:
            if variable["type"] == "query":
                query = Template(variable["query"]).substitute(chosen)
                series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", query).groups()
                offered[variable["name"]] = ask(f"label/{label}/values", **{"match[]": series})
                chosen.setdefault(variable["name"], offered[variable["name"]][0])
        queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
        # An alert that is quiet must still name series that exist.
        selectors = [
            one for rule in ALERTS.values() for one in re.findall(r"(?:firstfault_\w+|\bup)(?:{.*?})?", rule["expr"])
        ]
        empty = [query for query in (*queries, *selectors) if not found(Template(query).substitute(chosen))]
        until(lambda: all(rule["health"] == "ok" for group in ask("rules")["groups"] for rule in group["rules"]))
        raised = [alert["annotations"]["summary"] for alert in ask("alerts")["alerts"]]

    assert offered == {"cluster": ["alpha"], "account": ["ann-lab", "bob-lab"]}
    assert empty == []
    assert len(selectors) >= len(ALERTS)
    assert raised == ["gpu-05 of alpha has a fault of its own, and still takes jobs."]


def test_each_alert_fires_once_for_two_web_servers_and_only_when_it_should(tmp_path):
    def case(alert, series, fires):
        given = [
            {"series": name.replace("{", f'{{cluster="eu",instance="{server}",'), "values": f"{value}+0x70"}
            for name, value in series.items()
            for server in "ab"
        ]
        firing = f'ALERTS{{alertname="{alert}",alertstate="firing"}}'
        check = {"expr": f"count({firing}) or vector(0)", "eval_time": "70m"}
        return {
            "interval": "1m",
            "input_series": given,
            "promql_expr_test": [check | {"exp_samples": [{"labels": "{}", "value": int(fires)}]}],
        }

    cases = [case(alert, series, index == 0) for alert in ALERTS for index, series in enumerate(STORIES[alert])]
    (tmp_path / "cases.yml").write_text(
        yaml.safe_dump({"rule_files": [str(MONITORING / "alerts.yml")], "tests": cases})
    )

    result = subprocess.run(["promtool", "test", "rules", "cases.yml"], cwd=tmp_path, capture_output=True, text=True)

    assert result.returncode == 0, result.stdout + result.stderr
