"""Python tracebacks, read by their shape: which exception ends each, and what became of the process."""

import re
from collections.abc import Iterator

from msgspec import Struct

from attribution.enums import Speaker
from attribution.evidence import RuleMatch, TracebackKind
from attribution.extract.blocks import OVERLAP, REACH
from attribution.rule_schema import TracebackCue

HEADER = b"Traceback (most recent call last)"
INTRODUCTIONS = (TracebackCue.THREAD, TracebackCue.IGNORED, TracebackCue.CHAINED, TracebackCue.FATAL)
UNFINISHED_TRACEBACK = "unfinished_traceback"  # a finding
# What no rule can find is sought only as far below a header as a block repeats of the one before.
_SPAN = OVERLAP - REACH
# Steps that were in a buffer can land inside a traceback. After more than these, it will never be finished.
_STEPS_INSIDE = 20
_MOST_WAITING = 64

_FRAME = b'File "'
_NAME = re.compile(rb"((?:[A-Za-z_]\w*\.)+[A-Za-z_]\w*|[A-Z][a-z]+[A-Z]\w*|Exception|Empty|Full)(?:: |:?\r?\n)")
_TORCH_LABEL = re.compile(rb"\[rank\d+\]: $")

Process = tuple[int | None, int | None, int | None]  # a task, a rank and a local rank


def label_of(data: bytes, header: int) -> bytes:
    """What stands in front of a header. Where processes print side by side, it tells its lines from the others'."""
    return data[header - 240 if header > 240 else 0 : header].rpartition(b"\n")[2]


def first_frame_below(data: bytes, header: int, label: bytes) -> int | None:
    """An offset in the traceback's outermost frame, unless PyTorch labelled it: it labels only what nothing caught."""
    if _TORCH_LABEL.search(label):
        return None
    stop = header + _SPAN
    frame = data.find(b"\n%b  %b" % (label, _FRAME), header, stop)
    frame = data.find(_FRAME, max(header, frame), stop)
    return None if frame < 0 or data.find(b"\n" + label + HEADER, header, frame) >= 0 else frame + len(_FRAME)


def is_named_at(data: bytes, name_end: int, label: bytes) -> bool:
    """Whether the line with this offset is an exception's own, with this label, right below a frame."""
    start = data.rfind(b"\n", 0, name_end - 1) + 1
    return (
        data.startswith(label, start)
        and data.find(b" ", start + len(label), name_end) < 0
        and follows_frame(data, start)
    )


def exception_below(data: bytes, header: int, label: bytes) -> int | None:
    """Where the name ends of the exception that ends this traceback. It need not be called SomethingError."""
    line, depth, start = header, 1, b"\n" + label
    while (line := data.find(start, line + 1, header + _SPAN)) >= 0:
        if data.startswith(HEADER, line + len(start)):
            depth += 1
        elif (name := _NAME.match(data, line + len(start))) and not (depth := depth - 1):
            return name.end(1)
    return None


def follows_frame(data: bytes, line_start: int) -> bool:
    """Whether this line stands right below a stack frame, with that frame's source line and carets."""
    frame = data.rfind(_FRAME, line_start - 600 if line_start > 600 else 0, line_start)
    lines = data[frame:line_start].split(b"\n") if frame >= 0 else []
    return len(lines) == 2 or (2 < len(lines) <= 4 and b"    " in lines[1] and b"    " in lines[-2])


def frame_above(data: bytes, line_start: int) -> str:
    """The innermost frame of the traceback that ends at this line."""
    frame = data.rfind(_FRAME, max(0, line_start - _SPAN), line_start)
    return data[frame : frame + 300].partition(b"\n")[0].decode(errors="replace").rstrip() if frame >= 0 else ""


class _Begun(Struct, gc=False):
    """A traceback whose exception has not come yet, or the words that introduce one."""

    line: RuleMatch
    cues: list[str]
    steps: int  # how many step lines came before it


class OpenTracebacks(Struct):
    """Follows each process from a traceback's introduction to its exception, however many lines come between."""

    _introductions: dict[Process, list[_Begun]] = {}
    _headers: dict[Process, list[_Begun]] = {}
    _last_ended: int = 0

    def note(self, line: RuleMatch, steps: int) -> None:
        """`line` is one that emits a cue."""
        process = (line.task, line.rank, line.local_rank)
        if line.symptom in INTRODUCTIONS:
            _put(self._introductions, process, _Begun(line, [line.symptom], steps))
        elif line.symptom == TracebackCue.HEADER:
            introduction = _take(self._introductions, process, steps)
            _put(self._headers, process, _Begun(line, introduction.cues if introduction else [], steps))
        elif (waiting := self._headers.get(process)) and line.symptom not in (cues := waiting[-1].cues):
            if (
                line.symptom == TracebackCue.EXIT_FRAME and TracebackCue.FATAL in cues
            ):  # that introduced another process's traceback
                _put(self._introductions, process, _Begun(line, [cues.pop(cues.index(TracebackCue.FATAL))], steps))
            cues.append(line.symptom)

    def end(self, exception: RuleMatch, steps: int) -> None:
        """Settle how an exception's line relates to the traceback above it, if there is one."""
        process = (exception.task, exception.rank, exception.local_rank)
        if not (header := _take(self._headers, process, steps)):
            # The interpreter prints no traceback for an error in its own last flush.
            if (
                introduction := _take(self._introductions, process, steps)
            ) and TracebackCue.IGNORED in introduction.cues:
                exception.traceback, exception.speaker = TracebackKind.RAISED, Speaker.EXIT_HOOK
            exception.frame = exception.frame if exception.traceback is TracebackKind.RAISED else ""
            return
        cues = header.cues
        in_thread = TracebackCue.THREAD in cues or TracebackCue.THREAD_FRAME in cues
        exception.traceback = TracebackKind.CHAINED if TracebackCue.CHAINED in cues else TracebackKind.RAISED
        exception.caught = TracebackCue.CAUGHT in cues and TracebackCue.FATAL not in cues
        if (
            TracebackCue.IGNORED in cues
            or TracebackCue.EXIT_FRAME in cues
            or (in_thread and TracebackCue.RECORD_KEEPER in cues)
        ):
            exception.speaker = Speaker.EXIT_HOOK
        elif in_thread:
            exception.speaker = Speaker.THREAD
        else:
            self.note_ended(exception)

    def note_ended(self, exception: RuleMatch) -> None:
        last = exception.others[-1][0] if exception.others else exception.line or 0
        self._last_ended = max(self._last_ended, last)

    def cut_short(self) -> Iterator[RuleMatch]:
        """The header of the log's last traceback, if its exception never came and it may have been fatal."""
        headers = (header for waiting in self._headers.values() for header in waiting)
        last = max(headers, key=lambda header: header.line.line or 0, default=None)
        if last and (TracebackCue.FATAL in last.cues or not last.cues) and (last.line.line or 0) > self._last_ended:
            yield last.line


def _put(waiting: dict[Process, list[_Begun]], process: Process, begun: _Begun) -> None:
    waiting[process] = [*waiting.get(process, ())[-_MOST_WAITING:], begun]


def _take(waiting: dict[Process, list[_Begun]], process: Process, steps: int) -> _Begun | None:
    """An exception's own words may name a rank that its header did not."""
    key = process if process in waiting else (process[0], None, process[2])
    if not (found := waiting.get(key)):
        return None
    latest = found.pop()
    if not found:
        del waiting[key]
    return latest if steps - latest.steps <= _STEPS_INSIDE else None
