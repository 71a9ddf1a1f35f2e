"""oidc-provider-mock on loopback, behind a relay that records what it is asked and can spoil its answers.

The mock needs an older Authlib than the server does, so it has an environment of its own.
"""

import os
import subprocess
import threading
from contextlib import contextmanager
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import httpx
import pytest
from django.db.models import F
from django.test import Client

from webapp.accounts.models import Identity

PYTHON = Path(os.environ.get("FIRSTFAULT_TEST_OIDC_PYTHON") or Path.home() / ".cache/firstfault-ci/oidc/bin/python")
MOCK = """
import sys, oidc_provider_mock
with oidc_provider_mock.run_server_in_thread(require_client_registration=True, require_nonce=True) as server:
    print(server.server_port, flush=True)
    sys.stdin.read()
"""


class Relay(BaseHTTPRequestHandler):
    def relay(self):
        provider, address = self.server.provider, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        provider.asked.append(dict(parse_qsl(address.query) + parse_qsl(body.decode())))
        answer = provider.mock.request(self.command, self.path, content=body, headers=dict(self.headers))
        content = (provider.alter(address.path, answer) or answer.text).encode()
        self.send_response(503 if provider.is_down else answer.status_code)
        for name in answer.headers.keys() & {"content-type", "location"}:
            self.send_header(name, answer.headers[name])
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = relay

    def log_message(self, *_):
        pass


class Provider:
    def __init__(self, mock, url):
        self.mock, self.url = mock, url

    def serve(self, settings, site="http://localhost"):
        """Register a client, and give the server its settings. `alter` may return another text for an answer."""
        self.is_down, self.asked, self.alter = False, [], lambda path, answer: None
        client = self.mock.post("/oauth2/clients", json={"redirect_uris": [f"{site}/sign-in/oidc/callback/"]}).json()
        settings.BASE_URL, settings.OIDC_ISSUER = site, self.url
        settings.OIDC_CLIENT_ID, settings.OIDC_CLIENT_SECRET = client["client_id"], client["client_secret"]
        return self

    def knows(self, subject, name=None, groups=(), **claims):
        self.mock.put(f"/users/{subject}", json={"preferred_username": name, "groups": list(groups), **claims})

    def revokes(self, subject):
        self.mock.post(f"/users/{subject}/revoke-tokens")

    def callback(self, client, subject, **form):
        """Start to sign in, and return the address to which the provider sends the browser back."""
        answer = self.mock.post(client.get("/sign-in/oidc/?next=/jobs/")["Location"], data={"sub": subject, **form})
        assert answer.is_redirect, answer.text
        back = urlsplit(answer.headers["Location"])
        return f"{back.path}?{back.query}"

    def signs_in(self, subject, name=None, groups=(), **claims):
        self.knows(subject, name, groups, **claims)
        client = Client()
        assert client.get(self.callback(client, subject))["Location"] == "/jobs/"
        return client


@contextmanager
def running():
    if not PYTHON.exists():
        pytest.skip("FIRSTFAULT_TEST_OIDC_PYTHON names no Python with oidc-provider-mock")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with (
        subprocess.Popen([PYTHON, "-I", "-c", MOCK], **pipes) as process,
        httpx.Client(
            base_url=f"http://127.0.0.1:{int(process.stdout.readline())}", timeout=60, trust_env=False
        ) as mock,
        ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr("webapp.accounts.provider.TIMEOUT_SECONDS", 60)  # a busy machine must not look like an outage
        relay.provider = Provider(mock, f"http://127.0.0.1:{relay.server_port}")
        threading.Thread(target=relay.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield relay.provider
        finally:
            relay.shutdown()


def minutes_pass(minutes):
    earlier = {name: F(name) - timedelta(minutes=minutes) for name in ("confirmed_at", "next_check_at")}
    Identity.objects.update(**earlier)
