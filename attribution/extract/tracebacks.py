"""Follows Python tracebacks by their shape, to find the exception that ends each and the thread that raised it."""

import re
from collections.abc import Iterator

from msgspec import Struct

from attribution.enums import Speaker
from attribution.evidence import RuleMatch, TracebackKind
from attribution.extract.blocks import MAX_LINE_REACH, OVERLAP
from attribution.rule_schema import TracebackCue

HEADER = b"Traceback (most recent call last)"
INTRODUCTIONS = (TracebackCue.THREAD, TracebackCue.IGNORED, TracebackCue.CHAINED, TracebackCue.FATAL)
UNFINISHED_TRACEBACK = "unfinished_traceback"  # the `finding` of a symptom in the rules
# A frame or an exception is sought only as far from its header as the blocks overlap.
_SEARCH_BYTES = OVERLAP - MAX_LINE_REACH
# Steps that were in a buffer can land inside a traceback. After more than these, it will never be finished.
_MAX_STEPS_INSIDE = 20
_MAX_OPEN_PER_PROCESS = 64

_FRAME = b'File "'
_NAME = re.compile(rb"((?:[A-Za-z_]\w*\.)+[A-Za-z_]\w*|[A-Z][a-z]+[A-Z]\w*|Exception|Empty|Full)(?:: |:?\r?\n)")
_TORCH_LABEL = re.compile(rb"\[rank\d+\]: $")

Process = tuple[int | None, int | None, int | None]  # a task, a rank and a local rank


class _OpenTraceback(Struct, gc=False):
    """A traceback whose exception has not come yet, or the words that introduce one."""

    line: RuleMatch
    cues: list[str]
    steps: int  # how many step lines came before it


class OpenTracebacks(Struct):
    """Follows each process from a traceback's introduction to its exception, however many lines come between."""

    _introductions: dict[Process, list[_OpenTraceback]] = {}
    _headers: dict[Process, list[_OpenTraceback]] = {}
    _last_ended: int = 0

    def note(self, line: RuleMatch, steps: int) -> None:
        """Record a line whose rule emits a TracebackCue."""
        process = (line.task, line.rank, line.local_rank)
        if line.symptom in INTRODUCTIONS:
            _push(self._introductions, process, _OpenTraceback(line, [line.symptom], steps))
        elif line.symptom == TracebackCue.HEADER:
            introduction = _pop(self._introductions, process, steps)
            _push(self._headers, process, _OpenTraceback(line, introduction.cues if introduction else [], steps))
        elif (waiting := self._headers.get(process)) and line.symptom not in (cues := waiting[-1].cues):
            if line.symptom == TracebackCue.EXIT_FRAME and TracebackCue.FATAL in cues:
                # An exit hook's traceback is not fatal, so the fatal cue introduced another process's traceback.
                cues.remove(TracebackCue.FATAL)
                _push(self._introductions, process, _OpenTraceback(line, [TracebackCue.FATAL], steps))
            cues.append(line.symptom)

    def end(self, exception: RuleMatch, steps: int) -> None:
        """Settle how an exception's line relates to the traceback above it, if there is one."""
        process = (exception.task, exception.rank, exception.local_rank)
        if not (header := _pop(self._headers, process, steps)):
            # The interpreter prints no traceback for an error in its own last flush.
            introduction = _pop(self._introductions, process, steps)
            if introduction and TracebackCue.IGNORED in introduction.cues:
                exception.traceback, exception.speaker = TracebackKind.RAISED, Speaker.EXIT_HOOK
            exception.frame = exception.frame if exception.traceback is TracebackKind.RAISED else ""
            return
        cues = header.cues
        in_thread = TracebackCue.THREAD in cues or TracebackCue.THREAD_FRAME in cues
        exception.traceback = TracebackKind.CHAINED if TracebackCue.CHAINED in cues else TracebackKind.RAISED
        exception.caught = TracebackCue.CAUGHT in cues and TracebackCue.FATAL not in cues
        in_exit_hook = TracebackCue.IGNORED in cues or TracebackCue.EXIT_FRAME in cues
        if in_exit_hook or (in_thread and TracebackCue.RECORD_KEEPER in cues):
            exception.speaker = Speaker.EXIT_HOOK
        elif in_thread:
            exception.speaker = Speaker.THREAD
        else:
            self.note_ended(exception)

    def note_ended(self, exception: RuleMatch) -> None:
        last = exception.others[-1][0] if exception.others else exception.line or 0
        self._last_ended = max(self._last_ended, last)

    def last_unfinished(self) -> Iterator[RuleMatch]:
        """The header of the log's last traceback, if its exception never came and it may have been fatal."""
        headers = (header for waiting in self._headers.values() for header in waiting)
        last = max(headers, key=lambda header: header.line.line or 0, default=None)
        if last and (TracebackCue.FATAL in last.cues or not last.cues) and (last.line.line or 0) > self._last_ended:
            yield last.line


def line_label(data: bytes, header: int) -> bytes:
    """The prefix of a header's line. It tells this traceback's lines from those of other processes."""
    return data[header - 240 if header > 240 else 0 : header].rpartition(b"\n")[2]


def first_frame_below(data: bytes, header: int, label: bytes) -> int | None:
    """An offset in the outermost frame. None if PyTorch labelled the traceback, as it labels only uncaught ones."""
    if _TORCH_LABEL.search(label):
        return None
    stop = header + _SEARCH_BYTES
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
    """The offset after the name of the exception that ends this traceback. The name need not end in "Error"."""
    line, depth, start = header, 1, b"\n" + label
    while (line := data.find(start, line + 1, header + _SEARCH_BYTES)) >= 0:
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
    frame = data.rfind(_FRAME, max(0, line_start - _SEARCH_BYTES), line_start)
    return data[frame : frame + 300].partition(b"\n")[0].decode(errors="replace").rstrip() if frame >= 0 else ""


def _push(waiting: dict[Process, list[_OpenTraceback]], process: Process, traceback: _OpenTraceback) -> None:
    waiting[process] = [*waiting.get(process, ())[-_MAX_OPEN_PER_PROCESS:], traceback]


def _pop(waiting: dict[Process, list[_OpenTraceback]], process: Process, steps: int) -> _OpenTraceback | None:
    """Take the process's latest open traceback. An exception's line may name a rank that its header did not."""
    key = process if process in waiting else (process[0], None, process[2])
    if not (found := waiting.get(key)):
        return None
    latest = found.pop()
    if not found:
        del waiting[key]
    return latest if steps - latest.steps <= _MAX_STEPS_INSIDE else None
