"""`firstfault diagnose`: files in, diagnoses out, with no server and no Django."""

import gc
import shutil
import sys
from collections.abc import Iterator, Sequence
from datetime import tzinfo
from functools import partial
from pathlib import Path

import click
import msgspec

from attribution.diagnosis import DiagnosisResult
from attribution.enums import Outcome
from attribution.masking import printable
from attribution.render.markdown import as_markdown
from attribution.render.text import as_text
from attribution.ruleset import RuleError, load_rules
from ingest.offline import FileContents, diagnose_all, read_files
from ingest.readers.files import InputFile, SkippedFile, walk, walk_stream
from webapp.cli.options import rules_option, to_zone
from webapp.cli.paths import STDIN, named
from webapp.cli.progress import with_progress

WIDEST = 120


@click.command()
@click.argument("paths", nargs=-1, required=True, type=click.Path(allow_dash=True, readable=False, path_type=Path))
@click.option("--format", type=click.Choice(["text", "json", "markdown"]), default="text", show_default=True)
@click.option(
    "--outcome",
    type=click.Choice([outcome.value for outcome in Outcome], case_sensitive=False),
    help="How the job ended, if no record says so.",
)
@click.option("--timezone", "zone", metavar="TZ", callback=to_zone, help="Of times that name none. Default: UTC.")
@click.option("--job", metavar="ID", help="Diagnose only this job.")
@rules_option
def command(
    paths: tuple[Path, ...], format: str, outcome: str | None, zone: tzinfo, job: str | None, rules_folder: Path | None
) -> None:
    """Say why a job failed, from its files.

    Each PATH is a file, a folder, an archive, or - for standard input.
    """
    # Nearly all that is allocated lives to the end, so collecting only costs time.
    gc.disable()
    try:
        rules = load_rules(rules_folder)
        gathered = read_files(with_progress(_files(paths)), rules, zone)
        diagnoses = diagnose_all(gathered, rules, zone, outcome=Outcome(outcome) if outcome else None, job=job)
    except RuleError as error:
        raise click.ClickException(str(error)) from error
    finally:
        gc.freeze()
        gc.enable()
    for message in (*(f"Skipped {one}" for one in gathered.skipped), *gathered.warnings):
        click.echo(printable(message), err=True)
    if not diagnoses:
        raise click.ClickException(_why_nothing(gathered, job))
    click.echo(_render(diagnoses, gathered, format), nl=False)


def _files(paths: Sequence[Path]) -> Iterator[InputFile | SkippedFile]:
    for path, name in named(paths):
        if path == STDIN:
            yield from walk_stream(sys.stdin.buffer, name)
        elif name.endswith("/"):
            yield from (msgspec.structs.replace(file, name=name + file.name) for file in walk(path))
        else:
            yield from walk(path, None if name == path.name else name)


def _why_nothing(gathered: FileContents, job: str | None) -> str:
    if job and gathered.records:
        known = list(dict.fromkeys(record.job for record in gathered.records))
        return printable(f"No record of job {job}. The files hold {', '.join(known[:10])}{', …' * (len(known) > 10)}.")
    return "Nothing to diagnose. Give a job's output, its sacct record, or its nodes' logs."


def _render(diagnoses: Sequence[DiagnosisResult], gathered: FileContents, format: str) -> str:
    if format == "json":
        document = {"attempts": diagnoses, "skipped": gathered.skipped, "warnings": gathered.warnings}
        return msgspec.json.format(msgspec.json.encode(document)).decode() + "\n"
    if format == "markdown":
        return "\n".join(map(as_markdown, diagnoses))
    width = max(60, min(shutil.get_terminal_size((100, 0)).columns, WIDEST))
    strong, faint = partial(click.style, bold=True), partial(click.style, dim=True)
    return "\n".join(as_text(diagnosis, width, strong, faint) for diagnosis in diagnoses)
