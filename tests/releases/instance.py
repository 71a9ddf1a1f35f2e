"""An embedded instance in this process, driven through its commands and its API on a clock that the caller sets."""

from pathlib import Path

from click.testing import CliRunner
from django.test import Client

from ingest.outbox.inline import run_due_tasks
from tests.ingest.sending import run_periodic_tasks
from webapp.cli.main import main

HOST = "localhost"


class Instance:
    def __init__(self, clock, scratch):
        self.clock, self._scratch, self._imports = clock, scratch, 0
        self.token = self.run("token", "create", "admin", "--role", "admin")

    def run(self, *words):
        result = CliRunner().invoke(main, [str(word) for word in words], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout.strip()

    def imports(self, cluster, files, *options):
        self._imports += 1
        folder = Path(self._scratch, f"import-{self._imports}")
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        self.run("import", folder, "--cluster", cluster, *options)

    def client(self, token=None):
        return Client(headers={"Host": HOST, "Authorization": f"Bearer {token or self.token}"})

    def call(self, method, path, body=None, token=None):
        address = path if path.startswith("/") else f"/api/v1/{path}"
        answer = getattr(self.client(token), method)(address, body, content_type="application/json")
        assert answer.status_code < 300, (path, answer.content)
        return answer.json() if answer.content else None

    def post(self, path, body=None, token=None):
        return self.call("post", path, body, token)

    def rows(self, path):
        return self.call("get", path)["results"]

    def waits(self, seconds):
        """As a worker would spend them."""
        run_due_tasks()
        self.clock.shift(seconds)
        run_periodic_tasks()
