"""`firstfault import`, which stores files in the local database or sends them to a server."""

import io
import os
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import count
from pathlib import Path
from time import sleep
from typing import BinaryIO, NamedTuple
from urllib.parse import quote

import click
import httpx
import msgspec
from msgspec import Struct

from attribution.masking import printable
from ingest.database_text import storable
from ingest.readers.files import TOOL_FOLDERS, SkippedFile
from webapp.cli.options import STDIN, named_paths
from webapp.processes.limits import allow_many_open_files

# Past this many files, those that need no attention are only counted.
MAX_LISTED_FILES = 50

# The answer to an upload comes only once the server has stored every byte of it.
TIMEOUT = httpx.Timeout(600, connect=10)
MAX_POLL_SECONDS = 2.0
# The files are stored before polling begins, so it is safe to wait for a server that restarts.
MAX_FAILED_POLLS = 60


class FileToImport(NamedTuple):
    name: str
    path: Path


class ImportedFile(Struct, frozen=True):
    path: str
    status: str = msgspec.field(name="fate")
    kind: str = ""
    format: str = ""
    attached_to: str = ""
    reason: str = ""
    warnings: tuple[str, ...] = ()

    @property
    def skipped(self) -> bool:
        return self.status == "skipped"


class ImportOutcome(Struct, frozen=True):
    id: int
    status: str
    error: str = ""
    files: tuple[ImportedFile, ...] = ()


class _ApiErrorBody(msgspec.Struct):
    detail: str


@click.command("import")
@click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(exists=True, allow_dash=True, path_type=Path)
)
@click.option(
    "--cluster", required=True, metavar="NAME", help="The cluster that the files belong to. It is created if it is new."
)
@click.option(
    "--timezone",
    metavar="TZ",
    help="Set the cluster's time zone, such as Europe/Berlin, for timestamps that have none. A new "
    "cluster uses UTC. After a change, the cluster's history is recomputed.",
)
@click.option(
    "--server",
    metavar="URL",
    help="Send the files to this server's REST API, with the token in FIRSTFAULT_TOKEN. For a private "
    "certificate, set SSL_CERT_FILE. Without this option, the command writes to the database and does the "
    "work itself, whether or not `serve` is running.",
)
def import_command(paths: Sequence[Path], cluster: str, timezone: str | None, server: str | None) -> None:
    """Store and diagnose job records, logs and metrics.

    A PATH is a file, a folder, an archive, or - for standard input. Files may come in any order, and any number of
    times. The command returns when every job that they concern is diagnosed.

    It lists each file as new, extended, unchanged or skipped. Past 50 files, it lists only those that were skipped or
    have a warning. It exits with 1 if the upload failed or no file could be used.
    """
    send: Callable[[Sequence[FileToImport], str, str | None], ImportOutcome]
    if server:
        send = partial(_import_through_api, server)
    else:
        from webapp.cli.local_import import import_locally

        send = import_locally
    try:
        with tempfile.TemporaryDirectory(prefix="firstfault-") as scratch:
            found = list(_find_files(paths, Path(scratch)))
            sources = [one for one in found if isinstance(one, FileToImport)]
            outcome = send(sources, cluster, timezone) if sources else None
    except OSError as error:
        raise click.ClickException(f"Nothing was imported: {error}.") from error
    files = [ImportedFile(one.name, "skipped", reason=one.reason) for one in found if not isinstance(one, FileToImport)]
    files += outcome.files if outcome else ()
    for line in _describe(files):
        click.echo(line)
    if outcome and outcome.status == "failed":
        raise click.ClickException(printable(f"Upload {outcome.id} failed, and is kept for a retry. {outcome.error}"))
    if all(file.skipped for file in files):
        raise click.ClickException("No file could be used." if files else "There are no files to import.")


def _find_files(paths: Sequence[Path], scratch: Path) -> Iterator[FileToImport | SkippedFile]:
    for number, (path, name) in enumerate(named_paths(paths)):
        if path == STDIN:
            yield FileToImport(name, _copied(sys.stdin.buffer, scratch / str(number)))
        elif path.is_dir():
            yield from _files_in_folder(path, name)
        elif path.is_file():
            yield _if_readable(FileToImport(name, path))
        else:
            with path.open("rb") as pipe:
                yield FileToImport(name, _copied(pipe, scratch / str(number)))


def _files_in_folder(folder: Path, prefix: str) -> Iterator[FileToImport | SkippedFile]:
    for path in sorted(folder.iterdir()):
        name = prefix + path.name
        if path.name in TOOL_FOLDERS or path.name.startswith(("._", ".DS_Store")):
            continue
        if path.is_symlink():
            yield SkippedFile(name, "it is a link, which is followed only when it is named directly.")
        elif path.is_dir() and os.access(path, os.R_OK | os.X_OK):
            yield from _files_in_folder(path, f"{name}/")
        elif path.is_file():
            yield _if_readable(FileToImport(name, path))
        else:
            yield SkippedFile(name, "it is neither a regular file nor a folder that can be read.")


def _if_readable(source: FileToImport) -> FileToImport | SkippedFile:
    return (
        source if os.access(source.path, os.R_OK) else SkippedFile(source.name, "it cannot be read: permission denied.")
    )


def _copied(pipe: BinaryIO, copy: Path) -> Path:
    """Copy a pipe to a file, because an upload must know its length before it starts."""
    with copy.open("wb") as file:
        shutil.copyfileobj(pipe, file)
    return copy


def _import_through_api(
    server: str, sources: Sequence[FileToImport], cluster: str, timezone: str | None
) -> ImportOutcome:
    token = os.environ.get("FIRSTFAULT_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable() and token):
        raise click.ClickException("Set FIRSTFAULT_TOKEN to a token from `firstfault token create` on the server.")
    try:
        base_url, headers = f"{server.rstrip('/')}/api/v1/", {"Authorization": f"Bearer {token}"}
        with httpx.Client(base_url=base_url, headers=headers, timeout=TIMEOUT) as api:
            return _wait_for(api, _send(api, sources, cluster, timezone).id)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise click.ClickException(f"Cannot reach {server}: {error}") from error


def _send(api: httpx.Client, sources: Sequence[FileToImport], cluster: str, timezone: str | None) -> ImportOutcome:
    address = f"clusters/{quote(cluster, safe='')}/uploads/"
    # Try the token on an empty upload first. A server that refuses a large body hangs up, and its reason is lost.
    if (trial := api.post(address, files={"trial": b""})).status_code != httpx.codes.BAD_REQUEST:
        _parse_response(trial)
    allow_many_open_files()
    with ExitStack() as stack:
        files = [("file", ("file", stack.enter_context(_FixedLengthFile(source.path)))) for source in sources]
        names = [storable(source.name) for source in sources]
        return _parse_response(api.post(address, data={"path": names, "timezone": timezone or ""}, files=files))


def _wait_for(api: httpx.Client, upload: int) -> ImportOutcome:
    failures = 0
    for polls in count(1):
        sleep(min(0.1 * polls, MAX_POLL_SECONDS))
        try:
            answer = api.get(f"uploads/{upload}/")
        except httpx.TransportError:
            answer = None
        failures = failures + 1 if answer is None or answer.is_server_error else 0
        if answer and not failures and (outcome := _parse_response(answer)).status in ("done", "failed"):
            return outcome
        if failures > MAX_FAILED_POLLS:
            break
    raise click.ClickException(f"The server took the files as upload {upload}, and then stopped answering.")


def _parse_response(answer: httpx.Response) -> ImportOutcome:
    try:
        if answer.is_success:
            return msgspec.json.decode(answer.content, type=ImportOutcome)
        cause = msgspec.json.decode(answer.content, type=_ApiErrorBody).detail
    except msgspec.DecodeError:
        cause = "Check that --server is the address of Firstfault."
    raise click.ClickException(f"The server answered {answer.status_code} {answer.reason_phrase}. {cause}")


class _FixedLengthFile(io.FileIO):
    """A file that keeps the length it had when opened.

    A running job's log would outgrow the declared Content-Length.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self._size = os.fstat(super().fileno()).st_size

    def fileno(self) -> int:
        raise OSError  # so that httpx asks `seek` for the length

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        return super().seek(self._size + offset) if whence == os.SEEK_END else super().seek(offset, whence)

    def read(self, size: int | None = -1, /) -> bytes:
        left = self._size - self.tell()
        wanted = left if size is None or size < 0 else min(size, left)
        data = super().read(wanted)
        if wanted and not data:
            raise OSError(f"{self.name} shrank while it was being sent")
        return data


def _describe(files: Sequence[ImportedFile]) -> Iterator[str]:
    for file in sorted(files, key=lambda file: (file.skipped, file.path)):
        if file.skipped or file.warnings or len(files) <= MAX_LISTED_FILES:
            yield printable(f"{file.status:<10}{storable(file.path)}: {file.reason or _file_type(file)}")
            yield from (printable(f"{'':<10}warning: {warning}") for warning in file.warnings)
    totals = ", ".join(
        f"{count:,} {status}" for status, count in sorted(Counter(file.status for file in files).items())
    )
    if files:
        yield f"{len(files):,} {'file' if len(files) == 1 else 'files'}: {totals}."


def _file_type(file: ImportedFile) -> str:
    kind = file.kind if file.format in (file.kind, "text") else f"{file.kind} ({file.format})"
    return ", ".join(filter(None, [kind, file.attached_to]))
