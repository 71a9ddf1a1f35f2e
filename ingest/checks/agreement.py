"""The comparison of the fixed computation's results among like GPUs. The command and the reader both use it."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ingest.checks.results import CheckStatus

PREFIX = "firstfault-computation "
LINE = re.compile(
    rf"{PREFIX}node=([A-Za-z0-9][\w.-]{{0,99}}) gpu=([\w:.-]{{1,60}}) results=([0-9a-f,]{{16,200}}) setup=(.{{1,300}})",
    re.ASCII,
)


class GpuResult(NamedTuple):
    line: int
    node: str
    gpu: str
    digests: frozenset[str]  # more than one if its own rounds differed
    setup: str


class ComparedGpu(NamedTuple):
    result: GpuResult
    status: CheckStatus  # NOT_RUN if there was nothing to compare it with
    detail: str


def gpu_results(lines: Iterable[str]) -> list[GpuResult]:
    """A GPU that is listed twice has one result, so that it cannot vouch for itself."""
    found: dict[tuple[str, str, str], GpuResult] = {}
    for number, line in enumerate(lines, 1):
        if match := LINE.fullmatch(line.strip()):
            node, gpu, digests, setup = match.groups()
            known = found.get((node, gpu, setup), GpuResult(number, node, gpu, frozenset(), setup))
            found[node, gpu, setup] = known._replace(digests=known.digests.union(digests.split(",")))
    return list(found.values())


def compare_gpus(results: Iterable[GpuResult]) -> list[ComparedGpu]:
    by_setup = defaultdict(list)
    for result in results:
        by_setup[result.setup].append(result)
    return [compared for alike in by_setup.values() for compared in _compare(alike)]


def _compare(alike: Sequence[GpuResult]) -> Iterator[ComparedGpu]:
    """A GPU fails if most of the GPUs always gave one result, and it gave another that no other GPU gave.

    Bad GPUs are not wrong in the same way, so GPUs that share a result point to a difference in their software.
    """
    usual, agreeing = Counter(one.digests for one in alike).most_common(1)[0]
    has_majority = len(usual) == 1 and 2 * agreeing > len(alike)
    given = Counter(digest for one in alike for digest in one.digests)
    for one in alike:
        who = "The CPU" if one.gpu == "cpu" else one.gpu
        if has_majority and len(alike) == 1:
            yield ComparedGpu(one, CheckStatus.NOT_RUN, f"{who} had no like device to be compared with.")
        elif has_majority and one.digests == usual:
            yield ComparedGpu(one, CheckStatus.PASSED, "")
        elif has_majority and any(given[digest] == 1 for digest in one.digests):
            yield ComparedGpu(one, CheckStatus.FAILED, f"{who} differs from {agreeing} like devices that agree.")
        elif has_majority:
            detail = f"{who} differs from most like devices, but others differ in the same way. Compare their software."
            yield ComparedGpu(one, CheckStatus.UNCLEAR, detail)
        else:
            detail = "The results differ, and too few like devices agree to tell which is wrong."
            yield ComparedGpu(one, CheckStatus.UNCLEAR, detail)
