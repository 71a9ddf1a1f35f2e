"""What all `collect` commands share: their options, and running the loop."""

import logging
import os
import re
import signal
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, fields
from functools import wraps
from pathlib import Path
from typing import Any

import click
import httpx
from platformdirs import user_state_path

from ingest.collectors.loop import Collector, CollectorLoop, ServerClient, ServerUnavailableError
from ingest.collectors.state import CollectorState, StateError

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}")


@dataclass(frozen=True)
class Connection:
    server: str
    cluster: str
    name: str | None
    once: bool
    interval: float
    state_dir: Path | None
    spool_size: int


def _to_url(_context: click.Context, _option: click.Parameter, url: str) -> str:
    try:
        if (parsed := httpx.URL(url)).scheme in ("http", "https") and parsed.host and not parsed.userinfo:
            return url
    except httpx.InvalidURL:
        pass
    raise click.BadParameter("Give an address such as https://firstfault.example.org, with no user name in it.")


def _to_name(_context: click.Context, _option: click.Parameter, name: str | None) -> str | None:
    if name is not None and not NAME.fullmatch(name):
        raise click.BadParameter("Use up to 100 letters, digits, dots, hyphens and underscores.")
    return name


_OPTIONS = [
    click.option(
        "--server",
        required=True,
        metavar="URL",
        envvar="FIRSTFAULT_SERVER",
        show_envvar=True,
        callback=_to_url,
        help="Where Firstfault runs. Its ingest token is read from FIRSTFAULT_TOKEN.",
    ),
    click.option(
        "--cluster",
        required=True,
        metavar="NAME",
        envvar="FIRSTFAULT_CLUSTER",
        show_envvar=True,
        callback=_to_name,
        help="The cluster that the token writes to.",
    ),
    click.option("--name", callback=_to_name, help="The feed's name, to tell two collectors of one kind apart."),
    click.option("--once", is_flag=True, help="Send what there is, and exit."),
    click.option(
        "--interval",
        default=10.0,
        show_default=True,
        metavar="SECONDS",
        type=click.FloatRange(0.1, 86400),
        help="The pause between two rounds.",
    ),
    click.option(
        "--state-dir",
        metavar="DIR",
        envvar="FIRSTFAULT_STATE_DIR",
        show_envvar=True,
        type=click.Path(file_okay=False, path_type=Path),
        help="Where it keeps its place and its spool. Default: ~/.local/state/firstfault.",
    ),
    click.option(
        "--spool-size",
        default=1024,
        show_default=True,
        metavar="MIB",
        type=click.IntRange(1),
        help="How much to keep while the server is away. Past that, collecting waits.",
    ),
]


allow_actions_option = click.option(
    "--allow-actions", is_flag=True, help="Carry out the drains and returns that are asked for on the server."
)


def with_connection(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the shared options, and passes them on as a first argument of the type `Connection`."""

    @wraps(command)
    def connected(**options: Any) -> None:
        command(Connection(**{field.name: options.pop(field.name) for field in fields(Connection)}), **options)

    decorated: Callable[..., None] = connected
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def run_collector(connection: Connection, collector: Collector, default_name: str) -> None:
    # Taken out, so that the commands which a collector runs do not inherit it.
    token = os.environ.pop("FIRSTFAULT_TOKEN", "").strip()
    if not (token and token.isascii() and token.isprintable()):
        raise click.ClickException(
            "Set FIRSTFAULT_TOKEN to what this prints on the server: "
            f"firstfault token create {default_name} --role ingest --cluster {connection.cluster}"
        )
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("httpx").setLevel(logging.WARNING)
    name = connection.name or default_name
    state = (connection.state_dir or user_state_path("firstfault")) / f"{connection.cluster}+{name}.sqlite3"
    server = ServerClient(connection.server, connection.cluster, token)
    interval = None if connection.once else connection.interval
    try:
        with closing(CollectorState(state)) as state:
            loop = CollectorLoop(collector, server, state, name, interval, connection.spool_size * 2**20)
            signal.signal(signal.SIGTERM, lambda *_: loop.stopping.set())
            logging.info("Sending to %s as the feed %s of %s.", server.url, name, connection.cluster)
            loop.run()
    except StateError as error:
        raise click.ClickException(str(error)) from error
    except ServerUnavailableError as error:
        raise click.ClickException(f"{error} What was collected is kept for the next start.") from error
    if connection.once and loop.errors:
        raise SystemExit(1)
