"""`firstfault import`: files into the dashboard."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import click

from attribution.masking import printable
from webapp.cli.importing.receipt import FileFate, Receipt, describe
from webapp.cli.importing.sources import Source, find_sources


@click.command("import")
@click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(exists=True, allow_dash=True, path_type=Path)
)
@click.option("--cluster", required=True, metavar="NAME", help="Made if it is new.")
@click.option("--timezone", metavar="TZ", help="Sets the cluster's zone, for times that give none. At first: UTC.")
@click.option("--server", metavar="URL", help="Send the files to this server, with the token in FIRSTFAULT_TOKEN.")
def command(paths: Sequence[Path], cluster: str, timezone: str | None, server: str | None) -> None:
    """Store and diagnose job records, logs and metrics.

    A PATH is a file, a folder, an archive, or - for standard input. Returns when all is processed.
    """
    try:
        with tempfile.TemporaryDirectory(prefix="firstfault-") as scratch:
            found = list(find_sources(paths, Path(scratch)))
            sources = [one for one in found if isinstance(one, Source)]
            receipt = _import(sources, cluster, timezone, server) if sources else None
    except OSError as error:
        raise click.ClickException(f"Nothing was imported: {error}.") from error
    files = [FileFate(one.name, "skipped", reason=one.reason) for one in found if not isinstance(one, Source)]
    files += receipt.files if receipt else ()
    for line in describe(files):
        click.echo(line)
    if receipt and receipt.status == "failed":
        raise click.ClickException(printable(f"Upload {receipt.id} failed, and is kept for a retry. {receipt.error}"))
    if all(file.skipped for file in files):
        raise click.ClickException("No file could be used." if files else "There are no files to import.")


def _import(sources: Sequence[Source], cluster: str, timezone: str | None, server: str | None) -> Receipt:
    if server:
        from webapp.cli.importing.remote import import_there

        return import_there(server, sources, cluster, timezone)

    from webapp.cli.database import open_database

    open_database()
    from webapp.cli.importing.local import import_here

    return import_here(sources, cluster, timezone)
