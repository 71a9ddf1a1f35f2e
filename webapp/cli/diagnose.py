"""`firstfault diagnose`, which diagnoses files with no server and no Django."""

import gc
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from datetime import tzinfo
from functools import partial
from pathlib import Path

import click
import msgspec
from msgspec import structs

from attribution.diagnosis import DiagnosisResult
from attribution.enums import Outcome
from attribution.masking import printable
from attribution.render.markdown import as_markdown
from attribution.render.text import as_text
from attribution.ruleset import RuleError, load_rules
from ingest.local_diagnosis import FileContents, diagnose_all, read_files
from ingest.readers.files import InputFile, SkippedFile, walk, walk_stream
from ingest.readers.streams import ByteStream
from ingest.restarts.messages import Advice
from webapp.cli.options import STDIN, named_paths, rules_option, to_zone

PROGRESS_DELAY_SECONDS = 0.5
REFRESH_SECONDS = 0.2
ERASE_LINE = "\r\x1b[K"

MAX_WIDTH = 120


@click.command("diagnose")
@click.argument("paths", nargs=-1, required=True, type=click.Path(allow_dash=True, readable=False, path_type=Path))
@click.option(
    "--format",
    type=click.Choice(["text", "json", "markdown"]),
    default="text",
    show_default=True,
    help="The format of the answer. JSON has the keys attempts, skipped and warnings, with the attempts ordered "
    "by job and then by start.",
)
@click.option(
    "--outcome",
    type=click.Choice([outcome.value for outcome in Outcome], case_sensitive=False),
    help="How the job ended, if no job record says so. Without a job record, all the files are one attempt.",
)
@click.option(
    "--timezone",
    "zone",
    metavar="TZ",
    callback=to_zone,
    help="The time zone for timestamps that have none, such as Europe/Berlin. Default: UTC.",
)
@click.option("--job", metavar="ID", help="Diagnose only this job, or all the tasks of this job array.")
@click.option(
    "--exit-status",
    is_flag=True,
    help="Exit with 0 if nothing went wrong, 10 if a retry should help, 11 if that is not known, and 12 if it would "
    "not. Each job's last attempt counts, and of several jobs the highest status.",
)
@rules_option
def diagnose_command(
    paths: tuple[Path, ...],
    format: str,
    outcome: str | None,
    zone: tzinfo,
    job: str | None,
    exit_status: bool,
    rules_folder: Path | None,
) -> None:
    """Say why a job failed, from its files.

    Each of the PATHS is a file, a folder, an archive, or - for standard input. The kind of each file is told from its
    content, and skipped files are named on standard error.

    The command needs no server and no database. Without --exit-status, it exits with 0 whenever it gives an answer.
    """
    # Nearly every object lives until the end, so garbage collection would only cost time.
    gc.disable()
    try:
        rules = load_rules(rules_folder)
        contents = read_files(with_progress(_files(paths)), rules, zone)
        diagnoses = diagnose_all(contents, rules, zone, outcome=Outcome(outcome) if outcome else None, job=job)
    except RuleError as error:
        raise click.ClickException(str(error)) from error
    finally:
        gc.freeze()
        gc.enable()
    for message in (*(f"Skipped {one}" for one in contents.skipped), *contents.warnings):
        click.echo(printable(message), err=True)
    if not diagnoses:
        raise click.ClickException(_no_diagnosis_message(contents, job))
    click.echo(_render(diagnoses, contents, format), nl=False)
    if exit_status:
        last_attempts = {diagnosis.job: diagnosis for diagnosis in diagnoses}
        sys.exit(max(Advice.of(diagnosis).exit_status for diagnosis in last_attempts.values()))


def _files(paths: Sequence[Path]) -> Iterator[InputFile | SkippedFile]:
    for path, name in named_paths(paths):
        if path == STDIN:
            yield from walk_stream(sys.stdin.buffer, name)
        elif name.endswith("/"):
            yield from (msgspec.structs.replace(file, name=name + file.name) for file in walk(path))
        else:
            yield from walk(path, None if name == path.name else name)


def _no_diagnosis_message(contents: FileContents, job: str | None) -> str:
    if job and contents.records:
        known = list(dict.fromkeys(record.job for record in contents.records))
        return printable(f"No record of job {job}. The files hold {', '.join(known[:10])}{', …' * (len(known) > 10)}.")
    return "Nothing to diagnose. Give a job's output, its sacct record, or its nodes' logs."


def _render(diagnoses: Sequence[DiagnosisResult], contents: FileContents, format: str) -> str:
    if format == "json":
        document = {"attempts": diagnoses, "skipped": contents.skipped, "warnings": contents.warnings}
        return msgspec.json.format(msgspec.json.encode(document)).decode() + "\n"
    if format == "markdown":
        return "\n".join(map(as_markdown, diagnoses))
    width = max(60, min(shutil.get_terminal_size((100, 0)).columns, MAX_WIDTH))
    strong, faint = partial(click.style, bold=True), partial(click.style, dim=True)
    return "\n".join(as_text(diagnosis, width, strong, faint) for diagnosis in diagnoses)


def with_progress(files: Iterable[InputFile | SkippedFile]) -> Iterator[InputFile | SkippedFile]:
    """Show how far the files have been read, but only on a terminal, and only once there is a wait."""
    if not sys.stderr.isatty():
        yield from files
        return
    progress = _ProgressLine()
    try:
        for file in files:
            yield (
                structs.replace(file, stream=progress.watch(file).as_binary()) if isinstance(file, InputFile) else file
            )
    finally:
        progress.close()


class _ProgressLine:
    def __init__(self) -> None:
        self._due = time.monotonic() + PROGRESS_DELAY_SECONDS
        self._shown = False

    def watch(self, file: InputFile) -> ByteStream:
        done = 0

        def report(read: int) -> None:
            if time.monotonic() > self._due:
                self._show(file, read)

        def fetch(size: int) -> bytes:
            nonlocal done
            data = file.stream.read(size)
            report(done := done + len(data))
            return data

        watched = ByteStream(fetch)
        if isinstance(file.stream, ByteStream) and file.stream.whole_file:
            watched.whole_file = structs.replace(file.stream.whole_file, on_progress=report)
        return watched

    def _show(self, file: InputFile, done: int) -> None:
        amount = f"{done / 1e6:,.0f}" + (f" of {file.size / 1e6:,.0f}" if file.size else "") + " MB"
        # A line that wraps could not be erased.
        room = max(10, shutil.get_terminal_size().columns - len(amount) - 3)
        click.echo(f"{ERASE_LINE}{printable(file.name)[-room:]}: {amount}", nl=False, err=True)
        self._shown, self._due = True, time.monotonic() + REFRESH_SECONDS

    def close(self) -> None:
        if self._shown:
            click.echo(ERASE_LINE, nl=False, err=True)
