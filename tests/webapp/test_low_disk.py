"""New evidence is refused while the disk still has room for everything else."""

import json
import shutil
from io import BytesIO
from types import SimpleNamespace

import pytest

from ingest.collectors.loop import ServerRefusedError, ServerUnavailableError
from ingest.models import Delivery, Stream, Upload
from tests.webapp.attribution_protocol.exchange import XID, Session, entry
from tests.webapp.cli.running import folder_of, run
from tests.webapp.people import signed_in, with_token

GIB = 2**30
UPLOADS = "/api/v1/clusters/alpha/uploads/"


@pytest.fixture
def disk(cluster, monkeypatch):
    usage = SimpleNamespace(total=100 * GIB, free=GIB - 1)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    return usage


@pytest.mark.parametrize("size", [10, 4 * 2**20], ids=["in memory", "spooled"])
def test_an_upload_is_refused_with_the_way_out_and_other_changes_go_on(disk, size):
    admin = with_token("admin")

    refused = admin.post(UPLOADS, {"file": BytesIO(b"x" * size)})

    assert (refused.status_code, "firstfault prune" in refused.json()["detail"]) == (507, True)
    assert (Upload.objects.count(), admin.get("/healthz").json()["takes_uploads"]) == (0, False)
    assert admin.post("/api/v1/clusters/", {"name": "beta"}).status_code == 201


def test_an_upload_is_refused_if_it_would_take_the_room_that_is_kept_free(disk):
    admin, disk.free = with_token("admin"), GIB + 1000

    codes = [admin.post(UPLOADS, {"file": BytesIO(b"x" * size)}).status_code for size in (501, 500)]

    assert codes == [507, 202]


def test_the_import_page_and_the_command_say_so(disk, tmp_path):
    page = signed_in("admin").post("/import/", {"cluster": "alpha", "file": BytesIO(b"a line\n")})
    command = run("import", folder_of({"a.log": "a line\n"}, tmp_path / "job"), "--cluster", "alpha")

    assert ("nearly full" in page.text, "nearly full" in command.stderr, command.exit_code) == (True, True, 1)


def test_a_collector_keeps_what_was_refused_and_sends_it_when_there_is_room(disk, wire):
    with pytest.raises(ServerUnavailableError, match=r"507.*nearly full") as refusal:
        wire.run(lambda cycle: cycle.report("slurm-7.out", b"KeyError: 'labels'\n"))
    assert not isinstance(refusal.value, ServerRefusedError)

    disk.free = 2 * GIB
    wire.run(lambda cycle: None)

    assert [stream.path for stream in Stream.objects.all()] == ["slurm-7.out"]


def test_a_shippers_lines_and_observations_are_refused_too(disk):
    admin = with_token("admin")
    line = json.dumps({"message": "a line", "host": "gpu-1", "timestamp": "2026-03-02T10:00:00Z"})

    lines = admin.post("/api/v1/clusters/alpha/feeds/vector/lines/", line, "application/x-ndjson")
    observed = Session(admin, cluster="alpha").observe("syslog", entry(XID, "gpu-b"))

    assert (lines.status_code, observed.status_code, Delivery.objects.count()) == (507, 503, 0)
