"""Turns the lines that progress rules match into progress points. Of millions of step lines, only some are parsed."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from math import inf, isfinite

from msgspec import Struct, structs

from attribution.evidence import SAVE_KINDS, ProgressKind, ProgressPoint
from attribution.extract.line_plans import ROUTINE_KINDS, rule_priority
from attribution.extract.log_lines import is_quoted, whole_number
from attribution.extract.matcher import CompiledRule
from attribution.extract.scan_builder import ScanBuilder
from attribution.rule_schema import PROGRESS, Rule
from attribution.times import Timestamp, find_stamp

MAX_RUN_ID_LENGTH = 200
MAX_TEXT_LENGTH = 500

_KINDS = {PROGRESS + kind: kind for kind in ProgressKind}
_DURATION = re.compile(r"(?:(?:(\d{1,5}):)?(\d{1,2}):)?(\d{1,9}(?:\.\d{1,20})?)", re.ASCII)
# Where a rule does not capture the loss, the step or the path, they are sought in the usual words.
_LOSS = re.compile(
    # The word comes before the look-behinds, so that the search can skip straight to it.
    r"loss(?<!val[_/ ]loss)(?<!valid[_/ ]loss)(?<!validation[_/ ]loss)(?<!test[_/ ]loss)(?<!best[_/ ]loss)"
    r"(?: \(?\w{1,8}\)?)?['\"]?[:= ]{1,6}(?:tensor\()?['\"]?(-?(?:\d{1,12}\.?\d{0,20}(?:e[+-]?\d{1,3})?|nan|inf)\b)"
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

# This many step lines are kept on each side of any other match. In between, the stride doubles as the run goes on.
NEARBY_STEPS = 4
STEPS_PER_DOUBLING = 200
MAX_SERIES = 100

_NOT_LETTERS = bytes(set(range(256)) - set(b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"))
_BAR_TOTAL = re.compile(rb"/\d+ \[")


class _LineSeries(Struct):
    """Step lines with the same words. Each series is sampled apart, so a rare one keeps its first and last lines."""

    count: int = 0
    parse_until: int = NEARBY_STEPS
    unparsed: list[tuple[bytes, int, Sequence[int], int]] = []  # each line's text, number, rules and ordinal


class StepState(Struct):
    lines: int = 0
    steps: int = 0  # how many of the lines may be training steps
    parsed_at: int = -1  # the value of `lines` when something else last happened
    series: dict[bytes, _LineSeries] = {}


class StepReader:
    def __init__(self, rules: Sequence[CompiledRule], builder: ScanBuilder, state: StepState) -> None:
        self.state = state
        self._rules = rules
        self._ranked: dict[tuple[int, ...], list[tuple[CompiledRule, bool]]] = {}
        self._builder = builder
        self._step_rules = {
            index for index, compiled in enumerate(rules) if ROUTINE_KINDS.get(compiled.rule.emits) is ProgressKind.STEP
        }

    def add(self, line: bytes, number: int, rules: Sequence[int]) -> None:
        state = self.state
        state.lines += 1
        if not self._step_rules.isdisjoint(rules):
            state.steps += 1
            self._builder.phase += 1
        words = line.translate(None, _NOT_LETTERS)
        if line.find(b"%|") >= 0 and (total := _BAR_TOTAL.search(line)):
            words += total[0]
        if (series := state.series.get(words)) is None:
            words = words if len(state.series) < MAX_SERIES else repr(list(rules)).encode()
            series = state.series.setdefault(words, _LineSeries())
        count = series.count = series.count + 1
        if count <= series.parse_until or count % (1 << (count // STEPS_PER_DOUBLING).bit_length()) == 0:
            self._parse(line, number, rules, count)
        else:
            series.unparsed.append((line, number, rules, count))
            del series.unparsed[:-NEARBY_STEPS]

    def parse_nearby(self) -> None:
        """Parse the latest step lines and the next few, because something else has happened here."""
        state = self.state
        if state.parsed_at == state.lines:
            return
        state.parsed_at = state.lines
        for series in state.series.values():
            for line in series.unparsed:
                self._parse(*line)
            series.unparsed, series.parse_until = [], series.count + NEARBY_STEPS

    def _parse(self, line: bytes, number: int, rules: Sequence[int], ordinal: int) -> None:
        """At most one point for work and one for an ending, since a last message often shares a progress bar's line."""
        text, found = line.decode(errors="replace"), []
        for compiled, ends in self._ranked.get(key := tuple(rules)) or self._rank(key):
            if ends not in found and (match := compiled.search(text)) and not (ends and is_quoted(text, match.start())):
                found.append(ends)
                captures = match.groupdict()
                stamp = find_stamp(captures.get("time") or text[: match.start() + 1])
                self._builder.add_point(parse_progress(compiled.rule, text, number, stamp, captures, ordinal))

    def _rank(self, rules: tuple[int, ...]) -> list[tuple[CompiledRule, bool]]:
        """The rules in the order in which they are tried, each with whether it marks an ending."""
        ranked = sorted((self._rules[index] for index in rules), key=rule_priority)
        self._ranked[rules] = [(one, ROUTINE_KINDS[one.rule.emits] is ProgressKind.ENDED) for one in ranked]
        return self._ranked[rules]


def parse_progress(
    rule: Rule, text: str, line: int, stamp: Timestamp | None, captures: Mapping[str, str | None], ordinal: int
) -> ProgressPoint:
    kind = _KINDS[rule.emits]
    if kind is ProgressKind.RUN:  # no sign of life, so its time is not kept
        return ProgressPoint(kind, line, ordinal=ordinal, run=(captures.get("run") or "")[:MAX_RUN_ID_LENGTH])
    milliseconds = _duration(captures.get("milliseconds"))
    seconds = _duration(captures.get("seconds")) if milliseconds is None else milliseconds / 1000
    step, total = whole_number(captures.get("step")), whole_number(captures.get("total"))
    elapsed = _duration(captures.get("elapsed"))
    point = ProgressPoint(
        kind, line, stamp, step, ordinal, seconds, elapsed, total, speaker=rule.speaker, logs_saves=rule.logs_saves
    )
    if kind is ProgressKind.STEP:
        lowered = text.lower()
        loss, epoch = _loss(captures.get("loss"), lowered), "epoch" in lowered and _EPOCH.search(lowered)
        return structs.replace(
            point,
            loss=loss,
            counter=rule.id,
            batch=whole_number(captures.get("batch")),
            epoch=int(epoch[1]) if epoch else None,
            text=text[-MAX_TEXT_LENGTH:] if loss == inf else "",
        )
    if kind in SAVE_KINDS or kind is ProgressKind.LOADED:
        path = captures.get("path") or _path(text)
        return structs.replace(point, path=path, step=_checkpoint_step(text, path) if step is None else step)
    return point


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
    return max(named, key=lambda path: "/" in path)[:MAX_TEXT_LENGTH] if named else None


def _checkpoint_step(text: str, path: str | None) -> int | None:
    """Look in the file's name first, then in the line, and last in the parent folder, which may be the run's name."""
    *folders, name = (path or "").rstrip("/").split("/")
    words = text.replace(path, "") if path else text
    stated = (_CHECKPOINT_STEP.search(part) for part in (name, words, *folders[-1:]))
    found = next(filter(None, stated), None) or _NUMBERED_FOLDER.search(path or "")
    return int(found[found.lastindex or 0]) if found else None
