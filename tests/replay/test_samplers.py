import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st

import tfrl
from tfrl.replay import Replay
from tfrl.replay.samplers import PrioritizedSampler, SumTree


def add(replay, steps):
    replay.add(tfrl.Episodes(np.zeros(steps), [0] * steps, np.ones(steps), terminations=np.ones(steps, bool)))


@pytest.fixture
def replay():
    return Replay(tfrl.Spaces(Box(-1, 1, ()), Discrete(2)), 4)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=40).filter(any))
def test_the_tree_finds_what_a_running_sum_does_and_never_an_empty_leaf(weights):
    tree, leaves = SumTree(len(weights)), np.arange(len(weights))
    tree.set(leaves, 3.0)
    tree.set(leaves, np.array(weights))
    points = np.arange(sum(weights)) + 0.5
    np.testing.assert_array_equal(tree.find(points / sum(weights)), np.searchsorted(np.cumsum(weights), points))
    assert tree.get(tree.find(np.array([0.0, 1.0]))).all()


def test_rows_are_drawn_by_a_power_of_their_errors_and_the_weights_undo_that(replay):
    add(replay, 4)
    sampler, random = PrioritizedSampler(replay, 0.5), np.random.default_rng(0)
    sampler.draw((1, 1), random, 1.0)
    sampler.update(np.array([[0, 1, 2, 3]]), np.array([[[1, -4, 9, 16]]]))
    rows, weights, _ = sampler.draw((100, 100), random, 1.0)
    assert np.bincount(rows.ravel()) / rows.size == pytest.approx([0.1, 0.2, 0.3, 0.4], abs=0.005)
    np.testing.assert_allclose(weights, 1 / (rows + 1), rtol=1e-4)
    rows, weights, _ = sampler.draw((1, 100), random, 0.5)
    np.testing.assert_allclose(weights, (rows + 1) ** -0.5, rtol=1e-4)
    rows, weights, _ = sampler.draw((20, 1), random, 1.0)  # As for minibatches of one sequence.
    np.testing.assert_allclose(weights, 1 / (rows + 1), rtol=1e-4)


def test_a_new_step_gets_the_largest_priority_and_a_sequence_mostly_its_largest_error(replay):
    add(replay, 3)
    sampler = PrioritizedSampler(replay, 1.0)
    assert sampler.dump()["priorities"].tolist() == [1, 1, 1]
    sampler.update(np.array([[1, 2]]), np.array([[[0, 0], [10, 0]]]))
    add(replay, 2)  # The second of these overwrites row 0.
    assert sampler.dump()["priorities"] == pytest.approx([9.5, 9.5, 0, 9.5], abs=1e-4)
    replay.clear()
    add(replay, 1)
    assert sampler.dump()["priorities"].tolist() == [1]
    assert not sampler.draw((5, 5), np.random.default_rng(0), 1.0).rows.any()
