import sys
import tracemalloc

import pytest
from ClusterShell.RangeSet import RangeSet, RangeSetException
from hypothesis import given
from hypothesis import strategies as st

from attribution.hostlist import HostListError, expand_hosts, fold_hosts, fold_numbers


def written_as(number):
    return st.sampled_from([f"{number:0{width}}" for width in (1, 2, 3)])


def test_a_host_list_keeps_its_order_and_padding():
    assert expand_hosts("gpu-[09-10,03],r[1-2]n[1-2]") == ("gpu-09", "gpu-10", "gpu-03", "r1n1", "r1n2", "r2n1", "r2n2")


@pytest.mark.parametrize(
    "hosts", ["n[1-10000000]", "a[1-999]b[1-999]", "n[3-1]", "n[1-3", "n[a-c]", "n[01-100]", "n[1-02]"]
)
def test_a_bad_or_huge_host_list_is_refused(hosts):
    with pytest.raises(HostListError):
        expand_hosts(hosts)


def test_long_host_lists_are_not_all_kept_in_memory():
    tracemalloc.start()
    try:
        for number in range(40):
            hosts = expand_hosts(f"r{number}n[1-1000]")
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()

    assert held < 10 * sum(map(sys.getsizeof, hosts))


@given(st.from_regex(r"[0-9]{1,3}(-[0-9]{1,3})?", fullmatch=True))
def test_a_range_is_read_as_clustershell_reads_it(written):
    try:
        expected = tuple(f"n{number}" for number in RangeSet(written))
    except RangeSetException:
        with pytest.raises(HostListError):
            expand_hosts(f"n[{written}]")
    else:
        assert expand_hosts(f"n[{written}]") == expected


@given(st.sets(st.sampled_from([*range(12), *range(97, 103)]).flatmap(written_as), min_size=2))
def test_clustershell_reads_a_folded_list_as_the_same_hosts(numbers):
    assert set(RangeSet(fold_hosts(f"n{number}" for number in numbers)[2:-1])) == numbers


def test_a_range_ends_where_its_padding_does():
    assert fold_hosts(["n9", "n10", "n11", "n007", "n008"]) == "n[9-11,007-008]"
    assert fold_hosts(["n09", *(f"n{number}" for number in range(10, 102))]) == "n[09-99,100-101]"


@given(st.sets(st.from_regex(r"(gpu-|r1n|login)[0-9]{0,3}(-ib)?", fullmatch=True)))
def test_folding_loses_no_host(hosts):
    assert set(expand_hosts(fold_hosts(hosts))) == hosts


def test_ranks_fold_to_ranges():
    assert fold_numbers([7, 0, 1, 2, 9, 10]) == "0-2,7,9-10"
