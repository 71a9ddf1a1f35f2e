"""Slurm's spellings of states, exit codes, durations, resources and array ranges. Each raises ValueError."""

import re
from functools import lru_cache

from attribution.enums import Outcome
from ingest.readers.limits import MAX_ARRAY_RANGE
from ingest.readers.results import quoted

MISSING_WORDS = frozenset({"", "(null)", "none", "none assigned", "n/a", "na", "null", "nan", "unknown", "-"})
OUTCOMES = {
    "COMPLETED": Outcome.COMPLETED,
    **dict.fromkeys(("FAILED", "NODE_FAIL", "BOOT_FAIL", "OUT_OF_MEMORY", "LAUNCH_FAILED"), Outcome.FAILED),
    **dict.fromkeys(("CANCELLED", "REVOKED"), Outcome.CANCELLED),
    **dict.fromkeys(("TIMEOUT", "DEADLINE"), Outcome.TIMEOUT),
    "PREEMPTED": Outcome.PREEMPTED,
    **dict.fromkeys(
        ("RUNNING", "SUSPENDED", "COMPLETING", "CONFIGURING", "SIGNALING", "STAGE_OUT", "STOPPED"), Outcome.RUNNING
    ),
    # A requeue says that the attempt ended, but not how: its output has to tell.
    **dict.fromkeys(("PENDING", "REQUEUED", "RESIZING", "UNKNOWN"), Outcome.UNKNOWN),
}
OTHER_SPELLINGS = {
    "CANCELED": "CANCELLED",
    "SUCCEEDED": "COMPLETED",
    "OOM": "OUT_OF_MEMORY",
    **dict.fromkeys(("REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT", "EXPEDITING"), "PENDING"),
}
STATE = re.compile(r"([a-z_ -]+?)(?: by ?(\S*?))?(\+?)(?:,[a-z_,]+)?", re.I)
EXIT_CODE = re.compile(r"(-?\d{1,5})(?::(\d{1,3})(?::00)?|[.,]0+)?", re.ASCII)
DURATION = re.compile(r"(?:(\d{1,5})-)?(\d{1,9})(?::(\d\d?))?(?::(\d\d?))?(?:\.\d+)?", re.ASCII)
NO_LIMIT = frozenset({"unlimited", "partition_limit", "invalid", "infinite"})
GPU_COUNT = re.compile(r"(?:^|,)(?:gres/)?gpu(:[^=,]+?)?[=:](\d{1,9})(?=,|$)", re.ASCII)
TASKS = re.compile(r"(\d{1,10})(?:-(\d{1,10})(?::([1-9]\d{0,6}))?)?", re.ASCII)


def is_missing(text: str) -> bool:
    return len(text) < 14 and text.lower() in MISSING_WORDS


@lru_cache(maxsize=1024)
def parse_state(text: str) -> tuple[str, str]:
    """The state and who cancelled: `CANCELLED by 2001`, or as fixed width cuts it, `CANCELLED+` and `OUT_OF_ME+`."""
    if parts := STATE.fullmatch(text[:100]):
        word = re.sub("[ -]", "_", parts[1].upper())
        word = OTHER_SPELLINGS.get(word, word)
        if word in OUTCOMES:
            return word, "" if parts[3] else parts[2] or ""
        fitting = [state for state in OUTCOMES if state.startswith(word) or word.startswith(state)]
        if parts[3] and len(fitting) == 1:
            return fitting[0], ""
    raise ValueError(f"{quoted(text)} is not a job state such as COMPLETED, FAILED or CANCELLED")


@lru_cache(maxsize=1024)
def parse_exit_code(text: str) -> str:
    """As `status:signal`. A spreadsheet takes 1:0 for a time of day and saves 01:00:00."""
    code = EXIT_CODE.fullmatch(text)
    return f"{int(code[1])}:{int(code[2] or 0)}" if code else ""


@lru_cache(maxsize=1024)
def parse_duration(text: str) -> int | None:
    """Seconds, from the forms that sbatch --time takes: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if is_missing(text) or text.lower() in NO_LIMIT or text.endswith("+"):
        return None
    if not (parts := DURATION.fullmatch(text)):
        raise ValueError(f"{quoted(text)} is not a duration such as 1-12:00:00")
    days, first, second, third = (int(part or 0) for part in parts.groups())
    if parts[1] is None and parts[4] is None:
        return first * 60 + second
    return ((days * 24 + first) * 60 + second) * 60 + third


@lru_cache(maxsize=4096)
def count_gpus(resources: str) -> int | None:
    """From a TRES or GRES list, in which `gres/gpu=8,gres/gpu:h100=8` is eight. None if the list does not tell."""
    counts = GPU_COUNT.findall(resources)
    totals = [int(count) for model, count in counts if not model]
    if totals:
        return totals[0]
    if resources.endswith("+") or is_missing(resources):
        return None
    return sum(int(count) for _, count in counts) if counts else None


def array_tasks(expression: str) -> list[int]:
    """The tasks of `3-5,9-15:2%4`; the number after % only limits how many run at once."""
    tasks: list[int] = []
    for part in expression.partition("%")[0].split(","):
        if not (span := TASKS.fullmatch(part)):
            raise ValueError(f"{quoted(expression)} is not a whole range of array tasks")
        more = range(int(span[1]), int(span[2] or span[1]) + 1, int(span[3] or 1))
        if len(tasks) + len(more) > MAX_ARRAY_RANGE:
            raise ValueError(
                f"the range {quoted(expression)} has more than {MAX_ARRAY_RANGE:,} tasks that never started"
            )
        tasks += more
    return tasks
