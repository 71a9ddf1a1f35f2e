"""Which error lines of jobs' output are the same error."""

import re

from attribution.masking import mask_secrets, printable

MAX_SHAPE_LENGTH = 200
# Task labels, ranks, clocks and other brackets before the message.
_PREFIX = re.compile(r"(?:\s*(?:\[[^\]]{0,80}\]|[EWIF]?\d[\d:.,TZ/+-]*(?=\s))[:|-]?)*\s*")
_PATH = re.compile(r"(?<![\w:/])(?:\w+:/)?/[^\s'\",:;()]+")
_QUOTED = re.compile(r"(?<!\w)(['\"])[^'\"]{1,200}\1")
_NUMBER = re.compile(r"0x[0-9a-fA-F]+|\b(?=[a-f]*\d)[0-9a-f]{8,}\b|\d+(?:\.\d+)*")


def shape_of(text: str) -> str:
    """The line without the parts that vary, so that it is equal for the same error from another rank or job."""
    message = _PREFIX.sub("", mask_secrets(printable(text)), count=1)
    general = _NUMBER.sub("#", _QUOTED.sub(r"\1…\1", _PATH.sub("/…", message)))
    return " ".join(general.split())[:MAX_SHAPE_LENGTH]
