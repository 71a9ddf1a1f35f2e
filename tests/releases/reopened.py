"""A release's stored instance under today's code, in real processes that believe it is still that day."""

import json
import re
import shutil
import subprocess
import sys

import httpx

from tests.services.site import PATIENCE_SECONDS, wait_for


class Reopened:
    def __init__(self, site, release):
        self._site, self.client = site, json.loads((release / "client.json").read_text())
        site.env["FIRSTFAULT_RULES_DIR"] = str(release / "rules")
        if release.name != "0.1.0":  # it encrypted nothing
            site.env["FIRSTFAULT_ENCRYPTION_KEY"] = self.client["encryption_key"]
        if not site.env.get("FIRSTFAULT_DATABASE_URL"):
            self.run("restore", release / "backup.tar.xz")
            return
        data = site.folder / "data"
        shutil.unpack_archive(release / "backup.tar.xz", data)
        transplant = [sys.executable, "-m", "tests.releases.transplant", data / "firstfault.sqlite3"]
        subprocess.run(transplant, env=site.env | {"DJANGO_SETTINGS_MODULE": "webapp.settings"}, check=True)

    def _command(self, clock, *words):
        return [sys.executable, "-m", "tests.releases.clocked", self.client["now"], clock, *map(str, words)]

    def run(self, *words):
        command = self._command("ticking", *words)
        done = subprocess.run(command, env=self._site.env, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def serve(self):
        """With no worker and a stopped clock, so that nothing changes by itself."""
        self._site.start(*self._command("stopped", "serve", "--no-worker", "--bind", "127.0.0.1:0"))
        self.url = wait_for(lambda: re.search(r"is at (http://[^,]+),", self._site.log.read_text()))[1]
        self.api = self._site.api = self.visitor(Authorization=f"Bearer {self.client['admin']}")

    def visitor(self, **headers):
        headers |= {"Host": "localhost", "Connection": "close"}
        return httpx.Client(base_url=self.url, headers=headers, timeout=PATIENCE_SECONDS)

    def work(self):
        # The server that this source names is long gone, and its port may be another's.
        self.api.delete("/api/v1/clusters/beta/sources/prometheus/").raise_for_status()
        self._site.start(*self._command("ticking", "worker"))

    def get(self, path):
        return self.api.get(f"/api/v1/{path}").raise_for_status().json()

    def post(self, path, body, token):
        headers = {"Authorization": f"Bearer {self.client[token]}"}
        return self.api.post(f"/api/v1/{path}", json=body, headers=headers).raise_for_status().json()

    def attempt(self, job):
        return next(iter(self.get(f"attempts/?cluster=alpha&job={job}")["results"]), None)
