"""A loader for pickles that hold only plain data.

Refusing classes keeps a pickle from running code, but not from exhausting the machine: it can ask for a memo of 64 GiB,
or use as a key a tuple whose hash overflows the stack or takes for ever. So every instruction is checked before any is
carried out, and each tuple becomes a list, which cannot be a key, as soon as it is made.
"""

import io
import pickle
from collections.abc import Iterator
from typing import Any, NoReturn

import re2

from ingest.readers.limits import MAX_PICKLE_CONTAINERS
from ingest.readers.results import UnreadableError

CUT_OFF = "the pickle is cut off. The process may have been killed while it wrote the dump."
NOT_PLAIN = "the pickle holds more than plain data, so it is not loaded: loading it could run code."


def _counted(prefix: str, sizes: int, padding: str = "") -> str:
    return f"{prefix}(?:" + "|".join(rf"\x{size:02x}{padding}.{{{size}}}" for size in range(sizes)) + ")"


def _harmless_run() -> Any:
    look_up = "(?:h.|j....)"
    instructions = [
        r"[\](}eausN\x88\x89\x94]",  # lists, dictionaries, None, booleans, and "memoize"
        "[Kq].|M..|J....|G.{8}",
        look_up,
        r"r..[\x00-\x3f]\x00",  # a memo of at most 4 million entries
        _counted(r"\x8a", 9),  # integers of 64 bits
        _counted("X", 40, r"\x00{3}"),  # short strings; the caller steps over the longer ones
        _counted(r"\x8c", 40),
        # PyTorch's only tuple may stay one: it can hold no other, since the next value keeps each out of the memo.
        rf"{look_up}{look_up}\x86{look_up}",
    ]
    options = re2.Options()
    options.encoding, options.dot_nl, options.longest_match = re2.Options.Encoding.LATIN1, True, True
    return re2.compile(f"(?:{'|'.join(instructions)})*".encode(), options)


_HARMLESS = _harmless_run()
_TUPLES = frozenset(b")t\x85\x86\x87")
_LENGTH_BYTES = {pickle.BINUNICODE[0]: 4, pickle.SHORT_BINUNICODE[0]: 1}
_FRAME_BYTES = 9


class _Unpickler(pickle.Unpickler):
    persistent_load = list

    def find_class(self, module: str, name: str) -> NoReturn:
        raise UnreadableError(NOT_PLAIN)


def load_plain(data: bytes) -> Any:
    """Lists, dictionaries, text and numbers. Parts may be shared, or hold themselves: never walk it blindly."""
    if len(data) > MAX_PICKLE_CONTAINERS and sum(map(data.count, b"]})t\x85\x86\x87\x94")) > MAX_PICKLE_CONTAINERS:
        raise UnreadableError(f"the pickle holds more than {MAX_PICKLE_CONTAINERS:,} lists and dictionaries.")
    checked = b"".join(_checked_pieces(data))
    try:
        return _Unpickler(io.BufferedReader(io.BytesIO(checked), len(checked))).load()
    except (pickle.UnpicklingError, TypeError, ValueError, AttributeError, LookupError) as error:
        raise UnreadableError(f"the pickle is damaged: {str(error)[:100].rstrip('.')}.") from error


def _checked_pieces(data: bytes) -> Iterator[bytes]:
    """The instructions after the protocol's number, without frames, and with a call of `list` after each tuple."""
    start = place = 2
    while True:
        place = _HARMLESS.match(data, place).end()
        if place >= len(data):
            raise UnreadableError(CUT_OFF)
        code = data[place]
        if code in _TUPLES:
            place += 1
            yield data[start:place] + pickle.BINPERSID
            start = place
        elif width := _LENGTH_BYTES.get(code):
            place += 1 + width + int.from_bytes(data[place + 1 : place + 1 + width], "little")
        elif code == pickle.FRAME[0]:
            yield data[start:place]
            start = place = place + _FRAME_BYTES
        elif code == pickle.STOP[0]:
            yield data[start : place + 1]
            return
        else:
            raise UnreadableError(_why_refused(data, place))
        place = min(place, len(data))


def _why_refused(data: bytes, place: int) -> str:
    code = data[place : place + 1]
    if code in b"hKqMJjG\x8ar" and len(data) - place < 10 and not data.endswith(pickle.STOP):
        return CUT_OFF
    if code in (pickle.LONG_BINPUT, pickle.LONG1, pickle.LONG4):
        return "the pickle asks for a larger memo or number than any dump needs, so it is not loaded."
    return NOT_PLAIN
