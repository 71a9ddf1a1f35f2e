"""`firstfault serve`: the web server and a worker."""

import ipaddress
import socket
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from webapp.tls import Certificate


@click.command()
@click.option("--bind", default="127.0.0.1:8000", show_default=True, metavar="HOST:PORT", help="Where to listen.")
@click.option("--demo", is_flag=True, help="Load a simulated cluster on the first start.")
@click.option("--no-worker", is_flag=True, help="Leave all work to `firstfault worker`.")
@click.option("--tls", is_flag=True, help="Speak HTTPS, with the data folder's certificate. One is made if need be.")
def command(bind: str, demo: bool, no_worker: bool, tls: bool) -> None:
    """Run the dashboard, the REST API and a worker, until Ctrl-C."""
    from webapp.cli.database import open_database, rules_in_force

    listener = _listen(bind)
    open_database()
    from django.conf import settings
    from django.urls import get_resolver

    from attribution.masking import printable
    from reliability.credentials import credential_warnings
    from webapp.accounts.links import first_sign_in_link
    from webapp.processes.supervisor import Supervisor
    from webapp.processes.web import run_web_server
    from webapp.processes.worker import start_worker

    rules_in_force()
    get_resolver().check()  # imports the pages once, for every child
    host, port = listener.getsockname()[:2]
    names = own_names(bind, host)
    settings.ALLOWED_HOSTS.extend(names)
    address = f"{'https' if tls else 'http'}://{names[0]}:{port}"
    certificate = _set_up_tls() if tls else None
    if not (tls or ipaddress.ip_address(host).is_loopback or settings.BASE_URL.startswith("https://")):
        click.echo("Tokens and passwords will cross the network in plain HTTP. Add --tls, or a TLS proxy.", err=True)
    for warning in credential_warnings():
        click.echo(printable(warning), err=True)
    with suppress(KeyboardInterrupt), Supervisor() as supervisor:
        supervisor.start("web server", partial(run_web_server, listener, certificate))
        if not no_worker:
            start_worker(supervisor)
        click.echo(f"Firstfault is at {settings.BASE_URL or address}, with its data in {settings.DATA_DIR}.")
        click.echo(f"Sign in: {first_sign_in_link(settings.BASE_URL or address)}")
        click.echo("Ctrl-C stops it.")
        if demo:
            _load_demo()
        supervisor.keep_running()


def _listen(bind: str) -> socket.socket:
    host, _, port = bind.rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 2**16):
        raise click.BadParameter(f"{bind!r} is not HOST:PORT, such as 127.0.0.1:8000.", param_hint="--bind")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host.strip("[]") or "127.0.0.1", int(port)), family=family)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0].lower()
        raise click.ClickException(f"Cannot listen on {bind}: {cause}. Choose another with --bind.") from error


def own_names(bind: str, address: str) -> list[str]:
    """What others call a server that listens at this address. The first is for its links."""
    ip = ipaddress.ip_address(address)
    names = [] if ip.is_unspecified else [f"[{address}]" if ip.version == 6 else address]
    if not ip.is_loopback:
        names += [socket.gethostname(), socket.getfqdn(), socket.gethostname().partition(".")[0]]
    if (given := bind.rpartition(":")[0]) and not ip.is_unspecified:
        names.append(given)
    return list(dict.fromkeys(names))


def _set_up_tls() -> "Certificate":
    from django.conf import settings

    from webapp.tls import CertificateError, certificate_in

    if settings.BASE_URL.startswith("http://"):
        raise click.ClickException("With --tls, FIRSTFAULT_BASE_URL must start with https://")
    try:
        certificate = certificate_in(settings.DATA_DIR, settings.ALLOWED_HOSTS)
    except CertificateError as error:
        raise click.ClickException(str(error)) from error
    settings.SESSION_COOKIE_SECURE = settings.CSRF_COOKIE_SECURE = True
    click.echo(f"The certificate is {certificate.file}. Its SHA-256 fingerprint is {certificate.fingerprint}.")
    return certificate


def _load_demo() -> None:
    from ingest.demo.loader import load_demo

    if load_demo():
        click.echo("A simulated cluster is being imported. `firstfault demo remove` deletes it.")
