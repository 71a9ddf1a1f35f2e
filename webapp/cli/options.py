"""Options that several commands take."""

from datetime import UTC, tzinfo
from pathlib import Path

import click

rules_option = click.option(
    "--rules",
    "rules_folder",
    metavar="DIR",
    envvar="FIRSTFAULT_RULES_DIR",
    type=click.Path(path_type=Path),
    help="A folder of the site's own rules. Default: $FIRSTFAULT_RULES_DIR.",
)
one_cluster_option = click.option("--cluster", "name", metavar="NAME", help="Only this cluster.")


def to_zone(_context: click.Context, _option: click.Parameter, name: str | None) -> tzinfo:
    if not name:
        return UTC
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        raise click.BadParameter(f"{name!r} is not a time zone. Give one such as Europe/Berlin or UTC.") from error
