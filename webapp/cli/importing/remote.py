"""Importing through a server's REST API."""

import io
import os
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from time import sleep
from urllib.parse import quote

import click
import httpx
import msgspec

from ingest.storable import storable
from webapp.cli.importing.receipt import Receipt
from webapp.cli.importing.sources import Source
from webapp.processes.limits import allow_many_open_files

# The answer to an upload comes only once the server has stored every byte of it.
TIMEOUT = httpx.Timeout(600, connect=10)
LONGEST_POLL_SECONDS = 2.0
# The files are safe by then, so a server that restarts is waited for.
MOST_FAILED_POLLS = 60


def import_there(server: str, sources: Sequence[Source], cluster: str, timezone: str | None) -> Receipt:
    token = os.environ.get("FIRSTFAULT_TOKEN", "").strip()
    if not (token.isascii() and token.isprintable() and token):
        raise click.ClickException("Set FIRSTFAULT_TOKEN to a token from `firstfault token create` on the server.")
    try:
        base_url, headers = f"{server.rstrip('/')}/api/v1/", {"Authorization": f"Bearer {token}"}
        with httpx.Client(base_url=base_url, headers=headers, timeout=TIMEOUT) as api:
            return _wait_for(api, _send(api, sources, cluster, timezone).id)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise click.ClickException(f"Cannot reach {server}: {error}") from error


def _send(api: httpx.Client, sources: Sequence[Source], cluster: str, timezone: str | None) -> Receipt:
    address = f"clusters/{quote(cluster, safe='')}/uploads/"
    # A server that refuses a token in the middle of a large body hangs up, and its reason is lost.
    if (trial := api.post(address, files={"trial": b""})).status_code != httpx.codes.BAD_REQUEST:
        _receipt(trial)
    allow_many_open_files()
    with ExitStack() as stack:
        files = [("file", ("file", stack.enter_context(_Snapshot(source.path)))) for source in sources]
        names = [storable(source.name) for source in sources]
        return _receipt(api.post(address, data={"path": names, "timezone": timezone or ""}, files=files))


def _wait_for(api: httpx.Client, upload: int) -> Receipt:
    failures = 0
    for polls in count(1):
        sleep(min(0.1 * polls, LONGEST_POLL_SECONDS))
        try:
            answer = api.get(f"uploads/{upload}/")
        except httpx.TransportError:
            answer = None
        failures = failures + 1 if answer is None or answer.is_server_error else 0
        if answer and not failures and (receipt := _receipt(answer)).status in ("done", "failed"):
            return receipt
        if failures > MOST_FAILED_POLLS:
            break
    raise click.ClickException(f"The server took the files as upload {upload}, and then stopped answering.")


class _Refusal(msgspec.Struct):
    detail: str


def _receipt(answer: httpx.Response) -> Receipt:
    try:
        if answer.is_success:
            return msgspec.json.decode(answer.content, type=Receipt)
        cause = msgspec.json.decode(answer.content, type=_Refusal).detail
    except msgspec.DecodeError:
        cause = "Check that --server is the address of Firstfault."
    raise click.ClickException(f"The server answered {answer.status_code} {answer.reason_phrase}. {cause}")


class _Snapshot(io.FileIO):
    """A file as long as it was when opened. A running job's log would outgrow the declared Content-Length."""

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
