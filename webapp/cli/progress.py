"""A progress bar for reading large input. It appears only on a terminal, and only once there is a wait."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from msgspec import structs

from attribution.masking import printable
from ingest.readers.files import InputFile, SkippedFile
from ingest.readers.streams import ByteStream

if TYPE_CHECKING:
    from rich.progress import Progress

PATIENCE_SECONDS = 0.5
REFRESH_SECONDS = 0.2


def with_progress(files: Iterable[InputFile | SkippedFile]) -> Iterator[InputFile | SkippedFile]:
    if not sys.stderr.isatty():
        yield from files
        return
    bar = _Bar()
    try:
        for file in files:
            yield structs.replace(file, stream=bar.watch(file).as_binary()) if isinstance(file, InputFile) else file
    finally:
        bar.close()


class _Bar:
    def __init__(self) -> None:
        self._due = time.monotonic() + PATIENCE_SECONDS
        self._progress: Progress | None = None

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
        self._progress = progress = self._progress or _started()
        name = printable(file.name)[-50:]
        if not progress.tasks or progress.tasks[0].description != name:
            for task in progress.task_ids:
                progress.remove_task(task)
            progress.add_task(name, total=file.size)
        progress.update(progress.task_ids[0], completed=done, refresh=True)
        self._due = time.monotonic() + REFRESH_SECONDS

    def close(self) -> None:
        if self._progress:
            self._progress.stop()


def _started() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TextColumn, TransferSpeedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), DownloadColumn(), TransferSpeedColumn()
    # No thread to refresh it, since the scanner forks only in a process that has none.
    progress = Progress(*columns, console=Console(stderr=True), transient=True, auto_refresh=False)
    progress.start()
    return progress
