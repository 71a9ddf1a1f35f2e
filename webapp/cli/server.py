"""How the commands that need no Django are told of the server, and reach it."""

import os
import re
from collections.abc import Callable
from typing import TypeVar

import click
import httpx

from ingest.collectors.loop import ServerClient

Command = TypeVar("Command", bound=Callable[..., None])
VALID_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


def to_url(_context: click.Context, _option: click.Parameter, url: str | None) -> str | None:
    if url is None:
        return None
    try:
        if (parsed := httpx.URL(url)).scheme in ("http", "https") and parsed.host and not parsed.userinfo:
            return url
    except httpx.InvalidURL:
        pass
    raise click.BadParameter("Give an address such as https://firstfault.example.org, with no username in it.")


def to_name(_context: click.Context, _option: click.Parameter, name: str | None) -> str | None:
    if name is not None and not VALID_NAME.fullmatch(name):
        raise click.BadParameter("Use up to 100 letters, digits, dots, hyphens and underscores.")
    return name


def server_options(*, required: bool) -> Callable[[Command], Command]:
    server = click.option(
        "--server",
        required=required,
        metavar="URL",
        envvar="FIRSTFAULT_SERVER",
        show_envvar=True,
        callback=to_url,
        help="The address of the Firstfault server. The token is read from FIRSTFAULT_TOKEN.",
    )
    cluster = click.option(
        "--cluster",
        required=required,
        metavar="NAME",
        envvar="FIRSTFAULT_CLUSTER",
        show_envvar=True,
        callback=to_name,
        help="The cluster's name on the server.",
    )
    return lambda command: server(cluster(command))


def connect(server: str, cluster: str, role: str, timeout: float) -> ServerClient:
    token = os.environ.get("FIRSTFAULT_TOKEN", "").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise click.ClickException(
            f"Set FIRSTFAULT_TOKEN to a token with the role {role}, from `firstfault token create`."
        )
    return ServerClient(server, cluster, token, timeout=timeout)
