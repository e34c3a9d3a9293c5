"""`memory=` and `share_network=`, in the agents that take them."""

import functools

import gymnasium as gym
import keras
import numpy as np
import pytest
from gymnasium import spaces
from keras import ops
from keras.layers import GRUCell, LSTMCell, SimpleRNNCell

import tfrl
from tests.probes import Counter, Cue, Menu, Sampled
from tests.roster import assert_same, differ, small
from tfrl.backend.batch import Batch


class Watched(tfrl.PPO):
    """Logs how far the learner's unroll is from what acted, which `prepare` computes from the stored states."""

    def compute_loss(self, batch):
        loss, logs = super().compute_loss(batch)
        distribution, values = self.assess(batch.observations, batch.state)
        gaps = distribution.log_prob(batch.actions) - batch.log_probs, values - batch.values
        return loss, {**logs, "gap": ops.max(ops.abs(ops.stack(gaps)))}


def sharpened(agent):
    """Makes the actions depend strongly on the memory."""
    for weight in agent.policy.head.weights:
        weight.assign(weight * 300)
    return agent


@pytest.mark.backends
def test_the_unroll_is_what_acted_across_episode_ends_rollouts_and_idle_steps():
    memory = [GRUCell(3), LSTMCell(4), SimpleRNNCell(5)]
    options = {"rollout_steps": 23, "sequence_length": 7, "batch_size": 30, "learning_rate": 0.0}
    agent = sharpened(small(Watched, Counter(), memory=memory, normalize_observations=False, **options))
    makers = [
        functools.partial(Counter, 3),
        functools.partial(Counter, 10, (False, True)),
        functools.partial(Counter, 99),
    ]
    history = agent.fit(gym.vector.VectorWrapper(gym.vector.SyncVectorEnv(makers)), 200, verbose=0).history
    assert agent.state_size == 3 + 2 * 4 + 5
    assert max(history["gap"]) < 1e-4
    assert history["clip_fraction"] == [0] * 3


def test_a_truncation_bootstraps_with_the_state_of_its_own_episode():
    class Seen(tfrl.A2C):
        def prepare(self, rollout):
            seen.append(super().prepare(rollout).map(ops.convert_to_numpy))
            return seen[-1].map(ops.convert_to_tensor)

    seen, env = [], Counter(2, (False, True))
    raw = {"normalize_observations": False, "normalize_rewards": False, "learning_rate": 0.0}
    agent = small(Seen, env, memory=GRUCell(4), rollout_steps=3, gamma=0.5, **raw)
    agent.compile(run_eagerly=True)
    agent.fit(env, 3, verbose=0)
    state = agent.act_batch([[0, 1]], agent.act_batch([[0, 0]])[1])[1]
    assert seen[0].returns[1] == pytest.approx(2 + 0.5 * agent.value([[0, 2]], state)[0], abs=1e-6)
    assert agent.value([[0, 2]], state) != pytest.approx(agent.value([[0, 2]]), abs=1e-3)
    assert not seen[0].state[2].any()

    # Steps from a caller get the same states, also where an episode goes on from one call to the next.
    for step in range(2):
        agent.update(tfrl.Episodes([[0, step], [0, step + 1]], [0], [step + 1]))
    assert seen[-1].returns[0] == pytest.approx(seen[0].returns[1], abs=1e-6)


@pytest.fixture(scope="module", params=["ppo", "a2c"])
def remembering(request):
    options = {
        "ppo": {"memory": LSTMCell(16), "batch_size": 256, "sequence_length": 8, "learning_rate": 1e-2},
        "a2c": {"memory": GRUCell(16), "share_network": True},
    }[request.param]
    agent = small(request.param, Cue(), **options)
    agent.fit(lambda: Cue(3), 8000, verbose=0)
    return agent


def test_it_learns_to_remember_and_so_do_its_files(remembering, tmp_path):
    remembering.save(tmp_path / "agent.keras")
    name = "policy.tflite" if remembering.share_network else "policy"
    actors = remembering, tfrl.load(tmp_path / "agent.keras"), tfrl.runtime.load(remembering.export(tmp_path / name))
    episodes = tfrl.record(remembering, Cue(3), 70, seed=0)
    for actor in actors:
        assert tfrl.evaluate(actor, lambda: Cue(3), 30, seed=0)["episode_return"] == 1
        assert tfrl.verify(actor, episodes).agreement == 1
        for cue in -1, 1:
            actor.reset()
            assert [actor.act(observation) for observation in ([cue, 0], [0, 0], [0, 0], [0, 1])][-1] == (cue > 0)
    one_by_one = tfrl.Episodes(episodes.observations, episodes.actions, truncations=[True] * len(episodes))
    assert tfrl.verify(actors[-1], one_by_one).agreement < 0.95


def test_act_batch_keeps_nothing_and_checks_the_state(remembering):
    observations = [[1, 0], [-1, 0]]
    state = remembering.act_batch(observations)[1]
    assert (state.shape, state.dtype) == ((2, remembering.state_size), "float32")
    np.testing.assert_array_equal(remembering.act_batch(observations, 0 * state)[1], state)
    with pytest.raises(tfrl.InputError, match=r"state has shape \(1, \d+\), but must be \(2, "):
        remembering.act_batch(observations, state[:1])


@pytest.mark.verify
def test_masks_hybrid_actions_and_a_full_covariance_go_with_memory(tmp_path):
    class Order(Menu):
        action_space = spaces.Tuple([Menu.action_space, spaces.Box(-1, 1, (2,))])

        def step(self, action):
            return super().step(action[0])  # It refuses any illegal choice.

    agent = small("a2c", Order(), memory=GRUCell(4), gaussian=tfrl.Gaussian(covariance="full", squash=True))
    history = agent.fit(Order, 256, verbose=0).history
    assert np.isfinite([*history["entropy"], *map(np.sum, agent.get_weights())]).all()
    actor = tfrl.runtime.load(agent.export(tmp_path / "policy.tflite"))
    assert tfrl.evaluate(actor, Order, 200, deterministic=False, seed=0)["episode_length"] == 1


@pytest.mark.parametrize("shared", [False, True])
def test_the_value_loss_trains_the_policys_weights_only_if_they_are_shared(shared):
    agent = small("a2c", Counter(), memory=GRUCell(4), share_network=shared)
    before = agent.policy.get_weights()
    batch = Batch(observations=np.ones((3, 2), "float32"), state=np.ones((3, 4), "float32")).map(ops.convert_to_tensor)
    agent.minimize(lambda: ops.mean(agent.assess(batch.observations, batch.state)[1]))
    assert differ(before, agent.policy.get_weights()) == shared


def test_the_reference_network_has_its_450055_parameters():
    env = Sampled(spaces.Box(0, 255, (4, 42, 42), "uint8"), spaces.Discrete(6))
    agent = tfrl.A2C(env, network=tfrl.networks.SmallCNN(), memory=GRUCell(256), share_network=True)
    assert agent.policy.torso.output_shape == (None, 288)
    assert sum(np.prod(weight.shape) for weight in agent.trainable_weights) == 450_055


def test_a_cell_follows_the_seed_or_passes_its_weights_on():
    cell = GRUCell(4)
    first, second = (small("ppo", Counter(), memory=cell) for _ in range(2))
    assert_same(first.get_weights(), second.get_weights())
    assert not cell.built
    cell.build((None, 16))
    assert_same(small("ppo", Counter(), memory=cell).policy.memory.get_weights(), cell.get_weights())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"memory": keras.layers.GRU(4)}, "GRU or LSTM is no cell"),
        ({"memory": 64}, "must be a Keras RNN cell"),
        ({"share_network": True, "value_network": (8,)}, "Leave out value_network"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(tfrl.InputError, match=message):
        small("ppo", Counter(), **settings)
