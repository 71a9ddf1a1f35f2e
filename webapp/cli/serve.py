"""`firstfault serve`, `worker` and `demo`: the commands that run the service, and its simulated cluster."""

import ipaddress
import socket
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import click

from webapp.cli.database import effective_rules, open_database

if TYPE_CHECKING:
    from webapp.tls import Certificate


@click.command("serve")
@click.option(
    "--bind",
    default="127.0.0.1:8000",
    show_default=True,
    metavar="HOST:PORT",
    help="The address and port to listen on. Beyond loopback, use --tls or a TLS proxy.",
)
@click.option(
    "--demo", is_flag=True, help="Load a simulated cluster on the first start. `firstfault demo remove` deletes it."
)
@click.option("--no-worker", is_flag=True, help="Run no worker, and leave the background tasks to `firstfault worker`.")
@click.option(
    "--tls",
    is_flag=True,
    help="Serve HTTPS, with tls-certificate.pem and tls-key.pem from the data folder. If there are none, a "
    "self-signed certificate is created and its fingerprint is printed.",
)
def serve_command(bind: str, demo: bool, no_worker: bool, tls: bool) -> None:
    """Run the dashboard, the REST API and a worker.

    The web server and the worker are started again if they die. Until an admin has a password, each start prints a
    one-time sign-in link. Ctrl-C or SIGTERM stops everything.
    """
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

    effective_rules()
    get_resolver().check()  # imports the pages once, for every child
    host, port = listener.getsockname()[:2]
    names = server_host_names(bind, host)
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


@click.command("worker")
@click.option(
    "--concurrency",
    type=click.IntRange(1, 256),
    default=2,
    show_default=True,
    help="How many tasks of the default queue run at a time. The queue for large files runs half as many.",
)
def worker_command(concurrency: int) -> None:
    """Run one more worker for the background tasks.

    A worker reads uploads and diagnoses jobs, and `serve` has one of its own. With PostgreSQL and Redis, any number can
    run, on machines whose clocks are in step.
    """
    open_database()
    from webapp.processes.supervisor import Supervisor
    from webapp.processes.worker import start_worker

    with suppress(KeyboardInterrupt), Supervisor() as supervisor:
        start_worker(supervisor, concurrency)
        click.echo("The worker is running. Ctrl-C stops it.", err=True)
        supervisor.keep_running()


@click.group("demo")
def demo_group() -> None:
    """Load or remove the simulated cluster."""


@demo_group.command()
def load() -> None:
    """Import five weeks of a simulated 256-node cluster.

    The command returns when all its jobs are diagnosed.
    """
    open_database()
    from ingest.demo.loader import DemoError, load_demo
    from ingest.models import Attempt, OutboxEntry
    from ingest.outbox.entries import active_entries
    from ingest.outbox.inline import run_until

    try:
        if load_demo(again=True):
            click.echo("Reading the simulated cluster's files...", err=True)
    except DemoError as error:
        raise click.ClickException(str(error)) from error
    run_until(lambda: not active_entries().filter(cluster__simulated=True).exists())
    if failed := OutboxEntry.objects.filter(cluster__simulated=True, due_at=None).first():
        raise click.ClickException(f"The demo could not be read: {failed.error}")
    click.echo(f"The simulated cluster has {Attempt.objects.filter(cluster__simulated=True).count()} attempts.")


@demo_group.command()
def remove() -> None:
    """Delete the simulated cluster. `serve --demo` does not load it again."""
    open_database()
    from ingest.demo.loader import remove_demo

    click.echo("Removed the simulated cluster." if remove_demo() else "There is no simulated cluster.")


def server_host_names(bind: str, address: str) -> list[str]:
    """The host names by which others reach a server that listens at this address. The first is used in links."""
    ip = ipaddress.ip_address(address)
    names = [] if ip.is_unspecified else [f"[{address}]" if ip.version == 6 else address]
    if not ip.is_loopback:
        names += [socket.gethostname(), socket.getfqdn(), socket.gethostname().partition(".")[0]]
    if (given := bind.rpartition(":")[0]) and not ip.is_unspecified:
        names.append(given)
    return list(dict.fromkeys(names))


def _listen(bind: str) -> socket.socket:
    host, _, port = bind.rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 2**16):
        raise click.BadParameter(f"{bind!r} is not HOST:PORT, such as 127.0.0.1:8000.", param_hint="--bind")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host.strip("[]") or "127.0.0.1", int(port)), family=family)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0].lower()
        raise click.ClickException(f"Cannot listen on {bind}: {cause}. Choose another with --bind.") from error
    # Gunicorn sets this too, but too late for a client that connects while it starts, whose answers would lag by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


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
    settings.SELF_SIGNED_CERTIFICATE = certificate.self_signed
    click.echo(f"The certificate is {certificate.file}. Its SHA-256 fingerprint is {certificate.fingerprint}.")
    return certificate


def _load_demo() -> None:
    from ingest.demo.loader import load_demo

    if load_demo():
        click.echo("A simulated cluster is being imported. `firstfault demo remove` deletes it.")
