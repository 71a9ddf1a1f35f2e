"""The web server."""

import logging
import socket
from collections.abc import Iterable
from importlib import import_module
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from django.conf import settings
from gunicorn.app.base import BaseApplication

from webapp.attribution_protocol.middleware import mask_record
from webapp.processes.limits import allow_many_open_files, reduce_garbage_collection
from webapp.tls import Certificate
from webapp.wsgi import application

OPTIONS = {
    "worker_class": "gthread",  # a long upload must not look like a hung process
    "workers": 2,
    "threads": 8,
    "graceful_timeout": 3,
    "loglevel": "warning",
    "control_socket_disable": True,
}


class WebServer(BaseApplication):  # type: ignore[misc]
    def __init__(self, listener: socket.socket, certificate: Certificate | None) -> None:
        self._listener, self._certificate = listener, certificate
        super().__init__()

    def load_config(self) -> None:
        for name, value in {**OPTIONS, "bind": f"fd://{self._listener.detach()}"}.items():
            if name in self.cfg.settings:  # older releases have no control socket
                self.cfg.set(name, value)
        if self._certificate:
            self.cfg.set("certfile", str(self._certificate.file))
            self.cfg.set("keyfile", str(self._certificate.key_file))

    def load(self) -> WSGIApplication:
        return answer_at_own_address


def answer_at_own_address(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    """A server that listens on every interface learns each of its addresses from a connection that came in on it."""
    address = environ["gunicorn.socket"].getsockname()[0]
    if (host := f"[{address}]" if ":" in address else address) not in settings.ALLOWED_HOSTS:
        settings.ALLOWED_HOSTS.append(host)
    return application(environ, start_response)


def run_web_server(listener: socket.socket, certificate: Certificate | None) -> None:
    allow_many_open_files()
    logging.getLogger("gunicorn.error").addFilter(mask_record)
    import_module(settings.ROOT_URLCONF)  # with every view, which no garbage collection then has to scan
    reduce_garbage_collection()
    WebServer(listener, certificate).run()
