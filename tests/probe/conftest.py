import json
import os
import signal
import subprocess
from itertools import count
from pathlib import Path

import pytest

from tests.services.site import Site, wait_for

ROOT = Path(__file__).parents[2]
_ids = count(100)


@pytest.fixture(scope="session")
def python():
    path = os.environ.get("FIRSTFAULT_TEST_TORCH_PYTHON")
    assert path, "Set FIRSTFAULT_TEST_TORCH_PYTHON to a Python that has torch==2.13.0 and ./probe[spares]."
    return path


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("site"))
    # On a shared machine, steps do slow down. That alarm is tested on made-up heartbeats.
    site.env |= {"FIRSTFAULT_PROBE_SLOWDOWN": "50", "FIRSTFAULT_LEASE_SECONDS": "60", "PYTHONPATH": str(ROOT / "probe")}
    try:
        site.serve()
        site.env["FIRSTFAULT_SERVER"] = str(site.api.base_url)
        site.api.post("/api/v1/clusters/", json={"name": "alpha"}).raise_for_status()
        yield site
    finally:
        site.close()


@pytest.fixture(scope="session")
def launcher(python, site):
    command = [python, Path(__file__).with_name("trainer.py")]
    with subprocess.Popen(command, env=site.env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process


class Job:
    """Ranks 0 and 1 are on its first node, and 2 and 3 on its second."""

    def __init__(self, site, launcher, folder):
        self.id, self.folder, self._api, self._launcher, self._pids = str(next(_ids)), folder, site.api, launcher, []
        self.nodes = [f"n{self.id}-1", f"n{self.id}-2"]
        answer = self._api.post("/api/v1/clusters/alpha/probe-tokens/", json={"job": self.id})
        self.token = answer.raise_for_status().json()["token"]

    def start(self, function="train", env=None, **options):
        env = {"FIRSTFAULT_PROBE_TOKEN": self.token, "NODES": f"n{self.id}", **(env or {})}
        print(json.dumps([function, str(self.folder), env, options]), file=self._launcher.stdin, flush=True)
        self._pids = json.loads(self._launcher.stdout.readline())

    def attempt(self, condition):
        """The attempt, once its diagnosis meets the condition."""

        def found():
            self.seen = self._api.get("/api/v1/attempts/", params={"job": self.id}).json()["results"]
            return next((one for one in self.seen if one["diagnosis"] and condition(one, one["diagnosis"])), None)

        return wait_for(found)

    def blamed(self, cause):
        return self.attempt(lambda attempt, answer: attempt["incident"] and answer["cause"] == cause)["diagnosis"]

    def status(self):
        return self._api.get("/api/v1/heartbeats/", headers={"Authorization": f"Bearer {self.token}"}).json()

    def results(self):
        paths = [self.folder / f"result-{rank}" for rank in range(4)]
        wait_for(lambda: all(path.exists() for path in paths))
        return [json.loads(path.read_text()) for path in paths]

    def logs(self):
        return "".join(path.read_text() for path in sorted(self.folder.glob("log-*")))

    def stop(self):
        for pid in self._pids:  # the launcher does not reap them, so the ids stay theirs
            os.kill(pid, signal.SIGKILL)
        results = [path.read_text() for path in self.folder.glob("result-*")]
        print(self.logs(), results, self.status(), getattr(self, "seen", ""), sep="\n")


@pytest.fixture
def job(site, launcher, tmp_path):
    job = Job(site, launcher, tmp_path)
    yield job
    job.stop()
