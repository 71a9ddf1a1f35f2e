from itertools import combinations, combinations_with_replacement

from reliability.placement.best_fit import best_fit

WHOLE = 6


def cost(sizes):
    return len(sizes), sizes.count(WHOLE), sum(sizes)


def test_no_other_choice_of_blocks_is_better():
    for count in range(1, 6):
        for sizes in combinations_with_replacement(range(1, WHOLE + 1), count):
            free = {f"b{index}": size for index, size in enumerate(sizes)}
            costs = sorted(cost(some) for taken in range(count) for some in combinations(sizes, taken + 1))
            for wanted in range(1, sum(sizes) + 1):
                shares = best_fit(free, wanted, WHOLE)

                assert cost([free[name] for name in shares]) == next(one for one in costs if one[2] >= wanted)
                assert sum(shares.values()) == wanted
                assert all(0 < share <= free[name] for name, share in shares.items())


def test_a_job_is_split_evenly_where_its_blocks_allow_it():
    assert best_fit({"a": 18, "b": 17, "c": 17}, 32, 18) == {"b": 16, "c": 16}


def test_a_large_fleet_keeps_its_whole_blocks():
    free = {f"b{index}": 18 - index % 7 for index in range(700)}

    shares = best_fit(free, 5001, 18)

    assert (len(shares), sum(free[name] for name in shares)) == (294, 5001)
