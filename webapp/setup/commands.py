"""The commands that connect a cluster to this server, ready to paste, and the token that goes into them."""

import hashlib
import ipaddress
import sysconfig
from itertools import count
from shlex import join, quote
from typing import NamedTuple
from urllib.parse import urlsplit

from django.conf import settings
from django.templatetags.static import static

from ingest.models import Cluster
from webapp.accounts.access import record_access_change
from webapp.accounts.models import Principal, Role, Token
from webapp.accounts.tokens import create_token

# The units in deploy/systemd/ name these too.
HOME, SETTINGS_FILE = "/opt/firstfault", "/etc/firstfault/collect.env"
CERTIFICATE_FILE = "/etc/firstfault/tls-certificate.pem"


class Commands(NamedTuple):
    install: str
    slurm_service: str
    slurm_by_hand: str
    node_service: str
    node_by_hand: str
    probe: str
    # These hold the token, and are empty without one.
    settings: str
    kubernetes: str
    opentelemetry: str


def make_collectors_token(maker: Principal, cluster: Cluster) -> tuple[Token, str]:
    """Earlier ones stay valid, since collectors may be using them."""
    taken = set(Token.objects.filter(name__startswith="collectors-", revoked_at=None).values_list("name", flat=True))
    names = (f"collectors-{cluster.name[:80]}" + (f"-{number}" if number > 1 else "") for number in count(1))
    token, secret = create_token(next(name for name in names if name not in taken), Role.INGEST, cluster)
    record_access_change(maker, "added", token)
    return token, secret


def commands_for(cluster: Cluster, server: str, secret: str = "") -> Commands:
    server = server.rstrip("/")
    return Commands(
        f"python3 -m venv {HOME} &&\n{HOME}/bin/pip install {_package('agent', server)}",
        _as_service("slurm"),
        _by_hand("slurm --since 30d"),
        _as_service("node"),
        _by_hand("node"),
        f"pip install {_package('probe', server)}",
        *(write(cluster, server, secret) if secret else "" for write in (_settings, _kubernetes, _opentelemetry)),
    )


def has_packages() -> bool:
    """A server that runs from a checkout has no wheels to hand out."""
    return (settings.ASSETS / "static/packages").is_dir()


def address_warnings(server: str) -> list[str]:
    address = urlsplit(server)
    if _is_loopback(address.hostname or ""):
        return [
            f"These commands use {server}, which other machines cannot reach. For a real cluster, restart the server "
            "with FIRSTFAULT_BASE_URL=https://NAME:8443 firstfault serve --bind 0.0.0.0:8443 --tls"
        ]
    warnings = []
    if address.scheme == "http":
        warnings.append("The token and the logs would cross the network in plain HTTP. Start the server with --tls.")
    if not settings.BASE_URL:
        warnings.append("FIRSTFAULT_BASE_URL is not set, so alerts, tickets and mail will have no link to this server.")
    return warnings


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _package(folder: str, server: str) -> str:
    """pip's arguments. They never hold a bare name, under which a public index could have anybody's code."""
    if not has_packages():
        return quote(str(settings.ASSETS / folder))
    (wheel,) = (settings.ASSETS / "static/packages").glob(f"firstfault_{folder}-*.whl")
    address = f"{server}{static(f'packages/{wheel.name}')}#sha256={hashlib.sha256(wheel.read_bytes()).hexdigest()}"
    # pip checks the hash, so it needs no certificate.
    return join([*(["--trusted-host", urlsplit(server).netloc] if settings.SELF_SIGNED_CERTIFICATE else []), address])


def _as_service(kind: str) -> str:
    unit = f"firstfault-{kind}"
    return f"cp {HOME}/share/firstfault/systemd/{unit}.service /etc/systemd/system/ &&\nsystemctl enable --now {unit}"


def _by_hand(arguments: str) -> str:
    return f"(set -a; . {SETTINGS_FILE}; exec {HOME}/bin/firstfault collect {arguments})"


def _variables(cluster: Cluster, server: str, secret: str) -> list[str]:
    values = {"SERVER": server, "CLUSTER": cluster.name, "TOKEN": secret}
    return [f"FIRSTFAULT_{name}={quote(value)}" for name, value in values.items()]


def _settings(cluster: Cluster, server: str, secret: str) -> str:
    lines, files = _variables(cluster, server, secret), []
    if settings.SELF_SIGNED_CERTIFICATE:
        lines.append(f"SSL_CERT_FILE={CERTIFICATE_FILE}")
        files.append(_file(CERTIFICATE_FILE, 644, settings.SELF_SIGNED_CERTIFICATE.splitlines()))
    return "\n".join([_file(SETTINGS_FILE, 600, lines), *files])


def _file(path: str, mode: int, lines: list[str]) -> str:
    """The text comes through standard input, since anyone on the machine can read a command's arguments."""
    return "\n".join([f"install -D -m {mode} /dev/stdin {path} <<'END'", *lines, "END"])


def _kubernetes(cluster: Cluster, server: str, secret: str) -> str:
    scripts, variables = sysconfig.get_path("scripts"), _variables(cluster, server, secret)
    if settings.SELF_SIGNED_CERTIFICATE:
        variables.append(f"SSL_CERT_FILE={quote(str(settings.DATA_DIR / 'tls-certificate.pem'))}")
    return (
        f"{quote(f'{scripts}/pip')} install kubernetes &&\n{' '.join(variables)} \\\n"
        f"  {quote(f'{scripts}/firstfault')} collect kubernetes --kubeconfig ~/.kube/config"
    )


def _opentelemetry(cluster: Cluster, server: str, secret: str) -> str:
    lines = [
        "exporters:",
        "  otlphttp/firstfault:",
        f"    endpoint: {server}/api/v1/clusters/{cluster.name}/otlp",
        f'    headers: {{Authorization: "Bearer {secret}"}}',
        "    retry_on_failure: {max_elapsed_time: 0s}",
        *([f"    tls: {{ca_file: {CERTIFICATE_FILE}}}"] if settings.SELF_SIGNED_CERTIFICATE else []),
    ]
    return "\n".join(lines)
