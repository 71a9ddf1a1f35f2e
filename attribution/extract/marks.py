"""From what a progress rule captured to a mark."""

import re
from collections.abc import Mapping
from functools import lru_cache

from attribution.evidence import Mark, MarkKind
from attribution.extract.lines.numbers import whole_number
from attribution.times import Stamp

LONGEST_RUN_ID = 200
_DURATION = re.compile(r"(?:(?:(\d{1,5}):)?(\d{1,2}):)?(\d{1,9}(?:\.\d{1,20})?)", re.ASCII)


def mark_of(kind: MarkKind, line: int, stamp: Stamp | None, captures: Mapping[str, str | None], ordinal: int) -> Mark:
    if kind is MarkKind.RUN:  # no sign of life, so its time is not kept
        return Mark(kind, line, ordinal=ordinal, run=(captures.get("run") or "")[:LONGEST_RUN_ID])
    milliseconds = _duration(captures.get("milliseconds"))
    seconds = _duration(captures.get("seconds")) if milliseconds is None else milliseconds / 1000
    step, total = whole_number(captures.get("step")), whole_number(captures.get("total"))
    return Mark(kind, line, stamp, step, ordinal, seconds, _duration(captures.get("elapsed")), total)


@lru_cache(maxsize=1024)
def _duration(text: str | None) -> float | None:
    """`12.5`, or as a clock shows it: `07:24`, `7:23:41`."""
    if not (text and (found := _DURATION.fullmatch(text))):
        return None
    hours, minutes, seconds = found.groups("0")
    return int(hours) * 3600 + int(minutes) * 60 + float(seconds)
