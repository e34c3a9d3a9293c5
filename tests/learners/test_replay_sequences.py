"""The states that networks work out from replayed sequences are those of playing the episodes step by step."""

import functools

import gymnasium as gym
import keras
import numpy as np
import pytest
from keras import ops

import tfrl
from tests.probes import Counter
from tests.roster import small
from tfrl.learners.learner import LearnedOutcomes
from tfrl.learners.replay_feed import ReplayFeed
from tfrl.replay.samplers import Draw, windows

pytestmark = pytest.mark.backends


class Marked(Counter):
    """Observes (the length of its episodes, the step), so an observation tells all that came before it."""

    action_space = gym.spaces.Box(-1, 1, (1,))

    def observe(self):
        return np.float32([self.length, self.t])


def history_of(observation):
    return np.float32([[observation[0], step] for step in range(int(observation[1]) + 1)])


@pytest.fixture(scope="module")
def agent():
    """Its weights never change, so the states in its buffer are still the right ones."""
    settings = {"learning_rate": 0, "normalize_observations": False, "warmup_steps": 0, "sequence_length": 4}
    agent = small("td3", Marked(), memory=keras.layers.GRUCell(3), activation="tanh", burn_in=2, **settings)
    makers = [functools.partial(Marked, 3), functools.partial(Marked, 7, (False, True))]
    agent.fit(gym.vector.SyncVectorEnv(makers), 128, verbose=0)
    return agent


def minibatch(agent, rows, shape, n_step):
    feed = ReplayFeed(LearnedOutcomes(False, False), 0, n_step, 0.5, shape, False)
    batches = feed.minibatches(agent.replay, Draw(np.array([rows])), np.random.default_rng(0))
    return tfrl.Batch(**batches).map(lambda array: ops.convert_to_tensor(array[0]))


@pytest.mark.parametrize(("burn_in", "n_step"), [(0, 1), (2, 3)])
def test_the_policy_recalls_what_it_played_across_episode_ends_and_the_newest_step(agent, burn_in, n_step):
    batch = minibatch(agent, [0, 1, 8, 41, 125], (5, burn_in), n_step)
    for observations, state in (batch.observations, batch.state), (batch.next_observations, batch.next_state):
        wanted = []
        for observation in np.array(observations):
            agent.reset()
            wanted.append([agent.act(each) for each in history_of(observation)][-1])
        np.testing.assert_allclose(agent.policy.distribution(observations, state).mode(), wanted, atol=1e-6)


def test_the_critics_recall_with_a_state_of_their_own(agent):
    """A burn-in of 7 steps reaches back to the start of every episode, so it does not matter where they begin."""
    batch, critic = minibatch(agent, [30, 41], (4, 7), 2), agent.critic
    for observations, state in (batch.observations, batch.state), (batch.next_observations, batch.next_state):
        states = []
        for observation in np.array(observations):
            own = np.zeros((1, 3), "float32")
            for earlier in history_of(observation)[:-1]:
                features = critic.memory_torso(critic.encoder.encode(earlier[None]))
                own = critic.memory.advance(features, own, None)[1]
            states.append(np.array(own)[0])
        found, wanted = (critic(observations, batch.actions, each) for each in (state, np.array(states)))
        np.testing.assert_allclose(found, wanted, atol=1e-6)
        assert abs(np.array(found - critic(observations, batch.actions))).max() > 1e-3


def test_an_episodes_first_steps_are_learned_from_as_often_as_its_others(agent):
    replay = agent.replay
    window, _ = windows(replay, np.arange(len(replay))[None], before=8, length=4, random=np.random.default_rng(0))
    counts = np.bincount(window[0, 8:].ravel(), minlength=len(replay))  # After a burn-in of 8.
    assert counts[6:].min() == 4
    assert window[0, 8].tolist() == list(range(len(replay)))  # So a row's priority is that of the steps from it on.


def test_the_value_of_a_state_that_acting_carried_is_refused(agent):
    assert agent.value([[3, 0]]).shape == (1,)
    with pytest.raises(tfrl.InputError, match="critics have a state of their own"):
        agent.value([[3, 1]], np.zeros((1, 3)))
