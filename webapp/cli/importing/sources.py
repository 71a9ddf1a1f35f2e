"""The files that the paths on a command line stand for, still packed, under the names that `diagnose` gives them."""

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ingest.readers.files import TOOL_FOLDERS, SkippedFile
from webapp.cli.paths import STDIN, named


class Source(NamedTuple):
    name: str
    path: Path


def find_sources(paths: Sequence[Path], scratch: Path) -> Iterator[Source | SkippedFile]:
    for number, (path, name) in enumerate(named(paths)):
        if path == STDIN:
            yield Source(name, _copied(sys.stdin.buffer, scratch / str(number)))
        elif path.is_dir():
            yield from _below(path, name)
        elif path.is_file():
            yield _if_readable(Source(name, path))
        else:
            with path.open("rb") as pipe:
                yield Source(name, _copied(pipe, scratch / str(number)))


def _below(folder: Path, prefix: str) -> Iterator[Source | SkippedFile]:
    for path in sorted(folder.iterdir()):
        name = prefix + path.name
        if path.name in TOOL_FOLDERS or path.name.startswith(("._", ".DS_Store")):
            continue
        if path.is_symlink():
            yield SkippedFile(name, "it is a link, which is followed only when it is named directly.")
        elif path.is_dir() and os.access(path, os.R_OK | os.X_OK):
            yield from _below(path, f"{name}/")
        elif path.is_file():
            yield _if_readable(Source(name, path))
        else:
            yield SkippedFile(name, "it is neither a regular file nor a folder that can be read.")


def _if_readable(source: Source) -> Source | SkippedFile:
    return (
        source if os.access(source.path, os.R_OK) else SkippedFile(source.name, "it cannot be read: permission denied.")
    )


def _copied(pipe: BinaryIO, copy: Path) -> Path:
    """An upload has to know its length before it starts."""
    with copy.open("wb") as file:
        shutil.copyfileobj(pipe, file)
    return copy
