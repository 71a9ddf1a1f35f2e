"""Which lines of a job's output look like errors, and which of them are the same error."""

import re

from attribution.extract.lines.clean import printable
from attribution.extract.scanner import matcher_for
from attribution.masking import mask_secrets
from attribution.ruleset import RuleSet
from attribution.words import Source

LONGEST_SHAPE = 200
_ERROR_WORDS = re.compile(
    r"(?i)error(?![a-z_])|\b(?:fatal|failed|failure|abort(?:ed|ing)?|panic(?:ked)?|cannot|can't|could not|unable to"
    r"|denied|refused|invalid|corrupt(?:ed)?|critical)\b"
)
_HARMLESS = re.compile(
    r"(?i)warn|\b(?:info|debug)\b|retrying|\b(?:0|no) (?:error|fail)|(?:error|failed)\s*[:=]\s*(?:0|none)\b"
    r'|File "|\b(?:raise|except) '
)
# Task labels, ranks, clocks and other brackets before the message.
_PREFIX = re.compile(r"(?:\s*(?:\[[^\]]{0,80}\]|[EWIF]?\d[\d:.,TZ/+-]*(?=\s))[:|-]?)*\s*")
_PATH = re.compile(r"(?<![\w:/])(?:\w+:/)?/[^\s'\",:;()]+")
_QUOTED = re.compile(r"(?<!\w)(['\"])[^'\"]{1,200}\1")
_NUMBER = re.compile(r"0x[0-9a-fA-F]+|\b(?=[a-f]*\d)[0-9a-f]{8,}\b|\d+(?:\.\d+)*")


def is_unknown_error(text: str, rules: RuleSet) -> bool:
    """It reads like an error, and no rule takes any notice of it."""
    if not _ERROR_WORDS.search(text) or _HARMLESS.search(text):
        return False
    matcher = matcher_for(rules, Source.JOB)
    hits = {index for _, index in matcher.find(text.encode(errors="replace"), 0)}
    return not any(matcher.rules[index].search(text) for index in hits if index < len(matcher.rules))


def shape_of(text: str) -> str:
    """Equal for the same error from another rank, job or day."""
    message = _PREFIX.sub("", mask_secrets(printable(text)), count=1)
    general = _NUMBER.sub("#", _QUOTED.sub(r"\1…\1", _PATH.sub("/…", message)))
    return " ".join(general.split())[:LONGEST_SHAPE]
