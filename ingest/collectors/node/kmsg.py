"""Reading the kernel's ring buffer, where there is no journal."""

import os
import re
import time
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

from msgspec import Struct

from ingest.collectors.commands import CommandError
from ingest.collectors.rounds import Round
from ingest.readers.node_logs import NodeLogEntry

DEVICE, BOOT_ID = Path("/dev/kmsg"), Path("/proc/sys/kernel/random/boot_id")
LONGEST_RECORD = 8192
# Priority, sequence number and microseconds since boot. A priority of 8 or more is not the kernel's own.
_RECORD = re.compile(rb"^([0-7]),(\d+),(\d+),[^;\n]*;(.*)$", re.M)


class Place(Struct, frozen=True):
    boot: str
    sequence: int
    read_at: datetime


def read_kmsg(round: Round) -> list[NodeLogEntry]:
    """Raises CommandError."""
    try:
        boot, data = BOOT_ID.read_text().strip(), b"".join(_records())
    except OSError as error:
        raise CommandError(f"Cannot read {DEVICE}: {error.strerror}. It needs root, or CAP_SYSLOG.") from error
    booted = round.now - timedelta(seconds=time.monotonic())
    place = round.memory.recall("kmsg", Place)
    place = place if place and place.boot == boot else Place(boot, -1, booted)
    lines, sequence = [], place.sequence
    for _, number, microseconds, text in _RECORD.findall(data):
        if int(number) > sequence:
            sequence = int(number)
            # The kernel's clock drifts by minutes over months, but a new line came since the last look.
            at = min(max(booted + timedelta(microseconds=int(microseconds)), place.read_at), round.now)
            lines.append(NodeLogEntry(at, "", "kernel", text.decode(errors="replace").replace("\\x0a", "\n")))
    round.memory.remember("kmsg", Place(boot, sequence, round.now))
    return lines


def _records() -> Iterator[bytes]:
    device = os.open(DEVICE, os.O_RDONLY | os.O_NONBLOCK)
    try:
        while True:
            try:
                if not (record := os.read(device, LONGEST_RECORD)):
                    return
                yield record
            except BrokenPipeError:
                continue  # the buffer has overwritten what came next
            except BlockingIOError:
                return
    finally:
        os.close(device)
