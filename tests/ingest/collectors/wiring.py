"""A collector's loop, wired to the real API without a network."""

import httpx
from django.test import Client

from ingest.collectors.loop import Collector, CollectorLoop, ServerClient, ServerUnavailableError
from ingest.collectors.state import CollectorState
from ingest.outbox.inline import run_due_tasks
from webapp.accounts.tokens import create_token


class Wire:
    def __init__(self, cluster, folder):
        self.cluster, self.folder = cluster, folder
        self.token = create_token(f"collector-{cluster.name}", "ingest", cluster)[1]
        self.up, self.loses_answers = True, False
        self.now = None
        self.sent_bytes = 0

    def run(self, collector, name="slurm", **options):
        """One start of a collector, or of a function that takes a poll cycle, with --once. Then the server's work."""
        collector = collector if isinstance(collector, Collector) else Collector("test", collector)
        server = ServerClient("http://testserver", self.cluster.name, self.token, httpx.MockTransport(self._answer))
        state = CollectorState(self.folder / f"{name}.sqlite3")
        loop = CollectorLoop(collector, server, state, name, None, **options)
        if self.now:
            loop.clock = lambda: self.now
        try:
            loop.run()
        except ServerUnavailableError:
            if self.up and not self.loses_answers:
                raise
        finally:
            state.close()
        run_due_tasks()
        return loop

    def at(self, now):
        self.now = now
        return self

    def _answer(self, request):
        if not self.up:
            raise httpx.ConnectError("Connection refused")
        self.sent_bytes += len(request.content)
        headers = {name: value for name, value in request.headers.items() if name.startswith(("auth", "content-enc"))}
        answer = Client().post(request.url.path, request.content, "application/json", headers=headers)
        if self.loses_answers:
            raise httpx.ReadTimeout("timed out")
        return httpx.Response(answer.status_code, content=answer.content)


def reading(data):
    return lambda size, offset: data[offset : offset + size]
