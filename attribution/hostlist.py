"""Host names, and Slurm's compact lists of them.

ClusterShell is not used, because it sorts hosts, whose order decides which rank runs where, and because it expands a
range before the size can be checked.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise, product

MAX_HOSTS = 200_000

_PLAIN = re.compile(r"[^\s,\[\]]+")
_ITEM = re.compile(r"(?:[^\s,\[\]]|\[[^\[\]]*\])+")
_BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_RANGE = re.compile(r"([0-9]{1,12})(?:-([0-9]{1,12}))?")
_LAST_NUMBER = re.compile(r"(.*?)([0-9]{1,12})([^0-9]*)")
_ADDRESS = re.compile(r"\d+\.\d+\.\d+\.\d+|[0-9a-f]*:[0-9a-f:.]+")
_INTERFACE_SUFFIX = re.compile(r"[-_]?(?:ib|bond|eth|hsn|opa|roce|rdma|mgmt|data)\d*$")
_DASHED_ADDRESS = re.compile(r"ip-(\d+)-(\d+)-(\d+)-(\d+)")


class HostListError(ValueError):
    pass


@lru_cache(maxsize=4)  # a small cache, since one result can take 15 MB
def expand_hosts(expression: str) -> tuple[str, ...]:
    """`gpu-[01-02,07],login` as single names, in the order written."""
    if _PLAIN.fullmatch(expression):
        return (expression,)
    if _ITEM.sub("", expression).strip(", \t\r\n"):
        raise HostListError(f"the host list {expression[:80]!r} has an unmatched bracket")
    items = [_BRACKETS.split(item) for item in _ITEM.findall(expression)]
    spans = [list(map(_parse_ranges, parts[1::2])) for parts in items]
    if sum(math.prod(sum(len(numbers) for numbers, _ in part) for part in item) for item in spans) > MAX_HOSTS:
        raise HostListError(f"the host list {expression[:80]!r} names more than {MAX_HOSTS:,} hosts")
    hosts: list[str] = []
    for parts, item in zip(items, spans, strict=True):
        choices = [[part] for part in parts]
        choices[1::2] = [[str(number).zfill(width) for numbers, width in part for number in numbers] for part in item]
        hosts += map("".join, product(*choices))
    return tuple(dict.fromkeys(hosts))


def fold_hosts(names: Iterable[str]) -> str:
    """The reverse of `expand_hosts`, sorted, and folded on each name's last number as Slurm does."""
    if len(distinct := set(names)) <= 1:
        return "".join(distinct)
    numbers: dict[tuple[str, str], list[str]] = defaultdict(list)
    folded = []
    for name in distinct:
        if (parts := _LAST_NUMBER.fullmatch(name)) and not is_address(name):
            numbers[parts[1], parts[3]].append(parts[2])
        else:
            folded.append(name)
    for (before, after), members in numbers.items():
        ranges = _fold_digits(members)
        folded.append(f"{before}[{ranges}]{after}" if len(members) > 1 else f"{before}{members[0]}{after}")
    return ",".join(sorted(folded))


def _fold_digits(numbers: Iterable[str]) -> str:
    """Numbers as they are written, such as `08-10,013`. A range pads its members to the width of its first."""
    runs: list[list[str]] = []
    for number in sorted(numbers, key=lambda number: (len(number), number)):
        first, last = runs[-1] if runs else ("", "")
        follows = last and number == str(int(last) + 1).zfill(len(first))
        if follows and (len(number) == len(first) or first == str(int(first))):  # a padded range cannot grow wider
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)


def fold_numbers(numbers: Iterable[int]) -> str:
    """Ranks as `0-11,13`."""
    members = sorted(set(numbers))
    breaks = [index for index, (a, b) in enumerate(pairwise(members), 1) if b - a > 1]
    runs = ((members[start], members[stop - 1]) for start, stop in pairwise([0, *breaks, len(members)]) if start < stop)
    return ",".join(str(a) if a == b else f"{a}-{b}" for a, b in runs)


def is_address(name: str) -> bool:
    return _ADDRESS.fullmatch(name) is not None


def short_host(name: str) -> str:
    """A host name in lower case and without its domain. An IP address is kept whole."""
    name = name.strip().lower()
    return name if "." not in name or is_address(name) else name.partition(".")[0]


@lru_cache(maxsize=1 << 15)
def host_spellings(written: str) -> tuple[str, str]:
    """A host's short name and an alias: the name without an interface suffix, or a cloud's other address form."""
    name = short_host(written)
    if dashed := _DASHED_ADDRESS.fullmatch(name):
        return name, ".".join(dashed.groups())
    return name, "ip-" + name.replace(".", "-") if is_address(name) else _INTERFACE_SUFFIX.sub("", name)


@lru_cache(maxsize=1 << 15)
def machine_key(written: str) -> str:
    """A key that is equal for all the spellings of one machine."""
    name, other = host_spellings(written)
    return name if is_address(name) else other


def _parse_ranges(ranges: str) -> list[tuple[range, int]]:
    """Each range of `01-02,07`, with the width to which its numbers are padded."""
    spans = []
    for piece in ranges.split(","):
        bounds = _RANGE.fullmatch(piece.strip())
        if not bounds or int(last := bounds[2] or bounds[1]) < int(first := bounds[1]):
            raise HostListError(f"[{ranges[:80]}] is not a list of numbers and rising ranges")
        if len(first) != len(last) and any(bound[0] == "0" != bound for bound in (first, last)):
            raise HostListError(f"[{ranges[:80]}] is not a valid range: its ends are padded to different lengths")
        spans.append((range(int(first), int(last) + 1), len(first)))
    return spans
