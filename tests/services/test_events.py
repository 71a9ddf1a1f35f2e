"""Events and tickets, with a real server and its worker."""

import os
import signal
import socket
import sys
import threading
import time
from datetime import UTC, datetime

import standardwebhooks

from tests.ingest.otlp.exports import OTLP, START, XID, logs, record
from tests.reliability.scenes import MIDNIGHT, xid
from tests.reliability.trackers.stand_ins import GitLab
from tests.services.site import alive_in_group, wait_for
from tests.webapp.reporting.receivers import Program, serving

# As `firstfault`, but it waits for nothing to settle, and looks for events and tickets every second.
IMPATIENT = """
import datetime
from webapp.cli.database import open_database
from webapp.cli.main import main
open_database()
import reliability.tickets.requests, reliability.webhooks.announcements, webapp.celery
reliability.webhooks.announcements.SETTLE_TIME = reliability.tickets.requests.SETTLE_TIME = datetime.timedelta()
for task in ("announce_events", "sync_tickets"):
    webapp.celery.app.conf.beat_schedule[f"reliability.tasks.{task}"]["schedule"] = 1
main()
"""


def test_a_fault_is_one_event_across_a_restart_while_other_receivers_hang(site):
    def fault(node):
        return xid(node, (datetime.now(UTC) - MIDNIGHT).total_seconds() // 60)

    def logged():
        return site.api.get("/api/v1/webhook-deliveries/", params={"webhook": made["id"]}).json()["results"]

    site.command = [sys.executable, "-c", IMPATIENT]
    server = site.serve()
    with serving(Program, "http://{}/hook") as program, socket.create_server(("127.0.0.1", 0)) as silent:
        for name in ("dead", "also dead"):
            site.api.post(
                "/api/v1/webhooks/", json={"name": name, "url": f"http://127.0.0.1:{silent.getsockname()[1]}"}
            )
        made = site.api.post("/api/v1/webhooks/", json={"name": "restarts", "url": program.url}).json()
        site.upload(first := fault("gpu-01"))
        wait_for(lambda: [one["status"] for one in logged()] == ["delivered"])

        server.terminate()
        server.wait()
        wait_for(lambda: not alive_in_group(server))
        site.serve()
        site.wait_until("done", site.upload(first))
        site.upload(fault("gpu-02"))
        wait_for(lambda: [one["status"] for one in logged()] == ["delivered"] * 2)

    events = [standardwebhooks.Webhook(made["secret"]).verify(*request) for request in program.got]
    assert [(one["type"], one["data"]["recovery"]["exclude"]) for one in events] == [
        ("incident.opened", ["gpu-01"]),
        ("incident.opened", ["gpu-02"]),
    ]


class SlowGitLab(GitLab):
    """It creates an issue, and holds the answer back until `may_answer` is set."""

    def __init__(self):
        super().__init__()
        self.may_answer = threading.Event()

    def add(self, *issue):
        added = super().add(*issue)
        self.may_answer.wait(300)
        return added


def test_a_kernel_line_by_otlp_is_one_incident_one_ticket_and_one_event_though_the_server_is_killed(embedded):
    def export(request):
        site.api.post(f"{OTLP}/v1/logs", json=request, headers={"Authorization": f"Bearer {token}"}).raise_for_status()

    def listed(call, field):
        return [one[field] for one in site.api.get(f"/api/v1/{call}/").json()["results"]]

    site, embedded.command = embedded, [sys.executable, "-c", IMPATIENT]
    server = site.serve()
    token = site.run("token", "create", "otel", "--role", "ingest", "--cluster", "alpha").stdout.strip()
    first, second = (logs({"host.name": node}, record(XID, time.time() - START)) for node in ("gpu-01", "gpu-02"))
    with SlowGitLab() as tracker, serving(Program, "http://{}/hook") as program:
        site.api.post("/api/v1/trackers/", json=tracker.settings | {"automatic": True}).raise_for_status()
        secret = site.api.post("/api/v1/webhooks/", json={"name": "restarts", "url": program.url}).json()["secret"]
        export(first)
        wait_for(lambda: tracker.issues and listed("webhook-deliveries", "status") == ["delivered"])

        # The tracker has the ticket, and the server dies without knowing that.
        assert listed("incidents", "ticket") == [""]
        os.killpg(server.pid, signal.SIGKILL)
        wait_for(lambda: not alive_in_group(server))
        tracker.may_answer.set()
        site.serve()
        export(first)
        # Once a later fault has come through, any repeat of the first would have too.
        export(second)
        wait_for(lambda: len(list(filter(None, listed("incidents", "ticket")))) >= 2)
        wait_for(lambda: listed("webhook-deliveries", "status").count("delivered") >= 2)

    assert len(set(listed("incidents", "ticket"))) == len(listed("incidents", "id")) == 2
    assert [("gpu-01" in issue.title, issue.comments) for issue in tracker.issues] == [(True, []), (False, [])]
    events = [standardwebhooks.Webhook(secret).verify(*request) for request in program.got]
    assert [(one["type"], one["data"]["recovery"]["exclude"]) for one in events] == [
        ("incident.opened", ["gpu-01"]),
        ("incident.opened", ["gpu-02"]),
    ]
    assert len(site.api.get("/api/v1/search/", params={"cluster": "alpha", "q": "fallen off"}).json()["results"]) == 2
