"""oidc-provider-mock on loopback, with a registered client and a record of what it was asked."""

import threading
from contextlib import contextmanager
from datetime import timedelta
from urllib.parse import urlsplit

import oidc_provider_mock
from django.db.models import F
from django.test import Client
from flask import request
from werkzeug.serving import make_server

from webapp.accounts.models import Identity


class Provider:
    def __init__(self, **options):
        self.app = oidc_provider_mock.app(require_client_registration=True, require_nonce=True, **options)
        self.app.before_request(self._intercept)
        self.app.after_request(lambda response: self.alter(request.path, response) or response)
        self.server = make_server("127.0.0.1", 0, self.app, threaded=True)
        self.url = f"http://127.0.0.1:{self.server.server_port}"

    def serve(self, settings, site="http://testserver.example.org"):
        self.is_down, self.asked, self.alter = False, [], lambda path, response: None
        client = self._call("post", "/oauth2/clients", json={"redirect_uris": [f"{site}/sign-in/oidc/callback/"]}).json
        settings.BASE_URL, settings.OIDC_ISSUER = site, self.url
        settings.OIDC_CLIENT_ID, settings.OIDC_CLIENT_SECRET = client["client_id"], client["client_secret"]
        return self

    def knows(self, subject, name=None, groups=(), **claims):
        self._call("put", f"/users/{subject}", json={"preferred_username": name, "groups": list(groups), **claims})

    def revokes(self, subject):
        self._call("post", f"/users/{subject}/revoke-tokens")

    def callback(self, client, subject, **form):
        """Start to sign in, and return the address to which the provider sends the browser back."""
        asked = urlsplit(client.get("/sign-in/oidc/?next=/jobs/")["Location"])
        back = urlsplit(self._call("post", f"{asked.path}?{asked.query}", data={"sub": subject, **form}).location)
        return f"{back.path}?{back.query}"

    def signs_in(self, subject, name=None, groups=(), **claims):
        self.knows(subject, name, groups, **claims)
        client = Client()
        client.get(self.callback(client, subject))
        return client

    def _call(self, method, path, **options):
        return getattr(self.app.test_client(), method)(path, base_url=self.url, **options)

    def _intercept(self):
        self.asked.append(request.values.to_dict())
        return ("Down for maintenance", 503) if self.is_down else None


@contextmanager
def running(**options):
    provider = Provider(**options)
    thread = threading.Thread(target=provider.server.serve_forever, args=[0.01])
    thread.start()
    try:
        yield provider
    finally:
        provider.server.shutdown()
        thread.join()
        provider.server.server_close()


def minutes_pass(minutes):
    earlier = {name: F(name) - timedelta(minutes=minutes) for name in ("confirmed_at", "next_check_at")}
    Identity.objects.update(**earlier)
