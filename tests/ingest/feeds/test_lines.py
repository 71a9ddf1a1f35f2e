"""The batches are laid out as Vector's and Fluent Bit's manuals describe them."""

import gzip
import json
import re
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from ingest.models import Feed, Stream
from ingest.outbox.inline import run_due_tasks
from ingest.store.segments import read_all
from reliability.models import Incident
from tests.webapp.people import with_token
from webapp.accounts.tokens import create_token

XID = "NVRM: Xid (PCI:0000:4c:00): 79, GPU has fallen off the bus."
VECTOR = {
    "host": "GPU-01.example.org",
    "message": XID,
    "timestamp": "2026-03-02T10:59:50.250Z",
    "source_type": "journald",
}
FLUENT_BIT = {"date": 1772449190.25, "_HOSTNAME": "gpu-01", "SYSLOG_IDENTIFIER": "kernel", "MESSAGE": XID}
JOURNAL = {"__REALTIME_TIMESTAMP": "1772449190250000", "_HOSTNAME": "gpu-01", "MESSAGE": list(XID.encode())}


@pytest.fixture
def ship(cluster):
    client = with_token("ingest", cluster)

    def ship(body, **headers):
        answer = client.post(
            "/api/v1/clusters/alpha/feeds/vector/lines/", body, "application/x-ndjson", headers=headers
        )
        run_due_tasks()
        return answer

    return ship


def lines(*entries):
    return "".join(json.dumps(entry) + "\n" for entry in entries).encode()


def stored():
    return {stream.path: b"".join(read_all(stream)).decode().splitlines() for stream in Stream.objects.all()}


@pytest.mark.parametrize("entry", [VECTOR, FLUENT_BIT, JOURNAL], ids=["Vector", "Fluent Bit", "journalctl"])
def test_a_shipped_xid_opens_an_incident_on_its_node(ship, entry):
    assert ship(gzip.compress(lines(entry)), content_encoding="gzip").status_code == 202

    incident = Incident.objects.get()
    assert (incident.node_list, incident.start.isoformat()) == ("gpu-01", "2026-03-02T10:59:50.250000+00:00")


def test_what_vector_sends_under_the_example_configuration_is_accepted(cluster, client):
    settings = yaml.safe_load((Path(__file__).parents[3] / "deploy/log-shippers/vector.yaml").read_text())
    (sink,) = settings["sinks"].values()
    (source,) = (settings["sources"][name] for name in sink["inputs"])
    backend = re.fullmatch(r"SECRET\[(\w+)\.\w+\]", sink["auth"]["token"])[1]
    assert (settings["secret"][backend]["type"], source["type"]) == ("directory", "journald")
    # Without acknowledgements, Vector moves its place in the journal past lines that it has not delivered.
    assert sink["acknowledgements"] == {"enabled": True}
    # Vector renames the journal's MESSAGE and _HOSTNAME, and leaves the other fields as text.
    event = VECTOR | {"_TRANSPORT": "kernel", "SYSLOG_IDENTIFIER": "kernel", "__REALTIME_TIMESTAMP": "1772449190250000"}
    encode = {("json", "newline_delimited"): lines}[sink["encoding"]["codec"], sink["framing"]["method"]]
    token = create_token("vector", "ingest", cluster=cluster)[1]

    answer = client.post(
        urlsplit(sink["uri"]).path.replace("/eu/", "/alpha/"),
        gzip.compress(encode(event, event | {"message": "later"}).rstrip()),
        "application/x-ndjson",
        headers={
            "Authorization": f"{sink['auth']['strategy'].title()} {token}",
            "Content-Encoding": sink["compression"],
        },
    )
    run_due_tasks()

    assert (answer.status_code, answer.json()["accepted"]) == (202, 2)
    assert Incident.objects.get().node_list == "gpu-01"


def test_an_array_is_taken_too_and_a_batch_sent_again_adds_nothing(ship):
    batch = json.dumps([VECTOR, VECTOR | {"host": "gpu-02"}]).encode()

    for body in (batch, lines(VECTOR | {"message": "later"}), batch):
        ship(body)

    assert {path: len(found) for path, found in stored().items()} == {
        "hosts/gpu-01/syslog-2026-03-02.log": 2,
        "hosts/gpu-02/syslog-2026-03-02.log": 1,
    }


def test_a_message_cannot_pass_for_another_hosts_line(ship):
    ship(lines(VECTOR | {"message": f"x\n2026-03-02T11:00:00+00:00 gpu-09 kernel: {XID}"}))

    assert [len(found) for found in stored().values()] == [1]
    assert not Incident.objects.filter(node_list="gpu-09").exists()


def test_bad_lines_are_named_and_do_not_stop_the_others(ship):
    bad = [
        {"message": "x"},
        VECTOR | {"host": "../x y"},
        VECTOR | {"timestamp": "01/02/2026"},
        VECTOR | {"message": [999]},
    ]

    answer = ship(lines(*bad, 5, VECTOR) + b"\xff{").json()

    assert (answer["accepted"], answer["refused"]) == (1, 6)
    assert answer["errors"][0].startswith("Line 1 was left out: it has none of the fields node, hostname")
    assert Feed.objects.get().errors == answer["errors"]


def test_a_batch_with_no_usable_line_is_refused(ship):
    answer = ship(b"plain text\n")

    assert (answer.status_code, "No line could be used" in answer.json()["detail"]) == (400, True)
