"""The options and path arguments that several commands share."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, tzinfo
from pathlib import Path

import click

rules_option = click.option(
    "--rules",
    "rules_folder",
    metavar="DIR",
    envvar="FIRSTFAULT_RULES_DIR",
    type=click.Path(path_type=Path),
    help="A folder of TOML files with the site's own rules. Default: FIRSTFAULT_RULES_DIR.",
)
one_cluster_option = click.option(
    "--cluster", "name", metavar="NAME", help="Work on this cluster only. Default: all clusters."
)

STDIN = Path("-")


def to_zone(_context: click.Context, _option: click.Parameter, name: str | None) -> tzinfo:
    if not name:
        return UTC
    from zoneinfo import ZoneInfo

    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        raise click.BadParameter(f"{name!r} is not a time zone. Give one such as Europe/Berlin or UTC.") from error


def named_paths(paths: Sequence[Path]) -> Iterator[tuple[Path, str]]:
    """Pair each path with its name, or for a folder with the prefix of its files' names.

    The names are relative, unless two files could then have the same name.
    """
    paths = list(dict.fromkeys(paths))
    base_names = Counter(path.name for path in paths)
    folders = {path for path in paths if path != STDIN and os.path.isdir(path)}  # noqa: PTH112 (Path.is_dir may raise)
    for path in paths:
        if path == STDIN:
            yield path, "stdin"
        elif path in folders:
            yield path, f"{path.as_posix()}/" if len(folders) > 1 else ""
        else:
            yield path, path.as_posix() if base_names[path.name] > 1 else path.name
