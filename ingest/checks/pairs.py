"""Finding the node that holds up collectives, by tests on pairs of nodes. The command and the reader both use it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from typing import NamedTuple

from attribution.hostlist import fold_hosts
from ingest.checks.results import CheckOutcome, CheckStatus, Tool, outcome

PREFIX = "firstfault-pair "
_NODE = r"([A-Za-z0-9][\w.-]{0,99})"
LINE = re.compile(rf"{PREFIX}nodes={_NODE},{_NODE} result=(passed|failed|not_run)(?: (.*))?", re.ASCII)
PARTNERS = 2  # with this many good partners a node must fail
# When more nodes fail than both of these, they are taken to share a switch or a setting.
FEW_NODES, SMALL_SHARE = 2, 1 / 20
MAX_PAIRS_AT_ONCE = 64

Pair = tuple[str, str]


class PairTest(NamedTuple):
    nodes: Pair
    status: CheckStatus
    detail: str = ""

    def __str__(self) -> str:
        return f"{PREFIX}nodes={','.join(self.nodes)} result={self.status} {' '.join(self.detail.split())}".strip()


def parse_pair(line: str) -> PairTest | None:
    found = LINE.fullmatch(line.strip())
    return PairTest((found[1], found[2]), CheckStatus(found[3]), found[4] or "") if found else None


def narrow(nodes: Sequence[str], test: Callable[[Pair], PairTest]) -> list[PairTest]:
    """Test each node with both its neighbours. One that passed with neither is then tested with nodes that did."""
    ring = list(zip(nodes, [*nodes[1:], nodes[0]], strict=True))
    tests = _run(ring[:1] if len(nodes) == 2 else ring, test)
    passed, failed = _partners(tests, CheckStatus.PASSED), _partners(tests, CheckStatus.FAILED)
    good = [node for node in nodes if node in passed]
    in_turn, again = cycle(good), []
    for node in nodes:
        if node not in passed:
            tried = failed.get(node, set()) & passed.keys()
            fresh = (partner for partner in islice(in_turn, len(good)) if partner not in tried)
            again += [(node, partner) for partner in islice(fresh, PARTNERS - len(tried))]
    return tests + _run(again, test)


def judge_pairs(tests: Sequence[PairTest]) -> list[CheckOutcome]:
    """A node fails if it passed with nobody, and failed with two nodes that each passed with another."""
    passed, failed = _partners(tests, CheckStatus.PASSED), _partners(tests, CheckStatus.FAILED)
    problems = {node: test.detail for test in tests for node in test.nodes}
    named = {node for node in failed.keys() - passed.keys() if len(failed[node] & passed.keys()) >= PARTNERS}
    is_shared = len(named) > max(FEW_NODES, SMALL_SHARE * len(problems))

    def judge(node: str) -> tuple[CheckStatus, str]:
        partners = failed.get(node, set())
        if node in named and is_shared:
            return (
                CheckStatus.UNCLEAR,
                f"It is one of {len(named)} nodes that failed. Look for a switch that they share.",
            )
        if node in named:
            return (
                CheckStatus.FAILED,
                f"It failed with {fold_hosts(partners & passed.keys())}, which passed without it.",
            )
        if node in passed and (others := partners & passed.keys()):
            return CheckStatus.UNCLEAR, f"It failed only with {fold_hosts(others)}. Check the route between them."
        if node in passed:
            return CheckStatus.PASSED, ""
        if partners:
            return CheckStatus.UNCLEAR, f"It failed with {fold_hosts(partners)}, and too few pairs passed to tell why."
        return CheckStatus.NOT_RUN, problems[node]

    return [outcome(node, Tool.PAIRS, *judge(node)) for node in sorted(problems)]


def _partners(tests: Iterable[PairTest], status: CheckStatus) -> dict[str, set[str]]:
    partners = defaultdict(set)
    for one, other in (test.nodes for test in tests if test.status is status):
        partners[one].add(other)
        partners[other].add(one)
    return dict(partners)


def _run(pairs: Sequence[Pair], test: Callable[[Pair], PairTest]) -> list[PairTest]:
    """Pairs that share no node run side by side."""
    tests: list[PairTest] = []
    with ThreadPoolExecutor(MAX_PAIRS_AT_ONCE) as pool:
        while pairs:
            busy: set[str] = set()
            now, later = [], []
            for pair in pairs:
                if busy.isdisjoint(pair):
                    busy.update(pair)
                    now.append(pair)
                else:
                    later.append(pair)
            tests += pool.map(test, now)
            pairs = later
    return tests
