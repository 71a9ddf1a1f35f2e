import http.client
import os
import signal
import socket
import subprocess

import httpx
import pytest

from tests.services.site import alive_in_group, wait_for
from tests.webapp.cli.running import folder_of, run
from tests.webapp.pages.evidence import lost_gpu


def test_serve_signs_in_diagnoses_an_import_and_stops_whole_on_ctrl_c(site, tmp_path):
    site.env["FIRSTFAULT_LOG_LEVEL"] = "info"
    server = site.serve()

    assert httpx.get(site.link[1]).status_code == httpx.get(f"{site.link[2]}/healthz").status_code == 200
    imported = site.run("import", folder_of(lost_gpu(), tmp_path / "job"), "--cluster", "eu", "--server", site.link[2])
    assert (imported.returncode, site.histories()) == (0, [["hardware"]])
    assert "Task ingest.tasks.diagnose_jobs" in site.log.read_text()
    os.killpg(server.pid, signal.SIGINT)

    assert server.wait() == 0
    wait_for(lambda: not alive_in_group(server))
    assert "Traceback" not in site.log.read_text()


def test_serve_replaces_a_worker_that_died_and_leaves_nothing_behind_when_it_is_killed(embedded):
    server = embedded.serve()
    children = subprocess.run(["ps", "-A", "-o", "ppid=,pid="], capture_output=True, text=True, check=True).stdout
    worker = max(int(pid) for parent, pid in map(str.split, children.splitlines()) if int(parent) == server.pid)

    os.kill(worker, signal.SIGKILL)
    embedded.wait_until("done", embedded.upload(lost_gpu()))
    assert "The worker ended" in embedded.log.read_text()

    server.kill()
    wait_for(lambda: not alive_in_group(server))


def test_an_upload_may_come_in_chunks_and_none_is_kept_in_part(embedded):
    embedded.env["FIRSTFAULT_MAX_UPLOAD_BYTES"] = "5000"
    embedded.serve("--no-worker")

    def request(size):
        files = [("file", ("a.log", b"a\n")), ("file", ("b.log", b"b" * size))]
        return embedded.api.build_request("POST", "/api/v1/clusters/alpha/uploads/", files=files)

    def in_chunks(request):
        headers = {"Content-Type": request.headers["Content-Type"]}
        return embedded.api.post(request.url, content=iter([request.read()]), headers=headers)

    def cut_off(request):
        connection = http.client.HTTPConnection(request.url.host, request.url.port)
        connection.request("POST", request.url.path, request.read()[:-500], dict(request.headers))
        connection.sock.shutdown(socket.SHUT_WR)
        return connection.getresponse().read().decode()

    assert in_chunks(request(1000)).json()["size"] == 1002
    assert "takes at most" in in_chunks(request(9000)).text
    assert "cut off" in cut_off(request(1000))
    assert len(embedded.api.get("/api/v1/uploads/").json()["results"]) == 1


def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run("serve", "--bind", f"127.0.0.1:{taken.getsockname()[1]}")

    assert (result.exit_code, "address already in use. Choose another with --bind." in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("DATA_DIR", "/dev/null/data", "Cannot use the data folder"),
        ("DATABASE_URL", "oops", "FIRSTFAULT_DATABASE_URL"),
        ("REDIS_URL", "oops", "FIRSTFAULT_REDIS_URL"),
        ("STORAGE_URL", "ftp://store/", "FIRSTFAULT_STORAGE_URL"),
    ],
)
def test_a_wrong_setting_is_named_without_a_traceback(embedded, name, value, message):
    embedded.env[f"FIRSTFAULT_{name}"] = value

    result = embedded.run("serve", "--bind", "127.0.0.1:0")

    assert (result.returncode, message in result.stderr, "Traceback" in result.stderr) == (1, True, False)
