"""The web server."""

import logging
import socket
from wsgiref.types import WSGIApplication

from gunicorn.app.base import BaseApplication

from webapp.processes.garbage import collect_seldom
from webapp.processes.open_files import allow_many_open_files
from webapp.v2.token_prefix import mask_record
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
    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        super().__init__()

    def load_config(self) -> None:
        for name, value in {**OPTIONS, "bind": f"fd://{self._listener.detach()}"}.items():
            if name in self.cfg.settings:  # older releases have no control socket
                self.cfg.set(name, value)

    def load(self) -> WSGIApplication:
        return application


def run_web_server(listener: socket.socket) -> None:
    allow_many_open_files()
    logging.getLogger("gunicorn.error").addFilter(mask_record)
    collect_seldom()
    WebServer(listener).run()
