"""Log templates: the constant words of a line, with a wildcard for each part that varies from job to job.

`template_of` reads one line alone, so its answer can be stored and compared. `LineKinds` reads many templates with the
Drain algorithm, which also finds the plain words that vary among them.
"""

import re
from collections.abc import Iterable
from functools import cache, lru_cache

from attribution.masking import mask_secrets, printable

MAX_TEMPLATE_LENGTH = 200
# A longer line is cut before it is read, so that one huge line costs no more than any other.
MAX_READ_LENGTH = 1000
ANY_WORD = "<*>"
# The share of their words that two templates of one kind have in common.
MIN_SIMILARITY = 0.7

# Words whose digits are part of their meaning, such as the names of number formats.
_CONSTANT = r"(?:b?float|u?int|complex|[bt]f|fp|sha|md|utf-?|ipv|python|mlx|s)\d{1,3}|c10d?|[a-z_]+[123]d"
_DAY, _MONTH = "(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)", "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_CLOCK = r"\d\d?:\d\d:\d\d(?:[.,]\d+)?"
# A host, or another name with a number in it. A rank keeps its word.
_NAME = rf"(?!rank\d|(?:{_CONSTANT})\b)[a-z][a-z-]{{0,60}}\d[a-z\d-]*(?:\.[a-z][a-z\d-]*)*\b"
# Each wildcard with the text that it replaces. The first that fits wins.
_WILDCARDS = {
    "time": rf"\b\d{{4}}[-/]\d\d[-/]\d\d(?:[T _]{_CLOCK}(?:Z|[+-]\d\d:?\d\d)?)?(?!\d)"
    rf"|\b(?:{_DAY},? +)?(?:{_MONTH} +\d\d?|\d\d? {_MONTH} \d{{4}}) {_CLOCK}(?: [AP]M)?(?: [A-Z]{{2,4}}T| UTC)?"
    r"(?: \d{4}\b)?",
    "path": r"(?<![\w:/<])(?:\w{1,20}:/|\.\.?|~)?/[^\s'\",;()\[\]<>]*[^\s'\",:;()\[\]<>.]",
    "address": r"\b0x[0-9a-fA-F]+|\b\d{1,3}(?:\.\d{1,3}){3}(?::\d+)?\b"
    r"|\b(?:[0-9a-fA-F]{4,8}:)?[0-9a-fA-F]{2}:[0-9a-fA-F]{2}\.\d\b|\b[0-9a-f]{4,8}(?::[0-9a-f]{2}){2}\b"
    r"|\b[0-9a-f]{2}(?::[0-9a-f]{2}){5,}\b|\b[0-9a-f]{4}(?:::?[0-9a-f]{1,4}){3,7}\b",
    "id": r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\b(?=[a-f]{0,64}\d)(?=\d{0,64}[a-f])[0-9a-f]{8,}\b",
    "name": rf"(?<![\w.])(?:{_NAME}|[a-z][a-z\d-]{{0,60}}\[\d+[,-][\d,-]+\])",
    "number": r"(?:(?<![\w)\]>-])-)?\d+(?:\.\d+)*(?:[eE][+-]?\d+)?",
}
# Task labels, hosts, ranks, clocks and other brackets before the message.
_PREFIX = (
    rf"(?:\s*(?:\[[^\]]{{0,80}}\]|[EWIF]?\d[\d:.,TZ/+-]*(?=\s)|\(\S+ pid=[^)]{{0,80}}\)|{_NAME}(?=: )"
    r"|\w[\w.-]{0,80}:\d+:\d+(?= \[)|localhost(?=: ))[:|-]?)*\s*"
)
_ERROR_CODE = r"(?i)(?:code|status|errno|signal|error)\W{1,3}(-?\d+)"
# A time, also as it stands in a folder's name, or an object's address in memory.
_MOMENT = rf"20\d\d-?[01]\d-?[0-3]\d[T_ /-]?\d\d[:_-]?\d\d(?:[:_-]?\d\d)?|{_MONTH}\d\d_[\d-]{{8}}\S*|(?<= at )0x\w+"
_QUOTATION = r"(?<!\w)(['\"])[^'\"]{1,200}\1"
_VARIABLE = "|".join([*(f"(?P<{name}>{text})" for name, text in _WILDCARDS.items()), rf"\b(?:{_CONSTANT})\b"])


def without_labels(line: str) -> str:
    """The line without what launchers and loggers put before its message. Secrets stay in it."""
    return line[prefix.end() :] if (prefix := _compiled(_PREFIX).match(line)) else line


def message_of(line: str) -> str:
    """The line without its labels and its secrets."""
    # It is masked before the last cut, since half of a secret may not be recognised.
    return without_labels(mask_secrets(printable(line[: 2 * MAX_READ_LENGTH]))[:MAX_READ_LENGTH])


@lru_cache(maxsize=4096)
def with_wildcards(text: str, wildcard: str = "") -> str:
    """Replace what varies with <time>, <path>, <address>, <id>, <name> and <number>, or else all with `wildcard`."""
    return _compiled(_VARIABLE).sub(
        lambda part: (wildcard or f"<{part.lastgroup}>") if part.lastgroup else part[0], text
    )


def template_of(line: str, *, keep_quotations: bool = True) -> str:
    """A text that is equal for the same message from another rank, node or job. It holds no secret."""
    message = message_of(line) if keep_quotations else _compiled(_QUOTATION).sub(r"\1…\1", message_of(line))
    template = " ".join(with_wildcards(message).split())
    if len(template) <= MAX_TEMPLATE_LENGTH:
        return template
    return template[: MAX_TEMPLATE_LENGTH + 1].rpartition(" ")[0] or template[:MAX_TEMPLATE_LENGTH]


def readable_template(template: str) -> str:
    """The template as people read it, with N for a number and an ellipsis for anything else that varies."""
    return _compiled(f"<(?:{'|'.join(_WILDCARDS)})>").sub("…", template.replace("<number>", "N"))


def particulars_of(line: str) -> tuple[str, ...]:
    """The error codes and file names that the line's template hides, which can tell two errors apart."""
    message = message_of(line)
    files = (path.rpartition("/")[2] for path in _compiled(_WILDCARDS["path"]).findall(message))
    return (*_compiled(_ERROR_CODE).findall(message), *map(with_wildcards, files))


def without_times(value: str) -> str:
    """A setting's value without the parts that come from the moment at which the program started."""
    return _compiled(_MOMENT).sub("", value)


class LineKinds:
    """The kinds of line among some templates, whatever their order. A word that varies within a kind is `ANY_WORD`."""

    def __init__(self, templates: Iterable[str]) -> None:
        from drain3.drain import Drain  # `firstfault diagnose` does not need it, and starts sooner without

        self._drain = Drain(sim_th=MIN_SIMILARITY, param_str=ANY_WORD)
        self._learned = {template: self._drain.add_log_message(template)[0] for template in sorted(set(templates))}

    def kind_of(self, template: str) -> str | None:
        """The kind that the template fits word for word, or None if it is of a new kind."""
        cluster = self._learned.get(template) or self._drain.match(template, full_search_strategy="fallback")
        return cluster.get_template() if cluster else None


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    """The engine imports this module, so nothing is compiled until it is needed."""
    return re.compile(pattern)
