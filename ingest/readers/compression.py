"""gzip, zstd, bzip2 and xz, and the budget that keeps a small file from unpacking into a huge one."""

import re
from collections.abc import Callable
from types import SimpleNamespace
from typing import BinaryIO, cast

from ingest.readers.limits import BASE_UNPACKED_BYTES, MAX_MEMBERS, MAX_RATIO, MIB
from ingest.readers.results import UnreadableError
from ingest.readers.streams import ByteStream, Fetch

# The ratio is judged by the bytes that have been read, so the decoder must not read far ahead.
ZSTD_READ_SIZE = 2048
# A tar archive has no list of its members. Past this many, a second pass counts them, to refuse it early.
COUNT_AHEAD_AFTER_MEMBERS = 100

Decoder = tuple[Fetch, tuple[type[Exception], ...]]  # the read function, and the errors that mean damaged data


class UnpackBudget:
    """Counts and limits the bytes and members unpacked from one outermost file, through all its layers."""

    def __init__(self, count_members: Callable[[], int] | None = None) -> None:
        """`count_members` makes a second pass over the file that reads only the members' headers."""
        self._count_members = count_members
        self.packed = 0
        self.unpacked = 0
        self.members = 0
        self.refusal: str | None = None

    def check_bytes(self, more: int) -> None:
        if self.unpacked + more > BASE_UNPACKED_BYTES + MAX_RATIO * self.packed:
            self._refuse(f"it unpacks to more than {MAX_RATIO} times its size. Unpack it yourself if it is sound.")

    def add_bytes(self, count: int) -> None:
        self.check_bytes(count)
        self.unpacked += count

    def look_ahead(self, stream: ByteStream) -> None:
        """Unpacking is far quicker than scanning, so a file that starts beyond the ratio is refused unscanned."""
        if self.unpacked and len(stream.head(MIB)) == MIB and self.unpacked > MAX_RATIO * self.packed:
            stream.head(BASE_UNPACKED_BYTES + BASE_UNPACKED_BYTES // 4)

    def add_members(self, count: int) -> None:
        self.members += count
        ahead = 0
        if self._count_members and self.members > COUNT_AHEAD_AFTER_MEMBERS:
            ahead, self._count_members = self._count_members(), None
        if max(self.members, ahead) > MAX_MEMBERS:
            self._refuse(f"it holds more than {MAX_MEMBERS:,} files. Split it into several archives.")

    def _refuse(self, reason: str) -> None:
        self.refusal = reason
        raise UnreadableError(reason)


def decompressed(stream: ByteStream, budget: UnpackBudget, warnings: list[str]) -> ByteStream | None:
    """The stream without its outermost compression, or None if it has none."""
    head = stream.head(10)
    for name, magic, opener in FORMATS:
        if re.match(magic, head):
            return read_until_damage(name, opener(stream), budget, warnings)
    return None


def read_until_damage(format: str, decoder: Decoder, budget: UnpackBudget, warnings: list[str]) -> ByteStream:
    """The decoded bytes. Damage ends the stream with a warning, or raises if nothing was decoded before the damage."""
    read, damage = decoder
    failures: tuple[type[Exception], ...] = (EOFError, OSError, MemoryError, *damage)
    started = False

    def fetch(size: int) -> bytes:
        nonlocal started
        try:
            data = read(min(max(size, 4096), MIB))
        except failures as error:
            fault = f"the {format} data " + ("is cut off" if isinstance(error, EOFError) else "is damaged")
            if not started:
                raise UnreadableError(f"{fault}. Copy the file again.") from error
            warnings.append(f"{fault}; only the part before that was read.")
            return b""
        started = True
        budget.add_bytes(len(data))
        return data

    return ByteStream(fetch)


def _gzip(stream: ByteStream) -> Decoder:
    import gzip
    import zlib

    return gzip.GzipFile(fileobj=stream.as_binary(), mode="rb").read1, (zlib.error,)


def _bzip2(stream: ByteStream) -> Decoder:
    import bz2

    return bz2.BZ2File(stream.as_binary()).read1, ()


def _xz(stream: ByteStream) -> Decoder:
    import lzma

    return lzma.LZMAFile(stream.as_binary()).read1, (lzma.LZMAError,)


def _zstd(stream: ByteStream) -> Decoder:
    import pyzstd

    source = SimpleNamespace(read=lambda size: stream.read(min(size, ZSTD_READ_SIZE)))
    return pyzstd.ZstdFile(cast(BinaryIO, source)).read1, (pyzstd.ZstdError,)


FORMATS: tuple[tuple[str, bytes, Callable[[ByteStream], Decoder]], ...] = (
    ("gzip", rb"\x1f\x8b", _gzip),
    ("zstd", rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", _zstd),
    ("bzip2", rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)", _bzip2),
    ("xz", rb"\xfd7zXZ\x00", _xz),
)
