"""From a line that a progress rule matched to a mark."""

import re
from collections.abc import Mapping
from functools import lru_cache
from math import inf, isfinite

from msgspec import structs

from attribution.evidence import SAVE_KINDS, Mark, MarkKind
from attribution.extract.lines.numbers import whole_number
from attribution.symptoms import PROGRESS, Rule
from attribution.times import Stamp

LONGEST_RUN_ID = 200
LONGEST_TEXT = 500

_DURATION = re.compile(r"(?:(?:(\d{1,5}):)?(\d{1,2}):)?(\d{1,9}(?:\.\d{1,20})?)", re.ASCII)
# Where a rule does not capture the loss, the step or the path, they are sought in the usual words.
_LOSS = re.compile(
    r"(?<!val[_/ ])(?<!valid[_/ ])(?<!validation[_/ ])(?<!test[_/ ])(?<!best[_/ ])loss(?: \(?\w{1,8}\)?)?['\"]?"
    r"[:= ]{1,6}(?:tensor\()?['\"]?(-?(?:\d{1,12}\.?\d{0,20}(?:e[+-]?\d{1,3})?|nan|inf)\b)"
)
# Hugging Face logs a loss that is not finite as zero, and Megatron leaves it out.
_HIDDEN_NAN = re.compile(r"'loss': '?0(?:\.0)?'?, 'grad_norm': '?nan|^(?!.*lm loss).*number of nan iterations: +[1-9]")
_EPOCH = re.compile(r"epoch[:=# \[(]{1,10}(\d{1,9})")
_CHECKPOINT_STEP = re.compile(
    r"(?i)(?<![a-z])(?:steps?|iter(?:ation)?|updates?)[ _:=#-]{0,9}(\d{1,12})\b(?!\.\d)"
    r"|(?:step|iter|checkpoint|ckpt|chkpt)[_=-]?(\d{1,12})(?![\d-]|\.\d|_\d)|(\d{1,12}) (?:updates|steps)\b"
    r"|(?:model|state)[_-](0\d{4,11})(?!\d)"
)
_PATH = re.compile(
    r"""(?:\b(?:to|into|in|at|from|as|checkpoint|saved):?|[:=]) +['"`]?([^\s'"`,()]*[/.][A-Za-z_\d][^\s'"`,()]*)"""
)
_NUMBERED_FOLDER = re.compile(r"/(\d{1,12})/?$")


def mark_of(
    rule: Rule, text: str, line: int, stamp: Stamp | None, captures: Mapping[str, str | None], ordinal: int
) -> Mark:
    kind = MarkKind(rule.emits.removeprefix(PROGRESS))
    if kind is MarkKind.RUN:  # no sign of life, so its time is not kept
        return Mark(kind, line, ordinal=ordinal, run=(captures.get("run") or "")[:LONGEST_RUN_ID])
    milliseconds = _duration(captures.get("milliseconds"))
    seconds = _duration(captures.get("seconds")) if milliseconds is None else milliseconds / 1000
    step, total = whole_number(captures.get("step")), whole_number(captures.get("total"))
    elapsed = _duration(captures.get("elapsed"))
    mark = Mark(
        kind, line, stamp, step, ordinal, seconds, elapsed, total, speaker=rule.speaker, logs_saves=rule.logs_saves
    )
    if kind is MarkKind.STEP:
        lowered = text.lower()
        loss, epoch = _loss(captures.get("loss"), lowered), "epoch" in lowered and _EPOCH.search(lowered)
        return structs.replace(
            mark,
            loss=loss,
            counter=rule.id,
            batch=whole_number(captures.get("batch")),
            epoch=int(epoch[1]) if epoch else None,
            text=text[-LONGEST_TEXT:] if loss == inf else "",
        )
    if kind in SAVE_KINDS or kind is MarkKind.LOADED:
        path = captures.get("path") or _path(text)
        return structs.replace(mark, path=path, step=_checkpoint_step(text, path) if step is None else step)
    return mark


@lru_cache(maxsize=1024)
def _duration(text: str | None) -> float | None:
    """`12.5`, or as a clock shows it: `07:24`, `7:23:41`."""
    if not (text and (found := _DURATION.fullmatch(text))):
        return None
    hours, minutes, seconds = found.groups("0")
    return int(hours) * 3600 + int(minutes) * 60 + float(seconds)


def _loss(captured: str | None, lowered: str) -> float | None:
    """Infinity stands for NaN too, which would not equal itself."""
    if "nan" in lowered and _HIDDEN_NAN.search(lowered):
        return inf
    written = captured or ((found := _LOSS.search(lowered)) and found[1])
    try:
        loss = float(written or "")
    except ValueError:
        return None
    return loss if isfinite(loss) else inf


def _path(text: str) -> str | None:
    paths = (found[1].rstrip(".:;") for found in _PATH.finditer(text))
    named = [
        path for path in paths if re.search(r"[A-Za-z]{2}", path) and not re.search(r"\.py\b|(?:it|B)/s|s/it", path)
    ]
    return max(named, key=lambda path: "/" in path)[:LONGEST_TEXT] if named else None


def _checkpoint_step(text: str, path: str | None) -> int | None:
    """The file's own name is believed first, then the line's words, then the folder above, which may name the run."""
    *folders, name = (path or "").rstrip("/").split("/")
    words = text.replace(path, "") if path else text
    stated = (_CHECKPOINT_STEP.search(part) for part in (name, words, *folders[-1:]))
    found = next(filter(None, stated), None) or _NUMBERED_FOLDER.search(path or "")
    return int(found[found.lastindex or 0]) if found else None
