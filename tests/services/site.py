"""An installation made of real processes."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

COMMAND = [sys.executable, "-m", "webapp.cli"]
PATIENCE_SECONDS = 90


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)
    return result


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def alive_in_group(leader):
    """The ids of a command's processes, in the order of their start."""
    rows = subprocess.run(["ps", "-A", "-o", "pgid=,pid=,stat="], capture_output=True, text=True, check=True).stdout
    alive = [row.split() for row in rows.splitlines()]
    return sorted(int(pid) for group, pid, state in alive if int(group) == leader.pid and not state.startswith("Z"))


def piecemeal(files):
    """Pads the syslog, so that the upload is too large for one transaction and can be interrupted half imported."""
    return files | {"syslog/messages": files["syslog/messages"] + " " * 600_000 + "\n"}


def _opened_by_reader(fifo):
    with suppress(OSError):
        return os.open(fifo, os.O_WRONLY | os.O_NONBLOCK)


class Site:
    def __init__(self, folder):
        self.folder = folder
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(("FIRSTFAULT_", "DJANGO"))}
        self.env |= {"FIRSTFAULT_DATA_DIR": str(folder / "data"), "FIRSTFAULT_LEASE_SECONDS": "3"}
        self.log = folder / "processes.log"
        self.api = None
        self.command = COMMAND
        self._started = []

    def run(self, *words):
        command = [*COMMAND, *map(str, words)]
        return subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=PATIENCE_SECONDS)

    def start(self, *command, **options):
        """In a process group of its own, as a shell would."""
        with self.log.open("a") as log:
            process = subprocess.Popen(command, env=self.env, stdout=log, stderr=log, process_group=0, **options)
        self._started.append(process)
        return self._started[-1]

    def worker(self):
        return self.start(*COMMAND, "worker")

    def serve(self, *options):
        said = len(self.log.read_text()) if self.log.exists() else 0
        server = self.start(*self.command, "serve", "--bind", "127.0.0.1:0", *options)
        self.env["FIRSTFAULT_TOKEN"] = token = self.run("token", "create", server.pid, "--role", "admin").stdout.strip()
        self.link = wait_for(lambda: re.search(r"Sign in: ((http://[^/]+)\S+)\n", self.log.read_text()[said:]))
        if self.api:
            self.api.close()
        # On a busy machine, the server may drop an idle connection just as it is used again.
        headers = {"Authorization": f"Bearer {token}", "Connection": "close"}
        self.api = httpx.Client(base_url=self.link[2], headers=headers, timeout=PATIENCE_SECONDS)
        return server

    def upload(self, files):
        parts = [("file", (path, text.encode())) for path, text in files.items()]
        answer = self.api.post("/api/v1/clusters/alpha/uploads/", files=parts, data={"path": list(files)})
        return answer.raise_for_status().json()["id"]

    def wait_until(self, status, *uploads):
        for upload in uploads:
            wait_for(lambda upload=upload: self.api.get(f"/api/v1/uploads/{upload}/").json()["status"] == status)

    def histories(self):
        """For each attempt, the sub-domain of every diagnosis that it has had."""
        attempts = self.api.get("/api/v1/attempts/").json()["results"]
        pages = [self.api.get(f"/api/v1/attempts/{attempt['id']}/diagnoses/").json() for attempt in attempts]
        return [[past["diagnosis"]["sub_domain"] for past in page["results"]] for page in pages]

    @contextmanager
    def stalled_store(self):
        """A worker that reaches the last file of the waiting upload blocks on it, having imported the others."""
        part = max(Path(self.env["FIRSTFAULT_DATA_DIR"]).glob("store/**/incoming/*"), key=lambda p: p.stat().st_size)
        kept = part.rename(self.folder / "kept")
        os.mkfifo(part)
        yield
        kept.replace(part)

    @contextmanager
    def mid_import(self, start):
        """`start` starts a worker. It is held at the waiting upload's last file until the block ends."""
        with self.stalled_store():
            started = start()
            (fifo,) = (path for path in self.folder.glob("data/store/**/incoming/*") if path.is_fifo())
            content, pipe = (self.folder / "kept").read_bytes(), wait_for(lambda: _opened_by_reader(fifo))
        yield started
        os.set_blocking(pipe, True)
        with suppress(BrokenPipeError), os.fdopen(pipe, "wb") as file:
            file.write(content)

    def close(self):
        if self.api:
            self.api.close()
        for process in self._started:
            if process.poll() is None or alive_in_group(process):
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        print(self.log.read_text() if self.log.exists() else "")
