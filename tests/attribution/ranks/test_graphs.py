from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from attribution.ranks.graphs import strong_components


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), min_size=1, max_size=16))
def test_the_components_are_scipys(edges):
    matrix = coo_array(([1] * len(edges), tuple(zip(*edges, strict=True))), shape=(8, 8))
    expected = connected_components(matrix, connection="strong")[1]

    found = strong_components(edges)

    assert set(found) == {vertex for edge in edges for vertex in edge}
    assert all((found[a] == found[b]) == (expected[a] == expected[b]) for a in found for b in found)


def test_a_long_ring_is_one_component():
    assert set(strong_components((rank, (rank + 1) % 5000) for rank in range(5000)).values()) == {0}
