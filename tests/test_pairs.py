from itertools import combinations, product

import pytest

from tests.pairs import pairs


def met(rows):
    return {pair for row in rows for pair in combinations(enumerate(row), 2)}


@pytest.mark.parametrize(("sizes", "most"), [((2, 3), 6), ((2, 2, 2), 4), ((3, 3, 3, 3), 10), ((12, 4, 3, 2, 2), 50)])
def test_every_two_values_meet_in_few_cases(sizes, most):
    axes = [range(size) for size in sizes]
    assert met(pairs(*axes)) == met(product(*axes))
    assert len(pairs(*axes)) <= most


def test_only_valid_cases_are_chosen_and_they_hold_every_valid_pair():
    def valid(algorithm, actions, memory):
        return (algorithm, actions) != ("dqn", "box")

    axes = ["dqn", "ppo", "sac"], ["box", "discrete"], [None, "gru", "lstm"]
    chosen = pairs(*axes, where=valid)
    assert all(valid(*case) for case in chosen)
    assert met(chosen) == met(case for case in product(*axes) if valid(*case))


def test_values_need_no_hash_and_one_axis_is_kept_whole():
    assert pairs([{"a": 1}, {}]) == [({"a": 1},), ({},)]
