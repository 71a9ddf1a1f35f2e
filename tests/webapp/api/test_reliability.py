import csv
import io
import json
from datetime import UTC, datetime, timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families

from ingest.models import Cluster
from ingest.outbox.inline import run_due_tasks
from reliability.models import Rollup
from tests.reliability.figures.training import record, worked_example
from tests.reliability.scenes import MIDNIGHT, at, xid
from tests.webapp.cli.running import run
from tests.webapp.people import with_token

WEEK = {"cluster": "alpha", "from": "2026-03-02T00:00:00Z", "to": "2026-03-09T00:00:00Z"}
FLAGS = [word for name, value in WEEK.items() for word in (f"--{name}", value)]


@pytest.fixture
def worked(cluster, send):
    send(cluster, worked_example() | xid("gpu-05", 195.2))


def test_the_call_and_the_command_give_the_same_json(worked, admin):
    answer = admin.get("/api/v1/reliability/", WEEK).json()

    assert answer == json.loads(run("report", *FLAGS, "--format", "json").stdout)
    assert (answer["from"], answer["failures"], answer["availability"]) == (WEEK["from"], 1, None)
    assert (answer["goodput"]["ratio"], answer["mttr"]["mean_hours"]) == (0.75, None)


def test_each_format_of_the_report(worked):
    text, markdown, html, table = (
        run("report", *FLAGS, "--format", f).stdout for f in ("text", "markdown", "html", "csv")
    )

    assert all(
        "75.0% (incomplete)" in one and "Job records cover 4% of the period" in one for one in (text, markdown, html)
    )
    assert "| Lost work | 60 |" in markdown
    assert dict(csv.reader(io.StringIO(table)))["goodput.gpu_hours.recovery"] == "35.0"


def test_the_command_names_what_is_wrong(cluster):
    assert "There are: alpha." in run("report", "--cluster", "beta").stderr
    assert "`to` is not a time" in run("report", "--cluster", "alpha", "--to", "31/12").stderr
    assert "No job of the account “speach”" in run("report", "--cluster", "alpha", "--account", "speach").stderr


def test_the_command_reports_on_one_account(cluster, send, admin):
    send(cluster, record(1, 0, 60, "NODE_FAIL") | record(2, 0, 60, "PREEMPTED", user="bob", gpus=8))

    text, data = (run("report", *FLAGS, "--account", "bob-lab", "--format", form).stdout for form in ("text", "json"))

    assert json.loads(data) == admin.get("/api/v1/reliability/", WEEK | {"account": "bob-lab"}).json()
    assert text.startswith("Reliability of alpha, account bob-lab,")
    assert ("Preemption" in text, "Hardware" in text, "MTTR" in text) == (True, False, False)


def test_rebuild_restores_the_rollups(worked, admin):
    before = admin.get("/api/v1/reliability/", WEEK).json()
    Rollup.objects.update(productive=1)

    assert "1 runs" in run("rebuild").stdout
    assert admin.get("/api/v1/reliability/", WEEK).json() == before


def test_trends_groups_and_runs(worked, admin):
    answer = admin.get("/api/v1/reliability/", {**WEEK, "every": "day", "by": "user"}).json()
    [listed] = admin.get("/api/v1/runs/", WEEK).json()["results"]
    detail = admin.get(f"/api/v1/runs/{listed['id']}/").json()

    assert [day["goodput"]["ratio"] for day in answer["trend"]] == [0.75] + [None] * 6
    assert [group["name"] for group in answer["groups"]] == ["ann"]
    assert [attempt["tie"] for attempt in detail["attempts"]] == [None, "requeue"]
    assert detail["checkpoint_advice"]["mean_time_to_failure_seconds"] == pytest.approx(395 * 60)


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ("cluster=alpha&from=2026-03-02T01:00:00+01:00&to=2026-03-02 12:00", 200),
        ("cluster=alpha&from=1970-01-01&to=1970-01-02", 200),
        ("", 400),
        ("cluster=gamma", 404),
        ("cluster=alpha&to=0001-01-01", 400),
        ("cluster=alpha&user=%00", 400),
        ("cluster=alpha&by=rack", 200),
        ("cluster=alpha&block=mistyped", 400),
        ("cluster=alpha&by=colour", 400),
    ],
)
def test_parameters(cluster, admin, query, status):
    Cluster.objects.create(name="beta")

    assert admin.get(f"/api/v1/reliability/?{query}").status_code == status


def test_a_job_reports_its_progress(cluster, send, admin):
    send(cluster, record(1, 0, 60))
    collector, viewer = with_token("ingest", cluster), with_token("viewer")
    marks = [{"kind": "started", "time": at(10).isoformat()}, {"kind": "step", "time": at(60).isoformat(), "step": 50}]

    def post(client, name="alpha", **body):
        return client.post(f"/api/v1/clusters/{name}/progress/", {"job": "1", **body}, "application/json").status_code

    assert (post(viewer, marks=marks), post(collector, "beta", marks=marks)) == (403, 403)
    assert post(collector, marks=[{"kind": "step", "time": "9999-01-01T00:00:00Z"}]) == 400
    assert post(collector, marks=[{**marks[1], "seconds": "nan"}]) == 400
    assert post(collector, marks=marks, run="llama") == 204
    run_due_tasks()
    assert admin.get("/api/v1/reliability/", WEEK).json()["goodput"]["gpu_hours"]["productive"] == 50
    assert cluster.runs.get().name == "llama"


def test_prometheus_needs_a_token_and_gets_the_last_days(cluster, send, client):
    minute = (datetime.now(UTC) - MIDNIGHT) // timedelta(minutes=1)
    send(cluster, record(1, minute - 200, minute - 100, "NODE_FAIL"))

    answer = with_token("viewer").get("/metrics", headers={"Accept": "application/openmetrics-text;version=1.0.0"})
    families = text_string_to_metric_families(answer.text)
    week = {one.name: one.value for family in families for one in family.samples if one.labels.get("window") == "7d"}

    assert client.get("/metrics").status_code == 401
    assert week["firstfault_job_loss_gpu_seconds"] == 30 * 3600
    assert "firstfault_goodput_ratio" not in week
