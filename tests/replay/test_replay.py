import tracemalloc
import types

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given
from hypothesis import strategies as st

import tfrl
from tests.episodes.test_episodes import ODD, Guess, assert_equal
from tests.probes import Counter, Sampled
from tfrl.core import Transitions
from tfrl.learners.replay_feed import ReplayFeed
from tfrl.replay import Replay
from tfrl.replay.samplers import Draw

NUMBERS = tfrl.Spaces(Box(-1e6, 1e6, ()), Discrete(2))


def as_given(rewards, terminations, lives_lost):
    return rewards, terminations


def n_step_transitions(replay, n_step, outcomes=as_given):
    feed = ReplayFeed(outcomes, len(replay), n_step, 0.5, None, False)
    return types.SimpleNamespace(**feed.minibatches(replay, Draw(np.arange(len(replay))), None))


@given(
    steps=st.lists(st.tuples(st.integers(0, 2), st.sampled_from("...TUL")), min_size=1, max_size=40),
    capacity=st.integers(1, 30),
    chunk=st.integers(1, 35),
    n_step=st.integers(1, 5),
)
def test_n_step_returns_match_a_plain_loop(steps, capacity, chunk, n_step):
    """Three envs take turns in any order. A step may Terminate, be trUncated, or Lose a life."""
    sources, kinds = [source for source, _ in steps], np.array([kind for _, kind in steps])
    numbers = np.arange(len(steps), dtype="float32")
    everything = Transitions(
        [numbers], [numbers % 2], [], numbers + 1, [-numbers], *(kinds == kind for kind in "TUL"), [], []
    )
    replay = Replay(NUMBERS, capacity)
    for start in range(0, len(steps), chunk):
        rows = slice(start, start + chunk)
        replay.append(everything.map(lambda array, rows=rows: array[rows]), sources[rows])

    found = n_step_transitions(
        replay, n_step, lambda rewards, terminations, lives_lost: (rewards, terminations | lives_lost)
    )
    assert sorted(found.observations) == numbers[-capacity:].tolist()
    for row, first in enumerate(found.observations.astype(int)):
        total, discount = 0, 1
        for last in [step for step in range(first, len(steps)) if sources[step] == sources[first]][:n_step]:
            total, discount = total + discount * (last + 1), discount * 0.5 * (kinds[last] not in "TL")
            if kinds[last] != ".":
                break
        assert (found.rewards[row], found.discounts[row], found.next_observations[row]) == (total, discount, -last)
        assert found.actions[row] == first % 2


def test_any_spaces_go_in_and_out_in_their_own_dtypes():
    episodes = tfrl.record(Guess(ODD), Sampled(ODD, ODD), steps=8, seed=0)
    replay = Replay(episodes.spaces, 100)
    with pytest.raises(tfrl.InputError, match="is empty"):
        replay.to_episodes()
    replay.add(episodes)
    assert_equal(replay.to_episodes(), episodes)


def test_an_episode_goes_on_across_calls_only_from_where_it_stopped():
    replay = Replay(NUMBERS, 100)
    for observation in 0, 1, 2, 7:
        replay.add(tfrl.Episodes([observation], [0], [1], final_observations=[observation + 1]))
    assert replay.to_episodes().lengths.tolist() == [3, 1]
    assert n_step_transitions(replay, 2).rewards.tolist() == [1.5, 1.5, 1, 1]


class Noise(Counter):
    def __init__(self, shape, length):
        super().__init__(length)
        self.observation_space = Box(0, 255, shape, "uint8")

    def observe(self):
        return self.np_random.integers(256, size=self.observation_space.shape, dtype="uint8")


def stacked_noise(shape, length=7, padding="reset"):
    return gym.wrappers.FrameStackObservation(Noise(shape, length), 4, padding_type=padding)


def channels_last(env):
    space = Box(0, 255, (*env.observation_space.shape[1:], 4), "uint8")
    return gym.wrappers.TransformObservation(env, lambda stack: np.moveaxis(stack, 0, -1), space)


@pytest.mark.parametrize(
    "env",
    [
        stacked_noise((6, 7)),
        stacked_noise((6, 7, 3), padding="zero"),
        channels_last(stacked_noise((6, 7))),
        Noise((6, 7, 3), 7),
        Noise((3, 6, 7), 7),
        Noise((6, 7), 7),
    ],
    ids=lambda env: str(env.observation_space.shape),
)
def test_stacks_never_cross_an_episodes_start_or_the_write_head(env):
    episodes = tfrl.record(Guess(Discrete(2)), env, 5, seed=0)
    replay = Replay(episodes.spaces, 17)
    for episode in episodes.split():
        replay.add(episode)
    kept = replay.to_episodes()
    assert kept.lengths.tolist() == [3, 7, 7]
    np.testing.assert_array_equal(kept.observations, episodes.observations[-17:])
    np.testing.assert_array_equal(kept.final_observations, episodes.final_observations[-3:])


@pytest.mark.parametrize("layout", [lambda env: env, channels_last], ids=["first", "last"])
def test_an_atari_step_takes_one_frame_of_memory(layout):
    """So a million take under 7.5 GB. Every frame is new here, and episodes are as short as Breakout's first ones."""
    episodes = tfrl.record(Guess(Discrete(2)), layout(stacked_noise((84, 84), 150)), 10, seed=0)
    tracemalloc.start()
    replay = Replay(episodes.spaces, 1500)
    replay.add(episodes)
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert 84 * 84 < size / 1500 < 7400


def test_a_buffer_that_cannot_fit_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr("tfrl.replay.buffer.available_bytes", lambda: 7.5e9)
    stacks, colours = (
        tfrl.record(Guess(Discrete(2)), env, 1) for env in (stacked_noise((84, 84)), Noise((4, 84, 84), 7))
    )
    Replay(stacks.spaces, 10**6).add(stacks)
    with pytest.raises(
        tfrl.InputError, match=r"1,000,000 steps needs 28\.5 GB.* 7\.5 GB is available\. Set replay_size"
    ):
        Replay(colours.spaces, 10**6).add(colours)
