"""Scanning a log as it grows. Each byte is scanned once, and the result equals that of one pass over the whole."""

from collections.abc import Iterable

import msgspec
from msgspec import Struct

from attribution.evidence import Scan
from attribution.extract.blocks import BLOCK_SIZE, Cutter
from attribution.extract.scanner import Scanner, ScannerState
from attribution.ruleset import RuleSet
from attribution.words import Source


class _Pause(Struct):
    ruleset: str
    cutter: Cutter
    scanner: ScannerState


class StalePauseError(Exception):
    """Other rules or another release made the pause. Scan the log from its start."""


def scan_on(pause: bytes | None, more: Iterable[bytes], source: Source, rules: RuleSet) -> tuple[Scan, bytes]:
    """The scan of all the bytes so far, and the pause from which to go on."""
    paused = None if pause is None else _decode(pause, rules)
    cutter, scanner = paused.cutter if paused else Cutter(), Scanner(source, rules, paused.scanner if paused else None)
    slices = (data[at : at + BLOCK_SIZE] for data in more for at in range(0, len(data), BLOCK_SIZE))
    scanner.scan(filter(None, map(cutter.cut, slices)))
    pause = msgspec.msgpack.encode(_Pause(rules.hash, cutter, scanner.state()))
    # A line that has no end yet counts for this scan, and is read again once it has one.
    scanner.scan(filter(None, [cutter.last()]))
    return scanner.finish(), pause


def _decode(pause: bytes, rules: RuleSet) -> _Pause:
    try:
        paused = msgspec.msgpack.decode(pause, type=_Pause)
    except msgspec.DecodeError as error:
        raise StalePauseError from error
    if paused.ruleset != rules.hash:
        raise StalePauseError
    return paused
