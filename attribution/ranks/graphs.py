"""The strongly connected components of a graph. SciPy finds them too, but is five times the size of the agent."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

_Neighbours = Mapping[object, Sequence[object]]


def strong_components(edges: Iterable[tuple[object, object]]) -> dict[object, int]:
    """A number for each vertex, which is the same for two if each can reach the other. This is Kosaraju's algorithm."""
    forward: dict[object, list[object]] = defaultdict(list)
    backward: dict[object, list[object]] = defaultdict(list)
    for source, target in edges:
        forward[source].append(target)
        backward[target].append(source)
    seen: set[object] = set()
    finished = [vertex for root in forward for vertex in _depth_first(root, forward, seen)]
    seen.clear()
    roots = enumerate(reversed(finished))
    return {vertex: number for number, root in roots for vertex in _depth_first(root, backward, seen)}


def _depth_first(root: object, neighbours: _Neighbours, seen: set[object]) -> Iterator[object]:
    """The unseen vertices that the root reaches, each after those below it. A chain may be too long to recurse on."""
    path = [] if root in seen else [(root, iter(neighbours.get(root, ())))]
    seen.add(root)
    while path:
        for vertex in path[-1][1]:
            if vertex not in seen:
                seen.add(vertex)
                path.append((vertex, iter(neighbours.get(vertex, ()))))
                break
        else:
            yield path.pop()[0]
