"""Telling the lines of one rank, or of one node."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import re2

from attribution.evidence import Placement
from attribution.extract.log_lines import parse_job_line
from attribution.hostlist import short_host


class Filter(NamedTuple):
    clue: str  # an RE2 pattern that every such line holds, in some letter case
    test: Callable[[str], bool]


def by_rank(rank: int, placements: Sequence[Placement]) -> Filter:
    """Lines with this rank's prefix, and those of the process or srun task that is known to be this rank."""
    ranks_of_task: defaultdict[int | None, set[int]] = defaultdict(set)
    for place in placements:
        if place.rank is not None:
            ranks_of_task[place.task].add(place.rank)
    tasks = {task for task, ranks in ranks_of_task.items() if ranks == {rank}} - {None}
    processes = {(place.node, place.pid) for place in placements if place.rank == rank and place.pid}

    def is_its(text: str) -> bool:
        line = parse_job_line(text)
        if line.rank is not None:
            return line.rank == rank
        return line.task in tasks or (line.node, line.pid) in processes

    return Filter("|".join([*_prefixes({rank}, tasks), *(rf"[:=]{pid}\b" for _, pid in processes)]), is_its)


def by_node(node: str, placements: Sequence[Placement]) -> Filter:
    """Lines that name the node, and those of the ranks and srun tasks that are known to run on it."""
    name = short_host(node)
    named = re.compile(rf"(?<![\w-]){re.escape(name)}(?![\w-])", re.IGNORECASE)
    here = [place for place in placements if place.node and short_host(place.node) == name]
    ranks, tasks = {place.rank for place in here} - {None}, {place.task for place in here} - {None}

    def is_its(text: str) -> bool:
        if named.search(text):
            return True
        line = parse_job_line(text)
        return line.node is None and (line.rank in ranks or line.task in tasks)

    return Filter("|".join([re2.escape(name), *_prefixes(ranks, tasks)]), is_its)


def _prefixes(ranks: Collection[int | None], tasks: Collection[int | None]) -> list[str]:
    """Every way in which `parse_job_line` can come by these numbers."""
    forms = ((r"(?:rank[ :=_-]*|,)0*(?:{})\]", ranks), (r"^ *0*(?:{}): ", tasks))
    return [form.format("|".join(map(str, numbers))) for form, numbers in forms if numbers]
