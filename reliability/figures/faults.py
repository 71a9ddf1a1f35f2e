"""A fleet's faults as arrays. Most stand alone, so only the rest become objects to be joined into episodes."""

from typing import NamedTuple

import numpy as np

from reliability.figures.columns import Mask, Numbers
from reliability.metrics.episodes import RELAPSE_SECONDS, TOGETHER_SECONDS, Fault, count_episodes


class Faults(NamedTuple):
    node: Numbers
    start: Numbers
    end: Numbers
    incident: Numbers
    is_outage: Numbers

    def where(self, chosen: Mask) -> "Faults":
        return Faults(*(column[chosen] for column in self))

    def each(self) -> list[Fault]:
        rows = zip(*(column.tolist() for column in self), strict=True)
        return [Fault(int(node), start, end, int(pk), bool(is_outage)) for node, start, end, pk, is_outage in rows]

    def on_relapsing_nodes(self) -> Mask:
        """Each of the others is an episode of its node by itself."""
        order = np.lexsort((self.end, self.start, self.node))
        node, start, end = self.node[order], self.start[order], self.end[order]
        return np.isin(self.node, node[1:][(node[1:] == node[:-1]) & (start[1:] <= end[:-1] + RELAPSE_SECONDS)])

    def starting_together(self) -> Mask:
        order, together = np.argsort(self.start), np.zeros(len(self.start), bool)
        close = np.diff(self.start[order]) <= TOGETHER_SECONDS
        together[order[1:][close]] = together[order[:-1][close]] = True
        return together


def episodes_among(failures: Numbers, faults: Faults) -> int:
    """See `count_episodes`."""
    joined = faults.where(faults.on_relapsing_nodes() | faults.starting_together())
    among = failures[np.isin(failures, joined.incident)].astype(int).tolist()
    return len(failures) - len(among) + count_episodes(among, joined.each())
