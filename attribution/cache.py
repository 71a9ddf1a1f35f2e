"""A cache on disk for results that are slow to compute, such as parsed rules and compiled patterns."""

import os
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from zlib import crc32

import msgspec

from attribution.user_folders import user_folder


def cache_key(name: str, *inputs: object) -> str:
    """A file name that changes whenever one of the inputs does."""
    return f"{name}-{sha256(msgspec.msgpack.encode(inputs)).hexdigest()[:24]}"


def read_cache(key: str) -> bytes | None:
    """None when the entry is missing or damaged."""
    try:
        stored = _path(key).read_bytes()
    except OSError:
        return None
    return stored[4:] if stored[:4] == _checksum(stored[4:]) else None


def write_cache(key: str, data: bytes) -> None:
    """A cache that cannot be written only costs time, so failure is silent."""
    import tempfile  # slow to import, and seldom needed

    path = _path(key)
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as draft:
            draft.write(_checksum(data) + data)
        Path(draft.name).replace(path)


def _path(key: str) -> Path:
    return Path(os.environ.get("FIRSTFAULT_CACHE_DIR") or user_folder("XDG_CACHE_HOME", "~/.cache"), key)


def _checksum(data: bytes) -> bytes:
    return crc32(data).to_bytes(4, "big")
