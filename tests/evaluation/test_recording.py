"""`record` and `verify`, which need no framework."""

import functools

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete, Tuple

import tfrl
from tests.probes import Counter, Sampled, Untidy
from tfrl.runtime import Actor


class Parity(Actor):
    """Chooses by the step's number."""

    def __init__(self):
        self.spaces = tfrl.Spaces(Counter.observation_space, Counter.action_space)

    def run_policy(self, inputs, *_):
        return [inputs[0][:, 1].astype("int32") % 2]


class Script:
    """Remembers how far it has come in the episode."""

    def __init__(self, actions):
        self.actions = actions

    def reset(self):
        self.left = iter(self.actions)

    def act(self, observation):
        return next(self.left)


@pytest.mark.parametrize("actor", [Parity(), Script([0, 1, 0])], ids=["actor", "controller"])
@pytest.mark.parametrize("wrap", [lambda env: env, Untidy], ids=["tidy", "untidy"])
def test_a_recording_by_steps_ends_in_a_truncation(actor, wrap):
    episodes = tfrl.record(actor, wrap(Counter(3)), steps=5)
    assert episodes.observations.tolist() == [[0, 0], [0, 1], [0, 2], [1, 0], [1, 1]]
    assert episodes.final_observations.tolist() == [[0, 3], [1, 2]]
    assert (episodes.actions.tolist(), episodes.rewards.tolist()) == ([0, 1, 0, 0, 1], [1, 2, 3, 1, 2])
    assert (episodes.terminations.nonzero()[0].tolist(), episodes.truncations.nonzero()[0].tolist()) == ([2], [4])
    assert (episodes.observations.dtype, episodes.actions.dtype) == ("float32", "int64")


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
def test_a_vector_env_gives_whole_episodes_end_to_end(mode):
    makers = [functools.partial(Counter, 1), functools.partial(Counter, 4)]
    envs = gym.vector.VectorWrapper(gym.vector.SyncVectorEnv(makers, autoreset_mode=mode))
    episodes = tfrl.record(Parity(), envs, 4)
    assert episodes.observations[:, 1].tolist() == [0, 0, 1, 2, 3] * 2
    assert episodes.final_observations[:, 1].tolist() == [1, 4, 1, 4]
    assert len(tfrl.record(Parity(), envs, steps=7)) == 7


def test_recording_meets_the_episodes_that_evaluation_does():
    actor = Script([0] * 500)
    scores = tfrl.evaluate(actor, "CartPole-v1", seed=5)
    assert tfrl.record(actor, "CartPole-v1", seed=5).returns.tolist() == scores["episode_returns"]
    with pytest.raises(tfrl.InputError, match="has one length"):
        tfrl.record(actor, "CartPole-v1", 2, steps=5)


def test_verify_reports_agreement_and_the_first_steps_that_differ():
    episodes = tfrl.record(Script([0, 1, 0, 0]), Counter(4), 30)
    report = tfrl.verify(Parity(), episodes)
    assert (report.agreement, report.max_error, report.passed, bool(report)) == (0.75, 1, False, False)
    assert report.differing_steps == list(range(3, 120, 4))
    assert report.first_differences == [(step, 1, 0) for step in range(3, 40, 4)]
    assert "Failed: 90 of 120 steps agree" in str(report)
    assert "step 3: 1, expected 0" in str(report)
    assert tfrl.verify(Parity(), episodes, min_agreement=0.75).passed
    assert tfrl.verify(Parity(), episodes, reference=Script([0, 1, 0, 1])).agreement == 1


def test_the_tolerance_is_a_share_of_each_elements_range():
    env = Sampled(Discrete(1), Tuple([Box(np.float32([0, 0]), np.float32([1000, 0.01])), Discrete(2)]))
    episodes = tfrl.record(Script([([500, 0.005], 1)] * 3), env, 1)
    actor = Script([([500.05, 0.005], 1), ([500, 0.00501], 1), ([500, 0.005], 1)])
    report = tfrl.verify(actor, episodes)
    assert (report.differing_steps, report.max_error) == ([1], pytest.approx(1e-3, rel=1e-3))
    assert tfrl.verify(actor, episodes, tolerance=2e-3).agreement == 1
    assert tfrl.verify(actor, episodes, tolerance=1e-5).differing_steps == [0, 1]


@pytest.mark.parametrize(
    ("episodes", "options", "message"),
    [
        (tfrl.Episodes(np.ones((2, 4)), [0, 1]), {}, r"observation has shape \(4,\)"),
        (tfrl.Episodes(np.ones((2, 2)), ([0, 1], [0, 1])), {}, "actions have the shapes"),
        (tfrl.Episodes(np.ones((2, 2)), [0, 1]), {"min_agreement": 99}, "a number from 0 to 1"),
        (tfrl.Episodes(np.ones((2, 2)), [0, 1]), {"reference": "agent.keras"}, "reference is 'agent.keras'"),
        ([], {}, "must be a tfrl.Episodes"),
    ],
)
def test_verify_names_bad_input(episodes, options, message):
    with pytest.raises(tfrl.InputError, match=message):
        tfrl.verify(Parity(), episodes, **options)
