"""One owner's error that follows the job from node to node. This module has no Django."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from operator import attrgetter

from more_itertools import map_reduce, take, unique_everseen

from reliability.fleet.errors import GpuError
from reliability.metrics.intervals import DAY

REACH = 7 * DAY
MIN_OTHER_NODES = 2
MAX_CITED = 4
MAX_NEIGHBOURS = 30  # on each side, so that an array's thousands of failures cost no more each than a few do
IN_ORDER = attrgetter("time", "node", "owner")


def following_errors(errors: Iterable[GpuError], shared: Collection[int]) -> dict[int, list[GpuError]]:
    """By attempt, for each error that follows its job: the same error on other nodes, the nearest in time first.

    A busy owner can meet several weak GPUs, so the errors `on_shared_gpus` are no sign that it follows the job.
    """
    return {
        alike[place].attempt: elsewhere
        for alike, place in _places(errors, "signature")
        if (elsewhere := followed_to(alike, place, shared))
    }


def followed_to(alike: Sequence[GpuError], place: int, shared: Collection[int]) -> list[GpuError]:
    """`following_errors` for one of a signature's errors, which are `IN_ORDER`. Empty unless it follows its job."""
    node, time = alike[place].node, alike[place].time
    near = (one for one in _neighbours(alike, place) if one.node != node and one.attempt not in shared)
    others = sorted((one for one in near if abs(one.time - time) <= REACH), key=lambda one: abs(one.time - time))
    elsewhere = take(MAX_CITED, unique_everseen(others, attrgetter("node")))
    return elsewhere if len(elsewhere) >= MIN_OTHER_NODES else []


def on_shared_gpus(errors: Iterable[GpuError]) -> set[int]:
    """The attempts whose error began on a GPU where another owner's did too, at about that time."""
    return {alike[place].attempt for alike, place in _places(errors, "node") if _is_shared(alike, place)}


def _is_shared(on_node: Sequence[GpuError], place: int) -> bool:
    error = on_node[place]
    others = (one for one in _neighbours(on_node, place) if one.owner != error.owner and one.gpu == error.gpu)
    return any(not one.at_rank_0 and abs(one.time - error.time) <= REACH for one in others)


def _places(errors: Iterable[GpuError], same: str) -> Iterator[tuple[Sequence[GpuError], int]]:
    for alike in map_reduce(sorted(errors, key=IN_ORDER), attrgetter(same)).values():
        for place in range(len(alike)):
            yield alike, place


def _neighbours(alike: Sequence[GpuError], place: int) -> Sequence[GpuError]:
    return alike[max(0, place - MAX_NEIGHBOURS) : place + MAX_NEIGHBOURS + 1]
