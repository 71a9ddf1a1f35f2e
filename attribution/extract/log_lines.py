"""Parses single log lines: the prefixes of job output, the formats of node logs, and text that is only quoted."""

import re
from functools import lru_cache
from typing import NamedTuple

from msgspec import Struct

from attribution.times import TimeBasis, Timestamp, find_stamp

# Where in a line its node, global rank, srun task, local rank and pid stand, under those names.
Spans = dict[str, slice]

SUB_GROUP_HINT = "[PG "

_TASK = re.compile(r" *(?P<task>\d{1,7}): ", re.ASCII)
# PyTorch puts a space or a glog header after its prefix. torchrun's --tee, whose number is local, does not.
_GLOBAL_RANK = re.compile(r"\[rank(\d{1,7})\]:(?= |\[[EWI][\d ]|$)|^\[\d+,(\d{1,7})\]<std(?:err|out)>:", re.ASCII)
_LOCAL_RANK = re.compile(r"\[(?:default|rank|trainer)(\d{1,3})\]:(?! |\[[EWI][\d ]|$)|\[default(\d{1,3})\]:", re.ASCII)
_LOGGER_RANK = re.compile(r"\[(?:rank|RANK|Rank)[ :=_-]+(\d{1,7})\]", re.ASCII)
_SUB_GROUP = re.compile(r"\[PG (?!(?:ID )?0 )")
_NAME = r"[A-Za-z][\w.-]*"
_NODE_PREFIXES = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        r"(?<![\w.-])(?P<node>\w[\w.-]*):(?P<pid>\d{1,8}):\d+ \[\d+\] ",  # NCCL; the bracket is the CUDA device
        rf"slurmstepd-(?P<node>{_NAME}):",
        rf"^(?: *\d+: )?\[(?P<node>(?!rank|default){_NAME}):(?P<pid>\d{{3,8}})(?::\d+)*\] ",  # Open MPI, UCX
        r"\(\S+ pid=(?P<pid>\d{1,8})(?:, ip=(?P<node>[\d.]+))?\)",  # Ray, vLLM
        rf"\t(?P<node>{_NAME}):(?P<local_rank>\d\d?)\t",  # OLMo
        r"^(?P<node>\d+\.\d+\.\d+\.\d+|(?!python|pip|mlx|lib|cuda|ib\d)[a-z][a-z-]*\d[a-z\d.-]*): ",  # pdsh
        r"^\[(?:pod/)?(?P<node>[a-z][a-z\d]*(?:-[a-z\d]+){2,})(?:/[\w-]+)?\] ",  # kubetail, kubectl --prefix
    )
]

MAX_NUMBER_DIGITS = 15

# What launchers and log collectors put in front of every line.
LABELS = r"^(?: *\d+: |\[[^\]]{1,40}\](?::|<std\w+>:)? ?|\d{4}-\S+Z |\(\S+ pid=[^)]*\) )*"

_SOURCE_CODE = re.compile(
    r"(?:(?:^|[\]:>│|] ?)\s\s+|│ +(?:❱ +)?\d+ [│ ]+|^-*> *\d+ +)"
    r"(?:raise|assert|except|if|elif|return|print|warnings\.warn|logg\w+\.\w+)[ (]"
)
_TRACE_OR_SETTING = re.compile(
    LABELS + r"(?:\++(?: |\S+:\d+> )|\$ |#(?!#) ?[A-Za-z]|(?:echo|grep|trap|export|printf) "
    r"|\s\s+- |\s*[\w.-]+ \.{3,}|\s*[A-Za-z][\w.]*_\w+ ?=|\s\s+[a-z][\w.]*_\w+: )"
)
_ADVICE = re.compile(
    r"(?i)\b(?:if (?:you|it|this|the \w+) (?:\w+ )?(?:see|get|hit|run|meet|encounter|observe|experience|fail|die)"
    r"|in case of|to (?:avoid|prevent)[^,]*$|such as|e\.g\.|for example|(?:tip|hint|note|faq|known issue|usage)s?:"
    r"|(?:check|watch|look|scann?|search|grep|monitor|listen)(?:p?ing|ed)? (?:\S+ ){0,3}for|will (?:retry|restart) on)"
)
_SAMPLE_OR_PATTERN = re.compile(
    r"(?i)(?<![a-z])(?:prompt|sample|example|question|query|answer|response|completion"
    r"|generat(?:ed|ion)|pred(?:iction)?"
    r"|reference|target|instruction|input|output|text|content|title|decoded|document|user|human|assistant"
    r"|pattern|regex|keyword|signature|retry_on|restart_on|ignore)s?"
    r"(?![a-z])[\w #/\[\]()-]{0,24}['\"]?\s?(?:[:=]|->|=>)"
)
# Words with which a program reports a failure of its own, and the keys under which JSON logs hold its words.
_OWN_ERROR_WORDS = re.compile(
    r"(?i:\b(?:error|exception|fail(?:ed|ure|s)?|fatal|critical|warn(?:ing)?|abort(?:ed|ing)?|errno|cannot|can't"
    r"|could ?n[o']t|unable|caught|died|crashed|raised)\b(?!['\"]?: ?(?:0|null|None|false)))|[a-z](?:Error|Exception)\b"
    r"|what\(\)|\"(?:msg|message|log|exc_info)\": ?$|\[[EF]\d* |^[EF]\d{4} "
)
# These exceptions quote the value that the program objects to.
_QUOTING_EXCEPTION = re.compile(
    r"(?:Key|Value|Assertion|Type|Attribute|Name|Index|Syntax|Lookup|Decode|Pars\w+)Error: "
)
_QUOTATION = re.compile(
    r"""(?<!\w)(?:"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.|(?<=\w)'(?=\w))*+'?|“[^”]*+”?|`[^`']*+[`']?)"""
)


_CLOCK = r"\d\d:\d\d:\d\d"
_ISO = rf"\d{{4}}-\d\d-\d\d[T ]{_CLOCK}(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_ZONE = r"(?:[A-Z]{3,5}|[+-]\d\d(?:\d\d)?)"
_BSD = rf"[^\s\d:\[]{{3,5}}\.? +\d\d? (?:\d{{4}} )?{_CLOCK}(?:\.\d+)?|\d\d?[月월] +\d\d? {_CLOCK}"
_HOST = r"(?P<node>(?!kernel:|INFO |WARN|ERROR |DEBUG )\w[\w.-]*)"
_TAG = r"(?!\d+:|INFO:|DEBUG:|WARNING:|ERROR:)(?P<program>[\w./@()-]+)(?P<pid>\[\d+\])?:(?: |$)"
# Ten digits are seconds since 1970, with which UCX starts its lines in a job's output.
_UPTIME = r"\[ *(?P<uptime>\d{1,9}\.\d{3,9})\](?: ?\[ *[TC]\d+\])? ?"
_GREP = r"(?:[\w./-]*[A-Za-z][\w./-]*:(?:\d+:)?)?"  # grep's "file:" and "file:line:"
_PDSH = r"(?:(?P<node>[a-z][a-z-]*\d[a-z\d.-]*|\d+\.\d+\.\d+\.\d+): +)?"
_LEVEL = r"(?:<\d+>|[a-z]+ *: *[a-z]+ *: )?"  # dmesg -r, dmesg -x and talosctl

_NO_PROGRAM = ("", "log", "syslog", "journal", "dmesg", "kmsg", "vmunix", "NVRM", "Lustre", "LustreError", "nfs")

# Where a layout requires a certain digit, that digit is 1. So a line still matches with all its digits set to 1.
_AS_ONES = bytes.maketrans(b"023456789", b"111111111")

_NODE_LOG_LAYOUTS = [
    (name, re.compile(pattern))
    for name, pattern in (
        ("syslog", rf" *{_GREP}(?:<\d+>)?(?P<time>{_BSD}|{_ISO}) {_HOST} (?:[a-z]+\d?\.[a-z]+ )?{_TAG}(?:{_UPTIME})?"),
        (
            "syslog",
            rf"<\d+>1 (?P<time>{_ISO}) {_HOST} (?:-|(?P<program>\S+)) \S+ \S+ (?:-|\[.*?\]) ?(?:{_UPTIME})?",
        ),  # RFC 5424
        ("syslog", rf"[A-Z][a-z]{{2}} (?P<time>{_ISO}(?: {_ZONE})?) {_HOST} {_TAG}"),  # short-full
        ("syslog", rf"(?P<time>(?:{_BSD}|{_ISO}) [A-Z]{{2,3}}[TC](?: \d{{4}})?) {_HOST} {_TAG}(?:{_UPTIME})?"),
        ("syslog", rf"(?P<epoch>1\d{{9}}\.\d{{6}}) {_HOST} {_TAG}"),  # journalctl -o short-unix
        ("syslog", rf" *{_UPTIME}{_HOST} kernel: "),  # journalctl -o short-monotonic
        ("syslog", rf" *(?:(?P<time>{_BSD}|{_ISO}) )?(?:{_HOST} )?kernel: ?(?:{_UPTIME})?"),
        ("dmesg", rf" *{_PDSH}{_LEVEL}{_UPTIME}"),
        ("dmesg", rf" *{_PDSH}{_LEVEL}(?P<time>\[[^\s\]]+ +[^\s\]]+ +\d\d? {_CLOCK} (?:{_ZONE} )?\d{{4}}\]) ?"),
        ("dmesg", rf"{_PDSH}{_LEVEL}(?P<time>\d{{4}}-\d\d-\d\dT{_CLOCK},\d{{6}}[+-]\d\d:?\d\d) "),
        ("dmesg", rf"{_PDSH}[a-z]+: +[a-z]+: \[(?P<time>{_ISO})\]: "),
        ("dmesg", r"\d{1,3},\d+,(?P<microseconds>\d{1,16}),[^;]*;"),
        ("dmesg", r"\[(?:(?P<month>[^\W\d]{3}) ?(?P<day>\d\d?) (?P<minute>\d\d:\d\d)| *\+\d+\.\d+)\] "),
        ("fabric log", rf"\[(?P<time>[A-Z][a-z]{{2}} \d\d \d{{4}} {_CLOCK})\] \[[A-Z]+\] (?:\[tid \d+\] )?"),
        ("slurm log", rf"\[(?P<time>\d{{4}}-\d\d-\d\dT{_CLOCK}\.\d{{3}}(?:[+-]\d\d:\d\d)?)\] "),
    )
]


class JobLogLine(NamedTuple):
    """The process that printed a line of job output, as far as the line's prefixes say."""

    node: str | None
    rank: int | None  # global
    task: int | None
    local_rank: int | None
    pid: int | None


class NodeLogLine(Struct, frozen=True):
    """A line of syslog, the journal, dmesg or a node daemon's log."""

    layout: str  # empty when the line has no known layout
    message: str
    stamp: Timestamp | None = None
    node: str | None = None
    program: str | None = None  # syslog's tag


def parse_job_line(text: str) -> JobLogLine:
    found = {name: text[span] for name, span in locate_speaker(text).items()}
    numbers = (int(found[name]) if name in found else None for name in JobLogLine._fields[1:])
    return JobLogLine(found.get("node"), *numbers)


def locate_speaker(text: str) -> Spans:
    spans = named_spans(label) if (label := _TASK.match(text)) else {}
    if "[" in text:
        if rank := _global_rank(text):
            spans["rank"] = slice(*rank.span(rank.lastindex or 0))
        if local := _LOCAL_RANK.search(text):
            spans["local_rank"] = slice(*local.span(local.lastindex or 0))
    for pattern in _NODE_PREFIXES:
        if place := pattern.search(text, 0, 200):
            return spans | named_spans(place)
    return spans


def named_spans(match: re.Match[str]) -> Spans:
    """The spans of the named groups that matched any text."""
    return {name: slice(*match.span(index)) for name, index in match.re.groupindex.items() if match[index]}


def names_own_rank(text: str) -> bool:
    """Whether a prefix gives the rank, so that the number of the line's process group does not matter."""
    return _GLOBAL_RANK.search(text) is not None


def parse_node_line(text: str) -> NodeLogLine:
    for layout, pattern in _NODE_LOG_LAYOUTS:
        if found := pattern.match(text):
            parts = found.groupdict()
            node = None if parts.get("node") == "localhost" else parts.get("node")
            return NodeLogLine(layout, text[found.end() :], _stamp(parts), node, _program(parts))
    return NodeLogLine("", text)


def node_layout(text: str) -> str:
    """The name of the line's layout. It is quick for job output, whose lines differ mostly in their digits."""
    return parse_node_line(text).layout if _has_a_layout(text.encode().translate(_AS_ONES)) else ""


def whole_number(text: str | None) -> int | None:
    if not text:
        return None
    digits = text.replace(",", "").strip()
    return int(digits) if is_plain_number(digits) else None


def is_plain_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= MAX_NUMBER_DIGITS


def is_quoted(text: str, position: int) -> bool:
    """Whether the text at this position is only quoted: source code, a shell trace, a prompt, a setting or advice."""
    before = text[:position]
    if _TRACE_OR_SETTING.match(before) or _SOURCE_CODE.search(text, 0, position + 12):
        return True
    for introduction in (_ADVICE.search(before), _SAMPLE_OR_PATTERN.search(before)):
        if introduction and not _OWN_ERROR_WORDS.search(before, 0, introduction.start()):
            return True
    for quotation in _QUOTATION.finditer(text):
        if (opened := quotation.start()) < position < quotation.end():
            return not _OWN_ERROR_WORDS.search(before, 0, opened) or bool(_QUOTING_EXCEPTION.search(before, 0, opened))
    return False


def _global_rank(text: str) -> re.Match[str] | None:
    if prefixes := list(_GLOBAL_RANK.finditer(text)):
        return prefixes[-1]
    # Inside a sub-group, PyTorch's "[Rank N]" is the place in that group.
    return None if _SUB_GROUP.search(text) else _LOGGER_RANK.search(text)


@lru_cache(maxsize=1024)
def _has_a_layout(shape: bytes) -> bool:
    return bool(parse_node_line(shape.decode()).layout)


def _program(parts: dict[str, str | None]) -> str | None:
    """None if the line names no program. A relay puts its own tag on such lines, and `dmesg -t` leaves the driver's."""
    program = (parts.get("program") or "").rpartition("/")[2]
    if parts.get("pid"):
        return f"{program}[]" if program == "kernel" else program  # the kernel has no pid
    return None if program in _NO_PROGRAM else program


def _stamp(parts: dict[str, str | None]) -> Timestamp | None:
    if (written := parts.get("time")) and (stamp := find_stamp(written)):
        return stamp
    if parts.get("minute"):
        return find_stamp(f"{parts['month']} {parts['day']} {parts['minute']}:00")
    if epoch := parts.get("epoch"):
        return Timestamp(float(epoch), TimeBasis.UTC)
    if uptime := parts.get("uptime"):
        return Timestamp(float(uptime), TimeBasis.UPTIME)
    if microseconds := parts.get("microseconds"):
        return Timestamp(int(microseconds) / 1e6, TimeBasis.UPTIME)
    return None
