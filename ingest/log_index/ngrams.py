"""The terms of the index: every run of three bytes and of six, each hashed to one of a fixed number of slots.

Runs of three let a short word be looked up. They cannot tell numbers apart, since a megabyte of training log holds
every three digits, and runs of six can.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Slots = NDArray[np.bool_]

_ODD_CONSTANT = 0x9E3779B97F4A7C15
_WINDOWS_AT_ONCE = 2**14  # these fit the processor's cache


class _Table(NamedTuple):
    length: int  # of its runs, in bytes
    bits: int
    first_slot: int


_TABLES = (_Table(3, 18, 0), _Table(6, 20, 2**18))
SLOTS = sum(2**table.bits for table in _TABLES)


def no_slots() -> Slots:
    return np.zeros(SLOTS, np.bool_)


def mark_slots(slots: Slots, folded: bytes) -> None:
    # Each window is the eight bytes from one offset, as a number.
    windows = np.ndarray(len(folded), "<u8", folded + bytes(7), strides=(1,))
    for start in range(0, len(folded), _WINDOWS_AT_ONCE):
        aligned = windows[start : start + _WINDOWS_AT_ONCE].copy()
        for length, bits, first_slot in _TABLES:
            # The shift makes the bytes after the run overflow out of the product.
            factor = np.uint64((_ODD_CONSTANT << 8 * (8 - length)) % 2**64)
            hashes = aligned[: max(0, len(folded) - length + 1 - start)] * factor
            hashes >>= np.uint64(64 - bits)
            slots[first_slot:][hashes.view(np.int64)] = True


def slots_of(folded: bytes) -> list[int]:
    """Text that holds this string has all of these slots. Those of the longer runs, which tell more, come first."""
    mark_slots(slots := no_slots(), folded)
    return [int(slot) for slot in np.flatnonzero(slots)[::-1]]
