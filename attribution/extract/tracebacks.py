"""Python tracebacks, read by their shape: an exception need not be called SomethingError."""

import re
from bisect import bisect_left
from collections.abc import Sequence

from attribution.evidence import Traceback
from attribution.extract.blocks import OVERLAP, REACH

HEADER = b"Traceback (most recent call last):"
HEADER_EXPRESSION = rb"Traceback \(most recent call last\):"
_SPAN = OVERLAP - REACH

_NAME = rb"(?:[A-Za-z_]\w*\.)+[A-Za-z_]\w*|[A-Z][a-z]+[A-Z]\w*|Exception|Empty|Full"
_LAST_LINE = re.compile(
    rb"(?P<prefix>[^\n]{0,200}?)Traceback \(most[^\n]*+\n"
    rb"(?:(?!(?P=prefix)(?:%b)(?:: |:?\r?\n))[^\n]*+\n)++"
    rb"(?P=prefix)(?P<name>%b)" % (_NAME, _NAME)
)
_IGNORED = re.compile(rb"Exception ignored |--- Logging error ---|Error in atexit")
_CHAINED = re.compile(rb"During handling of the above exception|was the direct cause of the following")


def exception_below(data: bytes, header_end: int) -> tuple[int, int] | None:
    """Where the name of the exception that ends this traceback starts and stops."""
    start = data.rfind(b"\n", max(0, header_end - 240), header_end) + 1
    found = _LAST_LINE.match(data, start, start + _SPAN)
    return found.span("name") if found else None


def follows_frame(data: bytes, offset: int) -> bool:
    """Whether the line at this offset is one of the two below a stack frame's heading, or the carets under them."""
    frame = data.rfind(b'File "', max(0, offset - 600), offset)
    return frame >= 0 and 1 <= data.count(b"\n", frame, offset) <= 2 + (data.find(b"^^", frame, offset) >= 0)


def traceback_above(data: bytes, line_start: int, headers: Sequence[int], label_length: int) -> Traceback:
    """Whether the exception on this line closes a traceback, and of which sort. A label says who printed the line."""
    near = data.rfind(b'File "', line_start - 1200 if line_start > 1200 else 0, line_start) >= 0
    if not (near or (label_length and _own_frame_above(data, line_start, label_length))):
        return Traceback.NONE
    index = bisect_left(headers, line_start)
    if not index or (header := headers[index - 1]) < line_start - _SPAN:
        return Traceback.RAISED
    above = data[header - 400 if header > 400 else 0 : header]
    if above.endswith(b"Original "):  # a data loader worker's, inside the message of the one above
        return Traceback.CHAINED
    if b"xception" not in above and b"Logging error" not in above and b"atexit" not in above:
        return Traceback.RAISED
    introduction = above.rsplit(b"\n", 3)[-3:]
    if len(introduction) == 3 and _CHAINED.search(introduction[0]):
        return Traceback.CHAINED
    if len(introduction) > 1 and _IGNORED.search(introduction[-2]):
        return Traceback.IGNORED
    if len(introduction) > 1 and b"Exception in thread " in introduction[-2]:  # the process lives on
        return Traceback.NONE
    return Traceback.RAISED


def _own_frame_above(data: bytes, line_start: int, label_length: int) -> bool:
    """Other processes' lines can come between a frame and its exception."""
    label, below = b"\n" + data[line_start : line_start + label_length], line_start
    for _ in range(3):  # the carets, the source line, the frame
        below = data.rfind(label, max(0, line_start - _SPAN), below)
        if below < 0:
            return False
        if b'File "' in data[below : below + label_length + 20]:
            return True
    return False
