"""The choice of the blocks for a job, as arithmetic on their numbers of free nodes. This module has no Django."""

from bisect import bisect_left
from collections.abc import Mapping
from itertools import accumulate

from more_itertools import map_reduce


def best_fit(free: Mapping[str, int], wanted: int, whole: int) -> dict[str, int]:
    """How many nodes to take from which blocks. The blocks must have `wanted` free nodes between them.

    It takes the fewest blocks, then the fewest that have `whole` free nodes, and then leaves the fewest nodes over.
    Of blocks with equally many nodes, it takes those that come first.
    """
    wholes = [name for name, count in free.items() if count == whole]
    others = {name: count for name, count in free.items() if count < whole}
    blocks = bisect_left([0, *accumulate(sorted(free.values(), reverse=True))], wanted)
    largest = [0, *accumulate(sorted(others.values(), reverse=True))]
    used = next(
        count
        for count in range(max(0, blocks - len(others)), blocks + 1)
        if count * whole + largest[blocks - count] >= wanted
    )
    chosen = [*_tightest(others, blocks - used, wanted - used * whole), *wholes[:used]]
    if wanted % blocks == 0 and all(free[name] * blocks >= wanted for name in chosen):
        return dict.fromkeys(chosen, wanted // blocks)
    shares = {name: free[name] for name in chosen}
    shares[max(chosen, key=free.__getitem__)] -= sum(shares.values()) - wanted
    return shares


def _tightest(free: Mapping[str, int], blocks: int, wanted: int) -> list[str]:
    """So many blocks, with the smallest total that reaches `wanted`.

    Only choices that the largest of the remaining blocks can still complete are kept, and there are few of those.
    """
    by_size = sorted(map_reduce(free, free.__getitem__).items(), reverse=True)
    sums, passed = [0, *accumulate(sorted(free.values(), reverse=True))], 0
    choices: dict[tuple[int, int], list[str]] = {(blocks, 0): []}  # by the blocks still to choose, and the total
    for size, names in by_size:
        passed += len(names)
        earlier, choices = choices, {}
        for (left, total), chosen in earlier.items():
            for count in range(min(left, len(names)), -1, -1):
                end = passed + left - count
                if end >= len(sums) or total + count * size + sums[end] - sums[passed] < wanted:
                    break
                choices.setdefault((left - count, total + count * size), chosen + names[:count])
    return choices[min(choices)]
