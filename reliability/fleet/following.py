"""One owner's error that follows the job from node to node. This module has no Django."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from operator import attrgetter

from more_itertools import map_reduce, unique_everseen

from reliability.fleet.errors import GpuError
from reliability.metrics.intervals import DAY

REACH = 7 * DAY
MIN_OTHER_NODES = 2
MAX_CITED = 4
MAX_NEIGHBOURS = 30  # on each side, so that an array's thousands of failures cost no more each than a few do


def following_errors(errors: Iterable[GpuError], shared: Collection[int]) -> dict[int, list[GpuError]]:
    """By attempt, for each error that follows its job: the same error on other nodes, the nearest in time first.

    A busy owner can meet several weak GPUs, so the errors `on_shared_gpus` are no sign that it follows the job.
    """
    found = {}
    for error, near in _with_neighbours(errors, "signature"):
        others = [one for one in near if one.node != error.node and one.attempt not in shared]
        others.sort(key=lambda one: abs(one.time - error.time))
        if len(elsewhere := list(unique_everseen(others, attrgetter("node")))) >= MIN_OTHER_NODES:
            found[error.attempt] = elsewhere[:MAX_CITED]
    return found


def on_shared_gpus(errors: Iterable[GpuError]) -> set[int]:
    """The attempts whose error began on a GPU where another owner's did too, at about that time."""
    return {
        error.attempt
        for error, near in _with_neighbours(errors, "node")
        if any(one.owner != error.owner and one.gpu == error.gpu and not one.at_rank_0 for one in near)
    }


def _with_neighbours(errors: Iterable[GpuError], same: str) -> Iterator[tuple[GpuError, Sequence[GpuError]]]:
    for alike in map_reduce(sorted(errors, key=attrgetter("time", "node", "owner")), attrgetter(same)).values():
        for place, error in enumerate(alike):
            near = alike[max(0, place - MAX_NEIGHBOURS) : place + MAX_NEIGHBOURS + 1]
            yield error, [one for one in near if abs(one.time - error.time) <= REACH]
