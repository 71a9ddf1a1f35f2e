"""The members of tar and zip archives. Nothing is extracted: a member's path is only ever its name."""

import re
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO, cast

from msgspec import Struct

from ingest.readers.compression import UnpackBudget, read_until_damage
from ingest.readers.limits import BASE_UNPACKED_BYTES, MAX_MEMBERS
from ingest.readers.results import UnreadableError
from ingest.readers.streams import ByteStream

TAR_BUFFER = 64 * 1024
TAR_HEADER = re.compile(rb".{124}(?P<size>[0-7]{11}).{21}(?P<type>.).{100}ustar.*", re.S)
EXTENSION_TYPES = b"xgXLK"  # header types that only extend the next header
SMALL_MEMBER = 8 * 1024
ZIP_ENCRYPTED = 0x1
ZIP_LINK = 0o12  # the file type in a member's Unix mode
ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, NotImplementedError, ValueError, OverflowError, OSError, EOFError)
LINK_NOT_FOLLOWED = "it is a link, and links in archives are not followed."


class ArchiveMember(Struct, frozen=True):
    path: str
    size: int
    content: ByteStream | str  # a string says why the member cannot be read
    warnings: list[str]


def tar_members(stream: ByteStream, budget: UnpackBudget) -> Iterator[ArchiveMember]:
    try:
        with tarfile.open(fileobj=stream.as_binary(), mode="r|", bufsize=TAR_BUFFER, errors="replace") as archive:
            for entry in archive:
                budget.add_members(1)
                if entry.size < 0:
                    raise tarfile.ReadError
                if not entry.isdir():
                    warnings: list[str] = []
                    yield ArchiveMember(entry.name, entry.size, _tar_content(archive, entry, warnings), warnings)
                    _skip_data(archive)
    except (tarfile.TarError, ValueError, IndexError, RecursionError, MemoryError) as error:
        raise UnreadableError("the tar archive is cut off or damaged; any files after that are missing.") from error


def count_tar_members(stream: ByteStream) -> int:
    """A lower bound on the number of members, from the headers alone, in a tenth of the time that tarfile takes.

    The count stops at large files, because unpacking them twice would slow down every valid archive.
    """
    count = skipped = 0
    while count <= MAX_MEMBERS and (header := TAR_HEADER.fullmatch(stream.read(tarfile.BLOCKSIZE))):
        count += header["type"] not in EXTENSION_TYPES
        size = int(header["size"], 8)
        skipped += size
        if size > BASE_UNPACKED_BYTES or skipped > BASE_UNPACKED_BYTES + SMALL_MEMBER * count:
            break
        stream.read(size + -size % tarfile.BLOCKSIZE)
    return count


def open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    try:
        return zipfile.ZipFile(file)
    except ZIP_DAMAGE as error:
        raise UnreadableError("the zip archive is cut off or damaged. Copy it again.") from error


def zip_members(archive: zipfile.ZipFile, budget: UnpackBudget) -> Iterator[ArchiveMember]:
    entries = sorted(archive.infolist(), key=lambda entry: entry.filename)
    budget.add_members(len(entries))
    budget.check_bytes(sum(entry.file_size for entry in entries))
    for entry in entries:
        if not entry.filename.endswith("/"):
            warnings: list[str] = []
            yield ArchiveMember(
                entry.filename, entry.file_size, _zip_content(archive, entry, budget, warnings), warnings
            )


def _tar_content(archive: tarfile.TarFile, entry: tarfile.TarInfo, warnings: list[str]) -> ByteStream | str:
    if entry.issym() or entry.islnk():
        return LINK_NOT_FOLLOWED
    if entry.issparse():
        return "it is stored as a sparse file. Pack it without --sparse."
    if not entry.isfile():
        return "it is not a regular file."
    left = entry.size

    def fetch(size: int) -> bytes:
        # extractfile() would drop the last bytes of a member that is cut off, and those matter most in a log.
        nonlocal left
        data = archive.fileobj.read(min(size, left))
        left -= len(data)
        if left and not data:
            warnings.append("the tar archive is cut off inside this file; only the part before that was read.")
        return data

    return ByteStream(fetch)


def _skip_data(archive: tarfile.TarFile) -> None:
    """tarfile would go on skipping for as long as a header claims, even past the end of the stream."""
    while (left := archive.offset - archive.fileobj.tell()) > 0:
        if not archive.fileobj.read(min(left, TAR_BUFFER)):
            raise tarfile.ReadError


def _zip_content(
    archive: zipfile.ZipFile, entry: zipfile.ZipInfo, budget: UnpackBudget, warnings: list[str]
) -> ByteStream | str:
    if entry.external_attr >> 28 == ZIP_LINK:
        return LINK_NOT_FOLLOWED
    if entry.flag_bits & ZIP_ENCRYPTED:
        return "it is encrypted. Pack it without a password."
    # zipfile puts no bound on what one read of the other methods unpacks to.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        return "it is not packed with zip's usual method. Pack it with deflate, or as a tar archive."
    try:
        member = archive.open(entry)
    except ZIP_DAMAGE:
        return "the zip data is damaged. Copy the archive again."
    return read_until_damage("zip", (cast(zipfile.ZipExtFile, member).read1, ZIP_DAMAGE), budget, warnings)
