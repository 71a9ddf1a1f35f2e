"""PagerDuty and Opsgenie, as stand-ins on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from apprise.plugins.opsgenie import OPSGENIE_API_LOOKUP
from apprise.plugins.pagerduty import PAGERDUTY_API_LOOKUP

from reliability.models import Incident, Message
from reliability.review.incident_edits import edit
from tests.reliability.scenes import at, xid


class Pager(BaseHTTPRequestHandler):
    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.endswith("/close?identifierType=alias"):
            self.server.open.discard(self.path.split("/")[-2])
        elif event.get("event_action") == "resolve":
            self.server.open.discard(event["dedup_key"])
        else:
            self.server.open.add(event.get("dedup_key") or event.get("alias") or object())
        self.send_response(202)
        self.end_headers()
        self.wfile.write(b'{"requestId": "1"}')

    def log_message(self, *_):
        pass


@pytest.fixture(params=["pagerduty://routing@apikey", "opsgenie://apikey"])
def pager(request, monkeypatch, target):
    with HTTPServer(("127.0.0.1", 0), Pager) as server:
        server.open, server.url = set(), request.param
        for addresses in (PAGERDUTY_API_LOOKUP, OPSGENIE_API_LOOKUP):
            for region in addresses:
                monkeypatch.setitem(addresses, region, f"http://127.0.0.1:{server.server_port}/v2/alerts")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        target(server)
        yield server
        server.shutdown()


@pytest.mark.parametrize(("faults", "open_alerts"), [(2, [2, 1, 0]), (4, [1, 1, 1, 1, 0])], ids=["alone", "folded"])
def test_a_pagers_alert_closes_when_all_that_it_told_of_is_retracted(
    clock, cluster, send, rita, pager, faults, open_alerts
):
    clock.now = at(121)
    send(cluster, {name: text for n in range(faults) for name, text in xid(f"gpu-{n}", 30 * n).items()})
    clock.wait(minutes=1)
    seen = [len(pager.open)]

    for incident in Incident.objects.order_by("pk"):
        edit(rita, incident, {"dismissed": True}, reason="A drill")
        clock.wait(minutes=11)
        seen.append(len(pager.open))

    assert (seen, set(Message.objects.values_list("status", flat=True))) == (open_alerts, {"sent"})
