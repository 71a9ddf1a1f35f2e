"""Events, with a real server and its worker."""

import socket
import sys
from datetime import UTC, datetime

import standardwebhooks

from tests.reliability.scenes import MIDNIGHT, xid
from tests.services.site import alive_in_group, wait_for
from tests.webapp.reporting.receivers import Program, serving

# As `firstfault`, but it waits for nothing to settle, and looks for events every second.
IMPATIENT = """
import datetime
from webapp.cli.database import open_database
from webapp.cli.main import main
open_database()
import reliability.webhooks.announcements, webapp.celery
reliability.webhooks.announcements.SETTLE_TIME = datetime.timedelta()
webapp.celery.app.conf.beat_schedule["reliability.tasks.announce_events"]["schedule"] = 1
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
