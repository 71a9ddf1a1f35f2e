"""Files, folders and archives as one flat sequence of named byte streams."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, BinaryIO

from msgspec import Struct

from attribution.extract.blocks import SeekableFile
from ingest.readers.compression import UnpackBudget, decompressed
from ingest.readers.limits import MAX_NESTING, MIB
from ingest.readers.results import UnreadableError
from ingest.readers.streams import ByteStream, as_utf8

if TYPE_CHECKING:
    from ingest.readers.archives import ArchiveMember

ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
TAR_MAGIC = (b"ustar\x0000", b"ustar  \x00")
TAR_MAGIC_OFFSET = 257
OFFICE_DOCUMENT = "[Content_Types].xml"
TOOL_FOLDERS = frozenset({".git", ".venv", "__pycache__", "__MACOSX"})


class InputFile(Struct, frozen=True):
    """One file's unpacked bytes. Read it once, forwards, before asking for the next file."""

    name: str
    size: int | None  # after unpacking, if that is known in advance
    stream: BinaryIO
    warnings: list[str]  # complete once the stream has been read


class SkippedFile(Struct, frozen=True):
    name: str
    reason: str


def walk(path: Path, name: str | None = None) -> Iterator[InputFile | SkippedFile]:
    """Every file at or below `path`. A file that cannot be opened is reported and does not stop the walk."""
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises when a parent folder may not be read)
        return _walk_folder(path)
    return _walk_file(path, name or _printable(path.name))


def walk_stream(
    stream: BinaryIO, name: str, reopen: Callable[[], IO[bytes]] | None = None
) -> Iterator[InputFile | SkippedFile]:
    """With `reopen`, a tar archive of too many files is refused before they are read."""
    budget = UnpackBudget(reopen and partial(_count_members, reopen))
    return _unwrap(name, _metered_stream(stream, budget), None, [], budget, depth=0)


def _walk_folder(root: Path) -> Iterator[InputFile | SkippedFile]:
    waiting = [root]
    while waiting:
        path = waiting.pop()
        name = _printable(path.relative_to(root).as_posix())
        if path != root and _is_tool_file(name):
            continue
        try:
            if path != root and path.is_symlink():
                yield SkippedFile(
                    name, "it is a link, and links in a folder are not followed. Name it directly to read it."
                )
            elif path.is_dir():
                waiting += sorted(path.iterdir(), reverse=True)
            elif path.is_file():
                yield from _walk_file(path, name)
            else:
                yield SkippedFile(name, "it is not a regular file.")
        except OSError as error:
            yield SkippedFile(name, _cannot_read(error))


def _walk_file(path: Path, name: str) -> Iterator[InputFile | SkippedFile]:
    try:
        with path.open("rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size or None  # pipes and /proc files claim to be empty
            budget = UnpackBudget(partial(_count_members, lambda: path.open("rb")) if size else None)
            stream = _metered_stream(file, budget)
            stream.whole_file = SeekableFile(file.fileno(), size) if size else None
            if size and stream.head(4) in ZIP_MAGIC:
                budget.packed = size
                yield from _unwrap_zip(name, file, budget, depth=0)
            else:
                yield from _unwrap(name, stream, size, [], budget, depth=0)
    except OSError as error:
        yield SkippedFile(name, _cannot_read(error))
    except UnreadableError as error:
        yield SkippedFile(name, str(error))


def _count_members(reopen: Callable[[], IO[bytes]]) -> int:
    from ingest.readers.archives import count_tar_members

    with suppress(OSError, UnreadableError), reopen() as file:  # the main pass reports the error
        stream = _metered_stream(file, budget := UnpackBudget())
        return count_tar_members(decompressed(stream, budget, []) or stream)
    return 0


def _metered_stream(file: IO[bytes], budget: UnpackBudget) -> ByteStream:
    def fetch(size: int) -> bytes:
        try:
            data = file.read(size)
        except OSError as error:
            raise UnreadableError(_cannot_read(error)) from error
        budget.packed += len(data)
        return data

    return ByteStream(fetch)


def _unwrap(
    name: str, stream: ByteStream, size: int | None, warnings: list[str], budget: UnpackBudget, depth: int
) -> Iterator[InputFile | SkippedFile]:
    try:
        if depth > MAX_NESTING:
            raise UnreadableError(f"it is packed more than {MAX_NESTING} layers deep. Unpack the outer layers.")
        head = stream.head(TAR_MAGIC_OFFSET + 8)
        if head[TAR_MAGIC_OFFSET:] in TAR_MAGIC:
            from ingest.readers.archives import tar_members

            yield from _unwrap_members(name, tar_members(stream, budget), budget, depth)
            stream.read(MIB)  # a compressed archive's checksum follows its last member
            yield from (SkippedFile(name, warning) for warning in warnings)
        elif inner := decompressed(stream, budget, warnings):
            yield from _unwrap(name, inner, None, warnings, budget, depth + 1)
        elif head.startswith(ZIP_MAGIC):
            yield from _unwrap_zip_stream(name, stream, budget, depth)
        else:
            budget.look_ahead(stream)
            text = as_utf8(stream)
            yield InputFile(name, size if text is stream else None, text.as_binary(), warnings)
    except UnreadableError as error:
        yield SkippedFile(name, str(error))


def _unwrap_zip_stream(
    name: str, stream: ByteStream, budget: UnpackBudget, depth: int
) -> Iterator[InputFile | SkippedFile]:
    """A zip's table of contents is at its end, so a stream that cannot seek is copied to a file first."""
    import shutil
    import tempfile

    try:
        with tempfile.SpooledTemporaryFile(16 * MIB) as copy:
            shutil.copyfileobj(stream, copy)
            yield from _unwrap_zip(name, copy, budget, depth)
    except OSError as error:
        yield SkippedFile(name, _cannot_read(error))


def _unwrap_zip(name: str, file: IO[bytes], budget: UnpackBudget, depth: int) -> Iterator[InputFile | SkippedFile]:
    from ingest.readers.archives import open_zip, zip_members

    with open_zip(file) as archive:
        paths = archive.namelist()
        if OFFICE_DOCUMENT in paths:
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            yield InputFile(name, size, _metered_stream(file, UnpackBudget()).as_binary(), [])
        elif any(path.endswith("/data.pkl") for path in paths):
            yield SkippedFile(name, "it is a PyTorch checkpoint, not evidence.")
        else:
            yield from _unwrap_members(name, zip_members(archive, budget), budget, depth)


def _unwrap_members(
    archive: str, members: Iterable["ArchiveMember"], budget: UnpackBudget, depth: int
) -> Iterator[InputFile | SkippedFile]:
    empty = True
    for member in members:
        parts = [part for part in _printable(member.path).replace("\\", "/").split("/") if part not in ("", ".", "..")]
        name = "/".join([archive, *parts])
        if _is_tool_file("/".join(parts)):
            continue
        empty = False
        if isinstance(member.content, str):
            yield SkippedFile(name, member.content)
        else:
            yield from _unwrap(name, member.content, member.size, member.warnings, budget, depth + 1)
        if budget.refusal:
            raise UnreadableError(budget.refusal)
    if empty:
        raise UnreadableError("the archive holds no files.")


def _is_tool_file(name: str) -> bool:
    """Whether this is a file that git, Python or macOS leaves beside people's files."""
    parts = name.split("/")
    return parts[-1] == ".DS_Store" or parts[-1].startswith("._") or not TOOL_FOLDERS.isdisjoint(parts)


def _printable(name: str) -> str:
    return name if name.isprintable() else "".join(letter if letter.isprintable() else "\ufffd" for letter in name)


def _cannot_read(error: OSError) -> str:
    return f"it cannot be read: {(error.strerror or str(error)).lower()}."
